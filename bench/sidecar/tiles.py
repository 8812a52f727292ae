"""Times blocks that are kept as tiles beside exact ones, and gives their true sizes.

PYTHONPATH=python python -m bench.sidecar.tiles
"""

import argparse
import os
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import kvkeep
from bench.harness import KVKEEP, MIB
from bench.sidecar.workload import Workload

# Qwen3-0.6B's heads, in pages as vLLM lays them out: the axes, and whether the keys are transposed.
LAYOUTS = {
    "CPU, 128 tokens": ({"layer": 28, "head": 8, "kv": 2, "token": 128, "channel": 128}, True),
    "GPU, 16 tokens": ({"layer": 28, "head": 8, "token": 16, "kv": 2, "channel": 128}, False),
}
POLICIES = ["quant:k8v8", "quant:k4v4", "quant:k2v2"]
TOTAL_BYTES = 112 * MIB

# A bf16 of two such bytes is finite, and of either sign.
_MODEST = bytes(byte & 0x81 | 0x3E for byte in range(256))


def measure(load: Workload, clients: dict[str, kvkeep.Client], rounds: int) -> None:
    load.source[:] = os.urandom(load.total_bytes).translate(_MODEST)
    blocks, buffers = load.blocks_of(load.source), load.blocks_of(load.copy)
    keys = kvkeep.chain_keys(kvkeep.root_key({}), range(len(blocks)), 1)
    samples = defaultdict(list)

    def time(name: str, client: kvkeep.Client) -> None:
        done: list[int] = []
        put = load.gbps(lambda: done.extend(client.put(keys, blocks)))
        get = load.gbps(lambda: done.extend(client.get(keys, buffers)))
        if not all(done):
            raise RuntimeError("a block was lost")
        samples[name].append((load.total_bytes / client.stats()["dram_used_bytes"], put, get))
        client.delete(keys)

    for _ in range(rounds):
        for name, client in clients.items():
            time(name, client)
    for name, rows in samples.items():
        smaller, put, get = map(statistics.median, zip(*rows, strict=True))
        print(f"{name:12} {smaller:4.2f}x smaller   put {put:5.2f} GB/s   get {get:5.2f} GB/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvkeep", type=Path, default=KVKEEP)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name, layout in LAYOUTS.items():
        choices = [kvkeep.Tiles(policy, "bfloat16", *layout) for policy in POLICIES]
        with tempfile.TemporaryDirectory() as folder:
            load = Workload(options.kvkeep, Path(folder), choices[0].block_bytes, TOTAL_BYTES)
            with load.sidecar("dram", 0) as server:
                clients = {"exact": kvkeep.Client(server.address)}
                for tiles in choices:
                    clients[tiles.policy] = kvkeep.Client(server.address, tiles=tiles)
                print(f"\n{name}: blocks of {load.block_bytes / MIB:g} MiB", flush=True)
                measure(load, clients, options.rounds)


if __name__ == "__main__":
    main()
