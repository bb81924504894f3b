"""One rewrite as two small pictures: its nodes before, and after."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastsim._core import NodeSummary, Port, Step
from fastsim.page.layout import Box, arrange
from fastsim.page.markup import Markup, shortened, tag
from fastsim.text import printable

# A step that touches the whole graph is shown by this many nodes.
SAMPLE = 4
MAX_PORTS, MAX_DETAILS, MAX_LETTERS = 8, 4, 26
# In pixels, for the monospaced fonts of the style sheet.
HEAD_LETTER, LETTER, LINE, PADDING = 7.3, 6.1, 13, 9


class Label(NamedTuple):
    kind: str
    head: str
    details: Sequence[str]
    tooltip: str


class Drawing(NamedTuple):
    svg: Markup | None = None
    """None if there is nothing to show."""
    width: float = 0


def draw(step: Step) -> tuple[Drawing, Drawing]:
    before, after = _Picture(), _Picture()
    removed, added = (nodes[:SAMPLE] if step.is_partial else nodes for nodes in (step.removed, step.added))
    replaced = [] if step.is_partial else step.replaced
    # A node that went last was by then reading the new values.
    computed = {port.identity for node in added for port in node.outputs}
    former = {new.identity: old for old, new in replaced if new.identity in computed}
    before.add_nodes(removed, {old.identity for old, _ in replaced}, former)
    after.add_nodes(added, {new.identity for _, new in replaced}, {})
    for old, _ in replaced[:MAX_PORTS]:
        before.add_value(old)
    for old, new in [] if step.is_partial else step.forwarded()[:MAX_PORTS]:
        after.add_result(old, after.add_value(new))
    return before.finish("Before"), after.finish("After")


class _Picture:
    def __init__(self) -> None:
        self._labels: dict[Box, Label] = {}
        self._producers: dict[int, Box] = {}

    def add_nodes(self, nodes: Sequence[NodeSummary], results: set[int], former: dict[int, Port]) -> None:
        """`results` are read elsewhere, even if these nodes read them too. `former` are drawn in place of inputs."""
        operands = [[former.get(port.identity, port) for port in node.inputs] for node in nodes]
        read = {port.identity for inputs in operands for port in inputs} - results
        for node, inputs in zip(nodes, operands, strict=True):
            # A constant is a line in the box of its reader, unless one of these nodes computes it.
            constants = [port for port in inputs if port.is_constant and port.identity not in self._producers]
            sources = [self.add_value(port) for port in [it for it in inputs if it not in constants][:MAX_PORTS]]
            forms = [port.form for port in constants]
            if sources and inputs[0] in constants:
                forms[0] = f"first: {forms[0]}"
            details = [*node.attributes, *forms]
            if len(details) > MAX_DETAILS:
                details[MAX_DETAILS - 1 :] = [f"and {len(details) - MAX_DETAILS + 1} more"]
            box = self._add(Label("node", node.operator, details, node.text), sources)
            self._producers |= {port.identity: box for port in node.outputs}
            for port in [port for port in node.outputs if port.identity not in read][:MAX_PORTS]:
                self.add_result(port, box)

    def add_value(self, port: Port) -> Box:
        if port.identity not in self._producers:
            self._producers[port.identity] = self._add(_label("constant" if port.is_constant else "value", port), [])
        return self._producers[port.identity]

    def add_result(self, port: Port, source: Box) -> None:
        self._add(_label("value", port)._replace(details=[]) if port.is_constant else _label("value", port), [source])

    def _add(self, label: Label, sources: list[Box]) -> Box:
        head, *details = (shortened(printable(line), MAX_LETTERS) for line in (label.head, *label.details))
        width = max(
            [len(head) * (HEAD_LETTER if label.kind == "node" else LETTER), *(len(it) * LETTER for it in details)]
        )
        box = Box(width + 2 * PADDING, LINE * (1 + len(details)) + PADDING + 2, sources)
        self._labels[box] = label._replace(head=head, details=details)
        return box

    def finish(self, description: str) -> Drawing:
        if not self._labels:
            return Drawing()
        width, height = arrange(list(self._labels))
        arrows = "".join(arrow for box in self._labels for arrow in _arrows(box))
        # It shrinks a little to fit, and scrolls beyond that.
        style = f"width:{width:.0f}px;min-width:{0.7 * width:.0f}px"
        shapes = tag("path.arrows", d=arrows), (_shape(box, label) for box, label in self._labels.items())
        frame = f"0 0 {width:.0f} {height:.0f}"
        return Drawing(tag("svg", shapes, viewBox=frame, style=style, role="img", aria_label=description), width)


def _label(kind: str, port: Port) -> Label:
    # Exporters' names differ at their ends.
    name = port.name if len(port.name) <= MAX_LETTERS else f"…{port.name[1 - MAX_LETTERS :]}"
    form = [] if port.form.startswith("undefined") else [port.form]
    return Label(kind, name, form, " ".join([*form, port.name]))


def _shape(box: Box, label: Label) -> Markup:
    radius = 5 if label.kind == "node" else 11
    outline = tag("rect", x=box.x - box.width / 2, y=box.top, width=box.width, height=box.height, rx=radius)
    baseline = box.top + LINE + 3
    lines = (
        tag("text", line, x=box.x, y=baseline + LINE * row) for row, line in enumerate([label.head, *label.details])
    )
    return tag(f"g.{label.kind}", tag("title", label.tooltip), outline, lines)


def _arrows(box: Box) -> Iterator[str]:
    """SVG paths, each from its tip upwards. They end in the order of the operands."""
    spacing = min(box.width / max(len(box.sources), 1), 22)
    for slot, source in enumerate(box.sources):
        x, y = box.x + (slot - (len(box.sources) - 1) / 2) * spacing, box.top - 1
        yield f"M{x - 3:.0f} {y - 4:.0f}l3 4l3 -4m-3 4v-4"
        y -= 4
        while True:
            bottom = source.top + source.height
            middle = (y + bottom) / 2
            yield f"C{x:.0f} {middle:.0f} {source.x:.0f} {middle:.0f} {source.x:.0f} {bottom:.0f}"
            if not source.is_waypoint:
                break
            x, y, (source,) = source.x, source.top, source.sources
            yield f"V{y:.0f}"
