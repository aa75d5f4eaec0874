"""`/tokenize`, `/detokenize` and `/tokenizer_info`."""

from dataclasses import dataclass
from typing import Any

from gateway.core.errors import invalid_request, unsupported
from gateway.core.tokens import PromptQuery, Tokenized
from gateway.counting.counter import Detail, TokenCounter
from gateway.endpoints.base import TokenAnswer, TokenEndpoint
from gateway.endpoints.generation import CHAT
from gateway.endpoints.span_content.tokens import DetokenizeContent
from gateway.protocols.fields import Fields
from gateway.protocols.openai.queries import chat_query
from gateway.protocols.request import Request
from gateway.tokenization.chat.request import require_generation_prompt_off
from gateway.tokenization.ids import check_id_range
from gateway.wire.json_object import JsonObject

MAX_BATCH = 4096


@dataclass(slots=True)
class Texts:
    queries: list[PromptQuery]
    is_batch: bool


class Tokenize(TokenEndpoint[Texts | Request]):
    def parse(self, body: JsonObject) -> Texts | Request:
        if (body.get("prompt") is None) == (body.get("messages") is None):
            raise invalid_request("Send either prompt or messages, and not both.", "prompt")
        return parse_texts(body) if body.get("messages") is None else parse_conversation(body)

    async def answer(self, content: Texts | Request, counter: TokenCounter) -> TokenAnswer:
        if isinstance(content, Request):
            results = [await tokenize_chat(content, counter, "tokenize")]
        else:
            results = await counter.of_prompts([*content.queries], "tokenize")
        is_batch = isinstance(content, Texts) and content.is_batch

        def gathered(field: str) -> Any:
            values = [getattr(result, field) for result in results]
            return None if None in values else values if is_batch else values[0]

        answer = {
            "count": gathered("count"),
            "max_model_len": counter.window or results[0].max_model_len,
            "tokens": gathered("tokens"),
            "token_strs": gathered("token_strs"),
        }
        return TokenAnswer(answer, results)


async def tokenize_chat(request: Request, counter: TokenCounter, detail: Detail) -> Tokenized:
    """The ids of a mere transcript are refused. With media whose ids are unknown, there is only a count."""
    result = await counter.of_chat(request, detail)
    if result.origin != "estimate" or counter.source.only_estimates_chats:
        return result
    if counter.source.lacks_chat_format and result.tokens is not None:
        raise unsupported("This model's tokenizer has no chat template. Set `chat_template`.", "messages")
    if request.body.get("chat_template"):
        raise unsupported("Only an engine runs a request's chat_template, and none did.", "chat_template")
    if result.tokens is None and detail == "render":
        raise unsupported("Only an engine can render this chat, and none did.", "messages")
    return result


def parse_texts(body: JsonObject) -> Texts:
    prompt, fields = body.get("prompt"), Fields(body)
    texts = prompt if isinstance(prompt, list) else [prompt]
    if not texts or not all(type(text) is str for text in texts):
        raise invalid_request("prompt must be a string, or a list of one or more strings.", "prompt")
    _limit_batch(texts, "prompt")
    special, strings = fields.flag("add_special_tokens"), bool(fields.flag("return_token_strs"))
    queries = [
        PromptQuery(prompt=text, add_special_tokens=special, return_token_strs=strings) for text in texts
    ]
    return Texts(queries, isinstance(prompt, list))


def parse_conversation(body: JsonObject) -> Request:
    query = chat_query(body)
    if not query.messages:
        raise invalid_request("messages must have at least one message.", "messages")
    for position, message in enumerate(query.messages):
        if type(message.get("role")) is not str:
            param = f"messages[{position}].role"
            raise invalid_request(f"{param} must be a string.", param)
    require_generation_prompt_off(query)
    return CHAT.parse(body.changed({}, without=("prompt", "stream", "stream_options")))


@dataclass(slots=True)
class Sequences:
    tokens: list[list[int]]
    is_batch: bool
    skip_special_tokens: bool


class Detokenize(TokenEndpoint[Sequences]):
    def parse(self, body: JsonObject) -> Sequences:
        tokens = body.get("tokens")
        is_batch = isinstance(tokens, list) and bool(tokens) and isinstance(tokens[0], list)
        sequences = tokens if is_batch else [tokens]
        check_sequences(sequences, "tokens")
        return Sequences(sequences, is_batch, bool(Fields(body).flag("skip_special_tokens")))

    async def answer(self, content: Sequences, counter: TokenCounter) -> TokenAnswer:
        texts = await counter.detokenize(content.tokens, content.skip_special_tokens)
        text = texts if content.is_batch else texts[0]
        return TokenAnswer({"prompt": text, "text": text}, [])


class TokenizerInfo(TokenEndpoint[None]):
    def parse(self, body: JsonObject) -> None:
        return None

    async def answer(self, content: None, counter: TokenCounter) -> TokenAnswer:
        return TokenAnswer(await counter.info(), [])


def check_sequences(sequences: list[Any], param: str) -> None:
    _limit_batch(sequences, param)
    for sequence in sequences:
        if not isinstance(sequence, list) or not all(type(token) is int for token in sequence):
            raise invalid_request(f"{param} must be a list of integers, or a list of such lists.", param)
        check_id_range(sequence, param)


def _limit_batch(batch: list[Any], param: str) -> None:
    if len(batch) > MAX_BATCH:
        raise invalid_request(f"{param} has {len(batch)} items, and the limit is {MAX_BATCH}.", param)


TOKENIZE = Tokenize("/tokenize")
DETOKENIZE = Detokenize("/detokenize", "detokenize", span_content=DetokenizeContent())
TOKENIZER_INFO = TokenizerInfo("/tokenizer_info")
