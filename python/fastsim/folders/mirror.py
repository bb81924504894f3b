"""Where the files of a folder go."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Mapping

from fastsim import run
from fastsim.errors import ModelError, OptionError, SaveError
from fastsim.files import system, tree
from fastsim.files.destination import Destination, data_of
from fastsim.files.loading import is_within
from fastsim.files.saving import Transaction
from fastsim.options import Path, Request
from fastsim.result import Result


class Mirror:
    """A folder that is to have the files of another under the same names. It may be that folder itself."""

    def __init__(self, folder: str, output: Path) -> None:
        self.folder, self.output = folder, os.path.expanduser(os.fsdecode(output))
        is_file = os.path.lexists(self.output) or tree.is_model(self.output)
        if not self.output or "\0" in self.output or (is_file and not os.path.isdir(self.output)):
            raise OptionError(f"{folder} is a folder, so {self.output!r} must name a folder too")
        source, target = system.real_path(folder), system.real_path(self.output)
        self.is_in_place = source == target
        # What a link to a folder leads to is not ours to change.
        self.files = tree.list_files(folder, without=target, follows_links=not self.is_in_place)
        if is_within(source, target):
            for name in (name for name in self.files if is_within(os.path.join(target, name), source)):
                raise SaveError(f"cannot write {self.target(name)}: it lies in the folder that is being read")

    def target(self, name: str) -> str:
        return os.path.join(self.output, *name.split("/"))

    def write(self, models: Mapping[str, tuple[Result, Request]], observer: run.Observer) -> list[str]:
        """Returns the files that were copied."""
        others = self._other_files(models)
        folders = {os.path.dirname(self.target(name)) for name in (*models, *others)}
        with tree.making_folders(sorted(folders)), Transaction() as transaction:
            neighbours = [model for folder in folders for model in tree.models_in(folder)]
            place = Destination if self.is_in_place else _BesideCopiedData
            for name, (result, request) in models.items():
                observer.stage(f"Saving {name}")
                destination = place(self.target(name), result._source, neighbours)
                transaction.stage(result._model, destination, request, observer.progress)
            # A data file that no model reads, left by an earlier export, gives way to the new one of its name.
            others = [name for name in others if not transaction.will_write(self.target(name))]
            weights = set().union(*map(data_of, neighbours))
            for name in others:
                observer.stage(f"Copying {name}")
                self._stage_copy(name, weights, transaction)
            run.commit([result for result, _ in models.values()], transaction)
        return [self.target(name) for name in others]

    def _other_files(self, models: Mapping[str, tuple[Result, Request]]) -> list[str]:
        """All but the models, and the data files that saving them replaces."""
        if self.is_in_place:
            return []
        replaced = {
            os.path.normpath(os.path.join(os.path.dirname(name), os.fsdecode(location)))
            for name, (result, request) in models.items()
            for location in result._source.data_files
            if not request.reuse_weights
        }
        return [name for name in self.files if not tree.is_model(name) and os.path.normpath(name) not in replaced]

    def _stage_copy(self, name: str, weights: set[str], transaction: Transaction) -> None:
        source, target = os.path.join(self.folder, name), self.target(name)
        if not os.path.isfile(source):
            cause = "it is not a regular file" if os.path.exists(source) else "it is a link that leads nowhere"
            raise ModelError(f"cannot read {source}: {cause}")
        if system.real_path(target) in weights and os.path.isfile(target) and not filecmp.cmp(source, target, False):
            raise SaveError(f"cannot write {target}: a model keeps other weights there")
        transaction.stage_copy(source, target)


class _BesideCopiedData(Destination):
    """Reused data files are copied with the rest of the folder, and so keep their locations."""

    def reused_locations(self) -> dict[bytes, bytes]:
        for location in self.source.data_files:
            if os.pardir in os.path.normpath(os.fsdecode(location)).split(os.sep):
                raise SaveError(
                    f"cannot reuse the weights in {os.fsdecode(location)}: they lie above {self.source.name}"
                )
        return {location: location for location in self.source.data_files}
