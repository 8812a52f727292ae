"""Writes portable contexts into one rank's pages."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.rotary_embedding import get_rope
from vllm.model_executor.models.utils import extract_layer_index

from kvkeep.engines.identity import model_folder
from kvkeep.engines.settings import Unsupported
from kvkeep.portable import Description, PortableContext
from kvkeep.vllm.messages import PortableLoad
from kvkeep.weights import weights_digest


def _has_rope_of(config: Any, context: Description) -> bool:
    settings = config.model_config.hf_text_config
    with set_current_vllm_config(config):
        rope = get_rope(
            context.head_size,
            settings.max_position_embeddings,
            rope_parameters=settings.rope_parameters,
            dtype=torch.float32,
        )
    sines = rope.cos_sin_cache[1].cpu().chunk(2)[1]
    expected = torch.tensor(context.rope_frequencies).sin() * context.rope_gain
    return sines.shape == expected.shape and bool(torch.allclose(sines, expected, 1e-4, 0))


def check_contexts(config: Any, contexts: Sequence[Description]) -> None:
    """Refuses contexts that are another model's. It reads the weights."""
    model = config.model_config
    if config.speculative_config:
        raise Unsupported("portable contexts don't support speculative decoding")
    weights = weights_digest(
        model_folder(model.model, model.revision, config.load_config.download_dir)
    )
    for context in contexts:
        what = f"the portable context {context.name!r}"
        if context.weights != weights.hex():
            raise Unsupported(f"{what} is for other weights, those of {context.model}")
        if not _has_rope_of(config, context):
            raise Unsupported(f"{what} is for other RoPE settings than this engine's")


class PortableWorker:
    """It writes as the layers themselves do, so it needs to know no layout or cache type."""

    def __init__(
        self,
        config: Any,
        contexts: Sequence[PortableContext],
        layers: Mapping[str, torch.Tensor],
        block_tokens: int,
        rank: int,
    ) -> None:
        modules = config.compilation_config.static_forward_context
        self._layers = [
            (extract_layer_index(name), modules[name], pages) for name, pages in layers.items()
        ]
        for _, module, _ in self._layers:
            if module.get_attn_backend().forward_includes_kv_cache_update:
                backend = module.get_attn_backend().get_name()
                raise Unsupported(f"the layout of {backend} doesn't support portable contexts")
        self._contexts = contexts
        self._block_tokens = block_tokens
        self._dtype = config.model_config.dtype
        self._rank = rank
        self._ranks = config.parallel_config.tensor_parallel_size

    def write(self, load: PortableLoad) -> None:
        """In the model's own queue, so it is done before any later forward pass."""
        assert load.context is not None
        context = self._contexts[load.context]
        shape = (context.description.kv_heads, len(context.description.ids), -1)
        first_head = self._rank * shape[0] // self._ranks  # With too few heads, ranks share one.
        device = self._layers[0][2].device
        starts = torch.tensor(load.pages)[:, None] * self._block_tokens
        slots = (starts + torch.arange(self._block_tokens)).flatten()
        slots = slots[: shape[1] - load.first_token].to(device)
        for number, module, pages in self._layers:
            heads = slice(first_head, first_head + module.num_kv_heads)
            keys, values = (
                torch.frombuffer(data[number], dtype=torch.bfloat16)
                .view(shape)[heads, load.first_token :]
                .transpose(0, 1)
                .contiguous()
                .to(device, self._dtype)
                for data in (context.keys, context.values)
            )
            module.impl.do_kv_cache_update(module, keys, values, pages, slots)
