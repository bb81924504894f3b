"""Makes seeded data that a model is likely to accept."""

import re
import zlib
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsim.checking.signature import Input
from fastsim.checking.sizes import Layout


class Style(Enum):
    """How bold the data is. The later styles show fewer faults, but more models accept them."""

    VARIED = auto()
    POSITIVE = auto()
    """Floats between 0 and 1, whole masks, and 1 for integers of unknown meaning."""
    ZERO_INDICES = auto()
    """The same, with 0 for all integers that are not masks."""


_WORDS = np.array(["a", "the", "Fast", "model", "42"], object)


def generate(spec: Input, layout: Layout, style: Style, seed: int) -> NDArray[Any] | list[NDArray[Any]]:
    # Seeded by name, so that giving one input leaves the data of the others as it was.
    rng = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])

    def tensor() -> NDArray[Any]:
        shape = layout.shapes[spec.name]
        return np.broadcast_to(_elements(spec, layout, style, rng), shape).astype(spec.dtype, order="C")

    return [tensor(), tensor()] if spec.is_sequence else tensor()


def _elements(spec: Input, layout: Layout, style: Style, rng: np.random.Generator) -> Any:
    shape = layout.shapes[spec.name]
    if spec.dtype == object:
        return rng.choice(_WORDS, shape)
    if spec.is_mask:
        return _mask(shape, has_hole=style is Style.VARIED)
    if spec.dtype == bool:
        return rng.integers(0, 2, shape)
    if spec.dtype.kind in "iu":
        return 0 if style is Style.ZERO_INDICES else _integers(spec, layout, style, rng)
    return rng.standard_normal(shape) if style is Style.VARIED else rng.uniform(0.1, 1, shape)


def _mask(shape: tuple[int, ...], has_hole: bool) -> NDArray[Any]:
    """Ones, with a hole so that a dropped mask shows. The first token stays: each query needs one to attend to."""
    mask = np.ones(shape)
    if has_hole and mask.size and shape[-1] > 2:
        mask.reshape(-1, shape[-1])[-1, 1] = 0
    return mask


def _integers(spec: Input, layout: Layout, style: Style, rng: np.random.Generator) -> Any:
    name, shape = spec.name.lower(), layout.shapes[spec.name]
    if "position" in name and shape:
        return (layout.past + np.arange(shape[-1])) % (spec.table_rows or 2**31)
    if spec.table_rows:
        return rng.integers(0, min(spec.table_rows, np.iinfo(spec.dtype).max), shape)
    if re.search("len(gth)?s?(_k)?$", name) and len(shape) <= 2:
        return _length(name, layout) if style is Style.VARIED else 1
    if style is Style.POSITIVE:
        return 1
    if re.search("type|segment", name):
        return rng.integers(0, 2, shape)
    if spec.dtype.itemsize == 1:  # pixels, or quantized values
        return rng.integers(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max, shape, endpoint=True)
    # Not 0, which may be a divisor; and small unless they are tokens, since they may be sizes or trip counts.
    return rng.integers(1, 100 if re.search("ids|token", name) else 5, shape)


def _length(name: str, layout: Layout) -> int:
    """The value of an input that states how long another one is."""
    if "past" in name:
        return layout.past
    if name.endswith("seqlens_k"):  # GroupQueryAttention wants the index of the last token
        return layout.past + layout.new - 1
    return layout.past + layout.new if "total" in name else layout.new
