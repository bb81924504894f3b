"""The page, section by section. It has no script, and loads nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from importlib import resources

from fastsim import _core
from fastsim.options import OPTIONS, Request
from fastsim.page.drawing import draw
from fastsim.page.markup import Content, Markup, join, table, tag
from fastsim.page.notebook import figures
from fastsim.report import Check, Drift, Example, Explanation, Report, is_cache, worst_first
from fastsim.text import counted, format_bytes, format_share

# Longer lists fold the rest away, and beyond the last figure leave it out.
OPERATORS_SHOWN, ROWS_SHOWN, MAX_ROWS = 12, 8, 200
# How wide a rule's two pictures may be in half a row, and side by side in a whole one. They shrink a little to fit.
HALF_WIDTH, FULL_WIDTH = 540, 1180
DOUBT = ("lossy", "yours", "rounds", "exact")
HEAD = Markup(
    '<meta charset="utf-8"><meta name="generator" content="fastsim">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def render(
    name: str, request: Request, report: Report, examples: list[Example], left: list[Explanation], faults: Sequence[str]
) -> str:
    """`left` has every node of the result, and `faults` say why that was rejected, if it was."""
    style = Markup(resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
    head = tag("head", HEAD, tag("title", f"{name}: what fastsim changed"), tag("style", style))
    body = tag(
        "main",
        tag("header", tag("p", f"What fastsim {_core.VERSION} changed in"), tag("h1", name), _options(request)),
        tag("div.remark.bad", (tag("p", line) for line in faults[:ROWS_SHOWN])) if faults else None,
        _tiles(report, request),
        (tag("p.remark.doubtful", tag("b", "Warning: "), warning) for warning in report.warnings),
        (tag("p.remark", note) for note in report.notes),
        _section("Models", figures(report)) if report.models else None,
        _section("Operators", _operators(report)),
        _section("The check", _checks(report)) if report.check else None,
        _section("Rewrites", _rewrites(report, examples)),
        _section("What stays, and why", _remainder(left)),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def _section(title: str, content: Content) -> Markup:
    return tag("section", tag("h2", title), content)


def _options(request: Request) -> Content:
    def spelt(name: str) -> str:
        value = getattr(request, name)
        if isinstance(value, bool) or OPTIONS[name].repeats or not isinstance(value, str | int | list | tuple):
            return request.spell(name)
        return request.spell(name, list(map(_word, value)) if isinstance(value, list | tuple) else [str(value)])

    return tag("p.options", (tag("code", spelt(name)) for name in OPTIONS if request._is_set(name) and name != "html"))


def _word(item: str | tuple[str, object]) -> str:
    if isinstance(item, str):
        return item
    name, value = item
    if isinstance(value, list):
        return f"{name}:{','.join('?' if size is None else str(size) for size in value)}"
    return f"{name}={value}"


def _bar(side: str, value: int, most: int) -> Markup:
    return tag(f"i.bar.{side}", style=f"width:{100 * value / most:.2f}%") if value else tag("i.bar.none")


def _tiles(report: Report, request: Request) -> Markup:
    nodes = _tile("Nodes", report.before.nodes, report.after.nodes, "{:,}".format)
    size = _tile("Size", report.before.size, report.after.size, format_bytes)
    return tag("div.tiles", nodes, size, _verdict(report, request))


def _tile(title: str, old: int, new: int, show: Callable[[int], str]) -> Markup:
    share = (new - old) / old if old else 0
    change = "the same" if new == old else "about the same" if abs(share) < 0.0005 else f"{share:+.1%}"
    bars = (
        (tag("span", side), tag("span", _bar(side, value, max(old, new))), tag("span", show(value)))
        for side, value in (("before", old), ("after", new))
    )
    return tag("div.tile", tag("h3", title), tag("p.figure", show(new), tag("small", change)), tag("div.pair", bars))


def _verdict(report: Report, request: Request) -> Markup:
    checks = [own.check for own in report.models.values() or [report] if own.check]
    drifts = [drift for check in checks for drift in check.drifts]
    drifts = [drift for drift in drifts if not is_cache(drift.output)] or drifts
    if report.check is None:
        mood, word, text = "plain", "Not run", f"{request.spell('check')} runs both models and compares their outputs."
    elif report.check.status == "passed":
        largest = max((it.largest for check in checks for it in check.differences), default=0)
        runs = counted(sum(len(check.runs) for check in checks), "run")
        outcome = f"differ by at most {_number(largest)}" if largest else "are identical"
        mood, word, text = "good", "Passed", f"In {runs} in onnxruntime, the outputs {outcome}."
        if drifts:
            text = (
                f"In {runs}, the narrower types moved the outputs by up to {_share(max(it.relative for it in drifts))}."
            )
        if report.check.caveat:
            mood, word, text = "doubtful", "In doubt", f"{text} {report.check.caveat}"
    else:
        mood, word = ("bad", "Failed") if report.check.status == "failed" else ("doubtful", "Unchecked")
        text = report.check.reason
    return tag(f"div.tile.{mood}", tag("h3", "Check"), tag("p.figure", word), tag("p", text))


def _operators(report: Report) -> Content:
    before, after = report.before.operators, report.after.operators
    counts = [(before.get(name, 0), after.get(name, 0), name) for name in sorted({*before, *after})]
    counts.sort(key=lambda count: -count[0] - count[1])
    most = max((max(old, new) for old, new, _ in counts), default=0)

    def row(old: int, new: int, name: str) -> Markup:
        bars = tag("span", _bar("before", old, most), _bar("after", new, most))
        numbers = tag("span.old", f"{old:,}"), tag("span.new" if new else "span.new.gone", f"{new:,}")
        return tag("li", tag("code", name, title=name), numbers, bars)

    legend = tag("p.legend", (tag("span", tag(f"i.bar.{side}"), side) for side in ("before", "after")))
    rows = [row(*count) for count in counts[:MAX_ROWS]]
    summary = tag("summary", counted(len(counts) - OPERATORS_SHOWN, "more operator"))
    rest = tag("details", summary, tag("ul", rows[OPERATORS_SHOWN:]), _left_out(len(counts)))
    return legend, tag("div.operators", tag("ul", rows[:OPERATORS_SHOWN]), rest if rows[OPERATORS_SHOWN:] else None)


def _left_out(rows: int) -> Content:
    return tag("p.aside", f"{rows - MAX_ROWS:,} more are left out.") if rows > MAX_ROWS else None


def _number(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "not comparable"


def _share(value: float) -> str:
    return format_share(value) if math.isfinite(value) else "not comparable"


def _checks(report: Report) -> Iterator[Content]:
    for name, own in (report.models or {"": report}).items():
        if own.check:
            status = "in doubt" if own.check.caveat else own.check.status
            yield name and tag("h3", tag("code", name), f": {status}"), _check(own.check)


def _check(check: Check) -> Iterator[Content]:
    def within(is_within: bool) -> Markup:
        return tag("span.good", "yes") if is_within else tag("span.bad", "no")

    on_logits = ["KL divergence", "Same top token"] if any(it.kl is not None for it in check.drifts) else []

    def drift(it: Drift) -> list[Content]:
        logits = [""] * len(on_logits) if it.kl is None else [_number(it.kl), f"{it.top1:.1%}"]
        return [it.output, _share(it.relative), _number(it.largest), *logits, within(it.within_tolerance)]

    yield from (tag("p", sentence) for sentence in (check.reason, check.caveat, *check.notes) if sentence)
    if check.drifts:
        drifts = worst_first(check.drifts)
        yield tag(
            "p.aside", "What the narrower types cost. Drift is the error's root mean square, against the output's."
        )
        headings = ["Output", "Drift", "Largest difference", *on_logits, "Passes"]
        yield _folded(headings, list(map(drift, drifts)))
        yield tag("p.aside", "All other rewrites, checked without the narrower types:")
    if differences := worst_first(check.differences):
        rows = [[it.output, _number(it.largest), within(it.within_tolerance)] for it in differences]
        yield _folded(["Output", "Largest difference", "Within tolerance"], rows)
    if check.runs:
        runs = tag("ul", (tag("li", tag("code", run)) for run in check.runs[:MAX_ROWS]))
        yield tag("details", tag("summary", f"The sizes of the {counted(len(check.runs), 'run')}"), runs)


def _folded(headings: list[str], rows: Sequence[Sequence[Content]]) -> Iterator[Content]:
    yield table(headings, rows[:ROWS_SHOWN], ".figures")
    if rest := rows[ROWS_SHOWN:MAX_ROWS]:
        summary = tag("summary", counted(len(rows) - ROWS_SHOWN, "more output"))
        yield tag("details", summary, table(headings, rest, ".figures"), _left_out(len(rows)))


def _rewrites(report: Report, examples: list[Example]) -> Iterator[Content]:
    if not examples:
        yield tag("p", "No rule applied.")
        return
    yield tag(
        "p.aside",
        "Each rule that fired, with its first instance in this model. An exact rule changes no bit of any output. "
        "One that rounds gives results that are equal in real arithmetic, and may differ in their last bits.",
    )
    known = {rule.name: (rule.description, rule.accuracy) for rule in _core.rules()}
    about = {step.rule: known.get(step.rule, ("One of your own rules", "yours")) for step, _ in examples}
    # What a reader has most reason to doubt comes first.
    examples.sort(key=lambda it: (DOUBT.index(about[it.step.rule][1]), -report.rules[it.step.rule]))
    yield tag("div.rules", (_rule(step, at, report.rules[step.rule], *about[step.rule]) for step, at in examples))


def _rule(step: _core.Step, place: str, count: int, description: str, accuracy: str) -> Markup:
    badge, times = tag(f"span.badge.{accuracy}", accuracy), tag("span.count", counted(count, "time"))
    before, after = draw(step)
    sides = (("before", before.svg or tag("p.aside", "no node")), ("after", after.svg or tag("p.aside", "removed")))
    pictures = (tag(f"figure.{side}", tag("figcaption", side), picture) for side, picture in sides)
    width = before.width + after.width
    return tag(
        f"article.rule.{'stacked' if width > FULL_WIDTH else 'wide' if width > HALF_WIDTH else 'narrow'}",
        tag("h3", tag("code", step.rule), badge, times),
        tag("p", description),
        tag("div.instance", pictures) if before.svg or after.svg else None,
        _place(step, place),
    )


def _place(step: _core.Step, place: str) -> Iterator[Content]:
    where = f"At {place}{', of which this is a part' if step.is_partial else ''}"
    if lines := step.changes():
        yield tag("details", tag("summary", where), tag("pre", Markup("\n".join(map(join, lines)))))
    else:
        yield tag("p.aside", where)


def _sentence(reason: str) -> Iterator[Content]:
    """The core puts names and options between backticks."""
    for index, part in enumerate((reason[:1].upper() + reason[1:]).split("`")):
        yield tag("code", part) if index % 2 else part


def _remainder(groups: list[Explanation]) -> Iterator[Content]:
    reasons: dict[str, list[Explanation]] = {}
    for group in sorted(groups, key=lambda group: -group.nodes):
        reasons.setdefault(group.reason, []).append(group)
    for reason, own in sorted(reasons.items(), key=lambda item: -sum(it.nodes for it in item[1]))[:MAX_ROWS]:
        chips = (tag("code", tag("b", f"{it.nodes:,}"), f" {it.operator}", title=it.example) for it in own[:MAX_ROWS])
        example = tag("p.aside", f"Such as {own[0].example}")
        yield tag("div.reason", tag("p", _sentence(reason)), tag("p.chips", chips), example)
    yield _left_out(len(reasons)) if reasons else tag("p", "No node is left.")
