"""What a run did: as a value, as a table and as JSON."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from fastsim import _core
from fastsim.text import counted, format_bytes, format_share, printable

FORMAT_VERSION = 1
_OUTPUTS_SHOWN = 4

# A line of text, and the style in which a terminal shows it.
Line = tuple[str, str]
# The same for the cells of a row.
Row = tuple[list[str], str]


class Summary(NamedTuple):
    """One model in figures. Subgraphs and functions count too."""

    operators: Mapping[str, int]
    size: int
    """The bytes of the model file and its data files."""

    @property
    def nodes(self) -> int:
        return sum(self.operators.values())


class Explanation(NamedTuple):
    """The nodes of one operator that stay for the same reason."""

    operator: str
    nodes: int
    reason: str
    example: str

    def __str__(self) -> str:
        return f"{self.nodes} {self.operator}: {self.reason} ({'' if self.nodes == 1 else 'such as '}{self.example})"


class Example(NamedTuple):
    """The first step of a rule."""

    step: _core.Step
    place: str


class Difference(NamedTuple):
    """How far one output of the result strayed from the original's, over all runs."""

    output: str
    largest: float
    """The largest absolute difference; infinite if shapes, types or the places of NaN differ."""
    within_tolerance: bool

    def __str__(self) -> str:
        return f"Largest difference in {self.output}: {self.largest:.3g}"


class Drift(NamedTuple):
    """How far the lossy steps moved one output, over all runs."""

    output: str
    largest: float
    """The largest absolute difference; infinite if shapes differ, or there is a new NaN or infinity."""
    relative: float
    """The root mean square of the difference, as a share of the output's own."""
    kl: float | None
    """For logits, the mean KL divergence of the predictions from the original's."""
    top1: float | None
    """For logits, the share of positions whose top token is the same."""
    within_tolerance: bool
    unoptimized: float | None = None
    """Where the figures are those of a default session: `relative` with the optimiser off, and each result rounded."""

    def __str__(self) -> str:
        predictions = "" if self.kl is None else f"; KL divergence {self.kl:.3g}, same top token {self.top1:.1%}"
        return f"Drift in {self.output}: {format_share(self.relative)}, at most {self.largest:.3g}{predictions}"


class Check(NamedTuple):
    """The outcome of running the original and the result side by side."""

    status: Literal["passed", "failed", "unchecked"]
    reason: str = ""
    """Why it failed or could not be checked."""
    differences: tuple[Difference, ...] = ()
    runs: tuple[str, ...] = ()
    """The sizes and switches of each run, such as `batch=2, sequence=5, use_cache=True`."""
    drifts: tuple[Drift, ...] = ()
    """What the lossy steps cost. `differences` is then that of the other steps."""
    default_session: bool = False
    """Whether the result also ran in a default session of onnxruntime. A failure is then that session's alone."""
    notes: tuple[str, ...] = ()
    caveat: str = ""
    """Why a check that has passed is no reason to trust the result yet."""


_Figures = TypeVar("_Figures", Difference, Drift)


class Report(NamedTuple):
    before: Summary
    after: Summary
    rules: Mapping[str, int]
    """How often each rule fired, for those that did."""
    explanations: Mapping[str, tuple[Explanation, ...]]
    """For each operator named in `explain`, `forbid` or `without`."""
    check: Check | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    files: tuple[str, ...]
    """What the last save wrote."""
    models: Mapping[str, "Report"] = {}
    """For a folder, each model's own report by its path. The other fields then hold the totals."""

    def __str__(self) -> str:
        return "\n".join(text for text, _ in [*lines(self), *((f"warning: {printable(w)}", "") for w in self.warnings)])

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts. Keys may be added under the same `version`, but none changes."""

        def summary(side: Summary) -> dict[str, Any]:
            return {"nodes": side.nodes, "size": side.size, "operators": dict(side.operators)}

        return {
            "version": FORMAT_VERSION,
            "before": summary(self.before),
            "after": summary(self.after),
            "rules": dict(self.rules),
            "explanations": {op: [group._asdict() for group in groups] for op, groups in self.explanations.items()},
            "check": self.check and _check_to_dict(self.check),
            "notes": list(self.notes),
            "warnings": list(self.warnings),
            "files": list(self.files),
        } | ({"models": {name: report.to_dict() for name, report in self.models.items()}} if self.models else {})


def _check_to_dict(check: Check) -> dict[str, Any]:
    def plain(record: Difference | Drift) -> dict[str, Any]:
        # JSON has no infinity.
        return {key: None if value == float("inf") else value for key, value in record._asdict().items()}

    return {
        "status": check.status,
        "reason": check.reason,
        "differences": list(map(plain, check.differences)),
        "runs": list(check.runs),
        "default_session": check.default_session,
        "notes": list(check.notes),
        "caveat": check.caveat,
    } | ({"drifts": list(map(plain, check.drifts))} if check.drifts else {})


def lines(report: Report, *, verbosity: int = 0) -> Iterator[Line]:
    """Everything but the warnings."""
    yield from _aligned(table_rows(report), 12 if report.models else 9)
    if report.rules:
        yield "", ""
        width = max(map(len, report.rules))
        about = {rule.name: rule.description for rule in _core.rules() if verbosity > 0}
        for rule, count in report.rules.items():
            yield f"{rule:{width}}  {count:>7,}  {about.get(rule, '')}".rstrip(), ""
    if sentences := list(remarks(report, is_verbose=verbosity > 0)):
        yield "", ""
    yield from ((printable(text), style) for text, style in sentences)


def remarks(report: Report, *, is_verbose: bool = False) -> Iterator[Line]:
    """The sentences under the tables."""
    yield from _explanations(report)
    yield from ((note, "") for note in report.notes)
    yield from _checks(report, is_verbose)
    if report.files:
        yield _written(report), ""


def table_rows(report: Report) -> list[Row]:
    """The figures of each operator, or in a folder of each model. The headings and the totals are bold."""
    before, after = report.before, report.after
    if report.models:
        headings = ["Model", "Nodes before", "Nodes after", "Size before", "Size after"]
        models = ((_model_cells(name, own), "") for name, own in report.models.items())
        return [(headings, "bold"), *models, (_model_cells("Total", report), "bold")]
    names = sorted({*before.operators, *after.operators})
    nodes, style = _count_row("Nodes", before.nodes, after.nodes)
    return [
        (["Operator", "Before", "After", "Change"], "bold"),
        *(_count_row(name, before.operators.get(name, 0), after.operators.get(name, 0)) for name in names),
        (nodes, f"bold {style}"),
        (["Size", format_bytes(before.size), format_bytes(after.size), ""], "bold"),
    ]


def _model_cells(name: str, report: Report) -> list[str]:
    sides = report.before, report.after
    return [printable(name), *(f"{side.nodes:,}" for side in sides), *(format_bytes(side.size) for side in sides)]


def _count_row(name: str, old: int, new: int) -> Row:
    style = "green" if new < old else "yellow" if new > old else "dim"
    return [printable(name), f"{old:,}", f"{new:,}", f"{new - old:+,}" if new != old else ""], style


def _aligned(rows: list[Row], cell_width: int) -> Iterator[Line]:
    width = max(len(cells[0]) for cells, _ in rows)
    for (name, *cells), style in rows:
        yield "  ".join([name.ljust(width), *(cell.rjust(cell_width) for cell in cells)]).rstrip(), style


def _written(report: Report) -> str:
    if not report.models:
        return f"Wrote {' and '.join(report.files)}"
    name, first = next(iter(report.models.items()))
    copies = len(report.files) - sum(len(own.files) for own in report.models.values())
    copied = f", and copied {counted(copies, 'other file')}" if copies else ""
    return f"Wrote {counted(len(report.models), 'model')} to {first.files[0][: -len(name)]}{copied}"


def _explanations(report: Report) -> Iterator[Line]:
    for operator, groups in report.explanations.items():
        yield from ((str(group), "") for group in groups)
        if not groups:
            yield f"No {operator} is left.", ""


def _checks(report: Report, is_verbose: bool) -> Iterator[Line]:
    if not report.models:
        yield from _check(report.check, is_verbose)
    for name, own in report.models.items():
        # The differences of each model would fill a screen.
        check = own.check if is_verbose or not own.check or own.check.drifts else own.check._replace(differences=())
        yield from ((f"{name}: {text}", style) for text, style in _check(check, is_verbose))


def _check(check: Check | None, is_verbose: bool) -> Iterator[Line]:
    if check is None:
        return
    if check.status == "unchecked":
        yield f"The result could not be checked: {check.reason}", "bold yellow"
        return
    yield from ((f"Ran with {run}", "dim") for run in check.runs if is_verbose and run)
    if is_verbose or not check.drifts:
        yield from _outputs(check.differences, is_verbose, _differences_in)
    if check.drifts:
        yield f"The lossless steps differ by at most {max(it.largest for it in check.differences):.3g}.", ""
        yield from _outputs(check.drifts, is_verbose, _drifts_in)
    yield from ((note, "") for note in check.notes)
    if check.caveat:
        yield check.caveat, "bold yellow"
    else:
        yield f"The check {check.status}.", "bold green" if check.status == "passed" else "bold red"


def is_cache(output: str) -> bool:
    """Whether an output is state for the next step, rather than an answer."""
    name = output.lower().replace("represent", "")
    return any(word in name for word in ("present", "past", "cache", "key_values"))


def worst_first(figures: Sequence[_Figures]) -> list[_Figures]:
    """Failures, then logits, then other answers, and caches last."""

    def rank(it: Difference | Drift) -> tuple[bool, bool, bool, float]:
        size = it.relative if isinstance(it, Drift) else it.largest
        return it.within_tolerance, is_cache(it.output), "logit" not in it.output.lower(), -size

    return sorted(figures, key=rank)


def _outputs(
    figures: Sequence[_Figures], is_verbose: bool, summarise: Callable[[str, list[_Figures]], str]
) -> Iterator[Line]:
    """A line for each of the outputs that matter most, one for the other answers, and one for all caches."""
    ranked = worst_first(figures)
    answers = [it for it in ranked if not is_cache(it.output)]
    caches = [it for it in ranked if is_cache(it.output)]
    if is_verbose:
        groups = [([it], "") for it in ranked]
    else:
        groups = [([it], "") for it in answers[:_OUTPUTS_SHOWN]]
        groups += [(answers[_OUTPUTS_SHOWN:], "more outputs"), (caches, "caches")]
    for group, noun in groups:
        if group:
            text = str(group[0]) if len(group) == 1 else summarise(f"{len(group)} {noun}", group)
            yield text, "" if all(it.within_tolerance for it in group) else "red"


def _differences_in(outputs: str, differences: list[Difference]) -> str:
    return f"Largest difference in {outputs}: {max(it.largest for it in differences):.3g}"


def _drifts_in(outputs: str, drifts: list[Drift]) -> str:
    return f"Drift in {outputs}: at most {format_share(max(it.relative for it in drifts))}"
