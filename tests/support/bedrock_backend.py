"""A fake of Bedrock. What passes either way is checked by botocore's service model."""

import base64
import functools
import json
import re
import struct
import zlib
from urllib.parse import unquote

import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.validate import validate_parameters

from tests.support import anthropic_backend
from tests.support.anthropic_backend import CALLS, FINAL_TEXT, PREAMBLE, SIGNATURE, THOUGHT, is_answered

EVENT_STREAM = "application/vnd.amazon.eventstream"
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
USAGE = {
    "inputTokens": 10,
    "cacheReadInputTokens": 25,
    "cacheWriteInputTokens": 5,
    "outputTokens": 30,
    "totalTokens": 70,
}
REASONING = {"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": SIGNATURE}}}
_METRICS = {"latencyMs": 1}


@functools.cache
def _service():
    return botocore.session.get_session().get_service_model("bedrock-runtime")


def check_shape(value, name):
    shape = _service().shape_for(name)
    validate_parameters(value, shape)
    _check_constraints(value, shape)


def _check_constraints(value, shape):
    """botocore leaves enums, patterns and maximums to the server."""
    rules = shape.metadata
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, item in value.items():
            _check_constraints(item, shape.members[name])
    elif shape.type_name == "list":
        for item in value:
            _check_constraints(item, shape.member)
    elif shape.type_name == "blob":
        base64.b64decode(value, validate=True)
    assert value in rules.get("enum", [value]), f"{shape.name}: {value!r}"
    assert "pattern" not in rules or re.fullmatch(rules["pattern"], value), f"{shape.name}: {value!r}"
    if "max" in rules:
        assert (value if isinstance(value, (int, float)) else len(value)) <= rules["max"], shape.name


def check_turns(body):
    """The rules that the service model cannot state."""
    role, unanswered, names = "assistant", set(), []
    for turn in body["messages"]:
        assert turn["role"] != role and turn["content"], "turns must alternate, and have content"
        role, blocks = turn["role"], turn["content"]
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        assert {result["toolUseId"] for result in results} == unanswered, "results must match calls"
        assert all(result["content"] for result in results), "a result is empty"
        unanswered = {block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block}
        assert "toolConfig" in body or not unanswered, "toolConfig must be defined when using toolUse"
        assert all(block.get("text", "x").strip() for block in blocks), "the text field is blank"
        kinds = {kind for block in blocks for kind in block}
        assert "text" in kinds or "document" not in kinds, "a text block must be included with documents"
        names += [*unanswered, *(block["document"]["name"] for block in blocks if "document" in block)]
    assert len(names) == len(set(names)), "ids and document names must be unique"


def expected_signature(exchange, access_key, secret_key, region):
    """The Authorization header that botocore computes for the request as it arrived."""
    signed = re.search(r"SignedHeaders=([^,]+)", exchange.headers["authorization"])[1].split(";")
    assert {"host", *(name.lower() for name in exchange.headers if name.lower().startswith("x-amz"))} <= {
        *signed
    }
    url = f"http://{exchange.headers['host']}{exchange.target}"
    request = AWSRequest(
        exchange.method, url, {name: exchange.headers[name] for name in signed}, exchange.body
    )
    request.context["timestamp"] = exchange.headers["x-amz-date"]
    auth = SigV4Auth(Credentials(access_key, secret_key), "bedrock", region)
    signature = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    scope, names = auth.scope(request), ";".join(signed)
    return f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders={names}, Signature={signature}"


def frame(headers, payload, raw_headers=b""):
    for name, value in headers.items():
        raw_headers += (
            struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        )
    message = struct.pack(">II", 16 + len(raw_headers) + len(payload), len(raw_headers))
    message += struct.pack(">I", zlib.crc32(message)) + raw_headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def event(name, **fields):
    check_shape({name: fields}, "ResponseStream" if name == "chunk" else "ConverseStreamOutput")
    headers = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    return frame(headers, json.dumps(fields | {"p": "abcd"}, ensure_ascii=False).encode())


def exception(name, message, **fields):
    headers = {":exception-type": name, ":content-type": "application/json", ":message-type": "exception"}
    return frame(headers, json.dumps({"message": message, **fields}).encode())


def response(blocks, stop="end_turn", **fields):
    message = {"role": "assistant", "content": blocks}
    whole = {
        "output": {"message": message},
        "stopReason": stop,
        "usage": USAGE,
        "metrics": _METRICS,
        **fields,
    }
    check_shape(whole, "ConverseResponse")
    return whole


def events(whole):
    stream = [event("messageStart", role="assistant")]
    for index, block in enumerate(whole["output"]["message"]["content"]):
        if call := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            stream.append(event("contentBlockStart", contentBlockIndex=index, start=start))
        stream += [
            event("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in _deltas(block)
        ]
        stream.append(event("contentBlockStop", contentBlockIndex=index))
    stop = {name: whole[name] for name in ("stopReason", "additionalModelResponseFields") if name in whole}
    return [*stream, event("messageStop", **stop), event("metadata", usage=whole["usage"], metrics=_METRICS)]


def _deltas(block):
    def pieces(text):
        return [text[at : at + 7] for at in range(0, len(text), 7)]

    if "text" in block:
        return [{"text": piece} for piece in pieces(block["text"])]
    if call := block.get("toolUse"):
        text = json.dumps(call["input"], ensure_ascii=False, separators=(",", ":")) if call["input"] else ""
        return [{"toolUse": {"input": piece}} for piece in ["", *pieces(text)]]
    if shown := block["reasoningContent"].get("reasoningText"):
        thoughts = [{"reasoningContent": {"text": piece}} for piece in pieces(shown["text"])]
        return [*thoughts, {"reasoningContent": {"signature": shown["signature"]}}]
    return [block]


def chunks(anthropic_events):
    """Anthropic's SSE events as Bedrock's invoke stream carries them."""
    data = [item.partition(b"data: ")[2].strip() for item in anthropic_events]
    return [event("chunk", bytes=base64.b64encode(item).decode()) for item in data]


def tool_loop_answer(body):
    last = body["messages"][-1]
    if ("toolResult" in last["content"][0] and is_answered(last)) or "toolConfig" not in body:
        return response([{"text": FINAL_TEXT}])
    calls = [{"toolUse": {"toolUseId": c["id"], "name": c["name"], "input": c["input"]}} for c in CALLS]
    return response([REASONING, {"text": PREAMBLE}, *calls], "tool_use")


def fails(status, name, message):
    headers = {"x-amzn-ErrorType": f"{name}:http://internal.amazon.com/coral/", "x-amzn-RequestId": "aws-1"}
    return lambda exchange: exchange.reply({"message": message}, status, headers)


def bedrock(answer=tool_loop_answer):
    """A handler for Converse, Claude's invoke calls and counting. `answer` is Converse's."""

    async def handler(exchange):
        _, _, model, action = exchange.path.split("/")
        body = exchange.json
        try:
            _check(action, unquote(model), body)
        except Exception as refusal:
            await fails(400, "ValidationException", repr(refusal))(exchange)
            return
        if action == "count-tokens":
            await exchange.reply({"inputTokens": anthropic_backend.PROMPT_TOKENS})
        elif action == "invoke":
            await exchange.reply(anthropic_backend.tool_loop_answer(body))
        elif action == "invoke-with-response-stream":
            stream = chunks(anthropic_backend.events(anthropic_backend.tool_loop_answer(body)))
            await exchange.stream(stream, EVENT_STREAM)
        else:
            whole = answer(body) if callable(answer) else answer
            await (
                exchange.reply(whole)
                if action == "converse"
                else exchange.stream(events(whole), EVENT_STREAM)
            )

    return handler


def _check(action, model, body):
    if action in ("invoke", "invoke-with-response-stream"):
        _check_claude(body)
    elif action == "count-tokens":
        check_shape({"modelId": model, **body}, "CountTokensRequest")
        assert not model.startswith("us."), "a profile cannot count"
        if invoked := body["input"].get("invokeModel"):
            _check_claude(json.loads(base64.b64decode(invoked["body"])))
        else:
            check_turns(body["input"]["converse"])
    else:
        shape = {"converse": "ConverseRequest", "converse-stream": "ConverseStreamRequest"}[action]
        check_shape({"modelId": model, **body}, shape)
        check_turns(body)


def _check_claude(body):
    assert (
        body["anthropic_version"] in ("bedrock-2023-05-31", "2026-10-21")
        and not {"model", "stream"} & body.keys()
    )
    own = {name: value for name, value in body.items() if not name.startswith("anthropic_")}
    anthropic_backend.check_request(own | {"model": "claude"}, beta="anthropic_beta" in body)
