import asyncio
import json
import threading
from pathlib import Path

import pytest

from gateway.core.errors import GatewayError, SetupError
from gateway.core.tokens import ChatQuery, PromptQuery
from gateway.counting.cache import AnswerCache
from gateway.counting.local import HUGE_BYTES, INLINE_BYTES, LocalSource
from gateway.counting.prompts import conversation
from gateway.counting.sources import TokenSources
from gateway.endpoints.generation import CHAT
from gateway.tokenization import budget
from gateway.tokenization.base import TextTokenizer
from gateway.tokenization.simple import CharacterVocabulary
from gateway.tokenization.styles import VLLM
from gateway.wire.json_object import JsonObject
from tests.support.openai_backend import HI, fails
from tests.support.recordings import adapter, lookups, recordings
from tests.support.tokenizers import with_template

RENDER = recordings("vllm-render")
HELLO = PromptQuery(prompt="Hello world")
TOKENS = {"count": 2, "tokens": [5, 6]}


class Watched(TextTokenizer):
    """Notes the thread that counts, and holds any prompt that starts with "wait"."""

    def __init__(self):
        super().__init__(CharacterVocabulary())
        self.threads, self.release = [], threading.Event()

    def count(self, query, model):
        self.threads.append(threading.current_thread())
        if getattr(query, "prompt", "").startswith("wait"):
            self.release.wait(60)
        return super().count(query, model)


LONG = "a" * (INLINE_BYTES + 1)


def chat(**fields):
    return conversation(CHAT.parse(JsonObject.parse(json.dumps(fields).encode())), None)


@pytest.mark.parametrize(
    ("query", "inline"),
    [
        (HELLO, True),
        (chat(messages=HI, big=2**70), True),
        (PromptQuery(prompt=LONG), False),
        (chat(messages=[{"role": "user", "content": [{"type": "text", "text": LONG}]}]), False),
        (chat(messages=HI, tools=[{"description": LONG}]), False),
        (chat(messages=HI * 2000), False),
    ],
)
async def test_only_small_inputs_are_counted_on_the_event_loop(query, inline):
    tokenizer = Watched()
    await LocalSource(tokenizer).count(query, "m", {})
    assert (tokenizer.threads == [threading.current_thread()]) is inline


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(999) %}{% for b in range(300) %}{% endfor %}{% endfor %}x",
        "{{ 'a ' * 400000 }}" * 2,
    ],
)
async def test_a_small_chat_that_proves_costly_is_counted_again_in_a_thread(template, tmp_path, monkeypatch):
    tokenizer, threads = with_template(template, tmp_path), []
    count = tokenizer.count
    monkeypatch.setattr(budget, "SECONDS", 0.001)
    monkeypatch.setattr(
        tokenizer, "count", lambda *query: threads.append(threading.get_ident()) or count(*query)
    )

    assert await LocalSource(tokenizer).count(chat(messages=HI), "m", {}) == count(chat(messages=HI))
    assert [thread == threading.get_ident() for thread in threads] == [True, False]


async def test_huge_prompts_hold_up_no_large_one():
    tokenizer = Watched()
    source = LocalSource(tokenizer)
    huge = asyncio.gather(*(source.count(PromptQuery(prompt="wait" * HUGE_BYTES), "m", {}) for _ in range(4)))
    await asyncio.sleep(0)

    assert (await source.count(PromptQuery(prompt=LONG), "m", {})).count == len(LONG)
    assert not huge.done()
    tokenizer.release.set()
    await huge


async def test_a_repeated_question_is_answered_from_the_cache(cleanup, backend):
    fake, cache = await backend(TOKENS), AnswerCache()
    before, reloaded = (TokenSources(cache).of_backend(adapter(cleanup, "vllm", fake.url)) for _ in range(2))

    for source in (before, before, reloaded):
        result = await source.tokenize(HELLO, "m", {})
        assert result.tokens == [5, 6]
        result.tokens.clear()

    assert len(fake.requests) == 1


async def test_all_that_affects_an_answer_is_in_its_key(cleanup, backend):
    fake, sources = await backend(TOKENS), TokenSources()
    source = sources.of_backend(adapter(cleanup, "vllm", fake.url))
    options = [{}, {"tools": [{}]}, {"chat_template_kwargs": {"a": 1}}, {"add_generation_prompt": False}]
    options += [{"add_special_tokens": True}, {"extra": {"reasoning_effort": "none"}}]
    others = [adapter(cleanup, "vllm", f"{fake.url}/other"), adapter(cleanup, "vllm", fake.url, api_key="k")]

    for given in options:
        await source.tokenize(ChatQuery(messages=HI, **given), "m", {})
    await source.tokenize(ChatQuery(messages=HI), "another", {})
    for other in others:
        await sources.of_backend(other).tokenize(ChatQuery(messages=HI), "m", {})

    assert len(fake.requests) == len(options) + 1 + len(others)


async def test_failures_and_images_are_not_cached(cleanup, backend):
    fake = await backend(fails(503))
    source = TokenSources().of_backend(adapter(cleanup, "vllm", fake.url))
    image = ChatQuery(messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}])
    with pytest.raises(GatewayError):
        await source.tokenize(HELLO, "m", {})

    fake.handler = TOKENS
    for query in (HELLO, image, image):
        await source.tokenize(query, "m", {})

    assert len(fake.requests) == 4


def serves_smollm2(exchange):
    return RENDER[
        "tokenize_prompt_plain" if exchange.json["model"] == "smollm2" else "tokenize_unknown_model"
    ](exchange)


async def test_a_render_server_may_know_its_one_model_by_another_name(cleanup, backend):
    fake = await backend(serves_smollm2, lookups("vllm-render"))
    source = await TokenSources().open("backend:b", None, VLLM, {"b": adapter(cleanup, "vllm", fake.url)})
    assert fake.lookups == []

    for prompt in ("one", "two"):
        assert (await source.tokenize(PromptQuery(prompt=prompt), "llama", {})).tokens == [19556, 905]

    assert [request.json["model"] for request in fake.requests] == ["llama", "smollm2", "smollm2"]


async def test_no_name_is_guessed_among_several_or_for_the_engine_that_generates(cleanup, backend):
    several = await backend(serves_smollm2, {"/v1/models": {"data": [{"id": "smollm2"}, {"id": "other"}]}})
    one, sources = await backend(serves_smollm2, lookups("vllm-render")), TokenSources()
    borrowed = await sources.open("backend:b", None, VLLM, {"b": adapter(cleanup, "vllm", several.url)})

    for source in (borrowed, sources.of_backend(adapter(cleanup, "vllm", one.url))):
        with pytest.raises(GatewayError, match="does not exist"):
            await source.tokenize(HELLO, "llama", {})


@pytest.mark.parametrize(
    ("source", "template", "message"),
    [
        ("backend:nope", None, "does not exist"),
        ("backend:hosted", None, "cannot tokenize"),
        ("grpc:unix:/nowhere", Path("template.jinja"), "needs a local tokenizer"),
        ("/no/such/folder", None, "cannot be loaded"),
    ],
)
async def test_a_source_that_cannot_work_is_refused_at_start(cleanup, source, template, message):
    with pytest.raises(SetupError, match=message):
        await TokenSources().open(source, template, VLLM, {"hosted": adapter(cleanup, "openai", None)})
