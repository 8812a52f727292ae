"""Compress over gRPC, whose caller sends text and never names a file of the server's."""

import shutil

import grpc
import pytest
from harness import write_random_weights

from kvkeep import SidecarError
from kvkeep.v1 import contexts_pb2 as pb


def test_sent_text_gives_the_context_that_its_files_give(kvkeep, tiny, docs, stored, serve):
    files = {f"docs/{path.name}": path.read_text() for path in sorted(docs.iterdir())}
    saved = {label: text.replace("\n", "\r\n").encode("utf-8-sig") for label, text in files.items()}
    junk = {"docs/.env": "A=1", "logo.png": b"\x89PNG\0", "blank": " "}
    with serve("--model", tiny) as server:
        made = server.grpc.compress("sent", saved | junk, policy=stored["policy"])
        assert set(made.skipped) == set(junk)
        assert made.context[2:4] == (stored["policy"], stored["tokens"])
        assert made.context.kl == pytest.approx(stored["kl"])
        assert server.grpc.contexts()[1] == made.context
        assert server.text("sent", "Why?") == server.text("docs", "Why?")
    assert kvkeep.json("ask", "sent", "Why?", "--max-tokens", 1)["sources"] == "same"


def test_a_caller_chooses_no_path_and_no_model(kvkeep, tiny, tiny_original, docs, serve):
    with serve() as server, pytest.raises(SidecarError, match="--model"):
        server.grpc.compress("a", {"a": "text"}, model=str(tiny))
    with serve("--model", tiny) as server:
        for model in [str(tiny_original), f"{tiny}/."]:
            with pytest.raises(SidecarError, match="no --model of this server"):
                server.grpc.compress("a", {"a": "text"}, model=model)
        with pytest.raises(SidecarError, match="no usable text"):
            server.grpc.compress("a", {str(docs / "site.md"): ""})
        for wrong in [{"policy": "tiny"}, {"ratio": 0.5}, {"policy": "full", "ratio": 2}]:
            with pytest.raises(SidecarError) as refused:
                server.grpc.compress("a", {"a": "text"}, **wrong)
            assert refused.value.code == "INVALID_ARGUMENT"
        with pytest.raises(SidecarError, match="at most"):
            server.grpc.compress("a", {"a": b"a" * (65 << 20)})
        assert server.grpc.contexts() == []


def test_a_stream_that_is_cut_off_replaces_nothing(kvkeep, tiny, stored, serve):
    start = pb.CompressRequest(name="docs", files=[pb.SentFile(label="a", text=b"The start")])
    with serve("--model", tiny) as server:
        with grpc.insecure_channel(f"unix:{kvkeep.store}/sidecar.sock") as channel:
            call = channel.stream_unary("/kvkeep.v1.Contexts/Compress")
            with pytest.raises(grpc.RpcError, match="marked last"):
                call(iter([start.SerializeToString()]))
        assert server.grpc.contexts()[0].tokens == stored["tokens"]


def test_compressing_keeps_to_the_revision_that_is_served(kvkeep, tiny, serve, tmp_path):
    kvkeep.environment |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    cached = tmp_path / "hub/models--own--tiny"
    served, newer = "a" * 40, "b" * 40
    shutil.copytree(tiny, cached / "snapshots" / served)
    write_random_weights(shutil.copytree(tiny, cached / "snapshots" / newer), seed=2)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(served)
    with serve("--model", "own/tiny") as server:
        (cached / "refs/main").write_text(newer)
        server.grpc.compress("a", {"a": "Some text."}, policy="full")
        assert server.text("a", "Why?")
    assert kvkeep.json("show", "a")["model_folder"].endswith(served)
