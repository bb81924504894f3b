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


class Masking(Enum):
    """Which tokens of a batch's last sequence a mask hides. The value is how a run's label says so."""

    HOLE = ""
    """The second one, unless the style asks for whole masks."""
    LEFT_PADDING = "left-padded"
    """The first few. Under a causal mask, their own rows are then wholly masked."""
    EVERYTHING = "one-row-empty"


_WORDS = np.array(["a", "the", "Fast", "model", "42"], object)


def generate(
    spec: Input, layout: Layout, style: Style, masking: Masking, seed: int
) -> NDArray[Any] | list[NDArray[Any]]:
    # Seeded by name, so that giving one input leaves the data of the others as it was.
    rng = np.random.default_rng([seed, zlib.crc32(spec.name.encode())])

    def tensor() -> NDArray[Any]:
        shape = layout.shapes[spec.name]
        is_mask = spec.is_mask and spec.dtype != object
        elements = _mask(spec, layout, style, masking) if is_mask else _elements(spec, layout, style, rng)
        return np.broadcast_to(elements, shape).astype(spec.dtype, order="C")

    return [tensor(), tensor()] if spec.is_sequence else tensor()


def _elements(spec: Input, layout: Layout, style: Style, rng: np.random.Generator) -> Any:
    shape = layout.shapes[spec.name]
    if spec.dtype == object:
        return rng.choice(_WORDS, shape)
    if spec.dtype == bool:
        return rng.integers(0, 2, shape)
    if spec.dtype.kind in "iu":
        return 0 if style is Style.ZERO_INDICES else _integers(spec, layout, style, rng)
    return rng.standard_normal(shape) if style is Style.VARIED else rng.uniform(0.1, 1, shape)


def _mask(spec: Input, layout: Layout, style: Style, masking: Masking) -> NDArray[Any]:
    """Ones, with some zeros so that a dropped or misread mask shows."""
    mask = np.ones(layout.shapes[spec.name])
    if not mask.size:
        return mask
    length, last = mask.shape[-1], mask[-1] if mask.ndim > 1 else mask
    if masking is Masking.HOLE:
        if style is Style.VARIED and length > 2:
            mask.reshape(-1, length)[-1, 1] = 0
        return mask
    # Where there is a cache, the padding lies in it.
    padding = min(layout.past or length, length // 2)
    last[..., : padding if masking is Masking.LEFT_PADDING else length] = 0
    if spec.dtype.kind == "f" and mask.ndim == 4 and "att" in spec.name.lower():  # it is added to the scores
        return np.where(mask, 0, np.finfo(spec.dtype).min)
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
