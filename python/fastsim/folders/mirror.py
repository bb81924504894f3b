"""Where the files of a folder go."""

import filecmp
import os
from collections.abc import Iterable, Mapping

from fastsim.errors import ModelError, OptionError, SaveError
from fastsim.files import system, tree
from fastsim.files.destination import Destination, Readers, entry, models_in
from fastsim.files.loading import is_within
from fastsim.files.saving import Transaction
from fastsim.folders.contents import Contents, beside, updated_configs
from fastsim.job import Observer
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

    def write(
        self, models: Mapping[str, tuple[Result, Request]], added: Mapping[str, bytes], observer: Observer
    ) -> list[str]:
        """Returns the files that were copied, updated or added."""
        contents = Contents(self.folder, self.files)
        data = {name: {beside(name, os.fsdecode(it)) for it in models[name][0]._source.data_files} for name in models}
        reusing = {name for name, (_, request) in models.items() if request.reuse_weights}
        reused = set().union(*(data[name] for name in reusing))
        staying = reused | {name for name in self.files if system.real_path(contents.path(name)) in contents.backups}
        replaced = set().union(*data.values()) - staying
        others = [name for name in self.files if not tree.is_model(name) and name not in replaced]
        if self.is_in_place:
            # A model that was a link is one no longer, and runtimes then refuse data that lies outside its folder.
            others = [name for name in others if name in reused and os.path.islink(contents.path(name))]
        folders = {os.path.dirname(self.target(name)) for name in (*models, *others)}
        with tree.making_folders(sorted(folders)), Transaction() as transaction:
            neighbours = Readers(model for folder in folders for model in models_in(folder))
            lasting = {name: contents.lasting_name(name) for name in models if name in contents.locations}
            reserved, written = set(map(self._entry, staying)), {}
            # Those that keep the name of their data file choose first.
            for name in (order := sorted(models, key=lambda name: not lasting.get(name))):
                observer.stage(f"Saving {name}")
                result, request = models[name]
                place = _BesideCopiedData(self.target(name), result._source, neighbours, lasting.get(name), reserved)
                reserved.add(path := transaction.stage(result._model, place, request, observer.progress))
                if not (name in reusing and data[name]):
                    written[name] = os.path.basename(path)
            updated = updated_configs(contents, written) | dict(added)
            # A data file that no model reads, left by an earlier export, gives way to the new one of its name.
            others = [it for it in others if it not in updated and (it in staying or self._entry(it) not in reserved)]
            self._stage_copies(others, models, neighbours, transaction, observer)
            for name, text in updated.items():
                like = name if name in self.files else "config.json"
                transaction.stage_copy(contents.path(like), self.target(name), text)
            for name, saved in zip(order, transaction.commit(), strict=True):
                models[name][0]._saved = saved
        return [self.target(name) for name in (*others, *updated)]

    def _entry(self, name: str) -> str:
        return entry(self.target(name))

    def _stage_copies(
        self,
        names: list[str],
        models: Iterable[str],
        neighbours: Readers,
        transaction: Transaction,
        observer: Observer,
    ) -> None:
        """A copy may replace the weights of a model that is replaced too, but not of one that stays."""
        leaving = set(map(self._entry, (*models, *names))) if names else set()
        for name in names:
            observer.stage(f"Copying {name}")
            source, target = os.path.join(self.folder, name), self.target(name)
            if not os.path.isfile(source):
                cause = "it is not a regular file" if os.path.exists(source) else "it is a link that leads nowhere"
                raise ModelError(f"cannot read {source}: {cause}")
            if os.path.isfile(target) and (readers := neighbours.by_data.get(system.real_path(target))):
                is_same = filecmp.cmp(source, target, shallow=False)
                if is_same and not os.path.islink(target):
                    continue
                if not is_same and not leaving.issuperset(map(entry, readers)):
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
