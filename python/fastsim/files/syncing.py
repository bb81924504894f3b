"""Making files survive a power cut. Each sync waits for the drive, which takes no longer for many at once."""

from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from fastsim.errors import SaveError
from fastsim.files import system

if TYPE_CHECKING:
    from concurrent.futures import Executor

# One model has no more files, and needs no thread.
FEW = 3
THREADS = 8
# They stay open, out of the descriptors that are spare.
MOST_WAITING = system.SPARE_DESCRIPTORS // 2


class Syncs:
    """Syncs files, and then closes them, while the next ones are written."""

    def __init__(self) -> None:
        # Each with the name that an error gives it.
        self._waiting: list[tuple[BinaryIO, str]] = []
        self._failures: list[SaveError] = []
        self._pool: Executor | None = None

    def add(self, file: BinaryIO, name: str) -> None:
        self._waiting.append((file, name))
        if len(self._waiting) > FEW:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = self._pool or ThreadPoolExecutor(THREADS)
            # If no thread can start, this one does it all.
            with suppress(RuntimeError):
                self._pool.submit(self._work)
        if len(self._waiting) >= MOST_WAITING:
            self._work()

    def finish(self) -> None:
        """Wait for all so far, and raise if one has failed."""
        self._work()
        self.close()
        if self._failures:
            raise self._failures[0]

    def close(self) -> None:
        """Give up on those that have not begun."""
        while taken := self._take():
            taken[0].close()
        if self._pool:
            self._pool.shutdown()
        self._pool = None

    def _work(self) -> None:
        while taken := self._take():
            file, name = taken
            try:
                with file:
                    system.sync(file.fileno())
            except OSError as error:
                self._failures.append(SaveError(f"cannot write {name}: {error.strerror or error}"))

    def _take(self) -> tuple[BinaryIO, str] | None:
        try:
            return self._waiting.pop()
        except IndexError:
            return None
