"""The files that tell of a run: the JSON report and the page."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from fastsim.errors import OptionError, SaveError
from fastsim.files import system
from fastsim.files.destination import data_of, entry, may_be_model, models_in
from fastsim.options import Path


class Kind(NamedTuple):
    endings: tuple[str, ...]
    mark: bytes
    """Stands near the start of every file of ours."""


JSON = Kind((".json",), b'"before"')
PAGE = Kind((".html", ".htm"), b'content="fastsim')


def ensure_harmless(
    option: str, given: str, kind: Kind, model: object, output: Path | None, other_report: str | None = None
) -> None:
    """A slip such as `--json model.onnx` must not cost a model, and a wrong folder must not cost a run."""
    path, problem = _real(given), f"{option} {given}"
    models = [
        os.path.expanduser(os.fsdecode(it)) if isinstance(it, str | os.PathLike) else "" for it in (model, output)
    ]
    source, target = (it and _real(it) for it in models)
    if path in (source, target):
        raise OptionError(f"{problem} would overwrite the model")
    if other_report is not None and path == _real(other_report) and (os.path.isfile(path) or not os.path.exists(path)):
        raise OptionError(f"{problem} would overwrite the other report")
    is_folder_run = os.path.isdir(source)
    if os.path.isdir(path) or not (
        os.path.isdir(os.path.dirname(path)) or (is_folder_run and os.path.dirname(path) == target)
    ):
        raise OptionError(f"{problem} must name a file in a folder that exists")
    # Not only `path`, since a snapshot's `config.json` is a link that leads out of the folder.
    for name in (entry(os.path.expanduser(given)), path):
        stem = re.sub(r"[._]data(\.\d+)?$", "", name)
        if stem != name and (stem.lower().endswith(".onnx") or (models[1] and stem == entry(models[1]))):
            raise OptionError(f"{problem} has the name of a model's data file: end it in {kind.endings[0]}")
        for root in filter(None, (source, target) if is_folder_run else ()):
            original = os.path.join(source, name.removeprefix(os.path.join(root, "")))
            if name.startswith(os.path.join(root, "")) and os.path.isfile(original) and not _is_ours(original, kind):
                raise OptionError(f"{problem} would overwrite a file of the folder")
    if os.path.isfile(path) and os.path.getsize(path):
        if not path.endswith(kind.endings):
            raise OptionError(
                f"{problem} would overwrite a file that is not a report: end its name in {kind.endings[0]}"
            )
        if not _is_ours(path, kind):
            _ensure_no_weights(problem, path, [entry(it) for it in (os.path.expanduser(given), path, *models) if it])


def _ensure_no_weights(problem: str, path: str, places: list[str]) -> None:
    """A model or a data file may have any name, and any number of them."""
    if may_be_model(path):
        raise OptionError(f"{problem} would overwrite a model")
    if os.stat(path).st_nlink > 1:
        raise OptionError(f"{problem} would overwrite a file that is not a report, and has other hard links")
    for model in (model for folder in set(map(os.path.dirname, places)) for model in models_in(folder)):
        if path in data_of(model):
            raise OptionError(f"{problem} would overwrite the weights of {model}")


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


def write(option: str, path: str, kind: Kind, model: object, output: Path | None, text: str) -> None:
    # Again, since the name may by now lead to a file that the run has written.
    ensure_harmless(option, path, kind, model, output)
    try:
        with open(os.path.expanduser(path), "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise SaveError(f"cannot write the report to {path}: {error.strerror}") from None
