"""A report's table for a notebook, which brings its own styles."""

from __future__ import annotations

from fastsim.page.markup import Markup, table, tag
from fastsim.report import Report, format_bytes, remarks


def render(report: Report) -> str:
    sentences = [*(text for text, _ in remarks(report)), *(f"Warning: {warning}" for warning in report.warnings)]
    figures = models_table(report) if report.models else _operators_table(report)
    return str(tag("div", figures, (tag("p", sentence) for sentence in sentences)))


def models_table(report: Report) -> Markup:
    def row(name: str, own: Report) -> list[str]:
        sides = own.before, own.after
        return [name, *(f"{side.nodes:,}" for side in sides), *(format_bytes(side.size) for side in sides)]

    rows = [row(name, own) for name, own in report.models.items()]
    total = [tag("b", cell) for cell in row("Total", report)]
    return table(["Model", "Nodes before", "Nodes after", "Size before", "Size after"], [*rows, total], ".figures")


def _operators_table(report: Report) -> Markup:
    def row(name: str, old: int, new: int) -> list[str]:
        return [name, f"{old:,}", f"{new:,}", f"{new - old:+,}" if new != old else ""]

    before, after = report.before, report.after
    names = sorted({*before.operators, *after.operators})
    rows = [row(name, before.operators.get(name, 0), after.operators.get(name, 0)) for name in names]
    totals = [
        row("Nodes", before.nodes, after.nodes),
        ["Size", format_bytes(before.size), format_bytes(after.size), ""],
    ]
    return table(
        ["Operator", "Before", "After", "Change"], [*rows, *([tag("b", it) for it in cells] for cells in totals)]
    )
