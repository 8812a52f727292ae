"""Draws divergence against bits, as docs/quantization.svg.

    python -m bench.quantization.plot RESULT.json... > docs/quantization.svg

Each file is from `kvkeep eval --json` or llama_cpp.py. A point is a policy's mean over the files.
"""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from bench.plot import Plot, Point

BITS = (2.5, 3, 3.5, 4, 4.5, 5, 5.5)
DIVERGENCES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
LLAMA_CPP_BITS = 4.5


def line_of(policy: str) -> str:
    if not policy.startswith("quant"):
        return policy.split(":")[0]
    keys, values = policy[-3], policy[-1]
    if "bits=" in policy or (keys, values) == ("2", "2"):
        return "quant:bits=B"
    return "quant:kNvN" if keys == values else "quant:kNv2"


def main() -> None:
    results: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for result in (json.loads(Path(name).read_text()) for name in sys.argv[1:]):
        for row in result.get("policies", []):
            results[row["policy"]].append((16 * row["bytes"] / row["full_bytes"], row["kl"]))
        if "kl" in result:
            results["llama.cpp q4_0"].append((LLAMA_CPP_BITS, result["kl"]))
    lines: dict[str, list[Point]] = defaultdict(list)
    for policy, rows in results.items():
        bits, kls = zip(*rows, strict=True)
        error = statistics.stdev(kls) / len(kls) ** 0.5 if len(kls) > 1 else 0
        lines[line_of(policy)].append((statistics.mean(bits), statistics.mean(kls), error))
    print(Plot("true bits an element", BITS, DIVERGENCES).svg(lines))


if __name__ == "__main__":
    main()
