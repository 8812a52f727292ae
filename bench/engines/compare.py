"""Times `vllm serve` on the CPU with our connector, with LMCache's and with none.

    ./run test-engines    # installs them
    PYTHONPATH=python build/engines/vllm/bin/python -m bench.engines.compare

The servers take turns, and each figure is a median.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from bench.engines.vllm_server import ENVIRONMENT, VllmServer, connector, free_port
from bench.harness import KVKEEP, running, sidecar

PROMPT_TOKENS = 4000
CACHED_TOKENS = 3968  # The CPU back end's blocks have 128.
LMCACHE_MODES = ["lmcache_driven", "engine_driven"]


def start(side: str, folder: Path, stack: ExitStack) -> VllmServer:
    transfer = None
    if side == "kvkeep":
        sizes = ["--dram", "1GiB", "--disk", "4GiB"]
        store = stack.enter_context(sidecar(KVKEEP, folder / "store", *sizes))
        transfer = connector(address=store.address)
    elif side in LMCACHE_MODES:
        port = free_port()
        command: list[object] = [sys.executable, "-m", "lmcache.v1.multiprocess.server"]
        command += ["--host", "127.0.0.1", "--port", port, "--disable-observability"]
        command += ["--l1-size-gb", 1, "--no-l1-use-lazy", "--eviction-policy", "LRU"]
        command += ["--chunk-size", 128, "--supported-transfer-mode", side]
        command += ["--shm-name", folder.name] if side == "engine_driven" else []
        log = stack.enter_context((folder / f"{side}-store.log").open("w"))
        stack.enter_context(running(*command, env=os.environ | ENVIRONMENT, stdout=log, stderr=log))
        settings = {"host": "tcp://127.0.0.1", "port": port, "mp_transfer_mode": side}
        transfer = connector(**{f"lmcache.mp.{name}": value for name, value in settings.items()})
        transfer["kv_connector"] = "LMCacheMPConnector"
        transfer["kv_connector_module_path"] = "lmcache.integration.vllm.lmcache_mp_connector"
    server = VllmServer(folder / f"{side}.log", transfer)
    stack.callback(server.stop)
    return server


@contextmanager
def paused(server: VllmServer) -> Iterator[None]:
    """vLLM's processes spin for a while after a request, which would slow another server's turn."""
    processes = psutil.Process(server.process.pid).children(recursive=True)
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def random_prompt(tokens: int) -> list[int]:
    return random.choices(range(100, 40_000), k=tokens)


def hit_seconds(server: VllmServer, prompt: list[int]) -> float:
    time.sleep(0.05)
    answer = server.complete(prompt)
    if answer.cached_tokens != CACHED_TOKENS:
        sys.exit(f"{answer.cached_tokens} tokens were reused:\n{server.log.read_text()[-3000:]}")
    return answer.seconds


def loads(servers: dict[str, VllmServer], prompt: list[int], rounds: int) -> None:
    """A load's time is a stored hit's first token, less that of a hit in vLLM's own pages."""
    stored: dict[str, list[float]] = {side: [] for side in servers}
    own: dict[str, list[float]] = {side: [] for side in servers}
    for _ in range(rounds):
        for side, server in servers.items():
            server.forget()
            stored[side].append(hit_seconds(server, prompt))
            own[side].append(hit_seconds(server, prompt))
    for side in servers:
        first, floor = (statistics.median(each[side]) * 1e3 for each in (stored, own))
        print(f"{side}: first token {first:.1f} ms, {floor:.1f} from vLLM's own pages, ", end="")
        print(f"so a load takes {first - floor:.1f} ms")


def misses(plain: VllmServer, ours: VllmServer, rounds: int) -> None:
    """Short turns, since a shared machine drifts: a new prompt of 520 tokens, and 4 of answer."""
    ratios = []
    for number in range(rounds + 1):
        prompt, seconds = random_prompt(520), {}
        order = [plain, ours] if number % 2 else [ours, plain]
        for server, other in zip(order, order[::-1], strict=True):
            with paused(other):
                seconds[server] = server.complete(prompt, 4).seconds
        ratios.append(seconds[plain] / seconds[ours])
    low, middle, high = statistics.quantiles(ratios[1:])
    print(f"With no hits, throughput is {middle:.1%} of plain vLLM's", end="")
    print(f" (quartiles {low:.1%} and {high:.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--lmcache", nargs="*", choices=LMCACHE_MODES, default=LMCACHE_MODES)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plain = start("plain", folder, stack)
        servers = {side: start(side, folder, stack) for side in ["kvkeep", *arguments.lmcache]}
        ours, prompt = servers["kvkeep"], random_prompt(PROMPT_TOKENS)
        cold = {side: server.complete(prompt).seconds for side, server in servers.items()}["kvkeep"]
        ours.stop()
        ours.start()
        warm = hit_seconds(ours, prompt)
        print(f"First token {cold:.2f} s; after a restart {warm:.3f} s, {cold / warm:.0f}× sooner")
        loads(servers, prompt, arguments.rounds)
        misses(plain, ours, 6 * arguments.rounds)


if __name__ == "__main__":
    main()
