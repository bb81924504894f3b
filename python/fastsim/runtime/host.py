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
            "Without onnxruntime, onnx.reference folded the constants that it is tested on, with other last bits, and "
            f"any others stay: {INSTALL_RUNTIME}."
        )
        return _run_in_reference(model)

    def infer_types(self, model: bytes) -> bytes:
        from onnx import shape_inference

        with _refusing():
            return bytes(shape_inference.infer_shapes(model, strict_mode=True).SerializeToString())


def _run_in_onnxruntime(model: bytes) -> list[Tensor]:
    with _refusing():
        from fastsim.runtime import sessions

        return sessions.evaluate(model)


def _run_in_reference(model: bytes) -> list[Tensor]:
    from fastsim.runtime import reference
    from fastsim.runtime.waiting import interruptibly

    with _refusing():
        return interruptibly(lambda: reference.evaluate(model))
