"""The queue, and what the server keeps loaded, on models with random weights."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from harness import write_random_weights
from running import assistant, user

from kvkeep import SidecarError

CHAT = "/v1/chat/completions"


def openings(texts):
    """What a batch must not change. Its rounding may flip a random model's later near ties."""
    return [text[:3] for text in texts]


def story(subject, lines):
    return "".join(f"The {subject} number {i} went home.\n" for i in range(lines))


def test_a_full_queue_refuses_and_a_client_that_leaves_is_dropped(endless, serve):
    with serve("--batch", 1, "--queue", 1) as server:
        running = server.send(CHAT, endless)
        server.await_metric("requests_running", 1)
        waiting = server.send(CHAT, endless | {"stream": True})
        server.await_metric("requests_waiting", 1)
        with pytest.raises(openai.RateLimitError):
            server.text("docs", "Why?")
        with pytest.raises(SidecarError, match="busy"):
            server.grpc.generate("docs", "Why?").result()
        waiting.close()
        server.await_metric("requests_waiting", 0)
        running.close()
        server.await_metric("requests_cancelled_total", 2)

        with server.openai.chat.completions.create(**endless, stream=True) as stream:
            next(stream)
        server.await_metric("requests_cancelled_total", 3)
        next(iter(server.grpc.generate("docs", "Why?", max_tokens=endless["max_tokens"])))
        server.await_metric("requests_cancelled_total", 4)
        assert server.metric("answer_tokens_total") == 0
        assert server.text("docs", "Why?")


def test_a_request_joins_a_running_batch_and_a_stop_ends_the_rest(endless, serve):
    with serve() as server:
        alone = server.text("docs", "Who?")
        streams = [server.send(CHAT, endless | {"stream": True}).getresponse() for _ in range(3)]
        assert openings([server.text("docs", "Who?")]) == openings([alone])
        assert server.metric("requests_running") == 3
        assert server.metric("context_loads_total") == 1
        server.process.terminate()
        for events in ThreadPoolExecutor().map(
            lambda stream: stream.read().split(b"\n\n"), streams
        ):
            assert b"stopping" in events[-2]
        server.process.wait()


def test_a_context_is_served_as_it_is_now(kvkeep, tiny, stored, serve):
    with serve("--model", tiny) as server:
        turns = ["Why?", assistant("So."), "Who?"]
        before = server.chat("docs", *turns, max_tokens=8)
        tokens = server.grpc.compress(
            "docs", {"new": story("otter", 60)}, policy="full"
        ).context.tokens
        after = server.chat("docs", *turns, assistant("Me."), "When?", max_tokens=8)
        assert after.usage.prompt_tokens_details.cached_tokens == tokens > before.usage.total_tokens
        kvkeep.run("rm", "docs")
        with pytest.raises(openai.NotFoundError):
            server.text("docs", *turns)
        assert [model.id for model in server.openai.models.list()] == [str(tiny)]


def test_every_tier_gives_the_same_answers(kvkeep, tiny, serve):
    names = ["lynx", "otter", "walrus", "heron", "badger"]
    with serve("--model", tiny, "--loaded", "2MiB", dram="2MiB") as server:
        made = [server.grpc.compress(n, {n: story(n, 280)}, policy="full").context for n in names]
        assert sum(context.bytes for context in made) > 3 << 20

        def ask(name):
            counters = ["disk_hits_total", "dram_hits_total", "context_loads_total"]
            before = [server.metric(counter) for counter in counters]
            text = server.text(name, "Who went home?")
            assert server.metric("loaded_bytes") <= 2 << 20
            moved = [c for c, old in zip(counters, before, strict=True) if server.metric(c) > old]
            return moved[0].split("_")[0] if moved else "loaded", text

        server.grpc.drop_memory()
        texts = {}
        for name in names:
            tier, texts[name] = ask(name)
            assert tier == "disk" and ask(name) == ("loaded", texts[name])
        with ThreadPoolExecutor(10) as pool:
            together = pool.map(lambda name: server.text(name, "Who went home?"), names * 2)
        assert openings(together) == openings(texts.values()) * 2
        assert len(set(openings(texts.values()))) > 1
        assert server.metric("loaded_bytes") <= 2 << 20

    with serve("--loaded", "0", dram="4MiB") as server:
        for tier in ["disk", "dram"]:
            for name in names[:2]:
                before = server.metric(f"{tier}_hits_total")
                assert server.text(name, "Who went home?") == texts[name]
                assert server.metric(f"{tier}_hits_total") > before


def test_requests_share_the_chunks_of_a_repository(kvkeep, tiny, serve):
    files = {f"{name}.txt": story(name, 200) for name in ["lynx", "otter", "walrus"]}
    with serve("--model", tiny) as server:
        chunks = server.grpc.compress("zoo", files, policy="full").context.chunks
        for name in ["otter", "walrus", "lynx"]:
            asked = kvkeep.json("ask", "zoo", f"Which {name}?", "--max-tokens", 8)
            reply = server.chat("zoo", f"Which {name}?", max_tokens=8)
            assert reply.choices[0].message.content == asked["text"]
            assert reply.kvkeep["files"] == asked["files"] and asked["files"][0] == f"{name}.txt"
            assert reply.usage.prompt_tokens_details.cached_tokens == asked["cached_tokens"]
        assert asked["chunks"] < server.metric("context_loads_total") <= chunks + 1


def test_a_long_system_message_is_computed_once(tiny, serve):
    system = {"role": "system", "content": story("lynx", 30)}
    with serve("--model", tiny) as server:
        first = server.chat(str(tiny), system, "Why?", max_tokens=4)
        bytes_of_one = server.metric("loaded_bytes")
        second = server.chat(str(tiny), system, "Who?", max_tokens=4)
        assert first.usage.prompt_tokens_details.cached_tokens == 0
        assert second.usage.prompt_tokens_details.cached_tokens > first.usage.prompt_tokens - 10
        assert server.metric("loaded_bytes") < 1.5 * bytes_of_one


def test_a_long_answer_is_quantized_and_can_be_resumed_within_a_tile(kvkeep, tiny, docs, serve):
    def grown(name, policy):
        made = kvkeep.json("compress", docs, "--name", name, "--model", tiny, "--policy", policy)
        server.text(name, "Who?")
        before = server.metric("loaded_bytes")
        server.text(name, story("lynx", 100))
        bytes_kept = server.metric("loaded_bytes") - before
        usage = server.chat(name, story("lynx", 50) + "Why?", max_tokens=4).usage
        assert made["tokens"] + 400 < usage.prompt_tokens_details.cached_tokens
        return bytes_kept

    with serve() as server:
        assert grown("small", "quant:k4v4") < 0.7 * grown("exact", "full")


def test_two_models_are_loaded_at_most_and_none_is_fetched(kvkeep, tiny, docs, serve, tmp_path):
    expected = {}
    for seed in range(3):
        folder = shutil.copytree(tiny, tmp_path / f"model{seed}")
        write_random_weights(folder, seed)
        kvkeep.run("compress", docs, "--name", seed, "--model", folder, "--policy", "full")
        expected[str(seed)] = kvkeep.json("ask", seed, "Why?", "--max-tokens", 8)["text"]
    with serve() as server, ThreadPoolExecutor(6) as pool:
        texts = pool.map(lambda name: server.text(name, "Why?"), [*expected] * 2)
        assert openings(texts) == openings(expected.values()) * 2
        assert server.metric("loaded_models") == 2

    moved = shutil.move(tmp_path / "model0", tmp_path / "moved")
    with serve() as server:
        status, body = server.fetch(CHAT, {"model": "0", "messages": [user("Why?")]})
        assert status == 500 and str(tmp_path) not in json.dumps(body)
    with serve("--model", moved) as server:
        assert server.text("0", "Why?") == expected["0"]
        assert [context.name for context in server.grpc.contexts()] == ["0"]
        with pytest.raises(openai.NotFoundError, match="--model"):
            server.text("1", "Why?")


def test_a_context_chooses_no_folder_where_others_may_write_one(kvkeep, tiny, stored, serve):
    socket = ["--listen", f"unix:{kvkeep.store.parent}/shared.sock"]
    for door in [["--listen", "127.0.0.1:0"], [*socket, "--group", os.getgid()]]:
        with serve(*door) as server:
            with pytest.raises(openai.NotFoundError, match="--model"):
                server.text("docs", "Why?")
            assert server.metric("loaded_models") == 0 and not server.grpc.contexts()
    for flags in [socket, ["--listen", "127.0.0.1:0", "--model", tiny]]:
        with serve(*flags) as server:
            assert server.text("docs", "Why?")


def test_a_missing_calibration_is_made_before_an_answer_that_may_need_it(
    kvkeep, stored, serve, tmp_path
):
    kvkeep.environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    calibrations = tmp_path / "cache/kvkeep/calibrations"
    with serve() as server:
        opening = server.text("docs", "Why?")[:1]
        assert not calibrations.exists()
        reply = server.chat("docs", "Why?", max_tokens=500, stop=[opening])
        assert reply.usage.completion_tokens < 8
        assert len(list(calibrations.iterdir())) == 1
