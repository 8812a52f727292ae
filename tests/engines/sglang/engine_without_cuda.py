"""Runs the whole of SGLang on the CPU, and prints what it answers: ARGUMENTS_JSON PROMPT.

HiCache pins its host pool and copies pages to and from the device with CUDA alone, so those three
steps are done by PyTorch here. The scheduler's process imports this file too.
"""

import json
import sys
import time

import sglang
from sglang.srt.mem_cache.pool_host import base, common
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost


def allocate(dims, dtype, device, allocator, **_):
    return allocator.allocate(dims, dtype=dtype, device=device)


def to_device(pool, _, host_indices, device_indices, layer, io_backend, **__):
    pool.device_k_buffers[layer][device_indices] = pool.k_buffer[host_indices, layer]
    pool.device_v_buffers[layer][device_indices] = pool.v_buffer[host_indices, layer]


def to_host(pool, _, host_indices, device_indices, io_backend):
    for layer in range(pool.layer_num):
        pool.k_buffer[host_indices, layer] = pool.device_k_buffers[layer][device_indices]
        pool.v_buffer[host_indices, layer] = pool.device_v_buffers[layer][device_indices]


base.HICACHE_HOST_MEMORY_RESERVE_BYTES = 0  # Or it wants 10 GiB free beside its 0.1.
common.ALLOC_MEMORY_FUNCS["cpu"] = allocate
MHATokenToKVPoolHost.load_to_device_per_layer = to_device
MHATokenToKVPoolHost.backup_from_device_all_layer = to_host

if __name__ == "__main__":
    engine = sglang.Engine(**json.loads(sys.argv[1]))
    result = engine.generate(sys.argv[2], {"temperature": 0, "max_new_tokens": 16})
    while not engine.flush_cache().success:  # It fails until every page is stored.
        time.sleep(0.05)
    print(json.dumps({"ids": result["output_ids"], "text": result["text"]} | result["meta_info"]))
    engine.shutdown()
