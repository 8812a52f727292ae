"""The official client, against SmolLM2-135M-Instruct."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import EXAMPLES, REAL_MODEL
from running import assistant, running

CAT = "What is the name of the observatory's cat?"


@pytest.fixture(scope="module")
def server(observatory):
    with running(observatory[0], "--model", REAL_MODEL, dram="128MiB") as started:
        yield started


def test_contexts_and_the_plain_model_are_listed(server, observatory):
    assert [model.id for model in server.openai.models.list()] == [REAL_MODEL, "observatory"]
    assert server.openai.models.retrieve(REAL_MODEL).id == REAL_MODEL
    assert server.openai.models.retrieve("observatory").kvkeep["tokens"] == observatory[1]["tokens"]


def test_an_answer_is_the_same_whole_streamed_over_grpc_and_from_ask(server, observatory):
    asked = observatory[0].json("ask", "observatory", CAT)
    assert "Biscuit" in asked["text"]

    whole = server.chat("observatory", CAT)
    assert whole.choices[0].message.content == asked["text"]
    assert (whole.choices[0].finish_reason, whole.kvkeep["policy"]) == ("stop", asked["policy"])
    assert whole.usage.prompt_tokens_details.cached_tokens == asked["cached_tokens"]
    assert whole.usage.prompt_tokens == asked["cached_tokens"] + asked["question_tokens"]
    assert whole.usage.total_tokens == whole.usage.prompt_tokens + asked["answer_tokens"]

    usage = {"include_usage": True}
    *chunks, last = server.chat("observatory", CAT, stream=True, stream_options=usage)
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == asked["text"]
    assert [chunk.choices[0].finish_reason for chunk in chunks][-2:] == [None, "stop"]
    assert (last.choices, last.usage) == ([], whole.usage)

    completion = server.openai.completions.create(model="observatory", prompt=CAT)
    assert completion.choices[0].text == asked["text"]
    assert "".join(server.grpc.generate("observatory", CAT)) == asked["text"]


def test_a_raw_prompt_is_continued_as_generate_does(server, observatory, tmp_path):
    prompt = "The capital of France is"
    (tmp_path / "prompt").write_text(prompt)
    command = ["generate", "--model", REAL_MODEL, "--prompt-file", tmp_path / "prompt"]
    expected = observatory[0].json(*command, "--max-tokens", 5)["text"]
    chunks = list(
        server.openai.completions.create(model=REAL_MODEL, prompt=prompt, max_tokens=5, stream=True)
    )
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected
    assert "Paris" in expected and chunks[-1].choices[0].finish_reason == "length"


def test_a_stop_string_that_spans_tokens_is_never_sent(server):
    whole = server.text("observatory", CAT, max_tokens=30)
    stop = ["cat is Bis", "name of no one"]
    chunks = list(server.chat("observatory", CAT, stop=stop, stream=True))
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == whole[: whole.index(stop[0])] and chunks[-1].choices[0].finish_reason == "stop"


def test_a_follow_up_reuses_the_earlier_turns(server):
    first = server.chat("observatory", CAT)
    turns = [CAT, assistant(first.choices[0].message.content), "Say that name again."]
    second = server.chat("observatory", *turns, max_tokens=20)
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens
    assert "Biscuit" in second.choices[0].message.content


def test_requests_in_one_batch_get_their_own_answers(server):
    system = {"role": "system", "content": "You are a helpful assistant."}
    requests = [("observatory", CAT), ("observatory", system, CAT)] * 3
    requests += [(REAL_MODEL, "What is the capital of France?")] * 2
    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(lambda request: server.text(*request, max_tokens=20), requests))
    assert all("Biscuit" in text for text in texts[:6]), texts
    assert all("Paris" in text for text in texts[6:]), texts
    assert server.metric("context_loads_total") == 1


def test_errors_are_the_clients_own_exceptions(server):
    with pytest.raises(openai.AuthenticationError):
        server.openai.with_options(api_key="wrong").completions.create(model="a", prompt="b" * 9999)
    with pytest.raises(openai.NotFoundError, match="gpt-4o"):
        server.chat("gpt-4o", CAT, stream=True)
    with pytest.raises(openai.BadRequestError) as refused:
        server.chat("observatory", CAT * 1000, stream=True)
    assert refused.value.code == "context_length_exceeded"


def test_the_example_runs(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", server.token)
    example = [sys.executable, EXAMPLES.parent / "endpoint.py"]
    assert "Biscuit" in subprocess.run(example, capture_output=True, text=True, check=True).stdout
