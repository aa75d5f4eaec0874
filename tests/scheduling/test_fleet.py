"""The scheduler on modelled replicas, in virtual time. The figures are the same on every machine."""

from statistics import mean

import pytest

from tests.bench.fleet import workloads
from tests.bench.fleet.simulation import Setup, simulate
from tests.support.needs import shared


def wait(runs, setup):
    return mean(simulate(run, setup).mean for run in runs)


def test_agents_wait_less_than_with_hashing():
    runs = [workloads.agents(1)]
    assert wait(runs, Setup()) <= 0.75 * wait(runs, Setup("prefix"))


def test_two_gateways_gain_by_sharing_late_and_lose_nothing_without():
    runs = [workloads.agents(2, gateways=2)]
    hashing = wait(runs, Setup("prefix"))
    assert wait(runs, Setup(sharing_delay=1)) <= 0.75 * hashing
    assert wait(runs, Setup()) <= 1.05 * hashing


def test_production_chat_waits_less_than_on_the_least_busy_replica():
    runs = [workloads.conversations(shared("data/traces/mooncake-conversation.jsonl"))]
    assert wait(runs, Setup()) <= 0.75 * wait(runs, Setup("least_busy"))


def test_each_document_stays_cached():
    assert simulate(workloads.documents(1), Setup()).cached_share > 0.97


@pytest.mark.parametrize(
    "setup", [Setup(), Setup(batch_priority=0), Setup(has_metrics=False), Setup(batch_streams=False)], ids=str
)
def test_a_flood_delays_another_key_little_and_keeps_its_throughput(setup):
    queued, unqueued = simulate(workloads.flood(), setup), simulate(workloads.flood(), Setup("least_busy"))
    assert queued.p90 <= unqueued.p90 / 20
    assert queued.batch_finished >= 0.9 * unqueued.batch_finished
