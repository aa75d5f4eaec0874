import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.chat import Signature
from gateway.protocols.signatures import MARKER, call_id_with, pack, split_call_id, unpack

SIGNATURES = st.builds(Signature, st.sampled_from(["anthropic", "gemini", "vertex", "bedrock"]), st.text())


@given(SIGNATURES)
def test_a_signature_comes_back_from_text_that_any_id_may_hold(signature):
    text = pack(signature)
    assert unpack(text) == signature
    assert re.fullmatch(r"[A-Za-z0-9_-]+", text)
    assert MARKER in text.encode()


@given(st.from_regex(r"[a-z_-]{1,12}", fullmatch=True), st.none() | SIGNATURES)
def test_a_call_id_carries_its_signature(id, signature):
    assert split_call_id(call_id_with(id, signature)) == (id, signature)


@pytest.mark.parametrize(
    "text", ["", "EqQBCkYIBRgC", "gwsig1_nobody_YQ", "gwsig1_gemini_Y", "gwsig1_gemini_é", "gwsig1_gemini__w"]
)
def test_foreign_or_damaged_text_is_no_signature(text):
    assert unpack(text) is None


def test_a_damaged_signature_is_still_taken_off_its_id():
    assert split_call_id("call_1_gwsig1_gem") == ("call_1", None)
