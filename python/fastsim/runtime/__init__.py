"""The libraries that compute for us: onnxruntime, and the `onnx` package.

Each is imported when it is first needed, because importing one takes longer than most models do.
"""

from typing import NamedTuple


class Evaluated(NamedTuple):
    """One output of a model that has no inputs."""

    dims: list[int]
    data: bytes
    """The elements as ONNX packs them in `raw_data`."""
