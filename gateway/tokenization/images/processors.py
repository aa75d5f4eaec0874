"""What each family's processor puts in place of an image's placeholder.

A processor's fields are the settings of the same name in the model's files, with transformers' defaults.
A model whose settings do not fit these types has no processor here, so its images are estimated.
"""

import math
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeAlias

import msgspec
from msgspec import Meta, Struct

from gateway.tokenization.images.header import Size

_Small: TypeAlias = Annotated[int, Meta(gt=0, le=2**16)]
_Pixels: TypeAlias = Annotated[int, Meta(gt=0, le=2**32)]
_LARGE_IMAGES = (Size(8192, 8192), Size(8000, 5600))


class Run(NamedTuple):
    """One special token, repeated."""

    token: str
    times: int = 1


Expansion: TypeAlias = list[str | Run]
"""Its texts are encoded together with the text beside them."""


class ImageProcessor(Struct, kw_only=True):
    placeholder: ClassVar[str]
    """What the chat template prints for an image."""
    do_resize: Literal[True] = True

    def expand(self, size: Size) -> Expansion:
        raise NotImplementedError

    def largest(self) -> Expansion:
        return max(map(self.expand, _LARGE_IMAGES), key=approximate_length)

    def is_exact_between(self, before: str, after: str) -> bool:
        """Whether the engine joins an expansion to these texts as plain encoding does."""
        return True


def approximate_length(expansion: Expansion) -> int:
    """Its texts are short separators, so they are guessed at four characters a token."""
    return sum(each.times if isinstance(each, Run) else len(each) // 4 + 1 for each in expansion)


class _Edges(Struct):
    longest_edge: _Pixels
    shortest_edge: _Pixels = 1


class _Square(Struct):
    height: _Small


class QwenVl(ImageProcessor):
    """Its `size` is an area in pixels, despite the names."""

    placeholder = "<|image_pad|>"
    size: dict[str, _Pixels] = {}
    min_pixels: _Pixels | None = None
    max_pixels: _Pixels | None = None
    patch_size: _Small = 14
    merge_size: _Small = 2

    def expand(self, size: Size) -> Expansion:
        least = self.min_pixels or self.size.get("shortest_edge", 56 * 56)
        most = self.max_pixels or self.size.get("longest_edge", 28 * 28 * 1280)
        return [Run(self.placeholder, _cells(size, self.patch_size * self.merge_size, least, most))]


class GlmV(ImageProcessor):
    placeholder = "<|image|>"
    size: _Edges = msgspec.field(default_factory=lambda: _Edges(28 * 28 * 15000, 112 * 112))
    patch_size: _Small = 14
    merge_size: _Small = 2
    temporal_patch_size: _Small = 2

    def expand(self, size: Size) -> Expansion:
        cell, frames = self.patch_size * self.merge_size, self.temporal_patch_size
        if (scale := cell / min(size)) > 1:
            size = Size(int(size.width * scale), int(size.height * scale))
        least, most = self.size.shortest_edge / frames, self.size.longest_edge / frames
        return [Run(self.placeholder, _cells(size, cell, least, most))]


def _cells(size: Size, cell: int, least: float, most: float) -> int:
    """How many square cells cover the image, once it is scaled to an area between `least` and `most`."""
    cells, area = math.prod(round(side / cell) for side in size), size.width * size.height
    if cells * cell**2 > most:
        return math.prod(max(math.floor(side / math.sqrt(area / most) / cell), 1) for side in size)
    if cells * cell**2 < least:
        return math.prod(math.ceil(side * math.sqrt(least / area) / cell) for side in size)
    return cells


class Gemma3(ImageProcessor):
    placeholder = "<start_of_image>"
    image_seq_length: _Small = 256
    do_pan_and_scan: Literal[False] | None = None

    def expand(self, size: Size) -> Expansion:
        tokens = Run("<image_soft_token>", self.image_seq_length)
        return ["\n\n<start_of_image>", tokens, "<end_of_image>\n\n"]

    def is_exact_between(self, before: str, after: str) -> bool:
        """vLLM merges line ends into one token only up to four."""
        is_between_images = before and not before.strip("\n")
        return not (is_between_images or before.endswith("\n\n\n") or after.startswith("\n\n\n"))


class Gemma4(ImageProcessor):
    placeholder = "<|image|>"
    max_soft_tokens: _Small = 280
    patch_size: _Small = 16
    pooling_kernel_size: _Small = 3

    def expand(self, size: Size) -> Expansion:
        cell, most = self.patch_size * self.pooling_kernel_size, self.max_soft_tokens
        scale = math.sqrt(most * cell**2 / (size.width * size.height))
        cells = math.prod(math.floor(scale * side / cell) for side in size)
        return ["<|image>", Run(self.placeholder, cells or min(max(size) // min(size), most)), "<image|>"]


class SmolVlm(ImageProcessor):
    """Also Idefics3, whose processor it shares."""

    placeholder = "<image>"
    size: _Edges
    max_image_size: _Edges
    image_seq_len: _Small = 169
    do_image_splitting: bool = True

    def __post_init__(self) -> None:
        if not self.size.longest_edge <= min(4096, 16 * self.max_image_size.longest_edge):
            raise ValueError("It would be resized twice, or have too many tiles.")

    def expand(self, size: Size) -> Expansion:
        columns, rows = self._tiles(size)
        mark, tile = "<fake_token_around_image>", Run(self.placeholder, self.image_seq_len)
        expansion: Expansion = []
        if self.do_image_splitting and columns * rows > 1:
            for row in range(1, rows + 1):
                for column in range(1, columns + 1):
                    expansion += [f"{mark}<row_{row}_col_{column}>", tile]
                expansion.append("\n")
            expansion.append("\n")
        return [*expansion, f"{mark}<global-img>", tile, mark]

    def _tiles(self, size: Size) -> tuple[int, int]:
        long, aspect, is_wide = self.size.longest_edge, size.width / size.height, size.width >= size.height
        short = int(long / aspect if is_wide else long * aspect)
        tile = self.max_image_size.longest_edge
        along, across = math.ceil(long / tile), math.ceil(max(short + short % 2, 1) / tile)
        return (along, across) if is_wide else (across, along)


class Llama4(ImageProcessor):
    placeholder = "<|image|>"
    size: _Square = msgspec.field(default_factory=lambda: _Square(336))
    max_patches: Annotated[int, Meta(gt=0, le=64)] = 16
    patch_size: _Small = 14
    pixel_shuffle_ratio: Annotated[float, Meta(gt=0, le=1)] = 0.5
    resize_to_max_canvas: Literal[False] = False

    def expand(self, size: Size) -> Expansion:
        tile = Run("<|patch|>", int((self.size.height // self.patch_size * self.pixel_shuffle_ratio) ** 2))
        columns, rows = self._tiles(size)
        column: Expansion = [tile, "<|tile_x_separator|>"]
        row: Expansion = [*column * (columns - 1), tile, "<|tile_y_separator|>"]
        grid = row * rows if columns * rows > 1 else []
        return ["<|image_start|>", *grid, "<|image|>", tile, "<|image_end|>"]

    def _tiles(self, size: Size) -> tuple[int, int]:
        """The grid that enlarges the image least or, if none holds it, that shrinks it least."""

        def misfit(grid: tuple[int, int]) -> tuple[bool, float, int]:
            scale = min(tiles * self.size.height / side for tiles, side in zip(grid, size, strict=True))
            return scale < 1, abs(scale - 1), math.prod(grid)

        most = self.max_patches
        grids = ((across, down) for across in range(1, most + 1) for down in range(1, most // across + 1))
        return min(grids, key=misfit)


class Pixtral(ImageProcessor):
    """As transformers scales an image. `TekkenPixtral` has mistral-common's way."""

    placeholder = "[IMG]"
    size: _Edges
    patch_size: _Small = 16
    spatial_merge_size: _Small = 1

    def expand(self, size: Size) -> Expansion:
        shrink, cell = max(max(size) / self.size.longest_edge, 1), self.patch_size * self.spatial_merge_size
        columns, rows = (math.ceil(max(self._round(side / shrink), 1) / cell) for side in size)
        row = Run(self.placeholder, columns)
        earlier_rows = [row, Run("[IMG_BREAK]")] * (rows - 1)
        return [*earlier_rows, row, Run("[IMG_END]")]

    def _round(self, pixels: float) -> int:
        return math.floor(pixels)


class TekkenPixtral(Pixtral):
    @classmethod
    def of(cls, longest_edge: int, patch_size: int, spatial_merge_size: int) -> "Pixtral":
        return cls(size=_Edges(longest_edge), patch_size=patch_size, spatial_merge_size=spatial_merge_size)

    def _round(self, pixels: float) -> int:
        return round(pixels)


class _KimiSize(Struct):
    max_height: _Small


class Kimi(ImageProcessor):
    """In transformers' format, whose `size` is in patches."""

    placeholder = "<|media_pad|>"
    size: _KimiSize
    max_patches: _Pixels = 16384
    patch_size: _Small = 14
    merge_size: _Small = 2

    def expand(self, size: Size) -> Expansion:
        patches = math.prod(max(side // self.patch_size, 1) for side in size)
        longest_side, cell = self.size.max_height * self.patch_size, self.patch_size * self.merge_size
        scale = min(1, math.sqrt(self.max_patches / patches), longest_side / max(size))
        cells = math.prod(math.ceil(max(int(side * scale), 1) / cell) for side in size)
        return [Run(self.placeholder, cells)]


_BY_MODEL_TYPE: dict[object, type[ImageProcessor]] = {
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), QwenVl),
    **dict.fromkeys(("glm4v", "glm4v_moe"), GlmV),
    **dict.fromkeys(("idefics3", "smolvlm"), SmolVlm),
    "gemma3": Gemma3,
    "gemma4": Gemma4,
    "llama4": Llama4,
    "mistral3": Pixtral,
    "kimi_k25": Kimi,
}


def find_processor(model_type: str, settings: dict[str, Any]) -> ImageProcessor | None:
    if not settings or (kind := _BY_MODEL_TYPE.get(model_type)) is None:
        return None
    try:
        return msgspec.convert(settings, kind)
    except msgspec.ValidationError:
        return None
