"""Writes the documents that docs/quantization.md was measured on, for `kvkeep eval`.

    python -m bench.quantization.make_data FAIRYTALEQA.jsonl WIKITEXT PYTHON_LIBRARY OUT

OUT gets wikitext.jsonl, code.jsonl and stories.jsonl, whose documents have over 4,000 tokens, and
needles.jsonl and many_needles.jsonl, whose documents nearly fill a window of 8,192.
"""

import random
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from bench.compaction.make_data import (
    NEEDLE_NAMES,
    QUESTIONS,
    Document,
    as_line,
    code,
    needles,
    stories,
)

DOCUMENTS = 3
CHARACTERS = range(19000, 23000)
NEEDLE_CHARACTERS = range(31000, 31001)
MANY_NAMES = [
    *NEEDLE_NAMES,
    *("saddle", "kettle", "falcon", "ladder", "marble", "pillow", "canyon", "trumpet"),
    *("walnut", "beacon", "tunnel", "carpet", "otter", "chimney", "barrel", "comet"),
]


def wikitext(path: Path) -> Iterator[Document]:
    whole = path.read_text()
    for start in range(0, len(whole), 10 * CHARACTERS.start):
        text = whole[start : start + CHARACTERS.start]
        sentences = [words for part in text.split(" . ")[1:-1] if len(words := part.split()) >= 16]
        yield (
            text,
            [
                (f'What does the text say about "{" ".join(words[:6])}"?', [" ".join(words)])
                for words in sentences
            ],
        )


def main() -> None:
    fairytales, wiki, library, out = map(Path, sys.argv[1:])
    draw = random.Random(0)
    for name, documents in {
        "wikitext": wikitext(wiki),
        "code": code(library, CHARACTERS),
        "stories": stories(fairytales, CHARACTERS),
    }.items():
        usable = islice((one for one in documents if len(one[1]) >= QUESTIONS), DOCUMENTS)
        (out / f"{name}.jsonl").write_text("".join(as_line(one, draw) for one in usable))
    for name, count, rounds in [("many_needles", len(MANY_NAMES), 1), ("needles", QUESTIONS, 2)]:
        lines = []
        for _ in range(rounds):
            hidden = list(needles(wiki, NEEDLE_CHARACTERS, draw, MANY_NAMES, count))
            del hidden[1]  # It is so full of numbers that it has too many tokens.
            lines += [as_line(one, draw, count) for one in hidden]
        (out / f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
