import shutil

import pytest
from llama_server import call, serving, write_gguf

from kvkeep import llama_cpp, transformers
from kvkeep.portable import PortableError

QUESTION = "What is the name of the observatory's cat?"
TENTH = "surgeon:keep=0.1,portable"
GREEDY = {"temperature": 0, "n_predict": 8, "n_probs": 5}
# Random weights write bytes that aren't UTF-8, on which the server fails.
LETTERS = GREEDY | {"grammar": "root ::= [a-z]+"}


def first_choices(reply):
    return {
        one["id"]: one["logprob"] for one in reply["completion_probabilities"][0]["top_logprobs"]
    }


def like_the_server(subject, url, slot=0):
    call(f"{url}/completion", {"prompt": [5, 6], "n_predict": 1, "id_slot": slot})
    call(f"{url}/slots/{slot}?action=save", {"filename": "saved"})
    return ["--like", subject.scratch / "saved"]


def check_against_transformers(subject, reply):
    context = transformers.Context(
        subject.export(TENTH, "safetensors"), subject.model, subject.encode
    )
    exact = subject.model(**context.inputs(QUESTION)).logits[0, -1].log_softmax(-1)
    ours = first_choices(reply)
    assert ours == pytest.approx({token: exact[token].item() for token in ours}, abs=0.1)
    assert reply["timings"]["cache_n"] == len(context.description.ids)


@pytest.mark.parametrize("flags", [[], ["--flash-attn", "off", "--parallel", "2"]])
def test_it_answers_from_a_tenth_and_with_all_kept_as_from_the_prompt(real, flags):
    with serving(real, *flags) as url:
        like = like_the_server(real, url, slot=1) if flags else []
        context = llama_cpp.Context(
            real.export(TENTH, "llama.cpp", *like), real.encode, url, slot=1
        )
        reply = context.ask(QUESTION, **GREEDY)
        check_against_transformers(real, reply)
        assert reply["content"] == real.run("ask", TENTH, QUESTION, "--max-tokens", "8")["text"]

        file = real.export("surgeon:keep=1,portable", "llama.cpp", *like)
        context = llama_cpp.Context(file, real.encode, url)
        ours = context.ask(QUESTION, **GREEDY)
        about = context.description
        prompt = about.ids + about.question_ids(QUESTION, real.encode)
        exact = call(f"{url}/completion", GREEDY | {"prompt": prompt, "cache_prompt": False})
        print("ours", first_choices(ours), "exact", first_choices(exact))
        assert (ours["timings"]["cache_n"], exact["timings"]["cache_n"]) == (about.tokens, 0)
        assert ours["content"] == exact["content"]
        assert first_choices(ours) == pytest.approx(first_choices(exact), abs=0.1)


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_qwens_keys_keep_their_order(make_tiny, family):
    tiny = make_tiny(family)
    with serving(tiny) as url:
        context = llama_cpp.Context(tiny.export(TENTH, "llama.cpp"), tiny.encode, url)
        check_against_transformers(tiny, context.ask(QUESTION, **LETTERS))


def test_other_weights_are_refused(tiny, make_tiny):
    about = llama_cpp.read_slot(tiny.export("full", "llama.cpp"))
    with pytest.raises(PortableError, match="other weights in"):
        llama_cpp.check_gguf(about, write_gguf(make_tiny("qwen3", seed=1)))


def test_new_weights_at_the_servers_path_are_refused(tiny, make_tiny, tmp_path):
    file = shutil.copyfile(write_gguf(tiny), tmp_path / "model.gguf")
    with serving(tiny) as url:
        context = llama_cpp.Context(tiny.export(TENTH, "llama.cpp"), tiny.encode, url, gguf=file)
        assert context.ask(QUESTION, **LETTERS)["content"]
        shutil.copyfile(write_gguf(make_tiny("qwen3", seed=1)), file)
        with pytest.raises(PortableError, match="other weights in"):
            context.ask(QUESTION, **LETTERS)


def test_no_answer_comes_from_placeholders(tiny, monkeypatch):
    with serving(tiny, "--flash-attn", "off") as url:
        context = llama_cpp.Context(tiny.export(TENTH, "llama.cpp"), tiny.encode, url)
        with pytest.raises(PortableError, match="export --like"):
            context.ask(QUESTION, **LETTERS)

        tiny.export(TENTH, "llama.cpp", *like_the_server(tiny, url))
        own_call = context._call

        def after_another_client(path, body=None):
            if path == "/completion":
                call(f"{url}/completion", {"prompt": [5, 6], "n_predict": 1, "id_slot": 0})
            return own_call(path, body)

        monkeypatch.setattr(context, "_call", after_another_client)
        with pytest.raises(PortableError, match="reused 0 of"):
            context.ask(QUESTION, **LETTERS)
