"""A client's hold on one run of a server."""

import fcntl
import ipaddress
import mmap
import os
import select
import socket
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from kvkeep._pool import map_pool
from kvkeep._wire import MAX_BLOCK_BYTES
from kvkeep.v1 import sidecar_pb2 as pb

# A call that ends with one of these may still be running in the server.
_UNANSWERED = {"ABORTED", "CANCELLED", "DEADLINE_EXCEEDED", "UNAVAILABLE", "UNKNOWN"}

_session_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_inherited_sessions() -> None:
    """A forked child must neither share its parent's session nor keep it alive."""
    for inherited in _session_sockets:
        inherited.close()


os.register_at_fork(after_in_child=_close_inherited_sessions)


class SidecarError(Exception):
    """A call failed. `code` is the name of a gRPC status, such as "UNAVAILABLE"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Settings:
    address: str
    token: str = field(repr=False)
    tls: bool | None
    trusted_pem: bytes | None
    deadline: float

    def uses_tls(self) -> bool:
        if self.tls is not None:
            return self.tls
        host = self.address.rpartition(":")[0].strip("[]")
        try:
            loopback = ipaddress.ip_address(host).is_loopback
        except ValueError:
            loopback = host == "localhost"
        return self.trusted_pem is not None or not loopback


class Attachment:
    """The client's side of a session: the pool, read-only, and staging memory."""

    def __init__(self, path: str, deadline: float) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        _session_sockets.add(self.socket)
        weakref.finalize(self, self.socket.close)
        with ExitStack() as cleanup:
            staging = os.memfd_create("kvkeep-staging", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            cleanup.callback(os.close, staging)
            os.ftruncate(staging, 2 * MAX_BLOCK_BYTES)
            fcntl.fcntl(staging, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            self.socket.settimeout(deadline)
            self.socket.connect(path)
            socket.send_fds(self.socket, [b"KVKEEP/1"], [staging])
            answer, descriptors, _, _ = socket.recv_fds(self.socket, 512, 1)
            if not descriptors:
                raise ConnectionError(answer[8:].decode(errors="replace") or "it hung up")
            cleanup.callback(os.close, descriptors[0])
            self.session = int.from_bytes(answer[:8], "little")
            self.pool = map_pool(descriptors[0])
            self.staging = memoryview(mmap.mmap(staging, 0))
        self.staging_lock = threading.Lock()

    def has_ended(self, wait_ms: int | None = 0) -> bool:
        if self.socket.fileno() < 0:
            return True
        poller = select.poll()
        poller.register(self.socket, select.POLLRDHUP)
        return bool(poller.poll(wait_ms))


class Connection:
    """It is replaced, never repaired, so staging memory that a lost call named is not reused."""

    def __init__(self, settings: Settings) -> None:
        self.broken = False
        self.attachment: Attachment | None = None
        self.registered: Sequence[bytes] | None = None
        self.tiles: pb.TilesResponse | None = None
        self._settings = settings
        self._metadata: list[tuple[str, str]] | None = None
        self._methods: dict[str, Any] = {}
        options: list[tuple[str, int | str]] = [
            ("grpc.enable_retries", 0),
            # A proxy that is set for downloads must not get the token and the blocks.
            ("grpc.enable_http_proxy", 0),
            # Otherwise a new channel inherits the failed one's back-off.
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if settings.address.startswith("unix:"):
            target = "unix:" + self._attach(Path(settings.address.removeprefix("unix:")))
            options.append(("grpc.default_authority", "localhost"))
            self._channel = grpc.insecure_channel(target, options)
        else:
            self._metadata = [("authorization", "Bearer " + settings.token)]
            target = "dns:///" + settings.address
            self._channel = (
                grpc.secure_channel(
                    target, grpc.ssl_channel_credentials(settings.trusted_pem), options
                )
                if settings.uses_tls()
                else grpc.insecure_channel(target, options)
            )
        weakref.finalize(self, self._channel.close).atexit = False
        if self.attachment is None:
            self.call("Ping", pb.Empty())

    def _attach(self, path: Path) -> str:
        try:
            # An address holds 107 bytes of path, so the folder is named by descriptor.
            folder = os.open(path.parent, os.O_PATH)
            weakref.finalize(self, os.close, folder)
            short_path = f"/proc/self/fd/{folder}/{path.name}"
            self.attachment = Attachment(short_path, self._settings.deadline)
        except OSError as error:
            cause = error.strerror or error
            raise SidecarError("UNAVAILABLE", f"cannot connect to {path}: {cause}") from None
        return short_path

    def is_alive(self) -> bool:
        return not self.broken and not (self.attachment and self.attachment.has_ended())

    def method(self, name: str, deadlines: float = 1, future: bool = False) -> Callable[..., Any]:
        """A method of sidecar.proto, with its token and `deadlines` times the deadline."""
        if name not in self._methods:
            described = pb.DESCRIPTOR.services_by_name["Sidecar"].methods_by_name[name]
            shape = _SHAPES.get(name, "unary_unary")
            self._methods[name] = getattr(self._channel, shape)(
                f"/kvkeep.v1.Sidecar/{name}",
                getattr(pb, described.input_type.name).SerializeToString,
                getattr(pb, described.output_type.name).FromString,
            )
        start = self._methods[name].future if future else self._methods[name]
        return partial(start, timeout=deadlines * self._settings.deadline, metadata=self._metadata)

    def open(self, path: str, shape: str, response_type: Any) -> Callable[..., Any]:
        """A method of another service, such as "Contexts/List", with its token and no deadline."""
        start = getattr(self._channel, shape)(
            f"/kvkeep.v1.{path}", lambda sent: sent.SerializeToString(), response_type.FromString
        )
        return partial(start, metadata=self._metadata)

    def call(self, name: str, request: object, deadlines: float = 1) -> Any:
        try:
            return self.method(name, deadlines)(request)
        except grpc.RpcError as error:
            raise self._judge(error) from None

    @contextmanager
    def judging(self) -> Iterator[None]:
        """For calls made through method(): turns gRPC's errors into ours."""
        try:
            yield
        except grpc.RpcError as error:
            raise self._judge(error) from None

    def _judge(self, error: Any) -> SidecarError:
        code = error.code().name
        self.broken |= code in _UNANSWERED
        return SidecarError(code, f"{self._settings.address}: {error.details()}")


# Protobuf 4.21's descriptors don't tell which methods stream.
_SHAPES = {
    "Get": "unary_stream",
    "ListRecords": "unary_stream",
    "Put": "stream_unary",
    "WriteRecord": "stream_stream",
}
