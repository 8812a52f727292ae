"""The blocks that a benchmark moves, and a check that they arrive."""

import mmap
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xxhash import xxh3_64_intdigest

from bench.harness import MIB, Sidecar, seconds, sidecar


@dataclass
class Workload:
    program: Path
    folder: Path
    block_bytes: int
    total_bytes: int

    # Both are aligned to a page, as an engine's buffers are.
    @cached_property
    def source(self) -> mmap.mmap:
        memory = mmap.mmap(-1, self.total_bytes, mmap.MAP_PRIVATE)
        for block in self.blocks_of(memory):
            block[:] = os.urandom(len(block))
        return memory

    @cached_property
    def copy(self) -> mmap.mmap:
        return mmap.mmap(-1, self.total_bytes, mmap.MAP_PRIVATE)

    def blocks_of(self, memory: mmap.mmap) -> list[memoryview]:
        starts = range(0, self.total_bytes, self.block_bytes)
        return [memoryview(memory)[start : start + self.block_bytes] for start in starts]

    def gbps(self, work: Callable[[], object]) -> float:
        return self.total_bytes / seconds(work) / 1e9

    def get_gbps(self, work: Callable[[], object]) -> float:
        """`work` must make `copy` equal to `source`."""
        self.copy[::4096] = bytes(self.total_bytes // 4096)
        speed = self.gbps(work)
        if xxh3_64_intdigest(memoryview(self.copy)) != xxh3_64_intdigest(memoryview(self.source)):
            raise RuntimeError("a block came back wrong")
        return speed

    def sidecar(self, name: str, disk_bytes: int) -> AbstractContextManager[Sidecar]:
        """One whose DRAM holds all the blocks."""
        sizes = ["--dram", self.total_bytes + 32 * MIB, "--disk", disk_bytes]
        return sidecar(self.program, self.folder / name, *sizes)
