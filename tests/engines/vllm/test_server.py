"""One `vllm serve` with SmolLM2, used as an operator's clients would."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import ROOT, Sidecar, eventually

from bench.engines.vllm_server import VllmServer, connector
from bench.harness import MODEL
from kvkeep.engines.identity import model_folder
from kvkeep.portable import text_encoder

BLOCK = 128


@pytest.fixture(scope="module")
def sidecar(kvkeep_program, tmp_path_factory):
    store = tmp_path_factory.mktemp("served") / "store"
    started = Sidecar(kvkeep_program, store, ["--dram", "256MiB", "--disk", "1GiB"])
    yield started
    started.end()


@pytest.fixture(scope="module")
def server(sidecar):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("VLLM_ENABLE_V1_MULTIPROCESSING")
        flags = ["--max-num-batched-tokens", 1024]
        started = VllmServer(
            sidecar.store.parent / "log", connector(address=sidecar.address), flags=flags
        )
        yield started
        started.stop()


def prompt_of(name, tokens):
    """Text that ends by repeating its beginning, so that the answer depends on early blocks."""
    encode = text_encoder(model_folder(MODEL) / "tokenizer.json")
    opening = encode(f"The password of {name} is")
    secret = encode(" purple walrus eating seven lemons.\n")
    filler = encode((ROOT / "LICENSE").read_text() * 2)
    middle = tokens - 2 * len(opening) - len(secret) - 1
    return opening + secret + filler[:middle] + encode("\n") + opening


def test_a_restarted_engine_answers_alike_from_the_sidecar(server):
    prompt = prompt_of("the restart", 4000)
    cold = server.complete(prompt, 16)
    assert (len(prompt), cold.cached_tokens) == (4000, 0)
    server.stop()
    server.start()
    warm = server.complete(prompt, 16)
    assert (warm.ids, warm.cached_tokens) == (cold.ids, 4000 // BLOCK * BLOCK)
    assert server.counter("external_prefix_cache_hits_total") == warm.cached_tokens


def test_salts_keep_prompts_apart(server):
    prompt, found = prompt_of("the salts", 200), []
    for salt in "a", "b", None, "a":
        found.append(server.complete(prompt, cache_salt=salt).cached_tokens)
        server.forget()
    assert found == [0, 0, 0, BLOCK]


def test_a_conversation_reuses_its_answer(server):
    prompt = prompt_of("the conversation", 240)
    answer = server.complete(prompt, 24)
    server.forget()
    assert server.complete(prompt + answer.ids).cached_tokens == 2 * BLOCK


def test_killing_the_sidecar_in_a_load_loses_no_request(server, sidecar):
    prompt = prompt_of("the crash", 600)
    expected = server.complete(prompt, 8)
    server.forget()
    sidecar.client().flush()
    with ThreadPoolExecutor() as pool:
        # A load starts after its step's forward pass, so a long pass leaves time to freeze it.
        before = sidecar.stat("lookup_blocks")
        long = pool.submit(server.complete, prompt_of("the delay", 2000))
        assert eventually(lambda: sidecar.stat("lookup_blocks") > before)
        loading = pool.submit(server.complete, prompt, 8)
        assert eventually(lambda: sidecar.stat("leases"))
        with sidecar.frozen():
            long.result()
            assert not loading.done()
            sidecar.kill()
        assert loading.result().ids == expected.ids
    assert "Recovered from KV load failure" in server.log.read_text()
    sidecar.start()
    server.forget()
    found = server.complete(prompt, 8)
    assert (found.ids, found.cached_tokens) == (expected.ids, 4 * BLOCK)
