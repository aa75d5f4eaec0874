"""gpt-oss on vLLM, which uses the Harmony format and no template.

The Harmony library writes the opening, with its tools as TypeScript. The other messages are written here,
because vLLM departs from the library in a call's header, and because the library encodes ten times slower.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import openai_harmony as harmony

from gateway.core.errors import SetupError, invalid_request
from gateway.core.tokens import ChatQuery, Encoded, Segment
from gateway.tokenization import budget
from gateway.tokenization.chat import request, sandbox, vllm
from gateway.tokenization.chat.escaping import BREAK, Escaper
from gateway.tokenization.chat.request import Json, NotReproducedError, RenderedChat, Renderer
from gateway.tokenization.huggingface import HuggingFaceVocabulary
from gateway.tokenization.segments import SegmentCache
from gateway.tokenization.vocabulary import IdArray, check_unicode

_MAX_CACHED_TOKENS = 2**21
_QUICK_OPENING_BYTES = 2**14
_MAX_OPENING_BYTES = 2**19
"""The library's regex engine runs out of stack on a word of a million characters."""
_RUNS = (re.compile(r'(?:\\.|[^ "\\])++'), re.compile(r"(?:\s|\\[nrtfu])++"))
"""In JSON: characters with no space between them, and white space."""
_MAX_RUN = 8000
_INSTRUCTING_ROLES = ("system", "developer")


class HarmonyRenderer(Renderer):
    def __init__(self, vocabulary: HuggingFaceVocabulary) -> None:
        try:
            self._library = harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)
        except harmony.HarmonyError:
            raise SetupError(
                "openai-harmony could not download its vocabulary. Install oss-harmony instead."
            ) from None
        sample = "<|start|>user<|message|>Hello<|end|>"
        if self._library.encode(sample, allowed_special="all") != vocabulary.encode(sample).ids:
            raise SetupError("Its tokenizer.json is not Harmony's.")
        self._escaper = Escaper(vocabulary)
        self._openings = SegmentCache(_MAX_CACHED_TOKENS)

    def render(self, query: ChatQuery) -> RenderedChat:
        request.require_messages(query)
        request.require_generation_prompt_off(query)
        messages, instructions = query.messages, None
        if messages[0]["role"] in _INSTRUCTING_ROLES:
            messages, instructions = messages[1:], _joined(messages[0])
        calls = (call for message in messages for call in request.tool_calls_of(message))
        names = {str(call.get("id")): request.function_of(call, "messages")["name"] for call in calls}
        # The reasoning that led to an earlier final answer is left out.
        answered = max((index for index, message in enumerate(messages) if _is_answer(message)), default=-1)
        texts = [
            text
            for index, message in enumerate(messages)
            for text in self._message(message, names, index > answered)
        ]
        parts = self._escaper.parts("".join([*texts, "<|start|>assistant"]))
        opening = Segment(self._opening(instructions, query))
        return RenderedChat([opening, *parts], takes_special_tokens=False, may_be_truncated=False)

    def _message(self, message: Json, names: dict[str, str], keeps_reasoning: bool) -> Iterator[str]:
        role, escape = message["role"], self._escaper.escape
        if role == "user":
            yield _entry("user", BREAK.join(map(escape, _texts(message))))
        elif role in _INSTRUCTING_ROLES:
            if (text := _joined(message)) is not None:
                yield _entry("developer", f"# Instructions\n\n{escape(text)}")
        elif role == "tool":
            name = escape(names.get(str(message.get("tool_call_id")), ""))
            header = f"functions.{name}<|channel|>commentary to=assistant"
            yield _entry(header, escape(_joined(message) or ""))
        elif role == "assistant":
            yield from self._assistant(message, keeps_reasoning)
        else:
            raise NotReproducedError

    def _assistant(self, message: Json, keeps_reasoning: bool) -> Iterator[str]:
        escape, calls = self._escaper.escape, request.tool_calls_of(message)
        if calls and (text := _joined(message)):
            yield _entry("assistant<|channel|>commentary", escape(text))
        if keeps_reasoning and (reasoning := vllm.reasoning_of(message)):
            yield _entry("assistant<|channel|>analysis", escape(request.as_text(reasoning, "reasoning")))
        for call in calls:
            function = call["function"]
            arguments = request.as_text(function.get("arguments"), "arguments")
            header = f"assistant to=functions.{escape(function['name'])}<|channel|>commentary json"
            yield _entry(header, escape(arguments), "<|call|>")
        if _is_answer(message):
            yield _entry("assistant<|channel|>final", BREAK.join(map(escape, _texts(message))))

    def _opening(self, instructions: str | None, query: ChatQuery) -> Encoded:
        """The system and developer messages. Agents repeat theirs in every request, so they are cached."""
        if (effort := query.extra.get("reasoning_effort") or "medium") not in ("low", "medium", "high"):
            message = "For this model, reasoning_effort must be low, medium or high."
            raise invalid_request(message, "reasoning_effort")
        functions = [vllm.shape_tool(tool)["function"] for tool in query.tools or ()]
        today = sandbox.strftime_now("%Y-%m-%d")
        inputs = (instructions and check_unicode(instructions), functions, effort, today)
        encoded = msgspec.json.encode([inputs, query.extra.get("cache_salt")])
        key = hash(encoded)
        if (ids := self._openings.get(key)) is None:
            if len(encoded) > _MAX_OPENING_BYTES:
                raise NotReproducedError
            if len(encoded) > _QUICK_OPENING_BYTES:
                budget.leave_event_loop()
            if _has_long_runs(encoded.decode()):
                raise NotReproducedError
            ids = IdArray("I", self._render_opening(*inputs))
            self._openings.put(key, ids)
        return ids

    def _render_opening(
        self, instructions: str | None, functions: list[Json], effort: Any, date: str
    ) -> list[int]:
        system = harmony.SystemContent(reasoning_effort=effort.capitalize(), conversation_start_date=date)
        messages = [harmony.Message.from_role_and_content(harmony.Role.SYSTEM, system)]
        if instructions or functions:
            developer = harmony.DeveloperContent(instructions=instructions)
            if functions:
                tools = [
                    harmony.ToolDescription.new(each["name"], each["description"] or "", each["parameters"])
                    for each in functions
                ]
                developer = developer.with_function_tools(tools)
            messages.append(harmony.Message.from_role_and_content(harmony.Role.DEVELOPER, developer))
        try:
            return list(self._library.render_conversation(harmony.Conversation.from_messages(messages)))
        except (harmony.HarmonyError, ValueError, RecursionError) as error:
            raise request.refused_by("Harmony", str(error), "tools") from None


def _has_long_runs(text: str) -> bool:
    """The library's time grows with the square of a run's length, and no other thread runs meanwhile."""
    return sum(len(run) ** 2 for pattern in _RUNS for run in pattern.findall(text)) > _MAX_RUN**2


def _entry(header: str, text: str, end: str = "<|end|>") -> str:
    return f"<|start|>{header}<|message|>{text}{end}"


def _is_answer(message: Json) -> bool:
    return message["role"] == "assistant" and not message.get("tool_calls") and bool(_texts(message)[0])


def _texts(message: Json) -> list[str]:
    content = message.get("content") or ""
    if isinstance(content, str):
        return [content]
    return [request.as_text(part.get("text", ""), "text") for part in content]


def _joined(message: Json) -> str | None:
    content = message.get("content")
    if content is None or (isinstance(content, list) and not any("text" in part for part in content)):
        return None
    return "".join(_texts(message))
