"""`gateway usage`."""

import sys
from argparse import Namespace

from gateway.cli.database import print_table, transact
from gateway.config.loading import load_config
from gateway.storage.database import REPORT
from gateway.storage.reports import Json, UsageQuery, to_csv
from gateway.storage.tables import SUMS

_TITLES = ("Requests", "Input", "Cached", "Output", "USD", "Estimated", "Unpriced")


def run(arguments: Namespace) -> int:
    query = UsageQuery.parse(arguments.first, arguments.last, arguments.by)
    rows = transact(load_config(arguments.config), REPORT, query.run)
    if arguments.csv:
        sys.stdout.write(to_csv(query.columns, rows))
        return 0
    print(f"From {query.first} to {query.last}, UTC", flush=True)
    lines = [[*(row[group] for group in query.groups), *_numbers(row)] for row in rows]
    if query.groups:
        totals = {name: sum(row[name] for row in rows) for name in SUMS}
        lines.append(["Total", *[" "] * (len(query.groups) - 1), *_numbers(totals)])
    print_table([*map(str.capitalize, query.groups), *_TITLES], lines, len(SUMS))
    return 0


def _numbers(row: Json) -> list[str]:
    return [f"{row[name]:,.4f}" if name == "cost_usd" else f"{row[name]:,}" for name in SUMS]
