"""What the users of other stores report, each against the real server."""

import itertools
import os
import random
import threading
import time
from pathlib import Path

import pytest
from servers import KIB, MIB, Chain, Engine, content, eventually

import kvkeep

# Takes a lease on the chain "held", waits for a line, and then copies as Client.get() would.
HOLD_A_LEASE = """
from kvkeep import _shared
from kvkeep.v1 import sidecar_pb2 as pb
chain = Chain("held", 4, MIB)
connection = client._connect()
request = pb.LeaseRequest(session=connection.attachment.session, keys=b"".join(chain.keys))
lease = connection.call("Lease", request)
print(list(lease.found.sizes) == [MIB] * 4)
input()
sizes, buffers = [], [[memoryview(bytearray(MIB))] for _ in chain.keys]
_shared.copy_lease(lease, connection.attachment.pool, chain.keys, buffers, sizes)
print([max(size, 0) for size in sizes])
"""


def block_files(sidecar):
    return list((sidecar.store / "blocks").iterdir())


def test_a_restart_with_a_full_disk_finds_all_and_counts_it(serve):
    sidecar = serve(dram="8MiB", disk="16MiB")
    client = sidecar.client()
    chains = [Chain(name, 16).put_in(client) for name in range(24)]
    client.flush()
    client.drop_memory()
    before = client.stats()
    assert before["disk_used_bytes"] == before["disk_limit_bytes"] == 16 * MIB
    sidecar.stop()
    sidecar.start()
    assert client.stats()["disk_used_bytes"] == 16 * MIB
    assert sum(chain.count_in(client) for chain in chains) == before["disk_blocks"] == 256


def test_the_limits_hold_in_a_long_overload_of_writes(serve):
    sidecar = serve(dram="8MiB", disk="16MiB")
    client, blocks = sidecar.client(), Chain("bytes", 8, 300 * KIB).blocks
    for name in range(200):
        client.put(Chain(name, 8, 1).keys, blocks)
        stats = client.stats()
        assert stats["dram_used_bytes"] <= 8 * MIB
        assert stats["backlog_bytes"] <= 8 * MIB
        assert sum(file.stat().st_size for file in block_files(sidecar)) <= 16 * MIB
    assert stats["disk_evictions"] > 0


@pytest.mark.parametrize("damage", ["wrong bytes", "cut off"])
def test_a_damaged_block_is_a_miss_and_can_be_put_again(sidecar, damage):
    client = sidecar.client()
    chain = Chain("damaged", 8).put_in(client)
    client.flush()
    client.drop_memory()
    [file] = block_files(sidecar)
    with file.open("r+b") as blocks:
        if damage == "cut off":
            blocks.truncate(7 * 64 * KIB + 4096)
        else:
            blocks.seek(file.read_bytes().index(chain.blocks[3]) + 999)
            blocks.write(b"wrong")
        blocks.flush()
        os.fsync(blocks.fileno())
    assert chain.count_in(client) == 7
    stats = client.stats()
    assert stats["damaged_blocks"] + stats["io_errors"] >= 1
    assert chain.put_in(client).count_in(client) == 8


def test_a_stuck_server_is_a_miss_within_the_deadline(sidecar):
    client = sidecar.client(deadline=0.3)
    chain = Chain("stuck", 4).put_in(sidecar.client())
    assert eventually(lambda: chain.count_in(client) == 4)
    late = Chain("late", 4, 4 * MIB)
    with sidecar.frozen():
        assert client.put(late.keys, late.blocks) == [False] * 4
        assert (client.lookup(chain.keys), chain.count_in(client)) == (0, 0)
    assert eventually(lambda: chain.count_in(client) == 4)
    late.count_in(client)


def test_a_put_that_is_cut_short_never_stores_the_next_ones_bytes(sidecar):
    client, cut = sidecar.client(), Chain("cut", 8, MIB)
    with pytest.raises(TypeError):
        client.put(cut.keys, [*cut.blocks[:6], memoryview(bytes(2 * MIB))[::2], cut.blocks[7]])
    assert Chain("next", 8, MIB).put_in(client).count_in(client) == 8
    assert cut.count_in(client) <= 6
    assert eventually(lambda: client.stats()["sessions"] == 1)


def test_images_salts_and_adapters_that_differ_get_different_keys():
    namespaces = [
        {},
        {"salt": "a"},
        {"salt": "b"},
        {"adapter": "a"},
        {"salt": "a", "adapter": ""},
        {"salta": ""},
        {"salt": "a", "adapter": "b"},
        {"salt": "b", "adapter": "a"},
    ]
    keys = [
        kvkeep.next_key(kvkeep.root_key(namespace), tokens, image)
        for namespace in namespaces
        for tokens, image in [([1], b""), ([1], b"\0"), ([1], b"\1"), ([1, 0], b""), ([], b"\1")]
    ]
    assert len(set(keys)) == len(keys)


def test_two_engine_processes_get_the_same_keys(sidecar):
    engine = Engine(sidecar.address, "print(Chain('same', 5).put_in(client).keys[-1].hex())")
    assert engine.next_line() == Chain("same", 5).keys[-1].hex()
    assert engine.process.wait() == 0
    assert Chain("same", 5).count_in(sidecar.client()) == 5


def test_a_lease_that_is_never_fetched_ends_and_its_paused_client_gets_a_miss(serve, cleanup):
    sidecar = serve(dram="16MiB", disk="0")
    client = sidecar.client()
    held = Chain("held", 4, MIB).put_in(client)
    engine = Engine(sidecar.address, HOLD_A_LEASE)
    cleanup.callback(engine.kill)
    assert engine.next_line() == "True"
    with engine.frozen():
        assert Chain("meanwhile", 4, MIB).put_in(client).count_in(client) == 4
        assert eventually(lambda: client.stats()["expired_leases"] == 1)
        client.delete(held.keys + Chain("meanwhile", 4, 1).keys)
        whole_pool = Chain("whole pool", 16, MIB).put_in(client)
    assert engine.process.communicate("\n")[0] == "[0, 0, 0, 0]\n"
    assert whole_pool.count_in(client) == 16


def test_a_killed_engine_is_released_and_the_others_go_on(sidecar, cleanup):
    client = sidecar.client()
    held = Chain("held", 4, MIB).put_in(client)
    holder = Engine(sidecar.address, HOLD_A_LEASE)
    writer = Engine(
        sidecar.address, "for n in range(10**6): Chain(n, 4, MIB).put_in(client); print(n)"
    )
    for engine in holder, writer:
        cleanup.callback(engine.kill)
        assert engine.next_line()
    maps = Path(f"/proc/{sidecar.process.pid}/maps")
    assert maps.read_text().count("kvkeep-staging") == 3
    for engine in holder, writer:
        engine.kill()
        assert held.put_in(client).count_in(client) == 4
    assert eventually(lambda: maps.read_text().count("kvkeep-staging") == 1)
    stats = client.stats()
    assert (stats["sessions"], stats["leases"]) == (1, 0)


def test_the_engine_misses_while_the_sidecar_is_dead_and_reconnects_by_itself(sidecar):
    client = sidecar.client()
    chain = Chain("survivor", 8).put_in(client)
    client.flush()
    sidecar.kill()
    assert (client.lookup(chain.keys), chain.count_in(client)) == (0, 0)
    sidecar.start()
    assert eventually(lambda: chain.count_in(client) == 8)


def test_a_hit_of_100_000_tokens_flows_through_a_small_pool(serve):
    client = serve(dram="8MiB").client()
    chain = Chain("long", 100_000 // 10, 4 * KIB).put_in(client)
    client.flush()
    assert client.lookup(chain.keys) == 10_000
    assert chain.count_in(client) == 10_000
    stats = client.stats()
    assert stats["dram_hits"] + stats["disk_hits"] == 10_000
    assert (stats["leases"], stats["expired_leases"], stats["io_errors"]) == (0, 0, 0)


def test_a_disk_full_of_pinned_records_refuses_the_new_one_and_keeps_the_old(serve):
    client = serve(disk="8MiB").client()
    old = Chain("old", 6, MIB)
    client.write_record(b"old", b"1", old.blocks)
    for name in b"new", b"old":
        with pytest.raises(kvkeep.SidecarError) as raised:
            client.write_record(name, b"2", Chain("new", 3, MIB).blocks)
        assert raised.value.code == "RESOURCE_EXHAUSTED"
    [record] = client.list_records()
    old.keys = record.keys
    assert (record.manifest, old.count_in(client)) == (b"1", 6)


class Load:
    """Threads that put, get and write records, and remember what the server acknowledged."""

    def __init__(self, sidecar):
        self.client = sidecar.client()
        self.running = True
        self.acknowledged = {}  # The version of each record.
        self.hits = 0
        self.errors = []
        work = [lambda: self.cache(1), lambda: self.cache(2), self.write_records]
        self.threads = [threading.Thread(target=self.guard, args=[each]) for each in work]

    def guard(self, work):
        try:
            work()
        except Exception as error:
            self.errors.append(error)

    def cache(self, seed):
        generator = random.Random(seed)
        while self.running:
            name = generator.randrange(40)
            chain = Chain(name, 6, [4 * KIB, 70_000, MIB][name % 3])
            hits = chain.count_in(self.client)
            self.hits += hits
            if hits < 6:
                self.client.put(chain.keys, chain.blocks)

    @staticmethod
    def record_blocks(version):
        return [content(f"{version} {block}", 200_000) for block in range(3)]

    def write_records(self):
        for version in itertools.takewhile(lambda _: self.running, itertools.count()):
            name = b"%d" % (version % 5)
            try:
                self.client.write_record(name, b"%d" % version, self.record_blocks(version))
                self.acknowledged[name] = version
            except kvkeep.SidecarError:
                time.sleep(0.005)

    def check_records(self, client):
        for name, least in dict(self.acknowledged).items():
            # The record may be replaced while it is read, and then its blocks are gone.
            for _ in range(1000):
                record = client.find_record(name)
                copies = [bytearray(size) for size in record.sizes]
                if all(client.get(record.keys, copies)) or record == client.find_record(name):
                    break
            assert int(record.manifest) >= least
            whole = copies == self.record_blocks(int(record.manifest))
            assert whole, f"record {name} is damaged"


def test_kills_under_load_serve_no_wrong_byte_and_lose_no_record(serve, request):
    sidecar = serve(dram="16MiB", disk="48MiB")
    load, generator = Load(sidecar), random.Random(0)
    for thread in load.threads:
        thread.start()
    try:
        for _ in range(request.config.getoption("--kills")):
            before = dict(load.acknowledged)
            assert eventually(lambda before=before: load.acknowledged != before)
            time.sleep(generator.uniform(0, 0.1))
            sidecar.kill()
            sidecar.start()
            load.check_records(sidecar.client())
    finally:
        load.running = False
        for thread in load.threads:
            thread.join()
    assert load.errors == []
    assert load.hits > 0
