"""The files that tell of a run: the JSON report and the page."""

from __future__ import annotations

import os
from typing import NamedTuple

from fastsim.errors import OptionError, SaveError
from fastsim.files import system
from fastsim.options import Path


class Kind(NamedTuple):
    endings: tuple[str, ...]
    mark: bytes
    """Stands near the start of every file of ours."""


JSON = Kind((".json",), b'"before"')
PAGE = Kind((".html", ".htm"), b'content="fastsim')


def ensure_harmless(option: str, given: str, kind: Kind, model: object, output: Path | None) -> None:
    """A slip such as `--json model.onnx` must not cost a model, and a wrong folder must not cost a run."""
    path, problem = _real(given), f"{option} {given}"
    source, target = (_real(it) if isinstance(it, str | os.PathLike) else "" for it in (model, output))
    if path in (source, target):
        raise OptionError(f"{problem} would overwrite the model")
    is_folder_run = os.path.isdir(source)
    if os.path.isdir(path) or not (
        os.path.isdir(os.path.dirname(path)) or (is_folder_run and os.path.dirname(path) == target)
    ):
        raise OptionError(f"{problem} must name a file in a folder that exists")
    if os.path.isfile(path) and not path.endswith(kind.endings) and os.path.getsize(path):
        raise OptionError(f"{problem} would overwrite a file that is not a report: end its name in {kind.endings[0]}")
    # Not `path`, since a snapshot's `config.json` is a link that leads out of the folder.
    entry = os.path.join(_real(os.path.dirname(given) or "."), os.path.basename(given))
    for root in filter(None, (source, target) if is_folder_run else ()):
        original = os.path.join(source, entry.removeprefix(os.path.join(root, "")))
        if entry.startswith(os.path.join(root, "")) and os.path.isfile(original) and not _is_ours(original, kind):
            raise OptionError(f"{problem} would overwrite a file of the folder")


def _real(path: Path) -> str:
    try:
        return system.real_path(os.path.expanduser(os.fsdecode(path)))
    except ValueError as error:
        raise OptionError(f"{path!r} is no path: {error}") from None


def _is_ours(path: str, kind: Kind) -> bool:
    try:
        with open(path, "rb") as file:
            return kind.mark in file.read(256)
    except OSError:
        return False


def write(path: str, text: str) -> None:
    try:
        with open(os.path.expanduser(path), "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise SaveError(f"cannot write the report to {path}: {error.strerror}") from None
