"""What the command shows. `rich` is imported only for a terminal, since that takes longer than a small model."""

from __future__ import annotations

import io
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TYPE_CHECKING, TextIO

from fastsim.errors import SaveError
from fastsim.job import Observer
from fastsim.report import Line
from fastsim.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

# A save that is over sooner than this shows no bar.
PATIENCE_SECONDS = 0.5


def prepare_streams() -> None:
    """A closed stream becomes one that refuses writes. Otherwise the next file to be opened would take its place."""
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None:
            _point_at_nothing(descriptor, os.O_RDONLY)
            setattr(sys, name, open(descriptor, "w", closefd=False))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _point_at_nothing(descriptor: int, mode: int) -> None:
    if (nothing := os.open(os.devnull, mode)) != descriptor:
        os.dup2(nothing, descriptor)
        os.close(nothing)


@contextmanager
def _sending(stream: TextIO) -> Iterator[None]:
    try:
        yield
        stream.flush()
    except OSError:
        # Python would try again as it exits, and change the status.
        _point_at_nothing(stream.fileno(), os.O_WRONLY)
        raise


@contextmanager
def _writing() -> Iterator[None]:
    """To standard output. A reader that has left has seen enough; any other failure loses the report."""
    try:
        with suppress(BrokenPipeError), _sending(sys.stdout):
            yield
    except OSError as error:
        raise SaveError(f"cannot write to standard output: {error.strerror}") from None


@contextmanager
def _remarking() -> Iterator[None]:
    """To standard error. Whether it arrives changes neither the work nor the status."""
    with suppress(OSError), _sending(sys.stderr):
        yield


def write(text: str) -> None:
    with _writing():
        sys.stdout.write(text)


def remark(text: str) -> None:
    with _remarking():
        sys.stderr.write(text)


@contextmanager
def relaying() -> Iterator[None]:
    """For what argparse prints, since it passes over a failure to."""
    output, errors = io.StringIO(), io.StringIO()
    try:
        with redirect_stdout(output), redirect_stderr(errors):
            yield
    finally:
        if errors.getvalue():
            remark(errors.getvalue())
        if output.getvalue():
            write(output.getvalue())


def show(lines: Iterable[Line]) -> None:
    if not sys.stdout.isatty():
        write("".join(f"{text}\n" for text, _ in lines))
        return
    from rich.console import Console
    from rich.text import Text

    with _writing():
        Console().print(Text("\n").join(Text(text, style) for text, style in lines), soft_wrap=True)


def complain(kind: str, message: str) -> None:
    remark(f"fastsim: {kind}: {message}\n")


class Terminal(Observer):
    """Reports on standard error. A verbosity below 0 is quiet."""

    def __init__(self, verbosity: int) -> None:
        self.verbosity = verbosity
        self.wants_steps = verbosity >= 3
        self.is_live = verbosity >= 0 and sys.stderr.isatty()
        self.started = self.stage_started = time.monotonic()
        self.bar: Progress | None = None

    def log(self, message: str) -> None:
        remark(f"[{time.monotonic() - self.started:7.3f} s] {printable(message)}\n")

    def stage(self, description: str) -> None:
        self.stage_started = time.monotonic()
        if self.verbosity >= 1 or (self.is_live and self.stage_started - self.started > 4 * PATIENCE_SECONDS):
            self.log(description)

    def detail(self, description: str) -> None:
        if self.verbosity >= 2:
            self.log(description)

    def progress(self, done: int, total: int) -> None:
        if not self.is_live or time.monotonic() - self.stage_started < PATIENCE_SECONDS:
            return
        if self.bar is None:
            from rich import console, progress

            columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
            # It would refresh itself in a thread, which may not start.
            self.bar = progress.Progress(
                "Saving", *columns, console=console.Console(stderr=True), transient=True, auto_refresh=False
            )
            self.bar.add_task("")
            with _remarking():
                self.bar.start()
        with _remarking():
            self.bar.update(self.bar.task_ids[0], completed=done, total=total, refresh=True)

    def close(self) -> None:
        if self.bar is not None:
            with _remarking():
                self.bar.stop()
