"""The client. examples/client.py shows its use."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kvkeep import _pages, _shared, _streamed, _tiles
from kvkeep._buffers import Block, size_of, views_of
from kvkeep._connection import Connection, Settings, SidecarError
from kvkeep._hold import Hold
from kvkeep._pages import PagedBlock
from kvkeep._tiles import Tiles
from kvkeep._wire import DAMAGED, MAX_BATCH_KEYS, NewChain, key_batches, pack_keys, successes
from kvkeep.keys import KEY_BYTES, NO_PARENT
from kvkeep.v1 import sidecar_pb2 as pb

_log = logging.getLogger("kvkeep")

# Calls that wait for the disk to sync get this many deadlines.
_DURABLE = 60
_LEAST_REST_SECONDS = 0.1


class Record(NamedTuple):
    """A named, durable list of blocks. Client.get() reads them."""

    name: bytes
    manifest: bytes
    keys: list[bytes]
    sizes: list[int]
    commit_id: int  # Tells this commit from every other of that name.


def _default_address() -> str:
    data_home = Path(os.environ.get("XDG_DATA_HOME", ""))
    if not data_home.is_absolute():
        data_home = Path.home() / ".local/share"
    return f"unix:{data_home}/kvkeep/sidecar.sock"


def _record(message: pb.Record) -> Record:
    packed = message.keys
    keys = [packed[start : start + KEY_BYTES] for start in range(0, len(packed), KEY_BYTES)]
    return Record(message.name, message.manifest, keys, list(message.sizes), message.commit_id)


def _check_pairs(keys: Sequence[bytes], blocks: Sequence[object]) -> None:
    pack_keys(keys)
    if len(keys) != len(blocks):
        raise ValueError(f"there are {len(blocks)} blocks for {len(keys)} keys")


def _get(
    connection: Connection,
    keys: Sequence[bytes],
    buffers: Sequence[Block],
    sizes: list[int],
) -> None:
    if connection.attachment:
        _shared.get(connection, connection.attachment, keys, buffers, sizes)
    else:
        _streamed.get(connection, keys, buffers, sizes)


def _retry_damaged(
    connection: Connection,
    keys: Sequence[bytes],
    buffers: Sequence[Block],
    sizes: list[int],
) -> None:
    """Has the server drop its bad copies, and gets those blocks again, from a slower tier."""
    damaged = [index for index, size in enumerate(sizes) if size == DAMAGED]
    again = [keys[index] for index in damaged]
    for batch in key_batches(pack_keys(again)):
        connection.call("Recheck", pb.Keys(keys=batch))
    second: list[int] = []
    _get(connection, again, [buffers[index] for index in damaged], second)
    for index, size in zip(damaged, second, strict=True):
        sizes[index] = size


class Client:
    """A thread-safe client, which connects at its first call and again after any failure.

    To lookup(), hold(), the gets and the puts, any fault of the sidecar is a miss, which is logged
    once for each outage. The other calls raise SidecarError. Wrong arguments raise ValueError or
    TypeError.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        deadline: float = 5.0,
        token: str | None = None,
        tls: bool | None = None,
        tls_authority: str | os.PathLike[str] | None = None,
        tiles: Tiles | None = None,
    ) -> None:
        """`address` is unix:PATH or HOST:PORT; by default, the default store's socket.

        `deadline` is in seconds, for each step of a call. The rest apply to TCP: `token` defaults
        to KVKEEP_TOKEN, and `tls` to true beyond loopback, and wherever `tls_authority`, a PEM file
        to trust, is given.

        With `tiles`, cached blocks have that layout, are stored quantized, and come back only
        roughly as they were. No other client's keys meet them, unless it has equal `tiles`.
        """
        address = _default_address() if address is None else address
        if not address.startswith("unix:") and not address.rpartition(":")[2].isdigit():
            raise ValueError(f"{address!r} is not unix:PATH or HOST:PORT")
        if tiles is not None and not address.startswith("unix:"):
            raise ValueError("tiles need a Unix socket")
        if tiles is not None and not all(0 < size < 1 << 32 for size in tiles.axes.values()):
            raise ValueError(f"an axis of {dict(tiles.axes)} has an impossible size")
        self._tiles = tiles and tiles._replace(axes=dict(tiles.axes))
        token = (token or os.environ.get("KVKEEP_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("a token has only printable ASCII characters")
        trusted = None if tls_authority is None else Path(tls_authority).read_bytes()
        self._settings = Settings(address, token, tls, trusted, deadline)
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._failure = ("", "")
        self._next_attempt = 0.0
        self._logged_code = ""
        self._handles: Sequence[bytes] | None = None

    def close(self) -> None:
        """Gives up the session, and all that the server holds for it. A later call reconnects."""
        with self._lock:
            self._connection = None

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def lookup(self, chain: Sequence[bytes]) -> int:
        """How many leading keys are stored. Starts loading them from disk, and holds nothing."""
        stored = 0
        with self._faults_as_misses():
            for keys in key_batches(self._pack(chain)):
                count = self._connect().call("Lookup", pb.Keys(keys=keys)).blocks
                stored += count
                if count < MAX_BATCH_KEYS:
                    break
        return stored

    def hold(self, chain: Sequence[bytes]) -> Hold:
        """As lookup(), and keeps that prefix from eviction, for a get by any client.

        It waits for no disk. Blocks that only the remote tier has count, and are not held.
        """
        hold = Hold()
        with self._faults_as_misses():
            packed = self._pack(chain)
            hold._take(self._connect(), packed)
        return hold

    def get(self, keys: Sequence[bytes], into: Sequence[Block]) -> list[int]:
        """Copies blocks into buffers, verified, and gives each one's size, or 0 for a miss.

        A block that is larger than its buffer is a miss. A miss leaves anything in its buffer.
        """
        _check_pairs(keys, into)
        buffers = list(into)
        sizes: list[int] = []
        with self._faults_as_misses():
            connection = self._connect()
            if self._tiles:
                keys = _tiles.stored_keys(connection, self._tiles, keys)
                _tiles.get(connection, self._tiles, keys, buffers, sizes)
            else:
                _get(connection, keys, buffers, sizes)
            if DAMAGED in sizes:
                _retry_damaged(connection, keys, buffers, sizes)
        return [size if size > 0 else 0 for size in sizes] + [0] * (len(keys) - len(sizes))

    def put(
        self,
        keys: Sequence[bytes],
        blocks: Sequence[Block],
        *,
        parent: bytes = NO_PARENT,
        ends_partial: bool = False,
        wait_for_disk: bool = False,
    ) -> list[bool]:
        """Caches a chain of blocks, and tells which are now stored.

        Eviction takes tails before heads, so give the key that the first block extends as `parent`,
        and say if the last has fewer tokens than a full one. With `wait_for_disk` it slows to the
        disk's speed; otherwise blocks that leave DRAM before their turn are lost.
        """
        blocks = list(blocks)
        chain = NewChain(keys, list(map(size_of, blocks)), parent, ends_partial, wait_for_disk)
        if self._tiles and set(chain.sizes) - {self._tiles.block_bytes}:
            raise ValueError(f"a block of this layout has {self._tiles.block_bytes} bytes")
        stored: list[bool] = []
        with self._faults_as_misses():
            connection, tiles = self._connect(), None
            if self._tiles:
                parent, *bound = _tiles.stored_keys(connection, self._tiles, [parent, *keys])
                chain, tiles = replace(chain, keys=bound, parent=parent), self._tiles.message()
            if connection.attachment:
                _shared.put(connection, connection.attachment, chain, blocks, tiles, stored)
            else:
                _streamed.put(connection, chain, blocks, stored)
        return stored + [False] * (len(keys) - len(stored))

    def tile_bytes(self) -> int:
        """The stored size of a block under `tiles`. Raises SidecarError, naming what is refused."""
        if self._tiles is None:
            raise ValueError("this client has no tiles")
        return _tiles.describe(self._connect(), self._tiles).stored_bytes

    def register_pages(self, ipc_handles: Sequence[bytes]) -> None:
        """Lets the server map an engine's GPU allocations, each named by its cudaIpcMemHandle_t.

        They stay mapped until close() or this process's death, and a restarted server is given
        them again.
        """
        if self._tiles:
            raise ValueError("tiles are made from host memory, and not from GPU pages")
        self._handles = list(ipc_handles)
        _pages.register(self._connect(), self._handles)

    def get_pages(self, keys: Sequence[bytes], into: Sequence[PagedBlock]) -> list[bool]:
        """As get(). It outwaits a frozen server, since a late copy would be wrong KV."""
        _check_pairs(keys, into)

        def request(run: slice, pages: pb.Pages) -> object:
            sizes = [block.size for block in into[run]]
            return pb.GetPagesRequest(keys=b"".join(keys[run]), sizes=sizes, pages=pages)

        return self._transfer_pages("GetPages", into, request)

    def put_pages(
        self,
        keys: Sequence[bytes],
        blocks: Sequence[PagedBlock],
        *,
        parent: bytes = NO_PARENT,
        ends_partial: bool = False,
        wait_for_disk: bool = False,
    ) -> list[bool]:
        """As put(), and it waits as get_pages() does."""
        chain = NewChain(keys, [each.size for each in blocks], parent, ends_partial, wait_for_disk)

        def request(run: slice, pages: pb.Pages) -> object:
            return pb.PutPagesRequest(blocks=chain.message(run), pages=pages)

        return self._transfer_pages("PutPages", blocks, request)

    def ping(self) -> None:
        self._connect().call("Ping", pb.Empty())

    def flush(self) -> None:
        """Returns when every earlier put is durable on disk, or dropped."""
        self._connect().call("Flush", pb.Empty(), _DURABLE)

    def drop_memory(self) -> None:
        """Empties HBM and DRAM of all that is on disk, so that a benchmark's gets are cold."""
        self._connect().call("DropMemory", pb.Empty(), _DURABLE)

    def pin(self, keys: Sequence[bytes], pinned: bool = True) -> list[bool]:
        """Keeps cached blocks on disk until they are unpinned or deleted, and tells which are."""
        done: list[bool] = []
        for batch in key_batches(self._pack(keys)):
            request = pb.PinRequest(keys=batch, pinned=pinned)
            outcome = self._connect().call("Pin", request, _DURABLE)
            done += successes(outcome, len(batch) // KEY_BYTES)
        return done

    def delete(self, keys: Sequence[bytes]) -> int:
        """Deletes cached blocks from the local tiers, and gives how many there were."""
        return sum(
            self._connect().call("Delete", pb.Keys(keys=batch), _DURABLE).blocks
            for batch in key_batches(self._pack(keys))
        )

    def clear(self, *, pinned_too: bool = False) -> int:
        """As delete(), of all cached blocks, whoever put them. Records stay."""
        request = pb.ClearRequest(pinned_too=pinned_too)
        return int(self._connect().call("Clear", request, _DURABLE).blocks)

    def stats(self) -> dict[str, int]:
        """The numbers of `kvkeep stats --json`."""
        return dict(self._connect().call("Stats", pb.Empty()).values)

    def write_record(self, name: bytes, manifest: bytes, blocks: Sequence[Block]) -> None:
        """Stores a record, durably and in one step, in place of any of that name."""
        steps = _streamed.record_steps(name, manifest, [views_of(block) for block in blocks])
        connection = self._connect()
        with connection.judging():
            list(connection.method("WriteRecord", _DURABLE)(steps))

    def find_record(self, name: bytes) -> Record:
        return _record(self._connect().call("FindRecord", pb.Name(name=name)))

    def list_records(self) -> list[Record]:
        connection = self._connect()
        with connection.judging():
            return list(map(_record, connection.method("ListRecords")(pb.Empty())))

    def delete_record(self, name: bytes) -> None:
        self._connect().call("DeleteRecord", pb.Name(name=name), _DURABLE)

    def _pack(self, keys: Sequence[bytes]) -> bytes:
        """As the server knows them."""
        packed = pack_keys(keys)
        if self._tiles is None:
            return packed
        return b"".join(_tiles.stored_keys(self._connect(), self._tiles, keys))

    def _connect(self) -> Connection:
        with self._lock:
            if self._connection is not None and self._connection.is_alive():
                return self._connection
            self._connection = None
            start = time.monotonic()
            if start < self._next_attempt:
                raise SidecarError(*self._failure)
            try:
                self._connection = Connection(self._settings)
            except SidecarError as error:
                self._failure = (error.code, str(error))
                # Resting as long as the attempt took keeps a silent server from stalling each call.
                now = time.monotonic()
                self._next_attempt = now + max(_LEAST_REST_SECONDS, now - start)
                raise
            self._logged_code = ""
            return self._connection

    @contextmanager
    def _faults_as_misses(self) -> Iterator[None]:
        try:
            yield
        except SidecarError as error:
            if error.code != self._logged_code:
                _log.warning("going on without the cache: %s", str(error))
            self._logged_code = error.code

    def _transfer_pages(
        self,
        method: str,
        blocks: Sequence[PagedBlock],
        make_request: Callable[[slice, pb.Pages], object],
    ) -> list[bool]:
        if self._handles is None:
            raise ValueError("call register_pages() first")
        done: list[bool] = []
        with self._faults_as_misses():
            connection = self._connect()
            _pages.register(connection, self._handles)
            _pages.transfer(connection, method, blocks, make_request, done)
        return done + [False] * (len(blocks) - len(done))
