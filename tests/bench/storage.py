"""Scenarios for the database: what the ledger and many keys cost, and how long a report takes."""

import asyncio
import json
import sys
import tempfile
import time
from contextlib import AsyncExitStack, closing, contextmanager
from functools import partial
from hashlib import sha256
from itertools import cycle
from pathlib import Path
from time import perf_counter

from sqlalchemy import text

from gateway.config.schema import DatabaseSettings
from gateway.storage.database import MIGRATE, REPORT, Database
from gateway.storage.reports import UsageQuery
from gateway.storage.storage import INTERVAL, open_schema
from gateway.storage.tables import keys
from tests.bench.bench import Bench, saturate
from tests.bench.chats import MODEL
from tests.bench.client import KEY, Failure
from tests.bench.proxies import Proxy, write
from tests.bench.results import CPU, Result, Target, ratios
from tests.support.databases import PostgresServer, Sqlite

BURST = 2500
BY_TEAM, BY_KEY = "By team, s", "By key, s"


async def ledger(bench: Bench) -> Result:
    """A 1 KB chat that leaves a row in SQLite or PostgreSQL, against none."""
    with _databases() as urls:
        sides = [(_gateway(f"on {name}", url), [KEY]) for name, url in urls.items()]
        figures = await _compare(bench, [*sides, (_gateway("without a database", None), [KEY])])
    targets = [
        Target(
            f"{name}: CPU, times that without",
            ratios(figures, CPU, f"gateway on {name}", "gateway without a database"),
            1.25,
        )
        for name in urls
    ]
    return Result(
        "1 KB chats, until their rows are written. PostgreSQL's own CPU is left out.", figures, targets
    )


async def many_keys(bench: Bench) -> Result:
    """100,000 keys in the database, against ten."""
    with tempfile.TemporaryDirectory() as folder:
        sides = []
        for name, stored, used in (
            ("10 keys", 10, 10),
            ("100,000 keys", 10**5, 10),
            ("100,000 keys all in use", 10**5, 10**5),
        ):
            secrets = [f"secret-{number}" for number in range(stored)]
            await _transact(url := f"{folder}/{len(sides)}.db", partial(_insert_keys, secrets))
            sides.append((_gateway(f"with {name}", url), secrets[:used]))
        figures = await _compare(bench, sides)
    ten, *others = figures
    targets = [
        Target(f"CPU {name.partition(' ')[2]}, times that with ten", ratios(figures, CPU, name, ten), 1.05)
        for name in others
    ]
    return Result(
        "1 KB chats on SQLite. Ten keys take turns, or each request comes from another.", figures, targets
    )


async def reports(bench: Bench) -> Result:
    """A month's report on one million requests, and on ten million."""
    figures, targets = {}, []
    for millions in 1, 10:
        with _databases() as urls:
            for name, url in urls.items():
                await _transact(url, partial(_insert_totals, millions * 10**6))
                figures[f"{name}, {millions} million"] = {
                    column: [await _seconds(url, by, millions) for _ in range(bench.rounds)]
                    for column, by in ((BY_TEAM, "team"), (BY_KEY, "key"))
                }
    for name in urls:
        small, large = f"{name}, 1 million", f"{name}, 10 million"
        targets.append(Target(f"{name}: seconds by team, on a million", figures[small][BY_TEAM], 1))
        targets.append(
            Target(f"{name}: on ten million, times that", ratios(figures, BY_TEAM, large, small), 10)
        )
    method = "Daily totals of 30 days, 50 teams, 1,000 keys and 10 models. A user sends 10 requests a day."
    return Result(method, figures, targets)


@contextmanager
def _databases():
    with tempfile.TemporaryDirectory() as folder, PostgresServer(durable=True) as server:
        yield {"SQLite": Sqlite(Path(folder, "gateway.db")).url, "PostgreSQL": server.new_database().url}


def _gateway(variant: str, database: str | None) -> Proxy:
    def command(port: int, backend: str) -> list:
        config = {
            "server": {"port": port, "access_log": False},
            "backends": {"engine": {"type": "vllm", "url": backend}},
            "models": {MODEL: {"targets": ["engine"], "price": {"input": 1, "output": 2}}},
            "teams": {"search": {}},
            "keys": {"first": {"key": KEY, "team": "search"}},
            "database": database,
        }
        return [sys.executable, "-m", "gateway", "serve", "--config", write(f"gateway {variant}", config)]

    return Proxy(f"gateway {variant}", command)


async def _compare(bench: Bench, sides: list[tuple[Proxy, list[str]]]) -> dict:
    """Each gateway comes with the secrets that its client sends in turn."""

    async def cost(running, client) -> float:
        before = running.process.cpu()
        answered = await saturate(client, (bench.writer.chat() for _ in range(BURST)))
        await asyncio.sleep(1.5 * INTERVAL)
        return (running.process.cpu() - before) / answered

    async def trial() -> dict:
        async with bench.run_all(*(proxy for proxy, _ in sides)) as running, AsyncExitStack() as clients:
            costs = {}
            for each, (_, secrets) in zip(running, sides, strict=True):
                client = clients.enter_context(each.client())
                client.keys = cycle(secrets)
                costs[each.proxy.name] = partial(cost, each, client)
            await bench.in_turns(costs, 2)  # To warm them up.
            return await bench.in_turns(costs, 3)

    return await bench.together(trial)


async def _transact(url: str, transaction) -> None:
    with closing(Database(DatabaseSettings(url=url))) as database:
        await open_schema(database)
        await database.run(MIGRATE, transaction)


def _insert_keys(secrets: list[str], connection) -> None:
    row = {"team": "search", "settings": json.dumps({"team": "search"}), "created": time.time()}
    digests = (json.dumps({sha256(secret.encode()).hexdigest(): None}) for secret in secrets)
    connection.execute(
        keys.insert(), [row | {"name": f"key-{at}", "secrets": each} for at, each in enumerate(digests)]
    )


def _insert_totals(requests: int, connection) -> None:
    """Reports read only the daily totals, so the requests' own rows are left out."""
    sums = "sum(requests), sum(input_tokens), 0, sum(output_tokens), sum(cost_usd), 0, 0"
    for statement in (
        f"""WITH RECURSIVE numbers(n) AS
            (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {requests // 10})
        INSERT INTO daily_usage SELECT '2026-06-' || substr(CAST(101 + n % 30 AS TEXT), 2),
            'team-' || (n / 30 % 50), 'key-' || (n / 30 % 1000), 'user-' || (n / 30),
            'model-' || (n / 1500 % 10), 'engine', '', 10, 9000, 0, 1000, 0.5, 0, 0
        FROM numbers""",
        f"""INSERT INTO daily_team_usage
        SELECT day, team, model, backend, {sums} FROM daily_usage GROUP BY 1, 2, 3, 4""",
    ):
        connection.execute(text(statement))


async def _seconds(url: str, by: str, millions: int) -> float:
    with closing(Database(DatabaseSettings(url=url))) as database:
        started = perf_counter()
        rows = await database.run(REPORT, UsageQuery.parse("2026-06-01", "2026-06-30", by).run)
    if sum(row["requests"] for row in rows) != millions * 10**6:
        raise Failure("the report has lost requests")
    return perf_counter() - started
