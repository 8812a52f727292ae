"""Moves blocks between the sidecar and an engine's pages. A block is one page of every layer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from kvkeep import Client, HostPages, PagedBlock, SidecarError
from kvkeep.engines.settings import is_outage


class Mover(Protocol):
    """One thread may load while another saves. Both return when the pages are no longer in use."""

    def load(self, keys: Sequence[bytes], pages: Sequence[int]) -> list[bool]: ...

    def save(self, keys: Sequence[bytes], pages: Sequence[int], parent: bytes) -> None: ...


class HostMover:
    """Copies straight between the pages and the sidecar's shared memory."""

    def __init__(self, client: Client, pages: HostPages) -> None:
        self._client = client
        self._pages = pages

    def load(self, keys: Sequence[bytes], pages: Sequence[int]) -> list[bool]:
        blocks = [self._pages.block([page]) for page in pages]
        found = [size == self._pages.page_bytes for size in self._client.get(keys, blocks)]
        # Attention kernels read whole pages, and a damaged NaN spreads even with a weight of 0.
        for block, good in zip(blocks, found, strict=True):
            for piece in () if good else block:
                piece[:] = bytes(len(piece))
        return found

    def save(self, keys: Sequence[bytes], pages: Sequence[int], parent: bytes) -> None:
        self._client.put(keys, [self._pages.block([page]) for page in pages], parent=parent)


class SplitMover:
    """Of movers with a client each, since one client's lossy gets wait for its puts."""

    def __init__(self, loading: Mover, saving: Mover) -> None:
        self.load = loading.load
        self.save = saving.save


class GpuLayer(NamedTuple):
    """Page i starts `offset + i * stride` bytes into an allocation."""

    ipc_handle: bytes
    offset: int
    stride: int


class IpcMover:
    """Has the sidecar copy to and from GPU pages, which it maps through CUDA IPC."""

    def __init__(self, client: Client, layers: Sequence[GpuLayer], page_bytes: int) -> None:
        """Raises SidecarError if the sidecar is up and can't map them."""
        handles = list(dict.fromkeys(layer.ipc_handle for layer in layers))
        self._client = client
        self._layers = [(handles.index(handle), *place) for handle, *place in layers]
        self._page_bytes = page_bytes
        try:
            client.register_pages(handles)
        except SidecarError as error:
            if not is_outage(error):
                raise

    def _blocks(self, pages: Sequence[int]) -> list[PagedBlock]:
        return [
            PagedBlock(
                [(number, offset + page * stride) for number, offset, stride in self._layers],
                self._page_bytes,
            )
            for page in pages
        ]

    def load(self, keys: Sequence[bytes], pages: Sequence[int]) -> list[bool]:
        return self._client.get_pages(keys, self._blocks(pages))

    def save(self, keys: Sequence[bytes], pages: Sequence[int], parent: bytes) -> None:
        self._client.put_pages(keys, self._blocks(pages), parent=parent)
