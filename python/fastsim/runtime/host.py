"""What the core asks of the world: data files, a runtime, and ONNX's own tools."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastsim.errors import FastsimError, Refusal
from fastsim.files.loading import Input
from fastsim.options import Request
from fastsim.runtime import Evaluated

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
        self.open_data = source.open_data
        self.spell = request.spell
        self.notes: set[str] = set()

    def evaluate(self, model: bytes) -> list[Evaluated]:
        if has_runtime():
            with _refusing():
                from fastsim.runtime import sessions

                return sessions.evaluate(model)
        from fastsim.runtime import reference, waiting

        self.notes.add(
            "Without onnxruntime, onnx.reference folded the constants that it is tested on, with other last bits, and "
            f"any others stay: {INSTALL_RUNTIME}."
        )
        with _refusing():
            return waiting.interruptibly(lambda: reference.evaluate(model))

    def infer_types(self, model: bytes) -> bytes:
        from onnx import shape_inference

        with _refusing():
            return bytes(shape_inference.infer_shapes(model, strict_mode=True).SerializeToString())
