"""Blocks that the sidecar keeps as quantized tiles."""

import csv
import json
import subprocess
import sys

import pytest
import torch
from servers import ROOT
from small_models import BLOCK, IDS_ONLY, run

from bench.engines.vllm_server import connector
from kvkeep.engines.settings import Unsupported
from kvkeep.engines.tensors import page_rows
from kvkeep.vllm.model import tiles_for

HALF = IDS_ONLY | {"dtype": "bfloat16"}


def test_the_cpu_pages_axes_are_declared_as_vllm_writes_them(engine, model):
    with engine(model, None, **HALF) as llm:
        config = llm.llm_engine.vllm_config
        name, module = next(iter(config.compilation_config.static_forward_context.items()))
        pages = module.kv_cache
        keys, values = torch.randn(2, BLOCK, 2, 64).bfloat16()
        module.impl.do_kv_cache_update(module, keys, values, pages, torch.arange(BLOCK))
        tiles = tiles_for(config, {name: pages}, len(pages), "quant:k4v4")
        assert [*tiles.axes] == ["layer", "page", "head", "kv", "token", "channel"]
        page = page_rows(name, pages, len(pages))[0].view(torch.bfloat16).view(2, 2, BLOCK, 64)
        assert tiles.transposed_keys
        assert torch.equal(page[:, 0].reshape(2, 64, BLOCK), keys.permute(1, 2, 0))
        assert torch.equal(page[:, 1], values.transpose(0, 1))


def test_lossy_and_exact_blocks_never_meet(engine, sidecar, model):
    sizes = []
    for policy in "full", "quant:k4v4":
        with engine(model, connector(address=sidecar.address, policy=policy), **HALF) as llm:
            assert [run(llm)[1], run(llm)[1]] == [0, 5 * BLOCK]
        sizes.append(sidecar.stat("dram_used_bytes") - sum(sizes))
    assert sizes[1] < sizes[0] / 2


@pytest.mark.parametrize(
    ("policy", "dtype", "message"),
    [("snapkv:keep=0.5", "bfloat16", "snapkv"), ("quant:k4v4", "float32", "float32")],
)
def test_what_tiles_cannot_hold_is_refused(engine, sidecar, model, policy, dtype, message):
    transfer, arguments = connector(address=sidecar.address, policy=policy), HALF | {"dtype": dtype}
    with pytest.raises(Unsupported, match=message), engine(model, transfer, **arguments):
        pass


def test_the_replay_example_gives_certify_its_scores(
    sidecar, kvkeep_program, small_engine, tmp_path
):
    lines = (ROOT / "examples/certification/questions.csv").read_text().splitlines()
    questions, scores = tmp_path / "questions.csv", tmp_path / "scores.csv"
    questions.write_text("\n".join(lines[::8]))
    example = [ROOT / "examples/vllm/replay.py", ROOT / "examples/observatory", questions, scores]
    options = ["--policy", "quant:k8v8", "--address", sidecar.address]
    options += ["--engine", json.dumps(small_engine)]
    subprocess.run([sys.executable, *example, *options], check=True)
    rows = list(csv.DictReader(scores.read_text().splitlines()))
    exact, lossy = (sum(int(row[name]) for row in rows) for name in ("full", "quant:k8v8"))
    assert exact > len(rows) / 3 and lossy >= exact - 1
    certify = ["certify", "--scores", scores, "--risk", "0.5", "--out", tmp_path / "out", "--json"]
    verdict = json.loads(subprocess.check_output([kvkeep_program, *certify]))
    assert [each["policy"] for each in verdict["policies"]] == ["quant:k8v8"]
