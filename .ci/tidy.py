"""tidy.py BUILD FILE...: runs clang-tidy on every file, and fails if it finds anything.

Most of its time goes to headers, so the files that the build compiles as one are checked as one.
They are joined, not included, since some checks look only at the main file.
"""

import bisect
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# A directive between two files keeps the includes that they share from counting as duplicates.
SEPARATOR = "#undef KVKEEP_NEXT_FILE\n"


class Unit:
    """One entry of the compile commands, which this points at the joined sources."""

    def __init__(self, entry: dict[str, str], folder: Path, number: int) -> None:
        self.path = Path(entry["file"])
        self.sources = [self.path]
        self.first_lines = [1]
        if self.path.parent.name != "Unity":
            return
        self.sources = list(map(Path, re.findall(r'#include "(.+)"', self.path.read_text())))
        texts = [source.read_text() + SEPARATOR for source in self.sources]
        for text in texts:
            self.first_lines.append(self.first_lines[-1] + text.count("\n"))
        self.path = folder / f"{number}.cc"
        self.path.write_text("".join(texts))
        entry["command"] = entry["command"].replace(entry["file"], str(self.path))
        entry["file"] = str(self.path)

    def place(self, match: re.Match[str]) -> str:
        index = bisect.bisect(self.first_lines, int(match[1])) - 1
        return f"{self.sources[index]}:{int(match[1]) - self.first_lines[index] + 1}"

    def passes(self, folder: Path) -> bool:
        command = ["clang-tidy", "-p", str(folder), "--quiet", "--config-file=.clang-tidy"]
        done = subprocess.run([*command, str(self.path)], capture_output=True, text=True)
        if done.returncode != 0:
            print(re.sub(re.escape(str(self.path)) + r":(\d+)", self.place, done.stdout))
            print(done.stderr, flush=True)
        return done.returncode == 0


def main(build: Path, files: set[Path]) -> int:
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    units = [Unit(entry, folder, number) for number, entry in enumerate(entries)]
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    units = [unit for unit in units if files.intersection(unit.sources)]
    # For a file that this build leaves out, clang-tidy borrows a neighbour's flags.
    unbuilt = files.difference(*(unit.sources for unit in units))
    units += [Unit({"file": str(path)}, folder, 0) for path in unbuilt]
    units.sort(key=lambda unit: unit.path.stat().st_size, reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return int(not all([*pool.map(lambda unit: unit.passes(folder), units)]))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), {Path(name).resolve() for name in sys.argv[2:]}))
