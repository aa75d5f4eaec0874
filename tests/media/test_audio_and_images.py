"""The audio, image and moderation routes, with OpenAI's own client."""

import asyncio
import io
import wave
from email.parser import BytesParser
from email.policy import HTTP

import aiohttp
import openai
import pytest

from tests.support.backend import sse
from tests.support.gateway import eventually, one_backend, several_backends
from tests.support.openai_backend import fails

PICTURE = bytes(range(256)) * 40
IMAGES = {"created": 1, "data": [{"b64_json": "aGk="}, {"b64_json": "aG8="}]}
COST = "gateway_cost_usd_total"


def sound(seconds):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(b"\r\n" * 16_000 * seconds)
    return file.getvalue()


def parts_of(exchange):
    """By the standard library's parser: each part's name, file name and content."""
    head = f"Content-Type: {exchange.headers['content-type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_payload(decode=True),
        )
        for part in BytesParser(policy=HTTP).parsebytes(head + exchange.body).iter_parts()
    ]


@pytest.fixture
def serve(backend, gateway):
    async def start(handler, price=None, model="upstream", **top):
        fake = await backend(handler)
        settings = {"targets": [{"backend": "b", "model": model}], "price": price, "attempts": 1}
        return fake, await gateway(one_backend(fake.url, model=settings, **top))

    return start


@pytest.mark.parametrize("route", ["transcriptions", "translations"])
async def test_an_upload_passes_unchanged_but_for_the_model(serve, route):
    fake, running = await serve(
        {"text": "Hi", "usage": {"type": "duration", "seconds": 90}}, {"per_minute": 2}
    )
    file, extra = ("é 1.wav", sound(1), "audio/wav"), {"timestamp_granularities": ["word", "segment"]}
    create = getattr(running.openai().audio, route).create
    assert (await create(model="m", file=file, prompt="Ünï\r\n", extra_body=extra)).text == "Hi"
    assert fake.requests[0].path == f"/v1/audio/{route}"
    assert sorted(parts_of(fake.requests[0]), key=lambda part: part[0]) == [
        ("file", "é 1.wav", sound(1)),
        ("model", None, b"upstream"),
        ("prompt", None, "Ünï\r\n".encode()),
        ("timestamp_granularities[]", None, b"word"),
        ("timestamp_granularities[]", None, b"segment"),
    ]
    assert b"Content-Type: audio/wav" in fake.requests[0].body
    assert await running.metric(COST) == 3


@pytest.mark.parametrize(
    ("audio", "seconds"), [(sound(6), 6), (b"\x1aE\xdf\xa3" * 12_000, 3)], ids=["wav", "webm"]
)
async def test_subtitles_pass_as_text_and_the_sound_is_measured(serve, audio, seconds):
    subtitles = "1\n00:00:00,000 --> 00:00:01,000\nHi\n"
    _, running = await serve(lambda e: e.reply(subtitles, content_type="text/html"), {"per_minute": 60})
    create = running.openai().audio.transcriptions.with_raw_response.create
    answer = await create(model="m", file=("a", audio), response_format="srt")
    assert (answer.text, answer.headers["content-type"]) == (subtitles, "text/plain")
    assert await running.metric(COST) == pytest.approx(seconds)


async def test_a_transcript_streams_and_is_priced_by_its_tokens(serve):
    used = {"type": "tokens", "input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
    events = [
        {"type": "transcript.text.delta", "delta": "Hi"},
        {"type": "transcript.text.done", "text": "Hi", "usage": used},
    ]
    _, running = await serve(lambda e: e.stream(map(sse, events)), {"input": 1e6, "output": 2e6})
    stream = await running.openai().audio.transcriptions.create(model="m", file=("a", sound(1)), stream=True)
    assert [event.to_dict() async for event in stream] == events
    assert await running.metric(COST) == 11


async def test_speech_streams_as_it_comes_with_no_heartbeat_in_it(serve):
    heard = asyncio.Event()

    async def speaks(exchange):
        await asyncio.sleep(0.05)
        await exchange.start("audio/mpeg")
        await exchange.send(b"ID3 first")
        await heard.wait()
        await asyncio.sleep(0.05)
        await exchange.send(b"\xff\xfb second")
        await exchange.end()

    fake, running = await serve(speaks, {"per_million_characters": 1e6}, server={"heartbeat": 0.01})
    create, pieces = running.openai().audio.speech.with_streaming_response.create, []
    async with create(model="m", voice="alloy", input="Héllo") as answer:
        async for piece in answer.iter_bytes():
            pieces.append(piece)
            heard.set()
    assert (pieces, answer.headers["content-type"]) == ([b"ID3 first", b"\xff\xfb second"], "audio/mpeg")
    assert fake.requests[0].json == {"model": "upstream", "voice": "alloy", "input": "Héllo"}
    assert await running.metric(COST) == 5
    assert await running.metric("gateway_key_estimated_tokens_total") == 0


async def test_speech_that_breaks_off_never_looks_whole(serve):
    async def breaks(exchange):
        await exchange.start("audio/mpeg")
        await exchange.send(b"ID3 first")
        await asyncio.sleep(0.05)
        exchange.reset()

    _, running = await serve(breaks)
    with pytest.raises(aiohttp.ClientError):
        await running.post("/v1/audio/speech", {"model": "m", "input": "Hi"})


async def test_images_are_priced_by_those_that_came(serve):
    fake, running = await serve(IMAGES, {"per_image": 0.25})
    images = running.openai().images
    assert (await images.generate(model="m", prompt="A cat", n=3)).to_dict() == IMAGES
    files = [("a.png", PICTURE), ("b.png", PICTURE[::-1])]
    assert (await images.edit(model="m", prompt="A hat", image=files, n=2)).to_dict() == IMAGES
    assert [part for part in parts_of(fake.requests[1]) if part[1]] == [("image[]", *file) for file in files]
    by_reference = {"model": "m", "prompt": "A hat", "images": [{"file_id": "file-1"}]}
    assert (await running.post("/v1/images/edits", by_reference)).json == IMAGES
    assert fake.requests[2].json == by_reference | {"model": "upstream"}
    assert await running.metric(COST) == 1.5


@pytest.mark.parametrize(
    ("model", "path", "body", "answer", "usd"),
    [
        ("tts-1", "audio/speech", {"input": "a" * 1000}, b"ID3", 0.015),
        ("omni-moderation-latest", "moderations", {"input": "Hi"}, {"results": []}, 0),
        (
            "gpt-image-1.5",
            "images/generations",
            {"prompt": "Hi"},
            IMAGES | {"usage": {"input_tokens": 1000, "output_tokens": 1000}},
            0.037,
        ),
    ],
)
async def test_the_providers_listed_prices_apply(serve, model, path, body, answer, usd):
    _, running = await serve(answer, model=model)
    assert (await running.post(f"/v1/{path}", {"model": "m", **body})).status == 200
    assert await running.metric(COST) == pytest.approx(usd)
    assert await running.metric("gateway_unpriced_requests_total") == 0


async def test_a_budget_reserves_the_images_that_are_asked_for(serve, tmp_path):
    release = asyncio.Event()

    async def draws(exchange):
        await release.wait()
        await exchange.reply(IMAGES)

    keys = {"k": {"key": "secret", "budget": {"usd": 1}}}
    fake, running = await serve(draws, {"per_image": 0.3}, keys=keys, database=str(tmp_path / "db"))
    request = {"model": "m", "prompt": "A cat", "n": 2}
    first = asyncio.create_task(running.post("/v1/images/generations", request, key="secret"))
    await eventually(lambda: fake.requests)
    assert (await running.post("/v1/images/generations", request, key="secret")).status == 429
    release.set()
    assert (await first).status == 200


async def test_an_upload_falls_back_and_reaches_azures_deployment(backend, gateway):
    down, azure = await backend(fails(503)), await backend({"text": "Hi"})
    edits = {"body": {"defaults": {"language": "de", "temperature": 0.2}}}
    config = several_backends([(down, {}), (azure, {"priority": 1, "model": "dep", **edits})])
    config["backends"]["b"] |= {"type": "azure", "api_key": "azure-key", "api_version": "2024-10-21"}
    running = await gateway(config)
    async with openai.AsyncAzureOpenAI(azure_endpoint=running.url, api_key="k", api_version="1") as client:
        assert (await client.audio.transcriptions.create(model="m", file=("a.wav", sound(1)))).text == "Hi"
    assert azure.requests[0].target == "/openai/deployments/dep/audio/transcriptions?api-version=2024-10-21"
    assert {("language", None, b"de"), ("temperature", None, b"0.2")} < set(parts_of(azure.requests[0]))


def form(*parts, end=b"--B--\r\n"):
    return b"".join(b"--B\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % part for part in parts) + end


MODEL, FILE = (b'name="model"', b"m"), (b'name="file"; filename="a.wav"', b"sound")
FORM = "multipart/form-data; boundary=B"


@pytest.mark.parametrize(
    ("body", "content_type", "status", "cause"),
    [
        (form(MODEL, FILE, end=b""), FORM, 400, "ends before its closing boundary"),
        (b"nonsense", FORM, 400, "multipart/form-data"),
        (form(MODEL, FILE), "multipart/form-data", 400, "names no boundary"),
        (b'{"model": "m"}', "application/json", 400, "takes a body of the type multipart/form-data"),
        (form(FILE), FORM, 400, "names no model"),
        (form(MODEL, MODEL, FILE), FORM, 400, "model must be a string"),
        (form((b'name="Model"', b"m"), FILE), FORM, 400, "must be spelled 'model'"),
        (form(MODEL), FORM, 400, "file is required"),
        (form(MODEL, (b'name="file"', b"\xff")), FORM, 400, "needs a filename"),
        (form(MODEL, (b'name="file"; filename="a\r\nb"', b"x")), FORM, 400, "line break"),
        (form(MODEL, (b'name="file"; filename="a\nb: c"', b"x")), FORM, 400, "line break"),
        (form(MODEL, FILE, (b'name="stream"', b"maybe")), FORM, 400, "true or false"),
        (form(MODEL, (FILE[0], bytes(70_000))), FORM, 413, "server.max_body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_upload_is_refused_with_its_cause(backend, gateway, body, content_type, status, cause):
    fake = await backend({"text": "Hi"})
    config = one_backend(fake.url, server={"max_body": "64KiB"})
    running = await gateway(config | {"models": config["models"] | {"other": {"targets": ["b"]}}})
    answer = await running.post("/v1/audio/transcriptions", body, headers={"content-type": content_type})
    assert answer.status == status and cause in answer.error["message"]
    assert not fake.requests


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (rb'"a \"b\".wav"', 'a "b".wav'),
        (b'"a%22%0D%0A.wav"', "a%22%0D%0A.wav"),
        (rb'"a\"; name=\"model"', 'a"; name="model'),
    ],
)
async def test_odd_file_names_pass_unharmed(serve, written, name):
    fake, running = await serve({"text": "Hi"})
    body = form(MODEL, (b'name="file"; filename=' + written, b"sound"))
    assert (
        await running.post("/v1/audio/transcriptions", body, headers={"content-type": FORM})
    ).status == 200
    assert parts_of(fake.requests[0]) == [("model", None, b"upstream"), ("file", name, b"sound")]


async def test_uploads_beyond_max_buffered_are_turned_away(serve):
    release = asyncio.Event()

    async def listens(exchange):
        await release.wait()
        await exchange.reply({"text": "Hi"})

    fake, running = await serve(listens, server={"max_body": "64KiB", "max_buffered": "256KiB"})
    body, headers = form(MODEL, (FILE[0], bytes(60_000))), {"content-type": FORM}
    uploads = [
        asyncio.create_task(running.post("/audio/transcriptions", body, headers=headers)) for _ in range(9)
    ]
    await eventually(lambda: len(fake.requests) + sum(each.done() for each in uploads) == 9)
    release.set()
    assert sorted(each.status for each in await asyncio.gather(*uploads)) == [200] * 3 + [503] * 6
