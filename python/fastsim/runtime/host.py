"""What the core asks of the world: data files, a runtime, and ONNX's own tools."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastsim.errors import FastsimError, Refusal
from fastsim.files.loading import Input
from fastsim.options import Request

Tensor = tuple[list[int], bytes]

INSTALL_RUNTIME = 'install "fastsim-onnx[cpu]" or "fastsim-onnx[gpu]"'


def has_runtime() -> bool:
    from importlib.util import find_spec

    return find_spec("onnxruntime") is not None


def require_runtime(feature: str) -> None:
    if not has_runtime():
        raise FastsimError(f"{feature} needs onnxruntime: {INSTALL_RUNTIME}")


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # These libraries' errors share no narrower base.
        raise Refusal(" ".join(str(error).split())) from None


class Host:
    def __init__(self, source: Input, request: Request) -> None:
        self._request = request
        self.open_data: Callable[[bytes], int] = source.open_data
        self.notes: set[str] = set()

    def spell(self, option: str, values: list[str]) -> str:
        """An option, named by its keyword, as the caller writes it: `--dim batch=1` or `dims={"batch": 1}`."""
        return self._request.spell(option, values)

    def evaluate(self, model: bytes) -> list[Tensor]:
        if has_runtime():
            return _run_in_onnxruntime(model)
        self.notes.add(
            f"onnx.reference folded constants, and its last bits differ from onnxruntime's: {INSTALL_RUNTIME}."
        )
        return _run_in_reference(model)

    def infer_types(self, model: bytes) -> bytes:
        from onnx import shape_inference

        with _refusing():
            return bytes(shape_inference.infer_shapes(model, strict_mode=True).SerializeToString())

    def convert_opset(self, model: bytes, opset: int) -> bytes:
        from fastsim.runtime.conversion import convert

        with _refusing():
            return convert(model, opset)


def _run_in_onnxruntime(model: bytes) -> list[Tensor]:
    import ctypes

    with _refusing():
        from fastsim.runtime import sessions

        # Threads would change the order of sums.
        session = sessions.open_session(model, threads=1)
        # Not `run`, which returns only the types that NumPy has.
        values = sessions.run(session.run_with_ort_values, None, {})
        sizes = [value.tensor_size_in_bytes() for value in values]
        return [
            (value.shape(), ctypes.string_at(value.data_ptr(), size) if size else b"")
            for value, size in zip(values, sizes, strict=True)
        ]


def _run_in_reference(model: bytes) -> list[Tensor]:
    import numpy as np
    import onnx
    from onnx.reference import ReferenceEvaluator

    proto = onnx.ModelProto.FromString(model)
    with _refusing(), np.errstate(all="ignore"):
        dtypes = [
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in proto.graph.output
        ]
        arrays = [np.asarray(*pair) for pair in zip(ReferenceEvaluator(proto).run(None, {}), dtypes, strict=True)]
        return [(list(array.shape), onnx.numpy_helper.from_array(array).raw_data) for array in arrays]
