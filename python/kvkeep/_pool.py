"""The server's pool, mapped read-only."""

import ctypes
import mmap
import os

_HUGE_PAGE_BYTES = 2 << 20
_MAP_FIXED = 0x10

# The mmap module can't choose an address.
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_mmap.restype = ctypes.c_void_p


def map_pool(descriptor: int) -> memoryview:
    """Maps it at a huge page's boundary: anywhere else it gets small pages, and is slower to read.

    It is laid over a larger mapping, which unmaps it when the last view is dropped. The view
    claims to be writable, since ctypes gives the address of no other; a write kills the process.
    """
    size = os.fstat(descriptor).st_size
    room = mmap.mmap(-1, size + _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(room))
    skip = -start % _HUGE_PAGE_BYTES
    place = start + skip
    if _mmap(place, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0) != place:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memoryview(room)[skip : skip + size]
