"""`gateway check`."""

import asyncio
import sys
from argparse import Namespace

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gateway.cli.access_diagnostics import check_access
from gateway.cli.config_notes import isolation_notes, pattern_notes, scheduling_notes
from gateway.cli.diagnostics import Finding, Report, examine
from gateway.cli.local_pipeline import local_pipeline
from gateway.config.loading import load_config
from gateway.config.schema import Config, FallbackTarget
from gateway.core.batch import map_bounded
from gateway.core.errors import SetupError
from gateway.core.text import printable
from gateway.server.tls import Certificate

COLUMNS = ("Model", "Backend", "Reachable", "Key accepted", "Model present", "Window", "Local counts")
_STYLES = {True: "green", False: "bold red", None: ""}


def run(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    if config.server.tls:
        Certificate(config.server.tls)  # It raises if the server would refuse to start.
    sizes = (f"{name}: {len(getattr(config, name))}" for name in ("backends", "models", "keys"))
    print(f"{arguments.config} is valid ({', '.join(sizes)}).", flush=True)
    for note in (*pattern_notes(config), *scheduling_notes(config), *isolation_notes(config, config.teams)):
        print(printable(note), flush=True)
    if arguments.offline:
        return 0
    try:
        is_sound = check_access(config)
        reports = asyncio.run(_examine_all(config))
    except SetupError as error:
        print(error, file=sys.stderr)
        return 1
    _show(reports)
    is_sound &= all(finding.ok is not False for report in reports for finding in report.findings)
    return 0 if is_sound else 1


async def _examine_all(config: Config) -> list[Report]:
    async with local_pipeline(config) as pipeline:
        pairs = [
            (model, target)
            for model in pipeline.snapshot.catalog.models
            for target in model.targets or (None,)
            # A fallback's target is examined under its own model.
            if target is None or not isinstance(target.settings, FallbackTarget)
        ]
        return await map_bounded(lambda pair: examine(*pair), pairs)


def _show(reports: list[Report]) -> None:
    table = Table(*COLUMNS, box=box.SIMPLE_HEAD, pad_edge=False)
    for report in reports:
        table.add_row(Text(report.model), Text(report.backend or "-"), *map(_cell, report.findings))
    Console(width=None if sys.stdout.isatty() else 240).print(table)
    for report in reports:
        place = f"{report.model} on {report.backend}" if report.backend else report.model
        for line in filter(None, [*(finding.detail for finding in report.findings), *report.notes]):
            print(printable(f"{place}: {line}"))


def _cell(finding: Finding) -> Text:
    return Text(finding.word, _STYLES[finding.ok])
