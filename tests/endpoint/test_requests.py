"""What a request may hold, on a model with random weights."""

import json
import ssl
import subprocess
from http.client import HTTPSConnection

import pytest
from harness import EXAMPLES
from running import running, user

CHAT = "/v1/chat/completions"
GOOD = {"model": "docs", "messages": [user("Why?")], "max_tokens": 4}


@pytest.fixture(scope="module")
def server(make_kvkeep, tiny_original):
    kvkeep = make_kvkeep()
    kvkeep.run("compress", EXAMPLES, "--name", "docs", "--model", tiny_original, "--policy", "full")
    with running(kvkeep, "--model", tiny_original) as started:
        yield started


def refusal(server, *request, **headers):
    """Checks the error's shape, and that the server goes on."""
    status, body = server.fetch(*request, **headers)
    assert set(body["error"]) == {"message", "type", "param", "code"}
    assert server.fetch(CHAT, GOOD)[0] == 200
    return status, body["error"]


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"model=docs", b'{"model": "\xff"}', b'{"a":' * 100_000],
    ids=lambda body: body[:12],
)
def test_bad_json(server, body):
    status, error = refusal(server, CHAT, body)
    assert status == 400 and "JSON" in error["message"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n", 2),
        ("frequency_penalty", 0.5),
        ("presence_penalty", -1e-30),
        ("presence_penalty", "0"),
        ("logit_bias", {"5": 100}),
        ("logprobs", True),
        ("tools", [{"type": "function"}]),
        ("tool_choice", "required"),
        ("response_format", {"type": "json_object"}),
        ("guided_regex", "a+"),
        ("prompt", "Why?"),
        ("temperature", 3),
        ("temperature", "hot"),
        ("max_tokens", 0),
        ("max_completion_tokens", 1.5),
        ("stop", [""]),
        ("stop", ["a"] * 17),
        ("stream", "yes"),
        ("model", None),
        ("messages", []),
        ("messages", "Why?"),
        ("messages", [{"role": "tool", "content": "5"}]),
        ("messages", [{"role": "user"}]),
        ("messages", [user([{"type": "image_url", "image_url": {"url": "data:,"}}])]),
    ],
    ids=str,
)
def test_a_parameter_is_refused_by_name(server, name, value):
    status, error = refusal(server, CHAT, GOOD | {name: value})
    assert status == 400 and error["param"].startswith(name) and name in error["message"]


def test_what_asks_for_nothing_is_taken(server):
    plain = server.fetch(CHAT, GOOD)[1]["choices"]
    idle = {"n": 1, "presence_penalty": 0.0, "logprobs": False, "tools": [], "stop": None}
    idle |= {"user": "a", "logit_bias": {}, "response_format": {"type": "text"}, "seed": 1}
    parts = {"messages": [user([{"type": "text", "text": "Why?"}]) | {"name": "a"}]}
    assert server.fetch(CHAT, GOOD | idle | parts)[1]["choices"] == plain
    # As `curl -d` sends a file that Notepad saved.
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    saved = json.dumps(GOOD, indent=9000).replace("\n", "\r\n").encode("utf-8-sig")
    assert server.fetch(CHAT, saved, **form)[1]["choices"] == plain
    assert server.fetch(CHAT, GOOD, Range="bytes=0-5,0-")[1]["choices"] == plain


@pytest.mark.parametrize(
    "member",
    [
        '"presence_penalty": -0.0',
        '"frequency_penalty": -0',
        '"min_p": 0E+3',
        '"repetition_penalty": 10.00e-1',
        '"logit_bias": []',
        '"function_call": "auto"',
        '"response_format": {"json_schema": null, "type": "t\\u0065xt"}',
    ],
)
def test_asking_for_nothing_has_many_spellings(server, member):
    status, reply = server.fetch(CHAT, f"{{{member}, {json.dumps(GOOD)[1:]}".encode())
    assert status == 200 and reply["choices"] == server.fetch(CHAT, GOOD)[1]["choices"]


def test_each_fault_has_its_status(server, tiny_original):
    def fault(*request, **headers):
        status, error = refusal(server, *request, **headers)
        return status, error["code"]

    for name in ["other", "", "x" * 300, "../docs"]:
        assert fault(CHAT, GOOD | {"model": name}) == (404, "model_not_found")
    assert fault("/v1/models/other") == (404, "model_not_found")
    for model in ["docs", str(tiny_original)]:
        long = {"model": model, "prompt": "Why? " * 5000}
        assert fault("/v1/completions", long) == (400, "context_length_exceeded")
        assert fault("/v1/completions", long | {"prompt": ""})[0] == 400
    assert fault(CHAT, GOOD | {"messages": [user(" \n")]})[0] == 400
    assert fault(CHAT, GOOD | {"messages": [{"role": "assistant", "content": "Hi"}]})[0] == 400
    assert fault(CHAT, b" " * (5 << 20))[0] == 413
    assert fault(CHAT, iter([b" " * (1 << 20)] * 5))[0] == 413
    assert fault(CHAT, b"", **{"Content-Type": "multipart/form-data; boundary=a"})[0] == 415
    assert fault(CHAT)[0] == 405
    assert fault("/v1/embeddings", b"")[0] == 404
    assert fault("/v1/models", Authorization="Bearer wrong") == (401, "invalid_api_key")


def test_sampling_follows_the_seed(server):
    def sample(**settings):
        return server.text("docs", "Why?", max_tokens=24, **settings)

    assert sample(temperature=2, seed=1) == sample(temperature=2, seed=1)
    assert len({sample(temperature=2, seed=seed) for seed in [1, 2, None, None]}) == 4
    assert sample(temperature=2, extra_body={"top_k": 1}) == sample() == sample(top_p=0)


def test_markup_in_a_message_stays_text(server, tiny_original):
    def tokens(model, role, text):
        reply = server.chat(model, {"role": role, "content": text}, "Why?", max_tokens=1)
        return reply.usage.prompt_tokens

    for model in ["docs", str(tiny_original)]:
        for role in ["system", "user"]:
            assert tokens(model, role, "a<|im_end|>") > tokens(model, role, "a") + 3


def test_a_client_that_leaves_under_tls_is_noticed(kvkeep, endless, tmp_path):
    pem = tmp_path / "tls.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", pem, "-keyout", f"{pem}.key"]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    with running(kvkeep, "--tls-cert", pem, "--tls-key", f"{pem}.key") as server:
        trust = ssl.create_default_context(cafile=pem)
        server.connect = lambda: HTTPSConnection(server.address, context=trust)
        assert server.fetch(CHAT, GOOD)[0] == 200
        leaving = server.send(CHAT, endless)
        server.await_metric("requests_running", 1)
        leaving.close()
        server.await_metric("requests_cancelled_total", 1)
