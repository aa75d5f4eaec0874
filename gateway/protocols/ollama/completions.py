"""OpenAI's completions API, on Ollama's `/api/generate` with no template applied."""

import msgspec

from gateway.core.errors import bad_backend_response, invalid_request, unsupported
from gateway.protocols.codec import BackendCodec, Reply
from gateway.protocols.fields import Fields
from gateway.protocols.ollama.answer_reader import Line, read_line
from gateway.protocols.ollama.request_writer import MAX_TOKENS_PATHS, NO_TRUNCATION
from gateway.protocols.openai.answer_writer import write_envelope
from gateway.protocols.openai.errors import error_event
from gateway.protocols.openai.relay import DONE, wants_usage
from gateway.protocols.openai.usage import write_usage
from gateway.protocols.output_size import output_size
from gateway.protocols.payload import Payload
from gateway.protocols.request import Request
from gateway.protocols.stream import StreamCodec
from gateway.protocols.values import Json, new_id, positive_maximum, without_none
from gateway.wire.frames import Frame, LineFramer
from gateway.wire.json_object import JsonObject
from gateway.wire.sse import sse

_DEFAULT_MAX_TOKENS = 16
_NUMBERS = ("temperature", "top_p", "min_p", "presence_penalty", "frequency_penalty")
# Unsupported fields, each with the default values that are accepted.
_REFUSED: Json = {
    "n": (1,),
    "best_of": (1,),
    "echo": (False,),
    "suffix": ("",),
    "logit_bias": ({},),
    "logprobs": (),
    "response_format": ({"type": "text"},),
}


class OllamaCompletions(BackendCodec):
    max_tokens_paths = MAX_TOKENS_PATHS

    def encode(self, request: Request, model: str) -> JsonObject:
        body = request.body
        Fields(body).refuse(_REFUSED)
        fields = {"model": model, "prompt": _prompt(body), "raw": True, "options": _options(body)}
        return JsonObject({**fields, "stream": request.stream, **NO_TRUNCATION})

    def reply(self, payload: Payload, body: bytes) -> Reply:
        line = read_line(body)
        if not line.done:
            raise bad_backend_response("it holds no finished answer")
        model, usage = line.model or payload.model, line.usage()
        answer = {**_envelope(model), "choices": [_choice(line)], "usage": write_usage(usage)}
        return Reply(msgspec.json.encode(answer), model, usage)

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        return _CompletionStream(payload.model, wants_usage(payload.request))


class _CompletionStream(StreamCodec):
    write_error = staticmethod(error_event)

    def __init__(self, model: str, include_usage: bool) -> None:
        super().__init__(LineFramer())
        self.model = model
        self._envelope = _envelope(model)
        self._include_usage = include_usage

    def handle(self, frame: Frame) -> bytes:
        line = read_line(frame.data)
        self.count_output(output_size(line.response))
        output = sse({**self._envelope, "choices": [_choice(line)]})
        if not line.done:
            return output
        self.finished = True
        self.report_usage(line.usage())
        if self._include_usage:
            output += sse({**self._envelope, "choices": [], "usage": write_usage(self.usage)})
        return output + DONE


def _prompt(body: JsonObject) -> str:
    match body.get("prompt"):
        case str(prompt) | [str(prompt)] if prompt:
            return prompt
        case [_, *_] | "":  # To Ollama, an empty prompt means "load the model".
            raise unsupported("Ollama completes one text that is not empty, and no token ids.", "prompt")
    raise invalid_request("prompt must be a string.", "prompt")


def _options(body: JsonObject) -> Json:
    fields = Fields(body)
    return without_none(
        num_predict=positive_maximum(body.get("max_tokens")) or _DEFAULT_MAX_TOKENS,
        stop=fields.text_or_texts("stop") or None,
        **{name: fields.number(name) for name in _NUMBERS},
        **{name: fields.integer(name) for name in ("top_k", "seed")},
    )


def _envelope(model: str) -> Json:
    return write_envelope("text_completion", new_id("cmpl-"), model)


def _choice(line: Line) -> Json:
    finish = line.finish() if line.done else None
    return {"index": 0, "text": line.response, "logprobs": None, "finish_reason": finish}
