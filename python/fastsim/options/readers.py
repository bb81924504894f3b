"""Options as people write them. Each reader gives a value its one form, or raises `OptionError`.

A message that starts with "it" gets the option's name in that place.
"""

import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from fastsim.errors import OptionError

Path: TypeAlias = str | os.PathLike[str]
Shape: TypeAlias = Sequence[int | str | None]
Names: TypeAlias = str | Iterable[str] | None

_SIZE = r"-?\d+|\?"

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
# Each type with its other names.
TYPES = {
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "float32": ("fp32", "f32", "float", "single"),
    "float64": ("fp64", "f64", "double"),
    "int4": ("i4", "q4", "4", "4bit"),
    "int8": ("i8", "q8", "8", "8bit"),
    "int16": (),
    "int32": ("i32",),
    "int64": ("i64", "long"),
    **dict.fromkeys(["uint8", "uint16", "uint32", "uint64", "bool"], ()),
}


def one_of(*choices: str, **aliases: str) -> Callable[[object], str]:
    """Case, spaces, dashes and underscores do not matter."""

    def bare(value: object) -> str:
        return "".join(letter for letter in str(value).lower() if letter not in " _-")

    known = {bare(choice): choice for choice in choices} | aliases

    def read(value: object) -> str:
        if (choice := known.get(bare(value))) is None:
            raise OptionError(f"it must be one of {', '.join(choices)}, not {value!r}")
        return choice

    return read


def dtype(*choices: str) -> Callable[[object], str]:
    """A type's name, or a type of NumPy or PyTorch."""
    read = one_of(*choices, **{alias: name for name in choices for alias in TYPES[name]})

    def name(value: object) -> str:
        if value is float:
            return "float64"  # ONNX's "float" has 32 bits
        return value.__name__ if isinstance(value, type) else str(value).rpartition(".")[2]

    return lambda value: read(name(value))


def text(value: object) -> str:
    if not isinstance(value, str):
        raise OptionError(f"a name must be a string, not {value!r}")
    # Undecodable bytes on a command line arrive as surrogates, which the core cannot take.
    return value.encode(errors="replace").decode()


def names(value: Names) -> tuple[str, ...]:
    """One name or several."""
    if value is None:
        return ()
    return tuple(map(text, value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]))


def words(value: Names) -> tuple[str, ...]:
    """Names of rules or operators, which hold no commas or spaces, and so may be separated by them."""
    return tuple(dict.fromkeys(word for name in names(value) for word in name.replace(",", " ").split()))


def integer(value: Any, subject: str = "it") -> int:
    try:
        number = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        raise OptionError(f"{subject} must be a whole number, not {value!r}") from None
    if abs(number) >= 2**63:
        raise OptionError(f"{subject} is too large: {number}")
    return number


def count(value: Any) -> int:
    if not 0 < (number := integer(value)) < 2**31:
        raise OptionError(f"it must be at least 1 and below 2^31, not {number}")
    return number


def tolerance(value: Any) -> float:
    try:
        if 0 <= (number := float(value)) < float("inf"):
            return number
    except (TypeError, ValueError):
        pass
    raise OptionError(f"it must be a finite number of at least 0, not {value!r}")


def shape(value: str | Iterable[Any]) -> Shape:
    """Sizes and dim names. -1, `?` and None leave a dim as it is. As text: `1,3,h,w`, `[1, 3]` or `1x3x224x224`."""
    if isinstance(value, str):
        value = _entries(value)
    elif not isinstance(value, Iterable):
        raise OptionError(f"a shape must be a list of sizes, not {value!r}")
    return [_entry(unquoted(entry) if isinstance(entry, str) else entry) for entry in value]


def _entries(sizes: str) -> list[str]:
    sizes = unquoted(sizes)
    sizes = (sizes[1:-1] if sizes[:1] + sizes[-1:] in ("[]", "()") else sizes).strip()
    factors = re.split(r"\s*[xX*\xd7]\s*", sizes)
    numbers = sum(bool(re.fullmatch(_SIZE, factor)) for factor in factors)
    # A name may hold an x too, as `box2` does.
    is_product = numbers > 1 or all(re.fullmatch(rf"{_SIZE}|[A-Z]", factor) for factor in factors)
    if is_product and all(re.fullmatch(rf"{_SIZE}|\w+", factor) for factor in factors):
        return factors
    if re.fullmatch(rf"({_SIZE})(\s+({_SIZE}))+", sizes):
        return sizes.split()
    # Not the comma of `Max(1, n)`.
    return re.split(r",(?![^(]*\))", sizes.removesuffix(",")) if sizes else []


def unquoted(word: str) -> str:
    word = word.strip()
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] in "'\"" else word


def _entry(entry: Any) -> int | str | None:
    if entry is None or (isinstance(entry, str) and entry in ("?", "None", "none", "null")):
        return None
    if isinstance(entry, str) and not re.fullmatch(r"[-+\d.\s]*", entry):
        # Whatever was not understood would otherwise become the name of a dim, and pin nothing.
        is_slip = re.search(r"""[=:;?'"\[\]{}]|\b\d+[^\W\d]|\w\s+\d|^[^(]*[,)]|\([^)]*$""", entry)
        if is_slip or not re.search(r"[^\W\d]", entry):
            raise OptionError(f"{entry!r} is neither a size nor the name of a dim; a shape looks like 1,3,h,w")
        return text(entry)
    size = integer(entry, "a size")
    return None if size == -1 else size


def input_shapes(value: Mapping[str, Shape] | Shape | None) -> list[tuple[str, Shape]]:
    """Shapes by input, the shape of the only input, or what a command line would have."""
    if value is None:
        return []
    is_text = isinstance(value, Sequence) and all(isinstance(it, str) and re.search(r"[:=\[]", it) for it in value)
    if isinstance(value, str) or (is_text and value):
        return named_shapes(names(value))  # type: ignore[arg-type]
    pairs = value.items() if isinstance(value, Mapping) else [("", value)]
    return [(text(name), shape(sizes)) for name, sizes in pairs]


def named_shapes(arguments: Iterable[str]) -> list[tuple[str, Shape]]:
    """Each is `NAME:SHAPE`, `NAME=SHAPE` or `NAME[SHAPE]`, or several of those. The only name may be left out."""
    whole: list[str] = []
    for word in arguments:
        # The shell splits `x:[1, 3]` and `1 3` at the spaces.
        if whole and (whole[-1].endswith(",") or re.fullmatch(rf"(({_SIZE}) )+({_SIZE})", f"{whole[-1]} {word}")):
            word = f"{whole.pop()} {word}"
        whole.append(word)
    pairs = []
    for argument in (re.sub(r"^\s*\{(.*)\}\s*$", r"\1", argument) for argument in whole):
        several = list(map(_name_and_sizes, re.split(r"[,;\s]+(?=[^,;\s:=\[\]()]+\s*[:=\[(])", argument)))
        # Unless each part has a name, the separator belongs to one.
        is_list = all(name and sizes.count("(") == sizes.count(")") for name, sizes in several)
        pairs += several if is_list else [_name_and_sizes(argument)]
    return [(text(unquoted(name)), shape(sizes)) for name, sizes in pairs]


def _name_and_sizes(argument: str) -> tuple[str, str]:
    """The name may hold any of the signs itself, as `data:0` does."""
    for form in (r"(.*)[:=]([^:=\[]*|\s*\[[^:=]*)", r"(.*)(\[.*\]|\([-\d?,\s]*\))\s*"):
        if match := re.fullmatch(form, argument, re.DOTALL):
            return match[1], match[2]
    return "", argument


def dims(value: Mapping[str, Any] | Names) -> list[tuple[str, int]]:
    """Sizes by name, or `NAME=SIZE` with commas between several."""
    # A name may hold commas too, as in `Max(1, n)`.
    pairs = keyed(value, "NAME=SIZE", lambda argument: re.sub(r"(=\s*\d+)\s*,", r"\1\n", argument).splitlines())
    return unambiguous(((text(name), integer(size, f"the size of {name!r}")) for name, size in pairs), "sizes")


def type_pairs(value: Mapping[Any, Any] | Names) -> list[tuple[str, str]]:
    """New types by old ones, or `FROM=TO` with commas or spaces between several."""
    read = dtype(*(name for name in TYPES if name != "int4"))
    pairs = keyed(value, "FROM=TO", lambda argument: words(re.sub(r"\s*(=|:|->)\s*", "=", argument)))
    return unambiguous(((read(old), read(new)) for old, new in pairs), "types")


def keyed(value: Mapping[Any, Any] | Names, form: str, split: Callable[[str], Iterable[str]]) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    pairs = []
    for argument in names(value):
        found = [piece.rpartition("=") for piece in split(argument) if piece.strip()]
        if not found or not all(key.strip() for key, _, _ in found):
            raise OptionError(f"it takes {form}, not {argument!r}")
        pairs += [(key.strip(), item) for key, _, item in found]
    return pairs


def unambiguous(pairs: Iterable[tuple[str, Any]], kind: str) -> list[tuple[str, Any]]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise OptionError(f"{key!r} is given two {kind}")
    return list(found.items())


def path(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise OptionError(f"it must be a path, not {type(value).__name__}")
    return os.fsdecode(value)


def arrays(value: object) -> str | Mapping[str, Any]:
    """Arrays by input name, or the path of a file of them."""
    if isinstance(value, Mapping):
        return value
    if not isinstance(value, str | os.PathLike):
        raise OptionError(f"it must be a path or arrays by name, not {type(value).__name__}")
    path = os.path.expanduser(os.fsdecode(value))
    if not path or path.lower().endswith(".onnx"):
        raise OptionError(f"it takes an .npz file of inputs, not {path!r}")
    return path


def samples(value: object) -> Literal[True] | str | Mapping[str, Any] | None:
    """As `arrays`, or True for generated ones."""
    if isinstance(value, bool):
        return value or None
    return arrays(value) or True


def growth(value: float | str | None) -> int | float | None:
    """Bytes as a number, or text such as `64MB`, `1.5 GiB` or `10%`."""
    if value is None:
        return None
    text = str(int(value) if isinstance(value, float) and value >= 1000 and value.is_integer() else value)  # 80e6
    match = re.fullmatch(r"(\d+|\d*\.\d+(?=\s*[%kmg]))\s*(?:(%)|([kmg]i?|)b?)", text.strip().lower())
    if not match:
        raise OptionError(f"the growth must be a size such as 64MB, or a share such as 10%, not {value!r}")
    return float(match[1]) / 100 if match[2] else min(round(float(match[1]) * UNITS[match[3]]), 2**62)


def size(value: float | str | None) -> int | None:
    """Bytes as a number, or text such as `80MB` or `1.5 GiB`."""
    with suppress(OptionError):
        if (count := growth(value)) is None or (isinstance(count, int) and count > 0):
            return count
    raise OptionError(f"it must be a size such as 80MB, not {value!r}")
