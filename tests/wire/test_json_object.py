import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from gateway.core.errors import GatewayError
from gateway.wire import json_limits, json_steps
from gateway.wire.json_limits import MAX_DEPTH
from gateway.wire.json_object import JsonObject

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), values), st.sampled_from([None, 0, 2]), st.booleans())
def test_a_body_keeps_its_bytes_and_a_change_touches_one_field(body, indent, ascii_only):
    data = json.dumps(body, indent=indent, ensure_ascii=ascii_only).encode()
    parsed = JsonObject.parse(data)
    assert bytes(parsed) == data
    changed = json.loads(bytes(parsed.changed({"model": "other"})))
    assert json.dumps(changed) == json.dumps(body | {"model": "other"})


@given(st.lists(st.tuples(st.sampled_from(['"model"', '"mod\\u0065l"', '"n"', '"x"']), values), max_size=5))
def test_a_repeated_field_is_sent_once_as_the_gateway_read_it(fields):
    data = "{" + ", ".join(f"{name} : {json.dumps(value)}" for name, value in fields) + "}"
    sent = json.loads(bytes(JsonObject.parse(data.encode())), object_pairs_hook=list)
    assert [name for name, _ in sent] == list(json.loads(data))
    assert JsonObject.parse(data.encode()).to_dict() == json.loads(data)


@given(st.text(alphabet='[]{}"\\xé🙂'), st.integers(-2, 2), st.sampled_from([4, 5, 7, json_limits.SLICE]))
def test_depth_ignores_what_is_inside_strings_wherever_slices_end(text, beyond, slice_size):
    depth = MAX_DEPTH + beyond - 1
    data = f'{{"a": {json.dumps(text * 50, ensure_ascii=False)}, "b": {"[" * depth}{"]" * depth}}}'.encode()
    with patch.object(json_limits, "SLICE", slice_size):
        if beyond > 0:
            with pytest.raises(GatewayError, match="nested too deeply"):
                JsonObject.parse(data)
        else:
            assert JsonObject.parse(data).get("a") == text * 50


@given(st.lists(st.dictionaries(st.text(), values)) | values, st.booleans())
def test_decoding_in_steps_gives_the_same_value(value, ascii_only):
    data = json.dumps([{"text": "a é\n 🙂 \\ b" * 3, "value": value}], ensure_ascii=ascii_only).encode()
    with patch.object(json_steps, "SLICE", 3):
        assert json_steps.decode_in_steps(Raw(data)) == json.loads(data)


def test_merging_keeps_the_spelling_of_what_it_leaves():
    body = JsonObject.parse(b'{"a":{"x":1.10,"y":1},"b":false}')
    assert bytes(body.merged({"a": {"y": 2}})) == b'{"a":{"x":1.10,"y":2},"b":false}'
    filled = body.merged({"a": {"y": 2, "z": 3}, "b": True}, overwrite=False)
    assert bytes(filled) == b'{"a":{"x":1.10,"y":1,"z":3},"b":false}'
