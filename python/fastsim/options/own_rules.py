"""Users' own rules as the core takes them."""

import os
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from fastsim.errors import OptionError
from fastsim.options import readers


class RuleSource(NamedTuple):
    origin: str
    """Where the function is from, for messages."""
    model: bytes
    """A serialised model that holds the function."""


def read(value: Any) -> list[RuleSource]:
    """A path, a text or a `FunctionProto`, or several of them."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return [source for item in (value if is_several else [value]) for source in _sources(item)]


def read_files(paths: Iterable[str]) -> list[RuleSource]:
    return [source for path in paths for source in _from_file(path)]


def _sources(given: object) -> list[RuleSource]:
    # Every function has an arrow, which Windows does not even allow in a path.
    if isinstance(given, str) and ("=>" in given or "\n" in given):
        return _from_text("the text", given.removeprefix("\ufeff"))
    if isinstance(given, str | os.PathLike):
        return _from_file(os.fsdecode(given))
    if (onnx := sys.modules.get("onnx")) and isinstance(given, onnx.FunctionProto):
        return [_source("", given)]
    raise OptionError(f"it takes paths, text or onnx.FunctionProtos, not {type(given).__name__}")


def _from_file(path: str) -> list[RuleSource]:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            text = file.read()
    except UnicodeDecodeError:
        raise OptionError(f"{path} is not text in UTF-8") from None
    except (OSError, ValueError) as error:
        raise OptionError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    return _from_text(path, text)


def _from_text(origin: str, text: str) -> list[RuleSource]:
    from fastsim.options.rule_text import functions

    return [_source(f"{place}, ", function) for place, function in functions(origin, readers.text(text))]


def _source(place: str, function: Any) -> RuleSource:
    from onnx import GraphProto, helper

    model = helper.make_model(GraphProto(name="rules"), functions=[function])
    return RuleSource(readers.text(f"{place}in {function.name}"), model.SerializeToString())
