"""The vLLM connector's scheduler and workers, against a real sidecar."""

import random
import threading

import pytest
from servers import eventually
from toy_engine import BLOCK, PAGE_BYTES, Request, ToyEngine

from kvkeep.vllm.keys import rank_keys

PROMPT = range(11 * BLOCK - 3)


def stored_keys(engine, rank):
    return rank_keys(engine.ranks[rank], [key for save in engine.saves for key in save.keys])


def test_another_engine_loads_all_but_the_last_token(sidecar):
    assert ToyEngine(sidecar).run(PROMPT) == 0
    engine = ToyEngine(sidecar)
    assert engine.run(PROMPT) == 10 * BLOCK
    assert engine.run(PROMPT[: 10 * BLOCK]) == 9 * BLOCK
    assert engine.run(PROMPT[:BLOCK]) == 0
    assert not engine.saves
    assert engine.run([*PROMPT[: 3 * BLOCK + 2], *PROMPT]) == 3 * BLOCK


def test_only_what_the_engine_lacks_is_loaded(sidecar):
    engine = ToyEngine(sidecar)
    engine.run(PROMPT)
    request = Request(list(PROMPT))
    assert engine.match(request, 10 * BLOCK) == 0
    assert engine.match(request, 7 * BLOCK) == 3 * BLOCK
    engine.scheduler.allocated(request, range(100, 111), 3 * BLOCK)
    (load,) = engine.scheduler.plan({}, None).loads
    assert (load.keys, load.pages) == (engine.saves[0].keys[7:], [107, 108, 109])


def test_generated_tokens_are_saved_and_guesses_are_not(sidecar):
    engine, request = ToyEngine(sidecar), Request(list(PROMPT))
    engine.admit(request)
    engine.complete(request)
    request.output += [7]
    engine.step({request.request_id: 3})
    assert len(stored_keys(engine, 0)) == 10
    request.num_computed_tokens -= 2
    request.output += [8, 9]
    engine.step({request.request_id: 2})
    engine.settle()
    assert engine.saves[1].parent == engine.saves[0].keys[-1]
    assert ToyEngine(sidecar).run([*PROMPT, 7, 8, 9, 10]) == 11 * BLOCK


def test_a_preempted_request_loads_what_it_had_computed(sidecar):
    engine, request = ToyEngine(sidecar), Request(list(PROMPT))
    engine.admit(request)
    engine.complete(request)
    engine.free(request)
    request.num_preemptions, request.num_computed_tokens = 1, 0
    engine.settle()
    engine.admit(request)
    assert engine.complete(request) == 10 * BLOCK


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("block", [0, 6])
@pytest.mark.parametrize("is_late", [False, True])
def test_one_ranks_missing_block_is_a_miss_and_is_saved_again(sidecar, rank, block, is_late):
    engine, request = ToyEngine(sidecar, ranks=2), Request(list(PROMPT))
    engine.run(PROMPT)
    if is_late:
        assert engine.admit(request) == 10 * BLOCK
    assert sidecar.client().delete([stored_keys(engine, rank)[block]]) == 1
    if not is_late:
        assert engine.admit(request) == block * BLOCK
    assert engine.complete(request) == block * BLOCK
    engine.settle()
    assert ToyEngine(sidecar, ranks=2).run(PROMPT) == 10 * BLOCK


def test_ranks_with_the_same_kv_store_one_copy(sidecar):
    engine = ToyEngine(sidecar, ranks=4, copies=2)
    engine.run(PROMPT)
    assert sidecar.stat("dram_blocks") == 2 * 10
    assert ToyEngine(sidecar, ranks=4, copies=2).run(PROMPT) == 10 * BLOCK


def test_a_hit_outlasts_a_flood_until_it_is_loaded(sidecar):
    engine, request = ToyEngine(sidecar, ranks=2), Request(list(PROMPT))
    engine.run(PROMPT)
    assert engine.admit(request) == 10 * BLOCK
    client, block = sidecar.client(), bytes(1 << 20)
    keys = [random.Random(number).randbytes(32) for number in range(200)]
    for key in keys:
        client.put([key], [block], wait_for_disk=True)
    assert client.stats()["disk_evictions"] > 0
    assert engine.complete(request) == 10 * BLOCK


@pytest.mark.parametrize("end", ["loaded", "aborted"])
def test_holds_end_with_their_use(sidecar, end):
    engine, request = ToyEngine(sidecar, ranks=2), Request(list(PROMPT))
    engine.run(PROMPT)
    assert engine.admit(request) and sidecar.stat("leases") == 2
    engine.complete(request) if end == "loaded" else engine.finish(request)
    assert eventually(lambda: sidecar.stat("leases") == 0)
    assert sidecar.stat("expired_leases") == 0


def test_a_killed_sidecar_is_a_miss_and_a_restarted_one_is_found(sidecar):
    engine, request = ToyEngine(sidecar), Request(list(PROMPT))
    engine.run(PROMPT)
    sidecar.client().flush()
    assert engine.admit(request) == 10 * BLOCK
    sidecar.kill()
    engine.step()
    engine.settle()
    assert not any(engine.memory[0][0][: 10 * PAGE_BYTES])
    assert engine.complete(request) == 0
    engine.finish(request)
    assert engine.run(PROMPT) == 0
    sidecar.start()
    assert eventually(lambda: engine.run(PROMPT) == 10 * BLOCK)


def test_a_frozen_sidecar_delays_one_request_and_pins_half_of_the_pages(sidecar):
    engine = ToyEngine(sidecar, patience=0.05)
    with sidecar.frozen():
        for number in range(8):
            request = Request([number, *PROMPT])
            if number:
                assert engine.scheduler.match(request, 0) == 0
            assert engine.admit(request) == engine.complete(request) == 0
            engine.finish(request)
        assert len(engine.pool.free_pages()) == 32
    engine.settle()
    assert len(engine.pool.free_pages()) == 64
    assert ToyEngine(sidecar).run([0, *PROMPT]) == 10 * BLOCK


def test_pages_stay_pinned_until_every_rank_has_saved(sidecar):
    engine, request, gate = ToyEngine(sidecar, ranks=2), Request(list(PROMPT)), threading.Event()
    save = engine.movers[1].save
    engine.movers[1].save = lambda *arguments: gate.wait() and save(*arguments)
    engine.admit(request)
    engine.complete(request)
    engine.finish(request)
    assert eventually(lambda: sidecar.client().lookup(stored_keys(engine, 0)) == 10)
    twin = Request(list(PROMPT))
    assert engine.admit(twin) == engine.complete(twin) == 0
    engine.finish(twin)
    assert len(engine.saves) == 1 and len(engine.pool.free_pages()) == 54
    gate.set()
    engine.settle()
    assert engine.run(PROMPT) == 10 * BLOCK


def test_a_second_request_waits_for_the_firsts_load(sidecar):
    engine, first, second = ToyEngine(sidecar), Request(list(PROMPT)), Request(list(PROMPT))
    engine.run(PROMPT)
    assert engine.match(second) == engine.admit(first) == 10 * BLOCK
    assert engine.scheduler.match(second, 0) is None
    engine.complete(first)
    assert engine.scheduler.match(second, 10 * BLOCK) == 0


def test_an_exception_in_a_transfer_is_a_miss(sidecar):
    ToyEngine(sidecar).run(PROMPT)
    engine = ToyEngine(sidecar)
    engine.movers[0].load = engine.movers[0].save = None
    assert engine.run(PROMPT) == 0


def test_after_a_reset_nothing_is_shared_with_the_weights_on_disk(sidecar):
    engine = ToyEngine(sidecar)
    engine.run(PROMPT)
    engine.scheduler.forget_weights()
    assert [engine.run(PROMPT), engine.run(PROMPT)] == [0, 10 * BLOCK]
    engine.run([5, *PROMPT])
    assert ToyEngine(sidecar).run([5, *PROMPT]) == 0


def test_a_hit_of_100000_tokens(sidecar):
    first, second = (ToyEngine(sidecar, pages=13_000) for _ in range(2))
    for engine in first, second:
        engine._pages_of = lambda *_: ()
    assert [first.run(range(100_001)), second.run(range(100_001))] == [0, 100_000]


@pytest.mark.parametrize("seed", range(3))
def test_random_traffic_loads_only_right_kv_and_leaks_no_page(sidecar, seed):
    chance, engine, running, loaded = random.Random(seed), ToyEngine(sidecar, 2, pages=256), [], 0
    client = sidecar.client()
    for _ in range(60):
        tokens = [chance.randrange(2) for _ in range(chance.randrange(6))]
        request = Request([token for token in tokens for _ in range(BLOCK + 1)] + [9])
        engine.pool.enable_caching = False
        engine.admit(request)
        running.append(request)
        if engine.saves and chance.random() < 0.3:
            client.delete([chance.choice(stored_keys(engine, chance.randrange(2)))])
        while running and (len(running) > 4 or chance.random() < 0.5):
            request = running.pop(chance.randrange(len(running)))
            loaded += engine.complete(request)
            engine.finish(request)
        if len(engine.pool.free_pages()) < 32:
            engine.settle()
    for request in running:
        engine.complete(request)
        engine.finish(request)
    engine.settle()
    assert loaded and len(engine.pool.free_pages()) == 256
