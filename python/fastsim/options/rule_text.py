"""A text of users' rules as the functions that it holds. `onnx.parser` reads them, one at a time."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

from onnx import FunctionProto, TensorProto, parser

from fastsim.errors import OptionError

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|#[^\n]*', re.DOTALL)
_ATTRIBUTE = r"([<,]\s*\w+)"
_KINDS = "(?:float|int|string|tensor|graph|sparse_tensor|type_proto)"
# Older releases of onnx recurse until they crash.
_MAX_DEPTH = 32

# The parser stores elements in wider fields, and lets them overflow. Half floats are written as their bits.
_RANGES: dict[int, range] = {
    TensorProto.BOOL: range(2),
    TensorProto.INT8: range(-(2**7), 2**7),
    TensorProto.UINT8: range(2**8),
    TensorProto.INT16: range(-(2**15), 2**15),
    TensorProto.UINT32: range(2**32),
    **dict.fromkeys([TensorProto.UINT16, TensorProto.FLOAT16, TensorProto.BFLOAT16], range(2**16)),
}

# What people write, and how `onnx.parser` wants it. None of these adds or removes a line.
_RESPELLINGS = (
    (r"[^\S\n]", " "),  # such as the no-break spaces of a web page
    (r"(?<![\w.])\+(?=[\w.])", ""),  # +1
    (r"(?<![\w.])\.(?=\d)", "0."),  # .5
    (r"<(\s*)>", r"\1"),
    (r"(?<!=)>(\s*\([^()]*\)\s*)<([^<>]*)>", r", \2>\1"),  # attributes on both sides of the inputs
    (rf"{_ATTRIBUTE} *: *[a-z]\w*(?=\s*[,>])", r"\1"),  # a function's attribute with a type and no default
    (rf"{_ATTRIBUTE} *: *(?!{_KINDS}s?\b)\w+(?=\s*=)", r"\1"),  # axis: int64 = 1
    (r"\b(value_(floats?|strings))(?=\s*=\s*[-\d\[])", r"\1: \2"),  # value_float = 2
    (rf'{_ATTRIBUTE}(?=\s*=\s*\[[^\]"]*[.A-Za-z])', r"\1: floats"),  # [1, 2.5]
    (rf"{_ATTRIBUTE}(?=\s*=\s*\[\s*\])", r"\1: ints"),
    (r"\b(seq|map|optional)(?=\s*[,)])(?![^\[]*\])", r'"\1"'),  # a value that is named like a type
)


def functions(origin: str, text: str) -> Iterator[tuple[str, FunctionProto]]:
    """Each with the place where it starts."""
    line = 1
    for part in _split(origin, text):
        start = line + part.count("\n", 0, len(part) - len(part.lstrip()))
        try:
            function = parser.parse_function(part)
        except Exception as error:  # Beside its own errors come those of C++ and of protobuf.
            words = error.args[0].decode(errors="replace") if isinstance(error, parser.ParseError) else str(error)
            if found := re.fullmatch(r"\[ParseError at position \(line: (\d+).*?\n.*?\n(.*)", words, re.DOTALL):
                start, words = line + int(found[1]) - 1, found[2]
            raise OptionError(f"{origin}, line {start}: {words}") from None
        for slip in _slips(function):
            raise OptionError(f"{origin}, line {start}, in {function.name}: {slip}")
        yield f"{origin}, line {start}", function
        line += part.count("\n")


def _slips(function: FunctionProto) -> Iterator[str]:
    """What would silently change the meaning of a rule."""
    defined = {*function.input, *(name for node in function.node for name in node.output)}
    yield from (f"{value.name} is not defined" for value in function.value_info if value.name not in defined)
    attributes = chain(function.attribute_proto, *(node.attribute for node in function.node))
    for tensor in (attribute.t for attribute in attributes):
        for number in (*tensor.int32_data, *tensor.uint64_data):
            if number not in _RANGES.get(tensor.data_type, [number]):
                yield f"{number} is out of the range of {TensorProto.DataType.Name(tensor.data_type).lower()}"


def _split(origin: str, text: str) -> list[str]:
    """The text of each function, respelt. Meanwhile a number in quotes stands for each string."""
    strings: list[str] = []

    def hide(match: re.Match[str]) -> str:
        strings.append(match[1])
        return f'"{len(strings) - 1}"' if match[1] else ""

    def restored(part: str) -> str:
        return re.sub(r'"(\d+)"', lambda number: strings[int(number[1])], part)

    text = _STRING_OR_COMMENT.sub(hide, text).rstrip()
    for pattern, spelling in _RESPELLINGS:
        text = re.sub(pattern, spelling, text)
    ends, depth = [0], 0
    for bracket in re.finditer(r"[<({})]|(?<!=)>", text):
        depth += 1 if bracket[0] in "<({" else -1
        if depth > _MAX_DEPTH:
            line = restored(text[: bracket.end()]).count("\n") + 1
            raise OptionError(f"{origin}, line {line}: brackets are nested more than {_MAX_DEPTH} deep")
        if bracket[0] == "}" and not depth and bracket.end() < len(text):
            ends.append(bracket.end())
    return [restored(text[start:end]) for start, end in pairwise([*ends, len(text)])]
