"""A database that is down, locked, full, newer or absent."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys
from collections import Counter

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import Engine, event

from gateway.config.schema import DatabaseSettings
from gateway.core.errors import SetupError
from gateway.storage import ledger
from gateway.storage.database import LEDGER, REPORT, Database, DatabaseError
from gateway.storage.tables import metadata
from tests.support.company import MANAGER, READER, admin, chat, command, company, create_key, rows, statuses
from tests.support.databases import PASSWORD, Sqlite
from tests.support.gateway import eventually, write_config
from tests.support.serving import logged


def is_up(running, value):
    async def check():
        return await running.metric("gateway_database_up", READER) == value

    return eventually(check)


async def test_known_keys_are_served_through_an_outage_and_every_row_is_written(serve, database, caplog):
    running = await serve()
    key = await create_key(running, "ci")
    await is_up(running, 1)
    with database.unavailable():
        assert await statuses(running, key, 5) + await statuses(running, "unknown", 1) == [*[200] * 5, 401]
        await is_up(running, 0)
        for method, path in [("GET", "usage"), ("GET", "keys"), ("POST", "keys")]:
            error = (await admin(running, method, path, {"name": "new"}, 503))["error"]
            assert error["code"] == "database_unavailable"
    await is_up(running, 1)
    assert (
        len(await rows(running, "requests?key=ci"))
        == (await rows(running, "usage?key=ci"))[0]["requests"]
        == 5
    )
    assert (
        caplog.text.count("is unavailable") == caplog.text.count("is back") == 1
        and PASSWORD not in caplog.text
    )


async def test_a_commit_whose_answer_is_lost_is_not_written_twice(serve, monkeypatch):
    running, run, losses = await serve(), Database.run, iter(range(3))

    async def run_and_lose_the_answer(self, work, transaction):
        result = await run(self, work, transaction)
        if work is LEDGER and result is None and next(losses, None) is not None:
            raise DatabaseError("the connection was lost")
        return result

    monkeypatch.setattr(Database, "run", run_and_lose_the_answer)
    await chat(running, READER)
    await is_up(running, 0)
    await chat(running, READER)
    await is_up(running, 1)
    assert len(await rows(running, "requests")) == (await rows(running, "usage"))[0]["requests"] == 2


async def test_a_full_database_is_an_outage(gateway, engine, tmp_path):
    pages = [10**6]

    def limit_size(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {pages[0]}")

    event.listen(Engine, "checkout", limit_size)
    try:
        running = await gateway(company(engine.url, database=str(tmp_path / "full.db")))
        pages[0] = 1
        assert await statuses(running, READER, 50) == [200] * 50
        await is_up(running, 0)
        pages[0] = 10**6
        await is_up(running, 1)
    finally:
        event.remove(Engine, "checkout", limit_size)
    assert len(await rows(running, "requests")) == 50


async def test_rows_are_written_although_old_ones_cannot_be_deleted(serve, database, monkeypatch, caplog):
    monkeypatch.setattr(
        ledger, "_prune", lambda before, connection: connection.exec_driver_sql("no such SQL")
    )
    await chat(await serve(), READER)
    await eventually(lambda: database.execute("SELECT count(*) FROM requests") == [(1,)])
    assert "could not be deleted" in caplog.text


async def test_rows_beyond_the_bound_are_counted_and_logged(serve, database, monkeypatch, caplog):
    monkeypatch.setattr(ledger, "MAX_BUFFER", 3000)
    running = await serve()
    with database.unavailable():
        await statuses(running, "unknown", 10)
        await asyncio.gather(*(chat(running, READER, model="absent") for _ in range(10)))
        await statuses(running, READER, 20)
        await is_up(running, 0)
    await is_up(running, 1)
    dropped, kept = (
        await running.metric("gateway_ledger_rows_dropped_total", READER),
        await rows(running, "requests"),
    )
    assert dropped + len(kept) == 40 and {row["status"] for row in kept} >= {200, 401}
    assert f"dropped {dropped:.0f} rows" in caplog.text


async def test_until_the_keys_are_loaded_an_unknown_one_gets_503(serve, postgres):
    database = postgres.new_database()
    key = await create_key(await serve(database=database.url), "ci")
    with database.unavailable():
        running = await serve(database=database.url)
        assert [(await chat(running, each)).status for each in (READER, key, "unknown", None)] == [
            200,
            503,
            503,
            401,
        ]
    await is_up(running, 1)
    assert [(await chat(running, each)).status for each in (key, "unknown")] == [200, 401]


async def test_a_stop_writes_every_row_or_says_how_many_it_dropped(gateway_process, engine, database):
    config = company(engine.url, database=database.url)
    running = await gateway_process(config)
    await statuses(running, READER, 3)
    await running.close()
    running = await gateway_process(config)
    with database.unavailable():
        await statuses(running, READER, 2)
        await running.close()
    assert running.process.returncode == 0 and "dropped 2 rows" in running.log.read_text()
    assert database.execute("SELECT count(*) FROM requests") == [(3,)]


async def test_gateways_that_start_together_migrate_once_to_the_declared_schema(
    gateway_process, engine, database
):
    config = company(engine.url, database=database.url, server={"workers": 2})
    for running in await asyncio.gather(gateway_process(config), gateway_process(config)):
        await is_up(running, 1)
    assert database.execute("SELECT count(*) FROM installation") == [(1,)]
    with contextlib.closing(Database(DatabaseSettings(url=database.url))) as opened:
        assert (
            await opened.run(
                REPORT, lambda each: compare_metadata(MigrationContext.configure(each), metadata)
            )
            == []
        )


async def test_a_newer_schema_is_refused(serve, database, engine, tmp_path):
    await serve()
    database.execute("UPDATE alembic_version SET version_num = '9999'")
    path = write_config(
        tmp_path / "newer.yaml", company(engine.url, database=database.url, server={"port": 0})
    )
    for arguments in ("serve",), ("keys", "list"):
        status, _, errors = await command(*arguments, "--config", path)
        assert status == 2 and "'9999', which is newer" in errors and "Traceback" not in errors


async def test_a_file_that_is_not_the_gateways_is_refused(gateway, engine, tmp_path):
    (tmp_path / "notes.txt").write_text("These are my notes. " * 20)
    Sqlite(tmp_path / "other.db").execute("CREATE TABLE teams (id)")
    for name, words in [
        ("notes.txt", "not a database"),
        ("other.db", "another program's"),
        ("notes.txt/a.db", "created"),
    ]:
        with pytest.raises(SetupError, match=words):
            await gateway(company(engine.url, database=name))
    with pytest.raises(sqlite3.OperationalError):
        Sqlite(tmp_path / "other.db").execute("SELECT * FROM audit")


async def test_a_reload_cannot_change_the_database(gateway_process, engine):
    running = await gateway_process(company(engine.url, database="one.db"))
    write_config(running.config_path, company(engine.url, database="other.db"))
    await logged(running, "needs a restart")


def test_without_a_database_nothing_of_it_is_imported():
    code = """
import asyncio, sys
from gateway.cli.serve import Service
from gateway.config.loading import build_config

async def main():
    service = Service(build_config({"server": {"port": 0}, "models": {"m": {"tokenizer": "characters"}}}))
    await service.start()
    await service.stop(0)

asyncio.run(main())
print(*sys.modules)
"""
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "gateway.server.service" in modules
    assert not {"sqlalchemy", "alembic", "psycopg", "jwt", "gateway.storage"} & set(modules)


async def test_four_workers_keep_limits_and_the_ledger_through_a_restart(
    gateway_process, engine, postgres, redis
):
    database = postgres.new_database()
    config = company(
        engine.url,
        database=database.url,
        store={"url": redis.url},
        server={"workers": 2, "access_log": False},
    )
    gateways = await asyncio.gather(gateway_process(config), gateway_process(config))
    teams = {"rich": {}, "poor": {"budget": {"usd": 150}}, "slow": {"limits": {"requests_per_minute": 120}}}
    keys = {}
    for team, settings in teams.items():
        await admin(gateways[0], "POST", "teams", {"name": team, **settings}, 201)
        keys |= {await create_key(gateways[0], f"{team}-{number}", team=team): team for number in range(2)}
    served, closing = Counter(), {"connection": "close"}  # A new connection may reach another worker.

    async def load(running, key, count):
        for _ in range(count):
            answer = await running.chat(key, closing, max_tokens=2)
            served[keys[key]] += answer.status == 200

    async def everywhere(key, status):
        return {
            (await each.get("/v1/models", key=key, headers=closing)).status for each in gateways * 15
        } == {status}

    def loads(count):
        return asyncio.gather(*(load(each, key, count) for each in gateways * 2 for key in keys))

    await eventually(lambda: everywhere(list(keys)[-1], 200))
    under_way = loads(15)
    await eventually(lambda: served.total() > 60)
    with database.unavailable():
        await under_way
        await asyncio.gather(*(is_up(each, 0) for each in gateways))
        under_way = loads(15)
    await under_way

    async def is_revoked():
        return (await gateways[1].request("DELETE", "/admin/keys/rich-0", key=MANAGER)).status == 200

    await eventually(is_revoked)
    await eventually(lambda: everywhere(next(iter(keys)), 401))
    await asyncio.gather(*(each.close() for each in gateways))
    assert served == {"rich": 240, "poor": 150, "slow": 120}
    totals = database.execute(
        "SELECT team, sum(input_tokens + output_tokens) FROM daily_team_usage GROUP BY team"
    )
    assert dict(totals) == {team: 12 * count for team, count in served.items()}
    assert sum(each.path.endswith("completions") for each in engine.requests) == served.total()
    assert database.execute("SELECT count(*), count(DISTINCT request_id) FROM requests") == [(720, 720)]
