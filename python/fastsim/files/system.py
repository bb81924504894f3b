"""Every call that differs between operating systems."""

import errno
import os
import signal
import sys
import time
from _thread import allocate_lock
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from types import FrameType
from typing import BinaryIO

from fastsim import _core

# Descriptors that the rest of the process may need beside ours.
SPARE_DESCRIPTORS = 64
# A lock is held only while files are renamed.
LOCK_PATIENCE_SECONDS = 60
# What asks a process to stop.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]

# The descriptors by which this process locks folders.
_locks: set[int] = set()
_turn = allocate_lock()


def _forget_locks() -> None:
    """A forked child inherits locks, but not the threads that would release them."""
    global _turn
    _turn = allocate_lock()
    while _locks:
        os.close(_locks.pop())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_locks)


def taking_turns() -> AbstractContextManager[bool]:
    """Keep this process's other threads from committing, even where folders have no locks."""
    return _turn


def handle(file: BinaryIO) -> int:
    """The number by which the core knows an open file."""
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.get_osfhandle(file.fileno())
    return file.fileno()


def make_room_to_copy(file: BinaryIO) -> None:
    """Raise the limit on open files if a copy of `file` would come near it: a folder may hold thousands."""
    if sys.platform != "win32":
        import resource

        lowest_free = os.dup(file.fileno())
        os.close(lowest_free)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < lowest_free + SPARE_DESCRIPTORS:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (2 * soft if hard < 0 else min(2 * soft, hard), hard))


def real_path(path: str) -> str:
    """The one spelling by which paths are compared: without links, and in the case in which the names are stored."""
    return as_stored(os.path.realpath(path))


def as_stored(path: str) -> str:
    """Windows and macOS, and some file systems elsewhere, find `Model.onnx` under the name `model.onnx` too."""
    folder, name = os.path.split(path)
    if not name:
        return path
    folder = as_stored(folder)
    path, swapped = os.path.join(folder, name), name.swapcase()
    if swapped != name and os.path.lexists(path.removesuffix(name) + swapped) and os.path.lexists(path):
        with suppress(OSError):
            if name not in (names := os.listdir(folder)):
                stored = next((stored for stored in names if stored.casefold() == name.casefold()), name)
                return os.path.join(folder, stored)
    return path


def open_to_read(path: str) -> BinaryIO:
    """The file may be replaced or deleted while it is open, which Windows allows only if asked."""
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        share_read_write_delete = 7
        opened = _winapi.CreateFile(
            path, _winapi.GENERIC_READ, share_read_write_delete, _winapi.NULL, _winapi.OPEN_EXISTING, 0, _winapi.NULL
        )
        return open(msvcrt.open_osfhandle(opened, os.O_RDONLY | os.O_NOINHERIT), "rb", buffering=0)
    return open(path, "rb", buffering=0)


def replace(old: str, new: str) -> None:
    """On Windows, Python's own call refuses to replace a file that is open, as the input is."""
    (_core.rename if sys.platform == "win32" else os.replace)(old, new)


def sync(descriptor: int) -> None:
    """Make a file survive a power cut. On macOS, `fsync` leaves it in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        # Not every file system has it.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: str) -> None:
    """Make renames in `folder` survive a power cut. Windows has no such call."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Keep other fastsim processes from committing in `folder`, if its file system has locks. A kill unlocks it."""
    with ExitStack() as held:
        if sys.platform == "win32":
            path, flags = os.path.join(folder, ".fastsim.lock"), os.O_CREAT | os.O_EXCL | os.O_TEMPORARY
            # A file that is being deleted denies access.
            _retry(lambda: held.callback(os.close, os.open(path, flags)), FileExistsError, PermissionError)
        else:
            import fcntl

            try:
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                _locks.add(descriptor)
                held.callback(_locks.discard, descriptor)
                _retry(lambda: fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB), BlockingIOError)
                # Closing does not unlock while a child has a copy, as one that is forked from C does.
                held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            except OSError as error:
                if error.errno == errno.ETIMEDOUT:
                    raise
        yield


def _retry(lock: Callable[[], object], *busy: type[OSError]) -> None:
    deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(*busy):
            lock()
            return
        time.sleep(0.01)
    raise OSError(errno.ETIMEDOUT, "another process keeps its folder locked")


@contextmanager
def _handling_stops(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """A signal that is ignored, as `nohup` has SIGHUP, stays so."""
    with ExitStack() as restore:
        # Only the main thread may set a handler, and only it is interrupted.
        with suppress(ValueError):
            for number in STOP_SIGNALS:
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


def stopping_as_interrupt() -> AbstractContextManager[None]:
    """Being terminated or hung up on then leaves as little behind as Ctrl-C."""
    return _handling_stops(signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and other requests to stop back until the block is done."""
    arrived: list[int] = []
    try:
        with _handling_stops(lambda number, _: arrived.append(number)):
            yield
    finally:
        for held in arrived:
            signal.raise_signal(held)


def return_free_memory() -> None:
    """glibc keeps what a library has freed in the heap of each thread that it ran in: hundreds of megabytes."""
    import ctypes

    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
