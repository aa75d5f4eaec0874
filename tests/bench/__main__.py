"""Measure the gateway beside its peers, on loopback. Needs Linux and two quiet cores."""

import argparse
import asyncio
import gc
import os
import resource
import sys
from pathlib import Path
from time import perf_counter

import uvloop

from tests.bench import baseline, bounds, chart, costs, results, storage
from tests.bench.backend import Backend
from tests.bench.bench import QUICK, Bench
from tests.bench.chats import Writer
from tests.bench.client import Failure
from tests.bench.fleet import scenarios as fleet
from tests.bench.fleet.decisions import decisions
from tests.bench.process import CACHE, LOAD_CORE, PROXY_CORE
from tests.bench.proxies import PEERS

SCENARIOS = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        costs.small,
        costs.large,
        costs.streams,
        costs.small_counted,
        costs.large_counted,
        costs.streams_counted,
        costs.small_indexed,
        costs.large_indexed,
        costs.next_turn,
        decisions,
        costs.translated,
        costs.spans,
        costs.limits,
        storage.ledger,
        storage.many_keys,
        storage.reports,
        costs.tokenize,
        bounds.open_streams,
        bounds.uploads,
        bounds.huge_prompt,
        bounds.long_body,
        bounds.long_stream,
        bounds.startup,
        bounds.soak,
    )
} | fleet.SCENARIOS
SECONDS_PER_ROUND = 150
LONG_SECONDS = 1800
"""A scenario that takes longer is stuck."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tests.bench",
        description=__doc__,
        epilog="scenarios:\n" + "\n".join(f"  {name:21}{each.__doc__}" for name, each in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, names = parser.add_argument, ["gateway", *(peer.name for peer in PEERS)]
    add("scenarios", nargs="*", metavar="SCENARIO", help="default: all but soak; fleet is every fleet-*")
    add("--rounds", type=int, metavar="N", help="after the warm-up; default: 3")
    add("--quick", action="store_true", help="one short round; not saved")
    add(
        "--only",
        nargs="+",
        choices=names,
        metavar="PROXY",
        help=f"beside the gateway, of {', '.join(names)}; not saved",
    )
    add(
        "--baseline",
        metavar="REV",
        help="compare CPU with this git revision, and with the peers of --only; not saved. "
        f"Its scenarios are {', '.join(baseline.SCENARIOS)}",
    )
    add("--profile", action="store_true", help="record each gateway with py-spy; not saved")
    add("--soak-seconds", type=float, default=600, metavar="S", help="default: 600")
    add("--vllm", type=Path, metavar="EXECUTABLE", help="for the tokenize scenario")
    add("--trace", type=Path, metavar="FILE", help="for fleet-conversations: a trace in Mooncake's format")
    add("--report", action="store_true", help="run nothing, and print the saved results")
    add("--chart", action="store_true", help="run nothing, and draw the saved results in docs/*.svg")
    options = parser.parse_args()
    known = baseline.SCENARIOS if options.baseline else SCENARIOS
    chosen_fleet = [name for name in fleet.SCENARIOS if options.trace or name != "fleet-conversations"]
    options.scenarios = [
        each for name in options.scenarios for each in (chosen_fleet if name == "fleet" else [name])
    ]
    if unknown := set(options.scenarios) - set(known):
        parser.error(f"no scenario is called {', '.join(unknown)}; choose from {', '.join(known)}")
    if "tokenize" in options.scenarios and not options.vllm:
        parser.error("tokenize needs --vllm")
    if "fleet-conversations" in options.scenarios and not options.trace:
        parser.error("fleet-conversations needs --trace")
    if options.trace and not options.trace.is_file():
        parser.error(f"there is no file {options.trace}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    left_out = {"soak"} if options.vllm else {"soak", "tokenize"}
    left_out |= fleet.SCENARIOS.keys() - ([] if options.quick else chosen_fleet)
    names = options.scenarios or [name for name in known if name not in left_out]
    options.scenarios = {name: known[name] for name in names}
    return options


async def measure(options: argparse.Namespace) -> int:
    """Returns 1 if a scenario failed. A missed target is a result, not a failure."""
    bench = Bench(
        await Writer.create(),
        Backend(),
        rounds=options.rounds or (1 if options.quick else 3),
        only=options.only,
        profile=options.profile,
        soak_seconds=options.soak_seconds,
        vllm=options.vllm and options.vllm.absolute(),
        baseline=options.baseline and baseline.check_out(options.baseline),
        trace=options.trace,
    )
    await bench.backend.start()
    gc.freeze()  # So that a collection here is too short to show as a proxy's latency.
    done, setting = {}, results.setting()
    for name, scenario in options.scenarios.items():
        bench.scenario, started = name, perf_counter()
        bench.effort = QUICK if options.quick else 1
        seconds = SECONDS_PER_ROUND * (bench.rounds + 1) + bench.soak_seconds * (name == "soak")
        try:
            async with asyncio.timeout(LONG_SECONDS if name in (*fleet.SCENARIOS, "tokenize") else seconds):
                result = done[name] = await scenario(bench)
        except* (Failure, OSError) as errors:
            print(f"{name} FAILED: {errors.exceptions[0]!r}. Logs are in {CACHE / 'run'}\n", file=sys.stderr)
        else:
            result.setting, result.seconds = setting, perf_counter() - started
            print(results.section(name, result), flush=True)
            print(f"{name} took {result.seconds:.0f} s\n", file=sys.stderr)
            if not (options.quick or options.only or options.profile or options.baseline):
                results.save(name, result)
    print(results.summary(done))
    if failed := [name for name in options.scenarios if name not in done]:
        print(f"\nFailed: {', '.join(failed)}")
    return 1 if failed else 0


def show_saved(options: argparse.Namespace) -> None:
    saved = results.load()
    saved = {name: saved[name] for name in SCENARIOS if name in saved}
    if options.report:
        print(results.summary(saved), "", *(results.section(*each) for each in saved.items()), sep="\n")
    if options.chart:
        for path, draw in chart.CHARTS.items():
            try:
                path.write_text(draw(saved), encoding="utf-8")
            except KeyError as missing:
                print(f"{path.name} needs a saved run of {missing}.", file=sys.stderr)


def main() -> int:
    options = parse_arguments()
    if options.report or options.chart:
        show_saved(options)
        return 0
    if LOAD_CORE == PROXY_CORE:
        sys.exit("The benchmark needs two cores.")
    (CACHE / "run").mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, {LOAD_CORE})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        return uvloop.run(measure(options))
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
