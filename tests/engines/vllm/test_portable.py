"""Portable contexts in vLLM."""

import hashlib
import json
import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import save_file
from servers import ROOT
from small_models import BLOCK, IDS_ONLY, PROMPT, make_model, run_all
from vllm import SamplingParams

from bench.engines.vllm_server import connector
from bench.harness import MODEL
from kvkeep.engines.settings import Unsupported
from kvkeep.weights import weights_digest

TEXT, QUESTION = PROMPT[: 2 * BLOCK + 9], PROMPT[-5:]
PLACEHOLDERS = [200 + place % 16 for place in range(len(TEXT))]


def serving(*files):
    portable = {"kv_connector": "KVKeepPortableConnector", "kv_load_failure_policy": "fail"}
    return connector(contexts=list(map(str, files))) | portable


def export(folder):
    """TEXT's cache under placeholders, and the answer that transformers gives from that cache."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    cache, tensors = model(torch.tensor([TEXT])).past_key_values, {}
    for number, layer in enumerate(cache.layers):
        for name in "keys", "values":
            rounded = getattr(layer, name).detach().bfloat16().contiguous()
            setattr(layer, name, rounded.float())
            tensors[f"layers.{number}.{name}"] = rounded[0]
    prompt = torch.tensor([TEXT + QUESTION])
    answer = model.generate(prompt, past_key_values=cache, max_new_tokens=8, eos_token_id=None)
    unused = ["policy", "tokens", "family", "weight_samples", "before_question", "trims_question"]
    description = json.dumps(
        dict.fromkeys([*unused, "stop_ids"])
        | {"after_question": PLACEHOLDERS[:1]}
        | {"version": 1, "name": "notes", "model": "first", "weights": weights_digest(folder).hex()}
        | {"layers": 2, "kv_heads": 2, "head_size": 64, "ids": PLACEHOLDERS, "placeholders": True}
        | {"rope_frequencies": model.model.rotary_emb.inv_freq.tolist(), "rope_gain": 1}
    )
    data = b"".join(each.view(torch.uint8).numpy().tobytes() for each in tensors.values())
    checksum = hashlib.sha256(data + description.encode()).hexdigest()
    file = folder.parent / "notes.safetensors"
    save_file(tensors, file, {"kvkeep": description, "sha256": checksum})
    return file, answer[0, -8:].tolist()


@pytest.mark.parametrize("ranks", [1, 2])
def test_placeholders_answer_as_their_text_and_are_never_computed(engine, model, ranks):
    file, answer = export(model)
    prompt = PLACEHOLDERS + QUESTION
    with engine(model, serving(file), tensor_parallel_size=ranks, **IDS_ONLY) as llm:
        for ids, more in [
            (PLACEHOLDERS, {}),
            (PLACEHOLDERS[:-1] + QUESTION, {}),
            ([1, *prompt], {}),
            (prompt, {"prompt_logprobs": 1}),
        ]:
            (result,) = llm.generate({"prompt_token_ids": ids}, SamplingParams(**more))
            assert (result.outputs[0].finish_reason, [*result.outputs[0].token_ids]) == (
                "error",
                [],
            )
        *served, plain = run_all(llm, [prompt] * 3 + [TEXT + QUESTION])
    assert served == [(answer, len(TEXT))] * 3 and plain[1] == 0


def test_a_context_of_other_weights_or_rope_or_a_damaged_one_is_refused(engine, model):
    def refused(message, **more):
        with pytest.raises(Unsupported, match=message), engine(model, transfer, **IDS_ONLY | more):
            pass

    file, _ = export(model)
    transfer = serving(file)
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}
    refused("'notes' is for other RoPE settings", hf_overrides=rope)
    make_model(model, seed=1)
    refused("'notes' is for other weights")
    file.write_bytes(file.read_bytes()[:-1])
    refused("notes.safetensors: it is damaged")


def test_the_example_answers_from_a_compacted_context(kvkeep_program, small_engine, tmp_path):
    file, store = tmp_path / "observatory.safetensors", ["--store", tmp_path / "store"]
    compress = ["compress", ROOT / "examples/observatory", "--name", "it", "--model", MODEL]
    policy = ["--policy", "surgeon:keep=0.3,portable"]
    subprocess.run([kvkeep_program, *compress, *policy, *store], check=True)
    export_it = ["export", "it", file, "--format", "safetensors"]
    subprocess.run([kvkeep_program, *export_it, *store], check=True)
    example = [ROOT / "examples/vllm/portable.py", file, "What is the name of the cat?"]
    options = ["--engine", json.dumps(small_engine)]
    assert "Biscuit" in subprocess.check_output([sys.executable, *example, *options], text=True)
