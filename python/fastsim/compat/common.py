"""What both stand-ins do: refuse what has no translation, and report a failed check by value."""

import warnings
from collections.abc import Iterable, Mapping, Sequence

from fastsim.errors import OptionError
from fastsim.files.loading import GivenModel
from fastsim.job import Observer
from fastsim.options import Path, Request, Shape
from fastsim.options import readers as read
from fastsim.result import Result
from fastsim.run import run

FOLDING = ("fold-constants", "fold-half-precision")
SEE_DOCS = "docs/migrating.md lists what it takes"


def refuse_others(peer: str, given: Mapping[str, object], harmless: Mapping[str, Sequence[object]]) -> None:
    """An argument without a translation passes only with a value that asks for what fastsim does anyway."""
    for name, value in given.items():
        if name not in harmless:
            raise OptionError(f"fastsim does not take the argument {name} in place of {peer}: {SEE_DOCS}")
        if (list(value) if isinstance(value, tuple | set | frozenset) else value) not in harmless[name]:
            raise OptionError(f"fastsim has nothing like {peer}'s {name}={value!r}: leave it out; {SEE_DOCS}")


def rules_for(peer: str, passes: Iterable[str] | None, table: Mapping[str, Sequence[str]]) -> list[str]:
    """Our rules that do the work of these passes of theirs."""
    names = read.words(passes)
    if unknown := [name for name in names if name not in table]:
        raise OptionError(
            f"fastsim cannot skip {peer}'s {', '.join(unknown)}; it knows {', '.join(table)}. "
            "Its own rules are skipped with --skip, or with fastsim.simplify(skip=...)"
        )
    return [rule for name in names for rule in table[name]]


def fixed_shapes(pairs: Iterable[tuple[str, Shape]]) -> dict[str, list[int]]:
    """Shapes to test at, which leave no dim open."""
    shapes = {}
    for name, shape in pairs:
        if name in shapes:
            raise OptionError(f"{repr(name) if name else 'the input'} is given two test shapes")
        shapes[name] = [size for size in shape if isinstance(size, int) and size >= 0]
        if len(shapes[name]) != len(shape):
            raise OptionError(f"the test shape of {repr(name) if name else 'the input'} needs a size for every dim")
    return shapes


def attempt(model: GivenModel, output: Path | None, request: Request, *, for_proto: bool) -> Result | None:
    """None if a check ran and failed. These callers get no report, so what they must know becomes a warning.

    A result `for_proto` borrows the weights of a `ModelProto`, and must be used up before the caller can change that.
    """
    # A check reads every weight for each model that it builds, and each of those would hold a copy.
    result = run(model, output, request, Observer(), borrows=for_proto and not request.wants_check)
    report = result.report
    if result._rejection:
        warnings.warn(f"fastsim: {result._rejection.error(report)}", stacklevel=3)
        return None
    for warning in report.warnings:
        warnings.warn(f"fastsim: {warning}", stacklevel=3)
    if report.check and report.check.status == "unchecked":
        warnings.warn(f"fastsim: the result could not be checked: {report.check.reason}", stacklevel=3)
    return result
