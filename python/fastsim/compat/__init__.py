"""Stand-ins for onnxsim's `simplify` and onnxslim's `slim`. They only translate their arguments into a request."""

# Exporters log the version of the module that they take `slim` from.
from fastsim._core import VERSION as __version__
from fastsim.compat.like_onnxsim import simplify
from fastsim.compat.like_onnxslim import slim

__all__ = ["__version__", "simplify", "slim"]
