"""`serve --certificate`, from a false certificate to its revocation."""

import json
import shutil

import pytest
from running import assistant

from kvkeep import SidecarError

POLICY = "streaming:keep=0.05"


def ask(server, question, max_tokens=8):
    return server.grpc.generate("docs", question, max_tokens=max_tokens).result()


@pytest.fixture
def false_certificate(kvkeep, stored, tmp_path):
    """As if the policy had agreed on every question of the sample, and traffic had then changed."""
    questions = tmp_path / "questions.csv"
    questions.write_text("question\n" + "".join(f"Why {i}?\n" for i in range(29)))
    command = ["certify", "--context", "docs", "--data", questions, "--out", tmp_path]
    command += ["--policy", POLICY, "--risk", 0.1, "--max-tokens", 8]
    kvkeep.run(*command, "--scorer-command", "echo 1")
    log = tmp_path / "answers.jsonl"
    entries = [json.loads(line) | {"answer": "so"} for line in log.read_text().splitlines()]
    log.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return kvkeep.json(*command)["certificate"]


def test_a_revocation_lasts_and_needs_no_sources(kvkeep, tiny, docs, false_certificate, serve):
    command = ["ask", "docs", "Who?", "--max-tokens", 8]
    compress = ["compress", docs, "--name", "docs", "--model", tiny]
    kvkeep.run(*compress, "--policy", "full")
    full_answer = kvkeep.json(*command)["text"]
    assert kvkeep.json(*compress, "--certificate", false_certificate)["policy"] == POLICY
    assert kvkeep.json(*command)["text"] != full_answer
    shutil.rmtree(docs)

    with serve("--certificate", false_certificate, "--sample", 1) as server:
        policies = [ask(server, f"What {i}?").policy for i in range(20)]
        served = policies.count(POLICY)
        assert 0 < served < 20 and policies[served:] == ["full"] * (20 - served)
        assert server.metric("certificate_revoked") == 1
        assert server.metric("certificate_samples_total") == served
        assert server.metric("fallback_answers_total") == 20 - served

    with serve("--certificate", false_certificate) as server:
        answer = ask(server, "Who?")
        assert answer.text == full_answer and "revoked" in answer.fallback_reason
    answer = kvkeep.json(*command)
    assert (answer["text"], answer["policy"]) == (full_answer, "full")

    next((kvkeep.store / "monitors").iterdir()).write_text("{")
    assert "unreadable" in kvkeep.json(*command)["fallback_reason"]


def test_only_sampled_questions_are_compared(false_certificate, serve):
    with serve("--certificate", false_certificate, "--sample", 0) as server:
        assert {ask(server, f"What {i}?").policy for i in range(10)} == {POLICY}
        assert server.metric("certificate_samples_total") == 0


def test_every_route_obeys_the_certificate(kvkeep, tiny, docs, false_certificate, serve):
    def reason(*messages, **settings):
        ruling = server.chat("docs", *messages, **{"max_tokens": 8} | settings).kvkeep
        assert (ruling["policy"] == POLICY) == bool(ruling["certificate"])
        assert ruling["policy"] == ("full" if ruling["fallback_reason"] else POLICY)
        return ruling["fallback_reason"]

    def check():
        assert reason("Who?") == ""
        assert "single questions" in reason("Who?", assistant("So."), "Why?")
        assert "single questions" in reason({"role": "system", "content": "Be brief."}, "Who?")
        assert "greedy" in reason("Who?", temperature=1)
        completion = server.openai.completions.create(model="docs", prompt="Who?")
        assert (completion.kvkeep["policy"], completion.usage.completion_tokens) == (POLICY, 8)

    with serve("--certificate", false_certificate, "--sample", 0, "--model", tiny) as server:
        check()
        with pytest.raises(SidecarError, match="certificate chooses"):
            server.grpc.compress("new", {"a": "text"}, policy="quant:k2v2")
        made = server.grpc.compress("new", {"a": "text"})
        assert made.context.policy == "full" and "'docs' alone" in made.fallback_reason
        kvkeep.run(
            "compress", docs, "--name", "docs", "--model", tiny, "--certificate", false_certificate
        )
    with serve() as server:  # The context's own certificate rules.
        check()


def test_more_tokens_than_certified_get_the_full_cache(false_certificate, serve):
    with serve("--certificate", false_certificate, "--sample", 0) as server:
        certified = ask(server, "Who?")
        longer = ask(server, "Who?", max_tokens=9)
        assert longer.policy == "full" and "up to 8 tokens" in longer.fallback_reason
        assert certified.policy == POLICY and ask(server, "Who?", max_tokens=0) == certified


def test_a_revocation_that_the_disk_refused_is_written_later(kvkeep, false_certificate, serve):
    folder = kvkeep.store / "monitors"
    with serve("--certificate", false_certificate, "--sample", 1) as server:
        ask(server, "Who?")
        ask(server, "Who?", max_tokens=9)  # It waits for the comparison of the first.
        (record,) = folder.iterdir()
        shutil.rmtree(folder)
        folder.touch()
        assert [ask(server, f"What {i}?") for i in range(20)][-1].policy == "full"
        folder.unlink()
        for _ in range(2):  # The second waits for the work that follows the first.
            assert "revoked" in ask(server, "Who?").fallback_reason
        assert json.loads(record.read_text())["revoked"]
