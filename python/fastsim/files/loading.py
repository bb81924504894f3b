"""Opening a model and its data files. The core does the reading."""

import errno
import os
import stat
import sys
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeAlias

from fastsim import _core
from fastsim.errors import ModelError, OptionError
from fastsim.files import system

if TYPE_CHECKING:
    import onnx

GivenModel: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto"

LFS_POINTER = b"version https://git-lfs"
# What people pass by mistake, by how it starts. An ONNX file starts with none of these.
IMPOSTORS = (
    (LFS_POINTER, "this is a Git LFS pointer, not the file itself: run `git lfs pull`"),
    ((b"<!doctype", b"<html", b"<head", b"<?xml"), "this is a web page, not a model: download the raw file"),
    (b"pk\x03\x04", "this is a zip archive, such as a PyTorch checkpoint: unpack it, or export it to ONNX first"),
    ((b"\x1f\x8b", b"\xfd7zxz"), "this is a compressed file: unpack it first"),
    (b"\x89hdf", "this is an HDF5 file, such as a Keras model: export it to ONNX first"),
    (b"gguf", "this is a GGUF model, not an ONNX one"),
)


class DataFile(NamedTuple):
    real_path: str
    status: os.stat_result


def is_within(path: str, folder: str) -> bool:
    return os.path.normcase(path).startswith(os.path.normcase(os.path.join(folder, "")))


class Input:
    """A model as the caller gave it. The core can read it any number of times until it is closed."""

    def __init__(self, source: GivenModel, *, borrows: bool = False) -> None:
        """`borrows` leaves the weights of a `ModelProto` in it. That is for results which the caller never holds."""
        self.loans: dict[int, _core.Loan] | None = {} if borrows else None
        self.path: str | None = None
        self.name = "the model"
        self.data_files: dict[bytes, DataFile] = {}
        self._model, self._data = ExitStack(), ExitStack()
        self._status: os.stat_result | None = None
        self.contents: int | bytes
        if isinstance(source, bytes | bytearray | memoryview):
            self.contents = bytes(source)
            self._recognise(self.contents[:64])
        elif isinstance(source, str | os.PathLike):
            self.name = os.path.expanduser(os.fsdecode(source))
            self.contents = self._open_model()
        elif "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto):
            from fastsim.files.protos import spool

            self.contents = system.handle(self._model.enter_context(spool(source, self.loans)))
        else:
            raise OptionError(f"the model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")

    def __enter__(self) -> "Input":
        return self

    def __exit__(self, *_: Any) -> None:
        self._data.close()
        self._model.close()

    def _open_model(self) -> int:
        try:
            # Not `abspath`, which would resolve `link/..` otherwise than the system does.
            self.path = self.name if os.path.isabs(self.name) else os.path.join(os.getcwd(), self.name)
            with ExitStack() as opened:
                file = opened.enter_context(open_regular(self.path))
                self._recognise(file.read(64))
                system.make_room_to_copy(file)
                self._status = os.fstat(file.fileno())
                self._model = opened.pop_all()
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read {self.name}: {_cause(error)}") from None
        return system.handle(file)

    def _recognise(self, start: bytes) -> None:
        if not start:
            raise ModelError(f"{self.name}: the file is empty")
        for signature, verdict in IMPOSTORS:
            if start.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(signature):
                raise ModelError(f"{self.name}: {verdict}")

    def open_data(self, location: bytes) -> int:
        """The handle stays open until the next call, by which time the core has its own."""
        name = os.fsdecode(location)
        if self.path is None:
            raise ModelError(f"its weights are in the file {name!r}: pass the model's path, or load them first")
        try:
            real_path = system.real_path(os.path.join(os.path.dirname(self.path), name))
            # The second folder admits the Hugging Face cache, where both files are links into a folder of blobs.
            folders = (system.real_path(os.path.dirname(self.path)), os.path.dirname(system.real_path(self.path)))
            if os.path.isabs(name) or not any(is_within(real_path, folder) for folder in folders):
                raise ModelError(f"the data file {name!r} is outside the model's folder, or not named relative to it")
            self._data.close()
            file = self._data.enter_context(open_regular(real_path))
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise ModelError(f"the data file {name!r} is a Git LFS pointer: run `git lfs pull`")
            system.make_room_to_copy(file)
        except (OSError, ValueError) as error:
            remedy = "; it belongs beside the model" if isinstance(error, FileNotFoundError) else ""
            raise ModelError(f"cannot read the data file {name!r}: {_cause(error)}{remedy}") from None
        self._ensure_not_replaced(self.path)
        self.data_files[location] = DataFile(real_path, os.fstat(file.fileno()))
        return system.handle(file)

    def is_still_at(self, path: str) -> bool:
        """Whether `path` leads to the model file, as it was when it was opened."""
        try:
            now, then = os.stat(path), self._status
        except OSError:
            return False
        return (
            then is not None
            and os.path.samestat(now, then)
            and now.st_ctime_ns == then.st_ctime_ns
            and now.st_mtime_ns == then.st_mtime_ns
        )

    def _ensure_not_replaced(self, path: str) -> None:
        """A save replaces the graph before the data. So while the graph is the one we read, the data belongs to it."""
        with suppress(OSError):
            if self._status and not os.path.samestat(os.stat(path), self._status):
                raise ModelError("it was replaced while it was being read")


def open_regular(path: str) -> BinaryIO:
    """Weights are read out of order and more than once, and opening a pipe could wait forever."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise ValueError("it is a folder, not a file" if stat.S_ISDIR(mode) else "it is not a regular file")
    return system.open_to_read(path)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        return "too many files are open; raise the limit with `ulimit -n`"
    return getattr(error, "strerror", None) or str(error)
