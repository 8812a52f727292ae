"""The limits of the wire, and the messages that several kinds of transfer build."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kvkeep._buffers import Block, views_of
from kvkeep.keys import KEY_BYTES
from kvkeep.v1 import sidecar_pb2 as pb

MAX_BATCH_KEYS = 8192
MAX_BLOCK_BYTES = 64 << 20
CHUNK_BYTES = 256 << 10
# Of a call through staging memory, which other such calls wait for.
CALL_BYTES = 256 << 20

# In place of the size of a block that arrived and failed its checksum.
DAMAGED = -1


def pack_keys(keys: Sequence[bytes]) -> bytes:
    if set(map(len, keys)) - {KEY_BYTES}:
        raise ValueError(f"a key has {KEY_BYTES} bytes")
    return b"".join(keys)


def key_batches(packed: bytes) -> Iterator[bytes]:
    step = MAX_BATCH_KEYS * KEY_BYTES
    return (packed[start : start + step] for start in range(0, len(packed), step))


def batches(weights: Sequence[int], most_weight: int) -> Iterator[slice]:
    """Runs of at most MAX_BATCH_KEYS that weigh at most `most_weight`, or are one item."""
    start = total = 0
    for index, weight in enumerate(weights):
        if index > start and (total + weight > most_weight or index - start == MAX_BATCH_KEYS):
            yield slice(start, index)
            start, total = index, 0
        total += weight
    if weights:
        yield slice(start, len(weights))


def chunks(blocks: Iterable[Block]) -> Iterator[bytes]:
    """The blocks' bytes end to end. Small pieces are joined, since each message has a cost."""
    pieces: list[memoryview] = []
    room = CHUNK_BYTES
    for block in blocks:
        for view in views_of(block):
            while len(view) >= room:
                yield b"".join([*pieces, view[:room]])
                pieces, view, room = [], view[room:], CHUNK_BYTES
            pieces.append(view)
            room -= len(view)
    if room < CHUNK_BYTES:
        yield b"".join(pieces)


def successes(outcome: pb.Outcome, count: int) -> list[bool]:
    failed = {failure.index for failure in outcome.failures}
    return [index not in failed for index in range(count)]


@dataclass
class NewChain:
    """Blocks to put, each of which extends the one before it."""

    keys: Sequence[bytes]
    sizes: Sequence[int]
    parent: bytes
    ends_partial: bool
    wait_for_disk: bool

    def __post_init__(self) -> None:
        if len(self.keys) != len(self.sizes):
            raise ValueError(f"there are {len(self.sizes)} blocks for {len(self.keys)} keys")
        if self.sizes and not 0 < min(self.sizes) <= max(self.sizes) <= MAX_BLOCK_BYTES:
            raise ValueError(f"a block has 1 to {MAX_BLOCK_BYTES} bytes")
        self._lineage = pack_keys([self.parent, *self.keys])

    def message(self, run: slice, checksums: Iterable[int] = ()) -> pb.NewBlocks:
        lineage = self._lineage[run.start * KEY_BYTES : (run.stop + 1) * KEY_BYTES]
        partial = self.ends_partial and run.stop == len(self.keys)
        return pb.NewBlocks(
            keys=lineage[KEY_BYTES:],
            parents=lineage[:-KEY_BYTES],
            sizes=self.sizes[run],
            checksums=checksums,
            partial=[run.stop - run.start - 1] if partial else [],
            wait_for_disk=self.wait_for_disk,
            run_before=run.start,
            run_after=len(self.keys) - run.stop,
        )
