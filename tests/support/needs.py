"""What some tests need from outside the project. Its absence skips a test, except in `.ci/run`."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def missing(reason):
    if os.environ.get("GATEWAY_TESTS_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(name):
    """A file of third-party recordings, which are kept beside the project rather than in it."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        missing(f"../shared/{name} is absent")
    return path
