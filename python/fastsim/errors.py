"""The errors that fastsim raises on purpose."""

from fastsim.report import Report
from fastsim.text import printable


class FastsimError(Exception):
    """The base of every error that reaches a caller. It names the cause and, where there is one, the remedy.

    Each argument is one line of the message.
    """

    def __str__(self) -> str:
        return "\n".join(printable(str(line)) for line in self.args)


class ModelError(FastsimError):
    """The input cannot be read as an ONNX model."""


class OptionError(FastsimError, ValueError):
    """An option is malformed, or does not fit this model."""


class SaveError(FastsimError):
    """The result could not be written. Whatever was at the destination is still there."""


class RejectedError(FastsimError):
    """There is a result, but not one that was asked for, so nothing was written."""

    report: Report


class ForbiddenError(RejectedError):
    """An operator named in `forbid` or `without` is left in the result."""


class CheckError(RejectedError):
    """The result disagrees with the original."""


class Refusal(Exception):
    """Tells the core that a library would not do what it was asked. It never reaches a caller."""
