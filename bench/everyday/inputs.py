"""The inputs of run.py. Each is made once, in the scratch folder, and found there afterwards."""

import json
import random
import shutil
import subprocess
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@cache
def python_source() -> str:
    """About 10 MB of real text: the standard library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
    files = [file for file in files if not {"site-packages", "test"} & set(file.parts)]
    return "".join(file.read_text("ascii", errors="ignore") for file in files)


@dataclass
class Inputs:
    kvkeep: Path
    model: Path
    scratch: Path

    def once(self, name: str, make: Callable[[Path], object]) -> Path:
        path, done = self.scratch / name, self.scratch / f"{name}.done"
        if not done.exists():
            shutil.rmtree(path, ignore_errors=True)
            make(path)
            done.touch()
        return path

    def run(self, *arguments: object) -> None:
        subprocess.run([self.kvkeep, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)

    def text(self, size: int) -> Path:
        text = python_source() * (1 + size // len(python_source()))
        return self.once(f"text-{size}.txt", lambda path: path.write_text(text[:size]))

    def tree(self, files: int) -> Path:
        """Files of 200 bytes, 50 to a folder, under 100 ignore rules."""

        def make(path: Path) -> None:
            for i in range(files):
                file = path / f"part{i // 1000}" / f"folder{i // 50}" / f"file{i}.py"
                file.parent.mkdir(parents=True, exist_ok=True)
                start = i * 200 % (len(python_source()) - 200)
                file.write_text(python_source()[start : start + 200])
            rules = "".join(f"*.out{i}\nbuild{i}/\n" for i in range(50))
            (path / ".gitignore").write_text(rules)
            subprocess.run(["git", "init", "-q", path], check=True)

        return self.once(f"tree-{files}", make)

    def store(self, text_bytes: int) -> Path:
        """It has one 16-bit context, named "text"."""
        arguments = [self.text(text_bytes), "--name=text", "--policy=full", f"--model={self.model}"]
        return self.once(
            f"store-{text_bytes}", lambda path: self.run("compress", *arguments, "--store", path)
        )

    def generate(self, text_bytes: int, store: Path) -> list[object]:
        prompt = [f"--prompt-file={self.text(text_bytes)}", "--max-tokens=1"]
        return ["generate", f"--model={self.model}", *prompt, "--store", store]

    def prefixes(self, text_bytes: int) -> Path:
        """A store with the cached blocks of one prompt."""
        return self.once(
            f"prefixes-{text_bytes}", lambda path: self.run(*self.generate(text_bytes, path))
        )

    def questions(self, count: int) -> Path:
        """Each has 1 kB of context to itself."""

        def make(path: Path) -> None:
            texts = (python_source()[i * 1000 :][:1000] for i in range(count))
            rows = (
                {"context": text, "question": "What is it?", "answer": "Code"} for text in texts
            )
            path.write_text("\n".join(map(json.dumps, rows)))

        return self.once(f"questions-{count}.jsonl", make)

    def exported(self, text_bytes: int) -> Path:
        store = self.store(text_bytes)
        return self.once(
            f"export-{text_bytes}", lambda path: self.run("export", "text", path, "--store", store)
        )

    def many_contexts(self, count: int) -> Path:
        def make(path: Path) -> None:
            for i in range(count):
                self.run("import", self.exported(10), "--name", f"context{i}", "--store", path)

        return self.once(f"contexts-{count}", make)

    def many_files(self, count: int) -> Path:
        def make(path: Path) -> None:
            path.mkdir()
            for i in range(count):
                (path / f"context{i}").touch()

        return self.once(f"files-{count}", make)

    def scores(self, rows: int) -> Path:
        """Ten policies, which degrade ever more often."""

        def make(path: Path) -> None:
            draw = random.Random(1).random
            lines = ["id,full," + ",".join(f"snapkv:keep={1 - k / 11:.2f}" for k in range(1, 11))]
            for row in range(rows):
                scores = [1 - draw() * (1 if draw() < k / 100 else 0.05) for k in range(11)]
                lines.append(f"q{row}," + ",".join(f"{score:.4f}" for score in scores))
            path.write_text("\n".join(lines))

        return self.once(f"scores-{rows}.csv", make)
