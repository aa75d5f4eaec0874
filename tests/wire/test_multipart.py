from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import GatewayError
from gateway.wire.json_object import JsonObject
from gateway.wire.multipart import read_form, write_form
from gateway.wire.upload import Upload

names = st.text(st.characters(codec="utf-8", min_codepoint=32), min_size=1, max_size=12)
contents = st.lists(st.binary(max_size=8) | st.sampled_from([b"\r\n", b"--", b"\r\n--"])).map(b"".join)
uploads = st.builds(lambda name, data: Upload(name.encode(), b"a/b", [memoryview(data)]), names, contents)
forms = st.dictionaries(names, st.text(st.characters(codec="utf-8")) | uploads, min_size=1, max_size=4)


def comparable(fields):
    return [
        (name, value if isinstance(value, str) else (value.filename, b"".join(value.pieces)))
        for name, value in fields.items()
    ]


@given(forms)
def test_what_is_written_reads_back_the_same(fields):
    content_type, pieces = write_form(JsonObject(fields))
    assert comparable(read_form(b"".join(pieces), content_type).to_dict()) == comparable(fields)


@given(forms, st.data())
def test_a_damaged_form_is_a_400_or_can_be_passed_on(fields, data):
    content_type, pieces = write_form(JsonObject(fields))
    body = b"".join(pieces)
    start = data.draw(st.integers(0, len(body)))
    damaged = body[:start] + data.draw(contents) + body[start + data.draw(st.integers(0, 9)) :]
    try:
        read = read_form(damaged, content_type)
    except GatewayError as error:
        assert error.status == 400
    else:
        content_type, pieces = write_form(read)
        assert bytes(read_form(b"".join(pieces), content_type)) == bytes(read)
