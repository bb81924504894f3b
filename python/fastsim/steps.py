"""What one rewrite did, as the core sketched it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple


class Port(NamedTuple):
    """A value that a node reads or computes."""

    identity: int
    """Tells values apart, which names do not."""
    name: str
    form: str
    """As in `float[2,?]`."""
    is_constant: bool


class Sketch(NamedTuple):
    operator: str
    text: str
    """The node in ONNX's text syntax."""
    inputs: list[Port]
    outputs: list[Port]


class Step(NamedTuple):
    """A node that was changed in place is both removed and added."""

    rule: str
    subject: str
    removed: list[Sketch]
    added: list[Sketch]
    is_partial: bool
    """Whether it touched more nodes than are listed."""

    @classmethod
    def read(cls, fields: tuple[Any, ...]) -> Step:
        rule, subject, removed, added, is_partial = fields
        return cls(rule, subject, [_sketch(*node) for node in removed], [_sketch(*node) for node in added], is_partial)

    def lines(self) -> Iterator[str]:
        yield f"{self.rule}: {self.subject}"
        yield from (f"  - {node.text}" for node in self.removed)
        yield from (f"  + {node.text}" for node in self.added)
        if self.is_partial:
            yield "  and more nodes"


def _sketch(operator: str, text: str, inputs: list[Any], outputs: list[Any]) -> Sketch:
    return Sketch(operator, text, [Port(*port) for port in inputs], [Port(*port) for port in outputs])
