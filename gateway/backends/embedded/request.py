"""An OpenAI chat or completion body, as the prompt and options that the engine takes."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from gateway.backends.embedded.engine import Sampling
from gateway.backends.embedded.model import CONTEXT_WINDOW
from gateway.core.errors import GatewayError, context_length_exceeded, invalid_request, unsupported
from gateway.core.tokens import PromptQuery
from gateway.protocols.fields import Fields
from gateway.protocols.openai.queries import chat_query
from gateway.tokenization.base import TextTokenizer
from gateway.wire.json_object import JsonObject

T = TypeVar("T")

_COMPLETION_MAX_TOKENS = 16
"""OpenAI's default, which chats do not have."""
_GREEDY_BELOW = 1e-4
_VOCABULARY_SIZE = 49152
_Positive = Annotated[int, Meta(ge=1)]
_Stop = Annotated[str, Meta(max_length=1024)]
_TEXT_PARTS = ("text", "refusal", "input_text", "output_text")

_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "n": (1,),
    "best_of": (1,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "prompt_logprobs": (),
    "logit_bias": ({},),
    "presence_penalty": (0,),
    "frequency_penalty": (0,),
    "response_format": ({"type": "text"},),
    "structured_outputs": (),
    "modalities": (["text"],),
    "audio": (),
    "web_search_options": (),
    "echo": (False,),
    "suffix": ("",),
    "chat_template": (),
    "min_p": (0,),
    "min_tokens": (0,),
    "ignore_eos": (False,),
    "stop_token_ids": ([],),
}
"""Fields that would change the answer, each with the values besides null that have no effect."""


class GenerationRequest(Struct):
    is_chat: bool
    stream: bool
    prompt: list[int]
    sampling: Sampling
    stop: list[str]
    skip_special_tokens: bool


def read_request(body: JsonObject, is_chat: bool, tokenizer: TextTokenizer) -> GenerationRequest:
    _refuse_unsupported(body)
    prompt = _chat_prompt(body, tokenizer) if is_chat else _completion_prompt(body, tokenizer)
    if len(prompt) >= CONTEXT_WINDOW:
        raise context_length_exceeded(len(prompt), CONTEXT_WINDOW)
    default = CONTEXT_WINDOW if is_chat else _COMPLETION_MAX_TOKENS
    wanted = _field(body, "max_completion_tokens", _Positive, 0) if is_chat else 0
    wanted = wanted or _field(body, "max_tokens", _Positive, default)
    stop: str | list[str] = _field(body, "stop", _Stop | Annotated[list[_Stop], Meta(max_length=64)], [])
    return GenerationRequest(
        is_chat=is_chat,
        stream=body.get("stream") is True,
        prompt=prompt,
        sampling=_sampling(body, min(wanted, CONTEXT_WINDOW - len(prompt))),
        stop=[stop] if isinstance(stop, str) else stop,
        skip_special_tokens=Fields(body).flag("skip_special_tokens") is not False,
    )


def _field(body: JsonObject, name: str, kind: Any, default: T) -> T:
    if (given := body.get(name)) is None:
        return default
    try:
        value: T = msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise invalid_request(f"{name} is not valid: {error}.", name) from None
    return value


def _refuse_unsupported(body: JsonObject) -> None:
    for name, harmless in _UNSUPPORTED.items():
        if (value := body.get(name)) is None:
            continue
        # The types matter for `logprobs`, where 0 has an effect although it equals false.
        if not any(value == it and isinstance(value, bool) == isinstance(it, bool) for it in harmless):
            raise unsupported(f"The embedded model does not support {name}.", name)


def _sampling(body: JsonObject, max_tokens: int) -> Sampling:
    temperature = _field(body, "temperature", Annotated[float, Meta(ge=0, le=2)], 1.0)
    top_p = _field(body, "top_p", Annotated[float, Meta(ge=0, le=1)], 1.0)
    top_k = _field(body, "top_k", Annotated[int, Meta(ge=-1)], 0)
    penalty = _field(body, "repetition_penalty", Annotated[float, Meta(ge=0.01, le=100)], 1.0)
    seed: int | None = _field(body, "seed", int, None)
    if min(temperature, top_p) < _GREEDY_BELOW:
        temperature, top_p, top_k = 1.0, 1.0, 1
    if top_k == 1:
        seed = None
    if not 0 < top_k < _VOCABULARY_SIZE:
        top_k = 0
    return Sampling(max_tokens, temperature, top_p, top_k, penalty, seed)


def _chat_prompt(body: JsonObject, tokenizer: TextTokenizer) -> list[int]:
    query = chat_query(body)
    for number, message in enumerate(query.messages):
        content = message.get("content")
        for part in content if isinstance(content, list) else ():
            if isinstance(part, dict) and part.get("type", "text") not in _TEXT_PARTS:
                problem = "The embedded model reads only text: no images, audio or files."
                raise unsupported(problem, f"messages[{number}].content")
    tokens = tokenizer.tokenize(query).tokens
    if not tokens:
        raise unsupported("The embedded model needs messages that are text.", "messages")
    return tokens


def _completion_prompt(body: JsonObject, tokenizer: TextTokenizer) -> list[int]:
    prompt = body.get("prompt")
    if isinstance(prompt, list) and prompt and all(isinstance(item, str | list) for item in prompt):
        if len(prompt) > 1:
            raise unsupported("The embedded model takes one prompt per request.", "prompt")
        [prompt] = prompt
    if isinstance(prompt, str):
        query = PromptQuery(prompt=prompt, add_special_tokens=Fields(body).flag("add_special_tokens"))
        prompt = tokenizer.tokenize(query).tokens
    if not isinstance(prompt, list) or not prompt:
        raise _bad_prompt()
    if not all(type(token) is int and 0 <= token < _VOCABULARY_SIZE for token in prompt):
        raise _bad_prompt()
    return prompt


def _bad_prompt() -> GatewayError:
    message = f"prompt must be text, or a list of token ids below {_VOCABULARY_SIZE}, and cannot be empty."
    return invalid_request(message, "prompt")
