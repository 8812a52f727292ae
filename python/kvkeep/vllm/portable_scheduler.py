"""Recognizes prompts that begin with a portable context. `request` is vLLM's Request."""

import logging
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from kvkeep.portable import Description
from kvkeep.vllm.messages import Plan, PortableLoad

_log = logging.getLogger("kvkeep")

_RUN_TOKENS = 16  # Placeholders repeat a run of so many ids, of which the first ends a turn.
_MARK_TOKENS = 4  # No text has so many of them in a row.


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
        self._marks = [
            _packed(each.ids[start : start + _MARK_TOKENS])
            for each in contexts
            for start in range(0, min(_RUN_TOKENS, len(each.ids) - _MARK_TOKENS + 1), _MARK_TOKENS)
            if each.placeholders
        ]
        self._turn_ends = {each.after_question[0] for each in contexts}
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
            if not self._has_marks(prompt) and not self._begins_a_run(request.prompt_token_ids):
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

    def _has_marks(self, ids: bytes) -> bool:
        return any(mark in ids for mark in self._marks)

    def _begins_a_run(self, ids: Sequence[int] | None) -> bool:
        """As any context's placeholders do, also those of one that this engine wasn't given."""
        if not ids or ids[0] not in self._turn_ends:
            return False
        return ids[:_MARK_TOKENS] == ids[_RUN_TOKENS : _RUN_TOKENS + _MARK_TOKENS]

    def _obstacle(self, request: Any, context: int | None, rest: bytes) -> str | None:
        if context is None or self._has_marks(rest):
            return "that are not one whole context at its start, of those that the engine has read"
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
