"""The files for other engines. tests/engines/portable gives them to the engines themselves."""

import json
import math
import struct

import pytest
from harness import write_random_weights

from kvkeep.llama_cpp import read_slot
from kvkeep.portable import PortableError, read_context
from kvkeep.weights import weights_digest

PORTABLE = "surgeon:keep=0.25,portable"
LAYERS, CHANNELS, HALF = 2, 32, 16
MAGIC = 0x67677371


@pytest.fixture
def export(kvkeep, tiny, docs, tmp_path):
    def run(policy, kind, *flags):
        kvkeep.run("compress", docs, "--name", "docs", "--model", tiny, "--policy", policy)
        file = tmp_path / f"{policy}.{kind}"
        kvkeep.run("export", "docs", file, "--format", kind, *flags)
        return file

    return run


def rows_of(data):
    numbers = [struct.unpack("<f", b"\0\0" + data[i : i + 2])[0] for i in range(0, len(data), 2)]
    return [numbers[i : i + CHANNELS] for i in range(0, len(numbers), CHANNELS)]


def saved_slot(version=2, streams=(1,), transposed=0, layers=LAYERS, key_type=1, value_type=1):
    """As a server writes one, with `streams` giving each stream's count of cells."""
    words = [MAGIC, version, 1, 42, len(streams)]
    for cells in streams:
        words += [cells]
        if cells:
            words += [0, 1, 0, transposed, layers]
            for kind in (key_type, value_type):
                words += [kind, 2 * CHANNELS, 0, *[0] * HALF] * layers
    return struct.pack(f"<{len(words)}I", *words)


def test_a_full_context_keeps_its_tokens_and_names_its_model(export, tiny):
    file = export("full", "safetensors")
    context = read_context(file)
    about = context.description
    assert file.stat().st_mode & 0o777 == 0o600
    assert (about.placeholders, about.ids[0], len(about.ids)) == (False, 1, about.tokens)
    assert about.weights == weights_digest(tiny).hex()
    assert about.rope_frequencies == pytest.approx([10000 ** (-i / HALF) for i in range(HALF)])
    assert about.question_ids("Hi", lambda text: list(text.encode()))[:4] == [32, 72, 105, 2]

    data = file.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    entry = json.loads(data[8:start])["layers.1.values"]
    assert (entry["dtype"], entry["shape"]) == ("BF16", [1, about.tokens, CHANNELS])
    assert data[start:][slice(*entry["data_offsets"])] == context.values[1]


def test_a_context_outlasts_its_file_being_overwritten(export):
    file = export("full", "safetensors")
    context = read_context(file)
    values = bytes(context.values[-1])
    file.write_bytes(bytes(file.stat().st_size))
    assert any(values) and context.values[-1] == values


def test_keys_are_turned_back_by_the_dropped_positions(export):
    full = read_context(export("full", "safetensors"))
    small = read_context(export(PORTABLE, "safetensors"))
    dropped = small.description.tokens - len(small.description.ids)
    assert 200 < dropped < 220
    # The template's entries are the same in both.
    assert small.values[1][: 2 * CHANNELS * 20] == full.values[1][: 2 * CHANNELS * 20]
    for before, after in zip(rows_of(full.keys[1])[:20], rows_of(small.keys[1]), strict=False):
        for i, frequency in enumerate(full.description.rope_frequencies):
            turn = complex(math.cos(dropped * frequency), -math.sin(dropped * frequency))
            wanted = complex(before[i], before[i + HALF]) * turn
            assert complex(after[i], after[i + HALF]) == pytest.approx(wanted, rel=2**-8)


def test_placeholders_belong_to_one_context(export, docs, tiny):
    def ids():
        about = read_context(export(PORTABLE, "safetensors")).description
        assert about.placeholders and about.ids[0] == 2 and max(about.ids) < 49152
        return about.ids

    first = ids()
    assert first == ids() == read_slot(export(PORTABLE, "llama.cpp")).ids
    (docs / "site.md").write_text((docs / "site.md").read_text().replace("a", "e", 1))
    second = ids()
    write_random_weights(tiny, seed=2)
    assert len({tuple(each[:4]) for each in (first, second, ids())}) == 3


@pytest.mark.parametrize("streams, transposed", [((1,), 0), ((0, 1, 0), 1)])
def test_a_slot_has_the_servers_layout(export, tmp_path, streams, transposed):
    (tmp_path / "saved").write_bytes(saved_slot(streams=streams, transposed=transposed))
    context = read_context(export("full", "safetensors"))
    data = export("full", "llama.cpp", "--like", tmp_path / "saved").read_bytes()
    ids = context.description.ids
    cells = [word for position in range(len(ids)) for word in (position, 1, 0)]
    head = [MAGIC, 2, len(ids), *ids, len(streams), len(ids), *cells, transposed, LAYERS]
    assert list(struct.unpack_from(f"<{len(head)}I", data)) == head

    at = 4 * len(head)
    for index, tensor in enumerate(context.keys + context.values):
        rows, lead = rows_of(tensor), (1, 2 * CHANNELS, 0)
        if index < LAYERS:
            rows = [[row[i // 2 + i % 2 * HALF] for i in range(CHANNELS)] for row in rows]
        elif transposed:
            rows, lead = zip(*rows, strict=True), (1, 2, CHANNELS)
        numbers = [number for row in rows for number in row]
        wanted = struct.pack(f"<3I{len(numbers)}e", *lead, *numbers)
        assert data[at : at + len(wanted)] == wanted
        at += len(wanted)
    assert data[at:].startswith(bytes(4 * (len(streams) - 1)) + b'{"version": 1')


def test_a_server_that_cannot_be_matched_is_named(kvkeep, export, tmp_path):
    export("full", "llama.cpp")
    like = tmp_path / "saved"
    for saved, words in [
        (saved_slot(version=3), "slot-file version 3"),
        (saved_slot(key_type=8), "ggml type 8"),
        (saved_slot(value_type=2), "ggml type 2"),
        (saved_slot(layers=3), "another model"),
        (saved_slot(streams=(0, 0)), "the slot is empty"),
        (saved_slot()[:200], "cut off"),
        (b"GGUF", "not a llama.cpp slot file"),
    ]:
        like.write_bytes(saved)
        flags = ["--format", "llama.cpp", "--like", like]
        kvkeep.refuses("export", "docs", tmp_path / "out", *flags, saying=[words])
    kvkeep.refuses("export", "docs", "out", "--like", like, saying=["--format llama.cpp"], status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "policy, cause", [("quant:k4v4", "quantized"), ("surgeon:keep=0.25", "biases")]
)
def test_other_policies_are_told_what_to_do(kvkeep, tiny, docs, tmp_path, policy, cause):
    kvkeep.run("compress", docs, "--name", "docs", "--model", tiny, "--policy", policy)
    for kind in ("safetensors", "llama.cpp"):
        saying = [cause, "--policy surgeon:keep=0.1,portable"]
        kvkeep.refuses("export", "docs", tmp_path / "out", "--format", kind, saying=saying)


def test_no_other_file_is_replaced_and_no_other_model_described(kvkeep, export, tiny):
    file = export("full", "safetensors")
    weights = tiny / "model.safetensors"
    kvkeep.refuses("export", "docs", weights, "--format", "safetensors", saying=["exists"])
    kvkeep.refuses("export", "docs", file, "--format", "llama.cpp", saying=["exists"])
    write_random_weights(tiny, seed=2)
    kvkeep.refuses("export", "docs", file, "--format", "safetensors", saying=["other weights"])


@pytest.mark.parametrize("kind, read", [("safetensors", read_context), ("llama.cpp", read_slot)])
def test_readers_refuse_damage(export, kind, read):
    file = export("full", kind)
    good = file.read_bytes()
    flipped = good[:-30000] + bytes([good[-30000] ^ 1]) + good[-29999:]
    for bad in (b"", b"text", good[:100], good[:-1], flipped, good.replace(b"docs", b"dogs")):
        file.write_bytes(bad)
        with pytest.raises(PortableError, match="damaged|not a whole file"):
            read(file)


def test_a_newer_version_is_refused_by_name(export):
    file = export("full", "safetensors")
    file.write_bytes(file.read_bytes().replace(b'version\\": 1', b'version\\": 2'))
    with pytest.raises(PortableError, match="portable version 2"):
        read_context(file)
