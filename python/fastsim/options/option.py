"""What is declared about one option, and how it is written on a command line and in Python."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Option(NamedTuple):
    group: str
    """Its heading in `--help`."""
    help: str
    read: Callable[[Any], Any] = bool
    """Checks a value and gives it its one form. None, which stands for the default, never gets here."""
    metavar: str = ""
    """What follows the flag: nothing, `VALUE`, `[VALUE]` or `VALUE...`. An `=` or `:` in it makes pairs."""
    default: Any = None
    example: str = ""
    """A value as it stands on a command line."""
    flag: str = ""
    """Where it is not the keyword with dashes."""
    parse: Callable[[Any], Any] | None = None
    """Takes the place of `read` for the words of a command line."""
    repeats: bool = False
    """Whether the flag takes one value, and may be given several times."""

    @property
    def takes_several(self) -> bool:
        return self.metavar.endswith("...")

    @property
    def keyword_default(self) -> Any:
        return self.default if self.metavar else bool(self.default)

    def as_flag(self, name: str, values: Sequence[str]) -> str:
        flag = self.flag or f"--{name.replace('_', '-')}"
        if not values:
            return flag
        import shlex

        return shlex.join([flag, *values])

    def as_keyword(self, name: str, values: Sequence[str]) -> str:
        if not values:
            return name if self.metavar else f"{name}=True"
        if separator := next((sign for sign in "=:" if sign in self.metavar), ""):
            pairs = (value.rpartition(separator) for value in values)
            literal = _shape_literal if separator == ":" else _literal
            return f"{name}={{{', '.join(f'{_quoted(key)}: {literal(value)}' for key, _, value in pairs)}}}"
        if len(values) > 1:
            return f"{name}=[{', '.join(map(_quoted, values))}]"
        return f"{name}={_quoted(values[0]) if self.takes_several else _literal(values[0])}"


def _quoted(word: str) -> str:
    return word if word == "..." else repr(word) if '"' in word or "\\" in word else f'"{word}"'


def _literal(word: str) -> str:
    return word if word.isdecimal() else _quoted(word)


def _shape_literal(word: str) -> str:
    return word if word == "..." else f"[{', '.join(map(_literal, word.split(',')))}]"
