"""Small random models, and vLLM in the tests' own process."""

import random

import torch
import transformers
from vllm import SamplingParams

BLOCK = 32
PROMPT = random.Random(0).choices(range(256), k=5 * BLOCK + 3)
SHAPE = {
    "vocab_size": 256,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.2,  # Large, so that the output depends on every block.
}
IDS_ONLY = {"skip_tokenizer_init": True, "dtype": "float32"}


def make_model(folder, seed=0, family="Llama", **shape):
    torch.manual_seed(seed)
    config = getattr(transformers, f"{family}Config")(**SHAPE | shape)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def scheduler_of(llm):
    return llm.llm_engine.engine_core.engine_core.scheduler


def run_all(llm, prompts, tokens=8, **more):
    """Each prompt's new ids and reused tokens. Afterwards only the sidecar has its blocks."""
    sampling = SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True)
    inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
    results = llm.generate(inputs, sampling, use_tqdm=False, **more)
    while scheduler_of(llm).has_requests():
        llm.llm_engine.step()
    assert llm.reset_prefix_cache()
    return [(list(each.outputs[0].token_ids), each.num_cached_tokens) for each in results]


def run(llm, **more):
    return run_all(llm, [PROMPT], **more)[0]
