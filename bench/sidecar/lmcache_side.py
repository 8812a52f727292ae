"""LMCache's local back ends. They run in the caller's process and check nothing.

Like ours, a put copies from the caller's buffer and a get copies into it.
"""

import asyncio
import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bench.harness import MIB
from bench.sidecar.sides import Figures, Side
from bench.sidecar.workload import Workload


@contextmanager
def lmcache_side(load: Workload, with_disk: bool) -> Iterator[Side]:
    os.environ |= {"LMCACHE_TRACK_USAGE": "false", "LMCACHE_LOG_LEVEL": "ERROR"}
    import torch
    from lmcache.inprocess.v1.config import LMCacheEngineConfig
    from lmcache.inprocess.v1.storage_backend import local_cpu_backend, local_disk_backend
    from lmcache.utils import CacheEngineKey
    from lmcache.v1.memory_management import MemoryFormat

    config = LMCacheEngineConfig.from_defaults(
        local_disk=str(load.folder / "lmcache"),
        max_local_disk_size=2 * load.total_bytes / 2**30,
        extra_config={"use_odirect": True},  # Otherwise no get is cold.
    )
    allocator = local_cpu_backend.MixedMemoryAllocator(load.total_bytes + 32 * MIB)
    dram = local_cpu_backend.LocalCPUBackend(config, memory_allocator=allocator)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    disk = local_disk_backend.LocalDiskBackend(config, loop, dram)

    def tensors(memory: mmap.mmap) -> list[Any]:
        return [torch.frombuffer(block, dtype=torch.uint8) for block in load.blocks_of(memory)]

    blocks, buffers = tensors(load.source), tensors(load.copy)
    keys = [CacheEngineKey("model", 1, 0, index, torch.uint8) for index in range(len(blocks))]

    def put(backend: Any) -> None:
        done = threading.Semaphore(0)
        for key, block in zip(keys, blocks, strict=True):
            held = dram.allocate(block.shape, block.dtype, MemoryFormat.KV_2LTD)
            held.tensor.copy_(block)
            backend.submit_put_task(key, held, on_complete_callback=lambda _: done.release())
            held.ref_count_down()
        if not all(done.acquire(timeout=10) for _ in keys):
            raise RuntimeError("a put of LMCache never completed")
        if backend is disk:
            os.sync()

    def get(backend: Any) -> None:
        for buffer, held in zip(buffers, backend.batched_get_blocking(keys), strict=True):
            buffer.copy_(held.tensor)
            held.ref_count_down()

    def measure_one(name: str, backend: Any) -> Figures:
        os.sync()
        figures = {f"{name}_put_gbps": load.gbps(lambda: put(backend))}
        figures[f"{name}_get_gbps"] = load.get_gbps(lambda: get(backend))
        backend.batched_remove(keys)
        return figures

    measure_one("dram", dram)
    yield lambda: measure_one("dram", dram) | (measure_one("disk", disk) if with_disk else {})
    disk.close()
    dram.close()
