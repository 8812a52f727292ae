"""What keys cover, and what stops a start."""

import shutil
import time
from types import SimpleNamespace

import pytest
from servers import eventually
from toy_engine import BLOCK, Request

from kvkeep.engines.identity import canonical, check_load_format, folder_digest, loaded_digest
from kvkeep.engines.settings import Settings, Unsupported
from kvkeep.vllm.keys import Chains


def weights(folder, data=b"weights", name="model.safetensors"):
    """Writes them so that the file's time of change moves, however coarse the clock."""
    folder.mkdir(exist_ok=True)
    path = folder / name
    before = path.stat().st_ctime_ns if path.exists() else 0
    assert eventually(lambda: path.write_bytes(data) and path.stat().st_ctime_ns > before)
    return folder


def adapter(folder, number=1, name="name"):
    return SimpleNamespace(lora_path=str(folder), lora_int_id=number, lora_name=name)


def image(identifier, offset):
    place = SimpleNamespace(offset=offset, length=BLOCK)
    return SimpleNamespace(identifier=identifier, mm_position=place)


def started(model=b"model", start_ns=None, hashes_media=True):
    return Chains(model, BLOCK, start_ns or time.time_ns(), hashes_media)


def keys(engine=None, **fields):
    chain = (engine or started()).of(Request([0] * 3 * BLOCK, **fields))
    return chain and chain.keys(0, 3)


def test_all_that_changes_the_kv_changes_the_keys(tmp_path):
    chains = [
        keys(),
        keys(started(b"other")),
        keys(cache_salt="name"),
        keys(cache_salt="name\udc80"),
        keys(lora_request=adapter(weights(tmp_path / "a"))),
        keys(lora_request=adapter(weights(tmp_path / "a", b"weightt"))),
        keys(lora_request=adapter(weights(tmp_path / "a", b"{}", "adapter_config.json"))),
        keys(mm_features=[image("name", 0)]),
        keys(mm_features=[image("namf", 0)]),
        keys(mm_features=[image("name", 1)]),
    ]
    assert len({key for chain in chains for key in chain}) == 3 * len(chains)
    assert keys() == chains[0]


def test_text_before_an_image_is_shared():
    plain, mixed = keys(), keys(mm_features=[image("cat", 2 * BLOCK - 1)])
    assert [one == other for one, other in zip(plain, mixed, strict=True)] == [True, False, False]


def test_an_adapter_that_changes_under_its_id_or_name_is_not_cached(tmp_path):
    folder, engine = weights(tmp_path / "a"), started()
    old = keys(engine, lora_request=adapter(folder))
    assert old == keys(lora_request=adapter(shutil.copytree(folder, tmp_path / "b"), 7))
    weights(folder, b"new")
    for number, name in (1, "name"), (2, "name"), (1, "other"):
        assert keys(engine, lora_request=adapter(folder, number, name)) is None
    assert keys(engine, lora_request=adapter(folder, 3, "new")) not in (None, old)


def test_an_adapter_that_changes_before_its_first_request_shares_no_keys(tmp_path):
    folder = weights(tmp_path / "a")
    start_ns = (folder / "model.safetensors").stat().st_ctime_ns
    engine, twin = started(start_ns=start_ns), started(start_ns=start_ns)
    weights(folder, b"new")
    own = keys(engine, lora_request=adapter(folder))
    assert own and own == keys(engine, lora_request=adapter(folder))
    assert own != keys(engine, lora_request=adapter(folder, 2, "loaded later"))
    assert own not in [keys(other, lora_request=adapter(folder)) for other in (twin, started())]


def test_images_that_the_engine_only_counts_are_not_cached():
    engine = started(hashes_media=False)
    assert keys(engine, mm_features=[image("renderer0-mm-1-image-0", 0)]) is None
    assert keys(engine) == keys()


def test_what_keys_cannot_cover_is_not_cached(tmp_path):
    assert keys(prompt_embeds=object()) is None
    assert keys(resumable=True) is None
    assert keys(lora_request=adapter(tmp_path)) is None


def test_a_model_is_its_contents(tmp_path):
    folder = weights(tmp_path / "model")
    digests = [folder_digest(folder)]
    for name in "README.md", "tokenizer_config.json":
        assert folder_digest(weights(folder, name=name)) == digests[0]
    (folder / "__init__.py").touch()
    assert folder_digest(shutil.copytree(folder, tmp_path / "copy")) == digests[0]
    for name in "model.safetensors", "config.json", "modeling.py", "pytorch_model.bin":
        digests.append(folder_digest(weights(folder, b"weightt", name)))
    assert len(set(digests)) == 5


def test_weights_that_change_during_the_start_are_refused(tmp_path):
    folder = weights(tmp_path / "model")
    assert loaded_digest(str(folder), None, None, time.time_ns()) == folder_digest(folder)
    start_ns = (folder / "model.safetensors").stat().st_ctime_ns
    with pytest.raises(Unsupported, match="changed while the engine started"):
        loaded_digest(str(weights(folder, b"new")), None, None, start_ns)


def test_settings_are_text_in_one_order():
    assert canonical({"b": {2: {"y", "x"}, "1": int}, "a": (1,)}) == canonical(
        {"a": [1], "b": {"1": int, 2: {"x", "y"}}}
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"adress": "unix:/a"}, "no setting 'adress'"),
        ({"tls": "false"}, "tls is true or false, not 'false'"),
        ({"address": 7}, "address is a string"),
        ({"address": "sidecar.sock"}, "not unix:PATH or HOST:PORT"),
        ({"tls_authority": "/no/such.pem"}, "such.pem"),
    ],
)
def test_bad_settings_are_named(values, message):
    with pytest.raises(Unsupported, match=message):
        Settings.parse(values).connect()


def test_weights_from_no_folder_are_refused():
    with pytest.raises(Unsupported, match="load format 'dummy'"):
        check_load_format("dummy")


def test_a_refusal_stops_the_start_and_an_outage_does_not(sidecar, monkeypatch, caplog):
    sidecar.stop()
    client = Settings(sidecar.address).connect()
    assert "until the sidecar is up" in caplog.text
    sidecar.command += ["--listen", "127.0.0.1:0"]
    sidecar.start()
    assert eventually(lambda: client.put([bytes(range(32))], [b"block"]) == [True])
    monkeypatch.setenv("KVKEEP_TOKEN", "wrong")
    with pytest.raises(Unsupported, match="token"):
        Settings(sidecar.tcp).connect()
