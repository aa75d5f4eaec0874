"""The routes behind the page."""

import pytest

from gateway.limits import previews
from tests.support.company import ENGINE, MANAGER, READER, chat, company, create_key
from tests.support.engines import LLAMACPP_KEY
from tests.support.gateway import eventually, one_backend
from tests.support.openai_backend import fails, says

pytestmark = pytest.mark.asyncio(loop_scope="module")

KEYS = {"ops": {"key": "ops-secret", "admin": True}, "team": {"key": "team-secret", "models": ["m"]}}


async def test_the_page_needs_no_key_and_is_locked_down(gateway):
    running = await gateway(
        {"models": {"hidden-model": {"tokenizer": "characters"}}, "keys": {"ops": KEYS["ops"]}}
    )
    page = await running.get("/ui/")
    assert (page.status, page.headers["content-type"]) == (200, "text/html; charset=utf-8")
    assert b"hidden-model" not in page.body
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert (await running.get("/ui/session")).json == {"needs_key": True}
    for path in ("/ui/files.py", "/ui/..%2Ffiles.py"):
        assert (await running.get(path)).status == 404


async def test_a_route_that_needs_a_database_names_the_setting(gateway, backend):
    running = await gateway(one_backend((await backend(says())).url))
    for path in "/ui/usage", "/ui/keys", "/ui/teams":
        answer = await running.get(path)
        assert answer.status == 404 and "`database`" in answer.json["error"]["message"]


async def test_a_key_is_offered_only_its_own_part_of_the_models(gateway):
    models = {name: {"tokenizer": "characters"} for name in ("m", "other", "claude-*", "gpt-*")}
    keys = {"team": {"key": "team-secret", "models": ["m", "claude-haiku", "gpt-4*"]}}
    running = await gateway({"models": models, "default_model": "other", "keys": keys})
    session = (await running.get("/ui/session", key="team-secret")).json
    offered = [(model["name"], model["is_pattern"]) for model in session["models"]]
    assert offered == [("m", False), ("claude-haiku", False), ("gpt-4*", True)]
    assert (session["key"], session["admin"], session["default_model"]) == ("team", False, None)


async def test_the_status_needs_an_admin_and_holds_no_secret(gateway, backend):
    fake = await backend(says())
    target = {"backend": "b", "when": {"headers": {"x-tier": "secret"}}, "body": {"set": {"user": "secret"}}}
    settings = {"api_key": "secret-key", "headers": {"x-token": "secret-header"}}
    url = f"{fake.url}/secret-path/v1"
    running = await gateway(one_backend(url, backend=settings, model={"targets": [target]}, keys=KEYS))
    for key, status in ((None, 401), ("wrong", 401), ("team-secret", 403)):
        assert (await running.get("/ui/status", key=key)).status == status
    answer = await running.get("/ui/status", key="ops-secret")
    assert (answer.json["backends"][0]["origin"], answer.headers["cache-control"]) == (fake.url, "no-store")
    assert answer.json["models"][0]["targets"][0]["when_headers"] == ["x-tier"]
    assert b"secret" not in answer.body


async def test_an_engine_that_cannot_detokenize_still_counts(gateway, backend):
    fake = await backend(routes={"/tokenize": {"count": 2, "tokens": [1, 2], "max_model_len": 99}})
    answer = await (await gateway(one_backend(fake.url))).post("/ui/tokens", {"prompt": "Hi"})
    assert answer.json == {"count": 2, "source": "engine", "max_model_len": 99, "spans": None}


async def test_a_real_engines_tokens_spell_whole_characters(gateway, llamacpp):
    target = {"targets": [{"backend": "b", "model": "smollm2"}]}
    running = await gateway(one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY}, target))
    text = "Hello 東京 and 🙂!"
    answer = (await running.post("/ui/tokens", {"prompt": text})).json
    assert (answer["source"], "".join(span["text"] for span in answer["spans"])) == ("engine", text)
    assert sum(len(span["ids"]) for span in answer["spans"]) == answer["count"]


async def test_an_engine_is_asked_about_the_parts_of_a_character_together(gateway, backend):
    def detokenize(exchange):
        return exchange.reply({"prompt": bytes(exchange.json["tokens"]).decode(errors="replace")})

    routes = {"/tokenize": {"count": 4, "tokens": list("aéb".encode())}, "/detokenize": detokenize}
    running = await gateway(one_backend((await backend(routes=routes)).url, "vllm"))
    spans = (await running.post("/ui/tokens", {"prompt": "aéb"})).json["spans"]
    assert [(span["text"], span["ids"]) for span in spans] == [("a", [97]), ("é", [195, 169]), ("b", [98])]


async def test_spans_can_be_asked_for_in_part(gateway):
    running = await gateway({"models": {"m": {"tokenizer": "characters"}}})
    answer = (await running.post("/ui/tokens", {"prompt": "abcdef", "span_offset": 2, "span_limit": 3})).json
    assert (answer["count"], [span["text"] for span in answer["spans"]]) == (6, ["c", "d", "e"])
    refused = await running.post("/ui/tokens", {"prompt": "abc", "span_offset": -1})
    assert (refused.status, refused.error["param"]) == (400, "span_offset")


async def test_counts_have_a_limit_of_their_own_for_each_key(gateway, monkeypatch):
    monkeypatch.setattr(previews, "PREVIEWS_PER_MINUTE", 3)
    running = await gateway({"models": {"m": {"tokenizer": "characters"}}, "keys": KEYS})
    body = {"model": "m", "prompt": "Hi"}
    answers = [await running.post("/ui/tokens", body, key="team-secret") for _ in range(4)]
    assert [answer.status for answer in answers] == [200, 200, 200, 429]
    assert "may count 3 times a minute" in answers[-1].error["message"]
    assert (await running.post("/ui/tokens", body, key="ops-secret")).status == 200
    assert (await running.post("/tokenize", body, key="team-secret")).status == 200

    assert (await running.post("/ui/tokens", body, key="wrong")).status == 401
    assert await running.metric("gateway_requests_total", "ops-secret", status="401") == 1
    assert await running.metric("gateway_requests_total", "ops-secret") == 2


async def test_a_long_prompt_takes_more_of_that_limit(gateway, monkeypatch):
    monkeypatch.setattr(previews, "PREVIEWS_PER_MINUTE", 10)
    monkeypatch.setattr(previews, "PREVIEW_BYTES", 1000)
    running = await gateway({"models": {"m": {"tokenizer": "characters"}}})
    answers = [await running.post("/ui/tokens", {"prompt": "a" * 4000}) for _ in range(3)]
    assert [answer.status for answer in answers] == [200, 200, 429]


async def test_the_status_keeps_the_fields_of_the_first_release(gateway, backend):
    running = await gateway(one_backend((await backend(says())).url, model={"tokenizer": "characters"}))
    await running.chat()
    status = (await running.get("/ui/status")).json
    (model,), (described,), totals = status["models"], status["backends"], status["totals"]
    sums = "requests errors input_tokens output_tokens cost_usd"
    for found, fields in (
        (status, "workers"),
        (model, "name balance window tokens"),
        (model["targets"][0], "backend type model priority weight when_headers window"),
        (model["targets"][0]["tokens"], "source tokenizer trusted distrusted"),
        (described, "name type origin"),
        (described["replicas"][0], "address up cool_downs"),
        (totals["models"]["m"], sums),
        (totals["backends"]["b"], f"{sums} in_flight up"),
    ):
        assert set(fields.split()) <= set(found)


async def test_a_last_error_quotes_neither_a_secret_nor_a_prompt(gateway, backend):
    fake = await backend(fails(500, "The key sk-backend-secret broke it"))
    running = await gateway(one_backend(fake.url, backend={"api_key": "sk-backend-secret"}))

    async def last_error():
        await running.chat()
        return (await running.get("/ui/status")).json["backends"][0]["replicas"][0]["last_error"]

    message = (await last_error())["message"]
    assert "broke it" in message and "sk-backend-secret" not in message
    fake.handler = fails(403, "The prompt 'Hi' is forbidden")
    assert (await last_error()).items() >= {"status": 403, "message": None}.items()


async def test_only_an_admin_reads_other_callers_usage_and_the_lists(gateway, backend, database):
    running = await gateway(company((await backend(ENGINE)).url, database=database.url))
    mine, theirs = [await create_key(running, name) for name in ("mine", "theirs")]
    for key in mine, theirs, theirs:
        await chat(running, key)

    async def spending(key, query="by=key"):
        report = (await running.get(f"/ui/usage?{query}", key=key)).json
        return [(row["key"], row["cost_usd"]) for row in report["rows"]]

    async def is_written():
        return await spending(READER) == [("theirs", 2), ("mine", 1)]

    await eventually(is_written)
    assert await spending(mine) == await spending(mine, "by=key&key=theirs") == [("mine", 1)]
    assert b"theirs" not in (await running.get("/ui/usage?by=key&format=csv", key=mine)).body
    for path in "/ui/keys", "/ui/teams":
        assert [(await running.get(path, key=key)).status for key in (None, mine, READER)] == [401, 403, 200]
    assert b"secret" not in (await running.get("/ui/keys", key=READER)).body


@pytest.mark.parametrize(
    ("path", "param"),
    [
        ("usage?by=colour", "by"),
        ("usage?measure=weight", "measure"),
        ("usage?from=2020-01-01&to=2022-01-01", "from"),
        ("keys?page=0", "page"),
        ("cost?model=m&input=many", "input"),
    ],
)
async def test_a_bad_parameter_is_named(gateway, backend, tmp_path, path, param):
    running = await gateway(company((await backend(ENGINE)).url, database=str(tmp_path / "gateway.db")))
    answer = await running.get(f"/ui/{path}", key=MANAGER)
    assert (answer.status, answer.error["param"]) == (400, param)


async def test_a_fallback_on_the_same_backend_has_its_own_cost(gateway, backend):
    config = one_backend(
        (await backend()).url, model={"price": {"input": 9, "output": 0}, "fallbacks": ["mini"]}
    )
    config["models"]["mini"] = {"targets": ["b"], "price": {"input": 1, "output": 0}}
    running = await gateway(config)
    for answered_by, cost in {"m": 9, "mini": 1, "other": None}.items():
        answer = await running.get(f"/ui/cost?model=m&backend=b&input=1000000&answered_by={answered_by}")
        assert answer.json == {"cost_usd": cost, "has_price": True}


async def test_a_pattern_has_the_window_that_its_engine_reports(gateway, backend):
    fake = await backend(says(), {"/v1/models": {"data": [{"id": "llama", "max_model_len": 99}]}})
    model = {"tokenizer": "characters", "targets": [{"backend": "b", "model": "*"}]}
    running = await gateway(one_backend(fake.url, "vllm") | {"models": {"gpu/*": model}})
    assert (await running.chat(model="gpu/llama")).status == 200

    async def window():
        return (await running.post("/ui/tokens", {"model": "gpu/llama", "prompt": "Hi"})).json[
            "max_model_len"
        ]

    assert await eventually(window) == 99
