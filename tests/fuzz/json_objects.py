"""`JsonObject`, against the json module."""

import json
import math

from gateway.core.errors import GatewayError
from gateway.wire.json_limits import MAX_DEPTH
from gateway.wire.json_object import MAX_FIELDS, JsonObject
from tests.fuzz.mutation import encode, places
from tests.fuzz.target import BytesTarget, JsonTarget


def depth(value):
    levels, level = 0, [value]
    while level := [each for each in level if isinstance(each, (dict, list))]:
        levels += 1
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
    return levels


def is_ordinary(value):
    """Whether it has none of what the json module takes and the gateway may refuse."""
    leaves = [leaf for holder, key in places([value]) for leaf in (key, holder[key])]
    numbers = [leaf for leaf in leaves if isinstance(leaf, (int, float))]
    texts = [leaf for leaf in leaves if isinstance(leaf, str)]
    is_unicode = not any("\ud800" <= character <= "\udfff" for text in texts for character in text)
    return is_unicode and all(abs(number) < math.inf for number in numbers)


def with_repeats(data):
    """Each object as a list of its pairs, so that a repeated field hides nothing."""
    return json.loads(data.decode("utf-8-sig"), object_pairs_hook=lambda pairs: [x for p in pairs for x in p])


def check_parsing(data, random):
    try:
        expected, whole = json.loads(data.decode("utf-8-sig")), with_repeats(data)
    except (ValueError, RecursionError):
        expected = whole = None
    is_acceptable = isinstance(expected, dict) and len(expected) <= MAX_FIELDS and depth(whole) <= MAX_DEPTH
    try:
        body = JsonObject.parse(data)
        fields = body.to_dict()
    except GatewayError as error:
        assert error.status == 400 and error.message.encode()
        assert not (is_acceptable and is_ordinary(whole))
        return
    assert is_acceptable
    assert fields == expected == json.loads(bytes(body))
    assert len(with_repeats(bytes(body))) == 2 * len(expected), "a repeated field would reach the backend"


def merged(base, patch, overwrite):
    result = dict(base)
    for name, value in patch.items():
        if isinstance(value, dict) and isinstance(base.get(name), dict):
            result[name] = merged(base[name], value, overwrite)
        elif overwrite or base.get(name) is None:
            result[name] = value
    return result


def check_patching(kind, value, random):
    match value:
        case [dict(base), dict(patch)] if is_ordinary(value):
            body = JsonObject.parse(encode(base))
        case _:
            return
    dropped = random.sample([*base, "absent"], 1)
    results = [
        (body.merged(patch), merged(base, patch, True)),
        (body.merged(patch, overwrite=False), merged(base, patch, False)),
        (body.changed(patch, dropped), {k: v for k, v in (base | patch).items() if k not in dropped}),
        (body, base),
    ]
    for result, expected in results:
        assert json.loads(bytes(result)) == result.to_dict() == expected
        assert all(result.get(name) == expected.get(name) for name in (*base, *patch))


PARSING = BytesTarget(
    check_parsing,
    [
        b'{"model": "m", "messages": [{"role": "user", "content": "a\\"\\\\\\u00e9\\ud83d\\ude00"}], "n": 1}',
        b'\xef\xbb\xbf {"a":1 ,"\\u0061":1, "b":[1.0e3,-0,true,null],"a":12,"\xe6\x9d\xb1":{}}\n',
        b'{"a":"[[\\"[","b":' + b"[" * (MAX_DEPTH - 1) + b"]" * (MAX_DEPTH - 1) + b"}",
    ],
)
PATCHING = JsonTarget(
    check_patching,
    {
        "pair": [
            [{"model": "m", "options": {"a": None, "b": {"c": 1.5}}}, {"options": {"a": 1, "b": {"d": []}}}],
            [{"n": None, "stop": ["x"], "options": 3}, {"n": 2, "stop": None, "options": {"é": "\n"}}],
        ]
    },
)
