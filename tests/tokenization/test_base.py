"""Ids, pieces and offsets. Expected ids and offsets are those of transformers 5 on tokenizers 0.23."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiktoken

from gateway.core.errors import GatewayError, SetupError
from gateway.core.tokens import ChatQuery, PromptQuery
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.styles import LLAMACPP
from tests.support.tokenizers import hub_tokenizer, write_byte_fallback

HI = [{"role": "user", "content": "Hi"}]


def entries(tokenizer, text):
    return tokenizer.tokenize(PromptQuery(prompt=text, return_token_strs=True)).token_strs


@pytest.fixture
def fallback(tmp_path):
    return load_tokenizer(str(write_byte_fallback(tmp_path)))


@pytest.fixture
def small_tiktoken(monkeypatch):
    """The real encodings are downloads."""
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"hi": 256}
    encoding = tiktoken.Encoding(
        "cl100k_base", pat_str=r"\w+|\W", mergeable_ranks=ranks, special_tokens={"<|endoftext|>": 257}
    )
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: encoding)
    return load_tokenizer("tiktoken:cl100k_base")


def test_the_tokenizer_class_overrules_the_file_only_where_transformers_loads_it(tmp_path):
    assert entries(hub_tokenizer(), "a\n\n1") == ["a", "Ċ", "Ċ", "1"]
    assert entries(hub_tokenizer(style=LLAMACPP), "a\n\n1") == ["a", "ĊĊ", "1"]
    tokenizer = load_tokenizer(str(write_byte_fallback(tmp_path, tokenizer_class="LlamaTokenizerFast")))
    assert entries(tokenizer, "a</s>a") == ["<s>", "▁a", "</s>", "a"]
    assert entries(load_tokenizer(str(tmp_path), style=LLAMACPP), "a</s>a") == ["<s>", "▁a", "</s>", "▁a"]


def test_the_configuration_adds_tokens_but_does_not_decide_on_the_bos(tmp_path):
    added = {"275": {"content": "<new>", "normalized": False, "special": False}}
    write_byte_fallback(tmp_path, add_bos_token=False, added_tokens_decoder=added, pad_token="<pad>")
    assert entries(load_tokenizer(str(tmp_path)), "<new><pad>") == ["<s>", "<new>", "<pad>"]


@pytest.mark.parametrize("token", [-1, 49152, 2**32, 2**70])
def test_an_id_outside_the_vocabulary_is_named(token):
    for method in (hub_tokenizer().detokenize, hub_tokenizer().pieces, hub_tokenizer().text_size):
        with pytest.raises(GatewayError, match=f"id {token} is not") as caught:
            method([1, token])
        assert (caught.value.status, caught.value.param) == (400, "tokens")


def test_special_tokens_are_kept_unless_skipped():
    assert hub_tokenizer().detokenize([1, 19556, 2]) == "<|im_start|>Hello<|im_end|>"
    assert hub_tokenizer().detokenize([1, 19556, 2], skip_special_tokens=True) == "Hello"


def test_pieces(fallback):
    def pieces(tokenizer, text):
        return tokenizer.pieces(tokenizer.tokenize(PromptQuery(prompt=text)).tokens)

    assert pieces(hub_tokenizer(), "a 日") == [b"a", b" \xe6", b"\x97", b"\xa5"]
    assert pieces(fallback, "theü") == [b"<s>", b" the", b"\xc3", b"\xbc"]
    bert = hub_tokenizer("google-bert/bert-base-uncased")
    assert pieces(bert, "a tokenizer") == [b"[CLS]", b" a", b" token", b"izer", b"[SEP]"]


def test_the_size_of_a_text_is_known_from_its_ids(small_tiktoken, fallback):
    text = "the größte 日本語 🙂" + " " * 40 + "<|im_end|>"
    for tokenizer in (hub_tokenizer(), small_tiktoken, load_tokenizer("characters")):
        ids = tokenizer.tokenize(PromptQuery(prompt=text)).tokens
        assert tokenizer.text_size(ids * 10_000) == len(text.encode()) * 10_000
        assert tokenizer.text_size([]) == 0
    # This decoder drops the space that its encoder puts in front, so the size is one too high.
    ids = fallback.tokenize(PromptQuery(prompt=text, add_special_tokens=False)).tokens
    assert fallback.text_size(ids) == len(text.encode()) + 1


def offsets(tokenizer, text, add_special_tokens):
    found = tokenizer.offsets(text, add_special_tokens)
    return found.tokens, list(zip(found.pairs[::2], found.pairs[1::2], strict=True))


def test_offsets(fallback):
    assert offsets(hub_tokenizer(), "a 日<|im_end|>", True)[1] == [(0, 1), (1, 3), (2, 3), (2, 3), (3, 13)]
    ids, spans = offsets(fallback, "ü the</s>a", True)
    assert fallback.pieces(ids) == [b"<s>", b" ", b"\xc3", b"\xbc", b" the", b"</s>", b" a"]
    assert spans == [(0, 0), (0, 1), (0, 1), (0, 1), (1, 5), (5, 9), (9, 10)]
    trimming = hub_tokenizer("FacebookAI/roberta-base")
    assert offsets(trimming, "a b\n<mask>", True)[1] == [(0, 0), (0, 1), (2, 3), (4, 10), (0, 0)]


def test_offsets_cover_the_text_and_each_tokens_bytes(fallback):
    rng = random.Random(1)
    for tokenizer in (hub_tokenizer(), fallback) * 200:
        text = "".join(rng.choices(["the", " ", "\n", "1", "é", "🙂", "日", "</s>", "<|im_end|>"], k=9))
        ids, spans = offsets(tokenizer, text, False)
        assert ids == tokenizer.tokenize(PromptQuery(prompt=text, add_special_tokens=False)).tokens
        assert {at for start, end in spans for at in range(start, end)} == set(range(len(text)))
        for piece, (start, end) in zip(tokenizer.pieces(ids), spans, strict=True):
            assert piece in b" " + text[start:end].encode()


def test_offsets_that_cannot_be_derived_are_unsupported():
    # SmolLM2's vocabulary lacks this control character, and drops it.
    for tokenizer, text in ((hub_tokenizer("google-t5/t5-small"), "Hi"), (hub_tokenizer(), "a\x04b")):
        with pytest.raises(GatewayError) as caught:
            tokenizer.offsets(text, True)
        assert caught.value.is_unsupported


def test_threads_share_a_tokenizer():
    queries = [ChatQuery(messages=[{"role": "user", "content": f"{n} é " * n}]) for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(hub_tokenizer().tokenize, queries)) == [
            hub_tokenizer().tokenize(q) for q in queries
        ]


def test_characters():
    tokenizer = load_tokenizer("characters")
    result = tokenizer.tokenize(PromptQuery(prompt="a🙂", return_token_strs=True))
    assert (result.tokens, result.token_strs, result.origin) == ([97, 0x1F642], ["a", "🙂"], "estimate")
    assert tokenizer.detokenize(result.tokens) == "a🙂"
    assert offsets(tokenizer, "a🙂", True) == (result.tokens, [(0, 1), (1, 2)])
    with pytest.raises(GatewayError, match="55296"):
        tokenizer.detokenize([0xD800])


def test_tiktoken(small_tiktoken):
    result = small_tiktoken.tokenize(PromptQuery(prompt="hi é"))
    assert (result.tokens, result.origin) == ([256, 32, 0xC3, 0xA9], "local")
    assert offsets(small_tiktoken, "hi é", True)[1] == [(0, 2), (2, 3), (3, 4), (3, 4)]
    assert small_tiktoken.count(PromptQuery(prompt="<|endoftext|>")).count == 13
    assert small_tiktoken.detokenize([256, 257], skip_special_tokens=True) == "hi"
    assert small_tiktoken.eos_token_ids == {257}
    with pytest.raises(GatewayError, match="258"):
        small_tiktoken.detokenize([258])
    with pytest.raises(SetupError, match=r"It has: .*cl100k_base"):
        load_tokenizer("tiktoken:cl100k")


def test_a_chat_without_a_template_is_an_estimate_that_takes_no_template_options(small_tiktoken, fallback):
    for tokenizer in (small_tiktoken, fallback, load_tokenizer("characters")):
        result = tokenizer.tokenize(ChatQuery(messages=HI))
        assert (result.origin, result.count) == ("estimate", len(result.tokens))
        assert tokenizer.count(ChatQuery(messages=HI, add_generation_prompt=False)).count < result.count
        with pytest.raises(GatewayError) as caught:
            tokenizer.count(ChatQuery(messages=HI, chat_template_kwargs={"enable_thinking": False}))
        assert caught.value.is_unsupported
        with pytest.raises(GatewayError, match="lone surrogate"):
            tokenizer.count(PromptQuery(prompt="\ud83d"))
