"""What the benchmarks share: timing a call, and running programs and servers."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
KVKEEP = ROOT / "build" / "kvkeep"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MIB = 1 << 20


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def licence_text(words: int) -> str:
    """The project's licence, cut or repeated to that length."""
    whole = (ROOT / "LICENSE").read_text().split()
    return " ".join((whole * (words // len(whole) + 1))[:words])


def output_of(*command: object, given: str = "") -> str:
    done = subprocess.run(list(map(str, command)), input=given, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(done.args)} failed:\n{done.stderr}")
    return done.stdout


@contextmanager
def running(*command: object, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A server, which is stopped at the end. `options` are those of Popen."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Sidecar(NamedTuple):
    pid: int
    store: Path
    report: Any  # What `serve --json` prints.

    @property
    def address(self) -> str:
        return f"unix:{self.store}/sidecar.sock"

    @property
    def token(self) -> str:
        """It has one if it listens on TCP."""
        return os.environ.get("KVKEEP_TOKEN") or (self.store / "token").read_text().strip()


@contextmanager
def sidecar(program: Path, store: Path, *flags: object, **options: Any) -> Iterator[Sidecar]:
    """`kvkeep serve`, from when it is ready. `options` are those of Popen."""
    command = [program, "serve", "--store", store, "--json", *flags]
    with (
        tempfile.TemporaryFile("w+") as log,
        running(*command, stdout=subprocess.PIPE, stderr=log, **options) as process,
    ):
        if not (process.stdout and (line := process.stdout.readline())):
            log.seek(0)
            raise SystemExit(f"the sidecar did not start:\n{log.read()}")
        yield Sidecar(process.pid, store, json.loads(line))
