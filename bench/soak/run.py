"""Mixed load on one server, with clients killed and paused at random.

    PYTHONPATH=python python3 -m bench.soak.run --minutes 30

It fails on a wrong byte, a lost record, or memory or descriptors that grow or are left behind.
"""

import argparse
import json
import logging
import mmap
import multiprocessing
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from bench.soak.clients import RECORDS, Count, Load

CLIENTS = 5  # The last is on TCP.
SECONDS_BETWEEN_BLOWS = 2
PAUSE_SECONDS = 7  # Longer than a lease, and than a client's deadline.
SAMPLES = 30
MB = 1_000_000


class Sample(NamedTuple):
    memory_mb: float  # Anonymous, so without the pool.
    descriptors: int
    threads: int
    mappings: int


def sample(pid: int) -> Sample:
    folder = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return Sample(
        int(status["RssAnon"].split()[0]) * 1024 / MB,
        len(list((folder / "fd").iterdir())),
        int(status["Threads"]),
        len((folder / "maps").read_text().splitlines()),
    )


class Clients:
    """Forked, which is cheap, and safe since this process never uses gRPC."""

    def __init__(self, addresses: list[str], token: str, cores: float) -> None:
        self._addresses, self._token, self._cores = addresses, token, cores
        self._counts = memoryview(mmap.mmap(-1, 8 * CLIENTS * len(Count))).cast("q")
        self._running: dict[int, BaseProcess] = {}
        self._paused_until: dict[int, float] = {}
        self._random = random.Random(0)
        self.kills = self.crashes = 0

    def total(self, count: Count) -> int:
        return sum(self._counts[count :: len(Count)])

    def run_once(self, work: Callable[[Load], object]) -> bool:
        process = self._fork(0, work)
        process.join()
        return process.exitcode == 0

    def start(self, slot: int) -> None:
        self._running[slot] = self._fork(slot, lambda load: load.run(self._cores / CLIENTS))

    def strike(self) -> None:
        """Kills or pauses one, in the middle of a call if it soon makes one."""
        for slot, end in list(self._paused_until.items()):
            if end < time.monotonic():
                self._signal(slot, signal.SIGCONT)
                del self._paused_until[slot]
        slot = self._random.randrange(CLIENTS)
        state = Path(f"/proc/{self._running[slot].pid}/stat")
        for _ in range(500):
            if ") S " not in state.read_text():
                break
            time.sleep(0.001)
        if self._random.random() < 0.15:
            self._signal(slot, signal.SIGSTOP)
            self._paused_until[slot] = time.monotonic() + PAUSE_SECONDS
        else:
            self._kill(slot)
            self.start(slot)

    def stop(self) -> None:
        for slot in list(self._running):
            self._kill(slot)

    def _signal(self, slot: int, number: signal.Signals) -> None:
        if pid := self._running[slot].pid:
            os.kill(pid, number)

    def _kill(self, slot: int) -> None:
        process = self._running.pop(slot)
        process.kill()
        process.join()
        self._paused_until.pop(slot, None)
        self.kills += 1
        self.crashes += process.exitcode != -signal.SIGKILL

    def _fork(self, slot: int, work: Callable[[Load], object]) -> BaseProcess:
        address, seed = self._addresses[slot == CLIENTS - 1], self._random.getrandbits(64)
        counts = self._counts[slot * len(Count) :]
        process = multiprocessing.get_context("fork").Process(
            target=lambda: work(Load(address, self._token, seed, counts)), daemon=True
        )
        process.start()
        return process


def run_load(server_pid: int, clients: Clients, seconds: float) -> list[Sample]:
    print("seconds  memory_mb  descriptors  threads  mappings  operations  checked_gb  kills")
    samples: list[Sample] = []
    start = time.monotonic()
    try:
        for slot in range(CLIENTS):
            clients.start(slot)
        while len(samples) < SAMPLES:
            time.sleep(min(SECONDS_BETWEEN_BLOWS, seconds / SAMPLES))
            elapsed = time.monotonic() - start
            if elapsed >= seconds * (len(samples) + 1) / SAMPLES:
                samples.append(now := sample(server_pid))
                print(
                    f"{elapsed:7.0f} {now.memory_mb:10.1f} {now.descriptors:12} {now.threads:8}"
                    f" {now.mappings:9} {clients.total(Count.OPERATIONS):11}"
                    f" {clients.total(Count.CHECKED_BYTES) / 1e9:11.2f} {clients.kills:6}",
                    flush=True,
                )
            clients.strike()
    finally:
        clients.stop()
    return samples


def growth(samples: list[Sample]) -> list[str]:
    """Sets the last third beside the second. The first is for the tiers to fill."""
    third = len(samples) // 3
    faults = []
    for index, name in enumerate(Sample._fields):
        values = [each[index] for each in samples]
        before, after = map(statistics.median, (values[third:-third], values[-third:]))
        print(f"{name}: {before:.1f} in the second third, {after:.1f} in the last")
        if after > 1.1 * before + 4:
            faults.append(f"{name} grew")
    return faults


def write_records(load: Load) -> None:
    for number in range(RECORDS):
        load.write_record(number)


def read_records(load: Load) -> None:
    sys.exit(not all(load.read_record(number) for number in range(RECORDS)))


def soak(
    program: Path, store: Path, server: "subprocess.Popen[str]", options: argparse.Namespace
) -> list[str]:
    assert server.stdout is not None
    tcp, unix = json.loads(server.stdout.readline())["listen"]
    token = os.environ.get("KVKEEP_TOKEN") or (store / "token").read_text()
    clients = Clients([unix, tcp], token, options.cores)
    if not clients.run_once(write_records):
        return ["the first records could not be written"]
    faults = growth(run_load(server.pid, clients, 60 * options.minutes))
    whole = clients.run_once(read_records)
    time.sleep(1)
    stats = json.loads(subprocess.check_output([program, "stats", "--store", store, "--json"]))
    print("with no clients:", sample(server.pid), stats, sep="\n")
    checks = {
        "a block came back wrong, or a record was lost": clients.total(Count.FAULTS) or not whole,
        "nothing was checked": not clients.total(Count.CHECKED_BYTES),
        "a client crashed": clients.crashes,
        "sessions were left behind": stats["sessions"] > 1,
        "the store found damage": stats["damaged_blocks"],
    }
    return faults + [fault for fault, happened in checks.items() if happened]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--kvkeep", type=Path, default="build/kvkeep")
    parser.add_argument("--folder", type=Path, help="on the disk to use")
    parser.add_argument("--cores", type=float, default=0.12, help="for all the clients together")
    options = parser.parse_args()
    logging.getLogger("kvkeep").setLevel(logging.ERROR)
    start = time.monotonic()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        store = Path(folder) / "store"
        flags = ["--dram", "48MiB", "--disk", "192MiB", "--listen", "127.0.0.1:0", "--json"]
        command = [options.kvkeep, "serve", "--store", store, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                faults = soak(options.kvkeep, store, server, options)
            finally:
                server.terminate()
    if server.returncode != 0:
        faults.append(f"the server ended with {server.returncode}")
    print(f"it took {sum(os.times()[:4]) / (time.monotonic() - start):.2f} of a core")
    sys.exit("FAILED: " + "; ".join(faults) if faults else print("passed"))


if __name__ == "__main__":
    main()
