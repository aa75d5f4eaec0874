import random

from gateway.counting.cache import AnswerCache, key_of


def test_an_answer_expires_however_often_it_is_read():
    now = [0.0]
    cache = AnswerCache(max_age=10, clock=lambda: now[0])
    cache.put(b"key", b"value")

    now[0] = 9
    assert cache.get(b"key") == b"value"
    now[0] = 10
    assert (cache.get(b"key"), cache.size) == (None, 0)


def test_the_least_recently_used_answer_leaves_first():
    cache = AnswerCache(max_bytes=100_000)
    for number in range(100):
        cache.put(b"%d" % number, bytes(5000))
        assert cache.get(b"0") is not None
    assert cache.get(b"1") is None


def test_it_never_outgrows_its_bound_or_gives_a_stale_value():
    chance, cache, latest = random.Random(1), AnswerCache(max_bytes=20_000), {}
    for _ in range(3000):
        key = bytes([chance.randrange(40)])
        latest[key] = chance.randbytes(chance.choice([0, 10, 2000, 30_000]))
        cache.put(key, latest[key])
        kept = {key: value for key in latest if (value := cache.get(key)) is not None}
        assert kept.items() <= latest.items()
        assert sum(map(len, kept.values())) <= cache.size <= 20_000


def test_keys_tell_apart_what_a_template_would():
    values = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, 1, 1.0, True, "1", None]
    assert len({key_of(value) for value in values}) == len(values)
