"""Each failure gives one line that names the cause, status 1, and an unchanged store."""

import json
import os
import random
import signal
import time

import pytest
from harness import (
    REAL_MODEL,
    accept_ctrl_c,
    edit_json,
    interrupt,
    snapshot,
    write_random_weights,
)


@pytest.fixture
def compress(stored, docs, tiny):
    """Arguments that would replace the stored context."""
    return ["compress", docs, "--name", "docs", "--model", tiny, "--policy", "quant:k4v4"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "amba"),
        ({"rope_scaling": {"rope_type": "longrope", "factor": 2}}, "longrope"),
    ],
)
def test_an_unsupported_model_is_refused_before_its_weights_are_needed(
    kvkeep, compress, tiny, changes, cause
):
    edit_json(tiny / "config.json", **changes)
    (tiny / "model.safetensors").unlink()
    kvkeep.refuses(*compress, saying=[cause])


def test_an_unsupported_tokenizer(kvkeep, compress, tiny):
    edit_json(tiny / "tokenizer.json", model={"type": "Unigram", "vocab": []})
    (tiny / "model.safetensors").unlink()
    kvkeep.refuses(*compress, saying=["Unigram"])


@pytest.mark.parametrize("question", [" ", "\t\n", "\u3000"])
def test_a_blank_question(kvkeep, stored, question):
    kvkeep.refuses("ask", "docs", question, saying=["blank"], status=2)


def test_an_unknown_chat_template(kvkeep, compress, tiny):
    edit_json(tiny / "tokenizer_config.json", chat_template="{{ messages }}")
    kvkeep.refuses(*compress, saying=["chat template"])


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_cut_off_model_file(kvkeep, compress, tiny, name):
    os.truncate(tiny / name, (tiny / name).stat().st_size // 2)
    kvkeep.refuses(*compress, saying=[name])
    kvkeep.refuses("ask", "docs", "Why?", saying=[name])


def test_a_context_beyond_the_window(kvkeep, compress, stored, tiny):
    edit_json(tiny / "config.json", max_position_embeddings=200)
    (tiny / "model.safetensors").unlink()
    for flags in [[], ["--dry-run"]]:
        kvkeep.refuses(*compress, *flags, saying=[str(stored["tokens"]), "200"])


def test_a_context_must_leave_room_for_a_question(kvkeep, compress, stored, tiny):
    edit_json(tiny / "config.json", max_position_embeddings=stored["tokens"] + 63)
    kvkeep.refuses(*compress, saying=[str(stored["tokens"]), "question"])
    edit_json(tiny / "config.json", max_position_embeddings=stored["tokens"] + 64)
    kvkeep.run(*compress)
    assert kvkeep.json("ask", "docs", "Why?")["stop_reason"] == "window"
    kvkeep.refuses("ask", "docs", "Why? " * 64, saying=["question", str(stored["tokens"] + 64)])


def test_an_empty_or_missing_folder(kvkeep, stored, tiny, tmp_path):
    (tmp_path / "nothing").mkdir()
    for name in ["nothing", "absent"]:
        kvkeep.refuses(
            "compress", tmp_path / name, "--name", "docs", "--model", tiny, saying=[name]
        )


def test_a_missing_model_folder(kvkeep, docs, tmp_path):
    kvkeep.refuses("compress", docs, "--name", "d", "--model", tmp_path / "gone", saying=["gone"])


def test_a_store_that_cannot_be_written_is_refused_before_the_model_is_read(kvkeep, docs, tmp_path):
    store = docs / "site.md" / "store"
    model = tmp_path / "gone"
    arguments = ["compress", docs, "--name", "d", "--model", model, "--store", store]
    kvkeep.refuses(*arguments, saying=[str(store)])


@pytest.mark.parametrize("arguments", [["ask", "dogs", "Why?"], ["show", "dogs"], ["rm", "dogs"]])
def test_an_unknown_name(kvkeep, stored, make_kvkeep, arguments):
    kvkeep.refuses(*arguments, saying=["no context", "dogs"])
    make_kvkeep().refuses(*arguments, saying=["no context", "dogs"])


def test_other_weights(kvkeep, stored, tiny):
    kvkeep.refuses("ask", "docs", "Why?", "--model", REAL_MODEL, saying=["weights"])
    # Of the same size and date, so that only their content tells.
    before = (tiny / "model.safetensors").stat()
    write_random_weights(tiny, seed=2)
    os.utime(tiny / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    kvkeep.refuses("ask", "docs", "Why?", saying=["weights"])


def test_other_rope_settings(kvkeep, stored, tiny):
    edit_json(tiny / "config.json", rope_theta=5000)
    kvkeep.refuses("ask", "docs", "Why?", saying=["weights"])


def test_another_tokenizer(kvkeep, stored, tiny):
    model = json.loads((tiny / "tokenizer.json").read_bytes())["model"]
    vocabulary = model["vocab"]
    vocabulary["cat"], vocabulary["dog"] = vocabulary["dog"], vocabulary["cat"]
    edit_json(tiny / "tokenizer.json", model=model)
    kvkeep.refuses("ask", "docs", "Why?", saying=["tokenizer"])


def test_a_damaged_block_is_refused_and_compressing_again_repairs_it(kvkeep, compress, stored):
    ask = ["ask", "docs", "Why?", "--max-tokens", 8]
    text = kvkeep.json(*ask)["text"]
    files = [path for path in kvkeep.store.rglob("*") if path.is_file()]
    with max(files, key=lambda path: path.stat().st_blocks).open("r+b") as blocks:
        blocks.seek(stored["bytes"] // 2)
        byte = blocks.read(1)[0]
        blocks.seek(-1, os.SEEK_CUR)
        blocks.write(bytes([byte ^ 1]))
    kvkeep.refuses(*ask, saying=["damaged", "docs"])
    kvkeep.run(*compress)
    assert kvkeep.json(*ask)["text"] == text


def test_a_question_that_is_not_text(kvkeep, stored):
    kvkeep.refuses("ask", "docs", b"caf\xe9?", saying=["question", "UTF-8"])


def test_a_result_that_cannot_be_written(kvkeep, stored):
    with open("/dev/full", "w") as full:
        assert "standard output" in kvkeep.run("ls", status=1, stdout=full)[1]


def test_ctrl_c_during_the_prefill_leaves_the_earlier_context_whole(kvkeep, stored, docs):
    (docs / "long.md").write_text("The night was clear, and the dome was open.\n" * 600)
    before = snapshot(kvkeep.store)
    arguments = ["compress", docs, "--name", "docs", "--model", REAL_MODEL, "--device", "cpu"]
    interrupt(kvkeep, [*arguments, "--threads", 1], at=rb"prefill \[[# ]+\] \d+%, .* left")
    assert snapshot(kvkeep.store) == before


def test_ctrl_c_at_any_moment_leaves_one_whole_context(kvkeep, compress, docs):
    def ask():
        answer = kvkeep.json("ask", "docs", "Why?", "--max-tokens", 4)
        return answer["cached_tokens"], answer["text"]

    versions = [compress, [*compress[:1], docs / "site.md", *compress[2:]]]
    answers = []
    for arguments in versions:
        start = time.monotonic()
        kvkeep.run(*arguments)
        seconds = min(time.monotonic() - start, 1)  # The machine may have stalled.
        answers.append(ask())
    generator = random.Random(1)
    for _ in range(8):
        other = versions[1 - answers.index(ask())]
        process = kvkeep.start(*other, preexec_fn=accept_ctrl_c)
        time.sleep(seconds * generator.uniform(0.6, 1.1))
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert ask() in answers
