"""One answer: the engine's ids become text, and the body that an OpenAI server would send."""

import asyncio
import logging
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import msgspec

from gateway.backends.embedded import model
from gateway.backends.embedded.engine import Engine
from gateway.backends.embedded.request import GenerationRequest
from gateway.core.errors import bad_backend_response
from gateway.core.usage import Usage
from gateway.protocols.openai.answer_writer import write_envelope
from gateway.protocols.openai.relay import DONE
from gateway.protocols.openai.usage import write_usage
from gateway.protocols.values import Json, new_id
from gateway.tokenization.base import TextTokenizer
from gateway.wire.http import HttpResponse, Timeouts
from gateway.wire.sse import sse

log = logging.getLogger(__name__)


class Generation:
    """Produces `response`.

    Generating goes on while the response is paused, so that a slow client does not hold one of the
    engine's few slots. The text waits here, and the context window bounds it.
    """

    def __init__(
        self, engine: Engine, tokenizer: TextTokenizer, request: GenerationRequest, timeouts: Timeouts
    ) -> None:
        self._request = request
        self._loop = asyncio.get_running_loop()
        self._detokenizer = tokenizer.detokenize_stream(
            request.prompt, request.skip_special_tokens, request.stop
        )
        self._envelope = _envelope(request)
        self._generated = 0
        self._unsent = ""
        self._sent_role = self._paused = self._aborted = False
        content_type = "text/event-stream" if request.stream else "application/json"
        self.response = HttpResponse(200, {"content-type": content_type}, self, timeouts, time.monotonic())
        self._job = engine.submit(request.prompt, request.sampling, self._on_token)
        self._job.add_done_callback(self._on_done)

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._loop.call_soon(self._add, "")

    def abort(self) -> None:
        self._aborted = True
        self._job.cancel()

    # On the engine's threads

    def _on_token(self, token: int) -> bool:
        self._generated += 1
        if text := self._detokenizer.push([token]):
            self._to_loop(self._add, text)
        return self._aborted or self._detokenizer.stopped

    def _on_done(self, job: Future[None]) -> None:
        if not self._aborted:
            self._to_loop(self._end, job.exception())

    def _to_loop(self, callback: Any, argument: object) -> None:
        try:
            self._loop.call_soon_threadsafe(callback, argument)
        except RuntimeError:  # The loop has closed.
            self._aborted = True

    # On the event loop

    def _add(self, text: str) -> None:
        self._unsent += text
        if self._request.stream and not self._paused:
            self._send_text()

    def _send_text(self) -> None:
        text, self._unsent = self._unsent, ""
        if text:
            self._send_chunk({"content": text}, None)

    def _send_chunk(self, delta: dict[str, str], finish_reason: str | None) -> None:
        if not self._sent_role:
            self._sent_role, delta = True, {"role": "assistant", "content": "", **delta}
        content = {"delta": delta} if self._request.is_chat else {"text": delta.get("content", "")}
        self.response.feed(sse({**self._envelope, "choices": [_choice(content, finish_reason)]}))

    def _end(self, error: BaseException | None) -> None:
        if error is not None:
            log.error("The embedded model failed.", exc_info=error)
            self.response.finish(bad_backend_response("the embedded model failed"))
            return
        self._unsent += self._detokenizer.finish()
        reason = "stop" if self._detokenizer.stopped else "length"
        usage = write_usage(Usage(len(self._request.prompt), self._generated))
        if self._request.stream:
            self._send_text()
            self._send_chunk({}, reason)
            self.response.feed(sse({**self._envelope, "choices": [], "usage": usage}) + DONE)
        else:
            message = {"role": "assistant", "content": self._unsent}
            content = {"message": message} if self._request.is_chat else {"text": self._unsent}
            answer = {**self._envelope, "choices": [_choice(content, reason)], "usage": usage}
            self.response.feed(msgspec.json.encode(answer))
        self.response.finish()


def _envelope(request: GenerationRequest) -> Json:
    if not request.is_chat:
        return write_envelope("text_completion", new_id("cmpl-"), model.NAME)
    kind = "chat.completion.chunk" if request.stream else "chat.completion"
    return write_envelope(kind, new_id("chatcmpl-"), model.NAME)


def _choice(content: Mapping[str, object], finish_reason: str | None) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}
