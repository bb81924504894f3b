"""NumPy's files of inputs. Pickled arrays are never loaded."""

import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fastsim.errors import OptionError
from fastsim.files.loading import open_regular

MAX_BYTES = 4 << 30


def read_npz(path: str, ensure_wanted: Callable[[str], object]) -> dict[str, NDArray[Any]]:
    """`ensure_wanted` sees each name before anything is unpacked."""
    with _reading(path) as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not an .npz file; write one with numpy.savez(FILE, NAME=array)")
        archive = zipfile.ZipFile(file)
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if len(members) != len(archive.infolist()) or not members:
            raise ValueError("it holds two arrays of one name" if members else "it holds no array")
        _ensure_small(sum(member.file_size for member in members.values()))
        for name, member in members.items():
            ensure_wanted(name)
            if member.flag_bits & 1:
                raise ValueError("it is encrypted")
        return {name: _read_array(archive.open(member)) for name, member in members.items()}


def read_npy(path: str) -> NDArray[Any]:
    with _reading(path) as file:
        _ensure_small(os.fstat(file.fileno()).st_size)
        return _read_array(file)


def _read_array(file: Any) -> NDArray[Any]:
    return np.lib.format.read_array(file, allow_pickle=False)


def _ensure_small(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"its arrays take {size:,} bytes, and the limit is {MAX_BYTES >> 30} GiB")


@contextmanager
def _reading(path: str) -> Iterator[BinaryIO]:
    try:
        with open_regular(os.path.expanduser(path)) as file:
            yield file
    except Exception as error:  # The errors of zipfile, its codecs and NumPy's parser share no narrower base.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise OptionError(f"cannot read inputs from {path}: {cause}") from None
