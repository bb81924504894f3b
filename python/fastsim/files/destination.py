"""Where a result goes, and which files there belong to someone else."""

import os
import re
from collections.abc import Collection, Iterable
from functools import cached_property

from fastsim import _core
from fastsim.errors import ModelError, SaveError
from fastsim.files import system
from fastsim.files.loading import Input, is_within, open_regular
from fastsim.options import Path

_IR_VERSION_TAG = b"\x08"
TEMPORARY = r"\.fastsim-[0-9a-f]{8}$"


def temporary_name(path: str) -> str:
    """A name beside `path`. It is cut short so that it is never too long where `path` is not."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f"{name[:56]}.fastsim-{os.urandom(4).hex()}")


class Readers:
    """Which of some models read each data file. They are read once, when that is first asked."""

    def __init__(self, models: Iterable[str]) -> None:
        self.models = list(models)

    @cached_property
    def by_data(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for model in self.models:
            for path in data_of(model):
                found.setdefault(path, []).append(model)
        return found


class Destination:
    def __init__(
        self,
        path: Path,
        source: Input,
        neighbours: Readers | None = None,
        data_name: str | None = None,
        reserved: Collection[str] = (),
    ) -> None:
        """`neighbours` are the models whose data files are to be spared. By default, those of the same folder.

        `data_name` takes the place of the data file's usual name, and `reserved` are paths that others will write.
        """
        self.neighbours, self.data_name, self.reserved = neighbours, data_name, reserved
        self.given = os.path.expanduser(os.fsdecode(path))
        self.source = source
        folder, self.name = os.path.split(self.given)
        if "\0" in self.given or not self.name or os.path.isdir(self.given):
            raise SaveError(f"cannot write {self.given!r}: it must name a file, not a folder")
        if not os.path.isdir(folder or "."):
            raise SaveError(f"cannot write {self.given}: the folder {folder} does not exist")
        # A link at the path itself is replaced and never followed, so only the folder is resolved.
        try:
            self.folder = system.real_path(folder or ".")
        except OSError as error:
            raise SaveError(f"cannot write {self.given}: {error.strerror}") from None
        self.path = system.as_stored(os.path.join(self.folder, self.name))
        if os.path.lexists(self.path) and not (os.path.isfile(self.path) or os.path.islink(self.path)):
            raise SaveError(f"cannot write {self.given}: it is not a regular file")
        is_input_data = any(file.real_path == self.path for file in source.data_files.values())
        may_be_data = not self.name.lower().endswith(".onnx") and os.path.lexists(self.path)
        if is_input_data or (may_be_data and self._is_data_of_others(self.path, system.real_path(self.path))):
            raise SaveError(f"cannot write {self.given}: another model keeps its weights there")

    @cached_property
    def _real_input(self) -> str | None:
        return self.source.path and system.real_path(self.source.path)

    @property
    def replaces_input(self) -> bool:
        return self._real_input == self.path

    def current_data(self) -> set[str]:
        """The data files of the model that is at the destination now."""
        return self._data_of(self.path)

    def _data_of(self, model: str) -> set[str]:
        """The input is not read again."""
        if self.source.is_still_at(model):
            return _beside(model, map(os.fsdecode, self.source.data_files))
        return data_of(model)

    def data_names(self) -> tuple[str, str]:
        """The usual name of the data file, and the one to use, which differs if another model reads the usual one."""
        # transformers.js finds the weights by the name `model.onnx_data`.
        is_underscored = any(location.endswith(b".onnx_data") for location in self.source.data_files)
        usual = name = self.data_name or self.name + ("_data" if is_underscored else ".data")
        number = 0
        while self._is_taken(os.path.join(self.folder, name), is_usual=name == usual):
            number += 1
            name = f"{usual}.{number}"
        return usual, name

    def _is_taken(self, path: str, *, is_usual: bool) -> bool:
        if path in self.reserved or not os.path.lexists(path):
            return path in self.reserved
        real = system.real_path(path)
        is_ours = is_usual or real in self.current_data()
        return real == self._real_input or os.path.isdir(path) or not is_ours or self._is_data_of_others(path, real)

    def _is_data_of_others(self, path: str, wanted: str) -> bool:
        """For a file that exists. `wanted` is its real path."""
        source = self.source.path
        readers = (self.neighbours or self._others_here(path)).by_data.get(wanted, [])
        is_read = any(map(self._is_other, readers)) or (
            source and self._is_other(source) and wanted in self._data_of(source)
        )
        return is_read or os.path.basename(path) in _read_by_offset(self.folder)

    def _is_other(self, model: str) -> bool:
        return self.path != model and self.path != entry(model) and self.path != system.real_path(model)

    def _others_here(self, path: str) -> Readers:
        try:
            names = os.listdir(self.folder)
        except OSError as error:
            problem = f"cannot write {self.given}: cannot see whether another model reads {os.path.basename(path)}"
            raise SaveError(f"{problem}: {error.strerror}") from None
        # A model may have any name, as `model.onnx.bak` has.
        files = {os.path.join(self.folder, name) for name in names if not re.search(TEMPORARY, name)}
        files -= {path, self.path, *(file.real_path for file in self.source.data_files.values())}
        files -= {entry(self.source.path)} if self.source.path else set()
        return Readers(filter(may_be_model, files))

    def reused_locations(self) -> dict[bytes, bytes]:
        """For each data file of the input, how a model at the destination names it."""
        locations = {}
        for location, file in self.source.data_files.items():
            if not is_within(file.real_path, self.folder):
                problem = f"cannot reuse the weights in {file.real_path}"
                raise SaveError(f"{problem}: runtimes read only data that lies under the model's folder, {self.folder}")
            locations[location] = os.fsencode(os.path.relpath(file.real_path, self.folder).replace(os.sep, "/"))
        return locations


def _read_by_offset(folder: str) -> set[str]:
    """The data files that onnxruntime-genai reads beside the models."""
    try:
        with open_regular(os.path.join(folder, "genai_config.json")) as file:
            return set(map(os.fsdecode, re.findall(rb'"data_file"\s*:\s*"([^"]*)"', file.read())))
    except (OSError, ValueError):
        return set()


def models_in(folder: str) -> list[str]:
    """Under any name."""
    try:
        names = os.listdir(folder) if os.path.isdir(folder) else []
    except OSError as error:
        raise SaveError(f"cannot see what {folder} holds: {error.strerror}") from None
    return list(filter(may_be_model, (os.path.join(folder, name) for name in names if not re.search(TEMPORARY, name))))


def entry(path: str) -> str:
    """Links are resolved in the folder alone."""
    folder, name = os.path.split(path)
    return system.as_stored(os.path.join(os.path.realpath(folder), name))


def may_be_model(path: str) -> bool:
    """Gigabytes of one byte can be valid protobuf. A model starts with its IR version, and goes on to another field."""
    if path.lower().endswith(".onnx"):
        return True
    if not os.path.isfile(path):
        return False
    try:
        with system.open_to_read(path) as file:
            start = file.read(3)
    except OSError:
        return False
    return start[:1] == _IR_VERSION_TAG != start[2:]


def locations_of(model: str) -> list[str]:
    """How a model names its data files. What cannot be read as a model has none."""
    try:
        with open_regular(model) as file:
            return [os.fsdecode(name) for name in _core.data_locations(system.handle(file)) if b"\0" not in name]
    except (ModelError, OSError, ValueError):
        return []


def data_of(model: str) -> set[str]:
    """The real paths of a model's data files."""
    return _beside(model, locations_of(model))


def _beside(model: str, locations: Iterable[str]) -> set[str]:
    return {system.real_path(os.path.join(os.path.dirname(model), name)) for name in locations}
