"""Times the commands, at two sizes, each beside a peer.

Usage: python -m bench.everyday.run KVKEEP MODEL_FOLDER SCRATCH_FOLDER [JOB...]

Needs the tokenizers package, git and GNU time. Each time is the least of three whole processes,
with the page cache warm; the tokenizers package runs once. Jobs that run the model have no
peer here, and show only how time grows. It prints a Markdown table.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench.everyday.inputs import Inputs

TOKENIZE = """import sys, tokenizers
tokenizers.Tokenizer.from_file(sys.argv[1]).encode_batch_fast([open(sys.argv[2]).read()])"""
READ_SCORES = """import csv, sys
[list(map(float, row[1:])) for row in list(csv.reader(open(sys.argv[1])))[1:]]"""
CONTRACT = ["--risk=0.05", "--confidence=0.95", "--tolerance=0.1"]


@dataclass
class Row:
    job: str
    arguments: Sequence[object]
    peer: str
    peer_command: Sequence[object]
    peer_runs: int = 3
    consumes: Path | None = None  # Both sides find a fresh copy of this folder at scratch/out.


def dry_run(inputs: Inputs, path: Path) -> list[object]:
    return ["compress", path, "--name=text", f"--model={inputs.model}", "--dry-run"]


def durable_copy(inputs: Inputs, file: Path) -> list[object]:
    return ["sh", "-c", 'cp --reflink=never "$0" "$1" && sync "$1"', file, inputs.scratch / "out"]


def start(inputs: Inputs, scale: int) -> Row:
    return Row("Start-up", ["--version"], "`git --version`", ["git", "--version"])


def doctor(inputs: Inputs, scale: int) -> Row:
    arguments = ["doctor", "--store", inputs.many_contexts(100)]
    return Row("`doctor`", arguments, "`git --version`", ["git", "--version"])


def tokenize(inputs: Inputs, scale: int) -> Row:
    text = inputs.text(scale * 1_000_000)
    peer = [sys.executable, "-c", TOKENIZE, inputs.model / "tokenizer.json", text]
    return Row(f"`compress --dry-run`, {scale} MB", dry_run(inputs, text), "`tokenizers`", peer, 1)


def tree(inputs: Inputs, scale: int) -> Row:
    folder = inputs.tree(scale * 5000)
    script = f"cd {shlex.quote(str(folder))} && git ls-files -zo --exclude-standard | xargs -0 cat"
    job = f"`compress --dry-run`, {scale * 5000:,} files"
    return Row(job, dry_run(inputs, folder), "`git ls-files`, `cat`", ["sh", "-c", script])


def ls(inputs: Inputs, scale: int) -> Row:
    count = scale * 100
    arguments = ["ls", "--store", inputs.many_contexts(count)]
    peer = ["ls", "-l", inputs.many_files(count)]
    return Row(f"`ls`, {count:,} contexts", arguments, "`ls -l`", peer)


def show(inputs: Inputs, scale: int) -> Row:
    count = scale * 100
    arguments = ["show", "context7", "--store", inputs.many_contexts(count)]
    peer = ["ls", "-l", inputs.many_files(count) / "context7"]
    return Row(f"`show`, one of {count:,}", arguments, "`ls -l`", peer)


def rm(inputs: Inputs, scale: int) -> Row:
    out = inputs.scratch / "out"
    job = f"`rm`, {inputs.exported(scale * 2500).stat().st_size / 1e6:.0f} MB"
    arguments, store = ["rm", "text", "--store", out], inputs.store(scale * 2500)
    return Row(job, arguments, "`rm -r`", ["rm", "-r", out], consumes=store)


def clear(inputs: Inputs, scale: int) -> Row:
    out = inputs.scratch / "out"
    job, store = f"`clear`, prefixes of {scale * 2.5:g} kB", inputs.prefixes(scale * 2500)
    return Row(job, ["clear", "--store", out], "`rm -r`", ["rm", "-r", out], consumes=store)


def export_for_engine(inputs: Inputs, scale: int) -> Row:
    row = export(inputs, scale)
    job = row.job.replace("export", "export --format safetensors")
    return replace(row, job=job, arguments=[*row.arguments, "--format=safetensors"])


def generate(inputs: Inputs, scale: int) -> Row:
    arguments = inputs.generate(scale * 1000, inputs.scratch / "out")
    return Row(f"`generate`, {scale} kB", arguments, "", [])


def questions(inputs: Inputs, scale: int) -> list[object]:
    data = [f"--data={inputs.questions(scale * 4)}", "--policy=quant:k4v4", "--max-tokens=8"]
    return [f"--model={inputs.model}", *data]


def eval_(inputs: Inputs, scale: int) -> Row:
    return Row(f"`eval`, {scale * 4} questions", ["eval", *questions(inputs, scale)], "", [])


def certify(inputs: Inputs, scale: int) -> Row:
    lax = ["--risk=0.8", "--confidence=0.9", "--tolerance=0.1", "--out", inputs.scratch / "out"]
    arguments = ["certify", *questions(inputs, scale), *lax]
    return Row(f"`certify`, {scale * 4} questions", arguments, "", [])


def export(inputs: Inputs, scale: int) -> Row:
    file = inputs.exported(scale * 2500)
    arguments = ["export", "text", inputs.scratch / "out", "--store", inputs.store(scale * 2500)]
    job = f"`export`, {file.stat().st_size / 1e6:.0f} MB"
    return Row(job, arguments, "`cp`, `sync`", durable_copy(inputs, file))


def import_(inputs: Inputs, scale: int) -> Row:
    file = inputs.exported(scale * 2500)
    job = f"`import`, {file.stat().st_size / 1e6:.0f} MB"
    arguments = ["import", file, "--store", inputs.scratch / "out"]
    return Row(job, arguments, "`cp`, `sync`", durable_copy(inputs, file))


def report(inputs: Inputs, scale: int) -> Row:
    file = inputs.scores(scale * 5000)
    arguments = ["certify", "--scores", file, *CONTRACT, "--out", inputs.scratch / "out"]
    peer = [sys.executable, "-c", READ_SCORES, file]
    return Row(f"`certify --scores`, {scale * 5000:,} rows", arguments, "Python's `csv`", peer)


JOBS: dict[str, Callable[[Inputs, int], Row]] = {
    job.__name__.rstrip("_"): job
    for job in (
        *(start, doctor, tokenize, tree, ls, show, rm, clear, export, export_for_engine, import_),
        *(report, generate, eval_, certify),
    )
}


def measure(command: Sequence[object], scratch: Path, row: Row) -> tuple[float, int]:
    """Seconds, and peak memory in KiB. A child of this process would inherit its peak."""
    out, peak = scratch / "out", scratch / "peak"
    shutil.rmtree(out) if out.is_dir() else out.unlink(missing_ok=True)
    if row.consumes:
        shutil.copytree(row.consumes, out)
        os.sync()
    peak.unlink(missing_ok=True)
    begin = time.perf_counter()
    timed = ["time", "-f%M", f"-o{peak}", *map(str, command)]
    subprocess.run(timed, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - begin, int(peak.read_text())


def main() -> None:
    inputs = Inputs(*(Path(argument).resolve() for argument in sys.argv[1:4]))
    inputs.scratch.mkdir(exist_ok=True)
    jobs = [JOBS[name] for name in sys.argv[4:] or JOBS]
    rows = [
        job(inputs, scale) for job in jobs for scale in ([1] if job in (start, doctor) else [1, 10])
    ]
    print(
        "| Job | KVKeep | Peak memory | Peer | Its time | Ours / its |\n|---|---|---|---|---|---|"
    )
    for row in rows:
        command = [inputs.kvkeep, *row.arguments]
        ours, kib = min(measure(command, inputs.scratch, row) for _ in range(3))
        beside = "| |"
        if row.peer:
            runs = range(row.peer_runs)
            peer, _ = min(measure(row.peer_command, inputs.scratch, row) for _ in runs)
            beside = f"{row.peer} | {peer * 1000:,.1f} ms | {ours / peer:.2f}"
        print(
            f"| {row.job} | {ours * 1000:,.0f} ms | {kib * 1024 / 1e6:.0f} MB | {beside} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
