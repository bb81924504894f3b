"""The errors that fastsim raises on purpose."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastsim.report import Report
    from fastsim.result import Result


def printable(text: str) -> str:
    """Spell out control characters, so that a name in a model cannot steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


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
    _result: Result
    """For the page, until that is written."""


class ForbiddenError(RejectedError):
    """An operator named in `forbid` is left in the result."""


class CheckError(RejectedError):
    """The result disagrees with the original."""


class Refusal(Exception):
    """Tells the core that a library would not do what it was asked. It never reaches a caller."""
