"""Why a conversation's earlier prompt could not be reused."""

import pytest

from gateway.scheduling import conversations
from tests.support.collector import Collector
from tests.support.scheduling import assistant, keys, pool, system, text, user, vllm_metrics
from tests.support.serving import logged
from tests.support.tokenizers import trl_templates

RULES = text("rules", 1500)
TOOLS = [{"type": "function", "function": {"name": name, "description": text(name, 200)}} for name in "ab"]


def chat(turns, clock="09:00"):
    messages = [system(f"You are a careful assistant. The time is {clock}.{RULES}"), user(text("first", 300))]
    for turn in range(1, turns):
        messages += [assistant(f"Answer {turn}"), user(text(turn, 300))]
    return messages


async def miss(running, messages, **fields):
    answer = await running.chat(messages=messages, **fields)
    assert answer.status == 200, answer.body
    header = answer.headers.get("x-gateway-cache-miss")
    pairs = (field.split("=") for field in header.split("; ")) if header else ()
    return {name: int(value) if value.isdecimal() else value for name, value in pairs}


async def tokens(running, messages, **fields):
    return (await running.post("/tokenize", {"messages": messages, **fields})).json["tokens"]


def first_difference(one, other):
    return next(
        position for position, pair in enumerate(zip(one, other, strict=False)) if len(set(pair)) == 2
    )


async def test_a_conversation_that_only_grows_has_no_miss(engines, gateway, either_form):
    running = await gateway(pool(await engines(3), model=either_form))
    marked = chat(3)
    marked[1] = user([{"type": "text", "text": marked[1]["content"], "cache_control": {"type": "ephemeral"}}])
    another_question = [*chat(3)[:-1], user("Something else")]
    for messages in (chat(1), chat(2), chat(2), marked, another_question, chat(4), chat(6), chat(1, "10:00")):
        assert await miss(running, messages) == {}
    assert await running.metric("gateway_cache_miss_tokens_total") == 0


@pytest.mark.parametrize("turns", [1, 3])
async def test_a_clock_in_the_system_prompt_is_found_to_the_token(engines, gateway, tokenizer, turns):
    running = await gateway(pool(await engines(2), model=tokenizer))
    await miss(running, chat(turns))
    earlier, later = await tokens(running, chat(turns)), await tokens(running, chat(turns + 1, "09:01"))
    token, lost = first_difference(earlier, later), len(earlier) - first_difference(earlier, later)
    answer = await running.chat(messages=chat(turns + 1, "09:01"), stream=True)
    assert (
        answer.headers["x-gateway-cache-miss"]
        == f"reason=prompt_changed; message=0; token={token}; lost={lost}"
    )
    labels = {"model": "m", "key": "anonymous", "reason": "prompt_changed"}
    assert await running.metric("gateway_cache_miss_tokens_total", **labels) == lost


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda messages: [system("Another"), *messages[1:]], 0),
        (lambda messages: [*messages[:3], user("[cleared]"), *messages[4:]], 3),
        (lambda messages: [*messages[:7], user("Without its reminder"), *messages[8:]], 7),
        (lambda messages: [messages[0], *messages[3:]], 1),
    ],
    ids=["system", "middle", "latest", "dropped"],
)
async def test_the_message_that_changed_is_named(engines, gateway, either_form, change, message):
    running = await gateway(pool(await engines(1), model=either_form))
    await miss(running, chat(4))
    found = await miss(running, change(chat(5)))
    assert (found["reason"], found["message"]) == ("prompt_changed", message)
    assert found["token"] + found["lost"] == pytest.approx(2750, abs=50)


@pytest.mark.parametrize("has_tokenizer", [True, False])
async def test_reordered_tools(engines, gateway, tokenizer, has_tokenizer):
    model = {**tokenizer, "chat_template": str(trl_templates() / "qwen3.jinja")} if has_tokenizer else {}
    running = await gateway(pool(await engines(1), model=model))
    await miss(running, chat(1), tools=TOOLS)
    assert await miss(running, chat(2), tools=TOOLS) == {}
    assert (await miss(running, chat(3), tools=TOOLS[::-1]))["reason"] == "tools_changed"


async def test_a_template_that_drops_earlier_reasoning(engines, gateway, tokenizer):
    running = await gateway(
        pool(await engines(1), model={**tokenizer, "chat_template": str(trl_templates() / "qwen3.jinja")})
    )
    call = {"id": "call_1", "type": "function", "function": {"name": "a", "arguments": "{}"}}
    thinks = {**assistant(""), "reasoning_content": text("thought", 100), "tool_calls": [call]}
    tool_loop = [*chat(1), thinks, {"role": "tool", "tool_call_id": "call_1", "content": text("result", 500)}]
    next_question = [*tool_loop, assistant("Done"), user("Thanks. And now?")]
    assert await miss(running, chat(1)) == await miss(running, tool_loop) == {}
    earlier, later = await tokens(running, tool_loop), await tokens(running, next_question)
    token = first_difference(earlier, later)
    assert await miss(running, next_question) == {
        "reason": "template_rewrote",
        "token": token,
        "lost": len(earlier) - token,
    }


@pytest.mark.parametrize("size", [1500, 30])
async def test_another_salt_is_a_changed_prompt(engines, gateway, either_form, size):
    running, first = await gateway(pool(await engines(1), model=either_form)), [user(text("salted", size))]
    await miss(running, first, cache_salt="one")
    found = await miss(running, [*first, assistant("Yes"), user("And?")], cache_salt="two")
    assert (found["reason"], found["token"], "message" in found) == ("prompt_changed", 0, False)


@pytest.mark.parametrize("fallback", [{}, {"model": "another", "priority": 1}], ids=["peer", "fallback"])
async def test_a_reroute(engines, gateway, either_form, fallback):
    first, second = await engines(2)
    running = await gateway(
        pool([first, second], model={**either_form, "targets": ["a", {"backend": "b", **fallback}]})
    )
    await second.report(vllm_metrics(running=1000))
    await miss(running, chat(1))
    await first.fake.stop()
    found = await miss(running, chat(2))
    assert found == {"reason": "rerouted", "token": 0, "lost": pytest.approx(1820, abs=20)}
    assert await running.metric("gateway_cache_miss_tokens_total") == found["lost"]
    assert await miss(running, chat(3)) == {}


async def test_an_eviction_is_known_only_afterwards(engines, gateway, either_form):
    (engine,) = await engines(1)
    running = await gateway(pool([engine], model=either_form))
    for turns, prompt_tokens, cached in [(1, 1830, 0), (2, 2143, 1824), (3, 2456, 500)]:
        engine.prompt_tokens, engine.cached_tokens = prompt_tokens, cached
        assert await miss(running, chat(turns)) == {}
    assert await running.metric("gateway_cache_miss_tokens_total") == pytest.approx(2143 - 500, abs=30)
    assert await running.metric("gateway_cache_miss_tokens_total", reason="evicted") > 0


async def test_a_key_is_told_only_of_its_own_conversations(engines, gateway, either_form):
    running = await gateway(pool(await engines(1), model=either_form, keys=keys(one={}, other={})))
    await miss(running, chat(2), key="one")
    assert await miss(running, chat(3, "09:01"), key="other") == {}
    assert (await miss(running, chat(3, "09:02"), key="one"))["reason"] == "prompt_changed"


async def test_a_miss_does_not_confirm_a_guess_at_another_keys_prompt(engines, gateway, tokenizer):
    running = await gateway(pool(await engines(1), model=tokenizer, keys=keys(owner={}, wrong={}, right={})))
    await miss(running, [system(text("right", 1000)), user("Hi")], key="owner")
    found = []
    for guess in ("wrong", "right"):
        await miss(running, chat(1), key=guess)
        found.append(await miss(running, [system(text(guess, 1000)), *chat(2)[1:]], key=guess))
    assert found[0] == found[1] != {}


async def test_conversations_that_begin_with_the_same_words_are_told_apart(engines, gateway, either_form):
    running = await gateway(pool(await engines(1), model=either_form))
    openings = [[system(text(name, 600)), user("Hi")] for name in "ab"]
    for later in ([], [assistant("Hello"), user("Go on")]):
        assert [await miss(running, opening + later) for opening in openings] == [{}, {}]


async def test_old_conversations_are_forgotten(engines, gateway, monkeypatch):
    monkeypatch.setattr(conversations, "MAX_BYTES", 5000)
    running = await gateway(pool(await engines(1)))
    await miss(running, chat(1))
    for number in range(5):
        await miss(running, [user(f"Hi {number}")])
    assert await miss(running, chat(2, "09:01")) == {}


async def test_the_span_and_the_log_have_the_miss(engines, gateway_process, tokenizer):
    async with Collector() as collector:
        running = await gateway_process(pool(await engines(1), model=tokenizer), env=collector.env)
        await miss(running, chat(1))
        assert "gateway.cache_miss" not in (await collector.next_span()).attributes
        header = (await running.chat(messages=chat(2, "09:01"))).headers["x-gateway-cache-miss"]
        attributes = (await collector.next_span()).attributes
    assert (attributes["gateway.cache_miss"], attributes["gateway.cache_miss.message"]) == (header, 0)
    await logged(running, f'"cache_miss":"{header}"')
