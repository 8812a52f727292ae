"""Requests as a client in another language might get them wrong, and the standard services."""

import fcntl
import mmap
import os
import socket

import grpc
import pytest
from servers import MIB, Chain, Sidecar, eventually

from kvkeep._connection import Connection, Settings, SidecarError
from kvkeep.v1 import sidecar_pb2 as pb

KEY = b"k" * 32
INVALID = "INVALID_ARGUMENT"


@pytest.fixture(scope="module")
def sidecar(programs, tmp_path_factory):
    flags = ["--dram", "8MiB", "--disk", "8MiB", "--listen", "127.0.0.1:0"]
    sidecar = Sidecar(programs / "kvkeep", tmp_path_factory.mktemp("wire") / "store", flags)
    yield sidecar
    sidecar.stop()


@pytest.fixture
def connection(sidecar):
    return Connection(Settings(sidecar.address, "", None, None, 60))


def new_blocks(**changes):
    return pb.NewBlocks(**{"keys": KEY, "parents": bytes(32), "sizes": [4]} | changes)


def staged(session, offsets=(0,), windows=(), tiles=None, **changes):
    where = pb.Staged(session=session, offsets=offsets, window_starts=windows)
    return pb.PutStagedRequest(blocks=new_blocks(**changes), staged=where, tiles=tiles)


def get_tiles(session, offset):
    where = pb.Staged(session=session, offsets=[offset])
    return pb.GetTilesRequest(keys=KEY, staged=where, tiles=TILES)


def put(*data, **changes):
    return iter(
        [pb.PutRequest(blocks=new_blocks(**changes)), *(pb.PutRequest(data=d) for d in data)]
    )


def record(*steps):
    return iter([pb.WriteRecordRequest(**step) for step in steps])


def add(**fields):
    return {"add": pb.RecordBlocks(**fields)}


NAME = {"name": b"n"}
TILES = pb.Tiles(
    policy="quant:k4v4", dtype="float16", axes=["kv", "token", "channel"], sizes=[2, 16, 16]
)

# Each takes the session's id.
BAD_REQUESTS = [
    ("Lookup", lambda _: pb.Keys(keys=bytes(33)), INVALID),
    ("Lookup", lambda _: pb.Keys(keys=KEY * 8193), INVALID),
    ("Lookup", lambda _: pb.Keys(keys=bytes(5 * MIB)), "RESOURCE_EXHAUSTED"),
    ("Get", lambda _: pb.Keys(keys=b"short"), INVALID),
    ("Delete", lambda _: pb.Keys(keys=b"short"), INVALID),
    ("Pin", lambda _: pb.PinRequest(keys=b"short"), INVALID),
    ("Lease", lambda s: pb.LeaseRequest(session=s), INVALID),
    ("Lease", lambda s: pb.LeaseRequest(session=s ^ 1, keys=KEY), "ABORTED"),
    ("Release", lambda session: pb.ReleaseRequest(session=session ^ 1), "ABORTED"),
    ("PutStaged", lambda _: staged(0), "ABORTED"),
    ("PutStaged", lambda s: staged(s, offsets=[]), INVALID),
    ("PutStaged", lambda s: staged(s, offsets=[128 * MIB - 3]), INVALID),
    ("PutStaged", lambda s: staged(s, offsets=[2**64 - 2]), INVALID),
    ("PutStaged", lambda s: staged(s, sizes=[0]), INVALID),
    ("PutStaged", lambda s: staged(s, sizes=[64 * MIB + 1]), INVALID),
    ("PutStaged", lambda s: staged(s, parents=b""), INVALID),
    ("PutStaged", lambda s: staged(s, checksums=[1, 2]), INVALID),
    ("PutStaged", lambda s: staged(s, partial=[1]), INVALID),
    ("PutStaged", lambda s: staged(s, windows=[1]), INVALID),
    ("PutStaged", lambda s: staged(s, windows=[0, 0]), INVALID),
    ("PutStaged", lambda s: staged(s, tiles=TILES), INVALID),
    ("PutStaged", lambda s: staged(s, tiles=TILES, sizes=[1024], checksums=[1]), INVALID),
    ("GetTiles", lambda s: get_tiles(s, 2), INVALID),
    ("GetTiles", lambda s: get_tiles(s, 128 * MIB - 512), INVALID),
    ("DescribeTiles", lambda _: pb.Tiles(axes=["kv"]), INVALID),
    ("DescribeTiles", lambda _: pb.Tiles(policy="x" * 2000), INVALID),
    ("Hold", lambda s: pb.HoldRequest(session=s ^ 1, keys=KEY), "ABORTED"),
    ("Hold", lambda _: pb.HoldRequest(keys=b"short"), INVALID),
    ("Recheck", lambda _: pb.Keys(keys=b"short"), INVALID),
    ("Put", lambda _: iter([]), INVALID),
    ("Put", lambda _: iter([pb.PutRequest(data=b"data")]), INVALID),
    ("Put", lambda _: put(b"dat"), INVALID),
    ("Put", lambda _: put(b"data and more", keys=b"j" * 32), INVALID),
    ("Put", lambda _: put(b"data", b"more", keys=b"j" * 32), INVALID),
    ("Put", lambda _: put(sizes=[2**32 - 1]), INVALID),
    ("RegisterPages", lambda s: pb.RegisterPagesRequest(session=s, ipc_handles=[b"x"]), INVALID),
    (
        "RegisterPages",
        lambda s: pb.RegisterPagesRequest(session=s, ipc_handles=[bytes(64)]),
        "UNIMPLEMENTED",
    ),
    ("GetPages", lambda s: pb.GetPagesRequest(keys=KEY, pages=pb.Pages(session=s)), INVALID),
    ("FindRecord", lambda _: pb.Name(), INVALID),
    ("FindRecord", lambda _: pb.Name(name=b"n" * 256), INVALID),
    ("DeleteRecord", lambda _: pb.Name(name=b"absent"), "NOT_FOUND"),
    ("WriteRecord", lambda _: record({"commit": b""}), INVALID),
    ("WriteRecord", lambda _: record(NAME), INVALID),
    ("WriteRecord", lambda _: record(NAME, {"data": b"stray"}), INVALID),
    ("WriteRecord", lambda _: record(NAME, add(sizes=[4])), INVALID),
    ("WriteRecord", lambda _: record(NAME, {"commit": bytes(MIB + 1)}), INVALID),
    (
        "WriteRecord",
        lambda _: record(NAME, add(sizes=[4], checksums=[1]), {"data": b"data"}),
        "DATA_LOSS",
    ),
]


@pytest.mark.parametrize(("method", "make", "status"), BAD_REQUESTS)
def test_a_bad_request_gets_its_status_and_stores_nothing(connection, method, make, status):
    with pytest.raises(SidecarError) as raised, connection.judging():
        list(connection.method(method)(make(connection.attachment.session)))
    assert raised.value.code == status
    assert connection.call("Lookup", pb.Keys(keys=KEY)).blocks == 0
    assert list(connection.method("ListRecords")(pb.Empty())) == []


def test_a_block_that_is_damaged_or_too_large_for_the_pool_fails_alone(connection):
    session = connection.attachment.session
    for method, request, code in [
        ("PutStaged", staged(session, checksums=[1]), pb.CODE_DAMAGED),
        ("Put", put(b"data", checksums=[1]), pb.CODE_DAMAGED),
        ("PutStaged", staged(session, sizes=[9 * MIB]), pb.CODE_EXHAUSTED),
    ]:
        [failure] = connection.call(method, request).failures
        assert (failure.index, failure.code) == (0, code)
    assert connection.call("Lookup", pb.Keys(keys=KEY)).blocks == 0


def test_a_session_releases_only_its_own_leases(sidecar, connection):
    client = sidecar.client()
    keys = b"".join(Chain("leased", 2).put_in(client).keys)
    session = connection.attachment.session
    lease = connection.call("Lease", pb.LeaseRequest(session=session, keys=keys)).lease
    other = client._connect().attachment.session
    connection.call("Release", pb.ReleaseRequest(session=other, lease=lease))
    stats = client.stats()
    assert stats["leases"] + stats["expired_leases"] == 1
    connection.call("Release", pb.ReleaseRequest(session=session, lease=lease))
    assert client.stats()["leases"] == 0


def attach(sidecar, greeting=b"KVKEEP/1", size=4096, seals=fcntl.F_SEAL_SHRINK):
    with (
        socket.socket(socket.AF_UNIX) as peer,
        open(os.memfd_create("test", os.MFD_ALLOW_SEALING), "wb") as staging,
    ):
        staging.truncate(size)
        fcntl.fcntl(staging, fcntl.F_ADD_SEALS, seals)
        peer.connect(str(sidecar.store / "sidecar.sock"))
        socket.send_fds(peer, [greeting], [staging.fileno()])
        return socket.recv_fds(peer, 512, 1)[:2]


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ({"greeting": b"KVKEEP/2"}, b"KVKEEP/1"),
        ({"seals": 0}, b"F_SEAL_SHRINK"),
        ({"size": 0}, b"not 0"),
        ({"size": 2**30 + 1}, b"1073741824"),
    ],
)
def test_a_bad_attachment_is_refused_with_its_reason(sidecar, mistake, reason):
    answer, descriptors = attach(sidecar, **mistake)
    assert (answer[:8], descriptors) == (bytes(8), [])
    assert reason in answer


def test_a_client_cannot_change_the_pool(sidecar):
    _, [pool] = attach(sidecar)
    for change in [
        lambda: mmap.mmap(pool, 0),
        lambda: os.pwrite(pool, b"x", 0),
        lambda: os.ftruncate(pool, 0),
    ]:
        with pytest.raises(PermissionError):
            change()
    os.close(pool)


def test_bytes_that_are_no_request_harm_nobody(sidecar, connection):
    with socket.socket(socket.AF_UNIX) as silent, socket.socket(socket.AF_UNIX) as wrong:
        for peer in silent, wrong:
            peer.connect(str(sidecar.store / "sidecar.sock"))
        wrong.sendall(b"GET / HTTP/1.1\r\n\r\n" * 4)
        assert eventually(lambda: wrong.recv(4096) == b"")
        assert status_of(sidecar.address, "/kvkeep.v1.Sidecar/Lookup", b"\xff\xff") == "INTERNAL"
        assert status_of(sidecar.address, "/kvkeep.v2.Sidecar/Lookup") == "UNIMPLEMENTED"
        connection.call("Ping", pb.Empty())


def answer_of(address, path, request=b"", token=None):
    metadata = [("authorization", token)] if token else None
    with grpc.insecure_channel(address) as channel:
        return b"".join(channel.stream_stream(path)(iter([request]), metadata=metadata))


def status_of(*arguments, **options):
    try:
        answer_of(*arguments, **options)
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


HEALTH = "/grpc.health.v1.Health/Check"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
SERVING = b"\x08\x01"
LIST_SERVICES = b"\x3a\x00"


def test_health_and_reflection_are_served(sidecar):
    assert answer_of(sidecar.address, HEALTH) == SERVING
    assert answer_of(sidecar.address, HEALTH, b"\x0a\x11kvkeep.v1.Sidecar") == SERVING
    assert b"kvkeep.v1.Sidecar" in answer_of(sidecar.address, REFLECTION, LIST_SERVICES)
    described = answer_of(sidecar.address, REFLECTION, b"\x22\x11kvkeep.v1.Sidecar")
    assert b"LeaseResponse" in described


def test_over_tcp_only_the_health_check_is_open(sidecar):
    methods = pb.DESCRIPTOR.services_by_name["Sidecar"].methods
    for path in [REFLECTION, *(f"/kvkeep.v1.Sidecar/{method.name}" for method in methods)]:
        assert status_of(sidecar.tcp, path) == "UNAUTHENTICATED"
    right = "Bearer " + sidecar.token
    for wrong in ["Bearer ", right[:-1], right + "0", sidecar.token]:
        assert status_of(sidecar.tcp, "/kvkeep.v1.Sidecar/Ping", token=wrong) == "UNAUTHENTICATED"
    assert status_of(sidecar.tcp, REFLECTION, LIST_SERVICES, token=right) == "OK"
    assert answer_of(sidecar.tcp, HEALTH) == SERVING
    assert sidecar.token not in sidecar.log
