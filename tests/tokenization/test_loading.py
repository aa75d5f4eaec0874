import gc
import hashlib
import json
import os
import subprocess
import sys
import threading
import weakref
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gateway.core.errors import SetupError
from gateway.core.tokens import ChatQuery, PromptQuery
from gateway.tokenization import huggingface
from gateway.tokenization.loading import load_tokenizer
from tests.support.needs import ROOT
from tests.support.tokenizers import write_byte_fallback

HI = ChatQuery(messages=[{"role": "user", "content": "Hi"}])
WITH_TOOLS = ChatQuery(messages=HI.messages, tools=[{"type": "function", "function": {"name": "f"}}])
COMMIT = "1" * 40


def python(code, **env):
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | env
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=env, capture_output=True, text=True)
    return done.stdout.strip() or done.stderr.strip().splitlines()[-1]


def test_nothing_heavy_is_imported_until_a_tokenizer_needs_it():
    code = (
        "import sys, gateway.tokenization.loading as loading; loading.load_tokenizer('characters');"
        "print({'tokenizers', 'jinja2', 'huggingface_hub', 'tiktoken'} & set(sys.modules))"
    )
    assert python(code) == "set()"


def test_a_file_is_read_with_its_siblings(tmp_path):
    write_byte_fallback(tmp_path, chat_template="{{ eos_token }}")
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": {"content": "<unk>"}}')
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [2, 7]}')
    tokenizer = load_tokenizer(str(tmp_path / "tokenizer.json"))
    assert (tokenizer.render(HI), tokenizer.eos_token_ids) == ("<unk>", {0, 2, 7})
    assert str(tmp_path) not in json.dumps(tokenizer.info())


@pytest.mark.parametrize(("printed", "origin"), [("bos_token", "local"), ("eos_token", "estimate")])
def test_a_file_alone_is_sure_of_its_bos_and_guesses_its_eos(tmp_path, printed, origin):
    (write_byte_fallback(tmp_path) / "tokenizer_config.json").unlink()
    (template := tmp_path / "t.jinja").write_text(f"{{{{ {printed} }}}}")
    tokenizer = load_tokenizer(str(tmp_path / "tokenizer.json"), template)
    assert (tokenizer.render(HI), tokenizer.count(HI).origin) == (tokenizer.info()[printed], origin)
    assert tokenizer.detokenize_stream(skip_special_tokens=False).push([1, 2]) == "<s>"


def test_saved_truncation_and_padding_are_not_applied(tmp_path):
    file = write_byte_fallback(tmp_path) / "tokenizer.json"
    spec = json.loads(file.read_text())
    spec["truncation"] = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    spec["padding"] = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
    spec["padding"] |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "<unk>"}
    file.write_text(json.dumps(spec))
    assert load_tokenizer(str(file)).count(PromptQuery(prompt="a a a a a")).count == 6


def test_which_template_is_used(tmp_path):
    def rendered(override=None):
        tokenizer = load_tokenizer(str(tmp_path), override)
        return tokenizer.render(HI), tokenizer.render(WITH_TOOLS)

    named = [{"name": name, "template": name} for name in ("default", "tool_use", "rag")]
    write_byte_fallback(tmp_path, chat_template=named)
    assert rendered() == ("default", "tool_use")
    (tmp_path / "chat_template.jinja").write_text("file")
    assert rendered() == ("file", "file")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("tool file")
    assert rendered() == ("file", "tool file")
    (tmp_path / "own.jinja").write_text("own")
    assert rendered(tmp_path / "own.jinja") == ("own", "own")


def test_a_source_loads_once_and_is_freed_with_its_last_user(tmp_path, monkeypatch):
    loads = []

    class Counted(huggingface.HuggingFaceVocabulary):
        def __init__(self, *args):
            super().__init__(*args)
            loads.append(weakref.ref(self))

    monkeypatch.setattr(huggingface, "HuggingFaceVocabulary", Counted)
    source, template = str(write_byte_fallback(tmp_path)), tmp_path / "own.jinja"
    users = [load_tokenizer(source), load_tokenizer(f"{source}/tokenizer.json")]
    for text in ("first", "edited"):
        template.write_text(text)
        users.append(load_tokenizer(source, template))
    assert [user.render(HI) for user in users[2:]] == ["first", "edited"]
    assert len(loads) == 1
    users.clear()
    gc.collect()
    assert loads[0]() is None


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("tokenizer.json", None, "it has no tokenizer.json"),
        ("tokenizer.json", "{}", "not those of a Hugging Face tokenizer"),
        ("tokenizer_config.json", "{", "tokenizer_config.json is not valid JSON"),
        ("tokenizer_config.json", '{"chat_template": [1]}', "not those of a Hugging Face tokenizer"),
        ("chat_template.jinja", "\n{% if %}", "line 2 of the chat template"),
    ],
)
def test_broken_files(tmp_path, name, text, cause):
    path = write_byte_fallback(tmp_path) / name
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(SetupError, match=cause):
        load_tokenizer(str(tmp_path))


def test_other_mistakes(tmp_path):
    with pytest.raises(SetupError, match="no such file or folder"):
        load_tokenizer(str(tmp_path / "absent"))
    with pytest.raises(SetupError, match=r"absent\.jinja cannot be read"):
        load_tokenizer(str(write_byte_fallback(tmp_path)), tmp_path / "absent.jinja")
    with pytest.raises(SetupError, match="needs a Hugging Face tokenizer"):
        load_tokenizer("characters", tmp_path / "own.jinja")


class PrivateHub(BaseHTTPRequestHandler):
    """A hub with one private model, whose files are in `server.files`."""

    def do_GET(self):
        path, files, headers = self.path.partition("?")[0], self.server.files, {"X-Repo-Commit": COMMIT}
        self.server.paths.append(path)
        status = self.server.status
        if self.headers.get("Authorization") != "Bearer hf_test":
            status, body, headers = 404, b"{}", {"X-Error-Code": "RepoNotFound"}
        elif "/resolve/" in path:
            body = files[path.rpartition("/")[2]]
            headers["ETag"] = hashlib.sha1(body).hexdigest()
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in files.items()
            ]
            body = json.dumps(tree).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "acme/model", "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


def test_a_private_hub_model_is_downloaded_with_the_token_and_then_needs_no_hub(tmp_path):
    write_byte_fallback(tmp_path, chat_template="from the hub")
    code = "from gateway.tokenization.loading import *\n"
    code += "print(load_tokenizer('acme/model').info()['chat_template'])"
    with ThreadingHTTPServer(("127.0.0.1", 0), PrivateHub) as hub:
        hub.files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        hub.files["model.safetensors"], hub.paths, hub.status = b"weights", [], 200
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "home")}
        env["HF_HUB_DISABLE_TELEMETRY"] = "1"
        try:
            assert "HF_HUB_OFFLINE is set" in python(code, **env, HF_HUB_OFFLINE="1")
            assert "needs HF_TOKEN" in python(code, **env)
            assert python(code, **env, HF_TOKEN="hf_test") == "from the hub"
            assert not any("safetensors" in path for path in hub.paths)
            hub.status = 503
            assert python(code, **env, HF_TOKEN="hf_test") == "from the hub"
            hub.paths.clear()
            assert python(code, **env, HF_HUB_OFFLINE="1") == "from the hub"
            assert hub.paths == []
        finally:
            hub.shutdown()
