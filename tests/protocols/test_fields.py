import pytest

from gateway.protocols.fields import Fields
from tests.support.openai_translation import parsed, refusal


@pytest.mark.parametrize(
    ("method", "good", "bad"),
    [
        ("text", "a", 1),
        ("required_text", "", None),
        ("texts", ["a"], ["a", 1]),
        ("flag", False, 0),
        ("integer", 3, True),
        ("integer", 3.0, 3.5),
        ("number", 0.5, "0.5"),
        ("mapping", {"a": 1}, []),
    ],
)
def test_a_value_is_returned_or_refused_with_its_path(method, good, bad):
    first, second = Fields(parsed({"a": {"b": [{"c": good}, {"c": bad}]}})).required_child("a").children("b")
    assert getattr(first, method)("c") == good
    assert refusal(getattr(second, method), "c") == ("invalid_request", "a.b[1].c")


def test_null_counts_as_absent():
    fields = Fields({"a": None})
    assert (fields.text("a"), fields.child("a"), fields.children("a"), fields.texts("a")) == (
        None,
        None,
        [],
        [],
    )


def test_a_list_names_the_entry_that_is_no_object():
    assert refusal(Fields({"a": [{}, 1]}).children, "a") == ("invalid_request", "a[1]")


def test_only_values_that_matter_are_refused():
    harmless = {"n": (1,), "audio": ()}
    Fields({"n": 1, "audio": None}).refuse(harmless)
    assert refusal(Fields({"n": 2}).refuse, harmless) == ("unsupported", "n")
    assert refusal(Fields({"audio": {}}).refuse, harmless) == ("unsupported", "audio")
