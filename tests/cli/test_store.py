"""Stored prefixes, and the commands while a server owns their store."""

import pytest
from harness import EXAMPLES, REAL_MODEL, serving, write_random_weights

TEXT = 2 * "".join(path.read_text() for path in sorted(EXAMPLES.iterdir()))


@pytest.fixture
def generate(kvkeep, tmp_path):
    def run(model, text, *flags):
        (tmp_path / "prompt").write_text(text)
        prompt = ["--prompt-file", tmp_path / "prompt", "--max-tokens", 12]
        return kvkeep.json("generate", "--model", model, *prompt, *flags)

    return run


def test_a_prompt_reuses_its_stored_prefix_and_writes_the_same(kvkeep, generate):
    uncached = generate(REAL_MODEL, TEXT, "--no-cache")
    assert not kvkeep.store.exists()
    whole_blocks = (len(uncached["prompt_ids"]) - 1) // 128 * 128
    assert whole_blocks >= 256
    runs = [generate(REAL_MODEL, TEXT) for _ in range(2)]
    with serving(kvkeep):
        runs.append(generate(REAL_MODEL, TEXT))
        assert kvkeep.json("stats")["disk_hits"] == whole_blocks // 128
    assert [run["cached_tokens"] for run in runs] == [0, whole_blocks, whole_blocks]
    assert all(run["ids"] == uncached["ids"] for run in runs)


def test_only_the_same_tokens_and_weights_hit_and_a_policy_stores_exact_kv(generate, tiny):
    text = " word" * 400
    lossy = generate(tiny, text, "--policy", "quant:k2v2")
    exact = generate(tiny, text)
    assert (exact["cached_tokens"], exact["ids"]) == (
        384,
        generate(tiny, text, "--no-cache")["ids"],
    )
    assert generate(tiny, text, "--policy", "quant:k2v2")["ids"] == lossy["ids"]
    assert generate(tiny, " word" * 200 + " other" * 200)["cached_tokens"] == 128
    assert generate(tiny, " word" * 256)["cached_tokens"] == 128
    assert generate(tiny, " word" * 257, "--policy", "quant:k2v2")["cached_tokens"] == 256
    write_random_weights(tiny, seed=2)
    assert generate(tiny, text)["cached_tokens"] == 0


def test_a_damaged_or_unusable_store_is_a_miss(kvkeep, generate, tiny, tmp_path):
    text = " word" * 400
    ids = generate(tiny, text)["ids"]
    [file] = (kvkeep.store / "blocks").iterdir()
    with file.open("r+b") as blocks:
        blocks.seek(40_000)  # In the second block.
        blocks.write(b"wrong")
    runs = [generate(tiny, text) for _ in range(2)]
    runs.append(generate(tiny, text, "--store", tmp_path / "prompt"))
    assert [run["cached_tokens"] for run in runs] == [128, 384, 0]
    assert all(run["ids"] == ids for run in runs)


def test_the_commands_work_while_a_server_owns_the_store(kvkeep, tiny, docs, stored):
    def answer(name):
        return kvkeep.json("ask", name, "Who?", "--max-tokens", 8)["text"]

    alone = answer("docs")
    with serving(kvkeep):
        assert answer("docs") == alone
        assert kvkeep.json("stats")["disk_hits"] > 0
        kvkeep.json(
            "compress", docs, "--name", "served", "--model", tiny, "--policy", stored["policy"]
        )
        assert kvkeep.json("show", "served")["tokens"] == stored["tokens"]
        kvkeep.run("rm", "docs")
        assert [context["name"] for context in kvkeep.json("ls")] == ["served"]
    assert answer("served") == alone
