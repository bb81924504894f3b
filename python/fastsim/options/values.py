"""Values for inputs, as people write them. The core fits them to the inputs' types and shapes."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastsim.errors import OptionError
from fastsim.options import readers

_TRUTHS = {"true": 1, "false": 0}


class Value(NamedTuple):
    dims: tuple[int, ...]
    elements: tuple[int | float, ...]


def read(given: Mapping[str, Any] | readers.Names) -> list[tuple[str, Value]]:
    """Values by name, or `NAME=VALUE` with commas between several."""
    pairs = readers.keyed(
        given if isinstance(given, Mapping) else _rejoined(readers.names(given)), "NAME=VALUE", _split
    )
    return readers.unambiguous((_named(readers.text(name), value) for name, value in pairs), "values")


def _rejoined(words: Sequence[str]) -> list[str]:
    """The shell splits `x=[1, 2]` at the space."""
    whole: list[str] = []
    for word in words:
        is_open = whole and (whole[-1].endswith(",") or whole[-1].count("[") > whole[-1].count("]"))
        whole.append(f"{whole.pop()} {word}" if is_open and "=" not in word else word)
    return whole


def _split(argument: str) -> list[str]:
    return re.sub(r"(=[^=]*),(?=[^,=\]]+=)", "\\1\0", argument).split("\0")


def _named(name: str, given: object) -> tuple[str, Value]:
    if not name:
        raise OptionError("a value needs the name of its input")
    try:
        return name, _value(_parsed(given) if isinstance(given, str) else given)
    except (TypeError, ValueError, OverflowError, RecursionError):
        import reprlib

        forms = "a number, true, false, or a rectangular list of those"
        raise OptionError(f"the value of {name!r} must be {forms}, not {reprlib.repr(given)}") from None


def _parsed(text: str) -> object:
    """`1`, `true`, `1,2`, `[1 2]`, `(1, 2)` or `[[1], [2]]`."""
    import json

    text = readers.unquoted(text).replace("(", "[").replace(")", "]")
    text = re.sub(r"(?<=[^\s,\[])\s+(?=[^\s,\]])", ",", text)
    numbers = re.sub(r"[^\s,\[\]]+", lambda word: json.dumps(_number(word[0])), text)
    items = json.loads(re.sub(r",\s*\]", "]", f"[{numbers}]"))
    if not items:
        raise ValueError(text)
    return items if len(items) > 1 else items[0]


def _number(word: str) -> int | float:
    if word.lower() in _TRUTHS:
        return _TRUTHS[word.lower()]
    if re.fullmatch(r"[-+]?[\d_]+", word):
        return int(word)
    if math.isinf(number := float(word)) and "inf" not in word.lower():
        raise OverflowError(word)
    return number


def _value(given: Any) -> Value:
    if isinstance(given, int):
        return Value((), (int(given) if abs(given) < 2**64 else float(given),))
    if isinstance(given, float):
        return Value((), (float(given),))
    if hasattr(given, "shape") and hasattr(given, "reshape"):  # An array, whose shape a list loses if it is empty.
        flat = _value(given.reshape(-1).tolist())
        if len(flat.elements) != math.prod(given.shape):
            raise ValueError(given)
        return Value(tuple(given.shape), flat.elements)
    if not isinstance(given, list | tuple | range):
        raise TypeError(given)
    rows = [_value(row) for row in given]
    [inner] = {row.dims for row in rows} or {()}
    return Value((len(rows), *inner), tuple(element for row in rows for element in row.elements))
