import json
import os
import shutil
from pathlib import Path

import pytest
from harness import EXAMPLES, REAL_MODEL, TINY_CONFIG, Kvkeep, write_random_weights


def pytest_addoption(parser):
    parser.addoption("--kvkeep", default="build/kvkeep", help="the program to test")


@pytest.fixture(scope="session")
def make_kvkeep(request, tmp_path_factory):
    """Only the hub's cache is shared with the user."""
    program = Path(request.config.getoption("--kvkeep")).resolve()
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    environment = {
        "HF_HOME": str(user_cache / "huggingface"),
        **os.environ,
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
    }

    def make():
        data = tmp_path_factory.mktemp("data")
        return Kvkeep(program, environment | {"XDG_DATA_HOME": str(data)}, data / "kvkeep")

    return make


@pytest.fixture
def kvkeep(make_kvkeep):
    return make_kvkeep()


@pytest.fixture(scope="session")
def observatory(make_kvkeep):
    """A store to read, with the demo's context, made by the real model; and the report of that."""
    kvkeep = make_kvkeep()
    return kvkeep, kvkeep.json("compress", EXAMPLES, "--name", "observatory", "--model", REAL_MODEL)


@pytest.fixture(scope="session")
def tiny_original(observatory, tmp_path_factory):
    real_folder = Path(observatory[0].json("show", "observatory")["model_folder"])
    folder = tmp_path_factory.mktemp("tiny")
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copyfile(real_folder / name, folder / name)
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG))
    write_random_weights(folder, seed=1)
    return folder


@pytest.fixture
def tiny(tiny_original, tmp_path):
    """A model folder with random weights and the real tokenizer, which a test may change."""
    return Path(shutil.copytree(tiny_original, tmp_path / "model"))


@pytest.fixture
def docs(tmp_path):
    return Path(shutil.copytree(EXAMPLES, tmp_path / "docs"))


@pytest.fixture
def stored(kvkeep, tiny, docs):
    """The report of compressing `docs` with `tiny` under the name "docs"."""
    return kvkeep.json(
        "compress", docs, "--name", "docs", "--model", tiny, "--policy", "quant:k4v4"
    )
