"""The files of a folder, and which data files the others rely on."""

import copy
import json
import os
import re
from collections import Counter
from collections.abc import Mapping

from fastsim.errors import SaveError
from fastsim.files import system, tree
from fastsim.files.destination import data_of, locations_of, may_be_model
from fastsim.folders import configs

# diffusers copies only `weights.pb`, and optimum and transformers.js fetch only `NAME.onnx_data`.
_DIFFUSERS_DATA = "weights.pb"
_FIXED_NAMES = (_DIFFUSERS_DATA, ".onnx_data")
# Browsers cannot hold a large file in one buffer.
_CHUNK = r"\.onnx_data_\d+$"


class Contents:
    """Files are named by their paths from the folder, and data files are compared by their real paths."""

    def __init__(self, folder: str, files: list[str]) -> None:
        self.folder, self.files = folder, files
        self.locations = {name: locations_of(self.path(name)) for name in files if tree.is_model(name)}
        """How each model names its data files."""
        self.readers = Counter(path for name in self.locations for path in data_of(self.path(name)))
        """How many of those models read each data file."""
        copied = (name for name in files if name not in self.locations and may_be_model(self.path(name)))
        self.backups = {path: name for name in copied for path in data_of(self.path(name))}
        """For a data file, a model such as `model.onnx.bak` that reads it and is only copied."""
        self.configs = {name: config for name in files if (config := configs.read(self.path(name))) is not None}
        self._named = {file: name for name, config in self.configs.items() for file in configs.file_names(config)}

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def data_path(self, model: str, location: str) -> str:
        return system.real_path(self.path(beside(model, location)))

    def reason_to_reuse(self, model: str) -> str | None:
        """Why the folder would load otherwise if this model's weights moved."""
        for location in self.locations[model]:
            path, name = self.data_path(model, location), os.path.basename(location)
            if other := self.backups.get(path) or self._named.get(name):
                return f"{other} refers to {name}"
            if re.search(_CHUNK, name):
                return "transformers.js loads them in chunks"
            if name.endswith(_FIXED_NAMES) and self.readers[path] > 1:
                return f"several models read {name}, and loaders rely on that name"
        return None

    def lasting_name(self, model: str) -> str | None:
        """The name that loaders expect of the model's data file, or that it has if it is the model's alone."""
        locations = self.locations[model]
        if len(locations) == 1 and self.readers[self.data_path(model, locations[0])] == 1:
            folder, name = os.path.split(os.path.normpath(locations[0]))
            if not (folder or re.search(_CHUNK, name)):
                return name
        is_fetched = any(configs.web_settings(config) is not None for config in self.configs.values())
        return f"{os.path.basename(model)}_data" if is_fetched else None


def updated_configs(contents: Contents, written: Mapping[str, str]) -> dict[str, bytes]:
    """The new text of each configuration that has to change. Refuses where no change would make the folder load.

    `written` has the name of the new data file, or "", for each model that does not reuse its old ones.
    """
    old = {model: {os.path.basename(it) for it in contents.locations.get(model, ())} for model in written}
    for model, name in written.items():
        if _DIFFUSERS_DATA in old[model] and name not in ("", _DIFFUSERS_DATA):
            raise SaveError(f"diffusers needs the weights of {model} in {_DIFFUSERS_DATA}, which another model reads")
    updated = {}
    for file, original in contents.configs.items():
        config, folder = copy.deepcopy(original), file.removesuffix(os.path.basename(file))
        moved = {model: name for model, name in written.items() if model.startswith(folder)}
        if any(old[model] & configs.file_names(config) for model in moved):
            configs.drop_offsets(config)
        before = {model: len(it) for model, it in contents.locations.items() if model.startswith(folder)}
        after = before | {model: int(bool(name)) for model, name in moved.items()}
        is_counted = configs.recount(config, *({os.path.basename(it): n[it] for it in before} for n in (before, after)))
        for model, name in moved.items():
            for gone in sorted((old[model] - {name}) & configs.file_names(config)):
                raise SaveError(f"{file} names the data file {gone}, which {model} would no longer read")
            if is_counted and name not in ("", wanted := f"{os.path.basename(model)}_data", *old[model]):
                raise SaveError(f"{file} needs the weights of {model} in {wanted}, which another model reads")
        if json.dumps(config) != json.dumps(original):
            updated[file] = json.dumps(config, indent=2).encode() + b"\n"
    return updated


def beside(model: str, location: str) -> str:
    """The name in the folder of what a model calls `location`."""
    return os.path.normpath(os.path.join(os.path.dirname(model), location)).replace(os.sep, "/")
