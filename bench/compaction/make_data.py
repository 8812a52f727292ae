"""Writes the documents that docs/compaction.md was measured on, for `kvkeep eval`.

    make_data.py FAIRYTALEQA.jsonl NQ_OPEN_ORACLE.jsonl.gz WIKITEXT PYTHON_LIBRARY OUT

OUT gets a folder of short documents and one of long ones. Each has stories.jsonl, wikipedia.jsonl,
code.jsonl and needles.jsonl; unrelated.jsonl, which asks about other things after the stories; and
tuning.jsonl, with one further document of each kind: those on which the settings were chosen.
"""

import ast
import gzip
import json
import random
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

DOCUMENTS = 8
QUESTIONS = 6
# Of prose and of code: about 1,000 to 1,500 tokens, and about 4,000.
CHARACTERS = {
    "short": (range(4400, 6000), range(3800, 5200)),
    "long": (range(16000, 19000), range(14000, 17000)),
}
NEEDLE_NAMES = ["harbour", "violin", "glacier", "lantern", "orchard", "compass", "meadow", "anvil"]

Question = tuple[str, list[str]]
Document = tuple[str, list[Question]]

UNRELATED: list[Question] = [
    ("What is the capital of France?", ["Paris"]),
    ("What is 7 times 8?", ["56"]),
    ("Which planet is the largest?", ["Jupiter"]),
    ("Who wrote Hamlet?", ["Shakespeare"]),
    ("Which gas do plants take from the air?", ["carbon dioxide"]),
    ("Which Python function gives the length of a list?", ["len"]),
]


def stories(path: Path, characters: range) -> Iterator[Document]:
    for line in path.read_text().splitlines():
        story = json.loads(line)
        if len(story["context"]) in characters:
            yield story["context"], [(q["input"], q["answers"]) for q in story["questions"]]


def wikipedia(path: Path, characters: range) -> Iterator[Document]:
    text = ""
    questions: list[Question] = []
    with gzip.open(path, "rt") as lines:
        for row in map(json.loads, lines):
            text += "{title}\n{text}\n\n".format(**row["ctxs"][0])
            questions.append((row["question"] + "?", row["answers"]))
            if len(text) >= characters.start:
                yield text, questions
                text, questions = "", []


def code(library: Path, characters: range) -> Iterator[Document]:
    for path in sorted(library.glob("*/*.py")):
        text = path.read_text(errors="replace")
        if len(text) not in characters or path.parent.name in ("encodings", "test"):
            continue
        questions: list[Question] = []
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.FunctionDef) and (summary := ast.get_docstring(node)):
                questions.append((f"What does {node.name} do?", [summary.splitlines()[0]]))
                names = ", ".join(argument.arg for argument in node.args.args)
                questions.append((f"Which arguments does {node.name} take?", [names or "none"]))
        yield text, questions


def needles(
    path: Path,
    characters: range,
    draw: random.Random,
    names: list[str] = NEEDLE_NAMES,
    count: int = QUESTIONS,
) -> Iterator[Document]:
    hay = " ".join(path.read_text().split())
    for start in range(0, len(hay), 10 * characters.stop):
        sentences = hay[start : start + characters.start].split(" . ")
        questions: list[Question] = []
        for name in draw.sample(names, count):
            number = str(draw.randrange(1000, 10000))
            needle = f"The secret number of the {name} is {number}"
            sentences.insert(draw.randrange(len(sentences)), needle)
            questions.append((f"What is the secret number of the {name}?", [number]))
        yield ". ".join(sentences), questions


def as_line(document: Document, draw: random.Random, count: int = QUESTIONS) -> str:
    text, questions = document
    asked = [{"input": q, "answers": answers} for q, answers in draw.sample(questions, count)]
    return json.dumps({"context": text, "questions": asked}) + "\n"


def write_folder(sources: list[Path], prose: range, source_code: range, out: Path) -> None:
    fairytales, passages, wikitext, library = sources
    out.mkdir(parents=True, exist_ok=True)
    draw = random.Random(0)
    tuning = []
    for name, documents in {
        "stories": stories(fairytales, prose),
        "wikipedia": wikipedia(passages, prose),
        "code": code(library, source_code),
        "needles": needles(wikitext, prose, draw),
    }.items():
        usable = (document for document in documents if len(document[1]) >= QUESTIONS)
        first, *rest = (as_line(document, draw) for document in islice(usable, DOCUMENTS + 1))
        tuning.append(first)
        (out / f"{name}.jsonl").write_text("".join(rest))
    others = islice(stories(fairytales, prose), 1, DOCUMENTS + 1)
    unrelated = (as_line((text, UNRELATED), draw) for text, _ in others)
    (out / "unrelated.jsonl").write_text("".join(unrelated))
    (out / "tuning.jsonl").write_text("".join(tuning))


def main() -> None:
    *sources, out = map(Path, sys.argv[1:])
    for name, (prose, source_code) in CHARACTERS.items():
        write_folder(sources, prose, source_code, out / name)


if __name__ == "__main__":
    main()
