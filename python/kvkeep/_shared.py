"""Gets from the mapped pool, and puts through staging memory.

Each transfer appends a result for a block as it is done, so that a failure loses only the rest.
"""

from collections.abc import Sequence

from xxhash import xxh3_64_intdigest

from kvkeep._buffers import STEP_BYTES, copy_block, size_of
from kvkeep._connection import Attachment, Connection, SidecarError
from kvkeep._wire import DAMAGED, MAX_BATCH_KEYS, MAX_BLOCK_BYTES, NewChain, batches, successes
from kvkeep.v1 import sidecar_pb2 as pb

# Larger than the C++ client's, which fits the processor's cache, since a call costs far more here.
_WINDOW_BYTES = 16 << 20
_CACHE_LINE = 64


def copy_lease(
    lease: pb.LeaseResponse,
    pool: memoryview,
    keys: Sequence[bytes],
    buffers: Sequence[Sequence[memoryview]],
    sizes: list[int],
) -> None:
    extents = zip(lease.extent_offsets, lease.extent_sizes, strict=True)
    for size, expected, key, views in zip(
        lease.found.sizes, lease.found.checksums, keys, buffers, strict=False
    ):
        if size == 0:
            sizes.append(0)
            continue
        offset, taken = next(extents)
        source = pool[offset : offset + taken]
        # For the usual small block, a call of copy_block() would cost as much as the copy.
        if taken == size == len(views[0]) <= STEP_BYTES:
            views[0][:] = source
            good = xxh3_64_intdigest(views[0], xxh3_64_intdigest(key)) == expected
        else:
            sources = [source]
            while taken < size:
                offset, more = next(extents)
                sources.append(pool[offset : offset + more])
                taken += more
            if size > size_of(views):
                sizes.append(0)
                continue
            good = copy_block(key, sources, views) == expected
        sizes.append(size if good else DAMAGED)


def get(
    connection: Connection,
    attachment: Attachment,
    keys: Sequence[bytes],
    buffers: Sequence[Sequence[memoryview]],
    sizes: list[int],
) -> None:
    held = 0
    while len(sizes) < len(keys):
        rest = slice(len(sizes), len(sizes) + MAX_BATCH_KEYS)
        request = pb.LeaseRequest(
            session=attachment.session, keys=b"".join(keys[rest]), release=held
        )
        lease = connection.call("Lease", request)
        held = lease.lease
        copy_lease(lease, attachment.pool, keys[rest], buffers[rest], sizes)
    if held:
        connection.call("Release", pb.ReleaseRequest(session=attachment.session, lease=held))


def _stage(
    attachment: Attachment,
    offset: int,
    chain: NewChain,
    blocks: Sequence[Sequence[memoryview]],
    window: slice,
) -> pb.PutStagedRequest:
    staging, offsets, checksums = attachment.staging, [], []
    for key, size, views in zip(
        chain.keys[window], chain.sizes[window], blocks[window], strict=True
    ):
        place = staging[offset : offset + size]
        if size == len(views[0]) <= STEP_BYTES:
            place[:] = views[0]
            checksums.append(xxh3_64_intdigest(place, xxh3_64_intdigest(key)))
        else:
            checksums.append(copy_block(key, views, [place]))
        offsets.append(offset)
        offset += size + -size % _CACHE_LINE
    staged = pb.Staged(session=attachment.session, offsets=offsets)
    return pb.PutStagedRequest(blocks=chain.message(window, checksums), staged=staged)


def put(
    connection: Connection,
    attachment: Attachment,
    chain: NewChain,
    blocks: Sequence[Sequence[memoryview]],
    stored: list[bool],
) -> None:
    """The server copies one half of staging memory while this fills the other."""
    start = connection.method("PutStaged", future=True)
    with attachment.staging_lock, connection.judging():
        if connection.broken:
            raise SidecarError("UNAVAILABLE", "the connection failed in another call")
        sent = None
        for number, window in enumerate(batches(chain.sizes, _WINDOW_BYTES)):
            request = _stage(attachment, number % 2 * MAX_BLOCK_BYTES, chain, blocks, window)
            if sent is not None:
                stored += successes(sent.result(), window.start - len(stored))
            sent = start(request)
        if sent is not None:
            stored += successes(sent.result(), len(blocks) - len(stored))
