"""The back end, built by SGLang's factory, over SGLang's host pools, and in the whole engine."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from huggingface_hub import snapshot_download
from servers import ROOT, eventually
from sglang.srt.managers.scheduler_components.weight_updater import SchedulerWeightUpdaterManager
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig, HiCacheStorageExtraInfo
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost
from sglang.srt.mem_cache.storage import StorageBackendFactory
from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater
from sglang.srt.runtime_context import get_context

from kvkeep.engines.settings import Unsupported

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGE = 16
KEYS = ["a" * 64, "b" * 64, "c" * 64]
LAYOUTS = ["layer_first", "page_first", "page_first_direct", "page_head"]


def settings_for(sidecar, **ours):
    return {
        "backend_name": "kvkeep",
        "module_path": "kvkeep.sglang",
        "class_name": "KVKeepStorage",
        "interface_v1": 1,
        "hicache_storage_pass_prefix_keys": True,
        "kvkeep": {"address": sidecar.address} | ours,
    }


@pytest.fixture(autouse=True)
def weights(tmp_path, monkeypatch):
    path = tmp_path / "model" / "model.safetensors"
    path.parent.mkdir()
    path.write_bytes(b"weights")
    monkeypatch.setattr("kvkeep.sglang._weight_updates._seen", 0)
    # As if the engine's process had started after they were written.
    monkeypatch.setattr("psutil.Process.create_time", lambda _: 2**33)
    with get_context().override_server_args(model_path=str(path.parent)):
        yield path


def host_pool(layout="page_first", is_mla=False, dtype=torch.bfloat16):
    shape = (
        {"kv_lora_rank": 64, "qk_rope_head_dim": 16} if is_mla else {"head_num": 2, "head_dim": 64}
    )
    device = (MLATokenToKVPool if is_mla else MHATokenToKVPool)(
        8 * PAGE, PAGE, dtype, layer_num=3, device="cpu", enable_memory_saver=False, **shape
    )
    pool = (MLATokenToKVPoolHost if is_mla else MHATokenToKVPoolHost)(
        device.get_device_pool_infos()[0].buffer_info,
        *(2, 0, PAGE, layout),
        pin_memory=False,
        device_capacity_tokens=8 * PAGE,
        start_layer=0,
        end_layer=3,
        **({"target_layer_num": 3} if is_mla else {}),
    )
    pool.kv_buffer.copy_(torch.randn(pool.kv_buffer.shape))
    return pool


def backend(settings, pool, rank=0, ranks=1):
    is_mla = isinstance(pool, MLATokenToKVPoolHost)
    config = HiCacheStorageConfig(
        *(rank, ranks, 0, 1, 0, 1, is_mla, False, pool.layout == "page_first", "name"),
        extra_config=settings,
    )
    made = StorageBackendFactory.create_backend("dynamic", config, pool)
    made.register_mem_pool_host(pool)
    made.register_mem_host_pool_v2(pool, "kv")
    return made


def indices(*pages):
    return torch.cat([torch.arange(page * PAGE, (page + 1) * PAGE) for page in pages])


def contents(pool, *pages):
    return torch.stack([pool.get_data_page(page * PAGE) for page in pages])


def filled(settings, pool, **place):
    made = backend(settings, pool, **place)
    assert made.batch_set_v1(KEYS, indices(4, 0, 2)) == [True] * 3
    return made


@pytest.mark.parametrize(
    ("layout", "is_mla"),
    [(layout, False) for layout in LAYOUTS] + [(each, True) for each in LAYOUTS[:3]],
)
def test_pages_arrive_in_another_engines_pool(sidecar, layout, is_mla):
    source, target = host_pool(layout, is_mla), host_pool(layout, is_mla)
    writer, reader = (backend(settings_for(sidecar), pool) for pool in (source, target))
    assert writer.batch_set_v1(KEYS[:2], indices(4, 0)) == [True, True]
    later = HiCacheStorageExtraInfo(prefix_keys=KEYS[:1])
    assert writer.batch_set_v1(KEYS[1:], indices(0, 2), later) == [True, True]
    untouched = contents(target, 0, 2, 4, 6)
    assert reader.batch_exists([*KEYS, "d"]) == 3 and sidecar.stat("leases") == 1
    assert reader.batch_get_v1([*KEYS, "d"], indices(1, 5, 3, 7)) == [True, True, True, False]
    assert sidecar.stat("leases") == 0
    assert torch.equal(contents(target, 1, 5, 3), contents(source, 4, 0, 2))
    assert torch.equal(contents(target, 0, 2, 4, 6), untouched)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lossy_pages_are_declared_as_they_lie(sidecar, layout):
    """Only if layers and heads are told apart do the quiet ones survive beside the loud."""
    source, target = host_pool(layout), host_pool(layout)
    layer_axis, head_axis = {"layer_first": (1, 3), "page_first": (2, 3)}.get(
        layout, (4, 2) if layout == "page_head" else (2, 4)
    )
    loudness = torch.ones(source.kv_buffer.shape)
    for axis in 0, layer_axis, head_axis:
        loudness.select(axis, 1).mul_(30)
    source.kv_buffer.mul_(loudness)
    settings = settings_for(sidecar, policy="quant:k4v4")
    filled(settings, source)
    assert backend(settings_for(sidecar), target).batch_exists(KEYS) == 0
    target.kv_buffer.copy_(source.kv_buffer)
    assert backend(settings, target).batch_get_v1(KEYS, indices(4, 0, 2)) == [True] * 3
    assert 0 < ((target.kv_buffer - source.kv_buffer) / loudness).abs().max() < 0.8


def test_the_plain_getters_and_setters(sidecar):
    pool = host_pool("layer_first")
    filled(settings_for(sidecar), pool)
    plain = backend(settings_for(sidecar) | {"interface_v1": 0}, pool)
    assert not plain.exists(KEYS[0]), "flat pages have another order of bytes"
    assert plain.set(KEYS[0], pool.get_data_page(0)) and plain.exists(KEYS[0])
    assert torch.equal(plain.get(KEYS[0], pool.get_dummy_flat_data_page()), pool.get_data_page(0))
    assert plain.get(KEYS[1], pool.get_dummy_flat_data_page()) is None


def test_keys_cover_the_weights_layout_type_and_rank(sidecar, weights):
    def hits(pool=None, **place):
        return backend(settings_for(sidecar), pool or host_pool(), **place).batch_exists(KEYS)

    filled(settings_for(sidecar), host_pool(), ranks=2)
    assert [hits(ranks=2), hits(rank=1, ranks=2), hits()] == [3, 0, 0]
    assert hits(host_pool("layer_first"), ranks=2) == 0
    assert hits(host_pool(dtype=torch.float16), ranks=2) == 0
    filled(settings_for(sidecar), host_pool(is_mla=True), ranks=2)
    assert hits(host_pool(is_mla=True), rank=1, ranks=2) == 3, "one rank writes for all"
    weights.write_bytes(b"weightt")
    assert hits(ranks=2) == 0


@pytest.mark.parametrize("how", ["update", "unversioned", "session", "clear"])
def test_weights_that_change_in_memory_get_new_keys(sidecar, weights, how):
    made = filled(settings_for(sidecar), host_pool())
    if how == "update":
        get_context().override("test", model_path=str(weights.parent))
    elif how == "unversioned":
        SchedulerWeightUpdaterManager.record_weight_version_after_update(MagicMock(), None)
    elif how == "session":
        updater = MagicMock(device="cpu", get_model=torch.nn.Module)
        assert WeightUpdater.end_weight_update(updater, run_post_load=False) is None
    else:
        made.clear()
    assert made.batch_exists(KEYS) == 0 and made.requires_rank_local_backup


def test_faults_are_misses(sidecar):
    made = filled(settings_for(sidecar), host_pool())
    assert made.batch_get_v1(KEYS, torch.arange(5)) == [False] * 3
    sidecar.stop()
    assert made.batch_exists(KEYS) == 0
    assert made.batch_get_v1(KEYS, indices(0, 1, 2)) == [False] * 3
    assert made.batch_set_v1(KEYS, indices(0, 1, 2)) == [False] * 3
    sidecar.start()
    assert eventually(lambda: made.batch_exists(KEYS) == 3)


def test_hybrid_models_and_other_pools_are_refused_by_name(sidecar):
    made = backend(settings_for(sidecar), host_pool())
    with pytest.raises(Unsupported, match="hybrid .* mamba"):
        made.register_mem_host_pool_v2(object(), "mamba")
    with pytest.raises(Unsupported, match="SimpleNamespace"):
        made.register_mem_pool_host(SimpleNamespace())


def test_the_whole_engine_reuses_a_prompt_after_a_restart(sidecar):
    arguments = {
        "model_path": snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]),
        "device": "cpu",
        "attention_backend": "torch_native",
        "disable_overlap_schedule": True,
        "max_total_tokens": 2048,
        "page_size": 64,
        "enable_hierarchical_cache": True,
        "hicache_ratio": 2,
        "hicache_mem_layout": "page_first",
        "hicache_storage_prefetch_policy": "wait_complete",
        "hicache_storage_backend": "dynamic",
        "hicache_storage_backend_extra_config": json.dumps(settings_for(sidecar)),
    }
    filler = (ROOT / "LICENSE").read_text()[:3000]
    prompt = f"The password is purple walrus eating lemons.\n{filler}\nThe password is"
    script = Path(__file__).with_name("engine_without_cuda.py")
    loopback = {"SGLANG_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

    def answer():
        command = [sys.executable, script, json.dumps(arguments), prompt]
        output = subprocess.check_output(command, env=os.environ | loopback, text=True)
        return json.loads(output.splitlines()[-1])

    cold, warm = answer(), answer()
    assert cold["cached_tokens"] == 0 and cold["ids"] == warm["ids"]
    assert warm["cached_tokens_details"]["storage"] == warm["prompt_tokens"] // 64 * 64 > 512
