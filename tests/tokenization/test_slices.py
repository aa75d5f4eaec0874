import random

import pytest

from gateway.core.tokens import PromptQuery
from gateway.tokenization import slices, vocabulary
from gateway.tokenization.loading import load_tokenizer
from tests.support.needs import SMOLLM2
from tests.support.tokenizers import hub_tokenizer, write_bos_variant, write_byte_fallback

FRAGMENTS = [" the", " word", "ing", " ", "  ", "\n", "\n\n", "'s", "12345", "é", "🙂", "日本語", "。", "，"]
FRAGMENTS += ["<|im_end|>", "</s>", "<mask>", "[SEP]", "\u0301", "_"]
HUB = [SMOLLM2, "FacebookAI/roberta-base", "google-t5/t5-small", "google-bert/bert-base-uncased"]


@pytest.mark.parametrize("source", [*HUB, write_byte_fallback, write_bos_variant])
def test_a_text_encoded_in_slices_has_the_ids_of_the_whole(source, tmp_path, monkeypatch):
    tokenizer = load_tokenizer(str(source(tmp_path))) if callable(source) else hub_tokenizer(source)
    rng = random.Random(7)
    texts = ["".join(rng.choices(FRAGMENTS, k=2000)) for _ in range(10)]
    queries = [PromptQuery(prompt=text, add_special_tokens=bool(n % 2)) for n, text in enumerate(texts)]
    whole = [tokenizer.tokenize(query) for query in queries]
    monkeypatch.setattr(vocabulary, "_SLICED_FROM", 0)
    monkeypatch.setattr(slices, "SLICE", 100)
    monkeypatch.setattr(slices, "_CONTEXT", 40)
    assert [tokenizer.tokenize(query) for query in queries] == whole


def test_prose_is_really_cut():
    encode, text = hub_tokenizer()._vocabulary._by_class.encode, "some words " * slices.SLICE
    assert max(map(len, slices._cut(encode, text))) < 1.01 * slices.SLICE
