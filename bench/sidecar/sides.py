"""The things that compare.py times. Each call of a side is one round, and gives named figures."""

import json
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import redis

import kvkeep
from bench.harness import MIB, output_of, running, seconds
from bench.sidecar.workload import Workload

Figures = dict[str, float]
Side = Callable[[], Figures]


@contextmanager
def cpp_side(load: Workload) -> Iterator[Side]:
    def measure() -> Figures:
        sizes = ["--block-bytes", load.block_bytes, "--total", load.total_bytes, "--rounds", 1]
        report = output_of(load.program, "bench", "store", *sizes, "--store", load.folder, "--json")
        return {name: value for name, value in json.loads(report).items() if name != "io_path"}

    yield measure


@contextmanager
def python_side(load: Workload) -> Iterator[Side]:
    blocks, buffers = load.blocks_of(load.source), load.blocks_of(load.copy)
    keys = kvkeep.chain_keys(kvkeep.root_key({}), range(len(blocks)), 1)
    chain = kvkeep.chain_keys(kvkeep.root_key({"use": "look-up"}), range(512), 1)

    def put_durably() -> None:
        disk.put(keys, blocks, wait_for_disk=True)
        disk.flush()

    def measure() -> Figures:
        dram.delete(keys)
        figures = {"dram_put_gbps": load.gbps(lambda: dram.put(keys, blocks))}
        figures["dram_get_gbps"] = load.get_gbps(lambda: dram.get(keys, buffers))
        disk.delete(keys)
        disk.flush()
        figures["disk_put_gbps"] = load.gbps(put_durably)
        disk.drop_memory()
        figures["disk_get_gbps"] = load.get_gbps(lambda: disk.get(keys, buffers))
        dram.put(chain, chain)
        if dram.lookup(chain) != len(chain):
            raise RuntimeError("a look-up missed")
        calls = [(seconds(dram.ping), seconds(lambda: dram.lookup(chain))) for _ in range(500)]
        empty, lookup = map(statistics.median, zip(*calls, strict=True))
        return figures | {"empty_call_seconds": empty, "lookup_seconds": lookup}

    with load.sidecar("dram", 0) as in_dram, load.sidecar("disk", 2 * load.total_bytes) as on_disk:
        dram, disk = kvkeep.Client(in_dram.address), kvkeep.Client(on_disk.address)
        measure()
        yield measure


@contextmanager
def fio_side(load: Workload) -> Iterator[Side]:
    depth = min(128, max(4, 32 * MIB // load.block_bytes))

    def run(direction: str) -> float:
        report = output_of(
            *["fio", "--name=peer", "--ioengine=io_uring", "--direct=1", "--fixedbufs"],
            *[f"--rw={direction}", f"--bs={load.block_bytes}", f"--size={load.total_bytes}"],
            *[f"--iodepth={depth}", f"--directory={load.folder}", "--output-format=json"],
            "--end_fsync=1",
        )
        return float(json.loads(report)["jobs"][0][direction]["bw_bytes"]) / 1e9

    def measure() -> Figures:
        # Our rounds write to new space too: deleting blocks gives theirs back to the file system.
        (load.folder / "peer.0.0").unlink(missing_ok=True)
        return {
            "disk_put_gbps": run("write"),
            "disk_get_gbps": run("read"),
            "overwrite_gbps": run("write"),
        }

    yield measure


@contextmanager
def redis_side(load: Workload) -> Iterator[Side]:
    """redis-benchmark, at the best of three ways to connect, and redis-py with hiredis."""
    path = load.folder / "redis.sock"
    blocks, buffers = load.blocks_of(load.source), load.blocks_of(load.copy)
    names = [f"key:{index:012}" for index in range(len(blocks))]  # As redis-benchmark names them.
    depth = max(1, MIB // load.block_bytes)
    windows = [range(first, first + depth) for first in range(0, len(blocks), depth)]
    client = redis.Redis(unix_socket_path=str(path), socket_read_size=MIB)

    def put() -> None:
        for window in windows:
            client.mset({names[index]: blocks[index] for index in window})

    def get() -> None:
        for window in windows:
            values: Any = client.mget([names[index] for index in window])
            for index, value in zip(window, values, strict=True):
                buffers[index][:] = value

    def benchmark(test: str, connections: int, pipeline: int) -> float:
        count = ["-n", len(blocks), "-r", len(blocks), "-d", load.block_bytes]
        way = ["-c", connections, "-P", pipeline, "--csv"]
        report = output_of("redis-benchmark", "-s", path, "-t", test, *count, *way)
        return float(report.splitlines()[-1].split(",")[1].strip('"')) * load.block_bytes / 1e9

    def measure() -> Figures:
        figures = {"python_put_gbps": load.gbps(put), "python_get_gbps": load.get_gbps(get)}
        ways = {(1, depth), (4, depth), (4, 1)}
        for figure, test in ("dram_get_gbps", "get"), ("dram_put_gbps", "set"):
            figures[figure] = max(benchmark(test, *way) for way in ways)
        return figures

    command = ["redis-server", "--port", 0, "--unixsocket", path, "--save", ""]
    with running(*command, stdout=subprocess.PIPE) as server:
        if not any(b"ready to" in line for line in server.stdout or []):
            raise RuntimeError("redis-server did not start")
        put()
        yield measure
