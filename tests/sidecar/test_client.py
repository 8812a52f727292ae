"""The Python client, through shared memory and over TCP."""

import array
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2
from servers import KIB, MIB, ROOT, Chain, content, eventually

import kvkeep
from kvkeep._pool import map_pool
from kvkeep.v1 import contexts_pb2, sidecar_pb2


@pytest.fixture
def server(serve):
    return serve("--listen", "127.0.0.1:0", dram="80MiB", disk="256MiB")


@pytest.fixture(params=["unix", "tcp"])
def client(request, server):
    address = server.tcp if request.param == "tcp" else server.address
    with kvkeep.Client(address, token=server.token, deadline=60) as client:
        yield client


def test_blocks_of_all_sizes_come_back_from_dram_and_from_disk(client):
    sizes = [1, 4097, 256 * KIB, 256 * KIB + 1, 9 * MIB, 64 * MIB, 100]
    chain = Chain("mixed", len(sizes))
    chain.blocks = list(map(content, chain.keys, sizes))
    chain.put_in(client)
    assert client.lookup(chain.keys + Chain("other", 1).keys + chain.keys) == len(sizes)
    assert chain.count_in(client) == len(sizes)
    client.flush()
    client.drop_memory()
    assert client.stats()["dram_blocks"] == 0
    assert chain.count_in(client) == len(sizes)
    assert client.stats()["leases"] == 0


def test_a_block_may_be_pieces_of_any_type(client):
    key = Chain("pieces", 1).keys
    floats, tail = array.array("f", range(100_000)), b"tail"
    assert client.put(key, [(b"", floats, tail)]) == [True]
    whole = floats.tobytes() + tail
    pieces = [bytearray(7), bytearray(), array.array("H", bytes(len(whole) + 2))]
    assert client.get(key, [pieces]) == [len(whole)]
    assert (bytes(pieces[0]) + pieces[2].tobytes())[: len(whole)] == whole


def test_strided_pages_are_gathered_and_scattered(client):
    def pages_of(fused, apart):
        keys, values = (kvkeep.Strided(fused, 100, 256, offset) for offset in (8, 108))
        return kvkeep.HostPages([keys, values, kvkeep.Strided(apart, 40)])

    key = Chain("strided", 1).keys
    fused, apart = content("fused", 976), content("apart", 200)
    source = pages_of(fused, apart)
    assert (source.count, source.page_bytes) == (4, 240)
    assert client.put(key, [source.block([3, 1])]) == [True]
    whole, moved_fused, moved_apart = bytearray(480), bytearray(976), bytearray(200)
    assert (
        client.get(key * 2, [whole, pages_of(moved_fused, moved_apart).block([0, 2])]) == [480] * 2
    )
    in_fused = fused[776:876] + fused[264:364] + fused[876:976] + fused[364:464]
    assert whole == in_fused + apart[120:160] + apart[40:80]
    assert moved_fused == bytes(8) + fused[776:976] + bytes(312) + fused[264:464] + bytes(256)
    assert moved_apart == apart[120:160] + bytes(40) + apart[40:80] + bytes(80)


class Byte(int):
    """Its products wrap round, as those of NumPy's int32 do in a buffer of several GiB."""

    def __mul__(self, other):
        return int(self) * int(other) % 256

    __rmul__ = __mul__


@pytest.mark.parametrize(("stride", "page"), [(16, Byte(17)), (Byte(16), 17)])
def test_narrow_integers_name_the_right_page(stride, page):
    buffer = content("narrow", 512)
    pages = kvkeep.HostPages([kvkeep.Strided(buffer, stride)])
    assert pages.block([page]) == [buffer[272:288]]


@pytest.mark.parametrize("size", [64 * KIB, 9 * MIB])
def test_a_block_that_is_spoiled_in_dram_comes_from_disk(server, client, size):
    chain = Chain("spoiled", 3, size).put_in(client)
    client.flush()
    server.spoil_in_dram(chain.blocks[1])
    assert chain.count_in(client) == 3
    assert (client.stats()["damaged_blocks"], client.stats()["disk_hits"]) == (1, 1)


def test_clearing_keeps_records_and_pins(client):
    chain = Chain("cleared", 5).put_in(client)
    client.pin(chain.keys[:1])
    client.write_record(b"name", b"", [b"kept"])
    assert (client.clear(), chain.count_in(client)) == (4, 1)
    assert (client.clear(pinned_too=True), chain.count_in(client)) == (1, 0)
    assert client.get(client.find_record(b"name").keys, [bytearray(4)]) == [4]


def test_misses_and_small_buffers_leave_their_neighbours_whole(client):
    chain = Chain("kept", 3, 1000).put_in(client)
    keys = [chain.keys[0], Chain("absent", 1).keys[0], chain.keys[1], chain.keys[2]]
    into = [bytearray(1000), bytearray(1000), bytearray(999), bytearray(2000)]
    assert client.get(keys, into) == [1000, 0, 0, 1000]
    assert (into[0], into[3][:1000]) == (chain.blocks[0], chain.blocks[2])
    assert (client.lookup([]), client.get([], []), client.put([], [])) == (0, [], [])


def test_pins_deletes_and_records(client):
    chain = Chain("pinned", 3).put_in(client)
    assert client.pin(chain.keys[:2] + Chain("absent", 1).keys) == [True, True, False]
    assert client.stats()["pinned_bytes"] == 128 * KIB
    assert client.delete(chain.keys[1:]) == 2
    assert client.lookup(chain.keys) == 1

    client.write_record(b"\xff name", b"manifest", chain.blocks)
    [record] = client.list_records()
    assert record == client.find_record(b"\xff name")
    assert (record.manifest, record.sizes) == (b"manifest", [64 * KIB] * 3)
    chain.keys = record.keys
    assert chain.count_in(client) == 3
    client.delete_record(record.name)
    with pytest.raises(kvkeep.SidecarError) as raised:
        client.find_record(record.name)
    assert raised.value.code == "NOT_FOUND"


@pytest.mark.parametrize("disk", ["0", "8MiB"])
@pytest.mark.parametrize("over_tcp", [False, True])
def test_a_held_prefix_outlasts_a_flood_until_it_is_released(serve, disk, over_tcp):
    sidecar = serve("--listen", "127.0.0.1:0", dram="4MiB", disk=disk)
    holder = kvkeep.Client(sidecar.tcp, token=sidecar.token) if over_tcp else sidecar.client()
    other = sidecar.client()
    chain, loose = Chain("held", 8).put_in(other), Chain("loose", 8).put_in(other)
    other.flush()

    def flood(name):
        for number in range(100):
            new = Chain((name, number), 8).put_in(other)
            new.count_in(other)
        other.flush()

    with holder.hold(chain.keys + Chain("absent", 2).keys) as hold:
        flood("first")
        assert (hold.blocks, other.lookup(chain.keys)) == (8, 8)
        assert other.lookup(loose.keys) < 8
        assert chain.count_in(other) == 8
        assert other.stats()["leases"] == 1
    hold.release()
    assert other.stats()["leases"] == 0


def test_threads_share_a_client(client):
    def work(number):
        return Chain(number, 40, 256 * KIB).put_in(client).count_in(client)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(4))) == [40] * 4


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.lookup([bytes(31), bytes(33)]),
        lambda client: client.hold([bytes(31)]),
        lambda client: client.get([bytes(32)], []),
        lambda _: kvkeep.HostPages([kvkeep.Strided(bytes(8), 4, stride=2)]),
        lambda _: kvkeep.HostPages([kvkeep.Strided(bytes(11), 4)]).block([2]),
        lambda _: kvkeep.HostPages([kvkeep.Strided(bytes(11), 4)]).block([-1]),
        lambda client: client.put([bytes(32)], [b""]),
        lambda client: client.put([bytes(32)], [bytes(64 * MIB + 1)]),
        lambda client: client.put([bytes(32)], [b"x"], parent=b"short"),
        lambda client: client.get_pages([], []),
        lambda _: kvkeep.Client("/no/scheme.sock"),
        lambda _: kvkeep.Client(token="line\nbreak"),
    ],
)
def test_wrong_arguments_raise_and_are_not_misses(call):
    with pytest.raises(ValueError, match="."):
        call(kvkeep.Client())


def test_with_no_server_all_is_a_miss_that_is_logged_once(caplog):
    client, chain = kvkeep.Client(), Chain("nobody", 2)
    assert client.lookup(chain.keys) == client.hold(chain.keys).blocks == 0
    assert client.put(chain.keys, chain.blocks) == [False, False]
    assert chain.count_in(client) == 0
    assert len(caplog.records) == 1
    assert f"{os.environ['XDG_DATA_HOME']}/kvkeep/sidecar.sock" in caplog.text
    with pytest.raises(kvkeep.SidecarError, match="No such file"):
        client.ping()


def test_closing_ends_the_session(sidecar):
    watcher = sidecar.client()
    with sidecar.client() as client:
        hold = client.hold(Chain("closed", 1).put_in(client).keys)
        assert (watcher.stats()["sessions"], watcher.stats()["leases"]) == (2, 1)
    assert eventually(lambda: (watcher.stats()["sessions"], watcher.stats()["leases"]) == (1, 0))
    hold.release()


def test_the_examples_share_their_blocks(sidecar, programs):
    def run(*example):
        return subprocess.check_output([*example, sidecar.address], text=True)

    assert run(programs / "example_client") == "reused 0 blocks, computed 8\n"
    assert run(sys.executable, ROOT / "examples/client.py") == "reused 8 blocks, computed 0\n"
    assert run(programs / "example_client") == "reused 8 blocks, computed 0\n"


@pytest.mark.parametrize("messages", [contexts_pb2, sidecar_pb2])
def test_the_committed_messages_are_those_of_the_proto_file(tmp_path, messages):
    compiled = tmp_path / "descriptors"
    protoc = ["protoc", "-I", ROOT / "proto", f"-o{compiled}", messages.DESCRIPTOR.name]
    subprocess.run(protoc, check=True)
    [current] = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
    nested = [inner for message in current.message_type for inner in message.nested_type]
    for message in [*current.message_type, *nested]:
        for field in message.field:
            field.ClearField("json_name")
    assert current.SerializeToString() == messages.DESCRIPTOR.serialized_pb


@pytest.mark.parametrize("size", [4 * KIB, 3 * MIB + 4 * KIB])
def test_the_pool_is_mapped_aligned_and_read_only_until_its_last_view_goes(size):
    def mappings():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return [line.split() for line in lines if "memfd:test-pool" in line]

    data = os.urandom(size)
    with open(os.memfd_create("test-pool"), "wb") as file:
        file.write(data)
        file.flush()
        view = map_pool(file.fileno())[1:]
    [(addresses, permissions, *_)] = mappings()
    assert int(addresses.split("-")[0], 16) % (2 * MIB) == 0
    assert permissions == "r--s"
    assert view.tobytes() == data[1:]
    del view
    assert not mappings()
