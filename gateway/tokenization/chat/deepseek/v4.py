"""DeepSeek V4 and V4.1 on vLLM. A run of users' messages and tool results makes one turn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gateway.core.errors import invalid_request
from gateway.core.tokens import ChatQuery
from gateway.tokenization.chat import request, vllm
from gateway.tokenization.chat.deepseek import dsml
from gateway.tokenization.chat.deepseek.dsml import ASSISTANT, BOS, END_THINK, EOS, SYSTEM, THINK, USER, Dsml
from gateway.tokenization.chat.escaping import Escaper
from gateway.tokenization.chat.request import Json, NotReproducedError, RenderedChat, Renderer
from gateway.tokenization.huggingface import HuggingFaceVocabulary

_V4 = Dsml("v4_tools", "｜DSML｜", "tool_calls")
_V41 = Dsml("v4_tools", "｜DSML｜ ", "calls")
_V41_EFFORTS = {"low": 50, "high": 75, "xhigh": 75, "max": 100}
_V41_TEXT_PARTS = dict.fromkeys(("text", "input_text", "output_text"), "text")
_GROUNDING_TOKENS = {f"<｜{end}{name}｜>" for name in ("ref", "box", "point", "polygon") for end in ("", "/")}
"""V4.1 writes these in its answers, so there they are not escaped."""


@dataclass(slots=True)
class _Turn:
    role: str
    text: str
    reasoning: str = ""
    calls: list[Json] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)
    is_only_results: bool = False


class V4Renderer(Renderer):
    def render(self, query: ChatQuery) -> RenderedChat:
        options = vllm.template_options(query)
        turns = _turns(list(map(_v4_message, query.messages)), dsml.functions_of(options["tools"]))
        thinks = _thinks(options)
        turns, reasons_from = _reasoning(turns, thinks, options, _is_v4_question)
        texts, effort = [BOS], options.get("reasoning_effort")
        if thinks and effort not in ("minimal", "low", "medium"):
            texts.append(dsml.fixed_text("v4_effort_max" if effort == "max" else "v4_effort_high") + "\n")
        for index, turn in enumerate(turns):
            texts.append(_body(turn, _V4, index > reasons_from) + (EOS if turn.role == "assistant" else ""))
            if turn.role != "assistant" and _is_answered_next(turns, index):
                texts.append(ASSISTANT + (THINK if index >= reasons_from else END_THINK))
        return RenderedChat(["".join(texts)])


class V41Renderer(Renderer):
    def __init__(self, vocabulary: HuggingFaceVocabulary) -> None:
        self._escaper = Escaper(vocabulary)

    def render(self, query: ChatQuery) -> RenderedChat:
        options = vllm.template_options(query)
        functions = dsml.functions_of(options["tools"])
        if any("defer_loading" in function for function in functions):
            raise NotReproducedError
        tools = [{name: value for name, value in each.items() if value is not None} for each in functions]
        turns = _turns(list(map(self._message, query.messages)), self._escape_all(tools))
        thinks = _thinks(options)
        turns, reasons_from = _reasoning(turns, thinks, options, _is_v41_question)
        texts = [BOS]
        if thinks:
            texts.append(SYSTEM + _v41_effort(options))
        elif turns[0].role == "system":
            texts.append(SYSTEM)
        for index, turn in enumerate(turns):
            is_last = index == len(turns) - 1
            marker = SYSTEM if turn.role == "system" and index else ""
            texts.append(marker + _body(turn, _V41, index > reasons_from))
            if turn.role == "assistant":
                if not (is_last and query.continue_final_message):
                    texts.append(EOS)
                elif turn.reasoning and not (turn.text or turn.calls):
                    texts[-1] = texts[-1].removesuffix(END_THINK)
                opens_answer = is_last
            else:
                opens_answer = (index > 0 or turn.role != "system") and _is_answered_next(turns, index)
            if opens_answer and (options["add_generation_prompt"] or not is_last):
                texts.append(ASSISTANT + (THINK if index >= reasons_from else END_THINK))
        return RenderedChat(self._escaper.parts("".join(texts)), takes_special_tokens=False)

    def _message(self, given: Json) -> Json:
        """vLLM gives this encoder the client's own messages, not those that it shapes for templates."""
        if given.get("tools") or given.get("response_format"):
            raise NotReproducedError
        content = given.get("content") or ""
        if isinstance(content, list):
            if any(part.get("type") == "tool_reference" for part in content):
                raise NotReproducedError
            content = "\n\n".join(request.text_of(part, _V41_TEXT_PARTS) for part in content)
        kept = _GROUNDING_TOKENS if given["role"] == "assistant" else ()
        message = {**given, "content": self._escaper.escape(content, kept)}
        if given.keys() - {"role", "content"}:
            reasoning = request.as_text(vllm.reasoning_of(given) or "", "reasoning")
            message["reasoning"] = self._escaper.escape(reasoning, kept)
            message["tool_calls"] = list(map(self._call, request.tool_calls_of(given)))
        return message

    def _call(self, call: Json) -> Json:
        function = request.function_of(call, "messages")
        if not isinstance(arguments := vllm.arguments_of(function), dict):
            raise NotReproducedError
        escaped = self._escape_all({"name": function["name"], "arguments": arguments})
        return {"id": call.get("id"), "function": escaped}

    def _escape_all(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._escaper.escape(name): self._escape_all(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self._escape_all, value))
        return self._escaper.escape(value) if isinstance(value, str) else value


def _v4_message(given: Json) -> Json:
    message = vllm.shape_message(given, as_parts=True)
    if message.get("tools"):
        raise NotReproducedError
    if isinstance(parts := message["content"], list):
        message["content"] = "\n\n".join(request.text_of(part, {"text": "text"}) for part in parts)
    return message


def _turns(messages: list[Json], tools: list[Json]) -> list[_Turn]:
    """The tools go to the first system message."""
    turns: list[_Turn] = []
    pending: list[Json] = []
    order: dict[str, int] = {}
    for message in [*messages, None]:
        if message and message.get("task") is not None:
            raise NotReproducedError
        if message and message["role"] in ("user", "tool"):
            pending.append(message)
            continue
        if pending:
            is_only_results = all(each["role"] == "tool" for each in pending)
            text = "\n\n".join(_user_texts(pending, order))
            turns.append(_Turn("user", text, is_only_results=is_only_results))
            pending = []
        if message:
            calls = message.get("tool_calls") or []
            order = {str(call["id"]): position for position, call in enumerate(calls)} or order
            reasoning = request.as_text(message.get("reasoning", ""), "reasoning")
            turns.append(_Turn(message["role"], message["content"], reasoning, dsml.functions_of(calls)))
    if tools:
        if not any(turn.role == "system" for turn in turns):
            turns.insert(0, _Turn("system", ""))
        next(turn for turn in turns if turn.role == "system").tools = tools
    return turns


def _user_texts(messages: list[Json], order: dict[str, int]) -> Iterator[str]:
    """Results are put into the order of their calls."""
    results = [message for message in messages if message["role"] == "tool"]
    in_order = iter(sorted(results, key=lambda result: order.get(str(result.get("tool_call_id")), 0)))
    for message in messages:
        if message["role"] == "user":
            yield message["content"]
        else:
            yield f"<tool_result>{next(in_order)['content']}</tool_result>"


def _thinks(options: Json) -> bool:
    flags = [options[name] for name in ("thinking", "enable_thinking") if name in options]
    return any(flags or [True]) and options.get("reasoning_effort") != "none"


def _reasoning(
    turns: list[_Turn], thinks: bool, options: Json, is_question: Callable[[int, _Turn], bool]
) -> tuple[list[_Turn], int]:
    """The turns that are kept, and the position of the one after which answers show their reasoning."""
    if not thinks:
        return turns, len(turns)
    if any(turn.tools for turn in turns) or not options.get("drop_thinking", True):
        return turns, -1

    def last_question(turns: list[_Turn]) -> int:
        return max((index for index, turn in enumerate(turns) if is_question(index, turn)), default=-1)

    last = last_question(turns)
    turns = [turn for index, turn in enumerate(turns) if index >= last or turn.role != "developer"]
    return turns, last_question(turns)


def _is_v4_question(index: int, turn: _Turn) -> bool:
    return turn.role in ("user", "developer")


def _is_v41_question(index: int, turn: _Turn) -> bool:
    return index > 0 if turn.role == "system" else turn.role != "assistant" and not turn.is_only_results


def _is_answered_next(turns: list[_Turn], index: int) -> bool:
    return index == len(turns) - 1 or turns[index + 1].role == "assistant"


def _body(turn: _Turn, markup: Dsml, shows_reasoning: bool) -> str:
    if turn.role == "system":
        return turn.text + markup.tools(turn.tools)
    if turn.role in ("user", "developer"):
        return USER + turn.text
    if turn.role != "assistant":
        raise NotReproducedError
    return (turn.reasoning + END_THINK if shows_reasoning else "") + turn.text + markup.tool_calls(turn.calls)


def _v41_effort(options: Json) -> str:
    effort = options.get("reasoning_effort", "high")
    level = _V41_EFFORTS.get(effort) if isinstance(effort, str) else effort
    if type(level) is not int or not 1 <= level <= 100:
        message = "For this model, reasoning_effort must be low, high, xhigh, max, or a number from 1 to 100."
        raise invalid_request(message, "reasoning_effort")
    return dsml.fixed_text("v41_effort").format(level=level) + "\n"
