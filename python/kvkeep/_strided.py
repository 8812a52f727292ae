"""An engine's pages in host memory, as blocks."""

from collections.abc import Iterable
from operator import index
from typing import Any, NamedTuple, SupportsIndex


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
        for part in parts:
            page_bytes, offset = index(part.page_bytes), index(part.offset)
            stride = page_bytes if part.stride is None else index(part.stride)
            if not 0 < page_bytes <= stride or offset < 0:
                raise ValueError(
                    f"pages of {page_bytes} bytes can't lie at {offset} + i * {stride}"
                )
            self._parts.append((memoryview(part.buffer).cast("B")[offset:], page_bytes, stride))
        if not self._parts:
            raise ValueError("pages need a buffer")
        self.count = min((len(view) - size) // stride + 1 for view, size, stride in self._parts)
        self.page_bytes = sum(size for _, size, _ in self._parts)

    def block(self, pages: Iterable[SupportsIndex]) -> list[memoryview]:
        """A block for get() and put(): of each part in turn, these pages. Nothing is copied."""
        # A block table's int32 would wrap round in the products below, and name another page.
        numbers = list(map(index, pages))
        if numbers and not 0 <= min(numbers) <= max(numbers) < self.count:
            raise ValueError(f"there are only pages 0 to {self.count - 1}")
        return [
            view[page * stride : page * stride + size]
            for view, size, stride in self._parts
            for page in numbers
        ]
