"""The part of vLLM's scheduler that a connector sees, over a model whose KV can be checked."""

import hashlib
import itertools
import time
from dataclasses import dataclass, field
from types import SimpleNamespace

from kvkeep import HostPages, Strided, root_key
from kvkeep.engines.movers import HostMover
from kvkeep.vllm.keys import Chains
from kvkeep.vllm.lookups import Lookups
from kvkeep.vllm.scheduler import CacheScheduler
from kvkeep.vllm.worker import CacheWorker

BLOCK = 16
LAYERS = 3
PAGE_BYTES = 64

_ids = itertools.count()


@dataclass
class Request:
    prompt_token_ids: list
    cache_salt: str | None = None
    lora_request: object = None
    mm_features: list = ()
    prompt_embeds: object = None
    resumable: bool = False
    skip_reading_prefix_cache: bool = False
    num_computed_tokens: int = 0
    num_preemptions: int = 0
    output: list = field(default_factory=list)
    request_id: str = field(default_factory=lambda: str(next(_ids)))
    pages: list = ()

    @property
    def all_token_ids(self):
        return [*self.prompt_token_ids, *self.output]

    @property
    def num_tokens(self):
        return len(self.all_token_ids)


class Pool:
    enable_caching = True

    def __init__(self, count):
        self.blocks = [SimpleNamespace(block_id=page, users=0) for page in range(count)]

    def touch(self, blocks):
        for block in blocks:
            block.users += 1

    def free_blocks(self, blocks):
        for block in blocks:
            assert block.users > 0
            block.users -= 1

    def free_pages(self):
        return [block.block_id for block in self.blocks if not block.users]


def kv_of(tokens, rank, layer):
    return hashlib.sha512(repr((tokens, rank, layer)).encode()).digest()


class ToyEngine:
    def __init__(self, sidecar, ranks=1, copies=1, pages=64, patience=600):
        self.pool = Pool(pages)
        self.ranks = [root_key({"rank": str(rank // copies)}) for rank in range(ranks)]
        self.memory = [[bytearray(pages * PAGE_BYTES) for _ in range(LAYERS)] for _ in self.ranks]
        self.movers = [
            HostMover(sidecar.client(600), HostPages(Strided(one, PAGE_BYTES) for one in each))
            for each in self.memory
        ]
        self.workers = [
            CacheWorker(mover, self.ranks[rank], rank % copies == 0, lambda: lambda: None)
            for rank, mover in enumerate(self.movers)
        ]
        lookups = Lookups(sidecar.client(600), self.ranks[::copies], patience)
        self.scheduler = CacheScheduler(lookups, Chains(b"model", BLOCK, 0, True), self.pool, ranks)
        self.requests = {}
        self.loading = {}
        self.saves = []

    def match(self, request, local_tokens=0):
        while (tokens := self.scheduler.match(request, local_tokens)) is None:
            time.sleep(0.001)
        return tokens

    def admit(self, request):
        """Gives it pages, and starts its load, if it has a hit."""
        tokens = self.match(request)
        request.pages = self.pool.free_pages()[: request.num_tokens // BLOCK + 2]
        self.pool.touch([self.pool.blocks[page] for page in request.pages])
        self.requests[request.request_id] = request
        self.scheduler.allocated(request, request.pages, tokens)
        request.num_computed_tokens = tokens
        if tokens:
            self.loading[request.request_id] = len(self.workers)
        return tokens

    def step(self, scheduled=()):
        scheduled = dict(scheduled)
        plan = self.scheduler.plan(scheduled, lambda name: self.requests[name].pages)
        plan.is_idle = not scheduled
        self.saves += plan.saves
        for name, tokens in scheduled.items():
            request = self.requests[name]
            first = request.num_computed_tokens // BLOCK
            request.num_computed_tokens += tokens
            for place, expected in self._pages_of(request, first):
                place[:] = expected
        loaded, saves = [], []
        for worker in self.workers:
            worker.start(plan)
            saves += worker.take_saves()
            for name, failed in worker.take_loads().items():
                request = self.requests[name]
                good = [request.pages.index(page) * BLOCK for page in failed]
                request.num_computed_tokens = min([request.num_computed_tokens, *good])
                self.loading[name] -= 1
                if not self.loading[name]:
                    del self.loading[name]
                    loaded.append(name)
        self.scheduler.reported(loaded, saves)

    def settle(self):
        while self.loading or self.scheduler.is_saving():
            self.step()

    def complete(self, request):
        """Gives the tokens that were loaded. Wrong KV fails the test."""
        while request.request_id in self.loading:
            self.step()
        loaded = request.num_computed_tokens
        assert all(place == expected for place, expected in self._pages_of(request, 0))
        if not loaded:
            assert self.match(request) == 0
        self.scheduler.allocated(request, request.pages, 0)
        self.step({request.request_id: request.num_tokens - loaded})
        return loaded

    def free(self, request):
        self.pool.free_blocks([self.pool.blocks[page] for page in request.pages])

    def finish(self, request):
        self.scheduler.finished(request)
        self.free(request)

    def run(self, tokens, **fields):
        request = Request(list(tokens), **fields)
        self.admit(request)
        loaded = self.complete(request)
        self.finish(request)
        self.settle()
        assert len(self.pool.free_pages()) == len(self.pool.blocks)
        return loaded

    def _pages_of(self, request, first):
        known = min(request.num_computed_tokens, request.num_tokens)
        for block in range(first, known // BLOCK):
            start = request.pages[block] * PAGE_BYTES
            tokens = request.all_token_ids[: (block + 1) * BLOCK]
            for rank, layers in zip(self.ranks, self.memory, strict=True):
                for number, layer in enumerate(layers):
                    yield memoryview(layer)[start : start + PAGE_BYTES], kv_of(tokens, rank, number)
