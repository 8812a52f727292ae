"""Asks the sidecar from a thread, so that a slow one never stalls the scheduler."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from kvkeep import Client, Hold
from kvkeep.vllm.keys import rank_keys

# A local sidecar answers well within this, and the request is then scheduled in the same step.
_GRACE_SECONDS = 0.005


class Lookup(NamedTuple):
    holds: Future[list[Hold]]  # One for each rank, up to the first that has nothing.
    expiry: float  # By time.monotonic().


class Lookups:
    def __init__(self, client: Client, ranks: Sequence[bytes], patience_seconds: float = 1) -> None:
        self._client = client
        self._ranks = ranks
        self._patience_seconds = patience_seconds
        self._thread = ThreadPoolExecutor(1, "kvkeep-lookup")
        self._unanswered: deque[Lookup] = deque()

    def start(self, keys: Sequence[bytes]) -> Lookup | None:
        """None while the sidecar is stuck on an earlier one."""
        while self._unanswered and self._unanswered[0].holds.done():
            self._unanswered.popleft()
        now = time.monotonic()
        if self._unanswered and now > self._unanswered[0].expiry:
            return None
        lookup = Lookup(self._thread.submit(self._hold, keys), now + self._patience_seconds)
        if not self._unanswered:
            wait([lookup.holds], _GRACE_SECONDS)
        self._unanswered.append(lookup)
        return lookup

    @staticmethod
    def blocks(lookup: Lookup) -> int | None:
        """The length of the prefix that is held for every rank, or None if it is too soon."""
        if lookup.holds.done():
            return min(hold.blocks for hold in lookup.holds.result())
        return 0 if time.monotonic() > lookup.expiry else None

    def release(self, lookup: Lookup) -> None:
        if not lookup.holds.done() or lookup.holds.result()[0].blocks:
            self._thread.submit(self._release, lookup)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._client.close()

    @staticmethod
    def _release(lookup: Lookup) -> None:
        for hold in lookup.holds.result():
            hold.release()

    def _hold(self, keys: Sequence[bytes]) -> list[Hold]:
        holds = []
        for rank in self._ranks:
            holds.append(self._client.hold(rank_keys(rank, keys)))
            if not (keys := keys[: holds[-1].blocks]):
                break
        return holds
