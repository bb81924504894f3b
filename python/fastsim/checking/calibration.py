"""Runs a model once, to learn how large each channel is that a weight multiplies."""

from collections.abc import Iterator
from contextlib import closing
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from fastsim.checking.given import read_given
from fastsim.checking.search import Search
from fastsim.checking.session import LoadError
from fastsim.checking.signature import UnfeedableError
from fastsim.checking.sizes import PROMPT
from fastsim.checking.stages import Runner
from fastsim.errors import OptionError
from fastsim.files import walks
from fastsim.job import Job

_EVEN_ROWS = 8
"""So many rows in which all channels are equal join those that were seen, or a few rows would decide everything."""
_FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}


class _Matrix(NamedTuple):
    """A weight as a node gets it."""

    weight: str
    dims: tuple[int, ...]


class _Probe(NamedTuple):
    """A value that holds a sum for each of the channels that a weight multiplies."""

    value: str
    weight: str
    channels: int


def mean_squares(job: Job) -> list[tuple[str, list[float]]]:
    """For each weight of a MatMul or a Gemm that the run reaches, in proportion."""
    request = job.request
    given = None if request.calibrate is True else request.calibrate
    try:
        with closing(Runner(job.lossless().build().encode(indexed=True), request.custom_libraries)) as runner:
            arrays = read_given(runner.model.graph, given, {}, "calibration")
            probes = _Prober(runner.model).probe(runner.model.graph, {})
            if not probes:
                return []
            _compute_only(runner.model.graph, [probe.value for probe in probes])
            search = Search(runner, arrays, may_be_empty=True)
            trials, obstacle = search.sample(PROMPT._replace(batch=2, length=256)), search.obstacle
    except (LoadError, UnfeedableError, OSError) as error:
        trials, obstacle = [], str(error)
    if not trials:
        raise OptionError(f"{request.spell('calibrate')} could not run the model: {obstacle}")
    sums: dict[tuple[str, int], NDArray[Any]] = {}
    for value, weight, channels in probes:
        seen = sum(np.nan_to_num(trial.outputs[value], posinf=0) for trial in trials)
        sums[weight, channels] = sums.get((weight, channels), np.zeros(channels)) + seen
    return [(weight, (seen + _EVEN_ROWS / size).tolist()) for (weight, size), seen in sums.items() if seen.any()]


class _Prober:
    """Adds nodes that reduce the input of each layer to one row, so that no activation has to be kept."""

    def __init__(self, model: ModelProto) -> None:
        self._opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        self._names: Iterator[str] = (f"fastsim.probe.{number}" for number in count())

    def probe(self, graph: GraphProto, outer: dict[str, _Matrix]) -> list[_Probe]:
        stored = (tensor for tensor in graph.initializer if len(tensor.dims) == 2 and tensor.data_type in _FLOATS)
        matrices = outer | {tensor.name: _Matrix(tensor.name, tuple(tensor.dims)) for tensor in stored}
        sums: dict[tuple[str, int], str] = {}
        probes = []
        nodes: list[NodeProto] = []
        for node in graph.node:
            nodes.append(node)
            op, (first, second) = "" if node.domain else node.op_type, [*node.input, "", ""][:2]
            flags = {attribute.name for attribute in node.attribute if attribute.i}
            if op in ("Cast", "Identity", "Transpose") and (matrix := matrices.get(first)):
                matrices[node.output[0]] = matrix._replace(dims=matrix.dims[:: -1 if op == "Transpose" else 1])
            elif op in ("Gemm", "MatMul") and "transA" not in flags and (matrix := matrices.get(second)):
                channels = matrix.dims["transB" in flags]
                if (first, channels) not in sums:
                    sums[first, channels] = self._sum_shares(first, channels, nodes)
                probes.append(_Probe(sums[first, channels], matrix.weight, channels))
            elif op == "If":
                probes += self._probe_branches(node, matrices)
        graph.CopyFrom(_with_nodes(graph, nodes))
        return probes

    def _probe_branches(self, choice: NodeProto, matrices: dict[str, _Matrix]) -> list[_Probe]:
        """Each sum becomes an output of the If, for which the other branch gives zeros."""
        branches, probes = list(walks.subgraphs(choice)), []
        for branch, found in [(branch, self.probe(branch, matrices)) for branch in branches]:
            for probe in found:
                for other in branches:
                    nodes: list[NodeProto] = []
                    zeros = np.zeros(probe.channels, np.float32)
                    given = self._add(nodes, "Identity", probe.value if other is branch else zeros)
                    other.node.extend(nodes)
                    other.output.append(helper.make_tensor_value_info(given, TensorProto.FLOAT, None))
                choice.output.append(next(self._names))
                probes.append(probe._replace(value=choice.output[-1]))
        return probes

    def _sum_shares(self, value: str, channels: int, nodes: list[NodeProto]) -> str:
        """Sums each channel's share of each row's squares. Plain squares would tell only of the first token."""

        def total(value: str, axis: int) -> str:
            if self._opset < 13:
                return self._add(nodes, "ReduceSum", value, axes=[axis], keepdims=axis)
            return self._add(nodes, "ReduceSum", value, np.array([axis], np.int64), keepdims=axis)

        singles = self._add(nodes, "Cast", value, to=TensorProto.FLOAT)
        rows = self._add(nodes, "Reshape", singles, np.array([-1, channels], np.int64))
        squares = self._add(nodes, "Mul", rows, rows)
        divisor = self._add(nodes, "Add", total(squares, axis=1), np.array(1e-30, np.float32))
        return total(self._add(nodes, "Div", squares, divisor), axis=0)

    def _add(self, nodes: list[NodeProto], op: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [
            it if isinstance(it, str) else self._add(nodes, "Constant", value=numpy_helper.from_array(it))
            for it in inputs
        ]
        nodes.append(helper.make_node(op, names, [next(self._names)], **attributes))
        return nodes[-1].output[0]


def _with_nodes(graph: GraphProto, nodes: list[NodeProto]) -> GraphProto:
    copy = GraphProto()
    copy.CopyFrom(graph)
    del copy.node[:]
    copy.node.extend(nodes)
    return copy


def _compute_only(graph: GraphProto, outputs: list[str]) -> None:
    """Spares the run the last layer, whose result may be larger than all others."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(walks.reads(node))
            nodes.append(node)
    graph.CopyFrom(_with_nodes(graph, nodes[::-1]))
    del graph.output[:]
    graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in dict.fromkeys(outputs))
