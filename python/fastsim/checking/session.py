"""One model, or one stage of one, loaded in onnxruntime: on the CPU, unoptimised and silent."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnx import ModelProto, TensorProto, TypeProto, helper

from fastsim.checking.interface import Subject
from fastsim.checking.walks import is_weight, model_tensors
from fastsim.errors import OptionError

Values = dict[str, Any]
"""Arrays by name; also lists for sequences, dicts for maps and None for empty optionals."""

_FATAL_ONLY = 4
_WEIGHTS_FILE = "weights"
_ALIGNMENT = 64 * 1024
"""Weights of at least this size go to a file, aligned so that onnxruntime maps them instead of copying."""


class LoadError(Exception):
    """onnxruntime refuses the model, whatever its inputs."""


class RunError(Exception):
    """The model loads, but fails on these inputs."""


class Session:
    """A loaded model. It must be closed, since its weights lie in a temporary folder."""

    def __init__(self, model: ModelProto, subject: Subject, libraries: Sequence[str]) -> None:
        """Loads `model`, a skeleton, whose tensors are rewritten on the way."""
        options = _options(libraries)
        self._folder = tempfile.TemporaryDirectory(prefix="fastsim-check-", ignore_cleanup_errors=True)
        try:
            path = _write(model, subject, Path(self._folder.name))
            with _raising(LoadError):
                self._session = ort.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=False)
        except BaseException:
            self._folder.cleanup()
            raise
        self._inputs = [value.name for value in model.graph.input]
        self._outputs = [value.name for value in model.graph.output]

    def run(self, values: Values) -> Values:
        """Runs on those of `values` that are inputs of the model."""
        options = ort.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        feed = {name: values[name] for name in self._inputs if name in values}
        with _raising(RunError):
            return dict(zip(self._outputs, self._session.run(self._outputs, feed, options), strict=True))

    def output_types(self) -> dict[str, TypeProto]:
        return {value.name: _parse_type(value.type) for value in self._session.get_outputs()}

    def close(self) -> None:
        del self._session  # first, because Windows cannot delete a mapped file
        self._folder.cleanup()


def _options(libraries: Sequence[str]) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    options.enable_cpu_mem_arena = False  # each output that we keep would hold on to its whole arena
    options.add_session_config_entry("session.disable_prepacking", "1")  # a second copy of each weight
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for library in libraries:
        with _raising(OptionError):
            options.register_custom_ops_library(library)
    return options


def _write(model: ModelProto, subject: Subject, folder: Path) -> Path:
    """Saves a skeleton with its weights, of which only one is in memory at a time."""
    with (folder / _WEIGHTS_FILE).open("wb") as file:
        for tensor in filter(is_weight, model_tensors(model)):
            data = subject.read_weight(next(int(e.value) for e in tensor.external_data if e.key == "offset"))
            del tensor.external_data[:]
            if len(data) < _ALIGNMENT:  # shape inference reads small tensors, and only inline
                tensor.data_location = TensorProto.DEFAULT
                tensor.raw_data = data
                continue
            offset = file.seek(-file.tell() % _ALIGNMENT, 1)
            file.write(data)
            for key, value in (("location", _WEIGHTS_FILE), ("offset", offset), ("length", len(data))):
                tensor.external_data.add(key=key, value=str(value))
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return path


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


_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Load model from .*?model\.onnx failed:"
    r"|\S+\.(?:cc|cpp|h):\d+ (?:[^()]*\(.*?\)(?: const)?(?: \[with .*?\])? )?"  # a C++ location and signature
)


@contextmanager
def _raising(kind: type[Exception]) -> Iterator[None]:
    """Turns onnxruntime's errors, which share no base but Exception, into `kind` with a one-line message."""
    try:
        yield
    except Exception as error:
        raise kind(_NOISE.sub("", " ".join(str(error).split())).strip()) from None
