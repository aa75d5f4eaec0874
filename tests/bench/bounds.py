"""Scenarios that show where the gateway stays flat: many streams, huge prompts, long runs."""

import asyncio
import itertools
import random
import socket
from collections.abc import AsyncIterator
from functools import partial
from statistics import median

import aiohttp

from tests.bench.backend import TRANSCRIBE
from tests.bench.bench import Bench, Running, at_rate, cpu_per_request, held_streams, percentile
from tests.bench.chats import CHAT, KB, MB, MESSAGES, MODEL, RESPONSES, TOKENIZE, Chat
from tests.bench.client import Client, Failure
from tests.bench.costs import LARGE, LIMITS, SMALL
from tests.bench.process import CACHE
from tests.bench.proxies import COUNTING, GATEWAY, LITELLM, PEERS, Proxy, gateway
from tests.bench.results import CPU, MEMORY, Result, Target, ratios

OPEN_STREAMS = 5000


async def open_streams(bench: Bench) -> Result:
    """5,000 open streams on one worker."""
    each = "Memory per stream, KB"

    def chats(count: int) -> list[Chat]:
        return [bench.writer.chat(events=5, interval=0.3) for _ in range(count)]

    async def trial() -> dict:
        async with bench.run(GATEWAY) as running:  # A new one, since freed memory would be used again.
            await running.ask(chats(1)[0])
            idle = running.process.memory()
            async with held_streams(running, chats(OPEN_STREAMS)) as finish:
                full = running.process.memory()
                await finish()
        return {each: (full - idle) * 1024 / OPEN_STREAMS, MEMORY: full}

    figures = await bench.interleave({GATEWAY.name: trial})
    method = f"{OPEN_STREAMS:,} streams are open at once, then all complete. Socket buffers are not counted."
    return Result(method, figures, [Target(each, figures[GATEWAY.name][each], 40)])


async def uploads(bench: Bench) -> Result:
    """A hundred uploads of 25 MB at once."""
    growth, sound = "Peak memory above idle, MB", random.Random(0).randbytes(25 * MB)

    async def pieces() -> AsyncIterator[bytes]:
        yield b'--B\r\nContent-Disposition: form-data; name="model"\r\n\r\n%b\r\n' % MODEL.encode()
        yield b'--B\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\n'
        for start in range(0, len(sound), 256 * KB):
            yield sound[start : start + 256 * KB]
        yield b"\r\n--B--\r\n"

    size = sum([len(each) async for each in pieces()])
    headers = {"content-type": "multipart/form-data; boundary=B", "content-length": str(size)}

    async def upload(session: aiohttp.ClientSession) -> int:
        async with session.post(TRANSCRIBE, data=pieces(), headers=headers) as answer:
            return answer.status

    async def trial(proxy: Proxy) -> dict:
        async with bench.run(proxy) as running, aiohttp.ClientSession(running.url) as session:
            idle = running.process.memory()
            statuses = await asyncio.gather(*(upload(session) for _ in range(100)))
            if 200 not in statuses or set(statuses) - {200, 503}:
                raise Failure(f"the uploads ended with {set(statuses)}")
            return {growth: running.process.peak_memory() - idle, "Served": statuses.count(200)}

    async with bench.backend.over_tls(authority := CACHE / "run" / "authority.pem") as url:
        env = {"SSL_CERT_FILE": str(authority)}
        proxies = {
            "HTTP": GATEWAY,
            "HTTPS": Proxy("gateway", lambda port, _: GATEWAY.command(port, url), env),
        }
        figures = await bench.interleave({name: partial(trial, proxy) for name, proxy in proxies.items()})
    method = "One client sends them all, and the backend takes a second. Those that find no room get a 503."
    return Result(
        method, figures, [Target(f"{growth}, {name}", figures[name][growth], 1024) for name in proxies]
    )


async def huge_prompt(bench: Bench) -> Result:
    """Small chats beside a 10 MB prompt being counted."""
    shapes, p99 = {"beside one long message": 10 * MB, "beside 10,000 messages": KB}, "p99, ms"

    async def trial(running: Running, message_size: int | None) -> dict:
        with running.client() as client:
            # Made beforehand: that takes long enough to delay the small chats.
            count = max(1, round(6 * bench.effort)) if message_size else 0
            huge = [bench.writer.chat(10 * MB, message_size) for _ in range(count)]
            requests = [client.prepare(chat) for chat in huge]

            async def send_huge() -> None:
                for chat, request in zip(huge, requests, strict=True):
                    await client.ask(chat, request)

            busy = asyncio.create_task(send_huge() if huge else asyncio.sleep(2 * bench.effort))
            small = itertools.takewhile(lambda _: not busy.done(), iter(bench.writer.chat, None))
            latencies = await at_rate(400, small, client.ask)
            await busy
        return {
            "p50, ms": percentile(latencies, 50),
            p99: percentile(latencies, 99),
            "Slowest, ms": max(latencies),
        }

    async with bench.run(COUNTING) as running:
        trials = {name: partial(trial, running, size) for name, size in {"alone": None, **shapes}.items()}
        figures = await bench.interleave(trials)
    targets = [
        Target(
            f"Rise in p99 {name}, ms",
            [a - b for a, b in zip(figures[name][p99], figures["alone"][p99], strict=True)],
            20,
        )
        for name in shapes
    ]
    return Result(
        "1 KB chats at 400 a second, for as long as 10 MB prompts are counted one after another.",
        figures,
        targets,
    )


async def long_body(bench: Bench) -> Result:
    """Ten times the body, relayed and counted."""
    sizes = {"100 KB": MB // 10, "1 MB": MB, "10 MB": 10 * MB}

    async def trial(running: Running, size: int) -> dict:
        return {CPU: await cpu_per_request(running, bench.chats(size, 1), 1)}

    async with bench.run_all(GATEWAY, COUNTING) as running:
        figures = await bench.interleave(
            {
                f"{each.proxy.name}, {name}": partial(trial, each, size)
                for each in running
                for name, size in sizes.items()
            }
        )
    targets = [
        Target(
            f"{name}: CPU at {more}, times that at {less}",
            ratios(figures, CPU, f"{name}, {more}", f"{name}, {less}"),
            12,
        )
        for name in (GATEWAY.name, COUNTING.name)
        for less, more in itertools.pairwise(sizes)
    ]
    return Result("Conversations of 1 KB messages, one request at a time.", figures, targets)


async def long_stream(bench: Bench) -> Result:
    """Ten times the stream, and memory along one."""
    growth, longest = "Memory growth, MB", round(100_000 * bench.effort)

    async def cost(running: Running, events: int) -> dict:
        chats = [bench.writer.chat(events=events, interval=0.002) for _ in range(16)]
        return {CPU: await cpu_per_request(running, chats)}

    async def memory() -> dict:
        async with bench.run(GATEWAY) as running:  # A new one, since freed memory would hide growth.
            chat, samples = bench.writer.chat(events=longest), []
            asking = asyncio.create_task(running.ask(chat))
            while not (await asyncio.wait([asking], timeout=0.02))[0]:
                if chat.sent >= longest // 10:
                    samples.append(running.process.memory())
            await asking
        return {growth: max(samples) - samples[0]}

    short, long, endless = "100 events", "1,000 events", f"{longest:,} events"
    async with bench.run(GATEWAY) as running:
        figures = await bench.interleave(
            {short: partial(cost, running, 100), long: partial(cost, running, 1000)}
        )
    figures |= await bench.interleave({endless: memory})
    method = (
        "CPU is of 16 streams at 500 events a second. "
        "Growth is along one unpaced stream, from its first tenth to its peak."
    )
    targets = [
        Target(f"CPU at {long}, times that at 100", ratios(figures, CPU, long, short), 12),
        Target(f"Memory growth along {endless}, MB", figures[endless][growth], 1),
    ]
    return Result(method, figures, targets)


async def startup(bench: Bench) -> Result:
    """Start to ready, and idle memory."""
    ready, idle = "Start to ready, s", "Idle memory, MB"

    async def trial(proxy: Proxy) -> dict:
        async with bench.run(proxy) as running:
            await asyncio.sleep(0.5)
            return {ready: running.seconds_to_ready, idle: running.process.memory()}

    figures = await bench.interleave(
        {each.name: partial(trial, each) for each in bench.chosen(GATEWAY, *PEERS)}
    )
    targets = [
        Target(
            f"{column.partition(',')[0]}, times litellm's",
            ratios(figures, column, GATEWAY.name, LITELLM.name),
            limit,
        )
        for column, limit in ((ready, 0.15), (idle, 0.25))
    ]
    return Result(
        "From starting the process until it has answered a chat, with no tokenizer.", figures, targets
    )


async def soak(bench: Bench) -> Result:
    """Mixed load with aborts, slow readers and a dead collector. Runs only when named."""
    seconds = bench.soak_seconds * bench.effort
    with socket.socket() as dead:  # Bound and never listening, so the port refuses and stays ours.
        dead.bind(("127.0.0.1", 0))
        collector = f"http://127.0.0.1:{dead.getsockname()[1]}"
        async with bench.run(gateway("soaking", counts=True, key=LIMITS, collector=collector)) as running:
            samples, answered = await _soak(bench, running, seconds)
    # Medians of a twentieth of the run each, since the queue of spans fills and empties.
    reach = len(samples) // 40 + 1
    early, halfway, late = (
        median(samples[middle - reach : middle + reach])
        for middle in (len(samples) // 10, len(samples) // 2, len(samples) - reach)
    )
    row = {
        "Early, MB": [early],
        "Halfway, MB": [halfway],
        "At the end, MB": [late],
        "Peak, MB": [max(samples)],
        "Answers checked": [answered],
    }
    method = (
        f"{seconds:g} s of small and large chats, streams in three APIs, `/tokenize`, aborted uploads and "
        "streams, and slow readers, with a tokenizer, limits, and spans for a dead collector."
    )
    target = Target(f"Memory growth after the first {seconds / 10:g} s, %", [100 * (late / early - 1)], 5)
    return Result(method, {GATEWAY.name: row}, [target])


async def _soak(bench: Bench, running: Running, seconds: float) -> tuple[list[float], int]:
    chats, samples = partial(bench.chats, seconds=bench.soak_seconds), []
    with running.client() as client:
        mix = [
            (200, chats(SMALL), client.ask),
            (10, chats(LARGE), client.ask),
            (10, chats(SMALL, path=TOKENIZE), client.ask),
            *[
                (10, chats(SMALL, path=path, events=50, interval=0.02), client.ask)
                for path in (CHAT, MESSAGES, RESPONSES)
            ],
            (20, chats(SMALL, events=500, interval=0.02), partial(_abort, client, False)),
            (5, chats(LARGE), partial(_abort, client, True)),
            (0.2, chats(SMALL, events=40_000), partial(_read_slowly, client)),
        ]
        async with asyncio.TaskGroup() as group:
            loads = [group.create_task(at_rate(*each)) for each in mix]
            while not loads[0].done():
                samples.append(running.process.memory())
                await asyncio.sleep(seconds / 600)
    return samples, sum(len(load.result()) for load in loads)


async def _abort(client: Client, during_upload: bool, chat: Chat) -> None:
    connection, (head, body) = await client.connect(), client.prepare(chat)
    connection.send([head, body[: len(body) // 2] if during_upload else body])
    await asyncio.sleep(chat.number % 20 / 100)
    client.drop(connection)
    client.forget(chat)


async def _read_slowly(client: Client, chat: Chat) -> float:
    """Stop reading until the stream has filled every buffer on its way, and then take all of it."""
    connection = await client.connect()
    answer = connection.send(client.prepare(chat))
    connection.transport.pause_reading()
    await asyncio.sleep(8)
    connection.transport.resume_reading()
    await answer.finished
    client.drop(connection)
    client.check(chat, answer)
    return answer.seconds
