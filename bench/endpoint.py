"""Times `serve --http`: a batch against one request, the first token by tier, and each route.

    PYTHONPATH=python python -m bench.endpoint

It keeps its contexts in --store, so that a second run makes none.
"""

import argparse
import http.client
import json
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.harness import KVKEEP, MODEL, ROOT, Sidecar, licence_text, seconds, sidecar
from kvkeep import ContextClient

ANSWER_TOKENS = 48
# Words of the licence, and the policy.
CONTEXTS = {
    "short": (220, "quant:k4v4"),
    "long": (6200, "quant:k4v4"),
    "long-full": (6200, "full"),
}


class Server:
    def __init__(self, started: Sidecar) -> None:
        self.pid = started.pid
        self.address = started.report["http"]
        self.headers = {"Authorization": "Bearer " + started.token}
        self.grpc = ContextClient(started.address)

    def send(self, path: str, body: object = None, status: int = 200) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection(self.address)
        data = None if body is None else json.dumps(body)
        connection.request("POST" if data else "GET", path, data, self.headers)
        response = connection.getresponse()
        assert response.status == status, response.read()
        return response

    def chat(self, model: str, text: str, status: int = 200, **settings: object) -> Any:
        body = {"model": model, "messages": [{"role": "user", "content": text}], **settings}
        return self.send("/v1/chat/completions", body, status)

    def metric(self, name: str) -> float:
        lines = self.send("/metrics").read().decode().splitlines()
        return next(float(x.split()[1]) for x in lines if x.startswith(f"kvkeep_{name} "))

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024


@contextmanager
def serve(options: argparse.Namespace, *flags: str) -> Iterator[Server]:
    endpoint = ["--model", options.model, "--http", "127.0.0.1:0"]
    with sidecar(options.kvkeep, options.store, *endpoint, *flags) as started:
        yield Server(started)


def prepare(options: argparse.Namespace) -> None:
    with serve(options, "--dram", "64MiB") as server:
        for name, (words, policy) in CONTEXTS.items():
            if name in [context.name for context in server.grpc.contexts()]:
                continue
            start = time.perf_counter()
            made = server.grpc.compress(
                name, {"LICENSE": licence_text(words)}, policy=policy
            ).context
            took = time.perf_counter() - start
            print(f"Compress {name}, {made.tokens} tokens, {made.bytes / 1e6:.1f} MB: {took:.2f} s")


def tokens_per_second(server: Server, name: str, clients: int, **settings: Any) -> float:
    """From sending to the last byte, so with the questions' prefill. No two questions are alike."""

    def ask(index: int) -> None:
        question = f"Explain section {index + 1} at length."
        server.chat(name, question, max_tokens=ANSWER_TOKENS, **settings).read()

    before = server.metric("answer_tokens_total")
    with ThreadPoolExecutor(clients) as pool:
        took = seconds(lambda: list(pool.map(ask, range(clients))))
    return (server.metric("answer_tokens_total") - before) / took


def batch(options: argparse.Namespace) -> None:
    cases: list[tuple[str, dict[str, object]]] = [(name, {}) for name in CONTEXTS]
    cases.append(("long", {"stream": True, "temperature": 0.7, "top_p": 0.9, "seed": 1}))
    for name, settings in cases:
        with serve(options, "--dram", "64MiB", "--loaded", "1GiB") as server:
            tokens_per_second(server, name, 1, **settings)
            peak = server.peak_bytes()
            rounds = [
                [tokens_per_second(server, name, clients, **settings) for clients in (1, 8)]
                for _ in range(options.rounds)
            ]
            one, eight = map(statistics.median, zip(*rounds, strict=True))
            grown = (server.peak_bytes() - peak) / 1e6
            print(
                f"{name} {settings}: one {one:.0f}, eight {eight:.0f} tokens/s, {eight / one:.2f}x;"
                f" peak memory +{grown:.0f} MB; {server.metric('context_loads_total'):.0f} load"
            )


def tiers(options: argparse.Namespace) -> None:
    """With no room for two loaded contexts, asking another one unloads the first."""
    with serve(options, "--dram", "224MiB", "--loaded", "0") as server:
        for name in ["long", "long-full"]:
            times: dict[str, list[float]] = {"disk": [], "dram": [], "loaded": []}
            answers = set()
            for _ in range(options.rounds):
                server.grpc.drop_memory()
                for tier, samples in times.items():
                    if tier != "loaded":
                        server.chat("short", "Why?", max_tokens=1).read()
                    disk_hits = server.metric("disk_hits_total")
                    start = time.perf_counter()
                    reply = server.chat(name, "What is a Work?", max_tokens=8, stream=True)
                    samples.append(time.perf_counter() - start)  # The headers wait for the text.
                    events = [json.loads(line[5:]) for line in reply if b"{" in line]
                    answers.add(
                        "".join(e["choices"][0]["delta"].get("content", "") for e in events)
                    )
                    assert (server.metric("disk_hits_total") > disk_hits) == (tier == "disk")
            assert len(answers) == 1, answers
            print(
                name, *(f"{tier} {1e3 * statistics.median(t):.0f} ms" for tier, t in times.items())
            )


def routes(options: argparse.Namespace) -> None:
    with serve(options, "--dram", "64MiB", "--loaded", "1GiB") as server:
        serial = iter(range(1000, 10000))  # So that no prompt begins as an earlier one did.

        def complete(words: int) -> object:
            prompt = f"{next(serial)} {licence_text(words)}"
            body = {"model": options.model, "prompt": prompt, "max_tokens": 1}
            return server.send("/v1/completions", body).read()

        def chat(name: str, words: int) -> object:
            return server.chat(name, f"{next(serial)} {licence_text(words)}", max_tokens=1).read()

        huge = licence_text(600_000)
        works: dict[str, Callable[[], object]] = {
            "GET /healthz": lambda: server.send("/healthz").read(),
            "GET /metrics": lambda: server.send("/metrics").read(),
            "GET /v1/models/short": lambda: server.send("/v1/models/short").read(),
            "GET /v1/models": lambda: server.send("/v1/models").read(),
            "List": server.grpc.contexts,
            "chat, 5 words": lambda: chat("short", 5),
            "chat, 1,500 words": lambda: chat("short", 1500),
            "Generate, 5 words": lambda: server.grpc.generate(
                "short", f"{next(serial)} {licence_text(5)}", max_tokens=1
            ).result(),
            "completion, 5 words": lambda: complete(5),
            "completion, 1,500 words": lambda: complete(1500),
            "404": lambda: server.chat("none", "Why?", 404).read(),
            f"400, {len(huge) / 1e6:.1f} MB": lambda: server.chat("short", huge, 400).read(),
        }
        for label, work in works.items():
            median = statistics.median(seconds(work) for _ in range(options.rounds))
            print(f"{label}: {1e3 * median:.1f} ms")


def main() -> None:
    parts = {part.__name__: part for part in [prepare, batch, tiers, routes]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvkeep", type=Path, default=KVKEEP)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--store", type=Path, default=ROOT / "build" / "endpoint-store")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name, part in parts.items():
        if options.only in (None, name):
            part(options)


if __name__ == "__main__":
    main()
