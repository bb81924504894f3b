"""What a check is given."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from numpy.typing import ArrayLike


class Subject(Protocol):
    """A model whose weights are read on demand."""

    def skeleton(self) -> bytes:
        """A serialised ModelProto with its nodes in topological order.

        Every tensor of 1 KiB or more is external, and its `offset` is an index for `read_weight`.
        """

    def read_weight(self, index: int) -> bytes:
        """The raw little-endian bytes of one external tensor."""


class Settings(NamedTuple):
    """The user's say in a check."""

    inputs: str | os.PathLike[str] | Mapping[str, ArrayLike] | None = None
    """Real inputs, or an .npz file of them. The others are generated to fit."""
    shapes: Mapping[str, Sequence[int]] | None = None
    """The shapes at which to test some inputs. The key "" means the only input."""
    rtol: float | None = None
    """By default it follows the precision of the output and of the weights."""
    atol: float | None = None
    """By default `rtol` times the largest magnitude in the output."""
    runs: int = 1
    """At least this many runs with different data, unless every input is given."""
    may_be_empty: bool = True
    """Whether the result has to work where a dim of an input is 0."""
    custom_libraries: Sequence[str] = ()
    """Shared libraries of custom operators for onnxruntime."""
    measures_drift: bool = False
    purpose: str = "check"
    """What messages call the inputs."""
