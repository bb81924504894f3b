"""A folder costs as much for each model however many there are, and is as safe as one model."""

import errno
import itertools
import os
import stat
import threading

import pytest

import fastsim
from fastsim import _core
from files.models import answer, layers, names, snapshot, write

# More files than are synced together.
MODELS = 20


@pytest.fixture
def paths(tmp_path):
    return [write(layers(seed), tmp_path / "in" / f"{seed}.onnx", f"{seed}.onnx.data") for seed in range(MODELS)]


@pytest.mark.parametrize("target", ["in", "out"])
def test_each_model_is_scanned_a_few_times(tmp_path, paths, monkeypatch, target):
    fastsim.simplify(tmp_path / "in", tmp_path / target)
    scans, scan = [], _core.data_locations
    monkeypatch.setattr(_core, "data_locations", lambda handle: scans.append(handle) or scan(handle))
    fastsim.simplify(tmp_path / "in", tmp_path / target)
    assert len(scans) <= 6 * MODELS
    assert names(tmp_path / target) == sorted(path.name + ending for path in paths for ending in ("", ".data"))


@pytest.mark.parametrize("has_threads", [True, False])
def test_in_place_no_rename_can_overtake_what_it_needs(tmp_path, paths, monkeypatch, has_threads):
    synced, unsynced_models, folder_syncs, replace = set(), set(), [], os.replace

    def sync(descriptor):
        synced.add((status := os.fstat(descriptor)).st_ino)
        if stat.S_ISDIR(status.st_mode):
            folder_syncs.append(len(unsynced_models))
            unsynced_models.clear()

    def replace_if_synced(temporary, path):
        assert os.stat(temporary).st_ino in synced
        assert path.removesuffix(".data") not in unsynced_models
        unsynced_models.add(path.removesuffix(".data"))
        replace(temporary, path)

    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(os, "replace", replace_if_synced)
    if not has_threads:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    fastsim.simplify(tmp_path / "in", tmp_path / "in")
    assert folder_syncs == [MODELS] * 3


def fail_once(monkeypatch, call, step):
    steps, original = itertools.count(), getattr(os, call)

    def failing(*arguments):
        if next(steps) == step:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        original(*arguments)

    monkeypatch.setattr(os, call, failing)


@pytest.mark.parametrize("step", [0, MODELS, 3 * MODELS - 1])
def test_one_sync_that_fails_changes_nothing(tmp_path, paths, monkeypatch, step):
    before = snapshot(tmp_path / "in")
    fail_once(monkeypatch, "fsync", step)
    with pytest.raises(fastsim.SaveError, match=r"cannot write .*\.onnx: Input/output"):
        fastsim.simplify(tmp_path / "in", tmp_path / "in")
    assert snapshot(tmp_path / "in") == before


def test_after_a_rename_that_fails_those_under_way_are_finished(tmp_path, paths, monkeypatch):
    before = names(tmp_path / "in")
    fail_once(monkeypatch, "replace", MODELS // 2)
    with pytest.raises(fastsim.SaveError, match="Input/output"):
        fastsim.simplify(tmp_path / "in", tmp_path / "in")
    assert names(tmp_path / "in") == before
    assert list(map(answer, paths)) == [answer(layers(seed)) for seed in range(MODELS)]
