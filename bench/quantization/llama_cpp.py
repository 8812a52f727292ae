"""The `kl` of llama.cpp's rotated q4_0 cache from its own f16 cache, on `kvkeep eval`'s documents.

    llama_cpp.py LLAMA_SERVER MODEL.gguf DATA.jsonl DOCUMENTS THREADS

As in `eval`, the f16 cache answers greedily and the other is fed those answers. The server gives
only the likeliest tokens, so the rest count as one, and the result is a lower bound.
"""

import json
import math
import socket
import statistics
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ANSWER_TOKENS = 24
LIKELIEST = 200

Shares = dict[int, float]


class Server:
    def __init__(self, port: int) -> None:
        self.port = port

    def post(self, route: str, **body: Any) -> Any:
        url = f"http://127.0.0.1:{self.port}/{route}"
        with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
            return json.load(reply)

    def prompt(self, context: str, question: str) -> list[int]:
        content = f"--- File: document.txt ---\n{context}\n\n{question}"
        text = self.post("apply-template", messages=[{"role": "user", "content": content}])
        return list(self.post("tokenize", content=text["prompt"], parse_special=True)["tokens"])

    def predict(self, ids: list[int], tokens: int) -> list[tuple[int, Shares]]:
        reply = self.post(
            "completion", prompt=ids, n_predict=tokens, temperature=0, n_probs=LIKELIEST
        )
        return [
            (step["id"], {top["id"]: math.exp(top["logprob"]) for top in step["top_logprobs"]})
            for step in reply.get("completion_probabilities", [])
        ]


@contextmanager
def serve(program: str, model: str, cache: str, threads: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1])
    flags = f"-c 8192 -np 1 -fa on -cram 0 -ctk {cache} -ctv {cache} -t {threads}".split()
    command = [program, "-m", model, "--port", str(server.port), *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                try:
                    server.post("tokenize", content="")
                    break
                except urllib.error.URLError:
                    time.sleep(0.2)
            yield server
        finally:
            process.terminate()


def divergence(full: Shares, lossy: Shares) -> float:
    pairs = [(full[token], lossy[token]) for token in full.keys() & lossy.keys()]
    pairs.append((1 - sum(p for p, _ in pairs), 1 - sum(q for _, q in pairs)))
    return sum(p * math.log(p / q) for p, q in pairs if min(p, q) > 0)


def main() -> None:
    program, model, data, documents, threads = sys.argv[1:]
    means = []
    with (
        serve(program, model, "f16", threads) as full,
        serve(program, model, "q4_0", threads) as lossy,
    ):
        for line in Path(data).read_text().splitlines()[: int(documents)]:
            document = json.loads(line)
            steps = []
            for question in document["questions"]:
                ids = full.prompt(document["context"], question["input"])
                for token, shares in full.predict(ids, ANSWER_TOKENS):
                    steps += [divergence(shares, other) for _, other in lossy.predict(ids, 1)]
                    ids.append(token)
            means.append(statistics.mean(steps))
    print(json.dumps({"kl": statistics.mean(means), "documents": means}))


if __name__ == "__main__":
    main()
