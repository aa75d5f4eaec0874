"""Inputs that stay well-formed while they change, so that they get past a parser to what it guards."""

import copy
import json

_STRINGS = [
    "",
    " ",
    "\n",
    "{",
    "{}",
    "[1]",
    "null",
    "東京☔",
    "\x00",
    "\ud800",
    "..",
    "a" * 70,
    "%ff",
    "data:,",
]
# A tool call's arguments are JSON inside a string, which the outer parser has not checked.
_STRINGS += ['{"a":1e999}', r'{"a":"\ud800"}', '{"a":' + "[" * 1200 + "]" * 1200 + "}"]
_NUMBERS = [0, 1, -1, 2, 1024, 2**31, 2**63, 2**64, -(2**63) - 1, 10**400, 0.5, -0.0, 1.0, 1e308]
_ODD = [None, True, False, [], {}, [None], [[]], [{}], *_STRINGS, *_NUMBERS]


def places(value):
    """Each container with each of its keys or indexes."""
    if isinstance(value, (dict, list)):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


class JsonMutator:
    """Draws on what the seeds have under each name, which is how it finds the other `type`s."""

    def __init__(self, seeds):
        self._fields = [(key, holder[key]) for holder, key in places(seeds) if isinstance(key, str)]
        self._by_name = {}
        for name, value in self._fields:
            self._by_name.setdefault(name, []).append(value)

    def __call__(self, value, random):
        root = [copy.deepcopy(value)]
        for _ in range(random.choice((1, 1, 2, 4))):
            self._change(*random.choice(list(places(root[0])) or [(root, 0)]), random, root)
        return root[0]

    def _change(self, holder, key, random, root):
        old, (name, donated) = holder[key], random.choice(self._fields)
        match random.randrange(8):
            case 0 if holder is not root:
                del holder[key]
            case 1 | 2 if key in self._by_name:
                holder[key] = copy.deepcopy(random.choice(self._by_name[key]))
            case 1 | 2 if isinstance(holder, list):
                holder.insert(random.randrange(len(holder) + 1), copy.deepcopy(old))
            case 3 if isinstance(holder, dict):
                holder[name] = copy.deepcopy(donated)
            case 3 if isinstance(holder, list):
                random.shuffle(holder)
            case 4 if isinstance(old, str):
                at = random.randint(0, len(old))
                holder[key] = old[:at] + random.choice(("", random.choice(_STRINGS) + old[at:]))
            case 4 if isinstance(old, (int, float)):
                holder[key] = random.choice(_NUMBERS)
            case 5:
                holder[key] = random.choice(([old], copy.deepcopy(donated)))
            case _:
                holder[key] = copy.deepcopy(random.choice(_ODD))


def mutate_bytes(data, random):
    """For runs without libFuzzer, which has better."""
    start = random.randint(0, len(data))
    end = min(len(data), start + random.choice((0, 1, 1, 8)))
    return (
        data[:start]
        + random.choice((b"", random.randbytes(1), b"\n", b"\r", data[start:end] * 2))
        + data[end:]
    )


def encode(value):
    """A lone surrogate comes out as an escape, as JavaScript's clients send it."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def pieces(data, random):
    """The data cut as reads might cut it."""
    size = random.choice((1, 4, 40) if len(data) < 200 else (40, 400))
    start = 0
    while start < len(data):
        end = start + random.randint(1, size)
        yield data[start:end]
        start = end
