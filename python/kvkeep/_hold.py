"""A prefix that is kept from eviction."""

import weakref
from contextlib import suppress

from kvkeep._connection import Connection, SidecarError
from kvkeep._wire import MAX_BATCH_KEYS, key_batches
from kvkeep.v1 import sidecar_pb2 as pb


class Hold:
    """Lasts until release(), the end of its client's session, or for 30 seconds."""

    def __init__(self) -> None:
        self.blocks = 0  # How many leading keys are stored.
        # Weak, so that a forgotten hold keeps no session alive.
        self._leases: list[tuple[weakref.ref[Connection], pb.ReleaseRequest]] = []

    def release(self) -> None:
        """May be repeated, and never fails."""
        leases, self._leases = self._leases, []
        for reference, request in leases:
            if (connection := reference()) and connection.is_alive():
                with suppress(SidecarError):
                    connection.call("Release", request)

    def __enter__(self) -> "Hold":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _take(self, connection: Connection, packed: bytes) -> None:
        session = connection.attachment.session if connection.attachment else 0
        for keys in key_batches(packed):
            held = connection.call("Hold", pb.HoldRequest(session=session, keys=keys))
            if held.lease:
                request = pb.ReleaseRequest(session=session, lease=held.lease)
                self._leases.append((weakref.ref(connection), request))
            self.blocks += held.blocks
            if held.blocks < MAX_BATCH_KEYS:
                break
