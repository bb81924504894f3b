"""Runs a model as users do, in a default session of onnxruntime.

Its optimiser crashes on some valid models, so the session gets a process of its own. That also returns the memory of
the prepacked weights to the system.
"""

import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastsim.runtime import sessions

# The child finds its modules where we found ours.
_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class IsolationError(Exception):
    """The process did not start or was killed, which says nothing about the model."""


class Answer(NamedTuple):
    outcomes: list[list[Any] | str]
    """For each feed the outputs, or why there are none."""
    types: dict[str, str]
    """Those of the outputs, in onnxruntime's notation."""


class Child:
    """A process that imports onnxruntime at once, and then waits for one question. It must be closed."""

    def __init__(self) -> None:
        """Raises IsolationError."""
        if not sys.executable or getattr(sys, "frozen", False):
            raise IsolationError("this program has no Python to start")
        line = [sys.executable, "-c", _SERVE, *map(str, sys.path)]
        try:
            self._process = subprocess.Popen(
                line, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
        except OSError as error:
            raise IsolationError(f"{sys.executable} does not start: {error.strerror}") from None

    def run(self, model: Path, feeds: Sequence[dict[str, Any]], libraries: Sequence[str]) -> Answer:
        """`model` lies in a private folder, which also takes the answer. Raises IsolationError."""
        reply = model.with_name("reply")  # not standard output, to which a library may print
        _, errors = self._process.communicate(pickle.dumps((model, feeds, list(libraries), reply)))
        status = self._process.returncode
        ending = _ending(status)
        # Status 1 is an exception in Python, such as a full disk. SIGKILL is how the system ends a shortage of memory.
        if not reply.exists() or status == 1 or ending in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP"):
            last_words = errors.decode(errors="replace").strip().splitlines()[-1:]
            raise IsolationError(": ".join([f"its process ended with {ending}", *last_words]))
        if status:
            return Answer([f"onnxruntime crashes with {ending}"] * len(feeds), {})
        with reply.open("rb") as file:
            return Answer(*pickle.load(file))

    def close(self) -> None:
        with self._process:
            self._process.kill()


def _ending(status: int) -> str:
    return next((it.name for it in signal.Signals if it == -status), f"status {status}")


def serve() -> None:
    """The child's side. The reply exists from the moment that a crash is onnxruntime's."""
    model, feeds, libraries, reply = pickle.load(sys.stdin.buffer)
    with reply.open("wb") as file:
        pickle.dump(tuple(_answer(model, feeds, libraries)), file)


def _answer(model: Path, feeds: Sequence[dict[str, Any]], libraries: Sequence[str]) -> Answer:
    try:
        with sessions.raising(RuntimeError):
            session = sessions.open_default_session(str(model), libraries)
    except RuntimeError as error:
        return Answer([str(error)] * len(feeds), {})

    def outcome(feed: dict[str, Any]) -> list[Any] | str:
        try:
            with sessions.raising(RuntimeError):
                return sessions.run(session.run, None, feed)
        except RuntimeError as error:
            return str(error)

    return Answer(list(map(outcome, feeds)), sessions.output_types(session))
