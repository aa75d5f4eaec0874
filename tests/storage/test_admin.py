"""Keys and teams that are made at run time."""

import asyncio
import json
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.loading import build_config
from gateway.core.errors import GatewayError
from gateway.storage.bodies import SECTIONS, merge_patch, read_settings
from tests.support.company import MANAGER, READER, admin, chat, command, company, create_key, rows, statuses
from tests.support.gateway import eventually, one_backend, write_config
from tests.support.openai_backend import HI


def has_status(running, key, status):
    async def check():
        return (await chat(running, key)).status == status

    return eventually(check)


async def test_a_key_is_made_changed_rotated_and_revoked(serve, database):
    running = await serve()
    await admin(running, "POST", "teams", {"name": "search", "budget": {"usd": 3, "per": "week"}}, 201)
    first = await create_key(
        running, "ci/é", team="search", limits={"concurrent": 5, "requests_per_minute": 99}
    )
    await running.openai(first).chat.completions.create(model="m", messages=HI, max_tokens=2)

    changed = await admin(running, "PATCH", "keys/ci%2Fé", {"limits": {"concurrent": None}, "models": []})
    assert changed["limits"] == {"requests_per_minute": 99, "tokens_per_minute": None, "concurrent": None}
    assert (await chat(running, first)).status == 404
    await admin(running, "PATCH", "keys/ci%2Fé", {"models": None})

    second = (await admin(running, "POST", "keys/ci%2Fé/rotate", {"grace": "1h"}))["key"]
    assert [(await chat(running, each)).status for each in (first, second, second)] == [200, 200, 429]
    third = (await admin(running, "POST", "keys/ci%2Fé/rotate", {"grace": 0}))["key"]
    assert [(await chat(running, each)).status for each in (first, second, third)] == [401, 401, 429]

    shown = json.dumps([await rows(running, path) for path in ("keys", "audit", "requests")])
    stored = str([database.execute(f"SELECT * FROM {table}") for table in ("keys", "audit", "requests")])
    assert not any(secret in shown + stored for secret in (first, second, third, MANAGER))
    assert (digest := sha256(third.encode()).hexdigest()) in stored and digest not in shown

    await admin(running, "DELETE", "teams/search", status=409)
    await admin(running, "DELETE", "keys/ci%2Fé")
    assert (await chat(running, third)).status == 401
    await admin(running, "GET", "keys/ci%2Fé", status=404)
    await admin(running, "DELETE", "teams/search")
    trail = await rows(running, "audit")
    actions = ["create", "create", "update", "update", "rotate", "rotate", "revoke", "delete"]
    assert [(each["actor"], each["action"]) for each in trail[::-1]] == [
        ("manager", each) for each in actions
    ]
    assert trail[4]["changes"] == {"models": None}


async def test_a_grace_period_ends(serve):
    running = await serve()
    old = await create_key(running, "ci")
    new = (await admin(running, "POST", "keys/ci/rotate", {"grace": "300ms"}))["key"]
    await has_status(running, old, 401)
    assert (await chat(running, new)).status == 200


async def test_changes_reach_another_gateway(serve):
    one, other = await asyncio.gather(serve(), serve())
    await admin(one, "POST", "teams", {"name": "search"}, 201)
    key = await create_key(one, "ci", team="search")
    await has_status(other, key, 200)
    await admin(one, "PATCH", "teams/search", {"models": []})
    await has_status(other, key, 404)
    await admin(one, "DELETE", "keys/ci")
    await has_status(other, key, 401)


async def test_a_restored_backup_is_followed(serve, database):
    running = await serve()
    key = await create_key(running, "ci")
    database.load("DELETE FROM keys; UPDATE audit SET time = 1")
    await has_status(running, key, 401)


async def test_of_simultaneous_creations_one_wins(serve):
    gateways = [await serve(), await serve()] * 3
    answers = await asyncio.gather(
        *(each.post("/admin/keys", {"name": "ci"}, key=MANAGER) for each in gateways)
    )
    assert sorted(answer.status for answer in answers) == [201, *[409] * 5]


async def test_reading_needs_admin_and_changing_needs_manage(serve):
    running = await serve(keys={"plain": {}})
    for path in ("keys", "keys/plain", "teams", "usage", "requests", "audit"):
        keys = (None, "wrong", "secret-of-plain", READER, MANAGER)
        assert [(await running.get(f"/admin/{path}", key=key)).status for key in keys] == [
            401,
            401,
            403,
            200,
            200,
        ]
    for method, path in [
        ("POST", "keys"),
        ("PATCH", "teams/a"),
        ("DELETE", "keys/a"),
        ("POST", "keys/a/rotate"),
    ]:
        assert (
            "manage" in (await admin(running, method, path, {"name": "a"}, 403, READER))["error"]["message"]
        )


async def test_the_files_keys_are_listed_and_cannot_be_changed(serve):
    running = await serve(teams={"search": {}})
    for name in ("a", "b" + "字" * 127, "c"):
        await create_key(running, name)
    first = await admin(running, "GET", "keys?limit=2")
    last = await admin(running, "GET", f"keys?limit=2&cursor={first['next']}")
    assert [each["name"] for each in first["data"] + last["data"]] == [
        "manager",
        "reader",
        "a",
        "b" + "字" * 127,
        "c",
    ]
    assert last["next"] is None
    for method, path in [
        ("PATCH", "keys/reader"),
        ("DELETE", "teams/search"),
        ("POST", "keys/reader/rotate"),
    ]:
        await admin(running, method, path, status=409)
    await admin(running, "POST", "keys", {"name": "reader"}, 409)


async def test_a_bad_body_names_its_field_and_changes_nothing(serve):
    running = await serve()
    await create_key(running, "ci")
    for body, param, words in [
        ({"name": None}, "name", "is required"),
        ({"name": "a\0"}, "name", "printable"),
        ({"name": "x" * 129}, "name", "128"),
        ({"name": "oidc"}, "name", "reserved"),
        ({"name": "oidc:ann"}, "name", "audit"),
        ({"name": "x/../ci"}, "name", "URLs"),
        ({"limts": {}}, "limts", "Did you mean 'limits'"),
        ({"limits": {"concurrent": 0}}, "limits.concurrent", "more than 0"),
        ({"budget": {"usd": 1, "per": "year"}}, "budget.per", "day, week, month"),
        ({"limits": {"concurrent": True}}, "limits.concurrent", "a number"),
        ({"budget": {"usd": True}}, "budget.usd", "a number"),
        ({"priority": False}, "priority", "a number"),
        ({"weight": True}, "weight", "a number"),
        ({"models": ["n"]}, "models[0]", "matches no model"),
        ({"models": "m"}, "models", "a list"),
        ({"team": "nobody"}, "team", "no team 'nobody'"),
        ({"expires": "01/02/2027"}, "expires", "year first"),
        ({"key": "my-own-secret"}, "key", "the gateway makes"),
    ]:
        error = (await admin(running, "POST", "keys", {"name": "new", **body}, 400))["error"]
        assert error["param"] == param and words in error["message"] and "my-own" not in error["message"]
        await admin(running, "PATCH", "keys/ci", body, 400)
    for raw in (b"[]", b"{", b'{"name": "\\ud800"}', b'{"name": "a", "weight": 1e999}', b'{"grace": "soon"}'):
        for path in ("keys", "keys/ci/rotate"):
            await admin(running, "POST", path, raw, 400)
    await admin(running, "POST", "keys/ci/rotate", {"grace": True}, 400)
    await admin(running, "GET", "keys/%00", status=404)
    assert len(await rows(running, "audit")) == 1


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.sampled_from(["m", "", "week", "2027-1-1"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["usd", "per", "m", "concurrent"]), inner)
    ),
    max_leaves=4,
)
CONFIG = build_config(company("http://127.0.0.1:1", database="unused.db"))


@given(
    st.sampled_from(list(SECTIONS)),
    st.dictionaries(st.sampled_from(list(SECTIONS["key"].model_fields)), JSON, max_size=2),
)
def test_any_body_is_refused_or_reads_back_as_it_was_stored(kind, patch):
    try:
        settings = read_settings(kind, merge_patch({"budget": {"usd": 1}}, patch), CONFIG, lambda name: None)
    except GatewayError as error:
        assert error.status == 400 and error.param
    else:
        assert SECTIONS[kind].model_validate_json(settings.model_dump_json(exclude_defaults=True)) == settings


async def test_a_key_that_the_file_has_overtaken_is_refused_and_named_by_check(
    serve, database, engine, tmp_path
):
    before = await serve(teams={"search": {}})
    keys = [await create_key(before, "member", team="search"), await create_key(before, "hidden")]
    keys.append(await create_key(before, "limited", limits={"concurrent": 1}))
    settings = {"keys": {"hidden": {}}, "server": {"workers": 2}}
    after = await serve(**settings)
    assert [(await chat(after, key)).status for key in keys] == [403, 401, 503]
    assert (
        "store"
        in (await admin(after, "POST", "teams", {"name": "a", "budget": {"usd": 1}}, 400))["error"]["message"]
    )
    path = write_config(tmp_path / "check.yaml", company(engine.url, database=database.url, **settings))
    status, output, _ = await command("check", "--config", path)
    assert status == 1 and all(
        f"keys.{name}" in output for name in ("member.team", "hidden", "limited.limits")
    )


async def test_check_names_a_stored_model_name_that_has_become_an_alias(serve, database, engine, tmp_path):
    await create_key(await serve(), "early", models=["m"], model_limits={"m": {"concurrent": 1}})
    config = company(engine.url, database=database.url)
    config["models"]["new"] = config["models"].pop("m") | {"aliases": ["m"]}
    status, output, _ = await command("check", "--config", write_config(tmp_path / "check.yaml", config))
    assert status == 1
    for place in "models[0]", "model_limits.m":
        assert f"keys.early.{place}: 'm' is an alias. Write 'new'" in output


@pytest.mark.parametrize("owner", ["key", "team"])
async def test_a_stored_model_name_that_has_become_an_alias_still_applies(
    serve, gateway, database, engine, owner
):
    before, rules = await serve(), {"models": ["m"], "model_limits": {"m": {"requests_per_minute": 2}}}
    await admin(before, "POST", "teams", {"name": "t", **(rules if owner == "team" else {})}, 201)
    key = await create_key(before, "early", team="t", **(rules if owner == "key" else {}))
    config = company(engine.url, database=database.url)
    config["models"] = {"new": config["models"]["m"] | {"aliases": ["m"]}, "other": {"targets": ["b"]}}
    after = await gateway(config)
    asked = ["other", "m", "new", "m", "new"]
    assert [(await chat(after, key, model=name)).status for name in asked] == [404, 200, 200, 429, 429]


async def test_stored_limits_under_a_models_own_name_beat_those_under_its_alias(gateway, database, engine):
    config = company(engine.url, database=database.url)
    config["models"]["old"] = config["models"]["older"] = {"targets": ["b"]}
    limits = {"old": {"concurrent": 1}, "m": {"concurrent": 2}, "older": {"concurrent": 3}}
    key = await create_key(await gateway(config), "early", model_limits=limits)
    config["models"] = {"m": {"targets": ["b"], "aliases": ["old", "older"]}}
    (limit,) = (await (await gateway(config)).get("/v1/usage", key=key)).json["limits"]
    assert (limit["model"], limit["limit"]) == ("m", 2)


async def test_check_names_a_stored_teams_guardrail_that_is_gone(serve, database, engine, tmp_path):
    before = await serve(guardrails={"pii": {"url": engine.url}})
    await admin(before, "POST", "teams", {"name": "t", "guardrails": ["pii"]}, 201)
    key = await create_key(before, "member", team="t")
    assert (await chat(await serve(), key)).error["code"] == "guardrail_unavailable"
    path = write_config(tmp_path / "check.yaml", company(engine.url, database=database.url))
    status, output, _ = await command("check", "--config", path)
    assert status == 1 and "teams.t.guardrails[0]: 'pii' is not one of the file's guardrails" in output


async def test_anonymous_callers_need_allow_anonymous_and_never_reach_admin(gateway, engine, database):
    closed = await gateway(one_backend(engine.url, database=database.url))
    assert [(await closed.chat(key)).status for key in (None, "any")] == [401, 401]
    opened = await gateway(one_backend(engine.url, database=database.url, server={"allow_anonymous": True}))
    assert [(await opened.chat(key)).status for key in (None, "placeholder", "tg-revoked")] == [200, 200, 401]
    assert [(await opened.get(path)).status for path in ("/admin/usage", "/v1/usage", "/v1/requests")] == [
        401
    ] * 3


async def test_the_commands_work_with_or_without_a_gateway(serve, engine, database, tmp_path):
    config = company(engine.url, database=database.url, teams={"search": {}})
    file = ("--config", write_config(tmp_path / "commands.yaml", config))
    status, secret, _ = await command(
        "keys", "create", "ci", "--team", "search", "--expires", "30d", "--admin", *file
    )
    running = await serve(teams={"search": {}})
    assert (status, await statuses(running, secret.removesuffix("\n"), 2)) == (0, [200, 200])
    assert (await rows(running, "audit"))[0]["actor"].startswith("cli:")

    await command("keys", *file, "update", "ci", "--models", "m, m*", "--expires", "never", "--no-admin")
    listed = (await command("keys", "list", *file))[1]
    assert listed.splitlines()[-1].split() == ["ci", "search", "m,m*", "-", "-", "database"]
    report = (await command("usage", "--by", "team", "--csv", *file))[1]
    assert report.splitlines()[1] == '"search",2,20,0,4,2.0,0,0'
    assert (await command("usage", *file))[1].splitlines()[-1].split() == [
        "Total",
        "2",
        "20",
        "0",
        "4",
        "2.0000",
        "0",
        "0",
    ]

    rotated = (await command("keys", "rotate", "ci", "--grace", "0", *file))[1].strip()
    await has_status(running, rotated, 200)
    await command("keys", "revoke", "ci", *file)
    await has_status(running, rotated, 401)
    assert await command("keys", "revoke", "ci", *file) == (1, "", "There is no key named 'ci'.\n")


async def test_an_expiry_beyond_the_calendar_is_refused(tmp_path):
    config = company("http://127.0.0.1:1", database=str(tmp_path / "gateway.db"))
    file = ("--config", write_config(tmp_path / "gateway.yaml", config))
    for when in "99999999999999d", "-5", "1.5":
        status, _, errors = await command("keys", "create", "ci", "--expires", when, *file)
        assert status == 1 and errors.startswith("expires: must be a date")


@pytest.mark.parametrize("path", ["/admin/keys", "/admin/usage", "/v1/requests"])
async def test_without_a_database_the_error_names_the_setting(gateway, engine, path):
    answer = await (await gateway(company(engine.url))).get(path, key=MANAGER)
    assert answer.status == 404 and "`database`" in answer.error["message"]
