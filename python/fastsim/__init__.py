"""A fast, careful ONNX simplifier whose memory follows the graph, not the weights."""

from fastsim._core import VERSION as __version__
from fastsim.api import Rule, rules, simplify
from fastsim.errors import CheckError, FastsimError, ForbiddenError, ModelError, OptionError, SaveError
from fastsim.report import Report
from fastsim.result import Result

__all__ = [
    "CheckError",
    "FastsimError",
    "ForbiddenError",
    "ModelError",
    "OptionError",
    "Report",
    "Result",
    "Rule",
    "SaveError",
    "__version__",
    "rules",
    "simplify",
]
