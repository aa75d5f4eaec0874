import asyncio
import socket

import pytest

from gateway.wire.dns import resolve


async def test_hanging_names_block_neither_other_names_nor_the_default_thread_pool(resolver):
    hanging = [asyncio.create_task(resolve(f"hangs-{n % 40}.test", 80)) for n in range(400)]
    await asyncio.sleep(0)
    assert await resolve("fine.test", 80) == ["127.0.0.1"]
    assert await asyncio.to_thread(str, 1) == "1"
    hanging.pop(0).cancel()
    resolver.recover.set()
    assert await asyncio.gather(*hanging) == [["127.0.0.1"]] * 399
    assert len(resolver.asked) == 41


async def test_a_failure_is_not_remembered(resolver):
    for _ in range(2):
        with pytest.raises(socket.gaierror):
            await resolve("unknown.test", 80)
    assert len(resolver.asked) == 2


async def test_an_address_needs_no_look_up(resolver):
    assert [await resolve(host, 80) for host in ("127.0.0.2", "::1")] == [["127.0.0.2"], ["::1"]]
    assert resolver.asked == []


async def test_a_malformed_name_does_not_resolve():
    with pytest.raises(socket.gaierror):
        await resolve("a..b", 80)
