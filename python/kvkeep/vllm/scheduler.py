"""Decides what to load and what to save. `request` is always vLLM's Request."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kvkeep.vllm.keys import Chain, Chains
from kvkeep.vllm.lookups import Lookup, Lookups
from kvkeep.vllm.messages import Load, Plan, Save


@dataclass
class _Progress:
    """Of a request, since it arrived or was last preempted. Counts are of blocks."""

    request: Any
    preemptions: int
    chain: Chain | None
    lookup: Lookup | None = None  # Until its answer is used, so a failed load is never repeated.
    stored: int = 0  # Those that need no saving.
    offered: range = range(0)


class CacheScheduler:
    """Saves run beside later steps, so their pages are pinned in `pool`, vLLM's BlockPool."""

    def __init__(self, lookups: Lookups, chains: Chains, pool: Any, workers: int) -> None:
        self._lookups = lookups
        self._chains = chains
        self._pool = pool
        self._block_tokens = chains.block_tokens
        self._workers = workers
        self._progress: dict[str, _Progress] = {}
        self._plan = Plan()
        self._loading: dict[str, bytes] = {}  # Each load's first key, by its request.
        self._saves: dict[int, Save] = {}
        self._saving: set[bytes] = set()
        self._reports: Counter[int] = Counter()
        self._numbers = itertools.count()

    def match(self, request: Any, local_tokens: int) -> int | None:
        """How many tokens can be loaded after vLLM's own hit. None means: ask again."""
        progress = self._progress_of(request)
        if progress.lookup is None or progress.chain is None:
            return 0
        if (held := self._lookups.blocks(progress.lookup)) is None:
            return None
        progress.stored = held
        # The last token must be computed, for its logits.
        end = min(held, (request.num_tokens - 1) // self._block_tokens)
        first = local_tokens // self._block_tokens
        progress.offered = range(first, end)
        # Once another request has loaded the same blocks, vLLM shares its pages.
        shares = first < end and self._pool.enable_caching
        if shares and progress.chain.keys(first, first + 1)[0] in self._loading.values():
            return None
        return len(progress.offered) * self._block_tokens

    def allocated(self, request: Any, pages: Sequence[int], external_tokens: int) -> None:
        if (progress := self._progress.get(request.request_id)) is None or progress.chain is None:
            return
        if not external_tokens:
            self._release(progress)
            return
        first, end = progress.offered.start, progress.offered.stop
        load = Load(request.request_id, progress.chain.keys(first, end), list(pages[first:end]))
        self._plan.loads.append(load)
        self._loading[request.request_id] = load.keys[0]

    def plan(self, scheduled: Mapping[str, int], pages_of: Callable[[str], Sequence[int]]) -> Plan:
        """`scheduled` has the tokens that this step computes for each request."""
        for request_id, tokens in scheduled.items():
            if (progress := self._progress.get(request_id)) and progress.chain:
                request = progress.request
                # Beyond num_tokens lie guesses of speculative decoding, and tokens not yet known.
                known = min(request.num_computed_tokens + tokens, request.num_tokens)
                if (end := known // self._block_tokens) > progress.stored:
                    self._save(progress, progress.chain, end, pages_of(request_id))
        plan, self._plan = self._plan, Plan()
        return plan

    def reported(self, loaded: Iterable[str], saves: Iterable[int]) -> None:
        """`loaded` have ended on all workers, well or not. `saves` repeat for each worker."""
        for request_id in loaded:
            self._loading.pop(request_id, None)
            if progress := self._progress.get(request_id):
                self._release(progress)
                # vLLM has cut the count back to the first block that failed, if one did.
                good = progress.request.num_computed_tokens // self._block_tokens
                if good < progress.offered.stop:
                    progress.stored = good
        for number in saves:
            self._reports[number] += 1
            if self._reports[number] == self._workers:
                del self._reports[number]
                save = self._saves.pop(number)
                self._saving.difference_update(save.keys)
                self._pool.free_blocks([self._pool.blocks[page] for page in reversed(save.pages)])

    def finished(self, request: Any) -> None:
        if progress := self._progress.pop(request.request_id, None):
            self._release(progress)

    def is_saving(self) -> bool:
        return bool(self._saves)

    def forget_weights(self) -> None:
        """They may have changed in memory, so what is stored from now on has keys of its own."""
        self._chains.forget_weights()
        for progress in list(self._progress.values()):
            self.finished(progress.request)

    def close(self) -> None:
        self._lookups.close()

    def _progress_of(self, request: Any) -> _Progress:
        progress = self._progress.get(request.request_id)
        if progress is None or progress.preemptions != request.num_preemptions:
            chain = self._chains.of(request)
            progress = _Progress(request, request.num_preemptions, chain)
            if chain and (keys := chain.keys(0, request.num_tokens // self._block_tokens)):
                progress.lookup = self._lookups.start(keys)
            self._progress[request.request_id] = progress
        return progress

    def _release(self, progress: _Progress) -> None:
        if progress.lookup:
            self._lookups.release(progress.lookup)
            progress.lookup = None

    def _save(self, progress: _Progress, chain: Chain, end: int, pages: Sequence[int]) -> None:
        # A sidecar that is slow or stuck must leave the engine pages to work with.
        end = min(end, progress.stored + len(self._pool.blocks) // 2 - len(self._saving))
        if end <= progress.stored:
            return
        parent, *keys = chain.keys(progress.stored - 1, end)
        progress.stored = end
        for key in itertools.takewhile(self._saving.__contains__, keys[:]):
            parent = key
            del keys[0]
        if keys:
            save = Save(next(self._numbers), parent, keys, list(pages[end - len(keys) : end]))
            self._pool.touch([self._pool.blocks[page] for page in save.pages])
            self._saves[save.number] = save
            self._saving.update(keys)
            self._plan.saves.append(save)
