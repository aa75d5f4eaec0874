"""The span content that all JSON endpoints share: the model, usage, and both bodies with their redaction."""

from collections.abc import Iterable
from typing import Any

from gateway.endpoints.span_content.json_access import MAX_VALUES, Json, as_object, as_text, decode, to_json
from gateway.endpoints.span_content.streams import read_events
from gateway.telemetry.record import Record
from gateway.telemetry.redaction import REDACTED, Hide, Redaction
from gateway.telemetry.span_content import TRUNCATED, Attributes, SpanContent

IMAGE_TYPES = ("image_url", "image", "input_image", "computer_screenshot")
_TOOL_FIELDS = frozenset({"tools", "functions"})


class JsonContent(SpanContent):
    """Whatever a flag hides is hidden in every attribute that would hold it, the raw bodies included."""

    # Any of these flags hides the prompt, or the answer.
    prompt_flags = Hide.INPUTS | Hide.INPUT_TEXT
    answer_flags = Hide.OUTPUTS | Hide.OUTPUT_TEXT
    # Top-level fields. They cover several APIs, so that a request sent to the wrong route is masked too.
    prompt_fields = frozenset(
        {"messages", "system", "instructions", "input", "prompt", "tokens"}
        | {"suffix", "prediction", "documents", "prompt_embeds"}
    )
    answer_fields = frozenset({"choices", "content", "output", "output_text", "data", "prompt", "text"})
    echo_fields = frozenset(
        {"tokens", "token_strs", "token_ids", "prompt_text", "prompt_token_ids", "prompt_logprobs"}
    )
    """Where an answer may repeat the prompt."""
    non_parameters: tuple[str, ...] = ()
    """Request fields that have attributes of their own."""

    def hides_prompt(self, hide: Redaction) -> bool:
        return hide.any(self.prompt_flags)

    def hides_answer(self, hide: Redaction, request: Json) -> bool:
        return hide.any(self.answer_flags) or (bool(request.get("echo")) and self.hides_prompt(hide))

    def assemble(self, events: Iterable[Json]) -> Json:
        """The answer that a stream's events add up to."""
        return {}

    def details(self, request: Json, answer: Json, hide: Redaction) -> Attributes:
        """The attributes that are particular to the API."""
        return ()

    def parameters(self, request: Json, hide: Redaction) -> str | None:
        if hide.any(Hide.LLM_INVOCATION_PARAMETERS) or not request:
            return None
        left_out = self._hidden_in_request(request, hide).union(self.non_parameters)
        return to_json({name: value for name, value in request.items() if name not in left_out})

    def body_attributes(self, received: bytes, sent: bytes, stream: bool, hide: Redaction) -> Attributes:
        request = as_object(decode(received))
        if hide.any(Hide.INPUT_IMAGES):
            request = _without_images(request)
        if stream and sent:
            answer = self.assemble(read_events(sent))
            sent = to_json(answer).encode()
        else:
            answer = as_object(decode(sent))

        user = request.get("user") or as_object(request.get("metadata")).get("user_id")
        yield "user.id", as_text(user) or None
        for side, data, body, hide_all, hidden in (
            ("input", received, request, Hide.INPUTS, self._hidden_in_request(request, hide)),
            ("output", sent, answer, Hide.OUTPUTS, self._hidden_in_answer(request, hide)),
        ):
            if not body and len(data) > MAX_VALUES:
                yield TRUNCATED, True
            # Masking single fields needs a body, and its request, that could be decoded.
            if data and (hide.any(hide_all) or (hide.flags and not (body and request))):
                yield f"{side}.value", REDACTED
            elif data:
                text = to_json(_masked(body, hidden)) if hide.flags else data.decode(errors="replace")
                yield f"{side}.value", text
                yield f"{side}.mime_type", "application/json"
        yield from self.details(request, answer, hide)

    def _hidden_in_request(self, request: Json, hide: Redaction) -> set[str]:
        hidden = set(self.prompt_fields if self.hides_prompt(hide) else ())
        if hide.any(Hide.INPUTS | Hide.LLM_TOOLS):
            hidden |= _TOOL_FIELDS
        if hide.any(Hide.LLM_INVOCATION_PARAMETERS):
            hidden |= request.keys() - self.prompt_fields - _TOOL_FIELDS - {"model"}
        return hidden

    def _hidden_in_answer(self, request: Json, hide: Redaction) -> set[str]:
        hidden = self._hidden_in_request(request, hide)  # An answer can repeat its request's fields.
        if self.hides_prompt(hide):
            hidden |= self.echo_fields | {"error"}
        if self.hides_answer(hide, request):
            hidden |= self.answer_fields | {"error"}
        return hidden


def request_model(record: Record) -> str | None:
    return record.request_model or record.original_model or record.model


def usage_attributes(record: Record) -> Attributes:
    if usage := record.usage:
        yield "llm.token_count.prompt", usage.input
        yield "llm.token_count.completion", usage.output
        yield "llm.token_count.total", None if usage.input is usage.output is None else usage.total
        yield "llm.token_count.prompt_details.cache_read", usage.cached_input
        yield "llm.token_count.prompt_details.cache_write", usage.cache_write
        yield "llm.token_count.completion_details.reasoning", usage.reasoning


def _masked(body: Json, hidden: set[str]) -> Json:
    return {name: REDACTED if name in hidden and value is not None else value for name, value in body.items()}


def _without_images(value: Any) -> Any:
    if type(value) is dict:
        if value.get("type") in IMAGE_TYPES:
            return {"type": REDACTED}
        return {name: _without_images(item) for name, item in value.items()}
    return [_without_images(item) for item in value] if type(value) is list else value
