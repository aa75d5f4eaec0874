"""Every schema that was released opens whole. Never edit a file of tests/data/schemas to make this pass."""

import json

import pytest

from gateway.storage.schema import MIGRATIONS
from tests.storage.record import SCHEMAS
from tests.support.company import chat, rows


@pytest.mark.parametrize("revision", sorted(path.name[:4] for path in MIGRATIONS.glob("versions/*.py")))
async def test_what_was_stored_reads_the_same(serve, engine, database, revision):
    saved = json.loads((SCHEMAS / f"{revision}.{database.name}.json").read_text())
    database.load((SCHEMAS / f"{revision}.{database.name}.sql").read_text(encoding="utf-8"))
    running = await serve(database={"url": database.url, "keep_requests": "36500d", "keep_responses": "1h"})
    for path, expected in saved["answers"].items():
        assert all(
            then.items() <= now.items() for then, now in zip(expected, await rows(running, path), strict=True)
        )
    assert [(await chat(running, key)).status for key in (*saved["valid"], saved["revoked"])] == [
        200,
        200,
        401,
    ]
    assert len(await rows(running, "requests")) == len(saved["answers"]["requests"]) + 3
    for key, response in saved.get("responses", {}).items():
        assert (await running.get(f"/v1/responses/{response['id']}", key=key)).json == response
        items = [{"id": response["output"][0]["id"]}, {"role": "user", "content": "More"}]
        body = {"model": "m", "previous_response_id": response["id"], "input": items, "max_output_tokens": 2}
        assert (await running.post("/v1/responses", body, key=key)).status == 200
        assert engine.requests[-1].json["messages"][0]["content"] == "A story"
