"""The one way to open onnxruntime: on the CPU and silent."""

import ctypes
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# onnxruntime reads this as it is imported. Otherwise it writes a device id, and queues events to send.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy  # noqa: F401 (onnxruntime imports it from C, and prints a traceback if that fails)
import onnxruntime as ort

from fastsim.errors import OptionError
from fastsim.runtime import Evaluated
from fastsim.runtime.waiting import interruptibly

RELEASE = tuple(map(int, ort.__version__.split(".")[:2]))
_FATAL_ONLY = 4


def open_session(model: bytes | str, *, threads: int = 0, libraries: Sequence[str] = ()) -> Any:
    """An unoptimised session. `model` is a model file's contents or path. With 0 `threads`, onnxruntime chooses."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED  # that of the file, in which a probe frees its value
    options.enable_cpu_mem_arena = False  # each output that we keep would hold on to its whole arena
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED  # that of the file, in which values live briefly
    options.add_session_config_entry("session.disable_prepacking", "1")  # a second copy, and another order of sums
    return _open(model, options, libraries)


def open_default_session(model: str, libraries: Sequence[str]) -> Any:
    """With the optimiser and prepacking. They can crash, so only `isolated` calls this."""
    return _open(model, ort.SessionOptions(), libraries)


def open_quick_session(model: str, libraries: Sequence[str]) -> Any:
    """With folded constants and prepacking, but none of the fusions that can crash."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    return _open(model, options, libraries)


def _open(model: bytes | str, options: Any, libraries: Sequence[str]) -> Any:
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for library in libraries:
        with raising(OptionError):
            options.register_custom_ops_library(library)
    return interruptibly(
        lambda: ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False),
        lambda: options.set_load_cancellation_flag(True),
    )


def output_types(session: Any) -> dict[str, str]:
    return {value.name: value.type for value in session.get_outputs()}


def run(method: Any, outputs: Sequence[str] | None, feed: dict[str, Any]) -> list[Any]:
    """Calls a session's `run`, or its `run_with_ort_values`."""
    options = ort.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    return interruptibly(lambda: list(method(outputs, feed, options)), lambda: setattr(options, "terminate", True))


def evaluate(model: bytes) -> list[Evaluated]:
    # Threads would change the order of sums.
    session = open_session(model, threads=1)
    # Not `run`, which returns only the types that NumPy has.
    values = run(session.run_with_ort_values, None, {})
    return [Evaluated(it.shape(), ctypes.string_at(it.data_ptr(), it.tensor_size_in_bytes())) for it in values]


_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Load model from .*?model\.onnx failed:"
    r"|\S+\.(?:cc|cpp|h):\d+ (?:[^()]*\(.*?\)(?: const)?(?: \[with .*?\])? )?"  # a C++ location and signature
)


@contextmanager
def raising(kind: type[Exception]) -> Iterator[None]:
    """Turns onnxruntime's errors, which share no base but Exception, into `kind` with a one-line message."""
    try:
        yield
    except OptionError:
        raise
    except Exception as error:
        raise kind(_NOISE.sub("", " ".join(str(error).split())).strip()) from None
