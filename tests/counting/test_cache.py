import random

from gateway.core.tokens import ChatQuery, Tokenized
from gateway.counting.cache import AnswerCache, CachedSource
from gateway.tokenization.source import TokenSource


class Letters(TokenSource):
    """Each id stands for that many letters."""

    async def tokenize(self, query, model, headers):
        return Tokenized(count=0, origin="engine")

    async def detokenize(self, tokens, skip_special_tokens, model, headers):
        return "a" * sum(tokens)


async def is_cached(source, *tokens):
    calls = source.calls
    assert await source.detokenize(list(tokens), False, "m", {}) == "a" * sum(tokens)
    return source.calls == calls


async def test_an_answer_expires_however_often_it_is_read():
    now = 0
    source = CachedSource(Letters(), AnswerCache(clock=lambda: now))
    assert not await is_cached(source, 1)

    now = 59
    assert await is_cached(source, 1)
    now = 60
    assert not await is_cached(source, 1)


async def test_the_least_recently_used_answer_leaves_first():
    source = CachedSource(Letters(), AnswerCache(max_bytes=100_000))
    for number in range(100):
        await is_cached(source, 5000, number)
        assert await is_cached(source, 5000, 0)
    assert not await is_cached(source, 5000, 1)


async def test_it_never_outgrows_its_bound():
    chance, cache = random.Random(1), AnswerCache(max_bytes=20_000)
    source = CachedSource(Letters(), cache)
    for _ in range(1000):
        await is_cached(source, chance.choice([0, 10, 2000, 30_000]), chance.randrange(40))
        assert sum(map(len, cache.values())) <= cache.currsize <= 20_000


async def test_keys_tell_apart_what_a_template_would():
    values = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, 1, 1.0, True, "1", None]
    source = CachedSource(Letters(), AnswerCache())
    for value in values * 2:
        await source.tokenize(ChatQuery(messages=[], chat_template_kwargs={"x": value}), "m", {})
    assert source.calls == len(values)
