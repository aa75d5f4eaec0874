"""Save what a release offers and stores, for test_promises.py to hold later code to.

Run once for each release, with a checkout of it: python -m tests.releases.record FOLDER
"""

import argparse
import asyncio
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.releases import budget, interface
from tests.releases.checkout import Checkout
from tests.support.needs import ROOT
from tests.support.redis import RedisServer

RELEASES = ROOT / "tests/data/releases"


def record(checkout, folder):
    (folder / "examples").mkdir(parents=True, exist_ok=True)
    for part, facts in asyncio.run(interface.observe(checkout)).items():
        (folder / f"{part}.txt").write_text("".join(f"{fact}\n" for fact in facts), encoding="utf-8")
    for example in checkout.root.glob("config/*.yaml"):
        shutil.copy(example, folder / "examples")
    shutil.copy(checkout.root / "deploy/compose/gateway.yaml", folder / "examples/compose.yaml")
    with tempfile.TemporaryDirectory() as scratch, RedisServer(scratch) as store:
        stored = asyncio.run(budget.spend(checkout, store))
    (folder / "redis.json").write_text(json.dumps(stored, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a git checkout of the release")
    root = parser.parse_args().folder.absolute()
    name = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], cwd=root, text=True).strip()
    record(Checkout(root), RELEASES / name)
    print(f"Saved in {RELEASES / name}")
