"""A count reuses the tokens of earlier turns, and has the same ids as a full encoding."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.tokens import ChatQuery, pack_ids
from gateway.scheduling.blocks import extend, root
from gateway.scheduling.prompt import PromptHasher
from gateway.tokenization import segments
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.packing import pack
from gateway.tokenization.styles import LLAMACPP, SGLANG, VLLM
from tests.support.tokenizers import hub_folder, hub_tokenizer, write_bos_variant, write_byte_fallback

AWKWARD = [
    {"content": "<a>", "lstrip": True},
    {"content": "<b>", "rstrip": True},
    {"content": "<c>", "single_word": True},
    {"content": "<d>"},
    {"content": "x<d"},
    {"content": "<e>"},
    {"content": "<e>!", "lstrip": True},
    {"content": "<f>", "normalized": True},
    {"content": "<g>"},
]
PIECES = [
    *("<|im_end|>", "<|im_start|>", "<|endoftext|>", "<s>", "</s>", "[SEP]", "<mask>", "<|im_", "<", "|>"),
    *(token["content"] for token in AWKWARD),
    *("the", " hell", "x", "!", " ", "  ", "\n", "\n\n", "123", "é", "\u0301", "世界", "🙂", "'s", "▁"),
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def write_awkward_tokens(folder):
    path = write_byte_fallback(folder) / "tokenizer.json"
    spec = json.loads(path.read_text())
    first = len(spec["model"]["vocab"])
    spec["added_tokens"] += [
        {**spec["added_tokens"][0], "id": first + n, **token} for n, token in enumerate(AWKWARD)
    ]
    path.write_text(json.dumps(spec))
    return folder


FOLDERS = {
    "smollm2": lambda folder: hub_folder(),
    "with bos": write_bos_variant,
    "sentencepiece": write_byte_fallback,
    "llama, space only first": lambda folder: write_byte_fallback(folder, tokenizer_class="LlamaTokenizer"),
    "llama, legacy": lambda folder: write_byte_fallback(
        folder, tokenizer_class="LlamaTokenizer", legacy=True
    ),
    "awkward tokens": write_awkward_tokens,
    "wordpiece": lambda folder: hub_folder("google-bert/bert-base-uncased"),
    "unigram": lambda folder: hub_folder("google-t5/t5-small"),
}


@pytest.fixture(scope="module", params=FOLDERS)
def tokenizers(request, tmp_path_factory):
    """With segments so short that a text is cut at nearly every boundary."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "MIN_CHARACTERS", 2)
        folder = str(FOLDERS[request.param](tmp_path_factory.mktemp("tokenizer")))
        yield [
            load_tokenizer(folder, "{{ messages[0].content }}", style) for style in (VLLM, SGLANG, LLAMACPP)
        ]


@settings(max_examples=200)
@given(turns=st.lists(TEXTS, min_size=1, max_size=4), engine=st.integers(0, 2))
def test_every_turn_has_the_ids_of_a_full_encoding(tokenizers, turns, engine):
    tokenizer = tokenizers[engine]
    assert tokenizer.vocabulary.boundary is not None
    for end in range(1, len(turns) + 1):
        query = ChatQuery(messages=[{"role": "user", "content": "".join(turns[:end])}])
        counted, full = tokenizer.count(query), tokenizer.tokenize(query)
        assert b"".join(pack(segment.encoded) for segment in counted.segments) == pack_ids(full.tokens)
        assert counted.count == full.count


def long_chat(turns, **fields):
    texts = (f"Turn {number}: größer als 世界. " * 150 for number in range(2 * turns + 1))
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return ChatQuery(messages=messages, **fields)


def test_a_next_turn_encodes_only_its_end_and_has_the_hashes_of_the_whole(monkeypatch):
    monkeypatch.setattr(segments, "MIN_CHARACTERS", 2**14)
    tokenizer, hasher, encoded = hub_tokenizer(), PromptHasher(), []
    encode = tokenizer.vocabulary.encode
    monkeypatch.setattr(tokenizer.vocabulary, "encode", lambda text: encoded.append(text) or encode(text))

    def share_encoded(chat):
        encoded.clear()
        hashed = hasher.hash(root("m"), tokenizer.count(chat).segments)
        share = sum(map(len, encoded)) / len(tokenizer.render(chat))
        assert hashed.blocks == extend(root("m"), pack_ids(tokenizer.tokenize(chat).tokens))[0]
        return share

    assert share_encoded(long_chat(20)) == 1
    assert share_encoded(long_chat(21)) < 0.2
    assert share_encoded(long_chat(21, extra={"cache_salt": "another tenant"})) == 1
