"""GGUF files as tokenizers, against llama.cpp's own."""

import json
import random
import struct
import subprocess

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import SetupError
from gateway.core.tokens import PromptQuery
from gateway.tokenization.gguf.metadata import read_metadata
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.styles import LLAMACPP
from gateway.tokens import LocalTokenizer
from tests.families.test_recordings import NAMED
from tests.support.engines import ENGINES
from tests.support.needs import missing
from tests.support.tokenizers import family

WORDS = [
    "a",
    "B",
    "é",
    "Ñ",
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "1",
    "2345",
    "'s",
    "'T",
    ".",
    "+",
    "/",
    "你",
    "の",
    "🙂",
    "e\u0301",
    "the",
    "CamelCase",
]
TEXT = " ".join(each["body"]["prompt"] for each in NAMED.values() if each["api"] == "prompt")
TEXT += "".join(random.Random(0).choices(WORDS, k=4000))


def write_gguf(path, name, model, pre=None):
    """A file with only a vocabulary, written by llama.cpp's own library."""
    spec = json.loads((family(name) / "tokenizer.json").read_bytes())
    added = {token["id"]: token for token in spec["added_tokens"]}
    texts = {token: text for text, token in spec["model"]["vocab"].items()} | {
        token: each["content"] for token, each in added.items()
    }
    tokens = [texts[token] for token in range(len(texts))]
    kinds = [6 if text.startswith("<0x") and len(text) == 6 else 1 for text in tokens]
    for token, each in added.items():
        kinds[token] = 3 if each["special"] else 4
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_bos_token_id(min(added))
    writer.add_eos_token_id(max(added))
    if pre:
        writer.add_tokenizer_pre(pre)
        writer.add_token_merges(
            [each if isinstance(each, str) else " ".join(each) for each in spec["model"]["merges"]]
        )
    else:
        writer.add_token_scores([-float(token) for token in range(len(tokens))])
        writer.add_add_space_prefix(name != "gemma3")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.fixture
def model_file():
    if not (ENGINES / "model.gguf").exists():
        missing("the engines are not installed: run `make engines`")
    return ENGINES / "model.gguf"


def assert_equal_to_llamacpp(path, folder):
    (folder / "text").write_bytes(TEXT.encode())
    command = [
        ENGINES / "llamacpp/bin/llama-tokenize",
        "-m",
        path,
        "-f",
        folder / "text",
        "--ids",
        "--no-escape",
        "--log-disable",
    ]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    tokenizer = load_tokenizer(str(path), style=LLAMACPP)
    ours = tokenizer.tokenize(PromptQuery(prompt=TEXT)).tokens
    assert tokenizer.pieces(ours) == tokenizer.pieces(theirs)


@pytest.mark.parametrize(
    ("name", "model", "pre"),
    [
        *(("smollm2", "gpt2", pre) for pre in ("smollm", "gpt-2")),
        *(("qwen3", "gpt2", pre) for pre in ("qwen2", "qwen35", "glm4")),
        *(("llama3.1", "gpt2", pre) for pre in ("llama-bpe", "tekken")),
        ("gpt-oss", "gpt2", "gpt-4o"),
        ("deepseek-v3.1", "gpt2", "deepseek-v3"),
        ("phi3", "llama", None),
        ("gemma3", "llama", None),
    ],
)
def test_each_kind_of_vocabulary_gives_llamacpps_ids(model_file, tmp_path, name, model, pre):
    assert_equal_to_llamacpp(write_gguf(tmp_path / "model.gguf", name, model, pre), tmp_path)


def test_a_tokenizer_json_is_read_as_llamacpp_reads_its_conversion(model_file, tmp_path):
    paths = (family("qwen3"), write_gguf(tmp_path / "model.gguf", "qwen3", "gpt2", "qwen2"))
    one, other = (
        load_tokenizer(str(path), style=LLAMACPP).tokenize(PromptQuery(prompt=TEXT)) for path in paths
    )
    assert one.tokens == other.tokens


async def test_a_real_file_has_its_vocabulary_and_its_template(model_file, tmp_path):
    assert_equal_to_llamacpp(model_file, tmp_path)
    (blob := tmp_path / "sha256-0123").symlink_to(model_file)
    tokenizer = LocalTokenizer.load(blob, engine="llamacpp")
    result = await tokenizer.tokenize(messages=[{"role": "user", "content": "Grüß 🙂"}])
    assert result.source == "local"
    assert (await tokenizer.detokenize(result.tokens)).endswith(
        "user\nGrüß 🙂<|im_end|>\n<|im_start|>assistant\n"
    )


@pytest.mark.parametrize("size", [0, 3, 20, 1000, 1_000_000])
def test_a_truncated_file_is_named_as_such(model_file, tmp_path, size):
    with model_file.open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(size))
    with pytest.raises(SetupError, match="truncated or damaged"):
        load_tokenizer(str(tmp_path / "cut.gguf"))


@pytest.mark.parametrize(
    "start",
    [struct.pack("<Q", 2**40), struct.pack("<QQ1sIIQ", 1, 1, b"a", 9, 6, 2**22)],
    ids=["entries", "values"],
)
def test_an_impossible_count_is_refused_before_anything_is_read(tmp_path, start):
    with (tmp_path / "huge.gguf").open("wb") as file:
        file.write(b"GGUF" + struct.pack("<IQ", 3, 0) + start)
        file.truncate(2**27)
    with pytest.raises(SetupError, match="truncated or damaged"):
        load_tokenizer(file.name)


@pytest.mark.parametrize(("model", "pre"), [("gpt2", "brand-new"), ("t5", None)])
def test_an_unknown_kind_of_tokenizer_says_what_to_do(tmp_path, model, pre):
    with pytest.raises(SetupError, match=f"'{pre or model}', is not supported. Set `tokenizer` to"):
        load_tokenizer(str(write_gguf(tmp_path / "new.gguf", "smollm2", model, pre)))
    with pytest.raises(SetupError, match="Name its GGUF file"):
        load_tokenizer(str(tmp_path))


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    writer = gguf.GGUFWriter(path := tmp_path_factory.mktemp("gguf") / "small.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<s>", "a", "b", "ab"])
    writer.add_token_types([3, 1, 1, 1])
    writer.add_token_scores([0.0, -1.0, -2.0, -3.0])
    writer.add_bos_token_id(0)
    writer.add_uint64("large", 2**60)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def test_the_metadata_is_what_llamacpps_library_reads(small_file):
    fields = gguf.GGUFReader(small_file).fields.items()
    assert read_metadata(small_file) == {
        name: field.contents() for name, field in fields if not name.startswith("GGUF.")
    }


@given(st.data())
def test_a_damaged_file_loads_or_gives_a_message(small_file, data):
    content = bytearray(small_file.read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(4, len(content) - 1))] = data.draw(
            st.sampled_from([0, 1, 8, 9, 127, 255])
        )
    (damaged := small_file.with_name("damaged.gguf")).write_bytes(content)
    try:
        assert load_tokenizer(str(damaged)).info()["vocab_size"] <= 4
    except SetupError as error:
        assert str(error).startswith(f"The tokenizer '{damaged}' cannot be loaded: ")
