"""HTML as values. Any plain string is escaped, so text from a model cannot become markup."""

import html
from collections.abc import Iterable
from typing import TypeAlias

from fastsim.text import printable

# No name or sentence needs more, and a model's may have megabytes.
MAX_LETTERS = 600


class Markup(str):
    """Text that is HTML already."""

    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def join(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(html.escape(printable(shortened(content, MAX_LETTERS))))
    return Markup("".join(map(join, content or ())))


def tag(name: str, *content: Content, **attributes: str | float) -> Markup:
    """`name` may have classes after it, as in `div.tile.wide`. An `_` in an attribute stands for a dash."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    settings = "".join(f' {key.replace("_", "-")}="{_value(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{settings}>{join(content)}</{name}>")


def _value(value: str | float) -> str:
    return html.escape(printable(value)) if isinstance(value, str) else f"{round(value, 1):g}"


def table(headings: Iterable[Content], rows: Iterable[Iterable[Content]], kind: str = "") -> Markup:
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    return tag(f"table{kind}", head, tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows)))


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
