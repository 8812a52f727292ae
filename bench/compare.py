"""Times KVKeep beside ik_llama.cpp and the machine's limits. See docs/benchmarks.md.

Run it from the repository's root: python -m bench.compare PATH/TO/llama-bench
"""

import argparse
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.harness import output_of
from bench.peer import Peer, PeerError, Settings
from bench.random_model import Shape, write_model

STEPS = 64


@dataclass(frozen=True)
class Row:
    shape: Shape
    prefill: int = 0  # The tokens of a prompt, or 0 to time decoding.
    depth: int = 0

    def our_test(self) -> str:
        if self.prefill:
            return f"prefill --tokens {self.prefill}"
        policy = "quant:k4v2" if self.depth else "full"
        return f"decode --depth {self.depth} --tokens {STEPS} --policy {policy}"

    def peer_test(self) -> str:
        if self.prefill:
            return f"-p {self.prefill} -n 0"
        return f"-p 0 -n 0 -gp {self.depth},{STEPS}" if self.depth else f"-p 0 -n {STEPS}"

    def limit(self, limits: Any, cache_bytes: int) -> float:
        """Tokens a second at the peak multiply-add rate, or at the peak read bandwidth."""
        if self.prefill:
            gflops = max(limits["fp32_gflops"], limits["bf16_gflops"])
            return float(1e9 * gflops / self.shape.prefill_flops(self.prefill))
        return float(1e9 * limits["read_gbps"] / (self.shape.weight_bytes() + cache_bytes))


QWEN3, SMOLLM2 = Shape.load("qwen3-0.6b"), Shape.load("smollm2-135m")
ROWS = {
    "qwen3-decode-8192": Row(QWEN3, depth=8192),
    "smollm2-decode-8192": Row(SMOLLM2, depth=8192),
    "smollm2-prefill-2048": Row(SMOLLM2, prefill=2048),
    "qwen3-decode-0": Row(QWEN3),
    "smollm2-decode-0": Row(SMOLLM2),
}


def json_of(*command: object) -> Any:
    return json.loads(output_of(*command))


def peer_settings(name: str, peer: Peer, work: Path) -> Settings:
    """Searched for once, and then kept in a file that you may edit."""
    path = work / f"{name}-on-{peer.threads}.json"
    if not path.exists():
        print(f"{name}: searching for the peer's best settings", file=sys.stderr)
        row = ROWS[name]
        # The peer reaches a depth only by a prefill, which takes minutes with all the layers.
        model = write_model(row.shape.thinned(row.depth) if row.depth else row.shape, work)
        repeats = 1 if row.depth or row.prefill else 2
        path.write_text(json.dumps(peer.tune(model, row.peer_test(), repeats)))
    settings: Settings = json.loads(path.read_text())
    return settings


def measure(name: str, peer: Peer, arguments: argparse.Namespace) -> str:
    """One row of the table. Each figure is its best round, since interference only slows."""
    row = ROWS[name]
    settings = peer_settings(name, peer, arguments.work)
    model = write_model(row.shape, arguments.work)
    rounds = []
    for _ in range(arguments.rounds):
        theirs = peer.speed(model, row.peer_test(), settings)
        options = ["--model", model, "--threads", peer.threads, "--device", "cpu", "--json"]
        report = json_of(arguments.build / "kvkeep", "bench", *row.our_test().split(), *options)
        limits = json_of(arguments.build / "kvkeep_limits", peer.threads)
        ours, limit = report["tokens_per_second"], row.limit(limits, report["cache_bytes"])
        print(f"{name}: {ours:.1f} against {theirs:.1f}; {limits}", file=sys.stderr)
        rounds.append((ours, theirs, limit))
    ours, theirs, limit = map(max, zip(*rounds, strict=True))
    ratio, share = ours / theirs, ours / limit
    return (
        f"| {name} | {ours:.1f} | {theirs:.1f} | {limit:.1f} | {ratio:.2f}× | {share:.0%} "
        f"| {report['device']} | `{' '.join(settings.values())}` |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=Path, help="of a native build of ik_llama.cpp")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rounds", type=int, choices=range(1, 100), metavar="N", default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--build", type=Path, default=Path("build"), help="KVKeep's build folder")
    parser.add_argument(
        "--work", type=Path, default=Path("build/compare"), help="for 4.5 GB of random models"
    )
    arguments = parser.parse_args()
    peer = Peer(arguments.llama_bench.resolve(), arguments.threads)
    try:
        lines = [measure(name, peer, arguments) for name in arguments.rows]
    except (OSError, PeerError) as error:
        sys.exit(str(error))
    print("| Tokens a second | KVKeep | Peer | Limit | To peer | Of limit | Device | Peer's best |")
    print("|---" * 8 + "|", *lines, sep="\n")


if __name__ == "__main__":
    main()
