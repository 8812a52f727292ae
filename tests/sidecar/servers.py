"""The processes that the tests start, and blocks to put in them."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import kvkeep

KIB = 1 << 10
MIB = 1 << 20
ROOT = Path(__file__).parent.parent.parent


def eventually(condition):
    """The bound counts tries, so a test that is paused doesn't fail."""
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def content(key, size):
    """What a test stores under `key`: no two keys' bytes agree for long."""
    return (random.Random(key).randbytes(min(size, 4099)) * (size // 4099 + 1))[:size]


class Chain:
    def __init__(self, name, count, block_bytes=64 * KIB):
        self.keys = kvkeep.chain_keys(kvkeep.root_key({"name": str(name)}), range(count), 1)
        self.blocks = [content(key, block_bytes) for key in self.keys]

    def put_in(self, client):
        assert all(client.put(self.keys, self.blocks, wait_for_disk=True))
        return self

    def count_in(self, client):
        """How many blocks one get returns. Wrong bytes fail the test."""
        copies = [bytearray(len(block)) for block in self.blocks]
        sizes = client.get(self.keys, copies)
        for size, copy, block in zip(sizes, copies, self.blocks, strict=True):
            right = size == 0 or (size == len(block) and copy == block)
            assert right
        return sum(map(bool, sizes))


class Process:
    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        status = Path(f"/proc/{self.process.pid}/status")
        assert eventually(lambda: "(stopped)" in status.read_text())
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Engine(Process):
    """A Python process that runs `code` with `client`, and talks through its standard streams."""

    def __init__(self, address, code):
        start = f"import kvkeep\nfrom servers import *\nclient = kvkeep.Client({address!r})\n"
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-c", start + code],
            cwd=Path(__file__).parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def next_line(self):
        return self.process.stdout.readline().strip()


class Sidecar(Process):
    def __init__(self, program, store, flags, launcher=()):
        self.command = [*launcher, program, "serve", "--store", store, "--json", *map(str, flags)]
        self.store = store
        self.address = f"unix:{store}/sidecar.sock"
        self._log = store.parent / f"{store.name}.log"
        self.start()

    def start(self):
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, stderr=log)
        with self.process.stdout as output:
            line = output.readline()
        assert line, self.log
        self.served = json.loads(line)

    def stop(self):
        self.process.terminate()
        assert self.process.wait() == 0, self.log

    def end(self):
        """So each test also checks that the server survived it, and stops cleanly."""
        if self.process.returncode is None:
            self.stop()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def tcp(self):
        return self.served["listen"][0]

    @property
    def token(self):
        return (self.store / "token").read_text().strip()

    def client(self, deadline=60):
        return kvkeep.Client(self.address, deadline=deadline)

    def spoil_in_dram(self, block):
        """Flips a bit in the pool's copy of `block`, as failing memory would."""
        maps = Path(f"/proc/{self.process.pid}/maps").read_text().splitlines()
        [pool] = [line.split()[0] for line in maps if "kvkeep-pool" in line]
        start, end = (int(address, 16) for address in pool.split("-"))
        with open(f"/proc/{self.process.pid}/mem", "r+b", buffering=0) as memory:
            place = start + os.pread(memory.fileno(), end - start, start).index(block)
            os.pwrite(memory.fileno(), bytes([block[0] ^ 1]), place)

    def stat(self, name):
        with self.client() as client:
            return client.stats()[name]


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class Redis(Process):
    def __init__(self, folder, settings, password=None, tls=None, cluster=False):
        self.port, bus_port = free_ports(2)
        self.bus_port = bus_port
        self.url = f"redis{'s' if tls else ''}://127.0.0.1:{self.port}"
        self._command = ["redis-server", "--bind", "127.0.0.1", "--save", "", "--dir", folder]
        self._cli = ["redis-cli", "-h", "127.0.0.1", "-p", self.port, "--no-auth-warning"]
        if tls:
            self._command += ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no"]
            self._command += ["--tls-cert-file", tls[0], "--tls-key-file", tls[1]]
            self._command += ["--tls-ca-cert-file", tls[0], "--tls-cluster", "yes"]
            self._cli += ["--tls", "--cacert", tls[0]]
        else:
            self._command += ["--port", self.port]
        if password:
            self._command += ["--requirepass", password]
            self._cli += ["-a", password]
        if cluster:
            self._command += ["--cluster-enabled", "yes", "--cluster-port", bus_port]
        self._command += settings
        self.start()

    def start(self):
        self.process = subprocess.Popen(list(map(str, self._command)), stdout=subprocess.DEVNULL)
        assert eventually(lambda: self.ask("PING") == "PONG")

    def ask(self, *command):
        words = list(map(str, [*self._cli, *command]))
        return subprocess.run(words, capture_output=True, text=True, check=False).stdout.strip()


def join_cluster(nodes):
    for number, node in enumerate(nodes):
        first, end = (16384 * share // len(nodes) for share in (number, number + 1))
        assert node.ask("CLUSTER", "ADDSLOTSRANGE", first, end - 1) == "OK"
        for other in nodes[:number]:
            node.ask("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
    assert eventually(lambda: all("state:ok" in node.ask("CLUSTER", "INFO") for node in nodes))
