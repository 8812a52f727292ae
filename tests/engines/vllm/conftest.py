import os
from contextlib import contextmanager

import pytest

from bench.engines.vllm_server import ENVIRONMENT

# The scheduler then runs in the tests' process, which imports vLLM only once.
os.environ |= ENVIRONMENT | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}


@pytest.fixture
def small_engine():
    return {
        "enforce_eager": True,
        "max_model_len": 1024,
        "block_size": 32,
        "kv_cache_memory_bytes": 64 << 20,
        "gpu_memory_utilization": 0.1,
    }


@pytest.fixture
def engine(small_engine):
    from vllm import LLM
    from vllm.distributed import cleanup_dist_env_and_memory
    from vllm.distributed.kv_transfer import ensure_kv_transfer_shutdown

    @contextmanager
    def start(model, transfer, **arguments):
        try:
            started = LLM(str(model), kv_transfer_config=transfer, **small_engine | arguments)
            try:
                yield started
            finally:
                started.llm_engine.engine_core.shutdown()
        finally:
            ensure_kv_transfer_shutdown()
            cleanup_dist_env_and_memory()

    return start


@pytest.fixture
def model(tmp_path):
    from small_models import make_model

    return make_model(tmp_path / "model")
