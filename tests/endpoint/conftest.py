from functools import partial

import pytest
from cli.conftest import *  # noqa: F403 (its option, its models and its stores)
from harness import edit_json
from running import running, user


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def serve(kvkeep):
    """with serve(*flags) as server"""
    return partial(running, kvkeep)


@pytest.fixture
def endless(kvkeep, tiny, docs):
    """A request that would take minutes: random weights never stop by themselves."""
    edit_json(tiny / "config.json", max_position_embeddings=1 << 18)
    kvkeep.run("compress", docs, "--name", "docs", "--model", tiny, "--policy", "full")
    return {"model": "docs", "messages": [user("Why?")], "max_tokens": 250_000}
