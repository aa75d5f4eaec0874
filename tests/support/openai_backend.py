"""Answers in OpenAI's format, for fake backends."""

from tests.support.backend import sse

HI = [{"role": "user", "content": "Hi"}]
DONE = sse("[DONE]")


def usage(prompt=9, completion=2):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def completion(text="Hello there", used=None):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return _envelope("chat.completion", [choice]) | {"usage": used or usage()}


def chunk(finish=None, **delta):
    return sse(_envelope("chat.completion.chunk", [{"index": 0, "delta": delta, "finish_reason": finish}]))


def usage_chunk(used=None):
    return sse(_envelope("chat.completion.chunk", []) | {"usage": used or usage()})


def chunks(pieces=("Hello", " there"), used=None):
    content = [chunk(content=piece) for piece in pieces]
    return [chunk(role="assistant", content=""), *content, chunk("stop"), usage_chunk(used), DONE]


def says(text="Hello there", used=None):
    """A handler that answers a chat, plain or streamed as it is asked."""

    async def handler(exchange):
        if exchange.json.get("stream"):
            await exchange.stream(chunks([text[:5], text[5:]], used))
        else:
            await exchange.reply(completion(text, used))

    return handler


def stalls_after(text, closed):
    """A handler that streams `text` and no more. It sets the event `closed` when the gateway hangs up."""

    async def handler(exchange):
        await exchange.start()
        await exchange.send(chunk(content=text))
        await exchange.until_closed()
        closed.set()

    return handler


def fails(status, message="It broke", headers=None):
    return lambda exchange: exchange.reply({"error": {"message": message}}, status, headers)


def _envelope(kind, choices):
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": "served-model", "choices": choices}
