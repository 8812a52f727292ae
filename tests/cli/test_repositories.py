"""Sources beyond the window, changed sources, filters, export, chat, and the choice of a policy."""

import json
import random
import shutil
from contextlib import nullcontext

import pytest
from harness import EXAMPLES, REAL_MODEL, TINY_CONFIG, edit_json, interrupt, serving, snapshot

ANIMALS = ["heron", "otter", "lynx", "badger", "falcon", "walrus", "gecko", "bison"]
WINDOW = 2048


@pytest.fixture
def tree(tmp_path):
    """About three windows of text."""
    generator = random.Random(1)
    (tmp_path / "tree").mkdir()
    for animal in ANIMALS:
        lines = [f"The {animal} was seen {generator.randrange(1000)} times.\n" for _ in range(60)]
        (tmp_path / "tree" / f"{animal}.txt").write_text("".join(lines))
    return tmp_path / "tree"


@pytest.fixture
def compress(tree, tiny):
    edit_json(tiny / "config.json", max_position_embeddings=WINDOW)
    return ["compress", tree, "--name", "t", "--model", tiny, "--policy", "full"]


def ask(kvkeep, question="Why?", *flags, name="t"):
    return kvkeep.json("ask", name, question, "--max-tokens", 4, *flags)


def test_a_question_gets_the_best_chunks_that_fit(kvkeep, compress):
    plan, made = kvkeep.json(*compress, "--dry-run"), kvkeep.json(*compress)
    for field in ["tokens", "chunks", "bytes", "full_bytes"]:
        assert plan[field] == made[field]
    assert made["tokens"] > 2 * WINDOW and made["chunks_made"] == made["chunks"] > 16
    assert kvkeep.json("show", "t")["files"] == made["files"]

    answer = ask(kvkeep, "Who saw a walrus?")
    assert answer["files"][0] == "tree/walrus.txt"
    assert WINDOW * 0.8 < answer["cached_tokens"] <= WINDOW - answer["question_tokens"] - 4
    assert ask(kvkeep, "Who saw a lynx?", "--max-chunks", 1)["files"] == ["tree/lynx.txt"]
    assert "chunks: tree/gecko.txt" in kvkeep.run("ask", "t", "Geckos?", "--max-tokens", 1)[1]
    kvkeep.refuses("ask", "t", "Why? " * WINDOW, saying=["question", str(WINDOW)])


def test_a_minified_line_of_five_megabytes_is_cut_into_chunks(kvkeep, tiny, tmp_path):
    file = tmp_path / "app.min.js"
    file.write_text("".join(f"function f{i}(a){{return a+{i}}};" for i in range(150_000)))
    assert file.stat().st_size > 5_000_000
    plan = kvkeep.json("compress", file, "--name", "c", "--model", tiny, "--dry-run")
    assert plan["tokens"] > 2_000_000 and not plan["skipped"]
    assert plan["tokens"] / plan["chunks"] < TINY_CONFIG["max_position_embeddings"]


def test_only_what_changed_is_done_again(kvkeep, make_kvkeep, compress, tree):
    kvkeep.run(*compress)
    before = snapshot(kvkeep.store)
    (tree / "lynx.txt").touch()
    assert kvkeep.json(*compress)["unchanged"]
    assert snapshot(kvkeep.store) == before

    (tree / "lynx.txt").write_text((tree / "lynx.txt").read_text() + "A zebra came.\n")
    assert kvkeep.json(*compress)["chunks_made"] == 1
    fresh = make_kvkeep()
    fresh.run(*compress)
    answers = [ask(program, "Which zebra?") for program in [kvkeep, fresh]]
    assert answers[0]["files"][0] == "tree/lynx.txt"
    assert answers[0]["text"] == answers[1]["text"]


@pytest.mark.parametrize("policy", ["quant:k4v2", "surgeon:keep=0.2+quant:k4v4"])
def test_another_policy_does_every_chunk_again(kvkeep, compress, tree, policy):
    for animal in ANIMALS[3:]:
        (tree / f"{animal}.txt").unlink()
    full = kvkeep.json(*compress)
    small = kvkeep.json(*compress[:-1], policy, "--threads", 1)
    assert (small["policy"], small["chunks_made"]) == (policy, full["chunks"])
    assert small["bytes"] < full["bytes"] / 2 and small["kl"] > 0
    assert ask(kvkeep, "Otters?")["files"][0] == "tree/otter.txt"


@pytest.mark.parametrize("served", [False, True])
def test_ctrl_c_between_chunks_loses_none_of_them(kvkeep, compress, served):
    compress = [*compress[:-1], "quant:k4v4", "--threads", 1]
    with serving(kvkeep) if served else nullcontext():
        interrupt(kvkeep, compress, at=rb"compress chunks \[[# ]+\] [1-8]\d%")
        assert kvkeep.json("ls") == []
        resumed = kvkeep.json(*compress)
        assert 0 < resumed["chunks_made"] < resumed["chunks"]
        assert kvkeep.json(*compress)["unchanged"]
        answer = ask(kvkeep, "Otters?")
    assert answer["files"][0] == "tree/otter.txt"
    assert ask(kvkeep, "Otters?")["text"] == answer["text"]


def test_ask_says_when_the_sources_have_changed(kvkeep, stored, docs):
    def state():
        return ask(kvkeep, name="docs")["sources"]

    assert state() == "same"
    text = (docs / "site.md").read_text()
    (docs / "site.md").write_text(text.swapcase())
    assert "sources have changed" in kvkeep.run("ask", "docs", "Why?", "--max-tokens", 1)[1]
    (docs / "site.md").write_text(text)
    (docs / "logo.png").write_bytes(b"\0")
    assert state() == "same"
    (docs / "new.md").write_text("New.")
    assert state() == "changed"
    shutil.rmtree(docs)
    assert state() == "missing"


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        (["--include", "*.cc"], ["a.cc", "gen/c.cc"]),
        (["--include", "gen/", "--include", "b.md"], ["b.md", "gen/c.cc", "gen/d.md"]),
        (["--include", "*.cc", "--exclude", "gen"], ["a.cc"]),
        (["--exclude", "src/gen/*.md", "--exclude", "./a.cc"], ["b.md", "gen/c.cc"]),
        (["--exclude", "src"], ["a.cc", "b.md", "gen/c.cc", "gen/d.md"]),
    ],
)
def test_include_and_exclude(kvkeep, tiny, tmp_path, flags, files):
    (tmp_path / "src" / "gen").mkdir(parents=True)
    for name in ["a.cc", "b.md", "gen/c.cc", "gen/d.md"]:
        (tmp_path / "src" / name).write_text("Text.")
    made = kvkeep.json("compress", *flags, tmp_path / "src", "--name", "t", "--model", tiny)
    assert made["files"] == [f"src/{name}" for name in files]
    (tmp_path / "src" / "gen" / "d.md").write_text("Other text.")
    assert ask(kvkeep)["sources"] == ("changed" if "gen/d.md" in files else "same")


def test_a_context_moves_as_one_file(kvkeep, make_kvkeep, compress, stored, tmp_path):
    kvkeep.run(*compress)
    other, file = make_kvkeep(), tmp_path / "context.kv"
    for name in ["t", "docs"]:
        kvkeep.run("export", name, file)
        assert other.json("import", file)["name"] == name
        assert ask(other, name=name)["text"] == ask(kvkeep, name=name)["text"]
    assert file.stat().st_mode & 0o077 == 0
    assert other.json("ls") == kvkeep.json("ls")
    assert other.json("import", file, "--name", "copy")["tokens"] == stored["tokens"]
    other.refuses("import", file, "--name", "t", saying=["another context", "--name"])


def test_a_bad_file_is_neither_imported_nor_overwritten(kvkeep, stored, docs, tmp_path):
    file = tmp_path / "context.kv"
    kvkeep.refuses("export", "docs", docs / "site.md", saying=["not an exported context"])
    kvkeep.refuses("export", "dogs", file, saying=["no context"])
    kvkeep.run("export", "docs", file)
    good = file.read_bytes()

    def flipped(at):
        return good[:at] + bytes([good[at] ^ 2]) + good[at + 1 :]

    for bad, cause in [
        (b"", "not an exported context"),
        (good[:30], "cut off"),
        (good[:-1], "cut off"),
        (good + b"\0", "follow its end"),
        (flipped(16), "version 3"),
        (flipped(100), "checksum"),
        (flipped(len(good) - 9), "checksum"),
    ]:
        file.write_bytes(bad)
        kvkeep.refuses("import", file, "--name", "new", saying=[file.name, cause])


def test_a_chat_remembers_its_turns(kvkeep, compress, stored, tmp_path):
    kvkeep.run(*compress)
    (tmp_path / "typed").write_bytes(b"Who saw a walrus?\r\n\nAnd when?")
    for name in ["docs", "t"]:
        with (tmp_path / "typed").open() as typed:
            out, _ = kvkeep.run("ask", name, "--max-tokens", 4, "--json", stdin=typed)
        first, second = json.loads(out)
        assert first["text"] == ask(kvkeep, "Who saw a walrus?", name=name)["text"]
        assert second["question_tokens"] > first["question_tokens"] + 4
    assert second["files"][0] == "tree/walrus.txt"


def test_auto_is_the_default_and_obeys_its_limit_and_keeps_details(kvkeep, observatory):
    chosen = observatory[1]
    assert chosen["policy"] != "full" and chosen["kl"] <= 0.02
    compress = ["compress", EXAMPLES, "--name", "o", "--model", REAL_MODEL]
    strict = kvkeep.json(*compress, "--max-kl", 0)
    assert (strict["policy"], strict["kl"]) == ("full", 0)
    # With no limit on kl, only the recall of details stops it short of the ladder's end.
    loose = kvkeep.json(*compress, "--max-kl", 100)
    assert loose["bytes"] <= chosen["bytes"] and "keep=0.0" not in loose["policy"]


def test_a_ratio_gives_a_size_and_says_what_it_costs(kvkeep, tiny, tree):
    compress = ["compress", tree / "lynx.txt", tree / "otter.txt", "--name", "t", "--model", tiny]
    for ratio, method in [(1.5, "quant:k8v8"), (10, "surgeon:")]:
        made = kvkeep.json(*compress, "--ratio", ratio)
        assert made["policy"].startswith(method) and made["kl"] > 0
        assert ratio <= made["full_bytes"] / made["bytes"] < 1.5 * ratio
    assert "not 1000" in kvkeep.run(*compress, "--ratio", 1000)[1]
    for flags in [["--ratio", 2], ["--max-kl", 1]]:
        kvkeep.refuses(*compress, "--policy", "full", *flags, saying=["--policy"], status=2)
