"""A report's table for a notebook, which brings its own styles."""

from fastsim.page.markup import Markup, table, tag
from fastsim.report import Report, remarks, table_rows


def render(report: Report) -> str:
    sentences = [*(text for text, _ in remarks(report)), *(f"Warning: {warning}" for warning in report.warnings)]
    return str(tag("div", figures(report), (tag("p", sentence) for sentence in sentences)))


def figures(report: Report) -> Markup:
    (headings, _), *rows = table_rows(report)
    body = ([tag("b", cell) if "bold" in style else cell for cell in cells] for cells, style in rows)
    return table(headings, body, ".figures" if report.models else "")
