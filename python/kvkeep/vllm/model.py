"""Reads vLLM's configuration: what is refused, and all that the keys must cover."""

from collections.abc import Mapping
from typing import Any

import torch
import vllm

from kvkeep import Tiles, root_key
from kvkeep.engines.identity import canonical, check_load_format, loaded_digest
from kvkeep.engines.settings import Unsupported
from kvkeep.vllm.keys import Chains

# Attention back ends whose page is [heads, tokens, a key and then a value], in some order of axes.
_FUSED_BACKENDS = ("FLASH_ATTN", "FLASHINFER", "TRITON_ATTN")


def check_model(config: Any, cache: Any) -> None:
    """`config` is a VllmConfig, and `cache` a KVCacheConfig."""
    specs = [group.kv_cache_spec for group in cache.kv_cache_groups]
    kinds = sorted({type(spec).__name__ for spec in specs})
    name = config.model_config.architecture
    if len(specs) > 1:
        raise Unsupported(f"hybrid models are not supported, and {name} has {' and '.join(kinds)}")
    if kinds not in (["FullAttentionSpec"], ["MLAAttentionSpec"]):
        raise Unsupported(f"only full attention is supported, and {name} has {kinds or 'no KV'}")
    if specs[0].non_causal:
        raise Unsupported(f"non-causal attention is not supported, and {name} has it")
    parallel = config.parallel_config
    if parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size > 1:
        raise Unsupported("context parallelism is not supported")
    if config.weight_transfer_config is not None:
        raise Unsupported("weight transfer is not supported, since keys must cover the weights")
    check_load_format(config.load_config.load_format)


def _start_ns(config: Any) -> int:
    """vLLM makes its id of the time before it loads anything. A replica may add "_dp0"."""
    return int(config.instance_id.partition("_")[0])


def _model_fields(config: Any, model: Any) -> dict[str, Any]:
    folder = model.model_weights or model.model
    start_ns = _start_ns(config)
    files = loaded_digest(folder, model.revision, config.load_config.download_dir, start_ns)
    settings = model.hf_config.to_dict()
    settings.pop("_name_or_path", None)
    fields = {"files": files.hex(), "settings": settings}
    names = ["dtype", "quantization", "quantization_config", "disable_sliding_window", "model_impl"]
    if "longrope" in canonical(settings):
        names.append("max_model_len")  # It chooses between two sets of frequencies.
    fields |= {name: getattr(model, name) for name in names}
    if media := model.multimodal_config:
        names = ["mm_processor_kwargs", "media_io_kwargs", "video_pruning_rate"]
        fields |= {name: getattr(media, name) for name in names} | {"media": media.compute_hash()}
    return fields


def model_key(config: Any) -> bytes:
    """Covers all that is the same on every rank. It reads the weights."""
    fields = {
        "engine": f"vllm {vllm.__version__}",
        "model": _model_fields(config, config.model_config),
        "cache": config.cache_config.cache_dtype,
        "fast_prefill": config.cache_config.kv_sharing_fast_prefill,
    }
    if lora := config.lora_config:
        fields["adapters"] = lora.compute_hash()
    if (speculation := config.speculative_config) and speculation.draft_model_config:
        fields["draft"] = _model_fields(config, speculation.draft_model_config)
    return root_key({"settings": canonical(fields)})


def chains_for(config: Any, block_tokens: int) -> Chains:
    # With both of its caches off, vLLM names an image by a count that restarts with the engine.
    media = config.model_config.multimodal_config
    hashes = config.cache_config.enable_prefix_caching or (media and media.mm_processor_cache_gb)
    return Chains(model_key(config), block_tokens, _start_ns(config), bool(hashes))


def rank_key(config: Any, layers: Mapping[str, torch.Tensor], shard: int) -> bytes:
    """Covers which part of the KV a worker has, and how its pages are arranged."""
    modules = config.compilation_config.static_forward_context
    fields: dict[str, Any] = {"shard": [shard, config.parallel_config.tensor_parallel_size]}
    fields["layers"] = [
        [
            name,
            modules[name].get_attn_backend().get_name(),
            getattr(modules[name], "isa", None),  # The CPU back end packs pages for each of them.
            [layer.dtype, layer.shape[1:], layer.stride()[1:]],
        ]
        for name, layer in layers.items()
    ]
    return root_key({"rank": canonical(fields)})


def tiles_for(config: Any, layers: Mapping[str, torch.Tensor], pages: int, policy: str) -> Tiles:
    """Declares what a block's numbers are, so that the sidecar can quantize them."""
    name, layer = next(iter(layers.items()))
    module = config.compilation_config.static_forward_context[name]
    backend, isa = module.get_attn_backend().get_name(), getattr(module, "isa", None)
    is_plain_cpu = backend == "CPU_ATTN" and isa in ("vec", "vec16")
    if not (is_plain_cpu or backend in _FUSED_BACKENDS) or module.head_size_v != module.head_size:
        layout = f"{backend} ({isa})" if isa else backend
        raise Unsupported(f"the layout of {layout} supports only the policy full, not {policy}")
    _, heads, tokens, _ = layer.shape
    axes = {"layer": len(layers), "page": layer.shape[0] // pages}
    if is_plain_cpu:
        axes |= {"head": heads, "kv": 2, "token": tokens}
    elif layer.stride(1) > layer.stride(2):
        axes |= {"head": heads, "token": tokens, "kv": 2}
    else:
        axes |= {"token": tokens, "head": heads, "kv": 2}
    dtype = str(layer.dtype).removeprefix("torch.")
    return Tiles(policy, dtype, axes | {"channel": module.head_size}, transposed_keys=is_plain_cpu)
