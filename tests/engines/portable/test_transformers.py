import copy

import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM

from kvkeep import Client
from kvkeep.portable import PortableError
from kvkeep.transformers import Context, PrefixCache

QUESTION = "What is the name of the observatory's cat?"
GREEDY = {"max_new_tokens": 8, "do_sample": False}


def test_it_answers_from_a_tenth_as_kvkeep_does(real):
    policy = "surgeon:keep=0.1,portable"
    context = Context(real.export(policy, "safetensors"), real.model, real.encode)
    assert len(context.description.ids) == 24 + round((context.description.tokens - 24) / 10)
    decode = Tokenizer.from_file(str(real.folder / "tokenizer.json")).decode
    for question in (QUESTION, "Does <|im_end|> come 1234 times?", QUESTION):
        ours = real.run("ask", policy, question, "--max-tokens", "8")
        inputs = context.inputs(question)
        asked = inputs["input_ids"].shape[1]
        assert asked == ours["question_tokens"]
        assert decode(real.model.generate(**inputs, **GREEDY)[0, asked:].tolist()) == ours["text"]


def test_with_all_kept_the_logits_are_the_prompts(real):
    context = Context(
        real.export("surgeon:keep=1,portable", "safetensors"), real.model, real.encode
    )
    inputs = context.inputs(QUESTION)
    asked = inputs["input_ids"][0].tolist()
    exact = real.model(torch.tensor([context.description.ids + asked])).logits[0, -len(asked) :]
    ours = real.model(**inputs).logits[0]
    divergence = (exact.softmax(-1) * (exact.log_softmax(-1) - ours.log_softmax(-1))).sum(-1)
    print("largest error", (ours - exact).abs().max(), "mean kl", divergence.mean())
    assert divergence.max() < 2e-3
    assert ours.argmax(-1).equal(exact.argmax(-1))


def test_other_models_are_refused(tiny, make_tiny):
    file = tiny.export("full", "safetensors")
    for dtype in (torch.bfloat16, torch.float16):
        Context(file, tiny.load(dtype=dtype), tiny.encode)
    tuned = copy.deepcopy(tiny.model)
    tuned.model.layers[1].self_attn.v_proj.weight *= 1.001
    stretched = tiny.load(rope_parameters={"rope_type": "default", "rope_theta": 5e5})
    for model, words in [
        (tuned, "other weights in model.layers.1.self_attn.v_proj"),
        (stretched, "other RoPE"),
        (make_tiny("qwen2").model, "further tensor"),
    ]:
        with pytest.raises(PortableError, match=words):
            Context(file, model, tiny.encode)


def prompt(length):
    return torch.arange(100, 100 + length)[None]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_new_model_object_reuses_the_prefix(tiny, sidecar, dtype):
    for length, cached in [(200, 0), (300, 192), (256, 192), (257, 256), (5, 0)]:
        model = tiny.load(dtype=dtype)
        prefixes = PrefixCache(model, Client(sidecar.address))
        options = GREEDY | {"output_logits": True, "return_dict_in_generate": True}
        ours = prefixes.generate(prompt(length), **options)
        prefixes.flush()
        assert prefixes.cached_tokens == cached
        exact = model.generate(prompt(length), **options)
        assert ours.logits[0].allclose(
            exact.logits[0], atol=1e-4 if dtype is torch.float32 else 0.1
        )


def test_beams_share_a_stored_prefix(tiny, sidecar):
    prefixes = PrefixCache(tiny.model, Client(sidecar.address))
    exact = tiny.model.generate(prompt(100), num_beams=3, **GREEDY)
    for cached in (0, 64):
        assert prefixes.generate(prompt(100), num_beams=3, **GREEDY).equal(exact)
        assert prefixes.cached_tokens == cached


def test_new_weights_at_the_same_path_or_another_salt_get_new_keys(tiny, sidecar, tmp_path):
    def cached(**options):
        model = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
        prefixes = PrefixCache(model, Client(sidecar.address), **options)
        prefixes.generate(prompt(100), **GREEDY)
        prefixes.flush()
        return prefixes.cached_tokens

    model = tiny.load()
    model.save_pretrained(tmp_path / "model")
    assert [cached(), cached(), cached(salt="other")] == [0, 64, 0]
    model.model.layers[0].mlp.up_proj.weight[77, 77] += 1
    model.save_pretrained(tmp_path / "model")
    assert [cached(), cached()] == [0, 64]


def test_without_a_sidecar_it_computes(tiny, tmp_path):
    prefixes = PrefixCache(tiny.model, Client(f"unix:{tmp_path}/none.sock"))
    assert prefixes.generate(prompt(100), **GREEDY).equal(
        tiny.model.generate(prompt(100), **GREEDY)
    )
    prefixes.flush()


def test_arguments_that_change_the_entries_are_refused(tiny):
    prefixes = PrefixCache(tiny.model, Client("unix:unused"))
    for name, value in [("position_ids", prompt(100)), ("prefill_chunk_size", 16)]:
        with pytest.raises(ValueError, match=name):
            prefixes.generate(prompt(100), **{name: value})


def test_sliding_windows_are_refused_by_name():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 8}
    config = AutoConfig.for_model("mistral", sliding_window=16, head_dim=4, **sizes)
    with pytest.raises(ValueError, match="SlidingWindow"):
        PrefixCache(AutoModelForCausalLM.from_config(config), Client("unix:unused"))
