"""Images that cannot be counted exactly, and what an exact count of one changes."""

import base64
import io
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gateway.tokenization.images.header import MAX_PIXELS, Size, size_of
from gateway.tokenization.images.processors import approximate_length, find_processor
from tests.families.generated import image_part, image_url
from tests.support.gateway import one_backend
from tests.support.openai_backend import completion, says, usage
from tests.support.scheduling import assistant, pool, served_by, user
from tests.support.tokenizers import family

PHOTO, PHOTO_TOKENS = image_url(4032, 3024), 11_858
QUESTION = {"type": "text", "text": "What is this?"}


def about(url):
    return [user([QUESTION, image_part(url)])]


def declaring(width, height):
    """A PNG's header alone."""
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + b"\x08\0\0\0\0"
    return f"data:image/png;base64,{base64.b64encode(header).decode()}"


def data_url(content):
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def box(kind, content):
    return struct.pack(">I", len(content) + 8) + kind + content


EXTENTS = bytes(6) + struct.pack(">H", 600) + struct.pack(">HHH", 1, 0, 65535) * 600
COSTLY_AVIF = box(b"ftyp", b"avif" + bytes(4) + b"avif") + box(b"meta", bytes(4) + box(b"iloc", EXTENTS))


def counted(answer):
    assert answer.status == 200, answer.body
    return answer.headers["x-gateway-token-source"], int(answer.headers["x-gateway-prompt-tokens"])


@pytest.fixture
async def engine(backend):
    return await backend(
        lambda exchange: exchange.reply(completion("A wall", usage(1, 1))),
        {"/tokenize": lambda exchange: exchange.reply({}, 404)},
    )


@pytest.fixture
def serve(gateway, engine):
    async def start(name, type="vllm", **model):
        return await gateway(one_backend(engine.url, type, model={"tokenizer": str(family(name)), **model}))

    return start


async def test_a_photo_goes_to_a_window_that_holds_it_from_every_client_api(gateway, engine):
    config = one_backend(engine.url, "vllm", model={"tokenizer": str(family("qwen3-vl"))})
    config["backends"]["large"] = config["backends"]["b"]
    config["models"]["m"]["targets"] = [
        {"backend": "b", "context_window": 8192},
        {"backend": "large", "context_window": 32768},
    ]
    running = await gateway(config)
    source = {"type": "base64", "media_type": "image/png", "data": PHOTO.partition(",")[2]}
    requests = {
        "/v1/chat/completions": {"messages": about(PHOTO)},
        "/v1/messages": {
            "messages": [user([QUESTION, {"type": "image", "source": source}])],
            "max_tokens": 9,
        },
        "/v1/responses": {
            "input": [user([{**QUESTION, "type": "input_text"}, {"type": "input_image", "image_url": PHOTO}])]
        },
    }
    for path, body in requests.items():
        answer = await running.post(path, {"model": "m", **body})
        assert (counted(answer), answer.headers["x-gateway-backend"]) == (("local", PHOTO_TOKENS), "large")


@pytest.mark.parametrize(
    "url",
    [
        "data:image/png;base64,AAAA",
        "data:image/png;base64,é",
        "data:,",
        PHOTO[:40],
        declaring(0, 5),
        declaring(2**31, 2**31),
        declaring(MAX_PIXELS, 2),
        "file:///etc/hostname",
        data_url(COSTLY_AVIF),
        data_url(b'<?xml version="1.0"?><svg width="0.001" height="0.001"></svg>'),
    ],
    ids=range(10),
)
async def test_an_image_that_cannot_be_read_is_an_estimate_that_errs_high(serve, url):
    running = await serve("qwen3-vl", context_window=8192)
    for answer in (
        await running.chat(messages=about(url)),
        await running.post("/tokenize", {"messages": about(url)}),
    ):
        origin, count = counted(answer)
        assert origin == "estimate" and 16_384 < count < 16_500
    assert answer.json["tokens"] is None


@pytest.mark.parametrize("name", ["qwen3-vl", "pixtral-tekken", "smollm2"])
async def test_no_url_is_fetched(serve, backend, name):
    pictures = await backend()
    answer = await (await serve(name)).post("/tokenize", {"messages": about(f"{pictures.url}/photo.png")})
    assert counted(answer)[0] == "estimate" and counted(answer)[1] > 4000
    assert not pictures.requests


@pytest.mark.parametrize(
    ("name", "type", "fields"),
    [
        ("qwen3-vl", "sglang", {}),
        ("qwen3-vl", "llamacpp", {}),
        ("qwen3-vl", "vllm", {"mm_processor_kwargs": {"max_pixels": 99}}),
        ("qwen3", "vllm", {}),
    ],
)
async def test_where_the_engine_may_scale_otherwise_the_count_is_an_estimate(serve, name, type, fields):
    origin, count = counted(await (await serve(name, type)).chat(messages=about(PHOTO), **fields))
    assert origin == "estimate" and PHOTO_TOKENS <= count < 1.5 * PHOTO_TOKENS


async def test_a_text_that_spells_the_placeholder_and_a_flood_of_images_are_estimates(serve):
    running, small = await serve("qwen3-vl"), image_part(declaring(64, 64))
    spelled = [user([{"type": "text", "text": "<|image_pad|>"}, small])]
    assert counted(await running.chat(messages=spelled))[0] == "estimate"
    assert counted(await running.chat(messages=[user([small] * 256)])) == ("local", 256 * 66 + 8)
    origin, count = counted(await running.chat(messages=[user([small] * 5000)]))
    assert origin == "estimate" and count >= 5000 * 66


async def test_wrong_counts_of_images_leave_other_chats_trusted(serve):
    running = await serve("qwen3-vl")
    assert [counted(await running.chat(messages=about(PHOTO)))[0] for _ in range(4)] == ["local"] * 3 + [
        "estimate"
    ]
    assert counted(await running.chat())[0] == "local"


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
@pytest.mark.parametrize(("name", "source"), [("pixtral", "estimate"), ("qwen3-vl", "local")])
async def test_an_unread_orientation_is_an_estimate_where_it_matters(serve, format, name, source):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (1000, 300)).save(content := io.BytesIO(), format, exif=exif)
    assert counted(await (await serve(name)).chat(messages=about(data_url(content.getvalue()))))[0] == source


async def test_a_photo_is_served_by_an_engine_with_a_limit_on_pixels(serve, engine):
    engine.routes["/tokenize"] = lambda exchange: exchange.reply({"count": 986, "tokens": [1] * 986})
    running, small = await serve("qwen3-vl", context_window=8192), about(declaring(64, 64))
    assert counted(await running.chat(messages=about(PHOTO))) == ("engine", 986)
    engine.handler = lambda exchange: exchange.reply(completion("A wall", usage(78, 1)))
    for _ in range(8):
        assert counted(await running.chat(messages=small)) == ("estimate", 78)
    assert counted(await running.chat(messages=about(PHOTO))) == ("engine", 986)


async def test_the_render_route_asks_the_engine_for_an_images_features(serve, engine):
    running, path, body = await serve("qwen3-vl"), "/v1/chat/completions/render", {"messages": about(PHOTO)}
    engine.routes[path] = lambda exchange: exchange.reply(
        {"token_ids": [1, 2], "features": {"mm_hashes": {}}}
    )
    assert (await running.post(path, body)).json["features"] == {"mm_hashes": {}}
    engine.routes[path] = lambda exchange: exchange.reply({"error": {"message": "off"}}, 403)
    assert len((await running.post(path, body)).json["token_ids"]) == PHOTO_TOKENS


async def test_a_conversation_stays_with_its_photo_and_another_photo_is_a_miss(gateway, backend):
    engines = [await backend(says()) for _ in range(4)]
    running = await gateway(pool(engines, model={"tokenizer": str(family("qwen3-vl"))}))
    first, later = [user([image_part(PHOTO), QUESTION])], [assistant("A wall"), user("Sure?")]
    home = await served_by(running, first)
    assert {
        await served_by(running, [user([image_part(PHOTO), {**QUESTION, "text": str(n)}])]) for n in range(8)
    } == {home}
    assert "x-gateway-cache-miss" not in (await running.chat(messages=first + later)).headers
    other = [user([image_part(image_url(4032, 3024, "JPEG")), QUESTION]), *later, *later]
    assert (
        "reason=prompt_changed; message=0"
        in (await running.chat(messages=other)).headers["x-gateway-cache-miss"]
    )


@pytest.mark.parametrize(
    ("model", "size", "tokens"),
    [
        # The examples in the makers' guides.
        ("gpt-4o", (1024, 1024), 765),
        ("gpt-4o", (2048, 4096), 1105),
        ("gpt-4.1-mini", (1024, 1024), 1762),
        ("claude-sonnet-4-5", (1000, 1000), 1334),
        ("claude-sonnet-4-20250514", (4032, 3024), 1640),
        ("us.anthropic.claude-opus-4-7", (4032, 3024), 4784),
        ("gemini-2.5-flash", (300, 384), 258),
        ("gemini-2.5-flash", (960, 540), 1548),
        ("gemini-3-pro", (4032, 3024), 1120),
        ("gpt-4o", None, 1445),
    ],
)
async def test_a_hosted_models_image_follows_its_makers_formula(gateway, engine, model, size, tokens):
    config = one_backend(engine.url, model={"targets": [{"backend": "b", "model": model}]})
    config["models"]["plain"] = {"tokenizer": "characters", "targets": [{"backend": "b", "model": model}]}
    running, url = await gateway(config), declaring(*size) if size else "https://example.com/a.png"
    with_image, without = [
        counted(await running.chat(model="plain", messages=each))[1]
        for each in (about(url), [user([QUESTION])])
    ]
    assert with_image - without == tokens


def test_kimi_has_the_tokens_of_transformers():
    """The figures are from `Kimi_K25ImageProcessor` of transformers 5.25.1."""
    processor = find_processor("kimi_k25", {"size": {"max_height": 512, "max_width": 512}})
    expected = {
        (1, 1): 1,
        (29, 57): 6,
        (640, 480): 414,
        (1170, 2532): 3822,
        (1920, 1080): 2691,
        (4032, 3024): 4144,
        (9000, 200): 1536,
    }
    assert {size: approximate_length(processor.expand(Size(*size))) for size in expected} == expected


@pytest.mark.parametrize("settings", [{}, {"patch_size": 0}, {"size": [1]}, {"do_resize": False}])
def test_unusual_settings_leave_images_to_estimates(settings):
    assert find_processor("qwen3_vl", settings) is None


SAMPLES = [
    base64.b64decode(image_url(33, 20, format).partition(",")[2])
    for format in ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
]


@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=4),
    st.integers(0, 400),
)
def test_a_damaged_header_has_a_possible_size_or_none(sample, changes, length):
    content = bytearray(sample)
    for position, byte in changes:
        content[position % len(content)] = byte
    size = size_of(image_part(f"data:image/png;base64,{base64.b64encode(content[:length]).decode()}"))
    assert size is None or (min(size) > 0 and size.width * size.height <= MAX_PIXELS)
