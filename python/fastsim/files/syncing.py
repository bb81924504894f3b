"""Making files survive a power cut. Each sync waits for the drive, which takes no longer for many at once."""

from contextlib import ExitStack, suppress
from typing import BinaryIO

from fastsim.errors import SaveError
from fastsim.files import system

# So many files are held open, out of the descriptors that are spare.
BATCH = system.SPARE_DESCRIPTORS // 2
# More than one model has.
FILES_PER_THREAD = 4


class Syncs:
    """Open files that have been written, each with the name that an error gives it."""

    def __init__(self) -> None:
        self._files: list[tuple[BinaryIO, str]] = []

    def add(self, file: BinaryIO, name: str) -> None:
        """`file` is closed once it is synced."""
        self._files.append((file, name))
        if len(self._files) >= BATCH:
            self.finish()

    def finish(self) -> None:
        failures: list[SaveError] = []

        def work() -> None:
            while taken := self._take():
                try:
                    with taken[0] as file:
                        system.sync(file.fileno())
                except OSError as error:
                    failures.append(SaveError(f"cannot write {taken[1]}: {error.strerror or error}"))

        with ExitStack() as helpers:
            # This thread does whatever is left to those that cannot start.
            with suppress(RuntimeError):
                for _ in range(len(self._files) // FILES_PER_THREAD):
                    from threading import Thread

                    (helper := Thread(target=work)).start()
                    helpers.callback(helper.join)
            work()
        if failures:
            raise failures[0]

    def close(self) -> None:
        """Give up on the files that are left."""
        while taken := self._take():
            taken[0].close()

    def _take(self) -> tuple[BinaryIO, str] | None:
        try:
            return self._files.pop()
        except IndexError:
            return None
