"""No prompt with a portable context's placeholders gets past the connector."""

from types import SimpleNamespace

import pytest
from toy_engine import Request

from kvkeep.vllm.messages import PortableLoad
from kvkeep.vllm.portable_scheduler import PortableScheduler

PLACEHOLDERS = [*range(100, 116)] * 3 + [100, 101]
UNLISTED = [100, *range(201, 216)] * 3
REAL = [*range(40)]
QUESTION = [7, 8, 9]


@pytest.fixture
def scheduler():
    contexts = [
        SimpleNamespace(ids=PLACEHOLDERS, placeholders=True, after_question=[100]),
        SimpleNamespace(ids=REAL, placeholders=False, after_question=[100]),
    ]
    return PortableScheduler(contexts, 16, shares=True)


def load_of(scheduler, request, local_tokens=0):
    tokens = scheduler.match(request, local_tokens)
    scheduler.allocated(request, range(20, 24), tokens)
    return tokens, scheduler.plan().portable_loads


@pytest.mark.parametrize("local", [0, 32, 48])
def test_what_the_engine_lacks_is_loaded(scheduler, local):
    request = Request(PLACEHOLDERS + QUESTION)
    load = PortableLoad(request.request_id, 0, local, [*range(20 + local // 16, 24)])
    assert load_of(scheduler, request, local) == (50 - local, [load])


@pytest.mark.parametrize(
    ("prompt", "fields"),
    [
        (PLACEHOLDERS, {}),
        (PLACEHOLDERS[:-1] + QUESTION, {}),
        (PLACEHOLDERS[:16] + QUESTION, {}),
        (PLACEHOLDERS[-17:] + QUESTION, {}),
        (PLACEHOLDERS[-13:-6] + QUESTION, {}),
        (UNLISTED + QUESTION, {}),
        ([1, *PLACEHOLDERS, *QUESTION], {}),
        (PLACEHOLDERS + QUESTION + PLACEHOLDERS, {}),
        (REAL + PLACEHOLDERS + QUESTION, {}),
        (PLACEHOLDERS + QUESTION, {"skip_reading_prefix_cache": True}),
        (PLACEHOLDERS + QUESTION, {"lora_request": object()}),
    ],
)
def test_a_prompt_that_would_compute_them_fails(scheduler, prompt, fields):
    request = Request(prompt, **fields)
    tokens, (load,) = load_of(scheduler, request)
    assert (tokens, load.context, request.skip_reading_prefix_cache) == (1, None, False)


def test_text_is_loaded_where_it_can_be_and_else_computed(scheduler):
    for prompt in QUESTION, REAL, REAL[:-1] + QUESTION, [100, *REAL], [5] * 40:
        assert load_of(scheduler, Request(prompt)) == (0, [])
    assert load_of(scheduler, Request(PLACEHOLDERS + REAL), 64) == (0, [])
    assert load_of(scheduler, Request(REAL + QUESTION))[0] == 40


def test_requests_that_arrive_together_share_one_copy(scheduler):
    first, second = Request(PLACEHOLDERS + QUESTION), Request(PLACEHOLDERS + REAL)
    load_of(scheduler, first)
    assert scheduler.match(second, 0) is None
    scheduler.reported([first.request_id])
    assert scheduler.match(second, 48) == 2
