"""Saves today's schema, with some data, for later releases to open: python -m tests.storage.record"""

import asyncio
import json
import tempfile
from pathlib import Path

from gateway.config.loading import build_config
from gateway.server.service import Service
from tests.support.backend import FakeBackend
from tests.support.company import ENGINE, READER, admin, chat, company, create_key
from tests.support.databases import PostgresServer, Sqlite
from tests.support.gateway import Gateway
from tests.support.needs import ROOT

SCHEMAS = ROOT / "tests" / "data" / "schemas"
READINGS = (
    "keys",
    "teams",
    "audit",
    "requests",
    "usage?from=2026-01-01&to=2999-01-01&by=day,team,key,user,model,backend",
)


async def record(database):
    engine = await FakeBackend(ENGINE).start()
    config = company(engine.url, database={"url": database.url, "keep_responses": "36500d"})
    service = Service(build_config(config, {"port": 0, "access_log": False}))
    await service.start()
    running = Gateway(f"http://127.0.0.1:{service.port}")
    await admin(
        running,
        "POST",
        "teams",
        {"name": "équipe", "budget": {"usd": 50, "per": "week"}, "isolate_cache": True},
        201,
    )
    limits = {"limits": {"concurrent": 3}, "model_limits": {"m": {"requests_per_minute": 9}}}
    keys = [await create_key(running, "ci", team="équipe", expires="2999-01-01", models=["m"], **limits)]
    keys.append((await admin(running, "POST", "keys/ci/rotate", {"grace": "36500d"}))["key"])
    revoked = await create_key(running, "gone")
    await admin(running, "DELETE", "keys/gone")
    for key in (*keys, revoked):
        await chat(running, key, user="ann")
    story = {"model": "m", "input": "A story", "max_output_tokens": 2}
    responses = {key: (await running.post("/v1/responses", story, key=key)).json for key in (keys[1], READER)}
    answers = {path: (await admin(running, "GET", path, key=READER))["data"] for path in READINGS}
    await running.close()
    await service.stop(0)
    await engine.stop()
    return {"valid": keys, "revoked": revoked, "answers": answers, "responses": responses}


def save(database, facts):
    ((revision,),) = database.execute("SELECT version_num FROM alembic_version")
    saved = SCHEMAS / f"{revision}.{database.name}"
    Path(f"{saved}.sql").write_text(database.dump(), encoding="utf-8")
    Path(f"{saved}.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    SCHEMAS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, PostgresServer() as server:
        for each in Sqlite(Path(folder, "gateway.db")), server.new_database():
            save(each, asyncio.run(record(each)))
