"""Python handles a signal only between its own instructions, and a library may take minutes over one call."""

import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# On Windows a wait without a timeout cannot be interrupted.
_GLANCE_SECONDS = 0.1


def interruptibly(work: Callable[[], T], cancel: Callable[[], object] = lambda: None) -> T:
    """Runs `work` in a thread. If the wait is interrupted, `cancel` is called and the thread is left to end alone."""
    results: list[T] = []
    errors: list[BaseException] = []
    is_done = threading.Event()

    def attempt() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        is_done.set()

    try:
        try:
            threading.Thread(target=attempt, name="fastsim").start()
        except RuntimeError:  # A limit on memory or on processes. The work needs no thread, only Ctrl-C does.
            attempt()
        while not is_done.wait(_GLANCE_SECONDS):
            pass
    except BaseException:
        cancel()
        raise
    if errors:
        raise errors.pop()
    return results.pop()
