"""python -m tests.fuzz TARGET [SECONDS]: fuzz with atheris (pip install atheris).

The corpus and any failing input are kept in .cache/fuzz/TARGET/. Give such a file instead of SECONDS to
run it again.
"""

import importlib
import sys
from pathlib import Path
from random import Random

import atheris

FOLDER = Path(__file__).parents[2] / ".cache" / "fuzz"
MAX_INPUT = 2**15


def main(name=None, how_long="60"):
    with atheris.instrument_imports(include=["gateway"], enable_loader_override=False):
        targets = importlib.import_module("tests.fuzz.targets").TARGETS
    if name not in targets:
        sys.exit(f"{__doc__}\nTargets: {', '.join(targets)}")
    target = targets[name]
    if not how_long.isdigit():
        target.run(Path(how_long).read_bytes())
        return

    def mutate(data, limit, seed):
        # Inputs grow slowly, since short ones run many times faster.
        changed = target.mutate(data, Random(seed), lambda data: atheris.Mutate(data, len(data) + 32))
        return changed if len(changed) <= limit else data

    corpus = FOLDER / name / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = {
        "max_total_time": how_long,
        "max_len": MAX_INPUT,
        "timeout": 10,
        "artifact_prefix": f"{corpus.parent}/",
    }
    arguments = [name, str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    # libFuzzer's own crossover would splice bytes, and leave JSON that is no longer JSON.
    atheris.Setup([*arguments, "-cross_over=0"], target.run, custom_mutator=mutate)
    atheris.Fuzz()


main(*sys.argv[1:])
