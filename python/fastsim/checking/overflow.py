"""Finds the node at which a NaN or an infinity starts.

Each float result gets a probe: the sum of its elements, scaled so that it is finite exactly if they all are. The
search then walks back from the output. So it passes over an infinity that does no harm, as a masked score's.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from fastsim.checking import caches, drift
from fastsim.checking.search import Trial
from fastsim.checking.session import RunError, Subject
from fastsim.checking.stages import Runner
from fastsim.files import walks

_SCALE = 2.0**-40


class Site(NamedTuple):
    """A node of the result."""

    operator: str
    names: tuple[str, ...]
    """Its own if it has one, and those of its results."""

    def __str__(self) -> str:
        return f'{self.operator} "{self.names[0]}"'


class Origin(NamedTuple):
    path: list[Site]
    """From the first node that makes a NaN or an infinity to the output that shows it."""
    upstream: list[Site]
    """What the first of those is computed from, the nearest first."""

    @property
    def start(self) -> str:
        match self.path:
            case [Site("Cast"), reader, *_]:  # the name of a Cast that was added tells nobody where it is
                return f"the Cast ahead of {reader}"
            case [first, *_]:
                return str(first)
        return "an input"


def find_origin(candidate: Subject, trials: Sequence[Trial], libraries: Sequence[str]) -> Origin | None:
    """None if `candidate` runs and is finite wherever the original is. Raises LoadError and RunError."""
    with closing(Runner(candidate, libraries)) as runner:
        graph = runner.model.graph
        flow = _Flow(ModelProto.FromString(runner.model.SerializeToString()).graph)
        scales = caches.Scales(graph, candidate, trials[0].feed)
        drift.round_every_half(graph)
        probed = _Prober().attach(graph)
        graph.output.append(helper.make_tensor_value_info(probed.vector, TensorProto.FLOAT, None))
        outcomes = runner.run([drift.retyped(scales.quantize(trial.feed), graph) for trial in trials])
    for trial, outcome in zip(trials, outcomes, strict=True):
        if isinstance(outcome, RunError):
            raise outcome
        for name, expected in trial.outputs.items():
            if drift.has_new_infinity(expected, outcome[name]):
                return flow.trace(name, dict(zip(probed.values, outcome[probed.vector].tolist(), strict=True)))
    return None


class _Probed(NamedTuple):
    values: list[str]
    vector: str
    """Holds the sum of each of them."""


class _Prober:
    def __init__(self) -> None:
        self._count = 0

    def attach(self, graph: GraphProto) -> _Probed:
        """Adds the probes of `graph`, and leads those of its subgraphs out to it."""
        declared = (*graph.value_info, *graph.output)
        floats = {
            it.name for it in declared if it.type.tensor_type.elem_type in (TensorProto.FLOAT16, TensorProto.FLOAT)
        }
        nodes: list[NodeProto] = []
        scale, one = self._constant(nodes, np.float32(_SCALE)), self._constant(nodes, np.ones(1, np.int64))
        parts = [self._zeros(nodes, [""])]  # a Concat needs an operand
        for node in graph.node:
            nodes.append(node)
            # A weight that is dequantized would have to be held for its probe. Its reader shows the fault as well.
            results = [name for name in node.output if name in floats and node.op_type != "DequantizeLinear"]
            if not node.domain and node.op_type in ("If", "Loop", "Scan"):
                parts.append(self._lead_out(node, nodes))
            for name in results:
                scaled = self._add(nodes, "Mul", self._add(nodes, "Cast", name, to=TensorProto.FLOAT), scale)
                total = self._add(nodes, "ReduceSum", scaled, keepdims=0)
                parts.append(_Probed([name], self._add(nodes, "Reshape", total, one)))
        probed = self._joined(nodes, parts)
        walks.replace_nodes(graph, nodes)
        return probed

    def _lead_out(self, node: NodeProto, nodes: list[NodeProto]) -> _Probed:
        """An If gives 0 for the branch not taken, and a loop the sums of its first iteration that goes wrong."""
        bodies = list(walks.subgraphs(node))
        inner = list(map(self.attach, bodies))
        for body, own in zip(bodies, inner, strict=True):
            tail: list[NodeProto] = []
            joined = self._joined(tail, [it if it is own else self._zeros(tail, it.values) for it in inner])
            body.node.extend(tail)
            body.output.append(helper.make_tensor_value_info(joined.vector, TensorProto.FLOAT, [len(joined.values)]))
        node.output.append(result := self._name())
        if node.op_type == "If":
            return joined._replace(vector=result)
        for attribute in node.attribute:
            if attribute.name in ("scan_output_axes", "scan_output_directions"):
                attribute.ints.append(0)
        width = len(joined.values)
        spare = self._constant(nodes, np.zeros((1, width), np.float32))  # there may be no iteration
        rows = self._add(nodes, "Concat", result, spare, axis=0)
        totals = self._add(nodes, "MatMul", rows, self._constant(nodes, np.ones(width, np.float32)))
        is_sound = self._add(nodes, "Less", totals, self._constant(nodes, np.float32(np.inf)))
        first = self._add(nodes, "ArgMin", self._add(nodes, "Cast", is_sound, to=TensorProto.FLOAT), keepdims=0)
        return joined._replace(vector=self._add(nodes, "Gather", rows, first))

    def _joined(self, nodes: list[NodeProto], parts: list[_Probed]) -> _Probed:
        vector = self._add(nodes, "Concat", *(part.vector for part in parts), axis=0)
        return _Probed([name for part in parts for name in part.values], vector)

    def _zeros(self, nodes: list[NodeProto], values: list[str]) -> _Probed:
        return _Probed(values, self._constant(nodes, np.zeros(len(values), np.float32)))

    def _constant(self, nodes: list[NodeProto], value: object) -> str:
        return self._add(nodes, "Constant", value=numpy_helper.from_array(np.asarray(value)))

    def _add(self, nodes: list[NodeProto], operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [name := self._name()], **attributes))
        return name

    def _name(self) -> str:
        self._count += 1
        return f"fastsim.probe.{self._count}"


class _Flow:
    """Which values each value is computed from, across the borders of subgraphs."""

    def __init__(self, graph: GraphProto) -> None:
        self._sites: dict[str, Site] = {}
        self._sources: dict[str, list[str]] = {}
        self._ranks: dict[str, int] = {}
        self._read(graph)

    def _read(self, graph: GraphProto) -> None:
        for node in graph.node:
            bodies = list(walks.subgraphs(node))
            for body in bodies:
                self._read(body)
            site = Site(node.op_type, tuple(filter(None, (node.name, *node.output))))
            for slot, name in enumerate(node.output):
                # A Loop's body has its condition ahead of the node's results.
                inner = [body.output[slot - len(node.output)].name for body in bodies if slot < len(body.output)]
                self._sources[name] = [*filter(None, node.input), *inner]
                self._sites[name], self._ranks[name] = site, len(self._ranks)

    def trace(self, output: str, sums: dict[str, float]) -> Origin:
        def gravity(name: str) -> tuple[int, int]:
            """Minus infinity counts least, since masks hold it. Among equals, the earlier value counts more."""
            total = sums.get(name, 0.0)
            return (0 if np.isfinite(total) else 1 if total < 0 else 2), -self._ranks.get(name, 0)

        path = [output]
        while gravity(worst := max(self._sources.get(path[-1], ()), key=gravity, default=""))[0] and worst not in path:
            path.append(worst)
        return Origin(self._sites_of(reversed(path)), self._sites_of(self._upstream(path[-1])))

    def _upstream(self, name: str) -> Iterator[str]:
        queue, seen = [name], {name}
        for value in queue:
            fresh = [source for source in self._sources.get(value, ()) if source not in seen]
            seen.update(fresh)
            queue += fresh
            yield from fresh

    def _sites_of(self, names: Iterable[str]) -> list[Site]:
        return [self._sites[name] for name in names if name in self._sites]
