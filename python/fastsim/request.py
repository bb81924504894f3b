"""Everything that one run is asked to do, and the reading of options as people write them."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from fastsim.errors import OptionError

Path: TypeAlias = "str | os.PathLike[str]"
Shape: TypeAlias = Sequence[int | str | None]
Weights: TypeAlias = Literal["auto", "inline", "external"]
InitializerInputs: TypeAlias = Literal["auto", "constants", "keep"]
Choice = TypeVar("Choice", bound=str)

WEIGHTS: tuple[Weights, ...] = ("auto", "inline", "external")
INITIALIZER_INPUTS: tuple[InitializerInputs, ...] = ("auto", "constants", "keep")
UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


class CheckRequest(NamedTuple):
    inputs: Path | Mapping[str, Any] | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    rtol: float | None = None
    atol: float | None = None
    runs: int = 1


class Request(NamedTuple):
    """Not public: it also has what only `compat` asks for."""

    input_shapes: Sequence[tuple[str, Shape]] = ()
    overwrite_fixed_dims: bool = False
    dims: Sequence[tuple[str, int]] = ()
    distinct_dims: bool = False
    nonempty_dims: bool = False
    outputs: Sequence[str] = ()
    dropped_outputs: Sequence[str] = ()
    initializer_inputs: InitializerInputs = "auto"
    exact: bool = False
    opset: int | None = None
    skip: Sequence[str] = ()
    keep: Sequence[str] = ()
    max_growth: int | float | None = None
    """Bytes if an int, a share of the model's size if a float."""
    explain: Sequence[str] = ()
    forbid: Sequence[str] = ()
    weights: Weights = "auto"
    reuse_weights: bool = False
    check: CheckRequest | None = None
    custom_libraries: Sequence[str] = ()


def one_of(option: str, value: Choice, choices: Sequence[Choice]) -> Choice:
    if value not in choices:
        raise OptionError(f"{option} must be one of {', '.join(choices)}, not {value!r}")
    return value


def text(value: object) -> str:
    if not isinstance(value, str):
        raise OptionError(f"a name must be a string, not {value!r}")
    # Undecodable bytes on a command line arrive as surrogates, which the core cannot take.
    return value.encode(errors="replace").decode()


def names(value: str | Iterable[str] | None) -> tuple[str, ...]:
    """One name or several."""
    return tuple(map(text, [value] if isinstance(value, str) else value or ()))


def words(value: str | Iterable[str] | None) -> tuple[str, ...]:
    """Names of rules or operators, which hold no commas or spaces, and so may be separated by them."""
    return tuple(dict.fromkeys(word for name in names(value) for word in name.replace(",", " ").split()))


def integer(value: Any, subject: str) -> int:
    try:
        number = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        raise OptionError(f"{subject} must be a whole number, not {value!r}") from None
    if abs(number) >= 2**63:
        raise OptionError(f"{subject} is too large: {number}")
    return number


def shape(value: str | Iterable[Any]) -> Shape:
    """Sizes and dim names. -1, `?` and None leave a dim as it is. As text: `1,3,h,w`, `[1, 3]` or `1x3x224x224`."""
    if isinstance(value, str):
        inner = value.strip().removeprefix("[").removesuffix("]").strip()
        inner = inner[1:-1] if inner[:1] + inner[-1:] == "()" else inner
        separator = "x" if re.fullmatch(r"[-\d?]+(\s*x\s*[-\d?]+)+", inner) else ","
        value = inner.strip().removesuffix(",").split(separator) if inner else []
    elif not isinstance(value, Iterable):
        raise OptionError(f"a shape must be a list of sizes, not {value!r}")
    return [_entry(entry.strip() if isinstance(entry, str) else entry) for entry in value]


def _entry(entry: Any) -> int | str | None:
    if entry is None or (isinstance(entry, str) and entry in ("?", "None")):
        return None
    if isinstance(entry, str) and not re.fullmatch(r"[-+\d.\s]*", entry):
        return text(entry)
    size = integer(entry, "a size")
    return None if size == -1 else size


def input_shapes(value: Mapping[str, Shape] | Shape | None) -> list[tuple[str, Shape]]:
    """Shapes by input, or the shape of the only input."""
    if value is None:
        return []
    pairs = value.items() if isinstance(value, Mapping) else [("", value)]
    return [(text(name), shape(sizes)) for name, sizes in pairs]


def dims(pairs: Iterable[tuple[str, Any]]) -> list[tuple[str, int]]:
    sizes: dict[str, int] = {}
    for name, value in pairs:
        size = integer(value, f"the size of {name!r}")
        if sizes.setdefault(text(name), size) != size:
            raise OptionError(f"the dim {name!r} is given two sizes")
    return list(sizes.items())


def growth(value: int | str | None) -> int | float | None:
    """Bytes as a number, or text such as `64MB`, `1.5 GiB` or `10%`."""
    if value is None:
        return None
    match = re.fullmatch(r"(\d+|\d*\.\d+(?=\s*[%kmg]))\s*(?:(%)|([kmg]i?|)b?)", str(value).strip().lower())
    if not match:
        raise OptionError(f"the growth must be a size such as 64MB, or a share such as 10%, not {value!r}")
    return float(match[1]) / 100 if match[2] else min(int(float(match[1]) * UNITS[match[3]]), 2**62)
