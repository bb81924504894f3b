"""Users' own rules as the core takes them. It does the parsing, since importing `onnx` would cost more than a run."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

from fastsim.errors import OptionError

RuleSource: TypeAlias = tuple[str, str | bytes]
"""A text after its origin, or a model that holds one function after that function's name."""


def read(value: Any) -> list[RuleSource]:
    """A path, a text or a `FunctionProto`, or several of them."""
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return [_source(item) for item in (value if is_several else [value])]


def read_files(paths: Iterable[str]) -> list[RuleSource]:
    return [_file(path) for path in paths]


def _source(given: object) -> RuleSource:
    # Every function has an arrow, which Windows does not even allow in a path.
    if isinstance(given, str) and ("=>" in given or "\n" in given):
        return "the rules", _encodable(given.removeprefix("\ufeff"))
    if isinstance(given, str | os.PathLike):
        return _file(os.fsdecode(given))
    if (onnx := sys.modules.get("onnx")) and isinstance(given, onnx.FunctionProto):
        model = onnx.helper.make_model(onnx.GraphProto(name="rules"), functions=[given])
        return given.name, model.SerializeToString()
    raise OptionError(f"it takes paths, text or onnx.FunctionProtos, not {type(given).__name__}")


def _file(path: str) -> RuleSource:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            return _encodable(path), file.read()
    except UnicodeDecodeError:
        raise OptionError(f"{path} is not text in UTF-8") from None
    except (OSError, ValueError) as error:
        raise OptionError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
