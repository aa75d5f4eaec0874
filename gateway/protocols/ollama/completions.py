"""OpenAI's completions API, on Ollama's `/api/generate` with no template applied."""

import time
from secrets import token_hex
from typing import Any

import msgspec

from gateway.core.errors import GatewayError, bad_backend_response, invalid_request, unsupported
from gateway.core.usage import Usage
from gateway.protocols.format import Format, Payload, Reply
from gateway.protocols.ollama.answer import MAX_TOKENS_PATHS, NEVER_CUT, Line, read_line
from gateway.protocols.openai.errors import error_body
from gateway.protocols.openai.relay import DONE, wants_usage
from gateway.protocols.request import Request
from gateway.protocols.stream import StreamCodec
from gateway.protocols.turns import check_max_tokens
from gateway.wire.frames import Frame, LineFramer
from gateway.wire.json_object import JsonObject
from gateway.wire.sse import sse

_USUAL_MAX_TOKENS = 16
_OPTION_TYPES: dict[str, Any] = {
    **dict.fromkeys(("temperature", "top_p", "min_p", "presence_penalty", "frequency_penalty"), float),
    **dict.fromkeys(("top_k", "seed"), int),
    "stop": str | list[str],
}
_HARMLESS_VALUES: dict[str, Any] = {
    "n": 1,
    "best_of": 1,
    "echo": False,
    "suffix": "",
    "logit_bias": {},
    "logprobs": None,
    "response_format": {"type": "text"},
}
"""Fields that Ollama cannot honour, each with the value at which it asks for nothing."""


class OllamaCompletions(Format):
    max_tokens_paths = MAX_TOKENS_PATHS

    def encode(self, request: Request, model: str) -> JsonObject:
        body = request.body
        for name, harmless in _HARMLESS_VALUES.items():
            if body.get(name) not in (None, harmless):
                raise unsupported(f"Ollama cannot honour {name} in a completion.", name)
        fields = {"model": model, "prompt": _prompt(body), "raw": True, "options": _options(body)}
        return JsonObject({**fields, "stream": request.stream, **NEVER_CUT})

    def reply(self, payload: Payload, body: bytes) -> Reply:
        line = read_line(body)
        if not line.done:
            raise bad_backend_response("it holds no finished answer")
        model, usage = line.model or payload.model, line.usage()
        answer = {**_envelope(model), "choices": [_choice(line)], "usage": _write_usage(usage)}
        return Reply(msgspec.json.encode(answer), model, usage)

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        return _CompletionStream(payload.model, wants_usage(payload.request))


class _CompletionStream(StreamCodec):
    def __init__(self, model: str, shows_usage: bool) -> None:
        super().__init__(LineFramer())
        self.model = model
        self._envelope = _envelope(model)
        self._shows_usage = shows_usage

    def handle(self, frame: Frame) -> bytes:
        line = read_line(frame.data)
        if line.response:
            self.count_output(len(line.response))
        output = sse({**self._envelope, "choices": [_choice(line)]})
        if not line.done:
            return output
        self.finished, self.usage = True, line.usage()
        if self._shows_usage:
            output += sse({**self._envelope, "choices": [], "usage": _write_usage(self.usage)})
        return output + DONE

    def write_error(self, error: GatewayError) -> bytes:
        return sse(error_body(error))


def _prompt(body: JsonObject) -> str:
    match body.get("prompt"):
        case str(prompt) | [str(prompt)] if prompt:
            return prompt
        case [_, *_] | "":  # To Ollama, an empty prompt means "load the model".
            raise unsupported("Ollama completes one text that is not empty, and no token ids.", "prompt")
    raise invalid_request("prompt must be a string.", "prompt")


def _options(body: JsonObject) -> dict[str, Any]:
    maximum = body.get("max_tokens")
    check_max_tokens(maximum)
    options = {"num_predict": _USUAL_MAX_TOKENS if maximum is None else maximum}
    for name, kind in _OPTION_TYPES.items():
        if (value := body.get(name)) is not None:
            try:
                msgspec.convert(value, kind)
            except msgspec.ValidationError as error:
                raise invalid_request(f"{name} is not valid: {error}.", name) from None
            options[name] = [value] if isinstance(value, str) else value
    return options


def _envelope(model: str) -> dict[str, Any]:
    return {
        "id": f"cmpl-{token_hex(12)}",
        "object": "text_completion",
        "created": int(time.time()),
        "model": model,
    }


def _choice(line: Line) -> dict[str, Any]:
    finish = line.finish() if line.done else None
    return {"index": 0, "text": line.response, "logprobs": None, "finish_reason": finish}


def _write_usage(usage: Usage) -> dict[str, int]:
    return {
        "prompt_tokens": usage.input or 0,
        "completion_tokens": usage.output or 0,
        "total_tokens": usage.total,
    }
