"""Calls whose blocks go round a few windows of staging memory, which stay in the cache."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate

import grpc

from kvkeep._connection import Attachment, Connection, SidecarError
from kvkeep._wire import batches, successes
from kvkeep.v1 import sidecar_pb2 as pb

_WINDOW_BYTES = 2 << 20
_RING_BYTES = 4 * _WINDOW_BYTES
_CACHE_LINE = 64

# Takes a run of the call's blocks, and where each lies in staging memory.
Move = Callable[[slice, Sequence[int]], None]


def _no_move(_window: slice, _offsets: Sequence[int]) -> None:
    pass


def exchange(
    connection: Connection,
    method: str,
    sizes: Sequence[int],
    request: Callable[[pb.Staged], object],
    *,
    fill: Move = _no_move,
    drain: Move = _no_move,
) -> list[bool]:
    """One call. Each window is filled before the server's turn at it, and drained afterwards."""
    attachment = connection.attachment
    assert attachment is not None
    padded = [size + -size % _CACHE_LINE for size in sizes]
    windows = list(batches(padded, _WINDOW_BYTES))
    slot_bytes = max(_WINDOW_BYTES, *padded)
    slots = max(2, _RING_BYTES // slot_bytes)
    offsets: list[int] = []
    for number, window in enumerate(windows):
        offsets += accumulate(padded[window][:-1], initial=number % slots * slot_bytes)
    starts = [window.start for window in windows] if len(windows) > 1 else []
    message = request(pb.Staged(session=attachment.session, offsets=offsets, window_starts=starts))

    with attachment.staging_lock:
        if connection.broken:
            raise SidecarError("UNAVAILABLE", "the connection failed in another call")
        try:
            if starts:
                with connection.judging():
                    sent = connection.method(method, len(windows), future=True)(message)
                    for step in range(len(windows) + slots - 1):
                        if step >= slots:
                            _await_ring(attachment)
                            drain(windows[step - slots], offsets)
                        if step < len(windows):
                            fill(windows[step], offsets)
                            attachment.socket.send(b"\0", socket.MSG_NOSIGNAL)
                    outcome = sent.result(attachment.socket.gettimeout())
            else:  # A future costs gRPC a new thread.
                fill(windows[0], offsets)
                outcome = connection.call(method, message)
            drain(windows[-1], offsets)
        except BaseException as error:
            # Also after Ctrl-C: the server may still be using the memory.
            connection.broken = True
            with suppress(OSError):
                attachment.socket.shutdown(socket.SHUT_WR)
            if isinstance(error, (OSError, grpc.FutureTimeoutError)):
                raise SidecarError("UNAVAILABLE", "the server has stalled or gone") from None
            raise
    return successes(outcome, len(sizes))


def _await_ring(attachment: Attachment) -> None:
    if not attachment.socket.recv(1):
        raise ConnectionResetError
