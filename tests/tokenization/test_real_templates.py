"""vLLM's recorded answers under 99 real chat templates."""

import hashlib
import json
from itertools import groupby

import pytest

from gateway.core.errors import GatewayError
from gateway.core.tokens import ChatQuery
from tests.support.needs import shared
from tests.support.tokenizers import trl_templates, with_template


def answer(tokenizer, query):
    try:
        result = tokenizer.tokenize(query)
    except GatewayError as error:
        return {"status": error.status}
    digest = hashlib.sha256(json.dumps(result.tokens, separators=(",", ":")).encode()).hexdigest()[:16]
    assert result.origin == "local"
    return {"status": 200, "count": result.count, "sha256": digest, "text": tokenizer.render(query)}


@pytest.mark.timeout(300)
def test_every_recorded_row_has_vllms_ids(tmp_path):
    conversations = json.loads(shared("data/templates/conversations.json").read_text())
    rows = [json.loads(line) for line in shared("data/templates/vllm.jsonl").read_text().splitlines()]
    assert len(rows) == 792
    for name, group in groupby(rows, lambda row: row["template"]):
        tokenizer = with_template((trl_templates() / name).read_text(), tmp_path)
        for row in group:
            query = ChatQuery(**conversations[row["conversation"]])
            assert {"template": name, "conversation": row["conversation"], **answer(tokenizer, query)} == row
