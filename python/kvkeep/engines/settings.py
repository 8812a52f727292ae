"""The settings that an operator gives a plug-in."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kvkeep import Client, SidecarError, Tiles
from kvkeep._wire import MAX_BLOCK_BYTES

_log = logging.getLogger("kvkeep")

_KINDS: dict[str, tuple[type, str]] = {
    "address": (str, "a string"),
    "tls": (bool, "true or false"),
    "tls_authority": (str, "a string"),
    "policy": (str, "a string"),
}


class Unsupported(ValueError):
    """Stops an engine's start: its settings, model or layout would give wrong KV, or no reuse."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"KVKeep: {cause}")


@dataclass(frozen=True)
class Settings:
    address: str | None = None
    tls: bool | None = None
    tls_authority: str | None = None
    policy: str = "full"

    @staticmethod
    def parse(values: Mapping[str, Any]) -> "Settings":
        for name, value in values.items():
            if name not in _KINDS:
                raise Unsupported(f"there is no setting {name!r}; there are {', '.join(_KINDS)}")
            if not isinstance(value, _KINDS[name][0]):
                raise Unsupported(f"the setting {name} is {_KINDS[name][1]}, not {value!r}")
        return Settings(**values)

    @property
    def is_lossy(self) -> bool:
        return self.policy != "full"

    def connect(self, tiles: Tiles | None = None) -> Client:
        """A sidecar that is merely down doesn't stop the start. One that refuses us does."""
        try:
            client = Client(
                self.address, tls=self.tls, tls_authority=self.tls_authority, tiles=tiles
            )
        except (OSError, ValueError) as error:
            raise Unsupported(str(error)) from None
        try:
            client.tile_bytes() if tiles else client.ping()
        except SidecarError as error:
            if not is_outage(error):
                raise Unsupported(str(error)) from None
            _log.warning("KVKeep: going on without the cache until the sidecar is up: %s", error)
        return client


def check_block_bytes(size: int) -> None:
    if size > MAX_BLOCK_BYTES:
        raise Unsupported(
            f"a block of all layers has {size:,} bytes, and the sidecar takes {MAX_BLOCK_BYTES:,}; "
            "put fewer tokens in a block"
        )


def is_outage(error: SidecarError) -> bool:
    return error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
