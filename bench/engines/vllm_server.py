"""`vllm serve` on the CPU and on loopback, for the benchmark and the tests."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from bench.harness import MODEL

ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCH_COMPILE_DISABLE": "1",  # Eager mode still compiles a few helpers.
    "VLLM_NO_USAGE_STATS": "1",
    "LMCACHE_TRACK_USAGE": "false",
    "DO_NOT_TRACK": "1",
    "VLLM_SERVER_DEV_MODE": "1",  # For /reset_prefix_cache.
}

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def connector(**settings: Any) -> dict[str, Any]:
    return {
        "kv_connector": "KVKeepConnector",
        "kv_connector_module_path": "kvkeep.vllm.connector",
        "kv_role": "kv_both",
        "kv_load_failure_policy": "recompute",
        "kv_connector_extra_config": settings,
    }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as held:
        return int(held.getsockname()[1])


class Answer(NamedTuple):
    ids: list[int]
    cached_tokens: int  # By vLLM's own count.
    seconds: float


class VllmServer:
    def __init__(
        self,
        log: Path,
        transfer: Mapping[str, Any] | None,
        flags: Sequence[object] = (),
    ) -> None:
        port = free_port()
        self.log = log
        self._url = f"http://127.0.0.1:{port}"
        # What `vllm serve` runs. That command fails in vllm-cpu, whose package has another name.
        self._command: list[object] = [
            *(sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"),
            *("--model", MODEL, "--enforce-eager"),
            *("--host", "127.0.0.1", "--port", port, "--served-model-name", "model"),
            *("--max-model-len", 4608, "--kv-cache-memory-bytes", 512 << 20),
            *("--gpu-memory-utilization", 0.1, "--enable-prompt-tokens-details", *flags),
            *(("--kv-transfer-config", json.dumps(transfer)) if transfer else ()),
        ]
        self.start()

    def start(self) -> None:
        with self.log.open("a") as output:
            self.process = subprocess.Popen(
                list(map(str, self._command)),
                env=os.environ | ENVIRONMENT,
                stdout=output,
                stderr=output,
            )
        while self.process.poll() is None:
            with suppress(OSError):
                self.call("/health")
                return
            time.sleep(0.2)
        raise RuntimeError(f"vLLM did not start:\n{self.log.read_text()[-6000:]}")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def call(self, path: str, body: Mapping[str, Any] | None = None) -> str:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        with _opener.open(urllib.request.Request(self._url + path, data, headers)) as response:
            return str(response.read().decode())

    def complete(self, prompt: Sequence[Any], tokens: int = 1, **more: Any) -> Answer:
        """Greedily, of one prompt's ids or of several's."""
        body = {"model": "model", "prompt": list(prompt), "max_tokens": tokens, "temperature": 0}
        body |= {"ignore_eos": True, "return_token_ids": True} | more
        start = time.perf_counter()
        reply = json.loads(self.call("/v1/completions", body))
        seconds = time.perf_counter() - start
        cached = (reply["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)
        return Answer(reply["choices"][0]["token_ids"], cached, seconds)

    def forget(self) -> None:
        """Empties vLLM's own prefix cache, which it can't do while pages are being saved."""
        while not json.loads(self.call("/reset_prefix_cache", {}))["success"]:
            time.sleep(0.01)

    def counter(self, name: str) -> float:
        lines = self.call("/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"vllm:{name}{{"))
