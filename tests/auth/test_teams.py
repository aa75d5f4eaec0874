"""Teams, and what the file can say about a key."""

import asyncio
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.loading import ConfigError, build_config
from gateway.config.values import moment
from tests.support.company import ENGINE, READER, chat, command, company, statuses
from tests.support.gateway import one_backend, write_config
from tests.support.openai_backend import HI, fails
from tests.support.providers import FAMILIES
from tests.support.redis import RedisServer

ANN, BOB, CY = "secret-of-ann", "secret-of-bob", "secret-of-cy"
MEMBER = {"team": "search"}


@pytest.fixture
async def engine(backend):
    return await backend(ENGINE)


@pytest.fixture(params=["memory", "redis"])
def serve(request, gateway, engine, cleanup, tmp_path):
    is_shared = request.param == "redis"
    place = (
        {"store": {"url": cleanup.enter_context(RedisServer(tmp_path)).url}}
        if is_shared
        else {"database": "a.db"}
    )

    def start(team, **keys):
        config = company(engine.url, keys, teams={"search": team}, **place)
        config["models"]["other"] = config["models"]["m"]
        return gateway(config)

    return start


async def test_a_teams_budget_covers_its_keys_and_no_key_of_its_name(serve):
    running = await serve(
        {"budget": {"usd": 20, "per": "week"}}, ann=MEMBER, bob=MEMBER, search={"budget": {"usd": 1}}
    )
    answers = await asyncio.gather(*(chat(running, key) for key in [ANN, BOB] * 30))
    assert sum(answer.status == 200 for answer in answers) == 20
    refusal, today = await chat(running, ANN), datetime.now(UTC).date()
    assert refusal.error["message"].startswith("The team 'search' has $0 of its budget of $20 per week")
    assert f"resets on {today + timedelta(7 - today.weekday())}" in refusal.error["message"]
    assert await statuses(running, "secret-of-search", 2) == [200, 429]
    assert await running.metric("gateway_team_cost_usd_total", READER, team="search") == 20


async def test_a_refusal_by_one_takes_nothing_from_the_other(serve):
    per_minute = lambda count: {"limits": {"requests_per_minute": count}}  # noqa: E731
    running = await serve(per_minute(3), ann=MEMBER | per_minute(1), bob=MEMBER | per_minute(10))
    assert await statuses(running, ANN, 4) == [200, 429, 429, 429]
    assert "The key 'ann' has reached" in (await chat(running, ANN)).error["message"]
    assert (await chat(running, BOB)).headers["x-ratelimit-remaining-requests"] == "1"
    assert await statuses(running, BOB, 3) == [200, 429, 429]
    limits = (await running.get("/v1/usage", key=BOB)).json["limits"]
    assert [(each["scope"], each["limit"], each["remaining"]) for each in limits] == [
        ("key", 10, 8),
        ("team", 3, 0),
    ]


async def test_tokens_that_the_team_refuses_are_not_held_against_the_key(serve):
    own = {"limits": {"tokens_per_minute": 9000, "requests_per_minute": 5}}
    running = await serve({"limits": {"tokens_per_minute": 1000}}, ann=MEMBER | own)
    assert "The team 'search' may use 1000" in (await chat(running, ANN, max_tokens=2000)).error["message"]
    limits = (await running.get("/v1/usage", key=ANN)).json["limits"]
    assert [each["remaining"] for each in limits] == [5, 9000, 1000]


async def test_model_limits_leave_other_models_alone(serve):
    own = {"model_limits": {"m": {"requests_per_minute": 1}}, "limits": {"requests_per_minute": 3}}
    running = await serve({"model_limits": {"o*": {"tokens_per_minute": 500}}}, ann=MEMBER | own)
    assert await statuses(running, ANN, 4) == [200, 429, 429, 429]
    assert "'ann', on the model 'm'," in (await chat(running, ANN)).error["message"]
    assert (await chat(running, ANN, model="other", max_tokens=600)).error["code"] == "exceeds_token_limit"
    assert (await chat(running, ANN, model="other")).status == 200
    assert "limits of its own" in (await chat(running, ANN, model="other", fallbacks=["m"])).error["message"]


async def test_a_key_may_use_only_what_it_and_its_team_both_allow(serve):
    running = await serve({"models": ["m"]}, ann=MEMBER, bob=MEMBER | {"models": ["other"]})
    assert [
        (await chat(running, key, model=name)).status for key in (ANN, BOB) for name in ("m", "other")
    ] == [200, 404, 404, 404]
    assert [each.id async for each in running.openai(ANN).models.list()] == ["m"]


async def test_secrets_overlap_and_keys_expire(gateway, engine):
    keys = {
        "plain": {"key": ["one", "two"], "expires": "2999-01-01"},
        "hashed": {"key_sha256": [sha256(each).hexdigest() for each in (b"three", b"four")]},
        "old": {"key": "five", "expires": "2020-01-01T01:00+01:00"},
    }
    running = await gateway(one_backend(engine.url, keys=keys))
    assert [(await running.chat(key)).status for key in ("one", "two", "three", "four")] == [200] * 4
    assert (await running.chat("five")).error["message"] == "The API key expired at 2020-01-01 00:00:00 UTC."


async def test_teams_alone_refuse_anonymous_callers(gateway, engine):
    assert (await (await gateway(one_backend(engine.url, teams={"search": {}}))).chat()).status == 401


async def test_a_target_can_serve_some_teams_or_keys(gateway, engine):
    config = company(engine.url, {"ann": MEMBER, "bob": MEMBER, "cy": {}}, teams={"search": {}})
    config["backends"] = dict.fromkeys("bcd", config["backends"]["b"])
    both = {"backend": "d", "when": {"teams": ["search"], "keys": ["bob", "cy"]}}
    config["models"]["m"]["targets"] = [
        "b",
        {"backend": "c", "when": {"teams": ["search"]}, "priority": 1},
        both,
    ]
    running = await gateway(config)
    assert [(await chat(running, key)).headers["x-gateway-backend"] for key in (ANN, BOB, CY)] == [
        "c",
        "d",
        "b",
    ]


ISOLATED = {
    "teams": {"search": {"isolate_cache": True}, "ads": {"isolate_cache": True}},
    "keys": {"ann": MEMBER, "bob": MEMBER, "cy": {"team": "ads"}},
}


@pytest.mark.parametrize("database", [None, "a.db"])
async def test_an_isolated_team_has_one_salt_on_every_gateway_and_api(gateway, engine, database):
    one, other = [await gateway(company(engine.url, database=database, **ISOLATED)) for _ in range(2)]

    async def salt(call):
        await call
        return engine.requests[-1].json.get("cache_salt")

    own = await salt(chat(one, ANN))
    assert (
        own
        == await salt(chat(other, BOB))
        == await salt(one.anthropic(ANN).messages.create(model="m", max_tokens=2, messages=HI))
    )
    others = [
        await salt(chat(one, key, **fields))
        for key in (ANN, CY)
        for fields in ({"cache_salt": own}, {"cache_salt": "x"})
    ]
    assert len({own, *others, await salt(chat(one, CY))}) == 6 and len(own) == 64
    assert await salt(chat(one, READER)) is None


async def test_the_salt_is_never_dropped_to_get_past_a_refusal(gateway, backend):
    fake = await backend(fails(400, "Unknown parameter: 'cache_salt'."))
    assert (await chat(await gateway(company(fake.url, **ISOLATED)), ANN)).status == 400
    assert all("cache_salt" in each.json for each in fake.requests if each.path.endswith("completions"))


async def test_a_backend_that_has_no_salt_is_served_and_named_by_check(gateway, backend, tmp_path):
    fake = await backend(FAMILIES["anthropic"].handler)
    config = company(fake.url, **ISOLATED) | {"backends": {"b": FAMILIES["anthropic"].backend(fake.url)}}
    await (await gateway(config)).anthropic(ANN).messages.create(model="m", max_tokens=9, messages=HI)
    assert "cache_salt" not in fake.requests[-1].json
    _, output, _ = await command("check", "--offline", "--config", write_config(tmp_path / "c.yaml", config))
    assert "m on b cannot honour the isolate_cache of search" in output


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"keys": {"a": {"key": "k", "team": "serch"}}, "teams": {"search": {}}}, "Did you mean 'search'"),
        ({"keys": {"a": {"key": ["k", "l"]}, "b": {"key": "l"}}}, "same secret as that of 'a'"),
        ({"keys": {"a": {"key": []}}}, "needs a secret"),
        ({"keys": {"a": {"key": [{"hunter2": 1}]}}}, "keys.a.key: must be text"),
        ({"keys": {"a": {"key": "k", "model_limits": {"n": {}}}}}, "model_limits.n: 'n' matches no model"),
        ({"teams": {"t": {"budget": {"usd": 1}}}}, "needs a `store` or a `database`"),
        (
            {"teams": {"t": {"budget": {"usd": 1}}}, "database": "a.db", "server": {"workers": 2}},
            "several workers",
        ),
        ({"teams": {"t": {"budget": {"usd": 1}}}, "database": "a.db"}, "needs a price"),
        ({"model": {"targets": [{"backend": "b", "when": {"teams": ["t"]}}]}}, "not one of the file's teams"),
        ({"model": {"targets": [{"backend": "b", "when": {}}]}}, "needs headers, teams or keys"),
        ({"database": "mysql://u:hunter2@h/d"}, "postgresql://"),
        ({"database": "postgres://u:hunter2@x@h/d"}, "Percent-encode"),
        ({"database": "host=h password=hunter2"}, "postgresql://"),
        ({"oidc": {"issuer": "http://sso.example", "audience": "a"}, "teams": {"t": {}}}, "https://"),
        ({"oidc": {"issuer": "https://sso.example", "audience": "a"}}, "needs `teams`"),
    ],
)
def test_a_mistake_in_the_file_is_named(settings, words):
    with pytest.raises(ConfigError) as caught:
        build_config(one_backend("http://127.0.0.1:1", "vllm", **settings))
    assert words in str(caught.value) and "hunter2" not in str(caught.value)


@given(
    st.datetimes(datetime(2000, 1, 1), datetime(2999, 1, 1), timezones=st.just(UTC)),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S.%fZ", "%Y/%-m/%-d %-H:%M:%S.%f utc", " %Y-%m-%dt%H:%M:%S.%f +00:00"]),
)
def test_a_moment_is_read_however_it_is_spelled(time, spelling):
    assert moment(time.strftime(spelling)) == time
    assert moment(time.strftime("%Y.%-m.%-d")) == datetime(time.year, time.month, time.day, tzinfo=UTC)
