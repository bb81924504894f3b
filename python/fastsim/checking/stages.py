"""Runs a model on many feeds, in memory that does not follow its weights.

A large model is cut into stages. Each is loaded once, runs on every feed and is dropped; only the values
that later stages read are kept.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from onnx import FunctionProto, ModelProto, NodeProto, TensorProto

from fastsim.checking import caches
from fastsim.checking.scope import TAKEN, Scope, Source
from fastsim.checking.session import Digest, LoadError, Mode, Outcome, RunError, Session, Subject, Values
from fastsim.files import walks

STAGE_ELEMENTS = 160 * 2**20
"""How many weight elements a stage may hold. Not bytes: onnxruntime widens narrow types to float32."""


@dataclass
class _Run:
    """One feed on its way through the stages."""

    values: Values
    mode: Mode
    error: RunError | None = None


class _Stage(NamedTuple):
    """Nodes that are loaded together, or a single If that is too large for that."""

    nodes: list[NodeProto]
    is_choice: bool = False


class Runner:
    """Runs one subject, whole if it is small enough. It must be closed."""

    def __init__(
        self, subject: Subject, libraries: Sequence[str], is_external: bool = False, digest: Digest | None = None
    ) -> None:
        """`is_external` says that the subject is to be saved with a data file. Raises LoadError.

        `digest` makes something small of each output that the main graph computes, so that it need not be held.
        """
        self.model = _parse(subject.skeleton())
        caches.require_kernel(self.model.graph)
        self._is_external = is_external
        self._digests = {value.name: digest for value in self.model.graph.output} if digest else {}
        sizes = [(tensor.name, math.prod(tensor.dims)) for tensor in walks.model_tensors(self.model)]
        self._stored = dict(sizes)
        copies = sum(map(self._copied, self.model.graph.node))
        self.is_staged = sum(size for _, size in sizes) + copies > STAGE_ELEMENTS
        self._subject = subject
        self._libraries = libraries
        self._functions = {(f.domain, f.name, f.overload): f for f in self.model.functions}
        self._whole: Session | None = None

    def run(self, feeds: Sequence[Values], mode: Mode = Mode.PLAIN) -> list[Outcome]:
        """The outputs for each feed, or why there are none. All feeds name the same inputs. Raises LoadError."""
        return self.run_each(feeds, [mode])[0]

    def run_each(self, feeds: Sequence[Values], modes: Sequence[Mode]) -> list[list[Outcome]]:
        """The same for several modes, in one pass over the weights."""
        groups = [[_Run(dict(feed), mode) for feed in feeds] for mode in modes]
        runs = [run for group in groups for run in group]
        graph = self.model.graph
        if self.is_staged:
            types = {value.name: value.type for value in graph.input if value.name in feeds[0]}
            self._run_graph(Scope(graph, types), runs)
        else:
            self._whole = self._whole or self._load(ModelProto.FromString(self.model.SerializeToString()))
            _advance(runs, self._whole)
        outputs = [value.name for value in graph.output]
        return [[run.error or {name: run.values[name] for name in outputs} for run in group] for group in groups]

    def close(self) -> None:
        if self._whole:
            self._whole.close()

    def _load(self, model: ModelProto) -> Session:
        session = Session(model, self._subject, self._libraries, self._is_external)
        session.digests = self._digests
        return session

    def _run_graph(self, scope: Scope, runs: list[_Run]) -> None:
        """Leaves the graph's outputs in the values of each run that does not fail."""
        outputs = [value.name for value in scope.graph.output]
        stages = list(self._cut(scope))
        last_read = {name: i for i, stage in enumerate(stages) for node in stage.nodes for name in walks.reads(node)}
        last_read |= dict.fromkeys(outputs, len(stages))
        for index, (nodes, is_choice) in enumerate(stages):
            needed = {name for name, last in last_read.items() if last > index}
            if is_choice:
                self._run_choice(nodes[0], scope, runs)
            else:
                self._run_nodes(nodes, [name for node in nodes for name in node.output if name in needed], scope, runs)
            for run in runs:
                run.values = {name: value for name, value in run.values.items() if name in needed}
        self._run_nodes([], [name for name in outputs if name in scope.fixed], scope, runs)

    def _cut(self, scope: Scope) -> Iterator[_Stage]:
        """Cuts before each node that brings in too many weights."""
        stage: list[NodeProto] = []
        held: set[int] = set()
        total = 0
        for node in scope.nodes:
            sizes = {id(source): self._size(source) for source in (*scope.sources(walks.reads(node)), node)}
            added = sum(size for key, size in sizes.items() if key not in held)
            is_choice = node.op_type == "If" and sum(sizes.values()) > STAGE_ELEMENTS
            if is_choice or (added and total + added > STAGE_ELEMENTS):
                yield _Stage(stage)
                stage, held, total, added = [], set(), 0, sum(sizes.values())
            if is_choice:
                yield _Stage([node], is_choice=True)
            else:
                stage.append(node)
                held |= sizes.keys()
                total += added
        yield _Stage(stage)

    def _size(self, source: Source) -> int:
        if not isinstance(source, NodeProto):
            return math.prod(source.dims)
        bodies = [[source], *(function.node for function in self._called([source]))]
        nodes = (node for body in bodies for node in walks.nested_nodes(body))
        return sum(_elements(walks.held_tensors(node)) + self._copied(node) for node in nodes)

    def _copied(self, node: NodeProto) -> int:
        """A weight that the graph transposes is held twice."""
        return self._stored.get(node.input[0], 0) if node.op_type == "Transpose" and node.input else 0

    def _called(self, nodes: Iterable[NodeProto]) -> list[FunctionProto]:
        """The functions that `nodes` call, directly or not."""
        found = {}
        bodies = [nodes]
        while bodies:
            for node in walks.nested_nodes(bodies.pop()):
                key = (node.domain, node.op_type, node.overload)
                if key in self._functions and key not in found:
                    found[key] = self._functions[key]
                    bodies.append(found[key].node)
        return list(found.values())

    def _run_nodes(self, nodes: list[NodeProto], wanted: list[str], scope: Scope, runs: list[_Run]) -> None:
        """Adds the `wanted` values to each run."""
        if not wanted or not _alive(runs):
            return
        part = scope.extract(nodes, list(dict.fromkeys(wanted)))
        if scope.is_branch and any(run.mode is Mode.DEFAULT for run in runs):
            part = scope.enclose(part)
            for run in runs:
                run.values[TAKEN] = np.array(True)
        model = ModelProto(
            ir_version=max(self.model.ir_version, 4),  # before 4, initializers had to be inputs too
            opset_import=self.model.opset_import,
            functions=self._called(part.node),
            graph=part,
        )
        with closing(self._load(model)) as session:
            _advance(runs, session)
            scope.types |= session.output_types()

    def _run_choice(self, choice: NodeProto, scope: Scope, runs: list[_Run]) -> None:
        """Runs an If by descending into the branch that each run takes."""
        condition = choice.input[0]
        if condition in scope.fixed:
            self._run_nodes([], [condition], scope, runs)
        captured = [name for name in walks.reads(choice) if name not in scope.fixed]
        for attribute in choice.attribute:
            is_then = attribute.name == "then_branch"
            takers = [run for run in _alive(runs) if run.values[condition].all() == is_then]
            if not takers:
                continue
            branch = Scope(attribute.g, {name: scope.types[name] for name in captured}, scope)
            inner_runs = [_Run({name: run.values[name] for name in captured}, run.mode) for run in takers]
            self._run_graph(branch, inner_runs)
            names = dict(zip(choice.output, (value.name for value in attribute.g.output), strict=True))
            for run, inner in zip(takers, inner_runs, strict=True):
                run.error = inner.error
                if not inner.error:
                    run.values |= {outer: inner.values[name] for outer, name in names.items()}
                    scope.types |= {outer: branch.types[name] for outer, name in names.items()}


def _parse(skeleton: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(skeleton)
    except DecodeError as error:
        raise LoadError(f"protobuf cannot parse it, as happens where subgraphs nest about 30 deep ({error})") from None
    for node in model.graph.node:  # an exporter's stack traces are most of its graph, of which there will be copies
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    walks.escape_invalid_text(model)
    return ModelProto.FromString(model.SerializeToString())  # only a new message gives the memory back


def _alive(runs: list[_Run]) -> list[_Run]:
    return [run for run in runs if not run.error]


def _advance(runs: list[_Run], session: Session) -> None:
    if any(run.mode is Mode.DEFAULT for run in _alive(runs)):
        session.expect_default_run()
    for mode in Mode:
        if not (group := [run for run in _alive(runs) if run.mode is mode]):
            continue
        for run, outcome in zip(group, session.run([run.values for run in group], mode), strict=True):
            if isinstance(outcome, RunError):
                run.error = outcome
            else:
                run.values |= outcome


def _elements(tensors: Iterable[TensorProto]) -> int:
    return sum(math.prod(tensor.dims) for tensor in tensors)
