"""Each fuzz target on its seeds and some mutations of them, so that it keeps working. Needs no atheris."""

from functools import partial
from random import Random

import pytest

from tests.fuzz.mutation import mutate_bytes
from tests.fuzz.targets import TARGETS

MUTATIONS = 200


@pytest.mark.parametrize("name", TARGETS)
def test_the_invariants_hold_near_the_seeds(name):
    target, random = TARGETS[name], Random(name)
    for seed in target.seeds:
        target.run(seed)
    for seed in random.choices(target.seeds, k=MUTATIONS):
        target.run(target.mutate(seed, random, partial(mutate_bytes, random=random)))
