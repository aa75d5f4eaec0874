"""Requests that no cache has seen, made in microseconds, each with its exact token count.

A message is a serial number and then a random run of sentences from Python's reference manual. The
tokenizer never merges across sentences, and gives each digit a token, so counts simply add up.
"""

import asyncio
import itertools
import json
import random
import re
from bisect import bisect_left
from dataclasses import dataclass
from pydoc_data.topics import topics

from gateway.tokens import LocalTokenizer

MODEL = "bench"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
KB, MB = 2**10, 2**20
CHAT, MESSAGES, RESPONSES, TOKENIZE = "/v1/chat/completions", "/v1/messages", "/v1/responses", "/tokenize"
TICKET = b"Ticket#"
"""Begins every message. By the number after the last one, the backend knows which chat it was sent."""
WORDS = re.findall(r" \w+", topics["objects"])[:256]
"""What the backend answers, after the number."""


@dataclass(slots=True)
class Chat:
    number: int
    messages: list[tuple[bytes, int]]
    """Each as JSON, with its tokens."""
    tokens: int
    path: str = CHAT
    events: int = 0
    """How many words to stream. With 0, the answer comes whole."""
    interval: float = 0
    gate: asyncio.Event | None = None
    """A stream waits for this after its first content."""
    sent: int = 0

    def body(self) -> bytes:
        is_responses = self.path == RESPONSES
        return b'{"model":"%b","stream":%b,"%b":%d,"%b":[%b]}' % (
            MODEL.encode(),
            b"true" if self.events else b"false",
            b"max_output_tokens" if is_responses else b"max_tokens",
            self.events + 256,
            b"input" if is_responses else b"messages",
            b",".join([message for message, _ in self.messages]),
        )

    def answer(self) -> str:
        return f"{self.number}{''.join(itertools.islice(itertools.cycle(WORDS), self.events or 40))}"


class Writer:
    @classmethod
    async def create(cls) -> "Writer":
        tokenizer = LocalTokenizer.load(TOKENIZER)

        async def count(text: str) -> int:
            return (await tokenizer.tokenize(text, add_special_tokens=False)).count

        sentences = _sentences()
        frames = {
            role.encode(): await count(f"<|im_start|>{role}\n{TICKET.decode()}{0:09d}.<|im_end|>\n")
            for role in ("user", "assistant")
        }
        # What the template adds once: its own system prompt, and the start of the answer.
        empty = await tokenizer.tokenize(messages=[{"role": "user", "content": f"{TICKET.decode()}{0:09d}."}])
        return cls(
            sentences, [await count(each) for each in sentences], frames, empty.count - frames[b"user"]
        )

    def __init__(self, sentences: list[str], counts: list[int], frames: dict[bytes, int], preamble: int):
        copies = 10 * MB // len("".join(sentences)) + 2  # So that the longest message is one slice too.
        escaped = [json.dumps(each, ensure_ascii=False)[1:-1].encode() for each in sentences]
        self._text = b"".join(escaped) * copies
        self._offsets = [0, *itertools.accumulate(list(map(len, escaped)) * copies)]
        self._tokens = [0, *itertools.accumulate(counts * copies)]
        self._starts = len(sentences)
        self._frames, self._preamble = frames, preamble
        self._numbers = itertools.count(1)
        self._random = random.Random(0).random

    def chat(self, size: int = KB, message_size: int = KB, **options) -> Chat:
        """A conversation of about `size` bytes, which ends with a short message from the user."""
        number, messages, left = next(self._numbers), [], size
        while left > 2 * KB:
            for role, length in ((b"user", message_size), (b"assistant", KB)):
                messages.append(self._message(role, number, length))
                left -= len(messages[-1][0])
        messages.append(self._message(b"user", number, KB))
        return Chat(number, messages, self._preamble + sum([tokens for _, tokens in messages]), **options)

    def next_turn(self, chat: Chat) -> Chat:
        number = next(self._numbers)
        added = [self._message(role, number, KB) for role in (b"assistant", b"user")]
        return Chat(number, chat.messages + added, chat.tokens + sum(tokens for _, tokens in added))

    def _message(self, role: bytes, number: int, size: int) -> tuple[bytes, int]:
        offsets, first = self._offsets, int(self._random() * self._starts)
        last = bisect_left(offsets, offsets[first] + size - 128, first)  # The frame and the overshoot.
        text = self._text[offsets[first] : offsets[last]]
        message = b'{"role":"%b","content":"%b%09d.%b"}' % (role, TICKET, number, text)
        return message, self._frames[role] + self._tokens[last] - self._tokens[first]


def _sentences() -> list[str]:
    """Each with the space or the blank line before it."""
    found = []
    for paragraph in "\n\n".join(topics.values()).split("\n\n"):
        sentences = re.findall(r"[A-Z][a-z]* [a-z].{20,300}?\.(?= |$)", " ".join(paragraph.split()))
        found += [(" " if index else "\n\n") + each for index, each in enumerate(sentences)]
    return list(dict.fromkeys(found))
