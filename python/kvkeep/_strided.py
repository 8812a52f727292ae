"""An engine's pages in host memory, as blocks."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Strided(NamedTuple):
    """Page i is the `page_bytes` of `buffer` from `offset + i * stride` on."""

    buffer: Any  # Anything contiguous with the buffer protocol.
    page_bytes: int
    stride: int | None = None  # In bytes. By default, pages follow each other.
    offset: int = 0


class HostPages:
    """Pages that are spread over several buffers, such as one for each layer."""

    def __init__(self, parts: Iterable[Strided]) -> None:
        self._parts: list[tuple[memoryview, int, int]] = []
        for buffer, page_bytes, given_stride, offset in parts:
            stride = page_bytes if given_stride is None else given_stride
            if not 0 < page_bytes <= stride or offset < 0:
                raise ValueError(
                    f"pages of {page_bytes} bytes can't lie at {offset} + i * {stride}"
                )
            self._parts.append((memoryview(buffer).cast("B")[offset:], page_bytes, stride))
        if not self._parts:
            raise ValueError("pages need a buffer")
        self.count = min((len(view) - size) // stride + 1 for view, size, stride in self._parts)
        self.page_bytes = sum(size for _, size, _ in self._parts)

    def block(self, pages: Sequence[int]) -> list[memoryview]:
        """A block for get() and put(): of each part in turn, these pages. Nothing is copied."""
        if pages and not 0 <= min(pages) <= max(pages) < self.count:
            raise ValueError(f"there are only pages 0 to {self.count - 1}")
        return [
            view[page * stride : page * stride + size]
            for view, size, stride in self._parts
            for page in pages
        ]
