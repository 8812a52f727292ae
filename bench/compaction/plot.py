"""Draws divergence against true bytes, as docs/compaction.svg.

    kvkeep eval --json ... | python -m bench.compaction.plot > docs/compaction.svg

Policies that differ only in their size form a line.
"""

import json
import re
import sys
from collections import defaultdict

from bench.plot import Plot, Point

SIZES = (1, 2, 5, 10, 20, 30)  # Per cent of the 16-bit cache.
DIVERGENCES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)


def main() -> None:
    lines: dict[str, list[Point]] = defaultdict(list)
    for row in json.load(sys.stdin)["policies"]:
        name = re.sub(r":(keep|entries)=[\d.]+", "", row["policy"])
        lines[name].append((100 * row["bytes"] / row["full_bytes"], row["kl"], row["kl_se"] or 0))
    print(Plot("true bytes, in per cent of the 16-bit cache", SIZES, DIVERGENCES).svg(lines))


if __name__ == "__main__":
    main()
