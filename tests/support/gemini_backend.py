"""A fake of Gemini, on AI Studio or Vertex AI. What passes either way is checked by google-genai's types."""

import base64
import json
import warnings

from google.genai import types

from tests.support.anthropic_backend import CALLS, FINAL_TEXT, PREAMBLE, THOUGHT, is_answered

MODEL = "gemini-served"
SIGNATURE = base64.b64encode(b"\xfb\xff sealed by Gemini").decode()
NOT_SIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
USAGE = {
    "promptTokenCount": 40,
    "cachedContentTokenCount": 25,
    "candidatesTokenCount": 18,
    "thoughtsTokenCount": 12,
    "totalTokenCount": 70,
}
_TYPES = {
    "contents": types.Content,
    "systemInstruction": types.Content,
    "tools": types.Tool,
    "toolConfig": types.ToolConfig,
    "generationConfig": types.GenerationConfig,
}


def check_type(value, shape):
    """The SDK refuses unknown fields, and only warns of an unknown enum value."""
    with warnings.catch_warnings(action="error"):
        return shape.model_validate_json(json.dumps(value))


def check_request(body):
    for name, value in body.items():
        for item in value if name in ("contents", "tools") else [value]:
            check_type(item, _TYPES[name])
    assert body["contents"], "contents is not specified"
    unanswered, answered, role = [], [], None
    for content in body["contents"]:
        assert content["role"] in ("user", "model")
        assert content["role"] != role or answered, "turns must alternate, except after results"
        role, parts = content["role"], content["parts"]
        assert parts and all(part.get("text") != "" or "thoughtSignature" in part for part in parts)
        answered = [part["functionResponse"] for part in parts if "functionResponse" in part]
        assert [(item["name"], item.get("id")) for item in answered] == unanswered, "results must match calls"
        assert len(answered) in (0, len(parts)), "Requests ending with a model turn are not supported."
        calls = [part for part in parts if "functionCall" in part]
        unanswered = [(part["functionCall"]["name"], part["functionCall"].get("id")) for part in calls]
        assert not calls or "thoughtSignature" in calls[0], "Function call is missing a thought_signature"
        assert {part.get("thoughtSignature") for part in parts} <= {None, SIGNATURE, NOT_SIGNED}


def response(parts, finish="STOP", usage=USAGE):
    candidate = {"content": {"role": "model", "parts": parts}} | ({"finishReason": finish} if finish else {})
    whole = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": MODEL, "responseId": "r1"}
    check_type(whole, types.GenerateContentResponse)
    return whole


def event(value):
    return f"data: {json.dumps(value, ensure_ascii=False)}\r\n\r\n".encode()


def events(whole):
    """Text comes in pieces and calls whole. Early usage has no counts, and the finish reason comes alone."""
    if "candidates" not in whole:
        return [event(whole)]
    candidate, pieces = whole["candidates"][0], []
    for part in candidate["content"]["parts"]:
        if "text" in part and "thoughtSignature" not in part:
            pieces += [part | {"text": part["text"][at : at + 7]} for at in range(0, len(part["text"]), 7)]
        else:
            pieces.append(part)
    early = [event(response([piece], None, {"trafficType": "ON_DEMAND"})) for piece in pieces]
    return [*early, event(whole | {"candidates": [candidate | {"content": {"parts": [{"text": ""}]}}]})]


def error(code, status, message, *details):
    return {"error": {"code": code, "message": message, "status": status, "details": list(details)}}


def tool_loop_answer(body):
    last = body["contents"][-1]
    if ("functionResponse" in last["parts"][0] and is_answered(last)) or "tools" not in body:
        return response([{"text": FINAL_TEXT}])
    calls = [{"functionCall": {"name": call["name"], "args": call["input"]}} for call in CALLS]
    calls[0]["thoughtSignature"] = SIGNATURE
    return response([{"text": THOUGHT, "thought": True}, {"text": PREAMBLE}, *calls])


def gemini(answer=tool_loop_answer):
    """A handler that refuses what `check_request` does. `answer` is a response, or a function of the body."""

    async def handler(exchange):
        body, method = exchange.json, exchange.target.rpartition(":")[2]
        try:
            if method == "countTokens" and "/projects/" in exchange.path:
                assert "toolConfig" not in body
            elif method == "countTokens":
                body = body["generateContentRequest"]
                assert body.pop("model").startswith("models/")
            check_request(body)
        except (AssertionError, ValueError, KeyError, Warning) as refusal:
            await exchange.reply(error(400, "INVALID_ARGUMENT", repr(refusal)), 400)
            return
        whole = answer(body) if callable(answer) else answer
        if method == "countTokens":
            await exchange.reply({"totalTokens": USAGE["promptTokenCount"]})
        elif method == "streamGenerateContent?alt=sse":
            await exchange.stream(events(whole))
        else:
            assert method == "generateContent"
            await exchange.reply(whole)

    return handler
