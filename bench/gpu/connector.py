"""The vLLM connector's worker on PyTorch's GPU pages, against a sidecar in another process."""

import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from bench.harness import sidecar
from kvkeep import NO_PARENT, Client
from kvkeep.engines.movers import Mover
from kvkeep.engines.tensors import StagedMover, fence, ipc_mover, page_rows
from kvkeep.vllm.messages import Load, Plan, Save
from kvkeep.vllm.worker import CacheWorker

LAYERS, PAGES, PAGE_SHAPE = 32, 256, (16, 8, 256)  # Llama-3-8B's, in blocks of 16 tokens.
MOVERS: dict[str, Callable[[Client, list[torch.Tensor]], Mover]] = {
    "CUDA IPC": ipc_mover,
    "host memory": StagedMover,
}


class Outcome(NamedTuple):
    what: str
    is_right: bool
    seconds: float
    size: int


def round_trip(mover: Mover, rows: list[torch.Tensor]) -> tuple[bool, float]:
    """Saves half of the pages while they are being written, and loads them into the others."""
    half = len(rows[0]) // 2
    keys = [os.urandom(32) for _ in range(half)]
    sources, targets = list(range(0, 2 * half, 2)), list(range(1, 2 * half, 2))[::-1]
    worker = CacheWorker(mover, b"rank", True, partial(fence, rows[0].device))
    for layer in rows:
        layer.random_(256)
    worker.start(Plan(saves=[Save(0, NO_PARENT, keys, sources)]))
    while not worker.take_saves():
        worker.start(Plan(is_idle=True))
    expected = [layer[sources] for layer in rows]

    def load(wanted: list[bytes]) -> list[int]:
        worker.start(Plan(loads=[Load("request", wanted, targets)]))
        while not (ended := worker.take_loads()):
            worker.start(Plan(is_idle=True))
        return ended["request"]

    is_right, samples = load([*keys[:-1], NO_PARENT]) == targets[-1:], []
    for _ in range(5):
        start = time.perf_counter()
        is_right &= not load(keys)
        samples.append(time.perf_counter() - start)
    worker.close()
    for layer, saved in zip(rows, expected, strict=True):
        is_right &= torch.equal(layer[targets], saved) and torch.equal(layer[sources], saved)
    return is_right, statistics.median(samples)


def outcomes(program: Path, environment: Mapping[str, str]) -> Iterator[Outcome]:
    sizes = ["--hbm", "64MiB", "--dram", "2GiB", "--disk", "0"]
    with (
        tempfile.TemporaryDirectory() as store,
        sidecar(program, Path(store), *sizes, env=environment) as started,
    ):
        for dtype, way in itertools.product([torch.bfloat16, torch.float8_e4m3fn], MOVERS):
            # The first layer is left out, so that none starts where the allocation does.
            memory = torch.empty((1 + LAYERS, PAGES, *PAGE_SHAPE), dtype=dtype, device="cuda")
            rows = [page_rows("layer", layer.transpose(1, 2), PAGES) for layer in memory[1:]]
            with Client(started.address) as client:
                is_right, seconds = round_trip(MOVERS[way](client, rows), rows)
            size = LAYERS * rows[0].numel() // 2
            name = str(dtype).removeprefix("torch.")
            yield Outcome(f"{size >> 20} MiB of {name} by {way}", is_right, seconds, size)
