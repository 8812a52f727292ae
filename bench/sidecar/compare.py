"""Times the sidecar, through both clients, beside memcpy, fio, Redis and LMCache.

    pip install ./python redis hiredis lmcache
    python -m bench.sidecar.compare

The sides take turns, so that a noisy disk treats them alike, and each figure is a median.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

from bench.harness import KVKEEP, MIB
from bench.sidecar.lmcache_side import lmcache_side
from bench.sidecar.sides import Side, cpp_side, fio_side, python_side, redis_side
from bench.sidecar.workload import Workload

SIDES: dict[str, Callable[[Workload], AbstractContextManager[Side]]] = {
    "cpp": cpp_side,
    "fio": fio_side,
    "python": python_side,
    "redis": redis_side,
    "lmcache": partial(lmcache_side, with_disk=False),
    # Apart, because some of its puts never report completion.
    "lmcache-disk": partial(lmcache_side, with_disk=True),
}

# A figure of the clients, and the side and figure that it stands beside.
ROWS = [
    ("dram_get_gbps", "cpp", "memcpy_xxh3_gbps"),
    ("dram_get_gbps", "cpp", "memcpy_gbps"),
    ("dram_get_singly_gbps", "cpp", "memcpy_gbps"),
    ("dram_get_gbps", "redis", "dram_get_gbps"),
    ("dram_put_gbps", "redis", "dram_put_gbps"),
    ("dram_get_gbps", "redis", "python_get_gbps"),
    ("dram_put_gbps", "redis", "python_put_gbps"),
    ("disk_get_gbps", "fio", "disk_get_gbps"),
    ("disk_put_gbps", "fio", "disk_put_gbps"),
    ("disk_put_gbps", "fio", "overwrite_gbps"),
    *(
        (f"{tier}_{op}_gbps", side, f"{tier}_{op}_gbps")
        for tier, side in [("dram", "lmcache"), ("disk", "lmcache-disk")]
        for op in ["get", "put"]
    ),
]


def measure(load: Workload, names: list[str], rounds: int) -> dict[tuple[str, str], float]:
    samples = defaultdict(list)
    with ExitStack() as stack:
        sides = {name: stack.enter_context(SIDES[name](load)) for name in names}
        for _ in range(rounds):
            for name, side in sides.items():
                for figure, value in side().items():
                    samples[name, figure].append(value)
    return {key: statistics.median(values) for key, values in samples.items()}


def print_table(medians: dict[tuple[str, str], float]) -> None:
    clients = [client for client in ("cpp", "python") if (client, "lookup_seconds") in medians]
    for figure, peer, peer_figure in ROWS:
        if beside := medians.get((peer, peer_figure)):
            line = f"{figure:21} beside {peer + ' ' + peer_figure:27}{beside:6.2f}"
            for client in clients:
                if ours := medians.get((client, figure)):
                    line += f"   {client} {ours:5.2f} = {ours / beside:5.2f}x"
            print(line)
    for client in clients:
        lookup, empty = medians[client, "lookup_seconds"], medians[client, "empty_call_seconds"]
        print(
            f"{client} look-up of 512 blocks: {lookup * 1e6:.0f} us"
            f" = {lookup / empty:.2f}x an empty call's {empty * 1e6:.0f} us"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvkeep", type=Path, default=KVKEEP)
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    parser.add_argument("--block-kib", type=int, nargs="+", default=[64, 1024, 16384])
    parser.add_argument("--total-mib", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    options = parser.parse_args()
    for kib in options.block_kib:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            load = Workload(options.kvkeep, Path(folder), kib << 10, options.total_mib * MIB)
            print(f"\nBlocks of {kib} KiB", flush=True)
            print_table(measure(load, options.sides, options.rounds))


if __name__ == "__main__":
    main()
