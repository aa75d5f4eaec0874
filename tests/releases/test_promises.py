"""What a release offered keeps working, and what users stored with it opens whole.

Each folder of tests/data/releases was saved from a release by record.py. Never edit one to make a test pass,
except to remove a line that records a wrong result.
"""

import asyncio
import json
import re

import pytest

from tests.releases import budget, interface
from tests.releases.checkout import Checkout
from tests.releases.record import RELEASES
from tests.support.needs import ROOT
from tests.support.redis import RedisServer

TODAY = Checkout(ROOT)
every_release = pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda path: path.name)


@pytest.fixture(scope="module")
def offered_today():
    return asyncio.run(interface.observe(TODAY))


@every_release
@pytest.mark.parametrize("part", interface.PARTS)
def test_nothing_that_a_release_offered_is_gone(release, part, offered_today):
    offered_then = (release / f"{part}.txt").read_text(encoding="utf-8").splitlines()
    gone = sorted(set(offered_then) - set(offered_today[part]))
    assert offered_then
    assert not gone, "No longer true:\n" + "\n".join(gone)


@pytest.mark.parametrize(
    "example", sorted(RELEASES.glob("*/examples/*.yaml")), ids=lambda path: f"{path.parts[-3]}-{path.stem}"
)
def test_the_example_files_of_a_release_are_still_valid(example):
    secrets = {name: f"secret-of-{name}" for name in re.findall(r"\$\{(\w+)\}", example.read_text())}
    TODAY.gateway("check", "--offline", "--config", example, env=secrets)  # Asserts that it exits with 0.


@every_release
async def test_budgets_that_a_release_began_to_spend_are_still_enforced(release, tmp_path):
    with RedisServer(tmp_path) as store:
        budget.restore(json.loads((release / "redis.json").read_text()), store)
        async with budget.serve(TODAY, store) as gateway:
            for name in budget.KEYS:
                left = budget.BUDGET - budget.SPENT
                *served, refused = [await gateway.chat(budget.secret(name)) for _ in range(left + 1)]
                assert [answer.status for answer in served] == [200] * left, name
                assert refused.status == 429 and refused.error["code"] == "budget_exceeded", name
