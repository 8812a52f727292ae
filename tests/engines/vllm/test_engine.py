"""vLLM in this process, on small random models: what is reused, and what is refused."""

import json
import random

import pytest
import torch
from safetensors.torch import save_file
from small_models import BLOCK, IDS_ONLY, make_model, run, run_all, scheduler_of
from vllm.lora.request import LoRARequest

from bench.engines.vllm_server import connector
from kvkeep.engines.settings import Unsupported
from kvkeep.vllm.keys import rank_keys


def test_new_weights_at_the_same_path_get_new_keys(engine, sidecar, tmp_path):
    results = []
    for seed in 0, 1, 0:
        model = make_model(tmp_path / "model", seed)
        with engine(model, connector(address=sidecar.address), **IDS_ONLY) as llm:
            results.append(run(llm))
    assert [reused for _, reused in results] == [0, 0, 5 * BLOCK]
    assert results[0][0] == results[2][0] != results[1][0]


def test_other_settings_get_other_keys(engine, sidecar, model):
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}
    reused = []
    for change in {}, {"hf_overrides": rope}, {"dtype": "bfloat16"}, {"max_model_len": 512}:
        with engine(model, connector(address=sidecar.address), **IDS_ONLY | change) as llm:
            reused.append(run(llm)[1])
    assert reused == [0, 0, 0, 5 * BLOCK]


def test_adapters_are_known_by_their_contents(engine, sidecar, model, tmp_path):
    def adapter(number, seed, place):
        torch.manual_seed(seed)
        folder, name = tmp_path / place, "base_model.model.model.layers.0.self_attn.v_proj"
        folder.mkdir(exist_ok=True)
        shapes = {"A": (8, 256), "B": (128, 8)}
        tensors = {f"{name}.lora_{half}.weight": torch.randn(shapes[half]) for half in shapes}
        save_file(tensors, folder / "adapter_model.safetensors")
        settings = {"r": 8, "lora_alpha": 8, "target_modules": ["v_proj"]}
        (folder / "adapter_config.json").write_text(json.dumps(settings))
        return LoRARequest(f"adapter{number}", number, str(folder))

    arguments = IDS_ONLY | {"dtype": "bfloat16", "enable_lora": True}
    older = [adapter(1, 0, "a"), adapter(2, 1, "b"), adapter(3, 0, "c")]
    with engine(model, connector(address=sidecar.address), **arguments) as llm:
        results = [run(llm, lora_request=each) for each in [None, *older]]
        assert [reused for _, reused in results] == [0, 0, 0, 5 * BLOCK]
        plain, first, second, copy = (tuple(ids) for ids, _ in results)
        assert len({plain, first, second}) == 3 and copy == first

        # Files that are newer than the engine serve their own id alone, whatever they hold.
        for number, seed, ids in (4, 0, first), (5, 1, second), (6, 0, first):
            newer = adapter(number, seed, "d")
            assert run(llm, lora_request=newer) == ([*ids], 0)
            assert run(llm, lora_request=newer) == ([*ids], 5 * BLOCK)


def test_preempted_requests_answer_alike(engine, sidecar, model):
    prompts = [random.Random(seed).choices(range(256), k=70) for seed in range(6)]
    with engine(model, None, **IDS_ONLY) as llm:
        expected = [ids for ids, _ in run_all(llm, prompts, 100)]
    cramped = IDS_ONLY | {"num_gpu_blocks_override": 16, "max_model_len": 256}
    with engine(model, connector(address=sidecar.address), **cramped) as llm:
        assert [ids for ids, _ in run_all(llm, prompts, 100)] == expected
        assert sidecar.stat("lookup_hits") > 0
        assert run_all(llm, prompts, 100) == [(ids, 2 * BLOCK) for ids in expected]


def test_with_two_ranks_one_ranks_missing_block_is_a_miss(engine, sidecar, model, monkeypatch):
    transfer = connector(address=sidecar.address)
    with engine(model, transfer, tensor_parallel_size=2, **IDS_ONLY) as llm:
        ours = scheduler_of(llm).connector._scheduler
        keys, start = [], ours._lookups.start
        monkeypatch.setattr(ours._lookups, "start", lambda each: keys.extend(each) or start(each))
        ids, _ = run(llm)
        assert run(llm) == (ids, 5 * BLOCK)
        assert len(ours._lookups._ranks) == 2
        third = rank_keys(ours._lookups._ranks[-1], keys[2:3])

        assert sidecar.client().delete(third) == 1
        assert run(llm) == (ids, 2 * BLOCK)
        assert run(llm) == (ids, 5 * BLOCK)

        # Now it goes between the look-up and the load.
        allocated, deleted = ours.allocated, []

        def delete_then(request, pages, tokens):
            deleted.append(tokens and sidecar.client().delete(third))
            allocated(request, pages, tokens)

        monkeypatch.setattr(ours, "allocated", delete_then)
        assert run(llm)[0] == ids
        assert deleted == [1, 0] and sidecar.client().lookup(third) == 1


@pytest.mark.parametrize(
    ("family", "shape", "message"),
    [
        ("Gemma2", {"sliding_window": 64}, "hybrid .* Gemma2ForCausalLM has Full.* and Sliding"),
        ("Mistral", {"sliding_window": 64}, "MistralForCausalLM has .*SlidingWindowSpec"),
    ],
)
def test_other_attention_is_refused_by_name(engine, sidecar, tmp_path, family, shape, message):
    model = make_model(tmp_path / "model", family=family, **shape)
    transfer = connector(address=sidecar.address)
    with pytest.raises(Unsupported, match=message), engine(model, transfer, **IDS_ONLY):
        pass


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kv_load_failure_policy": "fail"}, 'must be "recompute"'),
        ({"kv_connector_extra_config": {"contexts": []}}, "need KVKeepPortableConnector"),
        ({"kv_connector": "KVKeepPortableConnector"}, "placeholders as text"),
    ],
)
def test_unsafe_settings_are_refused(engine, sidecar, model, change, message):
    transfer = connector(address=sidecar.address) | change
    with pytest.raises(Unsupported, match=message), engine(model, transfer, **IDS_ONLY):
        pass
