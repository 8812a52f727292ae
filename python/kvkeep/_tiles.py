"""Blocks that the server keeps as quantized tiles, and expands into staging memory."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kvkeep._buffers import Block, scatter, size_of, views_of
from kvkeep._connection import Connection
from kvkeep._staging import exchange
from kvkeep._wire import CALL_BYTES, batches
from kvkeep.keys import next_key
from kvkeep.v1 import sidecar_pb2 as pb


class Tiles(NamedTuple):
    """How to keep an engine's blocks smaller, at some loss. See docs/block-api.md."""

    policy: str  # Such as "quant:k4v4".
    dtype: str  # "bfloat16" or "float16".
    # A block's axes and their sizes, outermost first: "kv", "token" and "channel", and any of
    # "layer", "page" and "head".
    axes: Mapping[str, int]
    transposed_keys: bool = False  # In the keys alone, the last two axes change places.

    @property
    def block_bytes(self) -> int:
        return 2 * math.prod(self.axes.values())

    def message(self) -> pb.Tiles:
        return pb.Tiles(
            policy=self.policy,
            dtype=self.dtype,
            axes=list(self.axes),
            sizes=list(self.axes.values()),
            transposed_keys=self.transposed_keys,
        )


def describe(connection: Connection, tiles: Tiles) -> pb.TilesResponse:
    """Asks each run of a server anew, since a later one may have another format."""
    if connection.tiles is None:
        connection.tiles = connection.call("DescribeTiles", tiles.message())
    return connection.tiles


def stored_keys(connection: Connection, tiles: Tiles, keys: Sequence[bytes]) -> list[bytes]:
    namespace = describe(connection, tiles).namespace_key
    return [next_key(key, (), namespace) for key in keys]


def _get_run(
    connection: Connection, tiles: Tiles, keys: Sequence[bytes], into: Sequence[Block]
) -> list[int]:
    assert connection.attachment is not None
    staging, size = connection.attachment.staging, tiles.block_bytes
    fitted: list[bool] = []

    def request(staged: pb.Staged) -> object:
        return pb.GetTilesRequest(keys=b"".join(keys), staged=staged, tiles=tiles.message())

    def drain(window: slice, offsets: Sequence[int]) -> None:
        for offset, views in zip(offsets[window], map(views_of, into[window]), strict=True):
            fitted.append(size <= size_of(views))
            scatter(staging[offset : offset + size], views)

    found = exchange(connection, "GetTiles", [size] * len(keys), request, drain=drain)
    return [size if all(both) else 0 for both in zip(found, fitted, strict=True)]


def get(
    connection: Connection,
    tiles: Tiles,
    keys: Sequence[bytes],
    into: Sequence[Block],
    sizes: list[int],
) -> None:
    for run in batches([tiles.block_bytes] * len(keys), CALL_BYTES):
        sizes += _get_run(connection, tiles, keys[run], into[run])
