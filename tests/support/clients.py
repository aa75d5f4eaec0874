"""A conversation in each client API, held as an application would with the official SDK."""

import json
from dataclasses import dataclass

SYSTEM = "Be brief."
_TOOL = {"name": "get_weather", "description": "The weather in a city"}
_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@dataclass
class Turn:
    text: str
    calls: list
    """Each as its id, name and arguments."""
    finish: str
    """`stop`, `length` or `tool_calls`."""
    usage: dict
    reasoning: str


class _Conversation:
    def __init__(self, gateway, question, *, stream, tools=False, max_tokens=2000):
        self.gateway, self.stream, self.tools, self.max_tokens = gateway, stream, tools, max_tokens
        self.history = [{"role": "user", "content": question}]
        self.streamed = ""
        """The last turn's text deltas, kept even if the stream failed."""


class ChatConversation(_Conversation):
    """It echoes only the standard fields of an answer."""

    async def turn(self):
        completions = self.gateway.openai().chat.completions
        messages = [{"role": "system", "content": SYSTEM}, *self.history]
        request = {"model": "m", "messages": messages, "max_completion_tokens": self.max_tokens}
        if self.tools:
            request["tools"] = [{"type": "function", "function": _TOOL | {"parameters": _SCHEMA}}]
        answer = await (
            self._streamed(completions, request) if self.stream else completions.create(**request)
        )
        choice, usage = answer.choices[0], answer.usage
        calls = [
            (call.id, call.function.name, call.function.arguments) for call in choice.message.tool_calls or []
        ]
        echoed = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls]
        self.history.append({"role": "assistant", "content": choice.message.content, "tool_calls": echoed})
        assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
        cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
        reasoning = usage.completion_tokens_details and usage.completion_tokens_details.reasoning_tokens
        used = _usage(usage.prompt_tokens, usage.completion_tokens, cached, reasoning)
        thoughts = getattr(choice.message, "reasoning_content", "")
        return Turn(choice.message.content, _parsed(calls), choice.finish_reason, used, thoughts)

    async def _streamed(self, completions, request):
        self.streamed = ""
        async with completions.stream(**request, stream_options={"include_usage": True}) as stream:
            async for event in stream:
                self.streamed += event.delta if event.type == "content.delta" else ""
            return stream.current_completion_snapshot

    def add_results(self, results):
        self.history += [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]


class MessagesConversation(_Conversation):
    async def turn(self):
        messages = self.gateway.anthropic().messages
        request = {"model": "m", "system": SYSTEM, "messages": self.history, "max_tokens": self.max_tokens}
        if self.tools:
            request["tools"] = [_TOOL | {"input_schema": _SCHEMA}]
            request["thinking"] = {"type": "enabled", "budget_tokens": 1024}
        answer = await (self._streamed(messages, request) if self.stream else messages.create(**request))
        self.history.append({"role": "assistant", "content": answer.content})
        text = "".join(block.text for block in answer.content if block.type == "text")
        calls = [(block.id, block.name, block.input) for block in answer.content if block.type == "tool_use"]
        finish = {"end_turn": "stop", "max_tokens": "length", "tool_use": "tool_calls"}[answer.stop_reason]
        usage, cached = answer.usage, answer.usage.cache_read_input_tokens or 0
        prompt = usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0)
        reasoning = usage.output_tokens_details and usage.output_tokens_details.thinking_tokens
        thoughts = "".join(block.thinking for block in answer.content if block.type == "thinking")
        return Turn(text, calls, finish, _usage(prompt, usage.output_tokens, cached, reasoning), thoughts)

    async def _streamed(self, messages, request):
        self.streamed = ""
        async with messages.stream(**request) as stream:
            async for text in stream.text_stream:
                self.streamed += text
            return await stream.get_final_message()

    def add_results(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results]
        self.history.append({"role": "user", "content": blocks})


class ResponseFailed(Exception):
    """The SDK hands a failure in a Responses stream to the application as an event."""

    def __init__(self, error):
        super().__init__(error.message)
        self.code = error.code


class ResponsesConversation(_Conversation):
    async def turn(self):
        responses = self.gateway.openai().responses
        request = {"model": "m", "instructions": SYSTEM, "input": self.history, "store": False}
        request |= {"max_output_tokens": self.max_tokens, "include": ["reasoning.encrypted_content"]}
        if self.tools:
            request["tools"] = [_TOOL | {"type": "function", "parameters": _SCHEMA, "strict": False}]
        answer = await (self._streamed(responses, request) if self.stream else responses.create(**request))
        self.history += answer.output
        calls = [
            (item.call_id, item.name, item.arguments)
            for item in answer.output
            if item.type == "function_call"
        ]
        finish = {"completed": "tool_calls" if calls else "stop", "incomplete": "length"}[answer.status]
        usage = answer.usage
        cached, reasoning = (
            usage.input_tokens_details.cached_tokens,
            usage.output_tokens_details.reasoning_tokens,
        )
        used = _usage(usage.input_tokens, usage.output_tokens, cached, reasoning)
        thoughts = "".join(part.text for item in answer.output for part in getattr(item, "summary", []))
        return Turn(answer.output_text, _parsed(calls), finish, used, thoughts)

    async def _streamed(self, responses, request):
        self.streamed = ""
        async with responses.stream(**request) as stream:
            async for event in stream:
                self.streamed += event.delta if event.type == "response.output_text.delta" else ""
                if event.type in ("error", "response.failed"):
                    raise ResponseFailed(event if event.type == "error" else event.response.error)
        return event.response

    def add_results(self, results):
        self.history += [
            {"type": "function_call_output", "call_id": id, "output": text} for id, text in results
        ]


def _parsed(calls):
    return [(id, name, json.loads(arguments)) for id, name, arguments in calls]


def _usage(input, output, cached, reasoning):
    details = {"cached": cached, "reasoning": reasoning}
    return {"input": input, "output": output} | {name: count for name, count in details.items() if count}


CONVERSATIONS = {
    "chat": ChatConversation,
    "messages": MessagesConversation,
    "responses": ResponsesConversation,
}
