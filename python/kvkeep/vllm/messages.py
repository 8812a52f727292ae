"""What the scheduler asks of the workers. A page is what vLLM calls a block id."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Load(NamedTuple):
    request_id: str
    keys: list[bytes]  # Before rank_keys().
    pages: list[int]


class Save(NamedTuple):
    number: int  # Every worker reports it when it has let go of the pages.
    parent: bytes
    keys: list[bytes]
    pages: list[int]


class PortableLoad(NamedTuple):
    request_id: str
    context: int | None  # Its place in the settings. None fails the request.
    first_token: int  # At the start of the first page.
    pages: list[int]


@dataclass
class Plan:
    """Of one step. Saves begin after its forward pass."""

    loads: list[Load] = field(default_factory=list)
    saves: list[Save] = field(default_factory=list)
    portable_loads: list[PortableLoad] = field(default_factory=list)
    is_idle: bool = False  # The step has no forward pass.
