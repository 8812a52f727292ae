"""Runs a bundle's tests, compute-sanitizer and benchmarks on the GPU, and prints one table.

Started by scripts/gpu-check, from the repository's root.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from bench.gpu import peers

Row = tuple[str, str, str, str, str]
HEADER: Row = ("What", "KVKeep", "Beside", "Ratio", "Of the limit")
SHAPES = Path("bench/shapes")
SANITIZED = {
    "memcheck": "-*WideHead*:*MemoryRunsOut*:*ImpossibleAllocation*:*AnotherProcess*",
    "racecheck": "*InRandomBatches*:*QuantizesAnyHeadSize*:*ProjectsWithEach*:*.Prefills*",
}


def environment(bundle: Path) -> dict[str, str]:
    """For our programs alone: the bundle's libraries would break PyTorch's."""
    folders = [str(bundle / "lib"), os.environ.get("LD_LIBRARY_PATH"), "/usr/local/cuda/lib64"]
    return os.environ | {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


class Ours:
    """The gpu_bench program, which stays open so that it starts CUDA and makes each model once."""

    def __init__(self, bundle: Path) -> None:
        self.process = subprocess.Popen(
            [bundle / "gpu_bench"],
            env=environment(bundle),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.device = self.read()

    def read(self) -> str:
        assert self.process.stdout
        return str(self.process.stdout.readline()).strip() or sys.exit("gpu_bench failed")

    def measure(self, *words: object) -> tuple[float, float]:
        """Seconds, and the fewest bytes that had to move."""
        print(*words, file=self.process.stdin, flush=True)
        seconds, size = self.read().split()
        return float(seconds), float(size)


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def compared(what: str, ours: tuple[float, float], peer: tuple[float, str], bound: bool) -> Row:
    """`bound` says that memory's bandwidth is the limit."""
    seconds, size = ours
    share = f"{size / seconds / peers.bandwidth():.0%}" if bound else ""
    beside = f"{duration(peer[0])} {peer[1]}"
    return what, duration(seconds), beside, f"{peer[0] / seconds:.2f}×", share


def failure(what: str) -> Row:
    return what, "FAILED", "", "", ""


def test_row(what: str, bundle: Path, launcher: list[str], names: str) -> Row:
    command = [*launcher, str(bundle / "cuda_test"), "--gtest_brief=1", f"--gtest_filter={names}"]
    done = subprocess.run(
        command, env=environment(bundle), timeout=300, capture_output=True, text=True
    )
    passed = re.search(r"PASSED  \] (\d+)", done.stdout)
    if done.returncode == 0 and passed and "SKIPPED" not in done.stdout:
        return what, f"{passed[1]} passed", "", "", ""
    print(done.stdout[-5000:], done.stderr[-2000:], file=sys.stderr)
    return failure(what)


def tests(bundle: Path, _: Ours) -> Iterator[Row]:
    yield test_row("Kernel, runtime and tier tests", bundle, [], "-*WideHead*")


def sanitizer(bundle: Path, _: Ours) -> Iterator[Row]:
    for tool, names in SANITIZED.items():
        flags = [f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
        yield test_row(f"compute-sanitizer {tool}", bundle, ["compute-sanitizer", *flags], names)


def attention_row(
    ours: Ours, shape: tuple[int, int, int], bits: tuple[int, int], batch: int, entries: int
) -> Row:
    name = "16-bit" if bits[0] == 16 else "k{}v{}".format(*bits)
    what = "Decode attention, {}/{} heads of {}, ".format(*shape)
    return compared(
        f"{what}{name}, {batch} × {entries:,}",
        ours.measure("attention", *shape, *bits, batch, entries, 1),
        peers.attention(*shape, batch, entries, 1),
        bound=True,
    )


def attention(_: Path, ours: Ours) -> Iterator[Row]:
    shape = (32, 8, 128)
    for bits in [(2, 2), (4, 2), (3, 3), (4, 4), (8, 8), (16, 16)]:
        yield attention_row(ours, shape, bits, 16, 32_000)
    for entries in [4_000, 16_000, 32_000, 128_000]:
        for bits in [(2, 2), (4, 2), (16, 16)]:
            yield attention_row(ours, shape, bits, 1, entries)
    for other in [(9, 3, 64), (28, 4, 128), (16, 4, 256)]:
        yield attention_row(ours, other, (4, 2), 16, 32_000)
    yield compared(
        "Prefill attention, 32/8 heads of 128, 4,096 tokens",
        ours.measure("attention", *shape, 16, 16, 1, 4096, 4096),
        peers.attention(*shape, 1, 4096, 4096),
        bound=False,
    )


def models(_: Path, ours: Ours) -> Iterator[Row]:
    for name in ["qwen3-0.6b", "qwen3-8b"]:
        folder = SHAPES / name
        peer = peers.Transformers(folder)
        for policy, depth, batch in [("full", 0, 1), ("quant:k4v2", 32_000, 1), ("full", 0, 16)]:
            what = f"Decode, {name}, {policy}, {batch} × {depth:,}"
            measured = ours.measure("decode", folder, policy, depth, batch)
            for beside in peer.decode(batch, depth):
                yield compared(what, measured, beside, bound=True)
        prefill = ours.measure("prefill", folder, 4096)
        yield compared(f"Prefill, {name}, 4,096", prefill, (peer.prefill(4096), "eager"), False)
        seconds = ours.measure("compress", folder, "quant:k4v2", 4096)[0]
        share = f"{seconds / prefill[0]:.1%} of the prefill"
        yield f"Quantizing that, {name}, k4v2", duration(seconds), share, "", ""


def store(_: Path, ours: Ours) -> Iterator[Row]:
    for tier, size in [
        ("DRAM", 256 << 10),
        ("DRAM", 2 << 20),
        ("DRAM", 16 << 20),
        ("HBM", 2 << 20),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            measured = ours.measure("pages", Path(folder, "store"), size, int(tier == "HBM"))
        if tier == "HBM":
            peer = 2 * measured[1] / peers.bandwidth(), "copy on the GPU"
        else:
            peer = peers.pinned_upload(int(measured[1])), "pinned copy"
        what = f"{tier} to an engine's pages, 512 MiB in blocks of {size >> 10:,} KiB"
        yield compared(what, measured, peer, bound=False)


def connector(bundle: Path, _: Ours) -> Iterator[Row]:
    from bench.gpu.connector import outcomes  # Only the last parts need the client's libraries.

    for what, is_right, seconds, size in outcomes(bundle / "kvkeep", environment(bundle)):
        what = f"The vLLM connector loads {what}"
        peer = peers.pinned_upload(size), "pinned copy"
        yield compared(what, (seconds, size), peer, False) if is_right else failure(what)


def commands(bundle: Path, _: Ours) -> Iterator[Row]:
    from bench.gpu.commands import outcomes  # As above.

    for what, is_right, seconds, beside in outcomes(bundle, environment(bundle)):
        yield compared(what, (seconds, 0), beside, False) if is_right else failure(what)


PARTS = {
    part.__name__: part
    for part in [tests, sanitizer, attention, models, store, connector, commands]
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part: {unknown.pop()}")
    ours = Ours(arguments.bundle)
    print(f"{ours.device}; PyTorch {torch.__version__}")
    print(f"The limit: a plain kernel moves {peers.bandwidth() / 1e12:.2f} TB/s.\n")
    print("|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    failed = False
    for part in arguments.parts or PARTS:
        for row in PARTS[part](arguments.bundle, ours):
            print("|", " | ".join(row), "|", flush=True)
            failed |= "FAILED" in row
    ours.process.communicate()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
