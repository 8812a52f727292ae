import hashlib
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from harness import EXAMPLES, REAL_MODEL, edit_json, write_random_weights

# Five requests without an event meet it, in one family.
LOOSE = ["--risk", 0.5, "--max-tokens", 4]
SOURCE_SUFFIXES = {".cc", ".cu", ".cuh", ".h"}
MARKUP = '<script>alert("x")</script></td><img src=x>&amp;'


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def data(tmp_path):
    """Documents from 150 to 1,100 tokens, without references."""
    rows = [
        {"context": f"Note {i} says that it is so. " * (20 + 10 * i), "input": f"{MARKUP} {i}?"}
        for i in range(10)
    ]
    return write_lines(tmp_path / "data.jsonl", rows)


@pytest.fixture
def certify(kvkeep, tiny, data, tmp_path):
    def run(*more, out="out"):
        arguments = ["--model", tiny, "--data", data, "--out", tmp_path / out, *LOOSE]
        return kvkeep.json("certify", *arguments, *more)

    return run


@pytest.fixture
def certificate(certify):
    """Its scorer likes every answer."""
    result = certify("--policy", "quant:k8v8", "quant:k4v4", "--scorer-command", "echo 1")
    assert result["selected"] == "quant:k4v4"
    return result["certificate"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert not {"src", "href"} & dict(attributes).keys()

    def handle_data(self, text):
        self.text += text


def test_eval_measures_what_compress_makes_and_ask_answers(kvkeep, tmp_path):
    text = "\n\n".join(path.read_text() for path in sorted(EXAMPLES.iterdir())).strip()
    (tmp_path / "document.txt").write_text(text)
    model, question = ["--model", REAL_MODEL], "What is the cat's name?"
    made = kvkeep.json(
        "compress", tmp_path / "document.txt", "--name", "d", *model, "--policy", "quant:k4v4"
    )
    answer = kvkeep.json("ask", "d", question, "--max-tokens", 8)["text"]
    data = write_lines(tmp_path / "d", [{"context": text, "input": question, "answers": answer}])
    result = kvkeep.json(
        "eval", *model, "--data", data, "--max-tokens", 8, "--policy", "full", "full+quant:k4v4"
    )
    full, quant = result["policies"]
    assert (full["kl"], full["bytes"], full["score_se"]) == (0, made["full_bytes"], None)
    assert (quant["policy"], quant["score"], quant["bytes"]) == (
        "full+quant:k4v4",
        1,
        made["bytes"],
    )
    assert 0 < quant["kl"] < 0.1


def test_eval_gives_standard_errors_over_documents(kvkeep, tiny, data):
    scorer = """grep -q ' 0?' && echo 1 || echo 0"""
    arguments = ["--model", tiny, "--data", data, "--limit", 4, "--max-tokens", 2]
    result = kvkeep.json("eval", *arguments, "--policy", "full", "--scorer-command", scorer)
    assert (result["policies"][0]["score"], result["policies"][0]["score_se"]) == (0.25, 0.25)


def test_scores_give_a_certificate_and_a_report_in_which_markup_stays_text(kvkeep, tmp_path):
    rows = [
        {"id": i, "task": MARKUP, "question": f"secret {MARKUP}", "full": 1}
        | {"h2o:keep=0.5": int(i > 0), "h2o:keep=0.1": int(i > 7), "h2o:keep=0.05": 1}
        for i in range(200)
    ]
    arguments = ["certify", "--scores", write_lines(tmp_path / "s", rows), "--out", tmp_path]
    result = kvkeep.json(*arguments, "--engine", "vLLM")
    assert (result["selected"], result["fallback"], result["n"]) == ("h2o:keep=0.5", False, 200)
    assert [(p["events"], p["certified"]) for p in result["policies"]] == [
        (1, True),
        (8, False),
        (0, False),
    ]
    assert result["policies"][0]["p_value"] == pytest.approx(0.95**200 + 10 * 0.95**199)
    assert json.loads((tmp_path / "certificate.json").read_text())["scope"]["engine"] == "vLLM"
    page = Page(tmp_path / "report.html")
    assert f"secret {MARKUP}" in page.text and not {"script", "img"} & page.tags
    assert re.search(r"Raw rate within 5%\s*h2o:keep=0.05", page.text)

    kvkeep.run(*arguments, "--redact")
    assert "secret" not in (tmp_path / "report.html").read_text()


def test_too_few_requests_give_full_without_any_work(certify, tmp_path):
    result = certify("--policy", "quant:k8v8", "--limit", 4)
    assert (result["selected"], result["fallback"], result["needed"]) == ("full", True, 5)
    assert (tmp_path / "out" / "answers.jsonl").read_text() == ""


def test_too_few_that_could_degrade_give_full(certify):
    result = certify("--policy", "quant:k8v8", "--scorer-command", "echo 0")
    assert (result["fallback_reason"], result["n"]) == ("too_few_could_degrade", 0)
    assert "at least 5" in result["explanation"]


def test_a_run_resumes_and_scores_afresh(certify, tmp_path):
    arguments = ["--policy", "quant:k8v8", "quant:k2v2", "--scorer-command"]
    first = certify(*arguments, "echo 1")
    log = tmp_path / "out" / "answers.jsonl"
    whole = log.read_text()
    log.write_text(whole[: whole.index("\n", len(whole) // 2) - 5])
    assert certify(*arguments, "echo 1") == first
    assert len(log.read_text().splitlines()) == len(whole.splitlines()) + 1
    assert certify(*arguments, "echo 0")["fallback"]
    certify(*arguments, "echo 1", "--redact")
    assert not log.exists()


def test_a_policy_that_cannot_pass_is_stopped_and_an_error_is_an_event(certify, tmp_path):
    arguments = ["--policy", "quant:k8v8", "--scorer-command", "echo 1"]
    certify(*arguments)
    log = tmp_path / "out" / "answers.jsonl"
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    write_lines(log, [entry | {"failed": i % 2 == 1} for i, entry in enumerate(entries)])
    result = certify(*arguments)
    assert (result["fallback_reason"], result["policies"][0]["events"]) == ("none_passed", 2)


def test_wrong_usage_and_bad_data_are_refused(kvkeep, tiny, data, tmp_path):
    command = ["certify", "--out", tmp_path / "out"]
    kvkeep.refuses(*command, "--model", tiny, saying=["--data"], status=2)
    kvkeep.refuses(*command, "--scores", data, "--data", data, saying=["excludes"], status=2)
    kvkeep.refuses(*command, "--scores", data, "--risk", 5, saying=["--risk"], status=2)
    command += ["--model", tiny, "--data", data]
    kvkeep.refuses(*command, "--scorer", "f1", saying=["line 1", "answers"])
    kvkeep.refuses(*command, "--max-tokens", 3500, saying=["data.jsonl: line", "window"])


def test_compress_applies_a_certificate_only_where_it_holds(kvkeep, tiny, docs, certificate):
    def compress(path):
        arguments = ["--name", "c", "--model", tiny, "--certificate", certificate]
        made = kvkeep.json("compress", path, *arguments)
        assert (made["policy"] == "full") == (made["bytes"] == made["full_bytes"])
        return made["policy"], made["fallback_reason"]

    assert compress(docs) == ("quant:k4v4", "")
    policy, reason = compress(docs / "data.md")
    assert policy == "full" and "the certificate covers" in reason
    write_random_weights(tiny, seed=2)
    policy, reason = compress(docs)
    assert policy == "full" and "other weights" in reason


def test_an_edited_or_newer_certificate_is_refused(kvkeep, stored, certificate, tmp_path):
    path = tmp_path / "out" / "certificate.json"
    command = ["ask", "docs", "Why?", "--certificate", certificate]
    edit_json(path, selected="quant:k2v2")
    kvkeep.refuses(*command, saying=["was edited"])
    edit_json(path, version=2)
    kvkeep.refuses(*command, saying=["version 2"])


def test_another_engines_certificate_gives_the_full_cache(kvkeep, stored, tmp_path):
    rows = [{"id": i, "full": 1, "theirs:keep=0.5": 1} for i in range(59)]
    kvkeep.run("certify", "--scores", write_lines(tmp_path / "s", rows), "--out", tmp_path)
    answer = kvkeep.json("ask", "docs", "Why?", "--max-tokens", 1, "--certificate", tmp_path)
    assert answer["policy"] == "full" and "another engine" in answer["fallback_reason"]


def test_a_contexts_certificate_covers_it_alone(kvkeep, tiny, docs, stored, tmp_path):
    questions = tmp_path / "questions.csv"
    questions.write_text("question\n" + "".join(f"Why {i}?\n" for i in range(6)))
    arguments = ["--context", "docs", "--data", questions, "--out", tmp_path, *LOOSE]
    result = kvkeep.json(
        "certify", *arguments, "--policy", "quant:k2v2", "--scorer-command", "echo 1"
    )
    assert (result["selected"], result["n"]) == ("quant:k2v2", 6)
    assert "covers the context 'docs' alone" in Page(tmp_path / "report.html").text

    ask = ["ask", "docs", "Why?", "--max-tokens", 1, "--certificate", result["certificate"]]
    assert kvkeep.json(*ask)["policy"] == "quant:k2v2"
    (docs / "data.md").write_text((docs / "data.md").read_text().replace("noon", "dawn"))
    kvkeep.run("compress", docs, "--name", "docs", "--model", tiny)
    assert "'docs' alone" in kvkeep.json(*ask)["fallback_reason"]


def test_entries_without_lengths_are_selectable_and_never_a_percentage(kvkeep, tmp_path):
    rows = [{"id": i, "full": 1, "a:entries=512": 1, "a:entries=256": 0} for i in range(59)]
    command = ["certify", "--scores", write_lines(tmp_path / "s", rows), "--out", tmp_path]
    result = kvkeep.json(*command)
    assert (result["selected"], result["size_unit_entries"]) == ("a:entries=512", 512)
    for text in [kvkeep.run(*command)[0], Page(tmp_path / "report.html").text]:
        assert "the memory of 512 entries" in text and re.search(r"=256\s*256 entries", text)
        assert "of the full cache" not in text


def test_every_group_must_pass_and_pooled_rows_are_named(certify, data):
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    write_lines(data, [row | {"team": "ab"[i > 5], "doc": max(i, 1)} for i, row in enumerate(rows)])
    arguments = ["--policy", "quant:k8v8", "--scorer-command", "echo 1"]
    result = certify(*arguments)
    assert (result["selected"], result["n"]) == ("quant:k8v8", 9)
    assert "drawn one from each document" in result["explanation"]
    result = certify(*arguments, "--group-by", "Team")
    assert result["fallback"] and "5 in the group 'b', and the data has 4" in result["explanation"]


def test_answers_stay_text_or_are_redacted_and_a_stopped_policy_is_labelled(certify, tmp_path):
    arguments = ["--policy", "quant:k8v8", "--tolerance", 0.9]
    certify(*arguments, "--scorer-command", "echo 1")
    log, report = tmp_path / "out" / "answers.jsonl", tmp_path / "out" / "report.html"
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    answers = ["secret", f"secret {MARKUP}"]
    write_lines(log, [entry | {"answer": answers[i % 2]} for i, entry in enumerate(entries)])
    arguments += ["--scorer-command", """grep -q '"answer": "secret"' && echo 1 || echo 0"""]
    certify(*arguments)
    page = Page(report)
    assert answers[1] in page.text and not {"script", "img"} & page.tags
    assert "judged here on its first requests alone" in page.text
    certify(*arguments, "--redact")
    assert "secret" not in report.read_text()


def test_the_order_of_the_data_changes_no_id(certify, data, certificate):
    first = json.loads(Path(certificate).read_text())["id"]
    data.write_text("".join(reversed(data.read_text().splitlines(keepends=True))))
    certify("--policy", "quant:k8v8", "quant:k4v4", "--scorer-command", "echo 1")
    assert json.loads(Path(certificate).read_text())["id"] == first


def test_the_policy_code_is_what_decides_a_cache(certificate):
    root = Path(__file__).parents[2]
    listed = (root / "certify/CMakeLists.txt").read_text().split("set(policy_patterns")[1]
    patterns = listed.split(")")[0].split()
    matches = [path for pattern in patterns for path in root.glob(pattern)]
    files = sorted((path for path in matches if path.suffix in SOURCE_SUFFIXES), key=str)
    assert all(any(root.glob(pattern)) for pattern in patterns)
    # Attention reads the tiles, and whatever a method includes takes part in its result.
    needed = set(root.glob("kernels/**/*"))
    for path in files:
        for header in re.findall(r'#include "(compress/.+)\.h"', path.read_text()):
            needed |= set(root.glob(f"{header}.*"))
    assert {path for path in needed if path.suffix in SOURCE_SUFFIXES} <= set(files)
    hashes = "".join(hashlib.sha256(path.read_bytes()).hexdigest() for path in files)
    found = json.loads(Path(certificate).read_text())["fingerprints"]["policy_code"]
    assert found == hashlib.sha256(hashes.encode()).hexdigest()


def test_a_plain_ask_checks_the_contexts_certificate(kvkeep, tiny, docs, certificate):
    def reason(*flags):
        answer = kvkeep.json("ask", "c", "Why?", *flags)
        assert answer["policy"] == "full"
        return answer["fallback_reason"]

    kvkeep.run("compress", docs, "--name", "c", "--model", tiny, "--certificate", certificate)
    for given in [[], ["--certificate", certificate]]:
        answer = kvkeep.json("ask", "c", "Why?", *given)
        assert (answer["policy"], answer["answer_tokens"]) == ("quant:k4v4", 4)
        assert "up to 4 tokens" in reason(*given, "--max-tokens", 5)
        assert "greedy" in reason(*given, "--max-tokens", 4, "--temperature", 0.5)
    edit_json(tiny / "config.json", eos_token_id=[2, 5])
    assert "another chat template" in reason("--max-tokens", 1)
    shutil.rmtree(kvkeep.store / "certificates")
    assert "no sound copy" in reason("--max-tokens", 1)


def test_an_export_has_the_certified_policy_or_says_why_not(kvkeep, tiny, docs, certify, tmp_path):
    policy = "surgeon:keep=0.25,portable"
    given = certify("--policy", policy, "--scorer-command", "echo 1", "--device", "cpu")
    compress = ["compress", docs, "--name", "c", "--model", tiny, "--device", "cpu"]
    kvkeep.run(*compress, "--certificate", given["certificate"])
    file = tmp_path / "c.safetensors"
    export = ["export", "c", file, "--format", "safetensors"]
    assert kvkeep.json(*export)["policy"] == policy
    small = file.stat().st_size
    shutil.rmtree(kvkeep.store / "certificates")
    assert "no sound copy" in kvkeep.run(*export)[1]
    assert file.stat().st_size > 2 * small
    full = kvkeep.json(*export)
    assert (full["policy"], full["kl"], full["bytes"]) == ("full", 0, full["full_bytes"])
    assert "no sound copy" in full["fallback_reason"]


def test_a_follow_up_gets_the_full_cache(kvkeep, tiny, docs, certificate, tmp_path):
    def chat(*how):
        kvkeep.run("compress", docs, "--name", "c", "--model", tiny, *how)
        (tmp_path / "typed").write_text("Why?\n\u00a0\nAnd when?\n")
        with (tmp_path / "typed").open() as typed:
            return kvkeep.json("ask", "c", "--max-tokens", 4, stdin=typed)

    first, second = chat("--certificate", certificate)
    assert (first["policy"], first["fallback_reason"]) == ("quant:k4v4", "")
    assert second["policy"] == "full" and "single questions" in second["fallback_reason"]
    assert [answer["policy"] for answer in chat("--policy", "quant:k4v4")] == ["quant:k4v4"] * 2


def test_no_certificate_covers_a_context_in_chunks(kvkeep, tiny, docs, certificate):
    (docs / "long.txt").write_text("".join(f"Line {i} is so.\n" for i in range(600)))
    compress = ["compress", docs, "--name", "c", "--model", tiny]
    assert kvkeep.json(*compress, "--policy", "full")["chunks"] > 0
    for command in [compress, ["ask", "c", "Why?"]]:
        kvkeep.refuses(*command, "--certificate", certificate, saying=["in chunks"])
