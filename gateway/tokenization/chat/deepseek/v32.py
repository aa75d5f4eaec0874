"""DeepSeek V3.2. A user's message opens the next answer, and a group of tool results resumes the last one."""

from collections.abc import Iterator

from gateway.core.tokens import ChatQuery
from gateway.tokenization.chat import request, sglang, vllm
from gateway.tokenization.chat.deepseek.dsml import (
    ASSISTANT,
    BOS,
    END_THINK,
    EOS,
    THINK,
    USER,
    Dsml,
    functions_of,
)
from gateway.tokenization.chat.request import Json, NotReproducedError, RenderedChat, Renderer

_DSML = Dsml("v32_tools", "｜DSML｜", "function_calls")


class V32Renderer(Renderer):
    def render(self, query: ChatQuery) -> RenderedChat:
        options = vllm.template_options(query)
        messages = [vllm.shape_message(message, as_parts=False) for message in query.messages]
        if options["tools"]:
            messages.insert(0, {"role": "system", "content": "", "tools": options["tools"]})
        thinks = bool(options.get("thinking") or options.get("enable_thinking"))
        texts = [BOS, *_render(messages, thinks, bool(query.continue_final_message))]
        if messages[-1]["role"] == "assistant" and options["add_generation_prompt"]:
            texts.append(ASSISTANT + (THINK if thinks else END_THINK))
        elif texts[-1].startswith(ASSISTANT) and not options["add_generation_prompt"]:
            texts.pop()
        return RenderedChat(["".join(texts)])


class SglangV32Renderer(Renderer):
    def render(self, query: ChatQuery) -> RenderedChat:
        request.require_messages(query)
        messages = [sglang.shape_message(message, as_parts=False) for message in query.messages]
        prefill = sglang.take_final_answer(messages, query)
        if not messages or messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": ""})
        if tools := sglang.shape_tools(query, all_if_named=True):
            messages[0]["tools"] = tools
        text = "".join([BOS, *_render(messages, bool(sglang.template_options(query).get("thinking")), False)])
        return RenderedChat([text, prefill], exact=sglang.is_reproduced(query), takes_special_tokens=True)


def _render(messages: list[Json], thinks: bool, continues: bool) -> Iterator[str]:
    asked = max((at for at, each in enumerate(messages) if each["role"] in ("user", "developer")), default=-1)
    calls = results = 0
    for index, message in enumerate(messages):
        role, content = message["role"], message["content"]
        # Only the answer to the last question has reasoning.
        has_reasoning = thinks and index >= asked
        opening = THINK if has_reasoning else END_THINK
        if role == "system":
            yield content + _DSML.tools(_tools_of(message))
        elif role == "user":
            yield from (USER + content, ASSISTANT + opening)
        elif role == "developer":
            yield f"{USER}{_DSML.tools(_tools_of(message))}\n\n# The user's message is: {content}"
            yield ASSISTANT + opening
        elif role == "assistant":
            calls, results = len(message.get("tool_calls", ())), 0
            yield _answer(message, has_reasoning, is_open=continues and index == len(messages) - 1)
        elif role == "tool":
            results += 1
            yield ("\n\n<function_results>" if results == 1 else "") + f"\n<result>{content}</result>"
            if results == calls:
                yield f"\n</function_results>\n\n{opening}"
        else:
            raise NotReproducedError


def _answer(message: Json, has_reasoning: bool, is_open: bool) -> str:
    text = str(message["content"]) + _DSML.tool_calls(functions_of(message.get("tool_calls")))
    if has_reasoning:
        reasoning = request.as_text(message.get("reasoning_content", ""), "reasoning")
        text = reasoning + (END_THINK if text or not is_open else "") + text
    return text if is_open else text + EOS


def _tools_of(message: Json) -> list[Json]:
    return [request.function_of(tool, "tools") for tool in request.as_list(message.get("tools"), "tools")]
