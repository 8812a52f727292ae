"""Recognizes prompts that begin with a portable context. `request` is vLLM's Request."""

import logging
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from kvkeep.portable import Description
from kvkeep.vllm.messages import Plan, PortableLoad

_log = logging.getLogger("kvkeep")

_RUN_TOKENS = 16  # Placeholders repeat a run of so many ids.


def _packed(ids: Sequence[int]) -> bytes:
    return array("i", ids).tobytes()


class PortableScheduler:
    """A prompt with placeholders is served or failed, and never computed.

    Computed, they would give a wrong answer, and leave wrong KV in vLLM's own prefix cache.
    """

    def __init__(self, contexts: Sequence[Description], block_tokens: int, shares: bool) -> None:
        """vLLM `shares` pages between requests if its prefix cache is on."""
        self._contexts = [_packed(context.ids) for context in contexts]
        self._lengths = [len(context.ids) for context in contexts]
        run = min(_RUN_TOKENS, block_tokens)
        self._marks = [_packed(each.ids[:run]) for each in contexts if each.placeholders]
        self._block_tokens = block_tokens
        self._shares = shares
        self._offered: dict[str, tuple[int | None, int]] = {}
        self._loading: dict[str, int | None] = {}
        self._plan = Plan()

    def match(self, request: Any, local_tokens: int) -> int | None:
        prompt = _packed(request.prompt_token_ids or ())
        begun = [number for number, ids in enumerate(self._contexts) if prompt.startswith(ids)]
        context = max(begun, key=self._lengths.__getitem__, default=None)
        rest = prompt if context is None else prompt[len(self._contexts[context]) :]
        if cause := self._obstacle(request, context, rest):
            if not any(mark in prompt for mark in self._marks):
                return 0
            _log.warning("KVKeep: failing %s, which has placeholders %s", request.request_id, cause)
            # The one way to fail a request is a load that fails, and this would skip it.
            request.skip_reading_prefix_cache = False
            self._offered[request.request_id] = None, local_tokens
            return 1
        assert context is not None
        tokens = max(0, self._lengths[context] - local_tokens)
        if self._shares and tokens >= self._block_tokens and context in self._loading.values():
            return None
        self._offered[request.request_id] = context, local_tokens
        return tokens

    def _obstacle(self, request: Any, context: int | None, rest: bytes) -> str | None:
        if context is None or any(mark in rest for mark in self._marks):
            return "that are not one whole context at its start"
        if not rest:
            return "and no question after them"
        if request.lora_request or request.prompt_embeds is not None:
            return "and an adapter or embeddings"
        if request.skip_reading_prefix_cache:
            return "and asks for the prompt's own logits"
        return None

    def allocated(self, request: Any, pages: Sequence[int], external_tokens: int) -> None:
        if external_tokens:
            context, first_token = self._offered.pop(request.request_id)
            own_pages = list(pages[first_token // self._block_tokens :])
            load = PortableLoad(request.request_id, context, first_token, own_pages)
            self._plan.portable_loads.append(load)
            self._loading[request.request_id] = context

    def plan(self) -> Plan:
        self._offered.clear()
        plan, self._plan = self._plan, Plan()
        return plan

    def reported(self, loaded: Iterable[str]) -> None:
        for request_id in loaded:
            self._loading.pop(request_id, None)
