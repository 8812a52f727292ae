"""Portable contexts and stored prefixes for unmodified transformers. See docs/portable.md."""

import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from kvkeep.client import Client
from kvkeep.keys import NO_PARENT, chain_keys, root_key
from kvkeep.portable import Description, Encode, PortableError, read_context
from kvkeep.weights import Tensor, tensors_digest

# Under these, a key depends on the length of the prompt that it was computed in.
_CHANGING_ROPE = ("dynamic", "longrope")
# What a configuration says that changes no key or value.
_INERT_SETTINGS = ("_name_or_path", "transformers_version", "use_cache")
# Any argument of generate() but these and its configuration's may change the prompt's entries,
_HOOKS = ("generation_config", "logits_processor", "stopping_criteria", "streamer", "tokenizer")
# and so do these settings, or else they don't start from a cache.
_OTHER_PREFILLS = ("prefill_chunk_size", "prompt_lookup_num_tokens", "token_healing")


def _new_cache(model: Any, parts: Sequence[Any] = ()) -> Any:
    """`parts` are the keys and values of each layer in turn."""
    cache = DynamicCache(config=model.config)
    for layer in cache.layers:
        if type(layer) is not DynamicLayer:
            raise ValueError(f"only full attention is supported, not {type(layer).__name__}")
    for module in model.modules():
        if getattr(module, "rope_type", None) in _CHANGING_ROPE:
            raise ValueError(f"RoPE of the type {module.rope_type} is not supported")
    for layer in range(len(parts) // 2):
        cache.update(parts[2 * layer], parts[2 * layer + 1], layer)
    return cache


def _inputs(cache: Any, new_ids: Sequence[int], device: Any) -> dict[str, Any]:
    length = cache.get_seq_length() + len(new_ids)
    return {
        "input_ids": torch.tensor([new_ids], device=device),
        "attention_mask": torch.ones(1, length, dtype=torch.long, device=device),
        "past_key_values": cache,
        "use_cache": True,
    }


def _one_token(model: Any) -> list[Any]:
    """The parts of its cache, each [1][heads][1][channels]."""
    cache = _new_cache(model)
    with torch.no_grad():
        model(**_inputs(cache, [0], model.device))
    if cache.get_seq_length() != 1:
        raise ValueError("this model, or this release of transformers, ignores past_key_values")
    return _parts_of(cache)


def _parts_of(cache: Any) -> list[Any]:
    return [part for layer in cache.layers for part in (layer.keys, layer.values)]


def _check_model(description: Description, model: Any) -> None:
    def refuse(difference: str) -> PortableError:
        return PortableError(
            f"the context {description.name!r} was made with {description.model}, and this model "
            f"has {difference}"
        )

    weights = model.state_dict()
    for name in weights.keys() - description.weight_samples.keys() - {"lm_head.weight"}:
        raise refuse(f"the further tensor {name}")
    for name, samples in description.weight_samples.items():
        # Old checkpoints have these, and nothing reads them.
        if name.endswith("rotary_emb.inv_freq"):
            continue
        ours = weights[name].flatten()[: len(samples)].cpu() if name in weights else None
        if ours is None or not ours.equal(torch.tensor(samples).to(ours.dtype)):
            raise refuse(f"other weights in {name}")
    rope = model.base_model.rotary_emb
    ours = torch.tensor([*rope.inv_freq.tolist(), rope.attention_scaling])
    theirs = torch.tensor([*description.rope_frequencies, description.rope_gain])
    if ours.shape != theirs.shape or not ours.allclose(theirs, rtol=1e-5, atol=0):
        raise refuse("other RoPE frequencies; after model.to(dtype), they are rounded")


class Context:
    """A file from `kvkeep export --format safetensors`, for any number of questions."""

    def __init__(self, path: str | os.PathLike[str], model: Any, encode: Encode) -> None:
        """`encode` is from text_encoder(). Raises PortableError if the model is another."""
        context = read_context(path)
        self.description = description = context.description
        _check_model(description, model)
        parts = _one_token(model)
        self._model = model
        self._encode = encode
        shape = (1, description.kv_heads, len(description.ids), description.head_size)
        stored = [data for pair in zip(context.keys, context.values, strict=True) for data in pair]
        self._parts = [
            torch.frombuffer(data, dtype=torch.bfloat16).view(shape).to(part, copy=True)
            for data, part in zip(stored, parts, strict=True)
        ]

    def inputs(self, question: str) -> dict[str, Any]:
        """The arguments of one call of model() or model.generate().

        Their `input_ids` are the question's alone, so no placeholder can be computed as text.
        """
        ids = self.description.question_ids(question, self._encode)
        window = self._model.config.max_position_embeddings
        if self.description.tokens + len(ids) > window:
            raise PortableError(
                f"the question's {len(ids)} tokens and the context's {self.description.tokens} "
                f"don't fit in the model's window of {window}"
            )
        return _inputs(_new_cache(self._model, self._parts), ids, self._model.device)


def _bytes_of(tensor: Any) -> memoryview:
    return memoryview(tensor.detach().reshape(-1).view(torch.uint8).cpu().numpy())


def _model_namespace(model: Any) -> dict[str, str | bytes]:
    """By what is in memory, which the files that it was read from may no longer hold."""

    def tensors() -> Iterator[Tensor]:
        for name, tensor in sorted([*model.named_parameters(), *model.named_buffers()]):
            yield Tensor(name, str(tensor.dtype), list(tensor.shape), _bytes_of(tensor))

    config = model.config.to_dict()
    return {
        "engine": "transformers 1",
        "weights": tensors_digest(tensors()),
        "config": json.dumps(
            {name: value for name, value in config.items() if name not in _INERT_SETTINGS},
            sort_keys=True,
            default=str,
        ),
    }


class PrefixCache:
    """Reuses prompts' prefixes through a sidecar. One thread at a time.

    The keys are of the model as it is now: after changing its weights, make a new PrefixCache.
    """

    def __init__(
        self, model: Any, client: Client | None = None, *, block_tokens: int = 64, salt: str = ""
    ) -> None:
        """Only those with the same `salt` share prefixes."""
        if hasattr(model, "peft_config"):
            raise ValueError("adapters can be switched unseen, so merge them into the model first")
        self._model = model
        self._client = client or Client()
        self._block_tokens = block_tokens
        self._parts = _one_token(model)
        layout = repr([(part.dtype, tuple(part.shape)) for part in self._parts])
        self._root = root_key(_model_namespace(model) | {"layout": layout, "salt": salt})
        self._saver = ThreadPoolExecutor(1, "kvkeep-save")
        self._saving: Future[object] | None = None
        self.cached_tokens = 0  # Of the latest prompt.

    def generate(self, input_ids: Any, **options: Any) -> Any:
        """model.generate() for one unpadded prompt. Its new blocks are saved in the background."""
        if input_ids.shape[0] != 1 or not options.pop("attention_mask", torch.ones(1)).all():
            raise ValueError("give one prompt at a time, with no padding")
        config = options.get("generation_config") or self._model.generation_config
        for name, value in (config.to_dict() | options).items():
            if name in _OTHER_PREFILLS and value or not (hasattr(config, name) or name in _HOOKS):
                raise ValueError(f"{name} can't be used with stored prefixes")
        ids = input_ids[0].tolist()
        # A token is left, for its logits.
        whole = (len(ids) - 1) // self._block_tokens * self._block_tokens
        keys = chain_keys(self._root, ids[:whole], self._block_tokens)
        self.flush()
        cache = _new_cache(self._model, self._load(keys))
        self.cached_tokens = cache.get_seq_length()
        # generate() widens the prompt for beams and samples, but not a cache that it is given.
        names = ("num_beams", "num_return_sequences")
        copies = max(options.get(name) or getattr(config, name) or 1 for name in names)
        if copies > 1:
            cache.batch_repeat_interleave(copies)
        options |= {
            "attention_mask": torch.ones_like(input_ids),
            "past_key_values": cache,
            "use_cache": True,
        }
        output = self._model.generate(input_ids, **options)
        first = self.cached_tokens // self._block_tokens
        if first < len(keys):
            self._saving = self._saver.submit(self._save, keys, first, _parts_of(cache))
        return output

    def flush(self) -> None:
        """Waits until the sidecar has the latest prompt's blocks."""
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()

    # Each part of a block is [tokens][heads][channels], so blocks are runs of one tensor's rows.
    def _blocks(self, rows: list[Any], count: int) -> list[list[memoryview]]:
        views = list(map(_bytes_of, rows))
        return [
            [view[len(view) // count * block : len(view) // count * (block + 1)] for view in views]
            for block in range(count)
        ]

    def _load(self, keys: list[bytes]) -> list[Any]:
        count = self._client.lookup(keys)
        if count == 0:
            return []
        rows = [
            torch.empty(count * self._block_tokens, part.shape[1], part.shape[3], dtype=part.dtype)
            for part in self._parts
        ]
        blocks = self._blocks(rows, count)
        sizes = self._client.get(keys[:count], blocks)
        block_bytes = sum(map(len, blocks[0]))
        tokens = [*(size == block_bytes for size in sizes), False].index(False) * self._block_tokens
        return [
            loaded[None, :tokens].to(part.device).transpose(1, 2)
            for loaded, part in zip(rows, self._parts, strict=True)
            if tokens > 0
        ]

    def _save(self, keys: list[bytes], first: int, parts: list[Any]) -> None:
        new = slice(first * self._block_tokens, len(keys) * self._block_tokens)
        rows = [part[0, :, new].transpose(0, 1).contiguous() for part in parts]
        parent = keys[first - 1] if first else NO_PARENT
        self._client.put(keys[first:], self._blocks(rows, len(keys) - first), parent=parent)
