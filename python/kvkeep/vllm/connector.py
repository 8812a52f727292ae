"""The connectors. vLLM makes one in its scheduler and one in each worker."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1 import base

from kvkeep.engines.movers import SplitMover
from kvkeep.engines.settings import Settings, Unsupported
from kvkeep.engines.tensors import fence, mover_for, page_rows
from kvkeep.portable import PortableContext, read_context
from kvkeep.vllm import model
from kvkeep.vllm.lookups import Lookups
from kvkeep.vllm.messages import Plan
from kvkeep.vllm.portable_scheduler import PortableScheduler
from kvkeep.vllm.portable_worker import PortableWorker, check_contexts
from kvkeep.vllm.scheduler import CacheScheduler
from kvkeep.vllm.worker import CacheWorker


@dataclass
class _Step(base.KVConnectorMetadata):
    plan: Plan


@dataclass
class _Introduction(base.KVConnectorHandshakeMetadata):
    rank: bytes
    tiles: Any


@dataclass
class _EndedSaves(base.KVConnectorWorkerMetadata):
    numbers: list[int]

    def aggregate(self, other: "_EndedSaves") -> "_EndedSaves":
        return _EndedSaves(self.numbers + other.numbers)


class _Connector(base.KVConnectorBase_V1, base.SupportsHMA):
    """All loads are asynchronous. SupportsHMA only lets hybrid models get as far as our refusal."""

    _scheduler: CacheScheduler | PortableScheduler

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        model.check_model(vllm_config, kv_cache_config)
        if (kv_role := self._kv_transfer_config.kv_role) != "kv_both":
            raise Unsupported(f'kv_role must be "kv_both", not "{kv_role}"')
        self._block_tokens: int = kv_cache_config.kv_cache_groups[0].kv_cache_spec.block_size

    @property
    def requires_kv_delivery(self) -> bool:
        return False

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        tokens = self._scheduler.match(request, num_computed_tokens)
        return tokens, bool(tokens)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        pages = blocks.get_block_ids()[0] if num_external_tokens else []
        self._scheduler.allocated(request, pages, num_external_tokens)

    def request_finished_all_groups(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        self.request_finished(request, block_ids[0])
        return False, None

    def wait_for_layer_load(self, layer_name: str) -> None:
        pass

    def save_kv_layer(self, layer_name: str, kv_layer: Any, attn_metadata: Any, **_: Any) -> None:
        pass

    def start_load_kv(self, forward_context: Any, **_: Any) -> None:
        pass  # Loads start with the saves, in wait_for_save(), which follows at once.


class KVKeepConnector(_Connector):
    """Keeps prefixes in the sidecar."""

    _scheduler: CacheScheduler

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        values = self._kv_transfer_config.kv_connector_extra_config
        if "contexts" in values:
            raise Unsupported("portable contexts need KVKeepPortableConnector")
        self._settings = Settings.parse(values)
        if self._kv_transfer_config.kv_load_failure_policy != "recompute":
            raise Unsupported(
                'kv_load_failure_policy must be "recompute", or a fault in the cache fails requests'
            )
        self._running: CacheScheduler | CacheWorker | None = None
        self._failed_pages: set[int] = set()

    def shutdown(self) -> None:
        if self._running:
            self._running.close()

    # In the scheduler.

    def bind_gpu_block_pool(self, gpu_block_pool: Any) -> None:
        self._pool = gpu_block_pool

    def set_xfer_handshake_metadata_pp_aware(self, metadata: dict[Any, _Introduction]) -> None:
        workers = list(metadata.values())
        if any(worker.tiles != workers[0].tiles for worker in workers):
            raise Unsupported("a lossy policy needs as many layers in each pipeline stage")
        ranks = list(dict.fromkeys(worker.rank for worker in workers))
        lookups = Lookups(self._settings.connect(workers[0].tiles), ranks)
        chains = model.chains_for(self._vllm_config, self._block_tokens)
        self._scheduler = CacheScheduler(lookups, chains, self._pool, len(workers))
        self._running = self._scheduler

    def build_connector_meta(self, scheduler_output: Any) -> _Step:
        tables = scheduler_output.kv_connector_block_state
        plan = self._scheduler.plan(
            scheduler_output.num_scheduled_tokens,
            lambda request_id: tables.get_block_ids(request_id)[0],
        )
        plan.is_idle = not scheduler_output.total_num_scheduled_tokens
        return _Step(plan)

    def update_connector_output(self, connector_output: Any) -> None:
        saves = connector_output.kv_connector_worker_meta
        loads = connector_output.finished_recving or ()
        self._scheduler.reported(loads, saves.numbers if saves else ())

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, None]:
        self._scheduler.finished(request)
        return False, None

    def has_pending_push_work(self) -> bool:
        return self._scheduler.is_saving()

    def reset_cache(self) -> bool:
        self._scheduler.forget_weights()
        return True

    # In a worker.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        config, cache, settings = self._vllm_config, self._kv_cache_config, self._settings
        # Layers that share another's KV are listed too.
        owners = {name for tensor in cache.kv_cache_tensors for name in tensor.layers}
        layers = {name: kv_caches[name] for name in sorted(owners)}
        rows = [page_rows(name, layer, cache.num_blocks) for name, layer in layers.items()]
        tiles = None
        if settings.is_lossy:
            tiles = model.tiles_for(config, layers, cache.num_blocks, settings.policy)
        mover = mover_for(settings.connect(tiles), rows, settings.is_lossy)
        if settings.is_lossy:
            mover = SplitMover(mover, mover_for(settings.connect(tiles), rows, True))
        shard, copy = divmod(get_tensor_model_parallel_rank(), cache.kv_tp_replicas)
        rank = model.rank_key(config, layers, shard)
        self._introduction = _Introduction(rank, tiles)
        self._worker = CacheWorker(mover, rank, copy == 0, partial(fence, rows[0].device))
        self._running = self._worker

    def get_handshake_metadata(self) -> _Introduction:
        return self._introduction

    def wait_for_save(self) -> None:
        self._worker.start(self._get_connector_metadata().plan)

    def get_finished(self, finished_req_ids: set[str]) -> tuple[None, set[str]]:
        loads = self._worker.take_loads()
        self._failed_pages.update(*loads.values())
        return None, set(loads)

    def get_block_ids_with_load_errors(self) -> set[int]:
        failed, self._failed_pages = self._failed_pages, set()
        return failed

    def build_connector_worker_meta(self) -> _EndedSaves | None:
        numbers = self._worker.take_saves()
        return _EndedSaves(numbers) if numbers else None


def _read_contexts(transfer: Any) -> list[PortableContext]:
    if transfer.kv_load_failure_policy != "fail":
        raise Unsupported(
            'portable contexts need the kv_load_failure_policy "fail": under "recompute", vLLM '
            "may compute their placeholders as text"
        )
    values = transfer.kv_connector_extra_config
    paths = values.get("contexts")
    if set(values) != {"contexts"} or not isinstance(paths, list) or not paths:
        raise Unsupported('the one setting of portable contexts is "contexts", a list of files')
    try:
        return [read_context(str(path)) for path in paths]
    except (OSError, ValueError) as error:
        raise Unsupported(str(error)) from None


class KVKeepPortableConnector(_Connector):
    """Serves the files of `kvkeep export --format safetensors`, and needs no sidecar."""

    _scheduler: PortableScheduler

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._contexts = _read_contexts(self._kv_transfer_config)
        self._ended = base.KVConnectorTransferResults()

    # In the scheduler.

    def bind_gpu_block_pool(self, gpu_block_pool: Any) -> None:
        contexts = [context.description for context in self._contexts]
        self._contexts = []  # Only the workers need the entries.
        check_contexts(self._vllm_config, contexts)
        shares = gpu_block_pool.enable_caching
        self._scheduler = PortableScheduler(contexts, self._block_tokens, shares)

    def build_connector_meta(self, scheduler_output: Any) -> _Step:
        return _Step(self._scheduler.plan())

    def update_connector_output(self, connector_output: Any) -> None:
        self._scheduler.reported(connector_output.finished_recving or ())

    # In a worker.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        rank = get_tensor_model_parallel_rank()
        self._worker = PortableWorker(
            self._vllm_config, self._contexts, kv_caches, self._block_tokens, rank
        )

    def wait_for_save(self) -> None:
        for load in self._get_connector_metadata().plan.portable_loads:
            if load.context is None:
                self._ended.failed_recving.add(load.request_id)
            else:
                self._worker.write(load)
            self._ended.finished_recving.add(load.request_id)

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        ended, self._ended = self._ended, base.KVConnectorTransferResults()
        return ended
