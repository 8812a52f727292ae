import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from kvkeep.portable import text_encoder

DOCUMENTS = Path(__file__).parents[3] / "examples" / "observatory"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Subject:
    """A model, and the demo's documents exported with it."""

    def __init__(self, program, scratch, model):
        self.program, self.scratch, self.name = program, scratch, model
        self.policies = set()
        self.compress("full")
        self.folder = Path(self.run("show", "full")["model_folder"])
        self.encode = text_encoder(self.folder / "tokenizer.json")
        self.model = self.load()

    def load(self, **options):
        options = {"dtype": torch.float32} | options
        return AutoModelForCausalLM.from_pretrained(self.folder, **options)

    def run(self, *arguments):
        words = [self.program, *arguments, "--json", "--store", self.scratch / "store"]
        return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)

    def compress(self, policy):
        if policy not in self.policies:
            self.run(
                "compress", DOCUMENTS, "--name", policy, "--model", self.name, "--policy", policy
            )
        self.policies.add(policy)

    def export(self, policy, kind, *flags):
        self.compress(policy)
        file = self.scratch / f"{policy.replace(':', '-')}.{kind}"
        self.run("export", policy, file, "--format", kind, *flags)
        return file


@pytest.fixture(autouse=True)
def one_thread_and_no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    torch.set_num_threads(1)
    with torch.no_grad():
        yield


@pytest.fixture(scope="session")
def real(kvkeep_program, tmp_path_factory):
    return Subject(kvkeep_program, tmp_path_factory.mktemp("real"), REAL_MODEL)


@pytest.fixture(scope="session")
def make_tiny(real, kvkeep_program, tmp_path_factory):
    """Of any family, with random weights and the real tokenizer."""

    def make(family, seed=0):
        folder = tmp_path_factory.mktemp(family)
        sizes = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
        tokens = {"vocab_size": 49152, "eos_token_id": 2, "tie_word_embeddings": True}
        config = AutoConfig.for_model(family, initializer_range=0.1, **sizes, **heads, **tokens)
        torch.manual_seed(seed)
        AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(real.folder / name, folder / name)
        return Subject(kvkeep_program, folder, folder)

    return make


@pytest.fixture(scope="session")
def tiny(make_tiny):
    return make_tiny("qwen3")
