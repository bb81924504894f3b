"""Writing a result so that, killed at any moment, the destination holds the old model or the new one, whole."""

from __future__ import annotations

import os
import stat
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from fastsim import _core, system
from fastsim.destination import Destination
from fastsim.errors import OptionError, SaveError
from fastsim.request import Weights

# Told the bytes written and the bytes to write, every now and then.
Progress: TypeAlias = Callable[[int, int], object]

# Two threads that save to one path must not leave the graph of one with the data of the other.
_committing = allocate_lock()


class Saved(NamedTuple):
    files: tuple[str, ...]
    """The model file, then its data file if one was written."""
    size: int
    notes: tuple[str, ...]


def save(model: _core.Model, destination: Destination, weights: Weights, reuse: bool, progress: Progress) -> Saved:
    saver = _Saver(model, destination, progress)
    try:
        return saver.save(weights, reuse)
    except OSError as error:
        raise SaveError(f"cannot write {destination.given}: {error.strerror or error}") from None
    finally:
        with system.uninterrupted():
            for path in saver.temporary:
                with suppress(OSError):
                    os.unlink(path)


def ensure_compatible(weights: Weights, reuse: bool) -> None:
    if reuse and weights == "inline":
        raise OptionError("weights cannot be both reused in their data files and written inline")


class _Saver:
    def __init__(self, model: _core.Model, destination: Destination, progress: Progress) -> None:
        self.model = model
        self.destination = destination
        self.progress = progress
        # Where the old bytes are the only copy, a power cut must not lose both them and the new ones.
        self.is_durable = destination.replaces_input
        self.temporary: set[str] = set()
        self.notes: list[str] = []

    def save(self, weights: Weights, reuse: bool) -> Saved:
        ensure_compatible(weights, reuse)
        destination, source = self.destination, self.destination.source
        formerly_read = destination.current_data()
        data_path, read, size = None, set(), 0
        if reuse and source.data_files:
            encoded = self.model.encode(reused=destination.reused_locations())
            read = {file.real_path for file in source.data_files.values()}
            size = sum(file.status.st_size for file in source.data_files.values())
        else:
            encoded, data_path = self.lay_out(weights)
        if encoded.model_bytes > _core.MAX_MESSAGE_BYTES:
            raise SaveError(
                f"cannot write {destination.given}: it would take {encoded.model_bytes} bytes, and a model file can "
                "hold 2 GiB; pass --weights external"
            )
        data_path = self.commit(encoded, data_path, formerly_read)

        for path in sorted(formerly_read - read - {data_path}):
            if os.path.exists(path):
                self.notes.append(f"{destination.name} no longer reads {path}, which was left in place.")
        beside = [os.path.join(os.path.dirname(destination.given), os.path.basename(data_path))] if data_path else []
        return Saved((destination.given, *beside), size + encoded.model_bytes + encoded.data_bytes, tuple(self.notes))

    def lay_out(self, weights: Weights) -> tuple[_core.Encoded, str | None]:
        """The files' contents, and the path of the data file if there is to be one."""
        if weights == "inline" or (weights == "auto" and not self.destination.source.data_files):
            encoded = self.model.encode()
            if weights == "inline" or encoded.model_bytes <= _core.MAX_MESSAGE_BYTES:
                return encoded, None
            self.notes.append("The weights are external, because a model file can hold only 2 GiB.")
        usual, name = self.destination.data_names()
        encoded = self.model.encode(external=os.fsencode(name))
        if not encoded.data_bytes:
            return encoded, None
        if name != usual:
            self.notes.append(f"The weights are in {name}, because {usual} belongs to another model.")
        return encoded, os.path.join(self.destination.folder, name)

    def commit(self, encoded: _core.Encoded, data_path: str | None, formerly_read: set[str]) -> str | None:
        """Returns the path that the data file ended up with."""
        path = self.destination.path
        data = self.write(data_path, encoded.write_data, encoded.data_bytes) if data_path else None
        graph = self.write(path, encoded.write_model, encoded.model_bytes)
        bridge = None
        if data and data_path and os.path.realpath(data_path) in formerly_read:
            interim = self.model.encode(external=os.fsencode(os.path.basename(data)))
            bridge = self.write(path, interim.write_model, interim.model_bytes)
        self.model.ensure_unchanged()

        with _committing, system.uninterrupted():
            if data and data_path and bridge:
                return self.replace_pair(bridge, graph, data, data_path)
            if data and data_path:
                self.rename_pair(graph, data, data_path)
            else:
                self.rename(graph, path)
        return data_path

    def replace_pair(self, bridge: str, graph: str, data: str, data_path: str) -> str:
        """Two files cannot be replaced at once, so a graph that reads the temporary data stands in between."""
        self.rename(bridge, self.destination.path, along_with=data)
        try:
            link = self.reserve(data_path)
            os.link(data, link)
            self.rename_pair(graph, link, data_path)
        except OSError as error:
            self.notes.append(
                f"The weights are in {os.path.basename(data)}: linking their usual name failed ({error.strerror})."
            )
            return data
        self.temporary.add(data)
        return data_path

    def rename_pair(self, graph: str, data: str, data_path: str) -> None:
        """The data goes first, and is removed again if the graph cannot follow."""
        self.rename(data, data_path)
        self.rename(graph, self.destination.path, along_with=data_path)

    def reserve(self, path: str) -> str:
        """A name beside `path`. It is cut short so that it is never too long where `path` is not."""
        folder, name = os.path.split(path)
        temporary = os.path.join(folder, f"{name[:56]}.{os.urandom(4).hex()}")
        self.temporary.add(temporary)
        return temporary

    def write(self, path: str, contents: Callable[[int, Callable[[int], object]], None], size: int) -> str:
        """Write a temporary file that is to replace `path`, with the permissions of the file that is there."""
        temporary = self.reserve(path)
        with open(temporary, "xb", buffering=0) as file:
            with suppress(OSError):
                if stat.S_ISREG(mode := os.lstat(path).st_mode):
                    os.chmod(temporary, stat.S_IMODE(mode))
            contents(system.handle(file), lambda done: self.progress(done, size))
            self.progress(size, size)
            if self.is_durable:
                os.fsync(file.fileno())
        return temporary

    def rename(self, temporary: str, path: str, along_with: str | None = None) -> None:
        """`along_with` is the data that the file reads. No exception may find it temporary once that is in place."""
        data = {along_with} if along_with else set()
        self.temporary -= data
        try:
            os.replace(temporary, path)
        except OSError:
            self.temporary |= data
            raise
        self.temporary.discard(temporary)
        if self.is_durable:
            # Some file systems cannot sync a folder, and by now the new model is in place.
            with suppress(OSError):
                system.sync_folder(self.destination.folder)
