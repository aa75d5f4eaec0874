"""What every renderer needs around it: media, and an estimate for a chat that it cannot reproduce."""

import contextlib

from msgspec.structs import replace

from gateway.core.errors import GatewayError, unsupported
from gateway.core.tokens import ChatQuery
from gateway.tokenization import budget
from gateway.tokenization.chat import request
from gateway.tokenization.chat.request import Json, NotReproducedError, RenderedChat, Renderer
from gateway.tokenization.estimate import transcript
from gateway.tokenization.images.placing import place_images
from gateway.tokenization.media import is_plain_image, media_parts, with_placeholders, without_media
from gateway.tokenization.styles import Engine
from gateway.tokenization.vocabulary import Vocabulary, not_unicode

MAX_PLACED_IMAGES = 256
"""With more, a chat's images are estimated."""
_QUICK_MEDIA = 8
_IMAGE_OPTIONS = ("mm_processor_kwargs", "media_io_kwargs")


def render_chat(
    query: ChatQuery, renderer: Renderer | None, vocabulary: Vocabulary, engine: Engine
) -> RenderedChat:
    request.check_chat(query)
    if len(media := media_parts(query.messages)) > _QUICK_MEDIA:
        budget.leave_event_loop()
    if renderer is None:
        request.require_generation_prompt_off(query)
        if query.chat_template_kwargs and not query.extra.get("chat_template"):
            message = "chat_template_kwargs needs a chat template, and this tokenizer has none."
            raise unsupported(message, "chat_template_kwargs")
        return RenderedChat([transcript(query)], exact=False, left_out=media)

    is_exact = renderer.is_exact and not _brings_own_prompt(query)
    if media and is_exact and engine == "vllm" and renderer.image_processor and _can_be_placed(media, query):
        with contextlib.suppress(GatewayError, NotReproducedError, RecursionError):
            prompt = renderer.render(replace(query, messages=with_placeholders(query.messages)))
            return place_images(prompt, media, renderer.image_processor, vocabulary)

    is_exact = is_exact and not media
    try:
        prompt = renderer.render(replace(query, messages=without_media(query.messages)) if media else query)
    except (NotReproducedError, RecursionError):
        return _as_transcript(query, media)
    except UnicodeEncodeError:
        raise not_unicode() from None
    except GatewayError:
        if is_exact:
            raise
        return _as_transcript(query, media)  # The engine renders something else, so it may accept this chat.
    prompt.exact, prompt.left_out = prompt.exact and is_exact, media
    return prompt


def _as_transcript(query: ChatQuery, media: list[Json]) -> RenderedChat:
    return RenderedChat([transcript(query)], exact=False, has_ids=False, left_out=media)


def _brings_own_prompt(query: ChatQuery) -> bool:
    transfer = query.extra.get("kv_transfer_params")
    has_ids = isinstance(transfer, dict) and "prompt_token_ids" in transfer
    return has_ids or bool(query.extra.get("chat_template"))


def _can_be_placed(media: list[Json], query: ChatQuery) -> bool:
    has_options = any(map(query.extra.get, _IMAGE_OPTIONS))
    return len(media) <= MAX_PLACED_IMAGES and all(map(is_plain_image, media)) and not has_options
