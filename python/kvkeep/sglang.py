"""SGLang's HiCache storage back end. Its own threads call it, a batch of pages at a time."""

import ctypes
import functools
import logging
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import psutil
import sglang
import torch
from sglang.srt.managers.scheduler_components.weight_updater import SchedulerWeightUpdaterManager
from sglang.srt.mem_cache.hicache_storage import HiCacheStorage
from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater
from sglang.srt.runtime_context import get_context, get_lora, get_mm, get_model, get_spec

from kvkeep import NO_PARENT, Block, Hold, Tiles, next_key, root_key
from kvkeep.engines.identity import canonical, check_load_format, loaded_digest
from kvkeep.engines.settings import Settings, Unsupported, check_block_bytes

_log = logging.getLogger("kvkeep")

_POOLS = ("MHATokenToKVPoolHost", "AsymmetricMHATokenToKVPoolHost", "MLATokenToKVPoolHost")
# The axes of the bytes that an MHA pool's get_page_buffer_meta() lists for a page.
_AXES = {
    "layer_first": ("layer", "kv", "token", "head", "channel"),
    "page_first": ("kv", "token", "layer", "head", "channel"),
    "page_first_direct": ("kv", "layer", "token", "head", "channel"),
    "page_head": ("kv", "head", "token", "layer", "channel"),
}
_MOST_HOLDS = 256

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _missing_on_faults(miss: Callable[[int], Any]) -> Callable[[_Method], Any]:
    """An exception would end one of SGLang's threads for good. `miss` takes the count of keys."""

    def decorate(method: _Method) -> Any:
        @functools.wraps(method)
        def guarded(self: Any, keys: Sequence[str], *rest: Any, **named: Any) -> Any:
            try:
                return method(self, keys, *rest, **named)
            except Exception:
                _log.exception("KVKeep: %s failed, which is a miss", method.__name__)
                return miss(len(keys))

        return guarded

    return decorate


class _WeightUpdates:
    """SGLang tells a back end of none, and logs only those from disk or with a new version."""

    def __init__(self) -> None:
        self._seen = 0
        self._watch(SchedulerWeightUpdaterManager, "record_weight_version_after_update")
        self._watch(WeightUpdater, "end_weight_update")  # Also after writes by another process.

    def count(self) -> int:
        changes = (fields for _, fields in get_context().overrides_log())
        logged = sum("model_path" in fields or "weight_version" in fields for fields in changes)
        return self._seen + logged

    def _watch(self, owner: type, name: str) -> None:
        method = getattr(owner, name)

        @functools.wraps(method)
        def counted(*arguments: Any, **named: Any) -> Any:
            self._seen += 1
            return method(*arguments, **named)

        setattr(owner, name, counted)


_weight_updates = _WeightUpdates()


def _model_fields() -> dict[str, Any]:
    """SGLang's keys cover tokens, salts, images and adapters' names, and none of this."""
    model, speculation = get_model(), get_spec()
    check_load_format(model.load_format)
    start_ns = int(psutil.Process().create_time() * 1e9)
    sources = [(model.model_path, model.revision)]
    sources += [(adapter.lora_path, None) for adapter in get_lora().lora_paths or ()]
    if draft := speculation.speculative_draft_model_path:
        sources.append((draft, speculation.speculative_draft_model_revision))
    names = ["dtype", "quantization", "kv_cache_dtype", "json_model_override_args", "model_impl"]
    names += ["quantization_param_path", "context_length"]
    return {name: getattr(model, name) for name in names} | {
        "engine": f"sglang {sglang.__version__}",
        "files": [loaded_digest(*each, model.download_dir, start_ns).hex() for each in sources],
        "media": get_mm().mm_process_config,
    }


def _tiles(pool: Any, policy: str) -> Tiles:
    kind = type(pool).__name__
    if kind != _POOLS[0] or pool.layout not in _AXES or pool.storage_format_tag:
        raise Unsupported(f"{kind} in {pool.layout} supports only the policy full, not {policy}")
    sizes = {"kv": 2, "layer": pool.layer_num, "token": pool.page_size}
    sizes |= {"head": pool.head_num, "channel": pool.head_dim}
    dtype = str(pool.dtype).removeprefix("torch.")
    return Tiles(policy, dtype, {axis: sizes[axis] for axis in _AXES[pool.layout]})


def _memory(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_ubyte * size).from_address(address))


def _flat_pages(tensors: Sequence[torch.Tensor]) -> list[Block]:
    return [tensor.view(torch.uint8).numpy() for tensor in tensors]


class KVKeepStorage(HiCacheStorage):
    """One rank's pages. SGLang takes the shortest hit of all ranks, and holds keep it stored."""

    def __init__(self, config: Any, _: object = None) -> None:
        self._config = config
        self._settings = Settings.parse(config.extra_config.get("kvkeep", {}))
        self._is_in_place = bool(config.extra_config.get("interface_v1"))
        if self._settings.is_lossy and not self._is_in_place:
            raise Unsupported('a lossy policy needs "interface_v1": 1')
        self._holds: dict[str, Hold] = {}  # By the first key, from a look-up until its get.
        self._lock = threading.Lock()
        self._updates = 0

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        super().register_mem_pool_host(mem_pool_host)
        pool, config, settings = mem_pool_host, self._config, self._settings
        if type(pool).__name__ not in _POOLS:
            raise Unsupported(f"the host pool {type(pool).__name__} is not supported")
        check_block_bytes(pool.page_size * pool.size_per_token)
        rank = None if config.is_rank_replicated else [config.tp_rank, config.tp_size]
        fields = _model_fields() | {
            "rank": [
                rank,
                config.pp_rank,
                config.pp_size,
                config.attn_cp_rank,
                config.attn_cp_size,
            ],
            "pool": [type(pool).__name__, pool.layout, pool.storage_format_tag, pool.dtype],
            "page": [pool.page_size, pool.size_per_token, pool.start_layer, pool.end_layer],
            "in_place": self._is_in_place,
        }
        self._root = root_key({"settings": canonical(fields)})
        tiles = _tiles(pool, settings.policy) if settings.is_lossy else None
        self._client = settings.connect(tiles)
        # One client's lossy gets would wait for its puts.
        self._saving = settings.connect(tiles) if tiles else self._client

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        if str(host_pool_name) != "kv":
            raise Unsupported(
                f"hybrid models are not supported, and this has a {host_pool_name} pool"
            )

    def clear(self) -> None:
        """Moves to keys of this process's own. Other engines still find what it had stored."""
        self._root = root_key({"root": self._root, "reset": os.urandom(16)})
        self.requires_rank_local_backup = True

    def close(self) -> None:
        if hasattr(self, "_saving"):  # SGLang also closes after a refusal.
            self._client.close()
            self._saving.close()

    @_missing_on_faults(lambda count: 0)
    def batch_exists(self, keys: Sequence[str], extra_info: Any = None) -> int:
        hold = self._client.hold(self._keys(keys))
        if hold.blocks:
            self._swap_hold(keys[0], hold)
        return hold.blocks

    @_missing_on_faults(lambda count: [False] * count)
    def batch_get_v1(
        self, keys: Sequence[str], host_indices: torch.Tensor, extra_info: Any = None
    ) -> list[bool]:
        return self._get(keys, self._pages(len(keys), host_indices))

    @_missing_on_faults(lambda count: [False] * count)
    def batch_set_v1(
        self, keys: Sequence[str], host_indices: torch.Tensor, extra_info: Any = None
    ) -> list[bool]:
        before = extra_info.prefix_keys if extra_info else None
        return self._put(keys, self._pages(len(keys), host_indices), before)

    @_missing_on_faults(lambda count: [None] * count)
    def batch_get(
        self, keys: Sequence[str], target_locations: Any = None, target_sizes: Any = None
    ) -> list[torch.Tensor | None]:
        found = self._get(keys, _flat_pages(target_locations))
        return [page if good else None for page, good in zip(target_locations, found, strict=True)]

    @_missing_on_faults(lambda count: False)
    def batch_set(self, keys: Sequence[str], values: Any = None, *_: Any, **__: Any) -> bool:
        return all(self._put(keys, _flat_pages(values), None))

    def exists(self, key: str) -> bool:
        return self._client.lookup(self._keys([key])) == 1

    def get(self, key: str, target_location: Any = None, target_sizes: Any = None) -> Any:
        return self.batch_get([key], [target_location])[0]

    def set(self, key: str, value: Any = None, *_: Any, **__: Any) -> bool:
        return bool(self.batch_set([key], [value]))

    def _keys(self, keys: Sequence[str]) -> list[bytes]:
        with self._lock:
            if (updates := _weight_updates.count()) != self._updates:
                self._updates = updates
                self.clear()
        return [next_key(self._root, (), key.encode()) for key in keys]

    def _pages(self, count: int, host_indices: torch.Tensor) -> list[Block]:
        pieces = list(map(_memory, *self.mem_pool_host.get_page_buffer_meta(host_indices)))
        each = len(pieces) // count
        return [pieces[start : start + each] for start in range(0, len(pieces), each)]

    def _get(self, keys: Sequence[str], pages: Sequence[Block]) -> list[bool]:
        sizes = self._client.get(self._keys(keys), pages)
        self._swap_hold(keys[0], None)
        return list(map(bool, sizes))

    def _put(self, keys: Sequence[str], pages: Sequence[Block], before: Any) -> list[bool]:
        own = self._keys(keys)
        # SGLang offers pages again that it has itself loaded, or that another engine has stored.
        stored = self._client.lookup(own)
        parent = self._keys(before[-1:])[0] if before else NO_PARENT
        parent = own[stored - 1] if stored else parent
        return [True] * stored + self._saving.put(own[stored:], pages[stored:], parent=parent)

    def _swap_hold(self, first_key: str, new: Hold | None) -> None:
        with self._lock:
            ended = [self._holds.pop(first_key, None)]
            if new:
                self._holds[first_key] = new
            if len(self._holds) > _MOST_HOLDS:
                ended.append(self._holds.pop(next(iter(self._holds))))
        for hold in filter(None, ended):
            hold.release()
