"""What the command shows. `rich` is imported only for a terminal, since that takes longer than a small model."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fastsim.errors import printable
from fastsim.report import Line
from fastsim.run import Observer

if TYPE_CHECKING:
    from rich.progress import Progress

# A save that is over sooner than this shows no bar.
PATIENCE_SECONDS = 0.5


def show(lines: Iterable[Line]) -> None:
    if not sys.stdout.isatty():
        print(*(text for text, _ in lines), sep="\n", flush=True)
        return
    from rich.console import Console
    from rich.text import Text

    Console().print(Text("\n").join(Text(text, style) for text, style in lines), soft_wrap=True)


def complain(kind: str, message: str) -> None:
    print(f"fastsim: {kind}: {message}", file=sys.stderr)


class Terminal(Observer):
    """Reports on standard error. A verbosity below 0 is quiet."""

    def __init__(self, verbosity: int) -> None:
        self.verbosity = verbosity
        self.wants_steps = verbosity >= 3
        self.is_live = verbosity >= 0 and sys.stderr.isatty()
        self.started = self.stage_started = time.monotonic()
        self.bar: Progress | None = None

    def log(self, message: str) -> None:
        print(f"[{time.monotonic() - self.started:7.3f} s] {printable(message)}", file=sys.stderr)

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
            self.bar = progress.Progress("Saving", *columns, console=console.Console(stderr=True), transient=True)
            self.bar.add_task("")
            self.bar.start()
        self.bar.update(self.bar.task_ids[0], completed=done, total=total)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.stop()
