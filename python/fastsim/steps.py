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
    attributes: list[str]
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
    replaced: list[tuple[Port, Port]]
    """Values that gave way, each with the one that is read in its place."""
    is_partial: bool
    """Whether it touched more nodes than are listed."""

    @classmethod
    def read(cls, fields: tuple[Any, ...]) -> Step:
        rule, subject, removed, added, replaced, is_partial = fields
        removed, added = ([_sketch(*node) for node in nodes] for nodes in (removed, added))
        return cls(rule, subject, removed, added, [(Port(*old), Port(*new)) for old, new in replaced], is_partial)

    @property
    def forwarded(self) -> list[tuple[Port, Port]]:
        """The replacements by a value that no added node computes."""
        computed = {port.identity for node in self.added for port in node.outputs}
        return [(old, new) for old, new in self.replaced if new.identity not in computed]

    def lines(self) -> Iterator[str]:
        yield f"{self.rule}: {self.subject}"
        yield from (f"  - {node.text}" for node in self.removed)
        yield from (f"  + {node.text}" for node in self.added)
        for old, new in self.forwarded:
            yield f"  {old.name} is now {new.form if new.is_constant else new.name}"
        if self.is_partial:
            yield "  and more nodes"


def _sketch(operator: str, attributes: list[str], text: str, inputs: list[Any], outputs: list[Any]) -> Sketch:
    return Sketch(operator, attributes, text, [Port(*port) for port in inputs], [Port(*port) for port in outputs])
