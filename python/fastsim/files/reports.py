"""The files that tell of a run: the JSON report and the page."""

import os
import re

from fastsim.errors import OptionError, SaveError
from fastsim.files import system
from fastsim.files.destination import data_of, entry, may_be_model, models_in
from fastsim.options import Path


class _ReportFile:
    """A place for a report. It is judged at once, and again as it is written."""

    endings: tuple[str, ...]
    mark: bytes
    """Stands near the start of every file of ours."""

    def __init__(self, option: str, given: str, model: object, output: Path | None, other: str | None = None) -> None:
        self._option, self._given, self._path = option, given, os.path.expanduser(given)
        paths = (it if isinstance(it, str | os.PathLike) else "" for it in (model, output))
        self._models = [os.path.expanduser(os.fsdecode(path)) for path in paths]
        self._ensure_harmless(other)

    def write(self, text: str) -> None:
        # The name may by now lead to a file that the run has written.
        self._ensure_harmless(None)
        try:
            with open(self._path, "w", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise SaveError(f"cannot write the report to {self._given}: {error.strerror}") from None

    def _ensure_harmless(self, other: str | None) -> None:
        """A slip such as `--json model.onnx` must not cost a model, and a wrong folder must not cost a run."""
        path, problem = _real(self._given), f"{self._option} {self._given}"
        model, output = self._models
        source, target = model and _real(model), output and _real(output)
        if path in (source, target):
            raise OptionError(f"{problem} would overwrite the model")
        if other is not None and path == _real(other) and (os.path.isfile(path) or not os.path.exists(path)):
            raise OptionError(f"{problem} would overwrite the other report")
        is_folder_run = os.path.isdir(source)
        if os.path.isdir(path) or not (
            os.path.isdir(os.path.dirname(path)) or (is_folder_run and os.path.dirname(path) == target)
        ):
            raise OptionError(f"{problem} must name a file in a folder that exists")
        # Not only `path`, since a snapshot's `config.json` is a link that leads out of the folder.
        for name in (entry(self._path), path):
            stem = re.sub(r"[._]data(\.\d+)?$", "", name)
            if stem != name and (stem.lower().endswith(".onnx") or (output and stem == entry(output))):
                raise OptionError(f"{problem} has the name of a model's data file: end it in {self.endings[0]}")
            for root in filter(None, (source, target) if is_folder_run else ()):
                original = os.path.join(source, name.removeprefix(os.path.join(root, "")))
                if name.startswith(os.path.join(root, "")) and os.path.isfile(original) and not self._is_ours(original):
                    raise OptionError(f"{problem} would overwrite a file of the folder")
        if os.path.isfile(path) and os.path.getsize(path):
            if not path.endswith(self.endings):
                raise OptionError(
                    f"{problem} would overwrite a file that is not a report: end its name in {self.endings[0]}"
                )
            if not self._is_ours(path):
                _ensure_no_weights(problem, path, [entry(it) for it in (self._path, path, model, output) if it])

    def _is_ours(self, path: str) -> bool:
        try:
            with open(path, "rb") as file:
                return self.mark in file.read(256)
        except OSError:
            return False


class Json(_ReportFile):
    endings, mark = (".json",), b'"before"'


class Page(_ReportFile):
    endings, mark = (".html", ".htm"), b'content="fastsim'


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
