"""PyTorch pages in each of vLLM's layouts, on the CPU."""

from types import SimpleNamespace

import pytest
import torch
from vllm.v1.kv_cache_layout import KVCacheLayout

from bench.gpu.connector import round_trip
from kvkeep.engines.movers import HostMover
from kvkeep.engines.settings import Unsupported
from kvkeep.engines.tensors import StagedMover, mover_for, page_rows
from kvkeep.vllm.model import tiles_for


def layers_in(layout, dtype):
    """Three layers of six pages, as vLLM views one buffer."""
    order, shape = KVCacheLayout[layout].stride_order, (3, 6, 2, 16, 32)
    memory = torch.randn([shape[axis] for axis in order]).to(dtype)
    return list(memory.permute([order.index(axis) for axis in range(5)]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
@pytest.mark.parametrize("layout", ["LBHNC", "LBNHC", "BLHNC", "BLNHC"])
def test_the_host_and_staged_movers_read_each_other(sidecar, monkeypatch, layout, dtype):
    monkeypatch.setattr("kvkeep.engines.tensors._STAGED_BYTES", 6 << 10)
    layers, client = layers_in(layout, dtype), sidecar.client()
    before = torch.stack(layers).float()
    rows = [page_rows("layer", layer, 6) for layer in layers]
    host, staged = mover_for(client, rows, False), StagedMover(client, rows)
    assert isinstance(host, HostMover)
    keys = [bytes([number]) * 32 for number in range(1, 5)]
    staged.save(keys[:3], [0, 1, 2], bytes(32))
    assert host.load(keys[1:], [5, 4, 3]) == [True, True, False]
    assert staged.load(keys[::-1], [2, 1, 0, 3]) == [False, True, True, True]
    expected = before[:, [1, 2, 0, 0, 2, 1]]
    expected[:, 2] = 0
    assert torch.equal(torch.stack(layers).float(), expected)


@pytest.mark.parametrize("layout", ["LHBNC", "BHLNC"])
def test_scattered_pages_are_refused(layout):
    with pytest.raises(Unsupported, match="the layout of layers.0, with shape"):
        page_rows("layers.0", layers_in(layout, torch.bfloat16)[0], 6)


def test_a_block_beyond_the_sidecars_limit_is_refused(sidecar):
    rows = [torch.empty((1, 33 << 20), dtype=torch.uint8)] * 2
    with pytest.raises(Unsupported, match="put fewer tokens in a block"):
        mover_for(sidecar.client(), rows, False)


def test_the_gpu_checks_round_trip_tells_right_from_wrong(sidecar):
    rows = [page_rows("layer", layer, 6) for layer in layers_in("LBNHC", torch.bfloat16)]
    assert round_trip(StagedMover(sidecar.client(), rows), rows)[0]
    assert not round_trip(StagedMover(sidecar.client(), rows[1:]), rows)[0]


@pytest.mark.parametrize("layout", ["LBHNC", "LBNHC"])
@pytest.mark.parametrize("pages", [6, 3])
def test_a_gpu_pages_axes_are_declared_as_they_lie(layout, pages):
    layers = dict(zip("abc", layers_in(layout, torch.bfloat16), strict=True))
    backend = SimpleNamespace(get_name=lambda: "FLASH_ATTN")
    module = SimpleNamespace(get_attn_backend=lambda: backend, head_size=16, head_size_v=16)
    modules = SimpleNamespace(static_forward_context={"a": module})
    axes = tiles_for(SimpleNamespace(compilation_config=modules), layers, pages, "quant").axes
    block = torch.cat([page_rows("layer", layer, pages)[0] for layer in layers.values()])
    order = map(list(axes).index, ["layer", "page", "head", "token", "kv", "channel"])
    declared = block.view(torch.bfloat16).view(*axes.values()).permute(*order)
    assert torch.equal(declared.flatten(4), torch.stack([*layers.values()])[:, : 6 // pages])
