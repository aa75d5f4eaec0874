"""What some tests need from outside the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def missing(reason):
    """Skip for want of something that can be installed. `.ci/run` installs it all, so there this fails."""
    if os.environ.get("GATEWAY_TESTS_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(name):
    """A file of third-party recordings, kept beside the project. A clone lacks it, so CI skips too."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is absent: it is third-party material, and not in the repository")
    return path
