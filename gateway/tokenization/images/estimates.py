"""Estimates for images whose processor is unknown. They err high, since limits and windows rely on them.

Hosted models are known by their names, and follow the formulas in their makers' guides to vision.
"""

import math
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeAlias

from gateway.tokenization.images.header import Size, is_inline, size_of

LEAST_TOKENS = 3400
"""Families that cut tiles enlarge even a small image, to as many as 13 tiles of 256 tokens."""
MOST_TOKENS = 16_384
"""Qwen-VL's limit, which is the highest among open models."""
_USUAL_SIZE = Size(1024, 1024)
_COSTLY_SIZES = (Size(4096, 4096), Size(2048, 768))

_Formula: TypeAlias = Callable[[Size], int]


def _cells(size: Size, cell: float) -> int:
    return math.prod(math.ceil(side / cell) for side in size)


def _open_model(size: Size) -> int:
    return min(max(_cells(size, 16), LEAST_TOKENS), MOST_TOKENS)


def _claude(most: int, size: Size) -> int:
    return min(max(_cells(size, 28), math.ceil(size.width * size.height / 750)), most)


def _gemini_tiles(size: Size) -> int:
    return 258 * (1 if max(size) <= 384 else _cells(size, min(max(min(size) / 1.5, 256), 768)))


def _openai_tiles(base: int, per_tile: int, size: Size) -> int:
    shrink = max(1, max(size) / 2048, min(size) / 768)
    return base + per_tile * _cells(Size(*(max(round(side / shrink), 1) for side in size)), 512)


def _openai_patches(most: int, multiplier: float, size: Size) -> int:
    return math.ceil(min(_cells(size, 32), most) * multiplier)


_FORMULAS: tuple[tuple[str, _Formula], ...] = (
    (r"claude-(3|\w+-4(-[0-6]\b|\.[0-6]\b|-20|@|$))", partial(_claude, 1640)),
    (r"claude", partial(_claude, 4784)),
    (r"gemini-[12]", _gemini_tiles),
    (r"gemini", lambda size: 1120),
    (r"gpt-4o-mini", partial(_openai_tiles, 2833, 5667)),
    (r"gpt-[45][.\d]*-nano", partial(_openai_patches, 1536, 2.46)),
    (r"gpt-[45][.\d]*-mini|\bo4-mini", partial(_openai_patches, 1536, 1.72)),
    (r"gpt-4|gpt-5(\.1)?(-|$)|\bo[13]\b", partial(_openai_tiles, 85, 170)),
    (r"gpt-[5-9]", partial(_openai_patches, 16_384, 1.2)),
)


def has_formula(model: str) -> bool:
    return _formula_for(model) is not _open_model


def estimate_image(part: dict[str, Any], model: str) -> int:
    """`detail: low` is ignored, because not every model honours it."""
    formula = _formula_for(model)
    if size := size_of(part):
        return formula(size)
    # An image that is in the request and cannot be read will most likely be refused.
    return formula(_USUAL_SIZE) if is_inline(part) else max(map(formula, _COSTLY_SIZES))


@lru_cache(256)
def _formula_for(model: str) -> _Formula:
    return next((each for name, each in _FORMULAS if re.search(name, model, re.IGNORECASE)), _open_model)
