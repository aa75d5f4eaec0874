"""A Responses client on a backend that speaks another API."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from gateway.core.chat import Answer, Chat, Reasoning, Text, ToolCall
from gateway.protocols.fields import Fields
from gateway.protocols.openai.values import new_id
from gateway.protocols.request import ClientTranslator, Request, StreamWriter
from gateway.protocols.responses.output import (
    final_status,
    finished_response,
    new_call_item_id,
    new_response,
    write_call,
    write_message,
)
from gateway.protocols.responses.reasoning import new_reasoning_id, write_reasoning
from gateway.protocols.responses.request import read_request
from gateway.protocols.responses.tools import Toolbox
from gateway.protocols.responses.writer import ResponsesWriter
from gateway.protocols.signatures import call_id_with
from gateway.wire.json_object import JsonObject


class ResponsesClient(ClientTranslator):
    def read_request(self, body: JsonObject) -> Chat:
        return read_request(body)

    def write_answer(self, request: Request, answer: Answer) -> dict[str, Any]:
        has_calls = any(isinstance(part, ToolCall) for part in answer.parts)
        toolbox = Toolbox(Fields(request.body if has_calls else {}))
        parts = list(_with_texts_joined(answer))
        # Only the last item can have been cut short.
        output = [_item(part, toolbox, "completed") for part in parts[:-1]]
        output += [_item(part, toolbox, final_status(answer.finish)) for part in parts[-1:]]
        return finished_response(
            new_response(request.body, answer.model), output, answer.finish, answer.usage
        )

    def stream_writer(self, request: Request, prompt_tokens: int | None) -> StreamWriter:
        return ResponsesWriter(request.body)


def _with_texts_joined(answer: Answer) -> Iterator[Text | Reasoning | ToolCall]:
    for kind, parts in groupby(answer.parts, type):
        if kind is not Text:
            yield from parts
        elif text := "".join(part.text for part in parts if isinstance(part, Text)):
            yield Text(text)


def _item(part: Text | Reasoning | ToolCall, toolbox: Toolbox, status: str) -> dict[str, Any]:
    if isinstance(part, Text):
        return write_message(new_id("msg_"), part.text, status)
    if isinstance(part, Reasoning):
        return write_reasoning(new_reasoning_id(), part.text, part.signature, part.redacted)
    tool = toolbox.origin(part.name)
    return write_call(
        new_call_item_id(tool), call_id_with(part.id, part.signature), tool, part.arguments, status
    )
