"""The program itself on the GPU beside the CPU, with random weights: compress, ask and serve."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from bench import endpoint
from bench.harness import sidecar

POLICIES = [
    "quant:k2v2",
    "quant:bits=3",
    "kvarn:k2v2",
    "oscar:k2v2",
    "surgeon:keep=0.1+quant:k4v4",
    "auto",
]
CLIENTS = 8


class Outcome(NamedTuple):
    what: str
    is_right: bool
    seconds: float
    beside: tuple[float, str]


def write_model(tokenizer: Path, folder: Path) -> None:
    """Eight layers of Qwen3-0.6B's sizes, in the family of the tokenizer."""
    config = transformers.AutoConfig.for_model(
        "llama",
        num_hidden_layers=8,
        hidden_size=1024,
        intermediate_size=3072,
        num_attention_heads=16,
        num_key_value_heads=8,
        head_dim=128,
        vocab_size=49152,
        max_position_embeddings=8192,
        initializer_range=0.04,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    shutil.copytree(tokenizer, folder, dirs_exist_ok=True)


class Program:
    def __init__(self, path: Path, environment: Mapping[str, str], folder: Path) -> None:
        self.path = path
        self.model = folder / "model"
        self.store = folder / "store"
        self.environment = {**environment, "XDG_CACHE_HOME": str(folder / "cache")}

    def run(self, device: str, *words: object) -> Any:
        command = [self.path, *words, "--device", device, "--store", self.store, "--json"]
        return json.loads(subprocess.check_output(list(map(str, command)), env=self.environment))

    def compress(self, device: str, policy: str) -> Any:
        settings = ["--name", device, "--model", self.model, "--policy", policy]
        return self.run(device, "compress", "LICENSE", *settings)


def compress(program: Program, policy: str) -> Outcome:
    """The devices must lose about as much, and each must answer from the other's context."""
    gpu, cpu = program.compress("cuda", policy), program.compress("cpu", policy)
    is_right = gpu["bytes"] == cpu["bytes"] and gpu["kl"] <= 1.5 * cpu["kl"] + 1e-3
    for device, name in [("cuda", "cpu"), ("cpu", "cuda")]:
        answer = program.run(device, "ask", name, "Who may copy it?", "--max-tokens", 200)
        is_right &= answer["cached_tokens"] >= gpu["tokens"]
    what = f"`compress --policy {policy}`, kl {gpu['kl']:.4f} beside {cpu['kl']:.4f}"
    return Outcome(what, is_right, gpu["seconds"], (cpu["seconds"], "CPU"))


def serve(program: Program) -> Outcome:
    program.compress("cuda", "quant:k4v4")
    flags = ["--model", program.model, "--http", "127.0.0.1:0", "--device", "cuda"]
    with sidecar(program.path, program.store, *flags, env=program.environment) as started:
        server = endpoint.Server(started)
        rates = [endpoint.tokens_per_second(server, "cuda", n) for n in (CLIENTS, 1, CLIENTS)]
    what = f"`serve --http`, a token of {CLIENTS} requests at once"
    return Outcome(what, True, 1 / rates[2], (1 / rates[1], "alone"))


def outcomes(bundle: Path, environment: Mapping[str, str]) -> Iterator[Outcome]:
    with tempfile.TemporaryDirectory() as folder:
        program = Program(bundle / "kvkeep", environment, Path(folder))
        write_model(bundle / "tokenizer", program.model)
        program.run("cuda", "calibrate", "--model", program.model)
        for policy in POLICIES:
            yield compress(program, policy)
        yield serve(program)
