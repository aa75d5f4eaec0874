import random
import subprocess
import sys

import pytest

from gateway.core.errors import GatewayError
from gateway.core.tokens import ChatQuery, PromptQuery
from gateway.tokenization import base, slices
from gateway.tokenization.loading import load_tokenizer
from tests.support.needs import SMOLLM2
from tests.support.tokenizers import hub_folder, hub_tokenizer, write_bos_variant, write_byte_fallback

FRAGMENTS = [" the", " word", "ing", " ", "  ", "\n", "\n\n", "'s", "12345", "é", "🙂", "日本語", "。", "，"]
FRAGMENTS += ["<|im_end|>", "</s>", "<mask>", "[SEP]", "\u0301", "_"]
HUB = [SMOLLM2, "FacebookAI/roberta-base", "google-t5/t5-small", "google-bert/bert-base-uncased"]


def write_llama(folder):
    return write_byte_fallback(folder, tokenizer_class="LlamaTokenizer")


@pytest.mark.parametrize("source", [*HUB, write_llama, write_bos_variant])
def test_a_text_encoded_in_slices_has_the_ids_of_the_whole(source, tmp_path, monkeypatch):
    tokenizer = load_tokenizer(str(source(tmp_path))) if callable(source) else hub_tokenizer(source)
    rng = random.Random(7)
    texts = ["".join(rng.choices(FRAGMENTS, k=2000)) for _ in range(10)]
    queries = [PromptQuery(prompt=text, add_special_tokens=bool(n % 2)) for n, text in enumerate(texts)]
    whole = [tokenizer.tokenize(query) for query in queries]
    monkeypatch.setattr(tokenizer.vocabulary, "max_unbroken", 1000)
    monkeypatch.setattr(slices, "_CONTEXT", 40)
    assert [tokenizer.tokenize(query) for query in queries] == whole


@pytest.mark.parametrize("unit", ["some words ", "a,", "1 ", "日本語。", "<|im_end|>", "QUJD+x9/"])
def test_a_long_text_with_breaks_is_exact(unit):
    assert hub_tokenizer().count(PromptQuery(prompt=unit * (2**21 // len(unit)))).origin == "local"


def test_an_unbroken_word_is_estimated_and_has_no_ids(monkeypatch):
    tokenizer, word = hub_tokenizer(), "".join(random.Random(1).choices("acgt", k=20_000))
    for query in (PromptQuery(prompt=word), ChatQuery(messages=[{"role": "user", "content": word}])):
        monkeypatch.setattr(tokenizer.vocabulary, "max_unbroken", 30_000)
        exact = tokenizer.count(query)
        monkeypatch.setattr(tokenizer.vocabulary, "max_unbroken", 5000)
        estimate = tokenizer.count(query)
        assert (exact.origin, estimate.origin) == ("local", "estimate")
        assert estimate.count == pytest.approx(exact.count, abs=8)
        with pytest.raises(GatewayError, match="5,000 characters with no break"):
            tokenizer.tokenize(query)
    with pytest.raises(GatewayError, match="no break"):
        tokenizer.offsets(word, False)


def test_too_many_ids_are_refused_but_counted(monkeypatch):
    monkeypatch.setattr(base, "MAX_IDS", 1_000_000)
    query = PromptQuery(prompt="a," * 600_000)
    assert hub_tokenizer().count(query).count == 1_200_000
    with pytest.raises(GatewayError, match="At most 1,000,000 ids"):
        hub_tokenizer().tokenize(query)


UNDER_A_CAP = """
import resource, sys
from gateway.core.tokens import PromptQuery
from gateway.tokenization.loading import load_tokenizer

tokenizer = load_tokenizer(sys.argv[1])
query = PromptQuery(prompt=chr(int(sys.argv[3])) * int(sys.argv[4]), return_token_strs=True)
if sys.argv[2] == "tokenize":
    query.prompt = "word," * len(query.prompt)
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 250 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
print(getattr(tokenizer, sys.argv[2])(query).origin)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("source", "method", "character", "times", "origin"),
    [
        (SMOLLM2, "count", "a", 12_000_000, "estimate"),
        (SMOLLM2, "count", "日", 4_000_000, "estimate"),
        ("google-t5/t5-small", "count", "\ufdfa", 600_000, "estimate"),
        (SMOLLM2, "tokenize", "a", 2_500_000, "local"),
    ],
)
def test_memory_is_bounded(source, method, character, times, origin):
    arguments = map(str, (hub_folder(source), method, ord(character), times))
    result = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *arguments], capture_output=True, text=True)
    assert result.stdout.strip() == origin, result.stderr
