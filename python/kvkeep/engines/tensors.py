"""PyTorch's tensors as pages, and the fastest mover for them."""

import ctypes
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from kvkeep import Client, HostPages, SidecarError, Strided
from kvkeep.engines.movers import GpuLayer, HostMover, IpcMover, Mover
from kvkeep.engines.settings import Unsupported, check_block_bytes

_log = logging.getLogger("kvkeep")

_STAGED_BYTES = 64 << 20


def _storage_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def page_rows(name: str, layer: torch.Tensor, pages: int) -> torch.Tensor:
    """A layer whose first axis runs over pages, or equal parts of them, as [pages, bytes]."""
    if layer.shape[0] % pages == 0:
        grouped = torch.unflatten(layer, 0, (pages, -1))
        page = grouped[0]
        if page.permute(*sorted(range(page.dim()), key=page.stride, reverse=True)).is_contiguous():
            unit = layer.element_size()
            return _storage_bytes(layer).as_strided(
                (pages, page.numel() * unit),
                (grouped.stride(0) * unit, 1),
                int(layer.storage_offset()) * unit,
            )
    raise Unsupported(
        f"the layout of {name}, with shape {tuple(layer.shape)} and strides {layer.stride()}, is "
        "not supported: each page must be one run of bytes"
    )


class StagedMover:
    """Passes blocks through host memory, for a device whose pages the sidecar can't reach."""

    def __init__(self, client: Client, rows: Sequence[torch.Tensor]) -> None:
        self._client = client
        self._rows = rows
        self._device = rows[0].device
        self._is_gpu = self._device.type != "cpu"
        self._block_bytes = len(rows) * rows[0].shape[1]

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        """Keeps the copies out of the model's queue, and waits for them."""
        stream = torch.Stream(self._device) if self._is_gpu else None
        with stream or nullcontext(), torch.inference_mode():
            yield
        if stream:
            stream.synchronize()

    def _runs(self, count: int) -> Iterator[tuple[slice, torch.Tensor]]:
        """Each run of blocks, with host memory of [blocks, layers, bytes] for it."""
        step = min(count, max(1, _STAGED_BYTES // self._block_bytes))
        shape = (step, len(self._rows), self._rows[0].shape[1])
        staging = torch.empty(shape, dtype=torch.uint8, pin_memory=self._is_gpu)
        for start in range(0, count, step):
            yield slice(start, start + step), staging[: count - start]

    def load(self, keys: Sequence[bytes], pages: Sequence[int]) -> list[bool]:
        found: list[bool] = []
        for run, staging in self._runs(len(keys)):
            sizes = self._client.get(keys[run], list(staging.numpy()))
            good = [size == self._block_bytes for size in sizes]
            with self._own_stream():
                staging[~torch.tensor(good)] = 0
                arrived = staging.to(self._device)
                places = torch.tensor(pages[run], device=self._device)
                for number, layer in enumerate(self._rows):
                    layer[places] = arrived[:, number]
            found += good
        return found

    def save(self, keys: Sequence[bytes], pages: Sequence[int], parent: bytes) -> None:
        for run, staging in self._runs(len(keys)):
            with self._own_stream():
                places = torch.tensor(pages[run], device=self._device)
                staging.copy_(torch.stack([layer[places] for layer in self._rows], dim=1))
            self._client.put(keys[run], list(staging.numpy()), parent=parent)
            parent = keys[run][-1]


def _host_layer(layer: torch.Tensor) -> Strided:
    whole = _storage_bytes(layer).numpy()
    return Strided(whole, layer.shape[1], layer.stride(0), int(layer.storage_offset()))


def _gpu_layer(driver: Any, layer: torch.Tensor) -> GpuLayer:
    """A handle names a whole allocation, of which PyTorch's allocator hands out parts."""
    base, handle = ctypes.c_uint64(), ctypes.create_string_buffer(64)
    address = ctypes.c_uint64(layer.data_ptr())
    status = driver.cuMemGetAddressRange_v2(ctypes.byref(base), None, address)
    if status := status or driver.cuIpcGetMemHandle(handle, base):
        raise OSError(f"CUDA gives error {status} for an IPC handle, as it does in sleep mode")
    return GpuLayer(handle.raw, address.value - base.value, layer.stride(0))


def ipc_mover(client: Client, rows: Sequence[torch.Tensor]) -> IpcMover:
    """Raises OSError or SidecarError where the pages can't be shared."""
    driver = ctypes.CDLL("libcuda.so.1")
    with torch.cuda.device(rows[0].device):
        return IpcMover(client, [_gpu_layer(driver, layer) for layer in rows], rows[0].shape[1])


def mover_for(client: Client, rows: Sequence[torch.Tensor], is_lossy: bool) -> Mover:
    """`rows` are page_rows() of each layer. Every mover stores the same bytes."""
    if len(sizes := {layer.shape[1] for layer in rows}) > 1:
        raise Unsupported(f"layers whose pages differ in size are not supported: {sorted(sizes)}")
    check_block_bytes(len(rows) * rows[0].shape[1])
    if rows[0].device.type == "cpu":
        return HostMover(client, HostPages(map(_host_layer, rows)))
    if not is_lossy:
        try:
            return ipc_mover(client, rows)
        except (OSError, SidecarError) as error:
            _log.warning("KVKeep: copying through host memory, not by CUDA IPC: %s", error)
    return StagedMover(client, rows)


def fence(device: torch.device) -> Callable[[], None]:
    """Marks this thread's work on the device so far. Any thread may wait for it by the result."""
    if device.type == "cpu":
        return lambda: None
    event = torch.get_device_module(device).Event(blocking=True)
    event.record()
    return lambda: event.synchronize()
