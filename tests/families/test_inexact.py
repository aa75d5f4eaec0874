"""What the gateway does not reproduce goes to the engine, in the form that its generation reads."""

import json
import random
import shutil
import sys

import pytest

from gateway.core.errors import GatewayError, SetupError
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.styles import SGLANG, VLLM
from tests.families import generated
from tests.families.test_images import counted
from tests.families.test_recordings import NAMED
from tests.support.gateway import one_backend
from tests.support.ollama_backend import response
from tests.support.openai_backend import says
from tests.support.scheduling import user
from tests.support.tokenizers import chat_query, family, hub_folder, write_byte_fallback
from tests.tokenization.chat.test_jinja import damage

HI = {"messages": [user("Hi")]}
AGENT = NAMED["chat/agent_reasoning"]["body"]


def tool(parameters):
    return {**HI, "tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}]}


@pytest.fixture
async def engine(backend):
    return await backend(
        says(), routes={"/tokenize": lambda exchange: exchange.reply({"count": 3, "tokens": [1, 2, 3]})}
    )


def copy_of(name, folder, **config):
    """Under another path, so that it is loaded anew."""
    shutil.copytree(
        family(name), folder := folder / name, copy_function=lambda old, new: shutil.copyfile(old, new)
    )
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return str(folder)


@pytest.mark.parametrize(
    ("type", "architecture", "model_type"),
    [
        ("vllm", "KimiK3ForConditionalGeneration", "kimi_k3"),
        ("vllm", "InklingForCausalLM", "inkling"),
        ("sglang", "DeepseekV4ForCausalLM", "deepseek_v4"),
        ("sglang", "InternVLChatModel", "internvl_chat"),
    ],
)
async def test_a_model_with_a_renderer_of_its_own_is_counted_by_the_engine(
    gateway, engine, tmp_path, type, architecture, model_type
):
    folder = copy_of("smollm2", tmp_path, architectures=[architecture], model_type=model_type)
    running = await gateway(one_backend(engine.url, type, model={"tokenizer": folder}))
    assert counted(await running.post("/tokenize", HI)) == ("engine", 3)
    assert counted(await running.post("/tokenize", {"prompt": "Hi"})) == ("local", 1)
    assert counted(await running.chat())[0] == "estimate"


@pytest.mark.parametrize(
    ("type", "name", "body"),
    [
        ("vllm", "deepseek-v4", {"messages": [{**user("Hi"), "task": "title"}]}),
        (
            "vllm",
            "deepseek-v3.2",
            {"messages": [{"role": "latest_reminder", "content": "Today"}, user("Hi")]},
        ),
        ("vllm", "qwen3", {**HI, "kv_transfer_params": {"prompt_token_ids": [1]}}),
        ("vllm", "qwen3", {"messages": [user([{"type": "new_kind", "new": "Hi"}])]}),
        ("sglang", "qwen3", {**HI, "input_ids": [1]}),
        ("sglang", "gpt-oss", AGENT),
        *(
            ("vllm", "gpt-oss", {"messages": [{"role": "system", "content": run * 200_000}, user("Hi")]})
            for run in ("a", " ", " \n")
        ),
        ("sglang", "qwen3", tool({"type": "dict"})),
        ("sglang", "qwen3", tool({"properties": {"a": {"$defs": {"b": {}}, "$ref": "#/$defs/b"}}})),
    ],
)
async def test_a_field_that_is_not_reproduced_is_counted_by_the_engine(gateway, engine, type, name, body):
    running = await gateway(one_backend(engine.url, type, model={"tokenizer": str(family(name))}))
    assert counted(await running.post("/tokenize", body)) == ("engine", 3)
    assert (await running.chat(**body)).headers.get("x-gateway-token-source") != "local"


async def test_a_relayed_response_is_an_estimate(gateway, engine):
    """The engine makes its own chat of it."""
    engine.routes["/v1/responses/input_tokens"] = lambda exchange: exchange.reply({}, 404)
    running = await gateway(one_backend(engine.url, "openai", model={"tokenizer": str(family("qwen3"))}))
    for path in ("/v1/responses", "/v1/responses/input_tokens"):
        assert counted(await running.post(path, {"model": "m", "input": "Hi"}))[0] == "estimate"


async def test_a_chat_template_setting_means_that_the_engine_runs_with_jinja(tmp_path):
    tokenizer = load_tokenizer(str(family("deepseek-v4")), "{{ messages[0].content }}!")
    assert tokenizer.render(chat_query(HI)) == "Hi!"


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("gpt-oss", "openai_harmony", "harmony"), ("smollm2", "mistral_common", "mistral")],
)
async def test_without_an_extra_the_engine_counts_and_one_line_names_it(
    gateway, engine, tmp_path, monkeypatch, caplog, name, module, extra
):
    folder = copy_of(name, tmp_path)
    for file in ("tekken.json", "params.json") if extra == "mistral" else ():
        (tmp_path / name / file).write_text("{}")
    monkeypatch.setitem(sys.modules, module, None)
    running = await gateway(one_backend(engine.url, "vllm", model={"tokenizer": folder}))
    assert counted(await running.post("/tokenize", HI)) == ("engine", 3)
    assert counted(await running.chat())[0] == "estimate"
    assert caplog.text.count(f"token-gateway[{extra}]") == 1


def test_a_model_with_only_mistrals_file_needs_the_extra(tmp_path, monkeypatch):
    (tmp_path / "tekken.json").write_text("{}")
    with pytest.raises(SetupError, match="cannot be loaded"):
        load_tokenizer(str(tmp_path))
    monkeypatch.setitem(sys.modules, "mistral_common", None)
    with pytest.raises(SetupError, match=r"token-gateway\[mistral\]"):
        load_tokenizer(str(tmp_path))


def test_vllm_uses_mistrals_format_only_beside_mistrals_weights(tmp_path):
    write_byte_fallback(tmp_path, chat_template="Jinja")
    shutil.copyfile(family("mistral-nemo") / "tekken.json", tmp_path / "tekken.json")
    assert load_tokenizer(str(tmp_path)).render(chat_query(HI)) == "Jinja"
    assert load_tokenizer(str(tmp_path), style=SGLANG).render(chat_query(HI)) == "<s>[INST]Hi[/INST]"
    (tmp_path / "params.json").write_text("{}")
    assert load_tokenizer(str(tmp_path)).render(chat_query(HI)) == "<s>[INST]Hi[/INST]"


@pytest.mark.parametrize("name", ["mistral-nemo", "mistral-7b"])
def test_mistrals_vocabularies_decode_stream_and_give_offsets(name):
    tokenizer, text = load_tokenizer(str(family(name))), "Grüß 你好 🙂 [INST]\n x"
    offsets = tokenizer.offsets(text, add_special_tokens=True)
    assert tokenizer.detokenize(offsets.tokens, skip_special_tokens=True) == text
    stream = tokenizer.detokenize_stream()
    assert "".join(stream.push([token]) for token in offsets.tokens) + stream.finish() == text
    spans = list(zip(offsets.pairs[::2], offsets.pairs[1::2], strict=True))
    assert (len(spans), spans[0], spans[-1]) == (len(offsets.tokens), (0, 0), (len(text) - 2, len(text)))


async def test_vllm_is_asked_for_past_reasoning_under_the_name_that_it_reads(gateway, engine):
    await (await gateway(one_backend(engine.url, "vllm"))).post("/tokenize", AGENT)
    assert engine.requests[-1].json["messages"][1]["reasoning"] == "I should call the tool."


@pytest.mark.parametrize(
    ("type", "tokenizer", "expected"),
    [("vllm", True, ("local", 2)), ("openai", True, ("estimate", 3)), ("vllm", False, ("estimate", 3))],
)
async def test_a_count_is_truncated_only_where_that_is_certain(gateway, engine, type, tokenizer, expected):
    running = await gateway(
        one_backend(engine.url, type, model={"tokenizer": str(hub_folder()) if tokenizer else None})
    )
    assert counted(await running.post("/tokenize", {**HI, "truncate_prompt_tokens": 99}))[0] != "estimate"
    assert counted(await running.post("/tokenize", {**HI, "truncate_prompt_tokens": 2})) == expected


async def test_what_vllms_tokenize_route_fails_on_is_asked_in_another_way(gateway, engine):
    """The messages are those of vLLM 0.35.0."""

    def tokenize(exchange):
        if "response_format" in exchange.json:
            return exchange.reply(
                {"error": {"message": "You must use one kind of structured outputs constraint"}}, 400
            )
        if "tools" in exchange.json:
            return exchange.reply({"error": {"message": "cannot pickle 'ValidatorIterator' object"}}, 400)
        return exchange.reply({"count": 1, "tokens": [1]})

    engine.routes["/tokenize"] = tokenize
    engine.routes["/v1/chat/completions/render"] = lambda exchange: exchange.reply({"token_ids": [1, 2]})
    running = await gateway(one_backend(engine.url, "vllm"))
    assert counted(await running.post("/tokenize", NAMED["chat/json_schema"]["body"])) == ("engine", 1)
    assert counted(await running.post("/tokenize", AGENT)) == ("engine", 2)


@pytest.mark.parametrize(("reported", "later"), [(31, "local"), (12, "estimate")])
async def test_a_backend_that_renders_in_its_own_way_has_to_earn_trust(gateway, backend, reported, later):
    ollama = await backend(
        lambda exchange: exchange.reply({**response(content="Hello"), "prompt_eval_count": reported})
    )
    running = await gateway(one_backend(ollama.url, "ollama", model={"tokenizer": str(hub_folder())}))
    assert [counted(await running.chat(**HI)) for _ in range(4)] == [("estimate", 31)] * 3 + [(later, 31)]


@pytest.mark.parametrize(
    ("name", "style"),
    [
        *(
            (name, VLLM)
            for name in (
                "gpt-oss",
                "deepseek-v3.2",
                "deepseek-v4",
                "deepseek-v4.1",
                "pixtral-tekken",
                "gemma3",
            )
        ),
        ("deepseek-v3.2", SGLANG),
        ("mistral-nemo", SGLANG),
    ],
    ids=lambda value: getattr(value, "engine", value),
)
def test_damaged_requests_are_counted_or_refused_and_never_crash(name, style):
    tokenizer, chance, outcomes = load_tokenizer(str(family(name)), style=style), random.Random(1), set()
    bodies = list(generated.requests().values())
    for _ in range(1500):
        body = chance.choice(bodies)
        field = chance.choice([name for name in body if isinstance(body[name], list | dict)])
        value = (
            [damage(item, chance) for item in body[field]]
            if field in ("messages", "tools")
            else {name: damage(item, chance) for name, item in body[field].items()}
        )
        try:
            outcomes.add(tokenizer.count(chat_query({**body, field: value})).origin)
        except GatewayError as error:
            outcomes.add(error.status)
    assert outcomes == {"local", "estimate", 400}


@pytest.mark.parametrize("name", ["mistral-nemo", "mistral-7b"])
def test_counting_a_mistral_chat_decodes_nothing(name, monkeypatch):
    tokenizer = load_tokenizer(str(family(name)))
    text_tokenizer, decoded = tokenizer.vocabulary.library.instruct_tokenizer.tokenizer, []
    monkeypatch.setattr(text_tokenizer, "decode", lambda tokens, **options: decoded.append(tokens))
    tokens = tokenizer.tokenize(chat_query(HI)).tokens
    assert decoded == []
    assert tokenizer.detokenize(tokens, skip_special_tokens=True).strip() == "Hi"
