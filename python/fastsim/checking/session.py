"""One model, or one stage of one, loaded in onnxruntime."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol

from onnx import ModelProto, TensorProto, TypeProto, helper

from fastsim import _core
from fastsim.checking.hoisting import hoist_transposes
from fastsim.files import system
from fastsim.files.walks import is_weight, model_tensors, weight_index, weight_size
from fastsim.runtime import isolated, sessions

Values = dict[str, Any]
"""Arrays by name; also lists for sequences, dicts for maps and None for empty optionals."""

Digest = Callable[[Any], Any]

_WEIGHTS_FILE = "weights"
_ALIGNMENT = 64 * 1024
"""Weights of at least this size are aligned to it, so that onnxruntime maps them instead of copying."""
_SMALL_ALIGNMENT = 16


class Subject(Protocol):
    """A model whose weights are read on demand."""

    def skeleton(self) -> bytes:
        """A serialised ModelProto with its nodes in topological order.

        Every tensor of 1 KiB or more is external, with its `length`, and an index for `read_weight` as its `offset`.
        """

    def read_weight(self, index: int) -> bytes:
        """The raw little-endian bytes of one external tensor."""


class LoadError(Exception):
    """onnxruntime refuses the model, whatever its inputs."""


class RunError(Exception):
    """The model loads, but fails on these inputs."""


Outcome = Values | RunError


class Mode(Enum):
    """How onnxruntime runs a model."""

    PLAIN = auto()
    """Each node as it is written."""
    DEFAULT = auto()
    """As users do, with the optimiser and prepacking."""


class Session:
    """A model that is ready to run. It must be closed, since its weights lie in a temporary folder."""

    def __init__(self, model: ModelProto, subject: Subject, libraries: Sequence[str], is_external: bool) -> None:
        """Takes over `model`, a skeleton."""
        self.digests: dict[str, Digest] = {}
        """What takes the place of an output, as soon as a plain run has made it."""
        self._folder = tempfile.TemporaryDirectory(prefix="fastsim-check-", ignore_cleanup_errors=True)
        try:
            _write_weights(model, subject, Path(self._folder.name), is_external)
        except BaseException:
            self._folder.cleanup()
            raise
        self._model = model
        self._libraries = libraries
        self._inputs = [value.name for value in model.graph.input]
        self._outputs = [value.name for value in model.graph.output]
        self._plain: Any = None
        self._hoisted: Values = {}
        self._types: dict[str, str] = {}
        self._child: isolated.Child | None = None

    def expect_default_run(self) -> None:
        """Lets that run's process start while the plain runs are made. If it cannot, those still have their say."""
        with suppress(isolated.IsolationError):
            self._child = self._child or isolated.Child()

    def run(self, runs: Sequence[Values], mode: Mode = Mode.PLAIN) -> list[Outcome]:
        """Runs on those values of each run that are inputs of the model. Only the plain mode raises LoadError."""
        feeds = [{name: values[name] for name in self._inputs if name in values} for values in runs]
        if mode is Mode.PLAIN:
            return list(map(self._run_plain, feeds))
        self._unload()  # one copy of the weights at a time
        child, self._child = self._child or isolated.Child(), None
        with closing(child):
            outcomes, types = child.run(self._saved(self._model), feeds, self._libraries)
        self._types |= types
        return [RunError(it) if isinstance(it, str) else dict(zip(self._outputs, it, strict=True)) for it in outcomes]

    def _run_plain(self, feed: Values) -> Outcome:
        if self._plain is None:
            self._load_plain()
        try:
            with sessions.raising(RunError):
                outputs = sessions.run(self._plain.run, self._outputs, feed | self._hoisted)
        except RunError as error:
            return RunError(str(error))  # a fresh one: the traceback would keep the feed alive
        pairs = zip(self._outputs, outputs, strict=True)
        return {name: self.digests[name](value) if name in self.digests else value for name, value in pairs}

    def load_for_speed(self) -> None:
        """Lets plain runs fold constants and pack weights, for a model that runs many times. Raises LoadError."""
        with sessions.raising(LoadError):
            self._plain = sessions.open_quick_session(str(self._saved(self._model)), self._libraries)

    def _load_plain(self) -> None:
        model = ModelProto.FromString(self._model.SerializeToString())
        if ahead := hoist_transposes(model):
            names = [value.name for value in ahead.graph.output]
            path = self._saved(ahead)
            with sessions.raising(LoadError):
                copies = sessions.run(sessions.open_session(str(path)).run, names, {})
            self._hoisted = dict(zip(names, copies, strict=True))
        path = self._saved(model)
        with sessions.raising(LoadError):
            self._plain = sessions.open_session(str(path), libraries=self._libraries)
        self._types = sessions.output_types(self._plain)

    def _saved(self, model: ModelProto) -> Path:
        path = Path(self._folder.name, "model.onnx")
        path.write_bytes(model.SerializeToString())
        return path

    def output_types(self) -> dict[str, TypeProto]:
        """Known once the model has been loaded for a run."""
        return {name: _parse_type(text) for name, text in self._types.items()}

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._unload()  # first, because Windows cannot delete a mapped file
        self._folder.cleanup()

    def _unload(self) -> None:
        self._plain, self._hoisted = None, {}
        system.return_free_memory()


def _write_weights(model: ModelProto, subject: Subject, folder: Path, is_external: bool) -> None:
    """Gives a skeleton its weights, of which only one is in memory at a time.

    Shape inference reads operands only inline. So where the saved model will have a data file, this one has the
    same tensors in its own; otherwise it has only the large ones there, to spare memory.
    """
    places, end = list[tuple[int, int]](), 0
    for tensor in filter(is_weight, model_tensors(model)):
        index, size = weight_index(tensor), weight_size(tensor)
        del tensor.external_data[:]
        is_large = size >= _ALIGNMENT
        if not (is_large or is_external):
            tensor.data_location = TensorProto.DEFAULT
            tensor.raw_data = subject.read_weight(index)
            continue
        offset = end + -end % (_ALIGNMENT if is_large else _SMALL_ALIGNMENT)
        places.append((index, offset))
        end = offset + size
        for key, value in (("location", _WEIGHTS_FILE), ("offset", offset), ("length", size)):
            tensor.external_data.add(key=key, value=str(value))
    with (folder / _WEIGHTS_FILE).open("wb") as file:
        if isinstance(subject, _core.Encoded):
            subject.write_weights(system.handle(file), places)
        else:
            for index, offset in places:
                file.seek(offset)
                file.write(subject.read_weight(index))


def _parse_type(text: str) -> TypeProto:
    """Reads onnxruntime's notation, such as `seq(tensor(float))`."""
    kind, _, inner = text.removesuffix(")").partition("(")
    match kind:
        case "seq":
            return helper.make_sequence_type_proto(_parse_type(inner))
        case "optional":
            return helper.make_optional_type_proto(_parse_type(inner))
        case "map":
            key, _, value = inner.partition(",")
            return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), _parse_type(value))
        case _:
            return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), None)
