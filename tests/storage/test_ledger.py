"""What the ledger records, and what can be read from it."""

import csv
import io
import json
from datetime import UTC, datetime

from tests.support.company import ENGINE, READER, admin, chat, company, create_key, rows, statuses
from tests.support.gateway import eventually
from tests.support.openai_backend import HI, completion, fails, says, usage

ANN, BOB = "secret-of-ann", "secret-of-bob"
PEOPLE = {"keys": {"ann": {"team": "search"}, "bob": {}}, "teams": {"search": {"budget": {"usd": 10}}}}


async def test_totals_can_be_grouped_and_filtered(serve):
    running = await serve(**PEOPLE)
    await chat(running, ANN, user="u1", stream=True)
    await running.anthropic(ANN).messages.create(
        model="m", max_tokens=2, messages=HI, metadata={"user_id": "u2"}
    )
    await chat(running, BOB)
    await chat(running, BOB, model="made-up", user="made-up")
    await running.get("/v1/models", key=BOB)
    sums = {"requests": 2, "input_tokens": 20, "cached_input_tokens": 0, "output_tokens": 4, "cost_usd": 2}
    sums |= {"estimated_requests": 0, "unpriced_requests": 0}
    today = datetime.now(UTC).date().isoformat()
    assert await rows(running, "usage?by=day,backend&team=search") == [{"day": today, "backend": "b", **sums}]
    found = [
        (row["key"], row["user"], row["model"], row["cost_usd"])
        for row in await rows(running, "usage?by=key,USER&by=model")
    ]
    assert found == [
        ("ann", "u1", "m", 1),
        ("ann", "u2", "m", 1),
        ("bob", None, None, 0),
        ("bob", None, "m", 1),
    ]
    assert len(await rows(running, f"usage?from={today}&to={today}&by=team")) == 2
    assert await rows(running, "usage?from=2020/1/1&to=2020-01-31") == []
    for query in (
        "by=colour",
        "from=yesterday",
        "from=2021-01-02&to=2021-01-01",
        "format=xls",
        "teem=a",
        "key=a&key=b",
    ):
        await admin(running, "GET", f"usage?{query}", status=400)
    for query in ("limit=0", "limit=1e9", "status=ok", "cursor=x", f"cursor=1_{10**30}"):
        await admin(running, "GET", f"requests?{query}", status=400)


async def test_a_row_tells_each_attempt_and_holds_no_prompt_or_secret(gateway, backend, database):
    prompt = [{"role": "user", "content": "my private prompt"}]
    first, second = (
        await backend(fails(500, "broke with backend-secret-1 " + "x" * 500)),
        await backend(ENGINE),
    )
    config = company(first.url, database=database.url)
    config["backends"] = {
        "b": {"type": "vllm", "url": first.url, "api_key": "backend-secret-1"},
        "c": {"type": "vllm", "url": second.url},
    }
    config["models"]["m"]["targets"] = ["b", {"backend": "c", "priority": 1, "price": {"input": 100_000}}]
    running = await gateway(config)
    await running.chat(READER, {"x-request-id": "served"}, messages=prompt)
    second.handler = fails(400, "cannot read 'my private prompt'")
    await running.chat(READER, messages=prompt)
    await running.chat("a-wrong-secret")

    (served,) = await rows(running, "requests?request_id=served")
    assert [(each["backend"], each["status"]) for each in served["tried"]] == [("b", 500), ("c", 200)]
    assert "broke with [redacted] x" in served["tried"][0]["error"] and len(served["tried"][0]["error"]) < 270
    assert (served["key"], served["team"], served["input_tokens"], served["cost_usd"]) == (
        "reader",
        None,
        10,
        1,
    )
    assert (await rows(running, "requests?status=400"))[0]["tried"][-1]["status"] == 400
    assert [row["status"] for row in await rows(running, "requests")] == [401, 400, 200]
    stored = str(database.execute("SELECT * FROM requests"))
    assert "private" not in stored and "secret" not in stored


async def test_estimates_unpriced_requests_and_token_routes_are_told_apart(gateway, backend, database):
    config = company((await backend(completion() | {"usage": None})).url, database=database.url)
    config["models"]["m"] |= {"price": None, "tokenizer": "characters"}
    running = await gateway(config)
    await chat(running, READER)
    assert (await running.post("/tokenize", {"model": "m", "prompt": "x" * 5000}, key=READER)).status == 200
    (total,) = await rows(running, "usage?by=model")
    assert (total["requests"], total["estimated_requests"], total["unpriced_requests"]) == (2, 1, 1)
    assert 0 < total["input_tokens"] < 100


async def test_pages_hold_each_request_once_newest_first(serve):
    running = await serve()
    for number in range(7):
        await running.chat(READER, {"x-request-id": f"r{number}"})
    seen, cursor = [], ""
    while cursor is not None:
        page = await admin(running, "GET", f"requests?limit=3&cursor={cursor}")
        seen, cursor = seen + [row["request_id"] for row in page["data"]], page["next"]
    assert seen == [f"r{number}" for number in reversed(range(7))]


async def test_odd_text_and_counts_are_stored_and_stay_text_in_a_spreadsheet(serve, engine):
    running = await serve()
    users = [
        "=1+1",
        " @SUM(A1)",
        "-2",
        "a;=1",
        "\t=1",
        "nul\0",
        "'); DROP TABLE keys;--",
        "😀" * 5000,
        'q"\\\r\n',
    ]
    for user in users:
        await chat(running, READER, user=user)
        await chat(running, READER, model=user)
    engine.handler = says(used=usage(2**39, 2**39))
    await chat(running, READER, user=["no text"], metadata={"user_id": 5})
    assert len(await rows(running, "requests")) == 2 * len(users) + 1
    text = (await running.get("/admin/usage?by=user&format=csv", key=READER)).body.decode()
    cells = {row["user"] for row in csv.DictReader(io.StringIO(text))}
    assert cells == {
        "",
        "'=1+1",
        "' @SUM(A1)",
        "'-2",
        "a;=1",
        "\\t=1",
        "nul\\x00",
        users[6],
        "😀" * 64,
        'q"\\\\r\\n',
    }
    assert '"a;=1"' in text and len(await rows(running, "requests?user=nul%00")) == 1


async def test_daily_totals_outlive_the_rows(serve, database):
    running = await serve(database={"url": database.url, "keep_requests": "200ms"})
    await statuses(running, READER, 3)

    async def is_pruned():
        return not await rows(running, "requests")

    await eventually(is_pruned)
    assert (await rows(running, "usage"))[0]["requests"] == 3


async def test_a_caller_sees_only_its_own(serve):
    running = await serve(**PEOPLE)
    await statuses(running, ANN, 2)
    await chat(running, BOB, user="ann")
    own = (await running.get("/v1/usage", key=ANN)).json
    assert [(row["model"], row["cost_usd"]) for row in own["data"]] == [("m", 2)]
    assert [(each["scope"], each["remaining_usd"]) for each in own["budgets"]] == [("team", 8)]
    assert [row["key"] for row in (await running.get("/v1/requests", key=BOB)).json["data"]] == ["bob"]
    for path in ("/v1/usage?key=ann", "/v1/requests?key=ann"):
        assert (await running.get(path, key=BOB)).status == 400

    await chat(running, await create_key(running, "reused"))
    await admin(running, "DELETE", "keys/reused")
    later = await create_key(running, "reused")
    assert [(await running.get(path, key=later)).json["data"] for path in ("/v1/requests", "/v1/usage")] == [
        [],
        [],
    ]


async def test_a_row_has_the_fields_of_the_access_log(gateway_process, engine, database):
    running = await gateway_process(company(engine.url, database=database.url, **PEOPLE))
    await chat(running, ANN, user="u", stream=True)
    lines = await eventually(
        lambda: [each for each in running.log.read_text().splitlines() if each[:1] == "{"]
    )
    (row,), line = await rows(running, "requests"), json.loads(lines[0])
    assert line.pop("time")[:16] <= row["time"] and line.items() <= row.items() and line["team"] == "search"
