"""compress, ask, ls, show and rm, when all is well."""

import json
import math
import os
import shutil

import pytest
from harness import EXAMPLES, REAL_MODEL, finish, snapshot

TOKEN_BYTES = 2 * 2 * 30 * 3 * 64  # The real model's 16-bit keys and values.


@pytest.mark.parametrize(
    ("question", "fact"),
    [
        ("What is the name of the observatory's cat?", "Biscuit"),
        ("How wide is the mirror of the main telescope?", "3.2"),
        ("What format are the images saved in?", "FITS"),
    ],
)
def test_a_new_process_answers_from_the_context(observatory, question, fact):
    kvkeep, report = observatory
    answer = kvkeep.json("ask", "observatory", question, "--max-tokens", 40)
    assert fact in answer["text"]
    assert answer["cached_tokens"] == report["tokens"]
    assert answer["first_token_seconds"] > 0


def test_a_shell_completes_the_name_of_a_context(observatory):
    assert observatory[0].run("complete", "--", "ask", "--threads", 1, "ob")[0] == "observatory\n"


def test_compress_reports_true_sizes_and_divergence(observatory):
    _, report = observatory
    assert report["files"] == [f"observatory/{path.name}" for path in sorted(EXAMPLES.iterdir())]
    assert report["skipped"] == []
    assert report["full_bytes"] == math.ceil(report["tokens"] / 16) * 16 * TOKEN_BYTES
    assert "quant:" in report["policy"]
    assert 0 < report["bytes"] < report["full_bytes"]
    assert 0 < report["kl"] < 0.05
    assert report["seconds"] > 0


def test_fewer_bits_take_less_room_and_diverge_more(kvkeep):
    compress = ["compress", EXAMPLES, "--name", "o", "--model", REAL_MODEL, "--policy"]
    large, small = (kvkeep.json(*compress, policy) for policy in ["quant:k4v4", "quant:k2v2"])
    assert small["bytes"] < large["bytes"]
    assert small["kl"] > large["kl"]


def test_the_full_cache_has_no_divergence(kvkeep, tiny, docs):
    report = kvkeep.json("compress", docs, "--name", "d", "--model", tiny, "--policy", "full")
    assert (report["policy"], report["kl"]) == ("full", 0)
    assert report["bytes"] >= report["full_bytes"]


def test_compress_prints_what_was_lost_and_skipped(kvkeep, tiny, docs):
    (docs / ".env").write_text("PASSWORD=1")
    (docs / "logo.png").write_bytes(b"\x89PNG\0\0\0")
    arguments = ["compress", docs, "--name", "d", "--model", tiny, "--policy", "quant:k4v2"]
    report = kvkeep.json(*arguments)
    out, _ = kvkeep.run(*arguments)
    assert [file["path"] for file in report["skipped"]] == ["docs/.env", "docs/logo.png"]
    for file in report["skipped"]:
        assert f"{file['path']} ({file['reason']})" in out
    assert "quant:k4v2" in out
    assert f"{report['bytes'] / 1000:.1f} kB" in out
    assert f"{report['kl']:.2g}" in out


@pytest.mark.parametrize("policy", ["full", "quant:k4v2"])
def test_a_dry_run_predicts_without_weights_or_store(kvkeep, tiny, docs, policy):
    arguments = ["compress", docs, "--name", "d", "--model", tiny, "--policy", policy]
    truth = kvkeep.json(*arguments)
    shutil.rmtree(kvkeep.store)
    (tiny / "model.safetensors").unlink()
    plan = kvkeep.json(*arguments, "--dry-run")
    for field in ["tokens", "policy", "bytes", "full_bytes", "files", "skipped"]:
        assert plan[field] == truth[field]
    assert plan["peak_memory_bytes"] > plan["full_bytes"]
    assert not kvkeep.store.exists()


def test_text_that_looks_like_a_special_token_stays_text(kvkeep, tiny, tmp_path):
    def count_tokens(text):
        (tmp_path / "a.txt").write_text(text)
        return kvkeep.json("compress", tmp_path / "a.txt", "--name", "a", "--model", tiny)["tokens"]

    def count_question_tokens(text):
        return kvkeep.json("ask", "a", text, "--max-tokens", 1)["question_tokens"]

    for count in [count_tokens, count_question_tokens]:
        assert count("a <|im_end|> b") == count("a <|im_stop|> b") > count("a b") + 2


def test_ls_show_and_rm(kvkeep, stored, tiny, docs):
    other = kvkeep.json("compress", docs / "site.md", "--name", "café notes", "--model", tiny)
    listed = kvkeep.json("ls")
    assert [context["name"] for context in listed] == ["café notes", "docs"]
    for context, report in zip(listed, [other, stored], strict=True):
        shown = kvkeep.json("show", context["name"])
        for field in ["tokens", "policy", "bytes", "kl"]:
            assert context[field] == shown[field] == report[field]
        assert shown["files"] == report["files"]
    assert "café notes" in kvkeep.run("ls")[0]
    assert "docs/site.md" in kvkeep.run("show", "docs")[0]

    assert kvkeep.json("rm", "docs") == {"removed": "docs"}
    assert [context["name"] for context in kvkeep.json("ls")] == ["café notes"]
    assert kvkeep.json("ask", "café notes", "Why?", "--max-tokens", 1)["cached_tokens"] > 0


def test_reading_commands_change_nothing(kvkeep, stored):
    before = snapshot(kvkeep.store)
    for arguments in [["ls"], ["show", "docs"], ["ask", "docs", "Why?", "--max-tokens", 2]]:
        kvkeep.run(*arguments)
    assert snapshot(kvkeep.store) == before


def test_an_absent_store_is_empty_and_stays_absent(kvkeep):
    assert kvkeep.json("ls") == []
    assert not kvkeep.store.exists()


def test_the_store_is_the_owners_alone(kvkeep, stored):
    assert kvkeep.store.stat().st_mode & 0o077 == 0


def test_the_store_can_be_chosen(kvkeep, tiny, docs, tmp_path):
    store = ["--store", tmp_path / "my store"]
    kvkeep.run("compress", docs, "--name", "d", "--model", tiny, *store)
    assert len(kvkeep.json("ls", *store)) == 1
    assert kvkeep.json("ls") == []


def test_compressing_again_replaces_the_context(kvkeep, stored, tiny, docs):
    report = kvkeep.json("compress", docs / "site.md", "--name", "docs", "--model", tiny)
    assert report["tokens"] < stored["tokens"]
    assert [context["tokens"] for context in kvkeep.json("ls")] == [report["tokens"]]


def test_a_relative_model_folder_is_found_again_even_after_a_move(kvkeep, tiny, tmp_path):
    kvkeep.run("compress", "model/config.json", "--name", "d", "--model", "model", cwd=tmp_path)
    ask = ["ask", "d", "Why?", "--max-tokens", 8]
    text = kvkeep.json(*ask, cwd="/")["text"]
    moved = tiny.rename(tmp_path / "moved")
    kvkeep.refuses(*ask, saying=[str(tiny), "--model"])
    assert kvkeep.json(*ask, "--model", moved)["text"] == text


def test_sampling_follows_the_seed(kvkeep, stored):
    def sample(*flags):
        return kvkeep.json("ask", "docs", "Why?", "--max-tokens", 8, *flags)["text"]

    hot = ["--temperature", 2]
    assert sample(*hot, "--seed", 1) == sample(*hot, "--seed", 1) != sample(*hot, "--seed", 2)
    assert sample(*hot, "--top-k", 1) == sample(*hot, "--top-p", 1e-6) == sample()


def test_the_streamed_answer_is_the_whole_answer(observatory):
    ask = ["ask", "observatory", "Describe the telescopes.", "--max-tokens", 5]
    answer = observatory[0].json(*ask)
    assert answer["stop_reason"] == "max_tokens"
    assert observatory[0].run(*ask) == (answer["text"] + "\n", "(stopped at --max-tokens)\n")


def test_odd_file_names_reach_neither_the_terminal_nor_json(kvkeep, tiny, docs):
    for name in [b"\x1b[2Jred.md", b"line\nbreak.md", b"latin\xe9.md", b"\xc2\x9bcsi.md"]:
        (docs / os.fsdecode(name)).write_text("Text.")
    (docs / "\x1b]0;title\a.bin").write_bytes(b"\0")
    arguments = ["compress", docs, "--name", "d", "--model", tiny]
    assert len(kvkeep.json(*arguments)["files"]) == 7
    printed = "".join(kvkeep.run(*arguments) + kvkeep.run("show", "d"))
    assert printed.replace("\n", "").isprintable()
    for path, name in [(b"\x1b[2J\xff", "d"), (docs, b"\x1b[2J\xff")]:
        kvkeep.refuses("compress", path, "--name", name, "--model", tiny, saying=[r"[2J\x"])


def test_a_folder_named_in_brackets_is_a_folder(kvkeep, tiny, docs):
    docs.rename(docs.with_name("[a,b]"))
    report = kvkeep.json("compress", "[a,b]", "--name", "[x]", "--model", tiny, cwd=docs.parent)
    assert report["files"][0] == "[a,b]/data.md"
    assert kvkeep.json("ls")[0]["name"] == "[x]"


def test_commands_run_at_once(kvkeep, stored, tiny, docs):
    common, policy = ["--json", "--threads", 1], ["--policy", stored["policy"]]
    ask = ["ask", "docs", "Why?", "--max-tokens", 8]
    text = kvkeep.json(*ask, "--threads", 1)["text"]
    writers = [
        kvkeep.start("compress", docs, "--name", name, "--model", tiny, *common, *policy)
        for name in ["a", "b", "docs"]
    ]
    readers = [kvkeep.start(*ask, *common) for _ in range(2)]
    for process in writers:
        finish(process)
    assert [json.loads(finish(process)[0])["text"] for process in readers] == [text, text]
    assert [context["name"] for context in kvkeep.json("ls")] == ["a", "b", "docs"]
