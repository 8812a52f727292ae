import json
import struct
from pathlib import Path

import pytest
from harness import EXAMPLES, REAL_MODEL, TINY_CONFIG, write_random_weights

SIZE = TINY_CONFIG["hidden_size"] // TINY_CONFIG["num_attention_heads"]
OWN_TEXT = "".join(f"Line {n} of a text of one's own, on topic {n * n % 17}.\n" for n in range(60))


@pytest.fixture
def alone(kvkeep, tmp_path):
    """With no calibration of any model yet."""
    kvkeep.environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    return kvkeep


def calibrations(kvkeep):
    return list((Path(kvkeep.environment["XDG_CACHE_HOME"]) / "kvkeep/calibrations").glob("*"))


def compress(kvkeep, model, policy="quant:k2v2"):
    return kvkeep.json("compress", EXAMPLES, "--name", "a", "--model", model, "--policy", policy)


def write_rotations(path, layers=2, shape=(SIZE, SIZE), cell=1.0):
    """Each reverses the channels."""
    matrix = [cell * (i + j == shape[-1] - 1) for i in range(shape[-2]) for j in range(shape[-1])]
    data = struct.pack(f"<{len(matrix)}f", *matrix)
    names = [f"{plane}.{layer}" for plane in ("keys", "values") for layer in range(layers)]
    header = {
        name: {"dtype": "F32", "shape": shape, "data_offsets": [i * len(data), (i + 1) * len(data)]}
        for i, name in enumerate(names)
    }
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data * len(names))
    return path


def test_a_model_is_calibrated_once_at_first_need(alone, tiny):
    compress(alone, tiny, "kvarn:k2v2")
    assert calibrations(alone) == []
    first = compress(alone, tiny)
    [file] = calibrations(alone)
    assert first["basis_bytes"] == 2 * 4 * SIZE * SIZE
    assert file.stat().st_mode & 0o077 == 0
    made, content = file.stat().st_ino, file.read_bytes()
    compress(alone, tiny, "quant:bits=2.5")
    assert file.stat().st_ino == made

    file.write_bytes(content[:-100])
    assert compress(alone, tiny)["kl"] == first["kl"]
    assert file.read_bytes() == content

    write_random_weights(tiny, seed=2)
    compress(alone, tiny)
    assert len(calibrations(alone)) == 2


def test_a_context_answers_alike_after_another_calibration_and_elsewhere(
    alone, make_kvkeep, tiny, tmp_path
):
    before = compress(alone, tiny)
    ask = ["ask", "a", "What is the cat called?", "--max-tokens", 8]
    answer = alone.json(*ask)["text"]
    (tmp_path / "own.txt").write_text(OWN_TEXT)
    report = alone.json("calibrate", "--model", tiny, "--text", tmp_path / "own.txt")
    assert calibrations(alone) == [Path(report["file"])]
    assert alone.json(*ask)["text"] == answer

    alone.run("export", "a", tmp_path / "a.kvkeep")
    other = make_kvkeep()
    other.run("import", tmp_path / "a.kvkeep")
    assert other.json(*ask)["text"] == answer
    assert compress(alone, tiny)["kl"] != before["kl"]


def test_oscar_takes_given_rotations_and_bad_input_changes_nothing(alone, tiny, tmp_path):
    def calibrate(*arguments, status=0):
        return alone.run("calibrate", "--model", tiny, *arguments, status=status)[1]

    path = tmp_path / "rotations.safetensors"
    calibrate()
    content = calibrations(alone)[0].read_bytes()
    (tmp_path / "short.txt").write_text("Too short.")
    assert "512 tokens or more" in calibrate("--text", tmp_path / "short.txt", status=1)
    assert "oscar_rotations.py" in calibrate("--rotations", tmp_path / "k.pt", status=1)
    for wrong, words in [
        ({"layers": 1}, "no tensor keys.1"),
        ({"layers": 3}, "more layers"),
        ({"shape": (16, 16)}, "keys.0 is F32 [16, 16]"),
        ({"cell": 2.0}, "keys.0 is not a rotation"),
    ]:
        assert words in calibrate("--rotations", write_rotations(path, **wrong), status=1)
    assert calibrations(alone)[0].read_bytes() == content

    calibrate("--rotations", write_rotations(path))
    for_each_layer = calibrations(alone)[0].read_bytes()
    assert for_each_layer != content
    calibrate("--rotations", write_rotations(path, shape=(1, SIZE, SIZE)))
    assert calibrations(alone)[0].read_bytes() == for_each_layer
    (tmp_path / "long.txt").write_text(OWN_TEXT)
    arguments = ["--name", "b", "--model", tiny, "--policy", "oscar:k2v2"]
    assert alone.json("compress", tmp_path / "long.txt", *arguments)["basis_bytes"] > 0


def test_a_text_of_one_repeated_word_does_not_ruin_the_model(alone, tmp_path):
    (tmp_path / "narrow.txt").write_text(" the" * 600)
    alone.run("calibrate", "--model", REAL_MODEL, "--text", tmp_path / "narrow.txt")
    assert compress(alone, REAL_MODEL, "quant:k4v4")["kl"] < 0.01
