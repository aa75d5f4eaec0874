"""The events of one streamed output item: `added`, its deltas, and `done` with the complete item."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from gateway.core.chat import Signature
from gateway.protocols.buffers import TextBuffer
from gateway.protocols.responses.answer_writer import new_call_item_id, text_part, write_call, write_message
from gateway.protocols.responses.events import EventSequence
from gateway.protocols.responses.reasoning import new_reasoning_id, summary_part, write_reasoning
from gateway.protocols.responses.tools import ClientTool
from gateway.protocols.values import Json, new_id, parse_object


@dataclass(slots=True)
class Slot:
    """An item's index in the output, the stream's event numbering, and the item's text so far."""

    index: int
    events: EventSequence
    buffer: TextBuffer


class StreamedItem(ABC):
    def __init__(self, slot: Slot, id: str) -> None:
        self._slot = slot
        self._id = id
        self.final: Json | None = None

    def open(self) -> bytes:
        return self._item_event("response.output_item.added", self._write("", "in_progress"))

    def add(self, piece: str) -> bytes:
        self._slot.buffer.add(piece)
        return self._delta_events(piece)

    def close(self, status: str) -> bytes:
        text = self._slot.buffer.text()
        self.final = self._write(text, status)
        return self._done_events(text, self.final) + self._item_event("response.output_item.done", self.final)

    def is_complete(self) -> bool:
        """Whether it can be closed when the next item begins."""
        return True

    def _item_event(self, kind: str, item: Json) -> bytes:
        return self._slot.events.event(kind, {"output_index": self._slot.index, "item": item})

    def _event(self, kind: str, **fields: Any) -> bytes:
        fields["item_id"], fields["output_index"] = self._id, self._slot.index
        return self._slot.events.event(kind, fields)

    @abstractmethod
    def _write(self, text: str, status: str) -> Json: ...

    @abstractmethod
    def _delta_events(self, piece: str) -> bytes: ...

    @abstractmethod
    def _done_events(self, text: str, item: Json) -> bytes: ...


class StreamedMessage(StreamedItem):
    def __init__(self, slot: Slot) -> None:
        super().__init__(slot, new_id("msg_"))

    def open(self) -> bytes:
        added = super().open()
        return added + self._event("response.content_part.added", content_index=0, part=text_part(""))

    def _write(self, text: str, status: str) -> Json:
        return write_message(self._id, text, status)

    def _delta_events(self, piece: str) -> bytes:
        return self._event("response.output_text.delta", content_index=0, delta=piece, logprobs=())

    def _done_events(self, text: str, item: Json) -> bytes:
        done = self._event("response.output_text.done", content_index=0, text=text, logprobs=())
        return done + self._event("response.content_part.done", content_index=0, part=text_part(text))


class StreamedReasoning(StreamedItem):
    def __init__(self, slot: Slot) -> None:
        super().__init__(slot, new_reasoning_id())
        self.signature: Signature | None = None
        self.redacted = False
        self._has_text = False

    def _write(self, text: str, status: str) -> Json:
        return write_reasoning(self._id, text, self.signature, self.redacted)

    def _delta_events(self, piece: str) -> bytes:
        # The summary opens with the first text, because a signature may come without any.
        added = b"" if self._has_text else self._summary_event("part.added", part=summary_part(""))
        self._has_text = True
        return added + self._summary_event("text.delta", delta=piece)

    def _done_events(self, text: str, item: Json) -> bytes:
        if not text:
            return b""
        done = self._summary_event("text.done", text=text)
        return done + self._summary_event("part.done", part=summary_part(text))

    def _summary_event(self, kind: str, **fields: Any) -> bytes:
        return self._event(f"response.reasoning_summary_{kind}", summary_index=0, **fields)


class StreamedCall(StreamedItem):
    """Only a function's arguments stream as deltas. Other tools' input is sent once it is complete."""

    def __init__(self, slot: Slot, call_id: str, tool: ClientTool) -> None:
        super().__init__(slot, new_call_item_id(tool))
        self._call_id = call_id
        self._tool = tool

    def is_complete(self) -> bool:
        return parse_object(self._slot.buffer.text()) is not None

    def _write(self, text: str, status: str) -> Json:
        return write_call(self._id, self._call_id, self._tool, text, status)

    def _delta_events(self, piece: str) -> bytes:
        if self._tool.kind != "function":
            return b""
        return self._event("response.function_call_arguments.delta", delta=piece)

    def _done_events(self, text: str, item: Json) -> bytes:
        if self._tool.kind == "custom":
            delta = self._event("response.custom_tool_call_input.delta", delta=item["input"])
            return delta + self._event("response.custom_tool_call_input.done", input=item["input"])
        if self._tool.kind != "function":
            return b""
        name, arguments = item["name"], item["arguments"]
        unsent = self._delta_events(arguments) if arguments != text else b""
        return unsent + self._event("response.function_call_arguments.done", name=name, arguments=arguments)
