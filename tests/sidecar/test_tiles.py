"""Blocks that are kept as tiles, through the Python client."""

import itertools
import math
import random
import struct

import pytest
from servers import Chain

import kvkeep

VLLM_CPU = {"layer": 2, "head": 2, "kv": 2, "token": 32, "channel": 32}
LAYOUTS = [
    (VLLM_CPU, True),
    ({"layer": 2, "page": 3, "token": 16, "head": 2, "kv": 2, "channel": 16}, False),
    ({"kv": 2, "token": 133, "layer": 2, "channel": 48}, False),
    ({"page": 5, "kv": 2, "channel": 32, "token": 7}, False),
]


def encode(numbers, dtype):
    if dtype == "float16":
        return struct.pack(f"<{len(numbers)}e", *numbers)
    return memoryview(struct.pack(f"<{len(numbers)}f", *numbers)).cast("H")[1::2].tobytes()


def decode(block, dtype):
    if dtype == "float16":
        return struct.unpack(f"<{len(block) // 2}e", block)
    wide = memoryview(bytearray(2 * len(block)))
    wide.cast("H")[1::2] = memoryview(block).cast("H")
    return wide.cast("f").tolist()


def coordinates(axes, transposed_keys):
    """Of each element of a block, in order."""
    for index in itertools.product(*map(range, axes.values())):
        place = dict(zip(axes, index, strict=True))
        if transposed_keys and place["kv"] == 0:
            flat = place["token"] * axes["channel"] + place["channel"]
            place["channel"], place["token"] = divmod(flat, axes["token"])
        yield place


def noise(tiles, seed=0):
    generator = random.Random(seed)
    return encode([generator.gauss(0, 1) for _ in range(tiles.block_bytes // 2)], tiles.dtype)


def through(client, name, block):
    keys, copy = Chain(name, 1, 1).keys, bytearray(len(block))
    assert client.put(keys, [block]) == [True]
    assert client.get(keys, [copy]) == [len(block)]
    return copy


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(("axes", "transposed_keys"), LAYOUTS)
def test_keys_and_values_get_their_own_widths_and_each_head_its_own_scale(
    sidecar, axes, transposed_keys, dtype
):
    places, generator = list(coordinates(axes, transposed_keys)), random.Random(1)
    planes = [(place["kv"], place.get("layer", 0), place.get("head", 0)) for place in places]
    block = encode([generator.gauss(0, 9 ** sum(plane) / 100) for plane in planes], dtype)
    tiles = kvkeep.Tiles("quant:k8v3", dtype, axes, transposed_keys)
    copy = through(kvkeep.Client(sidecar.address, tiles=tiles, deadline=60), "a", block)
    pairs = list(zip(planes, decode(block, dtype), decode(copy, dtype), strict=True))
    for plane in set(planes):
        given, got = zip(*(pair for where, *pair in pairs if where == plane), strict=True)
        least, most = (0.1, 0.22) if plane[0] else (0.001, 0.01)
        assert least < math.dist(given, got) / math.hypot(*given) < most


def test_the_same_entries_come_back_alike_in_every_layout(sidecar):
    generator, results = random.Random(2), []
    entries = {}
    for order, transposed_keys in [
        ("layer head kv token channel", True),
        ("kv token layer head channel", False),
        ("head layer kv channel token", False),
    ]:
        axes = {name: VLLM_CPU[name] for name in order.split()}
        places = [tuple(sorted(place.items())) for place in coordinates(axes, transposed_keys)]
        numbers = [entries.setdefault(place, generator.gauss(0, 1)) for place in places]
        tiles = kvkeep.Tiles("quant:k4v2", "bfloat16", axes, transposed_keys)
        client = kvkeep.Client(sidecar.address, tiles=tiles, deadline=60)
        copy = through(client, "a", encode(numbers, "bfloat16"))
        results.append(dict(zip(places, decode(copy, "bfloat16"), strict=True)))
    assert results[0] == results[1] == results[2]


def test_lossy_and_exact_blocks_never_meet(sidecar):
    small, large = (kvkeep.Tiles(f"quant:k{n}v{n}", "bfloat16", VLLM_CPU) for n in (2, 8))
    lossy, other = (kvkeep.Client(sidecar.address, tiles=t, deadline=60) for t in (small, large))
    exact, block, keys = sidecar.client(), noise(small), Chain("a", 1, 1).keys
    assert through(lossy, "a", block) != block
    assert [client.lookup(keys) for client in (lossy, other, exact)] == [1, 0, 0]
    assert (lossy.hold(keys).blocks, lossy.pin(keys)) == (1, [True])
    assert through(exact, "a", block) == block
    # For each of 4 heads, two planes: 2-bit codes, a step and a centre a row, and a scale a column.
    assert lossy.tile_bytes() == 4 * 2 * (32 * 32 // 4 + 32 * 4 + 32 * 2)
    assert exact.stats()["dram_used_bytes"] == len(block) + 4096
    assert (lossy.delete(keys), exact.lookup(keys)) == (1, 1)


def test_a_long_chain_comes_from_disk_and_a_bad_block_fails_alone(sidecar):
    tiles = kvkeep.Tiles("quant:k4v4", "float16", VLLM_CPU | {"layer": 8})
    client = kvkeep.Client(sidecar.address, tiles=tiles, deadline=60)
    kinds = [noise(tiles, seed) for seed in range(3)]
    wanted = [through(client, seed, block) for seed, block in enumerate(kinds)]
    keys, blocks = Chain("long", 300, 1).keys, kinds * 100
    blocks[200] = encode([math.nan], "float16") + blocks[200][2:]
    assert client.put(keys, blocks, wait_for_disk=True) == [n != 200 for n in range(300)]
    client.flush()
    client.drop_memory()
    copies = [[bytearray(1000), bytearray(tiles.block_bytes - 1000)] for _ in keys]
    copies[7].pop()
    sizes = client.get(keys, copies)
    assert sizes == [0 if n in (7, 200) else tiles.block_bytes for n in range(300)]
    assert all(b"".join(copies[n]) == wanted[n % 3] for n in range(300) if sizes[n])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"policy": "surgeon:keep=0.1"}, "surgeon:keep=0.1"),
        ({"policy": "quant:k4v4,recent=8"}, "recent=8"),
        ({"dtype": "float8_e4m3fn"}, "float8_e4m3fn"),
        ({"axes": {"layer": 2, "token": 64, "channel": 576}}, 'no axis "kv"'),
        ({"axes": {"kv": 2, "token": 64, "channel": 72}}, "not 72"),
        ({"axes": {"kv": 1, "token": 64, "channel": 64}}, "size 2"),
        ({"axes": {"kv": 2, "state": 64, "channel": 64}}, '"state"'),
        ({"axes": {"token": 64, "channel": 64, "kv": 2}}, "last axis"),
        ({"axes": {"kv": 2, "token": 1, "channel": 64}}, "no smaller"),
        ({"axes": dict.fromkeys(VLLM_CPU, 1 << 31)}, "block"),
        ({"axes": {"token": 64, "kv": 2, "channel": 64}, "transposed_keys": True}, "transposed"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(sidecar, change, cause):
    tiles = kvkeep.Tiles("quant:k4v4", "bfloat16", VLLM_CPU)._replace(**change)
    client = kvkeep.Client(sidecar.address, tiles=tiles, deadline=60)
    with pytest.raises(kvkeep.SidecarError, match=cause):
        client.tile_bytes()
    assert client.lookup([bytes(32)]) == 0


def test_wrong_uses_of_tiles_raise():
    tiles = kvkeep.Tiles("quant:k4v4", "bfloat16", VLLM_CPU)
    with pytest.raises(ValueError, match="Unix socket"):
        kvkeep.Client("127.0.0.1:1", tiles=tiles)
    with pytest.raises(ValueError, match="GPU pages"):
        kvkeep.Client(tiles=tiles).register_pages([])
    with pytest.raises(ValueError, match="has 16384 bytes"):
        kvkeep.Client(tiles=tiles).put([bytes(32)], [bytes(100)])
