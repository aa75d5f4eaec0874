"""Bearer tokens of an OpenID Connect issuer."""

import asyncio
import base64
import time

import jwt
import pytest

from gateway.auth import oidc
from tests.support.company import ENGINE, admin, chat, company, rows, statuses
from tests.support.gateway import eventually
from tests.support.issuer import Issuer
from tests.support.openai_backend import HI


@pytest.fixture
async def issuer(backend):
    return await Issuer().start(backend)


@pytest.fixture
def serve(gateway, backend, issuer):
    async def start(database=None, **settings):
        teams = {
            "search": {"limits": {"requests_per_minute": 1000}},
            "small": {"limits": {"requests_per_minute": 2}},
        }
        url = (await backend(ENGINE)).url
        return await gateway(company(url, teams=teams, oidc=issuer.settings | settings, database=database))

    return start


async def test_a_token_works_as_a_key_of_its_team(serve, issuer):
    running = await serve("a.db")
    ann, bob = issuer.token(groups=["staff", "small", "search"]), issuer.token(sub="bob", groups="small")
    await running.openai(ann).chat.completions.create(model="m", messages=HI, user="bob")
    assert await statuses(running, bob, 2) == [200, 429]
    found = [
        (row["key"], row["team"], row["user"], row["cost_usd"])
        for row in await rows(running, "usage?by=key,team,user")
    ]
    assert found == [("oidc", "small", "ann", 1), ("oidc", "small", "bob", 1)]
    assert [row["user"] for row in (await running.get("/v1/requests?user=bob", key=ann)).json["data"]] == [
        "ann"
    ]
    await admin(running, "POST", "teams", {"name": "later"}, 201)
    assert (await chat(running, issuer.token(groups=["later"]))).status == 200


async def test_what_is_wrong_with_a_token_is_named(serve, issuer):
    running, now = await serve(), time.time()
    claims = jwt.decode(issuer.token(), options={"verify_signature": False})
    for token, words in [
        (issuer.token(iss="https://other.example"), "another issuer"),
        (issuer.token(iss=issuer.url[:-1]), "another issuer"),
        (issuer.token(aud="other"), "another audience"),
        (issuer.token(aud=None), "lacks"),
        (issuer.token(exp=None), "lacks"),
        (issuer.token(exp=now - 2), "expired"),
        (issuer.token(exp=float("inf")), "malformed"),
        (issuer.token(nbf=now + 600), "not valid yet"),
        (issuer.token(sub=None), "claim sub"),
        (issuer.token(sub="a\0"), "claim sub"),
        (issuer.token(signed_by="forger"), "signature"),
        (jwt.encode(claims, None, "none", {"kid": "first"}), "algorithm"),
        (jwt.encode(claims, "x" * 32, "HS256", {"kid": "first"}), "algorithm"),
        (jwt.encode(claims, b"shared" * 8, "HS256", {"kid": "shared"}), "does not list"),
        (base64.urlsafe_b64encode(b'{"kid": []}').decode() + ".a.a", "malformed"),
        ("a.b.c", "malformed"),
    ]:
        answer = await chat(running, token)
        assert answer.status == 401 and words in answer.error["message"], answer.body


async def test_groups_give_teams_and_rights(serve, issuer):
    running = await serve(
        "a.db", team_claim="realm.roles", user_claim="email", admin_group="sre", manage_group="leads"
    )
    nobody, sre, lead = (
        issuer.token(email="a@b.example", realm={"roles": [role]}) for role in ("x", "sre", "leads")
    )
    for token in nobody, sre:
        assert "no team" in (await chat(running, token)).error["message"]
    await admin(running, "GET", "usage", status=403, key=nobody)
    await admin(running, "POST", "keys", {"name": "ci"}, 403, sre)
    await admin(running, "POST", "keys", {"name": "ci"}, 201, lead)
    assert (await admin(running, "GET", "audit", key=sre))["data"][0]["actor"] == "oidc:a@b.example"


async def test_a_verified_token_still_expires(serve, issuer, monkeypatch):
    running, token = await serve(), issuer.token()
    assert (await chat(running, token)).status == 200
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await chat(running, token)).status == 401


@pytest.mark.parametrize("is_down", [False, True])
async def test_unknown_key_ids_do_not_flood_the_issuer(serve, issuer, monkeypatch, is_down):
    monkeypatch.setattr(oidc, "FETCH_INTERVAL", 3600)
    running = await serve()
    await chat(running, issuer.token())
    issuer.is_down = is_down
    for _ in range(3):
        answers = await asyncio.gather(*(chat(running, issuer.token(f"k{n}", "forger")) for n in range(20)))
        assert {answer.status for answer in answers} == {401}
    assert issuer.fetches == 2


async def test_keys_rotate_and_outlast_the_issuer(serve, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "FETCH_INTERVAL", 0)
    monkeypatch.setattr(oidc, "REFRESH_AFTER", 0)
    running, old = await serve(), issuer.token()
    issuer.is_down = True
    assert (await chat(running, old)).error["code"] == "issuer_unavailable"
    issuer.is_down = False
    assert (await chat(running, old)).status == 200
    issuer.is_down = True
    assert [(await chat(running, issuer.token(sub=name))).status for name in "abcde"] == [200] * 5

    async def has_rotated():
        return [(await chat(running, each)).status for each in (issuer.token("second"), old)] == [200, 401]

    issuer.is_down, issuer.published = False, ["second"]
    await eventually(has_rotated)
