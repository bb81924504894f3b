"""Every call that differs between operating systems."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

# Descriptors that the rest of the process may need beside ours.
SPARE_DESCRIPTORS = 64


def handle(file: BinaryIO) -> int:
    """The number by which the core knows an open file."""
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.get_osfhandle(file.fileno())
    return file.fileno()


def make_room_to_copy(file: BinaryIO) -> None:
    """Raise the limit on open files if a copy of `file` would come near it: each tensor may have its own data file."""
    if sys.platform != "win32":
        import resource

        lowest_free = os.dup(file.fileno())
        os.close(lowest_free)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < lowest_free + SPARE_DESCRIPTORS:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (2 * soft if hard < 0 else min(2 * soft, hard), hard))


def sync_folder(folder: str) -> None:
    """Make renames in `folder` survive a power cut. Windows has no such call."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and requests to terminate back until the block is done."""
    arrived: list[int] = []
    previous = {}
    try:
        # Only the main thread may set a handler, and only it is interrupted.
        with suppress(ValueError):
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not None:
                    previous[number] = signal.signal(number, lambda number, _: arrived.append(number))
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for held in arrived:
            signal.raise_signal(held)
