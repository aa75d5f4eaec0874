"""Running the deployment tools, and the gateway's own check on what they produce."""

import os
import shutil
import subprocess
import sys

from tests.support.needs import ROOT, missing

DEPLOY = ROOT / "deploy"


def run(program, *arguments, env=None, input=None):
    """Only PATH is inherited, so that no cluster, engine or secret of the user's is seen."""
    path = os.pathsep.join([os.environ["PATH"], str(ROOT / ".cache" / "tools" / "bin")])
    found = shutil.which(program, path=path) or missing(f"{program} is not installed")
    environment = {"PATH": path, "KUBECONFIG": os.devnull, **(env or {})}
    return subprocess.run([found, *arguments], env=environment, input=input, capture_output=True, text=True)


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_offline(path, env):
    assert "is valid" in output(
        run(sys.executable, "-m", "gateway", "check", "--offline", "--config", path, env=env)
    )
