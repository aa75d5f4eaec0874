import json
import random
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.endpoints.base import GenerationEndpoint
from gateway.endpoints.registry import ENDPOINTS
from gateway.protocols.request import Api
from gateway.scheduling.balance import by_prefix, least_busy, weighted
from gateway.wire.json_object import JsonObject
from tests.bench.prefix_simulation import View, ideal, simulate
from tests.support.needs import ROOT

AFFINITIES = [number.to_bytes(4) for number in range(4000)]
SYSTEM = "You are a careful assistant. " * 200
BY_API = {each.api: each for each in ENDPOINTS.values() if isinstance(each, GenerationEndpoint)}
MARK = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def fleet(size=4):
    return [View(f"replica-{number}") for number in range(size)]


def of(api, **body):
    return BY_API[api].affinity(JsonObject.parse(json.dumps(body).encode()))


def say(role, content):
    return {"role": role, "content": content}


def text(words, type="text", **more):
    return {"type": type, "text": words, **more}


@pytest.mark.parametrize(
    "pick", [lambda views, _: weighted(views), lambda views, _: least_busy(views), by_prefix]
)
def test_idle_replicas_share_in_proportion_to_weight(pick):
    views = [View("a", 0.5), View("b", 1.5), View("c", 3)]
    counts = Counter(pick(views, each).id for each in AFFINITIES)
    assert [counts[name] / len(AFFINITIES) for name in "abc"] == pytest.approx([0.1, 0.3, 0.6], abs=0.025)


def test_least_busy_counts_requests_against_weight():
    assert least_busy([View("a", 1, 2), View("b", 4, 6), View("c", 1, 3)]).id == "b"


def test_a_replica_that_leaves_moves_only_its_own_conversations():
    views = fleet()
    moved = {
        by_prefix(views, a).id for a in AFFINITIES if by_prefix(views[:0:-1], a) is not by_prefix(views, a)
    }
    assert moved == {"replica-0"}


def test_an_overloaded_replica_spills_to_one_second_choice_and_takes_back():
    views = fleet()
    home = by_prefix(views, b"talk")
    second = by_prefix([view for view in views if view is not home], b"talk")
    home.in_flight = 2
    assert by_prefix(views, b"talk") is home
    home.in_flight = 10
    assert by_prefix(views, b"talk") is second
    for view in views:
        view.in_flight = 10
    assert by_prefix(views, b"talk") is home


def test_one_hot_prompt_does_not_swamp_a_replica():
    views = fleet(8)
    for _ in range(400):
        by_prefix(views, b"hot").in_flight += 1
    assert max(view.in_flight for view in views) <= 1.3 * 50


@given(st.lists(st.tuples(st.floats(1e-6, 1e6), st.integers(0, 10**6)), min_size=1, max_size=9), st.binary())
def test_some_replica_always_has_room(replicas, talk):
    views = [View(str(number), *replica) for number, replica in enumerate(replicas)]
    assert by_prefix(views, talk) in views


def test_another_process_routes_alike():
    code = (
        "from tests.bench.prefix_simulation import *\n"
        "views = [View(str(n)) for n in range(8)]\n"
        "print([by_prefix(views, CHAT.affinity(chat_request([('s', 1), (str(n), 1)]).body)).id"
        " for n in range(30)])"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env={"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert runs[0] == runs[1] and len(set(runs[0])) > 10


def chat_turns(question):
    first = [
        say("system", SYSTEM),
        say("assistant", "Welcome!"),
        say("user", "<context>"),
        say("user", question),
    ]
    marked = [*first[:3], say("user", [text(question, **MARK)]), say("system", "A passing reminder")]
    later = [*first, {"role": "assistant", "tool_calls": []}, say("tool", "42"), say("user", "And?")]
    return [of(Api.CHAT, messages=messages) for messages in (first, marked, later)]


def messages_turns(question):
    def system(build, **mark):
        return [text(f"x-anthropic-billing-header: cc_version=2.1; cch={build};"), text(SYSTEM, **mark)]

    later = [say("user", question), say("assistant", "Yes."), say("user", [text("And?", **MARK)])]
    return [
        of(Api.MESSAGES, system=system("a1", **MARK), messages=[say("user", [text(question, **MARK)])]),
        of(Api.MESSAGES, system=system("b2"), messages=later),
        of(Api.MESSAGES, system=SYSTEM, messages=later),
    ]


def responses_turns(question):
    first = [{"type": "message", **say("user", [text(question, "input_text")])}]
    later = [
        *first,
        {"type": "reasoning", "content": [text("Hm")]},
        say("assistant", "Yes."),
        say("user", "And?"),
    ]
    return [of(Api.RESPONSES, instructions=SYSTEM, input=items) for items in (question, first, later)]


def completions_turns(question):
    system = f"<|im_start|>system\n{SYSTEM}<|im_end|>\n"
    first = f"{system}<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    later = f"{first}Yes.<|im_end|>\n<|im_start|>user\nAnd?<|im_end|>\n<|im_start|>assistant\n"
    return [of(Api.COMPLETIONS, prompt=prompt) for prompt in (first, later)]


def plain_turns(question):
    return [of(Api.COMPLETIONS, prompt=question + SYSTEM + more) for more in ("", " and so on")]


def token_turns(question):
    return [of(Api.COMPLETIONS, prompt=[*question.encode(), *range(length)]) for length in (500, 900)]


def image_turns(question):
    first = say("user", [text("What is this?"), {"type": "image_url", "image_url": {"url": question}}])
    return [of(Api.CHAT, messages=messages) for messages in ([first], [first, say("assistant", "A cat.")])]


def embeddings_turns(question):
    return [of(Api.EMBEDDINGS, input=[SYSTEM, question], user=user) for user in "ab"]


@pytest.mark.parametrize(
    "turns",
    [
        chat_turns,
        messages_turns,
        responses_turns,
        completions_turns,
        plain_turns,
        token_turns,
        image_turns,
        embeddings_turns,
    ],
)
def test_turns_agree_and_conversations_differ(turns):
    talks = [set(turns(f'Is "{number}" prime, señor?')) for number in range(20)]
    assert all(len(talk) == 1 for talk in talks)
    assert len(set.union(*talks)) == 20


NAMES = st.sampled_from(["role", "content", "text", "source", "type"])
ODD = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "system", "", "\ud83d\ude00"]) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


@given(st.sampled_from(Api), ODD)
def test_any_body_has_an_affinity(api, value):
    nested = [say("user", value), value]
    assert of(api, messages=value, system=value, input=value, prompt=value)
    assert of(api, messages=nested, instructions=value, input=nested)
    assert of(api)


@pytest.mark.parametrize("seed", range(2))
def test_prefix_nearly_matches_one_unbounded_cache_with_even_load(seed):
    workload = {"count": 600, "seed": seed}
    best, prefix, spread = ideal(**workload), simulate("prefix", **workload), simulate("weighted", **workload)
    assert prefix.cached_share >= 0.9 * best > spread.cached_share
    assert max(prefix.peak_requests, prefix.peak_busy_time) <= 1.3
