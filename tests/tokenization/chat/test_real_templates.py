"""What vLLM 0.35.0's `/tokenize` answered for 8 conversations under 99 real chat templates.

The tokenizer is SmolLM2's, and the templates are those of `trl==1.20.0` that do not print the date.
A row's `sha256` is the first 16 hex digits of the hash of the ids as compact JSON.
"""

import hashlib
import json
from itertools import groupby

import pytest

from gateway.core.errors import GatewayError
from gateway.core.tokens import ChatQuery
from tests.support.needs import ROOT
from tests.support.tokenizers import trl_templates, with_template

DATA = ROOT / "tests/data/templates"


def answer(tokenizer, query):
    try:
        result = tokenizer.tokenize(query)
    except GatewayError as error:
        return {"status": error.status}
    digest = hashlib.sha256(json.dumps(result.tokens, separators=(",", ":")).encode()).hexdigest()[:16]
    assert result.origin == "local"
    return {"status": 200, "count": result.count, "sha256": digest}


@pytest.mark.timeout(300)
def test_every_recorded_row_has_vllms_ids(tmp_path):
    conversations = json.loads((DATA / "conversations.json").read_bytes())
    rows = [json.loads(line) for line in (DATA / "vllm.jsonl").read_text().splitlines()]
    assert len(rows) == 792
    for name, group in groupby(rows, lambda row: row["template"]):
        tokenizer = with_template((trl_templates() / name).read_text(), tmp_path)
        for row in group:
            query = ChatQuery(**conversations[row["conversation"]])
            assert {"template": name, "conversation": row["conversation"], **answer(tokenizer, query)} == row
