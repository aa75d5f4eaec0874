"""An engine's KV cache events, over real ZeroMQ sockets, in the framing of vLLM 0.35.0 and SGLang 1.0.1."""

import asyncio
import itertools
import sys

import msgspec
import pytest
import zmq
import zmq.asyncio
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import SetupError
from gateway.core.tokens import pack_ids
from gateway.scheduling.blocks import BLOCK_TOKENS, extend, root
from gateway.scheduling.cache_index import CacheIndex
from gateway.scheduling.kv_events import KvEvents
from tests.support.backend import free_port
from tests.support.gateway import eventually
from tests.support.scheduling import pool, vllm_metrics

CLEARED = {"type": "AllBlocksCleared"}


def prompt(number):
    return list(range(10_000 * number, 10_000 * number + 1024))


def hashes(ids, size=16):
    return [hash(tuple(ids[:end])) % 2**64 for end in range(size, len(ids) + 1, size)]


def stored(ids, size=16, start=0, **more):
    """The event for the blocks from `start` on."""
    names = hashes(ids, size)
    blocks = {
        "block_hashes": names[start:],
        "token_ids": ids[start * size : len(names) * size],
        "block_size": size,
    }
    return {
        "type": "BlockStored",
        **blocks,
        "parent_block_hash": names[start - 1] if start else None,
        "medium": "GPU",
        **more,
    }


def removed(ids, **more):
    return {"type": "BlockRemoved", "block_hashes": hashes(ids)[::-1], "medium": "GPU", **more}


def batch(*events):
    return msgspec.msgpack.encode([1.5, events, 0])


class Publisher:
    def __init__(self):
        self.port, self.replay_port, self.context = free_port(), free_port(), None

    async def start(self):
        """Returns the first message's number to 0, as an engine's restart does."""
        self.context, self.sent = zmq.asyncio.Context(), []
        self.socket, replay = self.context.socket(zmq.XPUB), self.context.socket(zmq.ROUTER)
        self.socket.bind(f"tcp://127.0.0.1:{self.port}")
        replay.bind(f"tcp://127.0.0.1:{self.replay_port}")
        self._replaying = asyncio.create_task(self._replay(replay))

    def stop(self):
        self._replaying.cancel()
        self.context.destroy(linger=0)

    async def publish(self, payload, is_lost=False):
        self.sent.append([b"topic", len(self.sent).to_bytes(8), payload])
        if not is_lost:
            await self.socket.send_multipart(self.sent[-1])

    async def _replay(self, socket):
        while True:
            client, _, start = await socket.recv_multipart()
            for frames in [*self.sent[int.from_bytes(start) :], [b"", b"\xff" * 8, b""]]:
                await socket.send_multipart([client, b"", *frames])


@pytest.fixture
async def publisher(cleanup):
    await (publisher := Publisher()).start()
    cleanup.callback(publisher.stop)
    return publisher


@pytest.fixture
def subscribe(engines, gateway, tokenizer, publisher):
    """Starts a gateway that prefers the publisher's replica only for a prompt that it has cached."""

    async def start(replays=True):
        publishing, other = await engines(2)
        config = pool([publishing, other], model=tokenizer)
        config["backends"]["a"]["kv_events"] = {
            "port": publisher.port,
            "replay_port": publisher.replay_port if replays else None,
        }
        running = await gateway(config)
        # Two, because one is taken for the gateway's own if the report coincides with a request.
        await publishing.report(vllm_metrics(running=2))
        await publisher.socket.recv()
        # A request that fails leaves nothing in the index, so asking does not change the answer.
        publishing.fake.handler = other.fake.handler = lambda exchange: exchange.reply({}, 400)

        async def is_cached(ids):
            answer = await running.post("/v1/completions", {"model": "m", "prompt": [*ids, 7]})
            return answer.headers["x-gateway-backend"] == "a"

        return is_cached

    return start


async def becomes(is_cached, ids, expected):
    async def holds():
        return await is_cached(ids) == expected

    await eventually(holds)


async def test_stored_removed_and_cleared_blocks_are_followed(publisher, subscribe):
    is_cached = await subscribe(replays=False)
    assert not await is_cached(prompt(1))
    await publisher.publish(batch(stored(prompt(1)[:160]), stored(prompt(1), start=10), stored(prompt(2))))
    await becomes(is_cached, prompt(1), True)
    await publisher.publish(batch(removed(prompt(1))))
    await becomes(is_cached, prompt(1), False)
    assert await is_cached(prompt(2))
    await publisher.publish(batch(CLEARED))
    await becomes(is_cached, prompt(2), False)


async def test_earlier_and_lost_messages_are_replayed(publisher, subscribe):
    await publisher.publish(batch(stored(prompt(1)), stored(prompt(2))), is_lost=True)
    is_cached = await subscribe()
    await becomes(is_cached, prompt(1), True)
    await publisher.publish(batch(removed(prompt(1)), stored(prompt(3))), is_lost=True)
    for number in (4, 5):
        await publisher.publish(batch(stored(prompt(number))))
    await becomes(is_cached, prompt(5), True)
    assert [await is_cached(prompt(number)) for number in range(1, 6)] == [False, True, True, True, True]


@pytest.mark.parametrize("replays", [True, False])
async def test_a_restart_empties_the_index(publisher, subscribe, replays):
    is_cached = await subscribe(replays)
    for number in (1, 2, 3):
        await publisher.publish(batch(stored(prompt(number))))
    await becomes(is_cached, prompt(3), True)
    publisher.stop()
    await publisher.start()
    await publisher.publish(batch(stored(prompt(4))), is_lost=True)
    await publisher.socket.recv()
    await publisher.publish(batch(stored(prompt(5))))
    await becomes(is_cached, prompt(5), True)
    assert [await is_cached(prompt(number)) for number in (1, 3, 4)] == [False, False, replays]


async def test_what_cannot_be_read_is_skipped(publisher, subscribe, caplog):
    is_cached = await subscribe(replays=False)
    await publisher.socket.send_multipart([b"one frame"])
    for payload in (b"\xc1", msgspec.msgpack.encode("text"), batch({**stored(prompt(1)), "block_size": 0})):
        await publisher.publish(payload)
    await publisher.publish(b"", is_lost=True)
    await publisher.publish(batch({"type": "SomethingNew"}, stored(prompt(2))))
    await becomes(is_cached, prompt(2), True)
    assert not await is_cached(prompt(1))
    assert caplog.text.count("cannot be read") == 1


async def test_without_pyzmq_the_message_names_the_extra(engines, gateway, monkeypatch):
    monkeypatch.setitem(sys.modules, "zmq", None)
    with pytest.raises(SetupError, match=r"token-gateway\[kv-events\]"):
        await gateway(pool(await engines(1), {"kv_events": {"port": 5557}}))


def cached_blocks(events, ids, model="m", salt=""):
    cache = CacheIndex(100)
    assert all(KvEvents(cache, "m").apply(batch(*events)))
    return cache.match(extend(root(model, salt), pack_ids(ids))[0])[0]


@given(st.sampled_from([1, 16, 48, 256, 528]), st.lists(st.integers(1, 1100), max_size=5))
def test_any_block_size_and_any_split_give_our_own_hashes(size, cuts):
    ids = prompt(1) + prompt(2)[:100]
    bounds = sorted({0, *(cut // size for cut in cuts), len(ids) // size})
    events = [stored(ids[: end * size], size, start) for start, end in itertools.pairwise(bounds)]
    assert cached_blocks(events, ids) == len(ids) // size * size // BLOCK_TOKENS


@pytest.mark.parametrize(
    ("fields", "model", "salt"),
    [
        ({"lora_name": "sql"}, "sql", ""),
        ({"cache_salt": "pepper"}, "m", "pepper"),
        ({"extra_keys": [["pepper"], *[None] * 63]}, "m", "pepper"),
        ({"lora_name": "sql", "extra_keys": [["sql", "pepper"], *[["sql"]] * 63]}, "sql", "pepper"),
    ],
)
def test_an_adapter_and_a_salt_have_blocks_of_their_own(fields, model, salt):
    events = [stored(prompt(1), **fields)]
    assert (cached_blocks(events, prompt(1), model, salt), cached_blocks(events, prompt(1))) == (4, 0)


def test_only_the_gpus_full_attention_cache_counts():
    ids = prompt(1)
    assert cached_blocks([stored(ids, medium="CPU"), stored(ids, start=1)], ids) == 0
    assert cached_blocks([stored(ids), removed(ids, medium="CPU")], ids) == 4
    hybrid = [stored(ids, group_idx=0, kv_cache_spec_sliding_window=128), stored(ids, group_idx=1)]
    assert cached_blocks([*hybrid, removed(ids, group_idx=0)], ids) == 4
    assert cached_blocks([*hybrid, removed(ids, group_idx=1)], ids) == 0


@given(st.data())
def test_a_damaged_message_never_raises_and_later_ones_apply(data):
    message = bytearray(
        batch(stored(prompt(1)[:32], extra_keys=[["salt"], None]), removed(prompt(1)[:16]), CLEARED)
    )
    for _ in range(data.draw(st.integers(1, 3))):
        message[data.draw(st.integers(0, len(message) - 1))] = data.draw(st.integers(0, 255))
    events = KvEvents(cache := CacheIndex(100), "m")
    list(events.apply(bytes(message)))
    assert all(events.apply(batch(stored(prompt(2))))) and len(cache) == 4
