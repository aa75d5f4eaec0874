"""Real tokenizers, small made-up ones, and real chat templates."""

import functools
import json
import shutil
from importlib import metadata
from pathlib import Path

import pytest

from gateway.core.errors import SetupError
from gateway.core.tokens import ChatQuery
from gateway.tokenization import files
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.styles import VLLM
from tests.families import catalog
from tests.support.needs import ROOT, SMOLLM2, missing

BOS_TEMPLATE = ROOT / "tests/data/engines/smollm2-bos.jinja"


@functools.cache
def hub_folder(repo_id=SMOLLM2):
    try:
        return files.download(repo_id).parent
    except SetupError as error:
        missing(f"{repo_id} is not available: {error}")


@functools.cache
def hub_tokenizer(repo_id=SMOLLM2, style=VLLM):
    return load_tokenizer(str(hub_folder(repo_id)), style=style)


def family(name):
    """One of the model folders of tests/families/catalog.py."""
    if not catalog.FOLDER.exists():
        missing("the model folders are not built: make families")
    if name in catalog.HUB_MODELS and not (catalog.FOLDER / name).exists():
        pytest.skip(f"the hub did not serve {name}")
    return catalog.FOLDER / name


def with_template(source, folder, style=VLLM):
    """SmolLM2's tokenizer with this chat template."""
    hub_tokenizer(style=style)  # Holds the vocabulary, so that it is not loaded for each template.
    path = folder / "template.jinja"
    path.write_text(source)
    return load_tokenizer(str(hub_folder()), path, style)


def chat_query(body):
    """The query for a chat request in JSON."""
    known = {name: value for name, value in body.items() if name in ChatQuery.__struct_fields__}
    return ChatQuery(**known, extra={name: value for name, value in body.items() if name not in known})


def trl_templates():
    """The folder of real chat templates in the `trl` distribution, which is never imported."""
    try:
        return Path(metadata.distribution("trl").locate_file("trl/chat_templates"))
    except metadata.PackageNotFoundError:
        missing("trl is not installed: pip install --no-deps trl==1.20.0")


def write_bos_variant(folder):
    """`smollm2-bos` of the recordings: it prepends id 0, and its template prints that token too."""
    spec = json.loads((hub_folder() / "tokenizer.json").read_text())
    spec["post_processor"] = _prepending("<|endoftext|>", 0)
    config = json.loads((hub_folder() / "tokenizer_config.json").read_text())
    config.update(bos_token="<|endoftext|>", chat_template=BOS_TEMPLATE.read_text())
    shutil.copy(hub_folder() / "config.json", folder)
    return _write(folder, spec, config)


def write_byte_fallback(folder, **config):
    """A tiny SentencePiece-style BPE, which spells all but a few words in byte tokens."""
    merges = [["▁", "t"], ["h", "e"], ["▁t", "he"], ["▁", "a"], ["l", "l"], ["he", "ll"], ["▁", "▁"]]
    special = ["<unk>", "<s>", "</s>"]
    entries = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁theéalo.", *map("".join, merges)]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    spec = {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": text, **flags} for n, text in enumerate(special)],
        "normalizer": {
            "type": "Sequence",
            "normalizers": [
                {"type": "Prepend", "prepend": "▁"},
                {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
            ],
        },
        "post_processor": _prepending("<s>", 1),
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            ],
        },
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "fuse_unk": True,
            "byte_fallback": True,
            "vocab": {entry: n for n, entry in enumerate(entries)},
            "merges": merges,
        },
    }
    return _write(folder, spec, {"bos_token": "<s>", "eos_token": "</s>", **config})


def _prepending(text, token):
    single = [{"SpecialToken": {"id": text, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {text: {"id": text, "ids": [token], "tokens": [text]}},
    }


def _write(folder, spec, config):
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
