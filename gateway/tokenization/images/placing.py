"""Replaces the placeholders in a rendered chat with the tokens of its images."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from gateway.core.tokens import Segment
from gateway.tokenization.chat.request import NotReproducedError, Part, RenderedChat
from gateway.tokenization.images.header import Size, may_be_rotated, size_of, source_of
from gateway.tokenization.images.processors import ImageProcessor, Run
from gateway.tokenization.vocabulary import Vocabulary


@dataclass(slots=True)
class _Repeated:
    """Ids that take no memory until they are asked for."""

    token: int
    times: int

    def __len__(self) -> int:
        return self.times

    @property
    def ids(self) -> list[int]:
        return [self.token] * self.times


def place_images(
    prompt: RenderedChat, images: list[dict[str, Any]], processor: ImageProcessor, vocabulary: Vocabulary
) -> RenderedChat:
    """An image of unknown size takes the most tokens that one can, and makes the prompt an estimate."""
    pieces = [piece for part in prompt.parts for piece in _split(part, processor.placeholder)]
    places = [position for position, piece in enumerate(pieces) if piece is None]
    if len(places) != len(images):
        raise NotReproducedError  # The template left out an image, or a text spells the placeholder.
    placed: list[list[Part]] = [[] if piece is None else [piece] for piece in pieces]
    for position, image in zip(places, images, strict=True):
        size = size_of(image)
        expansion = processor.largest() if size is None else processor.expand(size)
        placed[position] = [_ids(each, vocabulary) if isinstance(each, Run) else each for each in expansion]
        next(each for each in placed[position] if isinstance(each, Segment)).salt = source_of(image)
        prompt.has_ids &= size is not None
        if size and expansion != processor.expand(Size(size.height, size.width)):
            prompt.exact &= not may_be_rotated(image)
        text_before, text_after = str(pieces[position - 1]), str(pieces[position + 1])
        prompt.exact &= size is not None and processor.is_exact_between(text_before, text_after)

    prompt.parts = []
    for part in filter(None, chain.from_iterable(placed)):
        if isinstance(part, str) and prompt.parts and isinstance(before := prompt.parts[-1], str):
            prompt.parts[-1] = before + part
        else:
            prompt.parts.append(part)
    return prompt


def _split(part: Part, placeholder: str) -> Sequence[Part | None]:
    """None stands for a placeholder, and always has a text on either side."""
    if not isinstance(part, str):
        return [part]
    return [piece for text in part.split(placeholder) for piece in (None, text)][1:]


def _ids(run: Run, vocabulary: Vocabulary) -> Segment:
    if (token := vocabulary.special_id(run.token)) is None:
        raise NotReproducedError
    return Segment(_Repeated(token, run.times))
