"""Files of inputs that cannot be read."""

import io
import os
import random
import struct
import zipfile

import numpy as np
import pytest

import fastsim
from fastsim.compat import slim
from files.models import layers


def npy(shape="(1, 32)", descr="'<f4'"):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(range(64)) * 2


def npz(member=None, method=zipfile.ZIP_STORED, **claims):
    """`claims` are what the archive's directory says of the member."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        if member != b"":
            archive.writestr("x.npy", member or npy())
        for key, claim in claims.items():
            setattr(archive.getinfo("x.npy"), key, claim)
    return file.getvalue()


BAD_ARRAYS = {
    "huge shape": npy("(1000000000, 1000000)"),
    "shape past 64 bits": npy(f"({10**30},)"),
    "open bracket": npy("((1, 32)"),
    "odd type": npy(descr="()"),
    "pickled": npy(descr="'|O'"),
    "cut short": npy()[:-9],
}
BAD_ARCHIVES = {name: (npz(array), "") for name, array in BAD_ARRAYS.items()} | {
    "encrypted": (npz(flag_bits=1), "encrypted"),
    "Deflate64": (npz(compress_type=9), "compression method"),
    "newer format": (npz(extract_version=99), "version"),
    "not LZMA": (npz(compress_type=zipfile.ZIP_LZMA), ""),
    "too large": (npz(file_size=5 << 30), "limit is 4 GiB"),
    "empty": (npz(b""), "no array"),
}


@pytest.mark.parametrize("option", ["check_inputs", "calibrate"])
@pytest.mark.parametrize("fault", BAD_ARCHIVES)
def test_a_bad_npz(tmp_path, option, fault):
    contents, cause = BAD_ARCHIVES[fault]
    (path := tmp_path / "inputs.npz").write_bytes(contents)
    with pytest.raises(fastsim.OptionError, match=rf"cannot read .*inputs\.npz: .*{cause}"):
        fastsim.simplify(layers(), quantize="int8", **{option: path})


@pytest.mark.parametrize("fault", BAD_ARRAYS)
def test_a_bad_npy(tmp_path, fault):
    (path := tmp_path / "x.npy").write_bytes(BAD_ARRAYS[fault])
    with pytest.raises(fastsim.OptionError, match=r"cannot read .*x\.npy"):
        slim(layers(), model_check_inputs=[f"x:{path}"])


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_any_damage_is_refused_or_harmless(tmp_path, method):
    draw, path, refused = random.Random(0), tmp_path / "inputs.npz", 0
    for _ in range(40):
        contents = bytearray(npz(method=method))
        contents[draw.randrange(len(contents))] = draw.randrange(256)
        path.write_bytes(contents)
        try:
            assert fastsim.simplify(layers(), check_inputs=path).report.check.status == "passed"
        except fastsim.OptionError:
            refused += 1
    assert refused


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(path := tmp_path / "inputs.npz")
    with open(path, "r+b", buffering=0), pytest.raises(fastsim.OptionError, match="not a regular file"):
        fastsim.simplify(layers(), check_inputs=path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_good_npz(tmp_path, save):
    save(path := tmp_path / "inputs.npz", x=np.ones((1, 32), np.float32))
    assert fastsim.simplify(layers(), check_inputs=path).report.check.status == "passed"
