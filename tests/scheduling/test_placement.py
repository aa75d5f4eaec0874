"""Which replica `balance: tokens` picks, seen from outside."""

import asyncio
import contextlib

import pytest

from gateway.core.tokens import ChatQuery
from gateway.scheduling.prompt import media_as_text
from tests.support import engines as real
from tests.support.gateway import eventually
from tests.support.scheduling import assistant, pool, served_by, system, text, user, vllm_metrics

DOCUMENT = system(text("document", 4000))


def image(data):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}


async def spread(running, conversations, **fields):
    return {await served_by(running, messages, **fields) for messages in conversations}


async def test_questions_go_to_their_document_and_documents_spread(engines, gateway, either_form):
    running = await gateway(pool(await engines(4), model=either_form))
    documents = [system(text(number, 1000)) for number in range(12)]
    homes = [await served_by(running, [document, user("First?")]) for document in documents]
    assert len(set(homes)) > 1
    for question in ("Second?", "Third?"):
        assert [await served_by(running, [document, user(question)]) for document in documents] == homes


async def test_every_client_api_finds_the_same_cache(engines, gateway, either_form):
    running = await gateway(pool(await engines(4), model=either_form))
    home, instructions = await served_by(running, [DOCUMENT, user("First?")]), DOCUMENT["content"]
    for number in range(6):
        asked = {"model": "m", "messages": [user(f"Question {number}")], "max_tokens": 5}
        messages = await running.anthropic().messages.with_raw_response.create(system=instructions, **asked)
        responses = await running.openai().responses.with_raw_response.create(
            model="m", instructions=instructions, input=f"Question {number}"
        )
        assert messages.headers["x-gateway-backend"] == responses.headers["x-gateway-backend"] == home


@pytest.mark.parametrize("prompt", [text("prompt", 1000), list(range(1000))], ids=["text", "ids"])
async def test_a_completion_follows_its_prefix(engines, gateway, either_form, prompt):
    running = await gateway(pool(await engines(4), model=either_form))
    answers = [
        await running.post("/v1/completions", {"model": "m", "prompt": each})
        for each in [prompt, *([prompt + prompt[:number]] for number in range(1, 8))]
    ]
    assert {answer.status for answer in answers} == {200}
    assert len({answer.headers["x-gateway-backend"] for answer in answers}) == 1


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"input": ["one", "two"]}),
        ("/v1/completions", {"prompt": ["one", "two"]}),
        ("/v1/completions", {"prompt": [-1, 2**70]}),
        ("/v1/completions", {"prompt": {"odd": True}}),
        ("/v1/completions", {"prompt": []}),
        ("/v1/completions", {}),
        ("/v1/chat/completions", {"messages": []}),
        ("/v1/chat/completions", {"messages": [7]}),
        ("/v1/chat/completions", {"messages": [{"content": {"odd": 2**70}}, {"role": [], "content": [3]}]}),
        ("/v1/chat/completions", {"messages": [assistant(None)], "cache_salt": {}, "tools": [{"n": 1e308}]}),
    ],
)
async def test_a_prompt_that_cannot_be_hashed_is_left_to_the_backend(
    engines, gateway, either_form, path, body
):
    fleet = await engines(2)
    running = await gateway(pool(fleet, model=either_form))
    await running.post(path, {"model": "m", **body})
    assert sum(len(engine.started) for engine in fleet) == 1


async def test_the_salt_and_the_model_are_part_of_a_block(engines, gateway, either_form):
    config = pool(await engines(4), model=either_form)
    config["models"] = {"m*": config["models"]["m"]}
    running = await gateway(config)
    questions = [[DOCUMENT, user(f"Question {number}")] for number in range(16)]
    assert len(await spread(running, questions)) == 1
    assert len(await spread(running, questions, cache_salt="same")) == 1
    assert len({await served_by(running, each, cache_salt=str(each)) for each in questions}) > 1
    assert len({await served_by(running, each, model=f"m-lora-{n}") for n, each in enumerate(questions)}) > 1


async def test_an_image_is_part_of_a_block_and_spoils_nothing_before_it(engines, gateway, either_form):
    running = await gateway(pool(await engines(4), model=either_form))

    def about(data, number):
        return [user([image(data), {"type": "text", "text": f"{DOCUMENT['content']} Question {number}"}])]

    assert len(await spread(running, [about("AAAA", number) for number in range(16)])) == 1
    assert len(await spread(running, [about(f"B{number:03}", number) for number in range(16)])) > 1
    home = await served_by(running, [DOCUMENT, user("No image")])
    assert await spread(running, [[DOCUMENT, user([image(f"C{number:03}")])] for number in range(8)]) == {
        home
    }


async def test_a_long_prefill_ahead_outweighs_a_cached_prefix(engines, gateway, either_form):
    fleet = dict(zip("ab", await engines(2), strict=True))
    running = await gateway(pool(fleet.values(), model=either_form))
    home = await served_by(running, [DOCUMENT, user("First?")])
    long = asyncio.create_task(
        running.chat(messages=[DOCUMENT, user(text("long", 90_000))], user="hold", stream=True)
    )
    await eventually(lambda: fleet[home].held)
    assert await served_by(running, [DOCUMENT, user("Second?")]) != home
    await fleet[home].release_next()
    assert (await long).status == 200


async def test_traffic_that_bypasses_the_gateway_is_seen_until_its_report_fails(engines, gateway):
    fleet = dict(zip("ab", await engines(2), strict=True))
    running = await gateway(pool(fleet.values()))
    fresh = ([user(text(number, 300))] for number in range(1000))

    async def used():
        return await spread(running, [next(fresh) for _ in range(20)])

    for busy in (vllm_metrics(running=30), vllm_metrics(waiting=5), vllm_metrics(kv_usage=0.99)):
        await fleet["a"].report(busy)
        assert await used() == {"b"}
    for broken in (
        None,
        "<html>",
        b"\xff\x00",
        'vllm:num_requests_running{a="} NaN\n',
        vllm_metrics("NaN", -1),
    ):
        await fleet["a"].report(vllm_metrics(running=30))
        await fleet["a"].report(broken)
        assert await used() == {"a", "b"}


async def test_the_index_is_no_larger_than_the_replicas_cache(engines, gateway):
    fleet = await engines(2)
    running = await gateway(pool(fleet))
    await fleet[0].report(vllm_metrics(cache_tokens=8192))
    await fleet[1].report(vllm_metrics(running=1000))
    for name in ("old", "recent", "newest"):
        assert await served_by(running, [system(text(name, 4000)), user("First?")]) == "a"
    # Now only a cached document is worth going to the first replica for.
    await fleet[0].report(vllm_metrics(running=3, cache_tokens=8192))
    await fleet[1].report(vllm_metrics())
    assert await served_by(running, [system(text("old", 4000)), user("Second?")]) == "b"
    assert await served_by(running, [system(text("recent", 4000)), user("Second?")]) == "a"


@pytest.mark.parametrize(
    ("misses", "opt_out", "older_goes_to"),
    [(2, {}, "b"), (1, {}, "a"), (2, {"cache_prompt": False}, "a"), (2, {"extra_key": "own"}, "a")],
)
async def test_reported_misses_show_that_older_prompts_are_gone_too(
    engines, gateway, misses, opt_out, older_goes_to
):
    fleet = await engines(2)
    running = await gateway(pool(fleet))
    await fleet[1].report(vllm_metrics(running=1000))
    for name in ("older", 0, 1, "newer"):
        await served_by(running, [system(text(name, 4000)), user("First?")])
    fleet[0].cached_tokens = 0
    for name in range(misses):
        await served_by(running, [system(text(name, 4000)), user("Second?")], **opt_out)

    fleet[0].cached_tokens = None
    await fleet[0].report(vllm_metrics(running=3))
    await fleet[1].report(vllm_metrics())
    assert await served_by(running, [system(text("older", 4000)), user("Second?")]) == older_goes_to
    assert await served_by(running, [system(text("newer", 4000)), user("Second?")]) == "a"


async def test_a_refused_prompt_evicts_nothing(engines, gateway):
    fleet = await engines(2)
    running = await gateway(pool(fleet))
    await fleet[0].report(vllm_metrics(cache_tokens=8192))
    await fleet[1].report(vllm_metrics(running=100_000))
    await served_by(running, [DOCUMENT, user("First?")])
    serve, fleet[0].fake.handler = fleet[0].fake.handler, lambda exchange: exchange.reply({}, 400)
    assert (await running.chat(messages=[user(text("huge", 20_000))])).headers["x-gateway-backend"] == "a"
    fleet[0].fake.handler = serve
    await fleet[0].report(vllm_metrics(running=3, cache_tokens=8192))
    await fleet[1].report(vllm_metrics())
    assert await served_by(running, [DOCUMENT, user("Second?")]) == "a"


def test_many_images_do_not_grow_into_a_huge_text():
    chat = ChatQuery(messages=[user([image(number) for number in range(5000)])])
    assert len(str(media_as_text(chat).messages)) < len(str(chat.messages))


async def test_a_prompt_goes_to_its_cache_among_targets_with_different_windows(engines, gateway, tokenizer):
    config = pool(await engines(2), model=tokenizer)
    config["models"]["m"]["targets"] = [
        {"backend": "a", "context_window": 8000},
        {"backend": "b", "context_window": 32000},
    ]
    running = await gateway(config)
    assert await spread(running, [[DOCUMENT, user(text(number, 9000))] for number in range(8)]) == {"b"}
    assert await spread(running, [[DOCUMENT, user(f"Question {number}")] for number in range(16)]) == {"b"}


async def test_a_failed_replica_is_passed_over(engines, gateway):
    fleet = dict(zip("ab", await engines(2), strict=True))
    running = await gateway(pool(fleet.values()))
    home = await served_by(running, [DOCUMENT, user("First?")])
    await fleet[home].fake.stop()
    assert await spread(running, [[DOCUMENT, user(f"Question {n}")] for n in range(5)]) == fleet.keys() - {
        home
    }


async def test_conversations_stay_with_their_cache_on_two_real_llamacpp_servers(gateway, tokenizer, cleanup):
    with contextlib.ExitStack() as servers:
        urls = [servers.enter_context(real.run_llamacpp("--metrics", "-np", "4", "-c", "4096")) for _ in "ab"]
        backends = {
            name: {"type": "llamacpp", "url": url, "api_key": real.LLAMACPP_KEY}
            for name, url in zip("ab", urls, strict=True)
        }
        model = {"balance": "tokens", "targets": list(backends), **tokenizer}
        client = (await gateway({"backends": backends, "models": {"smollm2": model}})).openai()

        async def converse(name):
            messages, replicas, earlier_tokens = [system(text(name, 280))], set(), 0
            for turn in range(3):
                messages.append(user(f"Say a word, number {turn}."))
                raw = await client.chat.completions.with_raw_response.create(
                    model="smollm2", messages=messages, max_tokens=2
                )
                answer = raw.parse()
                assert answer.usage.prompt_tokens_details.cached_tokens >= earlier_tokens - 2
                assert "x-gateway-cache-miss" not in raw.headers
                replicas.add(raw.headers["x-gateway-backend"])
                messages.append(assistant(answer.choices[0].message.content))
                earlier_tokens = answer.usage.prompt_tokens
            return replicas

        homes = await asyncio.gather(*map(converse, range(4)))
    assert sorted(map(sorted, homes)) == [["a"], ["a"], ["b"], ["b"]]
