"""The two kinds of fuzz target. A check returns for any input, unless an invariant is broken."""

import json
from random import Random
from zlib import crc32

from tests.fuzz.mutation import JsonMutator, encode


class BytesTarget:
    def __init__(self, check, seeds):
        self.seeds, self._check = seeds, check

    def run(self, data):
        # The input decides every random choice, so a saved one fails again.
        self._check(data, Random(crc32(data)))

    def mutate(self, data, random, mutate_bytes):
        return mutate_bytes(data)


class JsonTarget:
    """Its inputs are `[kind, value]`. Only the value changes, with parts from seeds of the same kind."""

    def __init__(self, check, seeds):
        self.seeds = [encode([kind, value]) for kind, values in seeds.items() for value in values]
        self._check = check
        self._mutators = {kind: JsonMutator(values) for kind, values in seeds.items()}

    def run(self, data):
        if data:  # libFuzzer begins with an empty input.
            self._check(*json.loads(data), Random(crc32(data)))

    def mutate(self, data, random, mutate_bytes):
        kind, value = json.loads(data or self.seeds[0])
        return encode([kind, self._mutators[kind](value, random)])
