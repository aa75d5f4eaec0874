import json
import random

import pytest

from gateway.core.tokens import PromptQuery
from gateway.tokenization.loading import load_tokenizer
from tests.support.needs import SMOLLM2
from tests.support.tokenizers import hub_folder, hub_tokenizer, write_byte_fallback

FRAGMENTS = ["the", " the", " ", "  ", "\n", "hello", " a", ".", " ,", "'s", " n't", "42", "é", "Größe"]
FRAGMENTS += ["🙂", "👩‍👩‍👧", "日本語", "한", "\ufffd", "unbelievably"]
SPELL_BYTES = [SMOLLM2, "openai-community/gpt2", "byte-fallback"]
OTHERS = ["google-t5/t5-small", "FacebookAI/xlm-roberta-base", "google-bert/bert-base-uncased"]


@pytest.fixture(scope="module", params=SPELL_BYTES + OTHERS)
def tokenizer(request, tmp_path_factory):
    if request.param == "byte-fallback":
        return load_tokenizer(str(write_byte_fallback(tmp_path_factory.mktemp("fallback"))))
    return load_tokenizer("characters") if request.param == "characters" else hub_tokenizer(request.param)


def encode(tokenizer, text, special=False):
    return tokenizer.tokenize(PromptQuery(prompt=text, add_special_tokens=special)).tokens


def random_text(rng):
    return "".join(rng.choices(FRAGMENTS, k=rng.randint(1, 12)))


def whole_characters(tokenizer, ids, skip):
    """The decoding of `ids`, less a last character that they leave incomplete."""
    pieces, end = tokenizer.pieces(ids), len(ids)
    while (spelled := b"".join(pieces[:end])).decode(errors="ignore").encode() != spelled:
        end -= 1
    return tokenizer.detokenize(ids[:end], skip) + b"".join(pieces[end:]).decode(errors="ignore")


@pytest.mark.parametrize("skip", [True, False])
def test_each_character_comes_out_of_the_push_that_completes_it(tokenizer, skip):
    rng = random.Random(1)
    for _ in range(150):
        ids = encode(tokenizer, random_text(rng), special=True)
        ids = [token for token in ids if token not in tokenizer.eos_token_ids]
        stream, text = tokenizer.detokenize_stream(skip_special_tokens=skip), ""
        for end, token in enumerate(ids, 1):
            text += stream.push([token])
            assert text == whole_characters(tokenizer, ids[:end], skip)
        assert text + stream.finish() == tokenizer.detokenize(ids, skip)


def test_a_file_with_no_decoder_and_odd_added_tokens_streams_as_it_decodes(tmp_path):
    spec = json.loads((hub_folder() / "tokenizer.json").read_text())
    added = {**spec["added_tokens"][0], "id": 49152, "content": "Ġzq", "special": False}
    spec |= {"decoder": None, "added_tokens": [*spec["added_tokens"], added]}
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    tokenizer = load_tokenizer(str(tmp_path))
    ids = encode(tokenizer, "日本語Ġzq🙂")
    assert tokenizer.detokenize_stream().push(ids) == tokenizer.detokenize(ids)


def test_the_stream_takes_up_wherever_the_prompt_stops(tokenizer):
    rng = random.Random(2)
    for _ in range(200):
        ids = encode(tokenizer, random_text(rng))
        cut = rng.randint(0, len(ids))
        stream = tokenizer.detokenize_stream(ids[:cut])
        text = whole_characters(tokenizer, ids[:cut], True) + stream.push(ids[cut:]) + stream.finish()
        assert text == tokenizer.detokenize(ids, True)


def test_arbitrary_ids_give_the_same_valid_text_however_they_arrive(tokenizer):
    rng = random.Random(3)
    for _ in range(300):
        ids = [rng.choice([rng.randrange(300), rng.randrange(60_000), -1, 2**40]) for _ in range(30)]
        skip, prompt = rng.random() < 0.5, ids[: rng.randrange(5)]
        singly, at_once = (tokenizer.detokenize_stream(prompt, skip) for _ in range(2))
        text = "".join(singly.push([token]) for token in ids) + singly.finish()
        assert text.encode() == (at_once.push(ids) + at_once.finish()).encode()


@pytest.mark.parametrize("tokenizer", SPELL_BYTES, indirect=True)
def test_invalid_bytes_become_replacement_characters_and_spoil_no_others(tokenizer):
    byte_ids = {piece: token for token, piece in enumerate(tokenizer.pieces(list(range(259))))}
    rng = random.Random(4)
    for _ in range(300):
        data = b"x" + bytes(rng.choices("🙂é日x".encode(), k=10))
        stream = tokenizer.detokenize_stream()
        text = "".join(stream.push([byte_ids[bytes([byte])]]) for byte in data) + stream.finish()
        assert text == data.decode(errors="replace")


@pytest.mark.parametrize("tokenizer", [*SPELL_BYTES, "characters"], indirect=True)
def test_text_ends_before_the_first_stop_string_to_be_completed(tokenizer):
    rng = random.Random(5)
    for _ in range(400):
        text = random_text(rng)
        stops = [(text + "ab")[at : at + rng.randint(1, 6)] for at in rng.choices(range(len(text)), k=2)]
        stream = tokenizer.detokenize_stream(stop=stops)
        got = "".join(stream.push([token]) for token in encode(tokenizer, text)) + stream.finish()
        end = next((n for n in range(len(text) + 1) if text[:n].endswith(tuple(stops))), None)
        if end is None:
            assert (got, stream.stopped, stream.stop_string) == (text, False, None)
        else:
            assert stream.stopped
            assert stream.stop_string in stops
            assert got + stream.stop_string == text[:end]


def test_only_what_may_begin_a_stop_string_is_held_back():
    stream = load_tokenizer("characters").detokenize_stream(stop=["END", ""])
    assert [stream.push([ord(character)]) for character in "aENxE"] == ["a", "", "", "ENx", ""]
    assert stream.finish() == "E"


@pytest.mark.parametrize(("skip", "expected"), [(True, "ab E"), (False, "a<|im_start|>b E")])
def test_the_end_of_sequence_is_never_shown_and_loses_no_text(skip, expected):
    stream = hub_tokenizer().detokenize_stream(skip_special_tokens=skip, stop=["END"])
    assert stream.push(encode(hub_tokenizer(), "a<|im_start|>b E<|im_end|>")) + stream.finish() == expected
    assert (stream.stopped, stream.stop_string) == (True, None)


@pytest.mark.parametrize("skip", [True, False])
def test_text_goes_on_after_an_end_of_sequence_as_in_a_whole_chat(skip):
    prompt, rest = (encode(hub_tokenizer(), text) for text in ("a<|im_end|>", "b<|im_end|>c"))
    assert hub_tokenizer().detokenize_stream(prompt, skip).push(rest) == "bc"
