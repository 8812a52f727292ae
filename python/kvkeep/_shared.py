"""Gets from the mapped pool, and puts through staging memory.

Each transfer appends a result for a block as it is done, so that a failure loses only the rest.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from xxhash import xxh3_64_intdigest

from kvkeep._buffers import UNLOCKED_BYTES, Block, copy_block, gather, size_of, views_of
from kvkeep._connection import Attachment, Connection
from kvkeep._staging import exchange
from kvkeep._wire import CALL_BYTES, DAMAGED, MAX_BATCH_KEYS, NewChain, batches
from kvkeep.v1 import sidecar_pb2 as pb

# One core can't fill the memory bus, so a get of this much is shared with a second thread.
_SHARED_BYTES = 16 << 20


def copy_lease(
    lease: pb.LeaseResponse,
    pool: memoryview,
    keys: Sequence[bytes],
    into: Sequence[Block],
    sizes: list[int],
) -> None:
    extents = zip(lease.extent_offsets[:], lease.extent_sizes[:], strict=True)
    for size, expected, key, views in zip(
        lease.found.sizes[:], lease.found.checksums[:], keys, map(views_of, into), strict=False
    ):
        if size == 0:
            sizes.append(0)
            continue
        offset, taken = next(extents)
        source = pool[offset : offset + taken]
        # For the usual small block, a call of copy_block() would cost as much as the copy.
        if views and taken == size == len(first := views[0]) < UNLOCKED_BYTES:
            first[:] = source
            good = xxh3_64_intdigest(first, xxh3_64_intdigest(key)) == expected
        else:
            sources = [source]
            while taken < size:
                offset, more = next(extents)
                sources.append(pool[offset : offset + more])
                taken += more
            if size > sum(map(len, views)):
                sizes.append(0)
                continue
            good = copy_block(key, sources, views) == expected
        sizes.append(size if good else DAMAGED)


def _get_alone(
    connection: Connection,
    attachment: Attachment,
    keys: Sequence[bytes],
    into: Sequence[Block],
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
        copy_lease(lease, attachment.pool, keys[rest], into[rest], sizes)
    if held:
        connection.call("Release", pb.ReleaseRequest(session=attachment.session, lease=held))


def get(
    connection: Connection,
    attachment: Attachment,
    keys: Sequence[bytes],
    into: Sequence[Block],
    sizes: list[int],
) -> None:
    half = len(keys) // 2
    if not half or size_of(into[0]) * len(keys) < _SHARED_BYTES or len(os.sched_getaffinity(0)) < 2:
        _get_alone(connection, attachment, keys, into, sizes)
        return
    later: list[int] = []
    with ThreadPoolExecutor(1, "kvkeep-get") as helper:
        helped = helper.submit(_get_alone, connection, attachment, keys[half:], into[half:], later)
        _get_alone(connection, attachment, keys[:half], into[:half], sizes)
    sizes += later
    helped.result()


def put(
    connection: Connection,
    attachment: Attachment,
    chain: NewChain,
    blocks: Sequence[Block],
    tiles: pb.Tiles | None,
    stored: list[bool],
) -> None:
    """It sends no checksums: the server's copy, the first to leave the cache, makes them."""

    def request(run: slice, staged: pb.Staged) -> object:
        return pb.PutStagedRequest(blocks=chain.message(run), staged=staged, tiles=tiles)

    def fill(called: Sequence[Block], window: slice, offsets: Sequence[int]) -> None:
        gather(called[window], attachment.staging, offsets[window])

    for run in batches(chain.sizes, CALL_BYTES):
        sizes = chain.sizes[run]
        stored += exchange(
            connection, "PutStaged", sizes, partial(request, run), fill=partial(fill, blocks[run])
        )
