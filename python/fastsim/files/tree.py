"""The files of an export folder, and the folders that a copy of it needs."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from fastsim.errors import ModelError, SaveError
from fastsim.files import system
from fastsim.files.destination import TEMPORARY

# What Git and the Hugging Face client keep there describes the originals.
_BOOKKEEPING = (".git", ".cache")


def is_model(name: str) -> bool:
    """macOS leaves a `._model.onnx` beside each file on other file systems."""
    return name.lower().endswith(".onnx") and not os.path.basename(name).startswith("._")


def list_files(root: str, *, without: str | None = None, follows_links: bool = True) -> list[str]:
    """Paths from `root` with `/` between their parts, in order. `without` is the real path of a folder to leave out."""

    def walk(prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        with os.scandir(os.path.join(root, prefix)) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name in _BOOKKEEPING or re.search(TEMPORARY, entry.name):
                continue
            if not entry.is_dir():
                yield prefix + entry.name
            elif follows_links or not entry.is_symlink():
                if (real := system.real_path(entry.path)) in ancestors:
                    raise ModelError(f"cannot read {entry.path}: it is a link to a folder that holds it")
                if real != without:
                    yield from walk(f"{prefix}{entry.name}/", (*ancestors, real))

    try:
        return list(walk("", (system.real_path(root),)))
    except OSError as error:
        raise ModelError(f"cannot read {error.filename}: {error.strerror}") from None


@contextmanager
def making_folders(folders: Iterable[str]) -> Iterator[None]:
    """Those that it made and that are still empty are removed again if the block fails."""
    made: list[str] = []

    def make(folder: str) -> None:
        if folder and not os.path.isdir(folder):
            make(os.path.dirname(folder))
            try:
                os.makedirs(folder, exist_ok=True)
            except OSError as error:
                raise SaveError(f"cannot make the folder {folder}: {error.strerror}") from None
            made.append(folder)

    try:
        for folder in folders:
            make(folder)
        yield
    except BaseException:
        for folder in reversed(made):
            with suppress(OSError):
                os.rmdir(folder)
        raise
