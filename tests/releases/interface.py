"""What a checkout offers its users, observed from outside and written as one fact to a line.

Facts are worded so that an addition only adds lines. A later checkout is therefore compatible with a release
when it still has every line of that release.
"""

import json
import re
import tempfile
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from prometheus_client.parser import text_string_to_metric_families

from tests.support.backend import FakeBackend, free_port
from tests.support.gateway import eventually
from tests.support.openai_backend import HI, chunks, completion, usage
from tests.support.tokenizers import hub_folder

PARTS = ("settings", "commands", "library", "routes", "metrics", "grpc")


async def observe(checkout):
    """The sorted facts of each of `PARTS`."""
    facts = {"settings": _settings(checkout), "commands": _commands(checkout), "library": _library(checkout)}
    engine = await FakeBackend(_engine).start()
    address = f"127.0.0.1:{free_port()}"
    try:
        async with checkout.serve(_config(engine.url, address)) as gateway:
            facts["routes"] = [fact async for fact in _routes(gateway)]
            facts["grpc"] = [fact async for fact in _grpc(checkout, address)]
            facts["metrics"] = [fact async for fact in _metrics(gateway)]
    finally:
        await engine.stop()
    return {part: sorted(set(facts[part])) for part in PARTS}


def _settings(checkout):
    schema = json.loads(checkout.gateway("schema"))

    def resolve(node):
        return schema["$defs"][node["$ref"].rpartition("/")[2]] | node if "$ref" in node else node

    def walk(node, path):
        node = resolve(node)
        for branch in (each for word in ("anyOf", "oneOf", "allOf") for each in node.get(word, [])):
            yield from walk(branch, path)
        if "then" in node:
            yield from walk(node["then"], path)
        yield from (f"{path} can be {json.dumps(choice)}" for choice in _choices(node))
        kinds = node.get("type", [])
        yield from (f"{path} takes {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds))
        if isinstance(node.get("default"), str | int | float):
            yield f"{path} defaults to {json.dumps(node['default'])}"
        for word, step in (("items", "[]"), ("additionalProperties", ".*")):
            if isinstance(node.get(word), dict):
                yield from walk(node[word], path + step)
        # A backend's settings depend on its type, and types may be regrouped.
        fields = node.get("properties", {})
        types = _choices(fields.get("type", {}))
        for parent in [f"{path}({each})" for each in types] or [path]:
            for name, field in fields.items():
                if name not in node.get("required", []):
                    yield f"{parent}.{name} is optional"
                yield f"{parent}.{name} exists"
                if name != "type":
                    yield from walk(field, f"{parent}.{name}")

    return [fact.removeprefix(".") for fact in walk(schema, "") if fact.startswith(".")]


def _choices(node):
    own = node.get("enum", [node["const"]] if "const" in node else [])
    return own + [choice for branch in node.get("anyOf", []) for choice in branch.get("enum", [])]


def _commands(checkout, *words):
    text, name = checkout.gateway(*words, "--help", env={"COLUMNS": "200"}), " ".join(["gateway", *words])
    yield name
    for flag, value in re.findall(r"^  (?:-\w, )?(--[\w-]+)( [A-Z{])?", text, re.MULTILINE):
        yield f"{name} {flag}{' VALUE' * bool(value)}"
    for command in re.findall(r"^    (\w[\w-]*)  ", text, re.MULTILINE):
        yield from _commands(checkout, *words, command)


def _library(checkout):
    program = Path(__file__).with_name("signatures.py").read_text()
    return checkout.python("-c", program, hub_folder()).splitlines()


def _config(engine_url, grpc_address):
    model = {"tokenizer": str(hub_folder()), "context_window": 1000, "clamp_max_tokens": True}
    limits = {"requests_per_minute": 1000, "tokens_per_minute": 10**6, "concurrent": 10}
    return {
        "server": {"grpc": grpc_address},
        "backends": {"b": {"type": "vllm", "url": engine_url}},
        "models": {"m": {"targets": ["b"], "price": {"input": 1, "output": 2}, **model}},
        "keys": {
            "ops": {"key": "ops-secret", "admin": True, "limits": limits},
            "slow": {"key": "slow-secret", "limits": {"requests_per_minute": 1}},
        },
    }


async def _engine(exchange):
    used, headers = usage(31), {"x-request-id": "engine-1"}  # SmolLM2 makes 31 tokens of `HI`.
    if exchange.path == "/v1/embeddings":
        data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
        await exchange.reply({"object": "list", "model": "m", "data": data, "usage": usage(1, 0)})
    elif exchange.path == "/v1/completions":
        choices = [{"index": 0, "text": "Hello", "finish_reason": "stop"}]
        await exchange.reply(completion(used=usage(1)) | {"object": "text_completion", "choices": choices})
    elif exchange.path != "/v1/chat/completions":
        await exchange.reply({"detail": "Not Found"}, 404)
    elif exchange.json.get("stream"):
        await exchange.stream(chunks(used=used), headers=headers)
    else:
        await exchange.reply(completion(used=used), headers=headers)


_CHAT, _TEXT = {"model": "m", "messages": HI}, {"model": "m", "prompt": "Hi"}
_INPUT, _IDS = {"model": "m", "input": "Hi"}, {"model": "m", "tokens": [26843]}
_PAGES = "/health /ready /v1/models /v1/models/m /tokenizer_info?model=m /ui /ui/session /ui/status /metrics"
_REQUESTS = [
    # A note on the case, the path, the body of a POST, and the name of the key.
    *(("", path, None, "ops") for path in _PAGES.split()),
    ("", "/v1/chat/completions", _CHAT, "ops"),
    ("streamed", "/v1/chat/completions", _CHAT | {"stream": True}, "ops"),
    ("clamped", "/v1/chat/completions", _CHAT | {"max_tokens": 5000}, "ops"),
    ("", "/v1/completions", _TEXT, "ops"),
    ("", "/v1/embeddings", _INPUT, "ops"),
    ("", "/v1/responses", _INPUT, "ops"),
    ("", "/v1/responses/input_tokens", _INPUT, "ops"),
    ("", "/v1/messages", _CHAT | {"max_tokens": 5}, "ops"),
    ("", "/v1/messages/count_tokens", _CHAT, "ops"),
    ("", "/v1/chat/completions/render", _CHAT, "ops"),
    ("", "/v1/completions/render", _TEXT, "ops"),
    *(("", path, _TEXT, "ops") for path in ("/tokenize", "/v1/tokenize", "/ui/tokens")),
    *(("", path, _IDS, "ops") for path in ("/detokenize", "/v1/detokenize")),
    ("wrong key", "/v1/chat/completions", _CHAT, "wrong"),
    ("wrong key", "/v1/messages", _CHAT, "wrong"),
    ("unknown model", "/v1/chat/completions", _CHAT | {"model": "other"}, "ops"),
    ("malformed", "/v1/chat/completions", b"{", "ops"),
    ("too long", "/v1/completions", _TEXT | {"prompt": "word " * 2000}, "ops"),
    ("wrong method", "/v1/chat/completions", None, "ops"),
    ("no admin", "/metrics", None, "slow"),
    ("within its limit", "/v1/chat/completions", _CHAT, "slow"),
    ("over its limit", "/v1/chat/completions", _CHAT, "slow"),
]
_STEADY_HEADERS = re.compile(r"x-gateway-.*|x-ratelimit-limit-.*|allow")


async def _routes(gateway):
    for note, path, body, key in _REQUESTS:
        method = "GET" if body is None else "POST"
        answer = await gateway.request(method, path, body, key=f"{key}-secret")
        case, kind = f"{method} {path}{note and f' ({note})'}:", answer.headers["content-type"].split(";")[0]
        yield f"{case} status {answer.status}"
        yield f"{case} type {kind}"
        for name, value in ((name.lower(), value) for name, value in answer.headers.items()):
            if _STEADY_HEADERS.fullmatch(name):
                yield f"{case} header {name}: {value}"
            elif name.startswith(("x-", "retry-", "www-")):
                yield f"{case} header {name}"
        # The routes under /ui serve only the page, which ships with them.
        if kind == "application/json" and not path.startswith("/ui"):
            for field in _fields(answer.json):
                yield f"{case} field {field}"
            if answer.status >= 400:
                yield f"{case} error {answer.error.get('code') or answer.error['type']}"


def _fields(value, path=""):
    if isinstance(value, dict):
        for name, item in value.items():
            yield f"{path}.{name}"
            yield from _fields(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]")


async def _metrics(gateway):
    await eventually(lambda: gateway.metric("gateway_requests_total", "ops-secret", status="429"))
    for family in text_string_to_metric_families(
        (await gateway.get("/metrics", key="ops-secret")).body.decode()
    ):
        yield f"{family.name} is a {family.type}"
        for sample in family.samples:
            yield sample.name
            for label, value in sample.labels.items():
                yield f"{sample.name} has {label}={float(value) if label == 'le' else value}"


_CALLS = {
    "InitializeTokenizer": {},
    "Tokenize": {"input": "Hi there"},
    "RenderCompletion": {"prompt": "Hi there"},
    "RenderChatCompletion": {"messages": HI},
}


async def _grpc(checkout, address):
    """The wire format of each message, and what the running service answers."""
    [source] = (checkout.root / "gateway").rglob("tokenizer.proto")
    with tempfile.NamedTemporaryFile() as compiled:
        checkout.python("-m", "grpc_tools.protoc", f"-I{source.parent}", f"-o{compiled.name}", source.name)
        [proto] = descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file
    for message in proto.message_type:
        for field in message.field:
            kind = f"{field.Label.Name(field.label)} {field.type_name or field.Type.Name(field.type)}"
            yield f"{message.name}.{field.name} = {field.number}, {kind}"
    file = descriptor_pool.DescriptorPool().AddSerializedFile(proto.SerializeToString())
    [service] = file.services_by_name.values()
    async with grpc.aio.insecure_channel(address) as channel:
        for method in service.methods:
            path = f"/{service.full_name}/{method.name}"
            yield f"{path} takes {method.input_type.name} and gives {method.output_type.name}"
            if method.name in _CALLS:
                request, response = map(
                    message_factory.GetMessageClass, (method.input_type, method.output_type)
                )
                call = channel.unary_unary(path, request.SerializeToString, response.FromString)
                message = request(model_name="m", **_CALLS[method.name])
                answer = await call(message, metadata=[("authorization", "Bearer ops-secret")], timeout=60)
                for name, value in json_format.MessageToDict(answer).items():
                    yield f"{path} answers {name}" + f" {value}" * (name != "requestId")
