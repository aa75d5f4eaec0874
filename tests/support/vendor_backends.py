"""Fakes of the compatible vendors, which refuse what the vendor's SDK does not list, in the vendor's words.

The fields are those of groq 1.7.0, mistralai 3.14.0, cerebras-cloud-sdk 2.0.0 and fireworks-ai 1.2.49.
The other vendors ignore unknown fields. The wordings are from public error reports.
"""

from collections.abc import Callable
from dataclasses import dataclass

from mistral_common.exceptions import MistralCommonException
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import MistralRequestValidatorV3, ValidationMode

_COMMON = "model messages stream max_tokens temperature top_p stop tools tool_choice response_format"
_COMMON += " reasoning_effort frequency_penalty presence_penalty logprobs"
_IN_MESSAGES = "role content tool_calls tool_call_id name"
_OF_OPENAI = "max_completion_tokens parallel_tool_calls seed user service_tier"


def _error(message):
    return 400, {"error": {"message": message, "type": "invalid_request_error"}}


def _as_groq(paths):
    *place, name = paths[0]
    if not place:
        return _error(f"property '{name}' is unsupported")
    where = f"'messages.{place[1]}'"
    return _error(
        f"{where} : for 'role:assistant' the following must be satisfied"
        f"[({where} : property '{name}' is unsupported)]"
    )


def _as_mistral(paths):
    detail = [
        {
            "type": "extra_forbidden",
            "loc": ["body", *path],
            "msg": "Extra inputs are not permitted",
            "input": "x",
        }
        for path in paths
    ]
    return 422, {"object": "error", "message": {"detail": detail}, "type": "invalid_request_error"}


def _as_cerebras(paths):
    path = ".".join(map(str, paths[0]))
    return 400, {"message": f"{path}: property '{path}' is unsupported", "code": "wrong_api_format"}


def _as_fireworks(paths):
    path = "{}[{}].{}".format(*paths[0]) if len(paths[0]) > 1 else paths[0][0]
    return _error(f"Extra inputs are not permitted, field: '{path}'")


def _mistrals_rules(body):
    """By Mistral's own validator."""
    if any(message["role"] == "developer" for message in body["messages"]):
        return "Input tag 'developer' found using 'role' does not match any of the expected tags"
    request = ChatCompletionRequest.from_openai(body["messages"], body.get("tools"), model="m")
    try:
        MistralRequestValidatorV3(ValidationMode.serving).validate_request(request)
    except MistralCommonException as refusal:
        return str(refusal)
    return None


def _needing_reasoning(wording):
    def check(body):
        for index, message in enumerate(body["messages"]):
            if message["role"] == "developer":
                return (
                    f"messages[{index}].role: unknown variant `developer`, expected one of `system`, `user`"
                )
            if message.get("tool_calls") and not message.get("reasoning_content"):
                return wording.format(index)
        return None

    return check


@dataclass
class Vendor:
    fields: str | None = None
    """Beyond the common ones. None if it ignores unknown fields."""
    in_messages: str = ""
    refuse: Callable = _as_groq
    rules: Callable = lambda body: None

    def refusal(self, body):
        if self.fields is not None:
            known, in_messages = (
                f"{_COMMON} {self.fields}".split(),
                f"{_IN_MESSAGES} {self.in_messages}".split(),
            )
            paths = [[name] for name in body if name not in known]
            for index, message in enumerate(body["messages"]):
                paths += [["messages", index, name] for name in message if name not in in_messages]
            if paths:
                return self.refuse(paths)
        return (message := self.rules(body)) and _error(message)


VENDORS = {
    # Groq's SDK lacks `stream_options`, which its API takes.
    "groq": Vendor(f"{_OF_OPENAI} store metadata stream_options", "reasoning"),
    "mistral": Vendor(
        "random_seed top_k parallel_tool_calls prompt_cache_key", "prefix", _as_mistral, _mistrals_rules
    ),
    "deepseek": Vendor(
        rules=_needing_reasoning(
            "Missing `reasoning_content` field in the assistant message at message index {}"
        )
    ),
    "xai": Vendor(),
    "openrouter": Vendor(),
    "together": Vendor(),
    "fireworks": Vendor(f"{_OF_OPENAI} stream_options top_k thinking", "reasoning_content", _as_fireworks),
    "cerebras": Vendor(f"{_OF_OPENAI} stream_options prompt_cache_key", "reasoning", _as_cerebras),
    "moonshot": Vendor(
        rules=_needing_reasoning(
            "thinking is enabled but reasoning_content is missing in assistant tool call message at index {}"
        )
    ),
}


def strict(vendor, handler):
    """It has only chat completions."""

    async def handle(exchange):
        if not exchange.path.endswith("/chat/completions"):
            await exchange.reply({"error": {"message": f"Unknown request URL: POST {exchange.path}"}}, 404)
        elif refusal := vendor.refusal(exchange.json):
            await exchange.reply(refusal[1], refusal[0])
        else:
            await handler(exchange)

    return handle
