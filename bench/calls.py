"""Times the sidecar's calls from Python, at a usual size and at ten times that, in a minute.

    PYTHONPATH=python python -m bench.calls

It prints a Markdown table of medians. Rows in italics are limits, for the rows above them. Bulk
transfers on the Unix socket are bench.sidecar's, and GPU pages are scripts/gpu-check's.
"""

import argparse
import hashlib
import os
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import kvkeep
from bench.harness import KVKEEP, MODEL, Sidecar, licence_text, output_of, seconds, sidecar
from kvkeep.llama_cpp import read_slot
from kvkeep.portable import read_context
from kvkeep.v1.sidecar_pb2 import Keys

SCALE = 10
MOST_ROUNDS = 21
ROUNDS_SECONDS = 2  # No round of a group and size begins later.
PAGE_BYTES, LAYERS = 4096, 16
TILES = kvkeep.Tiles("quant:k4v4", "bfloat16", {"kv": 2, "token": 16, "channel": 64})


class Step(NamedTuple):
    """One call of a round. Its result must be `expected`, unless that is None."""

    name: str
    work: Callable[[], Any]
    expected: object = None


def new_keys(count: int) -> list[bytes]:
    return kvkeep.chain_keys(os.urandom(32), range(count), 1)


def write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def send_on_loopback(data: bytes, into: bytearray) -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as sender,
        listener.accept()[0] as receiver,
        ThreadPoolExecutor(1) as thread,
    ):
        thread.submit(sender.sendall, data)
        receiver.recv_into(into, len(data), socket.MSG_WAITALL)


class Rounds:
    """Each method is a round of `count` things, which leaves no block or record behind."""

    def __init__(self, program: Path, server: Sidecar) -> None:
        self.program, self.server = program, server
        self.client = kvkeep.ContextClient(server.address, deadline=60)
        self.lossy = kvkeep.Client(server.address, deadline=60, tiles=TILES)
        self.remote = kvkeep.Client(server.report["listen"][0], deadline=60, token=server.token)
        self.file = server.store.parent / "file"

    def keys(self, count: int) -> Iterator[Step]:
        tokens, packed = list(range(count)), os.urandom(4 * count)
        namespace = {str(number): "value" for number in range(count // 1000)}
        yield Step("`root_key`, a field for 1,000 tokens", lambda: kvkeep.root_key(namespace))
        yield Step("`next_key`", lambda: kvkeep.next_key(kvkeep.NO_PARENT, tokens))
        yield Step("`chain_keys`, 16 to a block", lambda: kvkeep.chain_keys(bytes(32), tokens, 16))
        pieces = [packed[start : start + 64] for start in range(0, len(packed), 64)]
        yield Step("*SHA-256 of each block*", lambda: [hashlib.sha256(p).digest() for p in pieces])

    def blocks(self, count: int) -> Iterator[Step]:
        client, keys, data = self.client, new_keys(count), os.urandom(count * PAGE_BYTES)
        blocks = [data[start : start + PAGE_BYTES] for start in range(0, len(data), PAGE_BYTES)]
        holds: list[kvkeep.Hold] = []
        client.put(keys, blocks, wait_for_disk=True)
        yield Step("`flush`, after their put", client.flush)
        yield Step("*A write and sync of their bytes*", lambda: write_durably(self.file, data))
        with kvkeep.Client(self.server.address) as new:
            yield Step("A first `ping`, which connects", new.ping)
            yield Step("`close`", new.close)
        yield Step("`stats`", lambda: client.stats()["dram_blocks"], count)
        yield Step("`hold`", lambda: holds.append(client.hold(keys)))
        yield Step("`release`", holds[0].release)
        request = Keys(keys=b"".join(keys))  # A get makes this call only after damage.
        yield Step("`Recheck`", lambda: client._connect().call("Recheck", request).blocks, 0)
        yield Step("`pin`", lambda: client.pin(keys), [True] * count)
        yield Step("`pin`, undone", lambda: client.pin(keys, False), [True] * count)
        yield Step("`drop_memory`", client.drop_memory)
        yield Step("`delete`", lambda: client.delete(keys), count)
        client.put(keys, blocks, wait_for_disk=True)
        client.flush()
        yield Step("`clear`", client.clear, count)
        yield Step(
            "*A write and sync of their keys*", lambda: write_durably(self.file, request.keys)
        )

    def tiles(self, count: int) -> Iterator[Step]:
        keys, block = new_keys(count), bytes(TILES.block_bytes)
        self.lossy.close()
        self.lossy.ping()
        yield Step("`tile_bytes`, the first time", self.lossy.tile_bytes)
        self.lossy.put(keys, [block] * count)
        yield Step("`lookup`, with tiles", lambda: self.lossy.lookup(keys), count)
        self.lossy.delete(keys)

    def streams(self, count: int) -> Iterator[Step]:
        keys, size = new_keys(count), LAYERS * PAGE_BYTES
        data = os.urandom(count * size)
        layers = [bytearray(data[layer::LAYERS]) for layer in range(LAYERS)]
        parts, copy = [kvkeep.Strided(layer, PAGE_BYTES) for layer in layers], bytearray(data)
        yield Step("`HostPages`", lambda: kvkeep.HostPages(parts).count, count)
        pages, blocks = kvkeep.HostPages(parts), list[kvkeep.Block]()
        yield Step("`block`, each", lambda: blocks.extend(pages.block([i]) for i in range(count)))
        yield Step("`put` on TCP", lambda: self.remote.put(keys, blocks), [True] * count)
        yield Step("`get` on TCP", lambda: self.remote.get(keys, blocks), [size] * count)
        yield Step("*Their bytes on a bare socket*", lambda: send_on_loopback(data, copy))
        self.client.delete(keys)
        yield Step("`write_record`", lambda: self.client.write_record(b"one", b"", blocks))
        yield Step("*A write and sync of their bytes*", lambda: write_durably(self.file, data))
        yield Step("`find_record`", lambda: len(self.client.find_record(b"one").keys), count)
        yield Step("`delete_record`", lambda: self.client.delete_record(b"one"))

    def text(self, count: int) -> Iterator[Step]:
        client, text = self.client, f"{time.time_ns()} {licence_text(count)}"
        yield Step("`compress`, `full`", lambda: client.compress("c", {"a": text}, policy="full"))
        question = f"{time.time_ns()} {licence_text(count // 10)}"
        answer = client.generate("c", question, max_tokens=1)
        yield Step("`generate`, a token, asked a tenth as much", answer.result)
        export = [self.program, "export", "c", self.file, "--store", self.server.store, "--format"]
        self.file.unlink(missing_ok=True)
        output_of(*export, "llama.cpp")
        yield Step("`read_slot`", lambda: read_slot(self.file))
        self.file.unlink()
        output_of(*export, "safetensors")
        yield Step("`read_context`", lambda: read_context(self.file))
        data = self.file.read_bytes()
        yield Step("*SHA-256 of the file*", lambda: hashlib.sha256(data))
        client.delete_record(b"c")

    def lists(self, count: int) -> Iterator[Step]:
        client = self.client
        client.compress("0", {"a": "Hello."}, policy="full")
        first = client.find_record(b"0")
        blocks = list(map(bytearray, first.sizes))
        client.get(first.keys, blocks)
        for number in range(1, count):
            client.write_record(b"%d" % number, first.manifest, blocks)
        for _ in range(5):
            yield Step("`list_records`", lambda: len(client.list_records()), count)
            yield Step("`contexts`", lambda: len(client.contexts()), count)
        for record in client.list_records():
            client.delete_record(record.name)


GROUPS: list[tuple[Callable[[Rounds, int], Iterator[Step]], int, str]] = [
    (Rounds.keys, 8192, "tokens"),
    (Rounds.blocks, 512, "blocks of 4 KiB"),
    (Rounds.tiles, 512, "blocks of 4 KiB"),
    (Rounds.streams, 64, "blocks of 16 pages of 4 KiB"),
    (Rounds.text, 100, "words"),
    (Rounds.lists, 20, "contexts"),
]


def medians(steps: Callable[[], Iterator[Step]]) -> dict[str, float]:
    samples: dict[str, list[float]] = {}
    end = time.monotonic() + ROUNDS_SECONDS
    for _ in range(MOST_ROUNDS):
        for name, work, expected in steps():
            start = time.perf_counter()
            result = work()
            samples.setdefault(name, []).append(time.perf_counter() - start)
            if expected is not None and result != expected:
                raise RuntimeError(f"{name} gave a wrong result")
        if time.monotonic() > end:
            break
    return {name: statistics.median(times) for name, times in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kvkeep", type=Path, default=KVKEEP)
    parser.add_argument("--folder", type=Path, help="on the disk to measure")
    options = parser.parse_args()
    flags = ["--dram", "256MiB", "--disk", "2GiB", "--listen", "127.0.0.1:0", "--model", MODEL]
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        sidecar(options.kvkeep, Path(folder, "store"), *flags) as server,
    ):
        rounds = Rounds(options.kvkeep, server)
        empty = statistics.median(seconds(rounds.client.ping) for _ in range(1000))
        print(f"| Call | Size | ms | In empty calls | ms at {SCALE}× the size | Growth |")
        print("|---" * 6 + "|", f"| `ping` | | {1e3 * empty:.3f} | 1 | | |", sep="\n")
        for group, count, unit in GROUPS:
            usual, large = (medians(partial(group, rounds, n)) for n in (count, SCALE * count))
            for name, took in usual.items():
                print(
                    f"| {name} | {count:,} {unit} | {1e3 * took:,.3f} | {took / empty:,.1f} "
                    f"| {1e3 * large[name]:,.3f} | {large[name] / took:.1f}× |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
