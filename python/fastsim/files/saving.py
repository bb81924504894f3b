"""Writing a result so that, killed at any moment, the destination holds the old model or the new one, whole."""

import os
import stat
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, TypeAlias

from fastsim import _core
from fastsim.errors import SaveError
from fastsim.files import system
from fastsim.files.destination import Destination, entry, temporary_name
from fastsim.files.loading import Input
from fastsim.files.syncing import Syncs
from fastsim.options import Request, Weights

# Told the bytes written and the bytes to write, every now and then.
Progress: TypeAlias = Callable[[int, int], object]
# Yields after each rename, which a power cut must not let the next one overtake.
Renames: TypeAlias = Generator[None, None, None]


class Saved(NamedTuple):
    files: tuple[str, ...]
    """The model file, then its data file if one was written."""
    size: int
    notes: tuple[str, ...]


class Transaction:
    """Saves that are first all staged under temporary names, and then all committed.

    Leaving its `with` block removes whatever was not committed.
    """

    def __init__(self) -> None:
        self._staged: list[_Save] = []
        # The final name of each copy, by its temporary one.
        self._copies: dict[str, str] = {}
        # Second names of those copies that replace the weights of a model which is being replaced too.
        self._links: list[str] = []
        self._syncs = Syncs()

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, *_: object) -> None:
        with system.uninterrupted():
            self._syncs.close()
            for path in (*self._copies, *self._links, *(path for save in self._staged for path in save.temporary)):
                with suppress(OSError):
                    os.unlink(path)

    def stage(self, model: _core.Model, destination: Destination, request: Request, progress: Progress) -> str:
        """Write a model's files beside its destination, which stays as it is. Returns its new data file, if any."""
        save = _Save(model, destination, progress, self._syncs)
        self._staged.append(save)
        with _naming(destination.given):
            save.stage(request)
        return save.data_path

    def stage_copy(self, source: str, target: str, contents: bytes | None = None) -> None:
        """Copy a file beside `target`, with other `contents` if they are given."""
        import shutil

        if os.path.isdir(target):
            raise SaveError(f"cannot write {target}: it is a folder")
        self._copies[temporary := temporary_name(target)] = target
        try:
            if contents is None:
                shutil.copy(source, temporary)
            else:
                with open(temporary, "xb") as file:
                    shutil.copymode(source, temporary)
                    file.write(contents)
                    file.flush()
                    system.sync(file.fileno())
        except OSError as error:
            raise SaveError(f"cannot copy {source} to {target}: {error.strerror or error}") from None

    def commit(self) -> list[Saved]:
        """Put every staged model in place. The outcomes are in the order of staging."""
        folders = {save.destination.folder: save.destination for save in self._staged}
        self._syncs.finish()
        # Two savers must not leave the graph of one with the data of the other.
        with system.taking_turns(), ExitStack() as locks:
            # In one order, so that two transactions cannot wait for each other.
            for folder, destination in sorted(folders.items()):
                with _naming(destination.given):
                    locks.enter_context(system.locked(folder))
            copies = {entry(target): temporary for temporary, target in self._copies.items()}
            replaced = set(map(system.real_path, copies))
            for save in self._staged:
                with _naming(save.destination.given):
                    save.prepare()
                    if save.reused and not save.formerly_read.isdisjoint(replaced):
                        save.bridge_to(copies, self._link)
            self._syncs.finish()
            with system.uninterrupted():
                self._rename()
        return [save.outcome() for save in self._staged]

    def _link(self, copy: str) -> str:
        self._links.append(link := temporary_name(self._copies[copy]))
        os.link(copy, link)
        return link

    def _rename(self) -> None:
        """A copy goes after the old models that read its target, and ahead of the new ones that do."""
        links, self._links = self._links, []  # From here on, a model may read them.
        _rename_in_rounds((save, save.commit()) for save in self._staged)
        for temporary, target in self._copies.items():
            with _naming(target):
                system.replace(temporary, target)
        self._copies.clear()
        _rename_in_rounds(
            (save, save.rename(save.graph, save.destination.path)) for save in self._staged if save.reused
        )
        self._links = links


def _rename_in_rounds(saves: Iterable[tuple["_Save", Renames]]) -> None:
    """One rename of each save to a round, so that they share the syncs. After a failure, only those under way go on."""
    failures: list[SaveError] = []

    def advances(save: _Save, renames: Renames) -> bool:
        try:
            with _naming(save.destination.given):
                return next(renames, True) is None
        except SaveError as failure:
            failures.append(failure)
            return False

    saves = (pair for pair in saves if not failures)
    while saves := [pair for pair in saves if advances(*pair)]:
        for folder in {save.destination.folder for save, _ in saves if save.is_durable}:
            # Some file systems cannot sync a folder, and by now the new model is in place.
            with suppress(OSError):
                system.sync_folder(folder)
    if failures:
        raise failures[0]


def wants_data_file(model: _core.Model, source: Input, weights: Weights) -> bool:
    """Whether a save will put the weights outside the model file."""
    return _prefers_data_file(source, weights) or model.encode().model_bytes > _core.MAX_MESSAGE_BYTES


def _prefers_data_file(source: Input, weights: Weights) -> bool:
    return weights == "external" or (weights == "auto" and bool(source.data_files))


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SaveError(f"cannot write {path}: {error.strerror or error}") from None


class _Save:
    """One model on its way to its destination."""

    def __init__(self, model: _core.Model, destination: Destination, progress: Progress, syncs: Syncs) -> None:
        self.syncs = syncs
        self.model = model
        self.destination = destination
        self.progress = progress
        # Where the old bytes are the only copy, a power cut must not lose both them and the new ones.
        self.is_durable = destination.replaces_input
        self.temporary: set[str] = set()
        self.notes: list[str] = []
        self.size = 0
        # The temporary files, and the final name of the data. Each is empty where there is no such file.
        self.graph = self.data = self.bridge = self.data_path = ""
        self.reused: dict[bytes, bytes] = {}
        self.formerly_read: set[str] = set()

    def stage(self, request: Request) -> None:
        destination, source = self.destination, self.destination.source
        if request.reuse_weights and source.data_files:
            for file in source.data_files.values():
                if not (os.path.exists(file.real_path) and os.path.samestat(os.stat(file.real_path), file.status)):
                    problem = f"cannot reuse the weights in {file.real_path}"
                    raise SaveError(f"{problem}: that file has been replaced or removed since it was read")
            self.reused = destination.reused_locations()
            encoded = self.model.encode(reused=self.reused)
            self.size = sum(file.status.st_size for file in source.data_files.values())
        else:
            encoded, self.data_path = self.lay_out(request.weights)
        if encoded.model_bytes > _core.MAX_MESSAGE_BYTES:
            raise SaveError(
                f"cannot write {destination.given}: it would take {encoded.model_bytes} bytes, and a model file can "
                f"hold 2 GiB; pass {request.spell('weights', ['external'])}"
            )
        self.size += encoded.model_bytes + encoded.data_bytes
        if self.data_path:
            self.data = self.write(self.data_path, encoded.write_data, encoded.data_bytes)
        self.graph = self.write(destination.path, encoded.write_model, encoded.model_bytes)

    def lay_out(self, weights: Weights) -> tuple[_core.Encoded, str]:
        """The files' contents, and the path of the data file if there is to be one."""
        source = self.destination.source
        if not _prefers_data_file(source, weights):
            encoded = self.model.encode()
            if weights == "inline" or encoded.model_bytes <= _core.MAX_MESSAGE_BYTES:
                return encoded, ""
            self.notes.append("The weights are external, because a model file can hold only 2 GiB.")
        usual, name = self.destination.data_names()
        encoded = self.model.encode(external=os.fsencode(name))
        if not encoded.data_bytes:
            return encoded, ""
        if name != usual:
            self.notes.append(f"The weights are in {name}, because {usual} belongs to another model.")
        return encoded, os.path.join(self.destination.folder, name)

    def prepare(self) -> None:
        """What depends on the model at the destination, which another process may have replaced until the lock."""
        self.formerly_read = self.destination.current_data()
        if self.data and system.real_path(self.data_path) in self.formerly_read:
            interim = self.model.encode(external=os.fsencode(os.path.basename(self.data)))
            self.bridge = self.write(self.destination.path, interim.write_model, interim.model_bytes)
        self.model.ensure_unchanged()

    def bridge_to(self, copies: Mapping[str, str], link: Callable[[str], str]) -> None:
        """Write a graph that stands in while the data files that it reuses are replaced by `copies`."""
        locations = dict(self.reused)
        for old, new in self.reused.items():
            if copy := copies.get(entry(self.path_of(new))):
                locations[old] = os.path.join(os.path.dirname(new), os.fsencode(os.path.basename(link(copy))))
        interim = self.model.encode(reused=locations)
        self.bridge = self.write(self.destination.path, interim.write_model, interim.model_bytes)

    def path_of(self, location: bytes) -> str:
        return os.path.join(self.destination.folder, os.fsdecode(location))

    def commit(self) -> Renames:
        """Of a save that reuses its weights, only the bridge."""
        if self.reused:
            if self.bridge:
                yield from self.rename(self.bridge, self.destination.path)
        elif self.bridge:
            yield from self.replace_pair(self.bridge, self.graph, self.data, self.data_path)
        elif self.data:
            yield from self.rename_pair(self.graph, self.data, self.data_path)
        else:
            yield from self.rename(self.graph, self.destination.path)

    def outcome(self) -> Saved:
        given, name = self.destination.given, self.destination.name
        read = set(
            map(system.real_path, [self.data_path] if self.data_path else map(self.path_of, self.reused.values()))
        )
        unread = filter(os.path.exists, sorted(self.formerly_read - read))
        notes = [f"{name} no longer reads {path}, which was left in place." for path in unread]
        beside = [os.path.join(os.path.dirname(given), os.path.basename(self.data_path))] if self.data_path else []
        return Saved((given, *beside), self.size, (*self.notes, *notes))

    def replace_pair(self, bridge: str, graph: str, data: str, data_path: str) -> Renames:
        """Two files cannot be replaced at once, so a graph that reads the temporary data stands in between."""
        yield from self.rename(bridge, self.destination.path, along_with=data)
        try:
            link = self.reserve(data_path)
            os.link(data, link)
            yield from self.rename_pair(graph, link, data_path)
        except OSError as error:
            self.notes.append(
                f"The weights are in {os.path.basename(data)}: linking their usual name failed ({error.strerror})."
            )
            self.data_path = data
        else:
            self.temporary.add(data)

    def rename_pair(self, graph: str, data: str, data_path: str) -> Renames:
        """The data goes first, and is removed again if the graph cannot follow."""
        yield from self.rename(data, data_path)
        yield from self.rename(graph, self.destination.path, along_with=data_path)

    def reserve(self, path: str) -> str:
        temporary = temporary_name(path)
        self.temporary.add(temporary)
        return temporary

    def write(self, path: str, contents: Callable[[int, Callable[[int], object]], None], size: int) -> str:
        """Write a temporary file that is to replace `path`, with the permissions of the file that is there."""
        temporary = self.reserve(path)
        with ExitStack() as opened:
            file = opened.enter_context(open(temporary, "xb", buffering=0))
            with suppress(OSError):
                if stat.S_ISREG(mode := os.lstat(path).st_mode):
                    os.chmod(temporary, stat.S_IMODE(mode))
            contents(system.handle(file), lambda done: self.progress(done, size))
            self.progress(size, size)
            if self.is_durable:
                opened.pop_all()
                self.syncs.add(file, self.destination.given)
        return temporary

    def rename(self, temporary: str, path: str, along_with: str | None = None) -> Renames:
        """`along_with` is the data that the file reads. No exception may find it temporary once that is in place."""
        data = {along_with} if along_with else set()
        self.temporary -= data
        try:
            system.replace(temporary, path)
        except OSError:
            self.temporary |= data
            raise
        self.temporary.discard(temporary)
        yield
