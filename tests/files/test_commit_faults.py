"""Whatever stops a save, the destination holds the old model or the new one, whole."""

import errno
import itertools
import os
import signal
import stat

import onnx
import pytest

import fastsim
from files.models import answer, assert_one_line, graph_at, layers, locations, names, run_command, snapshot, write

KILL_AT_STEP = """
steps = iter(range(1000))
def watched(call):
    def step(*arguments):
        if next(steps) == {step}:
            signal.raise_signal(signal.SIGKILL)
        call(*arguments)
    return step
os.replace, os.link, os.unlink = map(watched, (os.replace, os.link, os.unlink))
"""
SCENES = ["new", "inline over pair", "pair over inline", "pair over pair", "in place"]


def arrange(folder, scene):
    """Returns IN, OUT, and the layout to save in."""
    source = write(layers(), folder / "in.onnx", "in.onnx.data")
    if "over" in scene:
        write(layers(seed=1), folder / "out.onnx", "out.onnx.data" if scene.endswith("pair") else None)
    out = source if scene == "in place" else folder / "out.onnx"
    return source, out, "inline" if scene.startswith("inline") else "external"


def state(path):
    return answer(path) if path.exists() else None


def failing(code):
    def call(*_, **__):
        raise OSError(code, os.strerror(code))

    return call


@pytest.mark.parametrize("scene", SCENES)
def test_killed_before_each_step(tmp_path, scene):
    new = answer(layers())
    for step in itertools.count():
        source, out, weights = arrange(tmp_path / str(step), scene)
        before, old = snapshot(out.parent), state(out)
        process = run_command(source, out, "--weights", weights, prelude=KILL_AT_STEP.format(step=step))
        assert state(out) in (old, new)
        assert all(path.read_bytes() == data for path, data in before.items() if not path.name.startswith(out.name))
        if process.returncode == 0:
            break
        assert process.returncode == -signal.SIGKILL
        # Running again puts the names right.
        fastsim.simplify(source, out)
        assert (locations(out), answer(out)) == ({f"{out.name}.data"}, new)
        onnx.checker.check_model(out)
    assert step > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("call", ["replace", "link", "unlink"])
def test_a_commit_that_has_begun_is_finished_before_an_interrupt(tmp_path, call, number):
    source, out, _ = arrange(tmp_path, "in place")
    prelude = f"call = os.{call}; os.{call} = lambda *paths: (signal.raise_signal({int(number)}), call(*paths))"
    assert run_command(source, out, prelude=prelude).returncode == 130
    assert names(tmp_path) == ["in.onnx", "in.onnx.data"]
    assert len(graph_at(out).node) == 3
    assert answer(out) == answer(layers())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("scene", ["new", "in place"])
def test_an_interrupt_while_writing_leaves_nothing_behind(tmp_path, scene, number):
    source, out, _ = arrange(tmp_path, scene)
    before = snapshot(tmp_path)
    prelude = f"""
    from fastsim.cli.terminal import Terminal
    Terminal.progress = lambda *_: signal.raise_signal({int(number)})
    """
    process = run_command(source, out, prelude=prelude)
    assert process.returncode == 130
    assert_one_line(process.stderr, "interrupted")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("step", range(3))
def test_an_exception_from_a_callers_signal_handler_loses_nothing(tmp_path, monkeypatch, step):
    source, out, _ = arrange(tmp_path, "in place")
    steps, replace = itertools.count(), os.replace

    def replace_then_raise(*arguments):
        replace(*arguments)
        if next(steps) == step:
            raise SystemExit

    monkeypatch.setattr(os, "replace", replace_then_raise)
    with pytest.raises(SystemExit):
        fastsim.simplify(source, out)
    assert answer(out) == answer(layers())


@pytest.mark.parametrize("scene", SCENES)
def test_a_full_disk(tmp_path, scene):
    source, out, weights = arrange(tmp_path, scene)
    before = snapshot(tmp_path)
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))"
    process = run_command(source, out, "--weights", weights, prelude=prelude)
    assert process.returncode == 1
    assert_one_line(process.stderr, f"cannot write {out}", "too large")
    assert snapshot(tmp_path) == before


def test_a_full_disk_that_shows_only_on_syncing(tmp_path, monkeypatch):
    source, out, _ = arrange(tmp_path, "in place")
    before = snapshot(tmp_path)
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(fastsim.SaveError, match="No space left"):
        fastsim.simplify(source, out)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("step", range(3))
@pytest.mark.parametrize("scene", SCENES)
def test_a_rename_that_fails(tmp_path, monkeypatch, scene, step):
    source, out, weights = arrange(tmp_path, scene)
    before = snapshot(tmp_path)
    steps, replace = itertools.count(), os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: (failing(errno.EIO) if next(steps) == step else replace)(*paths))
    try:
        fastsim.simplify(source, out, weights=weights)
    except fastsim.SaveError:
        assert snapshot(tmp_path) == before
    else:
        assert answer(out) == answer(layers())
        assert {path.stat().st_nlink for path in tmp_path.iterdir()} == {1}


@pytest.mark.parametrize(
    ("call", "name"),
    [("fastsim.files.saving.open", "out.onnx"), ("fastsim.files.saving.open", "in.onnx"), ("os.listdir", "old.bin")],
    ids=["read-only", "read-only in place", "unlistable"],
)
def test_a_folder_without_permission(tmp_path, monkeypatch, call, name):
    """The refusal is injected, because permissions do not bind root."""
    source = write(layers(), tmp_path / "in.onnx", "in.onnx.data")
    (tmp_path / "old.bin").write_bytes(b"old")
    before = snapshot(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(call, failing(errno.EACCES), raising=False)
        with pytest.raises(fastsim.SaveError, match=f"cannot write .*{name}: .*Permission denied"):
            fastsim.simplify(source, tmp_path / name)
    assert snapshot(tmp_path) == before


def test_a_file_system_without_hard_links(tmp_path, monkeypatch):
    source, out, _ = arrange(tmp_path, "in place")
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    report = fastsim.simplify(source, out).report
    (data,) = locations(out)
    assert answer(out) == answer(layers())
    assert names(tmp_path) == ["in.onnx", "in.onnx.data", data]
    assert report.files == (str(out), str(tmp_path / data))
    assert any(f"weights are in {data}" in note for note in report.notes)


def test_in_place_everything_is_synced_before_the_first_rename(tmp_path, monkeypatch):
    source, out, _ = arrange(tmp_path, "in place")
    synced, replace = set(), os.replace

    def replace_if_synced(temporary, path):
        assert os.stat(temporary).st_ino in synced
        replace(temporary, path)

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", replace_if_synced)
    fastsim.simplify(source, out)
    assert {path.stat().st_ino for path in (tmp_path, *tmp_path.iterdir())} <= synced


def test_replaced_files_keep_their_permissions(tmp_path):
    source, out, _ = arrange(tmp_path, "in place")
    for path in tmp_path.iterdir():
        path.chmod(0o640)
    fastsim.simplify(source, out)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o640] * 2
