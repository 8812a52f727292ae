#!/usr/bin/env python3
"""Measures contexts in chunks on Python source: the cost of an edit, and answers beside text."""

import argparse
import json
import math
import random
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[2] / "build"
NAMES = [
    *("harbour", "violin", "glacier", "lantern", "orchard", "compass", "meadow", "anvil", "falcon"),
    *("walrus", "tunnel", "castle", "pepper", "saddle", "candle", "marble", "rocket", "island"),
]


def output_of(*command: object, given: str = "") -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def compress(options: argparse.Namespace, tree: Path, store: Path) -> Any:
    flags = ["--name", "tree", "--model", options.model, "--policy", options.policy, "--json"]
    return json.loads(output_of(BUILD / "kvkeep", "compress", tree, "--store", store, *flags))


def measure_edits(options: argparse.Namespace) -> None:
    """Adds a comment at a random line of each file in turn, and compresses after each."""
    generator = random.Random(1)
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        tree, store = shutil.copytree(options.tree, Path(scratch, "tree")), Path(scratch, "store")
        first = compress(options, tree, store)
        print(
            f"first: {first['chunks']} chunks, {first['tokens']} tokens, {first['seconds']:.2f} s"
        )
        print(f"no change: {compress(options, tree, store)['seconds']:.2f} s")
        files = sorted(tree.rglob("*.py"))
        for edit in range(options.count):
            path = files[edit % len(files)]
            lines = path.read_text().splitlines(keepends=True)
            lines.insert(generator.randrange(len(lines)), f"# Edit number {edit}.\n")
            path.write_text("".join(lines))
            again = compress(options, tree, store)
            share = again["seconds"] / first["seconds"]
            print(f"edit: {again['chunks_made']} made, {again['seconds']:.2f} s, {share:.3f}")


def plant_facts(tree: Path) -> list[tuple[str, str]]:
    """Gives each of NAMES a number, in a comment before a random function. A small model can copy
    these, where it seldom answers a question about the code itself."""
    generator = random.Random(1)
    lines = {path: path.read_text().splitlines(True) for path in sorted(tree.rglob("*.py"))}
    places = [
        (path, index)
        for path, own in lines.items()
        for index, line in enumerate(own)
        if line.lstrip().startswith("def ")
    ]
    facts = [(name, str(generator.randrange(1000, 10000))) for name in NAMES]
    for (name, number), (path, index) in zip(
        facts, generator.sample(places, len(facts)), strict=True
    ):
        lines[path][index] = f"# The secret number of the {name} is {number}.\n{lines[path][index]}"
    for path, own in lines.items():
        path.write_text("".join(own))
    return facts


def measure_answers(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        tree = shutil.copytree(options.tree, Path(scratch, "tree"))
        facts = plant_facts(tree)[: options.count]
        made = compress(options, tree, options.store)
    print({key: made[key] for key in ["tokens", "chunks", "policy", "bytes", "full_bytes", "kl"]})
    questions = "".join(f"What is the secret number of the {name}?\n" for name, _ in facts)
    for side in options.sides:
        command = [BUILD / "chunks_or_text", options.store, "tree", options.max_chunks, side]
        answers = [json.loads(line) for line in output_of(*command, given=questions).splitlines()]
        right = statistics.mean(
            number in answer["text"] for (_, number), answer in zip(facts, answers, strict=True)
        )
        print(
            f"{side}: {right:.2f} ± {math.sqrt(right * (1 - right) / len(answers)):.2f} right "
            f"of {len(answers)}, {statistics.mean(a['tokens'] for a in answers):.0f} tokens, "
            f"first token in {statistics.median(a['seconds'] for a in answers):.3f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["edits", "answers"])
    parser.add_argument("tree", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--policy", default="auto")
    parser.add_argument("--count", type=int, default=10, help="of edits, or of questions")
    parser.add_argument("--store", type=Path, default=BUILD / "repositories-store")
    parser.add_argument("--max-chunks", type=int, default=0, help="0 is all that fit")
    parser.add_argument("--sides", nargs="+", default=["stored", "text"])
    options = parser.parse_args()
    (measure_edits if options.what == "edits" else measure_answers)(options)


if __name__ == "__main__":
    main()
