"""Runs one rank's loads and saves beside the model."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from kvkeep.engines.movers import Mover
from kvkeep.vllm.keys import rank_keys
from kvkeep.vllm.messages import Load, Plan, Save

_log = logging.getLogger("kvkeep")

# With no forward pass to run, waiting beats spinning, which would take the interpreter's lock from
# the copies. A request that arrives meanwhile is late by this much.
_IDLE_SECONDS = 0.005

# Marks the device's work so far, and gives a function with which any thread can wait for it.
Fence = Callable[[], Callable[[], None]]


def _run_as_batch() -> None:
    """Linux then lets this thread, when it wakes, no longer take the core from the model's."""
    with suppress(OSError):  # Some sandboxes forbid it, and saves work without it.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class CacheWorker:
    """A fault in a transfer is a miss. Loads never queue behind saves."""

    def __init__(self, mover: Mover, rank: bytes, saves: bool, fence: Fence) -> None:
        """Of ranks that hold the same KV, one `saves`."""
        self._mover = mover
        self._rank = rank
        self._does_save = saves
        self._fence = fence
        self._loader = ThreadPoolExecutor(1, "kvkeep-load")
        self._saver = ThreadPoolExecutor(1, "kvkeep-save", _run_as_batch)
        self._loads: dict[str, Future[list[int]]] = {}
        self._saves: dict[int, Future[None]] = {}

    def start(self, plan: Plan) -> None:
        """Call it once the step's forward pass has been launched."""
        if plan.loads or plan.saves:
            await_device = self._fence()
            for load in plan.loads:
                self._loads[load.request_id] = self._loader.submit(self._load, load, await_device)
            for save in plan.saves:
                self._saves[save.number] = self._saver.submit(self._save, save, await_device)
        if plan.is_idle:
            running: list[Future[Any]] = [*self._loads.values()] or [*self._saves.values()]
            wait(running, _IDLE_SECONDS, FIRST_COMPLETED)

    def take_loads(self) -> dict[str, list[int]]:
        """The requests whose loads have ended, each with the pages that failed."""
        ended = [request_id for request_id, load in self._loads.items() if load.done()]
        return {request_id: self._loads.pop(request_id).result() for request_id in ended}

    def take_saves(self) -> list[int]:
        ended = [number for number, save in self._saves.items() if save.done()]
        for number in ended:
            del self._saves[number]
        return ended

    def close(self) -> None:
        """Completes the saves, so that the next start finds them."""
        self._loader.shutdown(cancel_futures=True)
        self._saver.shutdown()

    def _load(self, load: Load, await_device: Callable[[], None]) -> list[int]:
        try:
            await_device()
            found = self._mover.load(rank_keys(self._rank, load.keys), load.pages)
        except Exception:
            _log.exception("KVKeep: a load failed, so its tokens are computed")
            return load.pages
        return [page for page, good in zip(load.pages, found, strict=True) if not good]

    def _save(self, save: Save, await_device: Callable[[], None]) -> None:
        if not self._does_save:
            return
        try:
            await_device()
            parent, *keys = rank_keys(self._rank, [save.parent, *save.keys])
            self._mover.save(keys, save.pages, parent)
        except Exception:
            _log.exception("KVKeep: a save failed")
