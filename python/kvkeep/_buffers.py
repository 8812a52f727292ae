"""Callers' buffers as runs of bytes, and copying that computes the checksum on the way."""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from xxhash import xxh3_64, xxh3_64_intdigest

# Anything contiguous with the buffer protocol, such as bytes, a bytearray or a NumPy array; or a
# list or tuple of such pieces, such as one for each layer, whose bytes are the block's in order.
Block: TypeAlias = Any

# Small enough that the hash reads the copy from the core's own cache, and no smaller, since two
# threads wait for the interpreter's lock at each step.
STEP_BYTES = 512 << 10
# From this size on, a copy is worth letting go of the interpreter's lock.
UNLOCKED_BYTES = 128 << 10

_PIECES = (list, tuple)


def views_of(block: Block) -> list[memoryview]:
    if isinstance(block, _PIECES):
        return [memoryview(piece).cast("B") for piece in block]
    return [memoryview(block).cast("B")]


def size_of(block: Block) -> int:
    if isinstance(block, _PIECES):
        return sum(memoryview(piece).nbytes for piece in block)
    return memoryview(block).nbytes


def checksum(key: bytes, block: Block) -> int:
    hasher = xxh3_64(seed=xxh3_64_intdigest(key))
    for view in views_of(block):
        hasher.update(view)
    return hasher.intdigest()


def gather(blocks: Iterable[Block], target: memoryview, offsets: Iterable[int]) -> None:
    for block, offset in zip(blocks, offsets, strict=True):
        for source in views_of(block):
            # In steps, since memcpy takes a slower way for more than fits the core's own cache.
            while len(source) > STEP_BYTES:
                target[offset : (offset := offset + STEP_BYTES)] = source[:STEP_BYTES]
                source = source[STEP_BYTES:]
            target[offset : (offset := offset + len(source))] = source


def scatter(source: memoryview, targets: Iterable[memoryview]) -> None:
    """As much as `targets` have room for."""
    for target in targets:
        piece, source = source[: len(target)], source[len(target) :]
        target[: len(piece)] = piece


def _address_of(view: memoryview) -> int:
    """Raises TypeError for one that is read-only."""
    return ctypes.addressof(ctypes.c_char.from_buffer(view))


def copy_block(key: bytes, sources: Iterable[memoryview], targets: Sequence[memoryview]) -> int:
    """Gives the checksum of what it wrote. `targets` have room for all of `sources`."""
    hasher = xxh3_64(seed=xxh3_64_intdigest(key))
    unused = iter(targets)
    room = next(unused)
    for source in sources:
        while source:
            if not room:
                room = next(unused)
                continue
            count = min(len(source), len(room), STEP_BYTES)
            written = room[:count]
            if count < UNLOCKED_BYTES or source.readonly:
                written[:] = source[:count]
            else:
                ctypes.memmove(_address_of(written), _address_of(source), count)
            hasher.update(written)
            source, room = source[count:], room[count:]
    return hasher.intdigest()
