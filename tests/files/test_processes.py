"""The command among other processes: its streams, its rivals and its signals."""

import fcntl
import os
import signal
import subprocess

import onnx
import pytest

import fastsim
from fastsim.files import loading, system
from fastsim.files.destination import Destination
from fastsim.files.saving import Transaction
from fastsim.options import Request
from files.models import answer, assert_one_line, command, layers, names, run_command, snapshot, write

# Shell redirections for a descriptor. A gone reader is a pipe that the test passes as descriptor 0.
STREAMS = {"gone": ">&0", "closed": ">&-", "full": ">/dev/full"}


def run_with(redirection, *arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as gone:
        line = ["sh", "-c", f'exec "$@" {redirection}', "sh", *command(*arguments)]
        return subprocess.run(line, stdin=gone, capture_output=True, text=True, timeout=60)


@pytest.fixture
def source(tmp_path):
    return write(layers(), tmp_path / "in.onnx", "in.onnx.data")


@pytest.mark.parametrize("stream", STREAMS)
def test_standard_error_decides_neither_the_work_nor_the_status(source, stream):
    out, redirection = source.with_name("out.onnx"), "2" + STREAMS[stream]
    assert run_with(redirection, source, out, "-vvv").returncode == 0
    assert answer(out) == answer(layers())
    for flags, status in (["--forbid", "Max"], 1), (["--opset"], 2):
        process = run_with(redirection, source, *flags)
        assert (process.returncode, process.stdout) == (status, "")


@pytest.mark.parametrize("stream", STREAMS)
def test_a_failure_stays_one_whatever_becomes_of_its_report(source, stream):
    process = run_with(STREAMS[stream], source, source.with_name("out.onnx"), "--forbid", "Max", "--json", "-")
    assert process.returncode == 1
    assert "forbidden" in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize("flags", [[], ["--json", "-"], ["--list-rules"], ["--version"]], ids=" ".join)
@pytest.mark.parametrize("stream", STREAMS)
def test_a_lost_report_is_an_error_unless_its_reader_left(source, stream, flags):
    process = run_with(STREAMS[stream], source, *flags)
    if stream == "gone":
        assert (process.returncode, process.stderr) == (0, "")
    else:
        assert process.returncode == 1
        assert_one_line(process.stderr, "cannot write to standard output")


# Between its data and its graph, the first saver lets a second one run for as long as that would take.
LET_A_RIVAL_IN = """
import subprocess
replace, rivals = os.replace, []
def replace_and_wait(*paths):
    replace(*paths)
    if not rivals:
        rivals.append(subprocess.Popen({rival!r}, stderr=subprocess.PIPE, text=True))
        while "Saving" not in rivals[0].stderr.readline():
            pass
        try:
            rivals[0].wait(0.5)
        except subprocess.TimeoutExpired:
            pass
os.replace = replace_and_wait
import atexit; atexit.register(lambda: rivals[0].communicate())
"""


def test_processes_that_save_to_one_path_do_not_mix_their_files(source):
    other, out = write(layers(width=48), source.with_name("other.onnx"), "other.data"), source.with_name("out.onnx")
    process = run_command(source, out, prelude=LET_A_RIVAL_IN.format(rival=command(other, out, "-v")))
    assert process.returncode == 0, process.stderr
    assert answer(out) == answer(layers(width=48))
    assert [name for name in names(out.parent) if name.startswith("out")] == ["out.onnx", "out.onnx.data"]


def test_a_folder_that_stays_locked_is_refused(source, monkeypatch):
    monkeypatch.setattr(system, "LOCK_PATIENCE_SECONDS", 0.05)
    before, descriptor = snapshot(source.parent), os.open(source.parent, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with pytest.raises(fastsim.SaveError, match="another process keeps its folder locked"):
        fastsim.simplify(source, source)
    os.close(descriptor)
    assert snapshot(source.parent) == before


def test_an_old_graph_is_never_read_with_new_data(source, monkeypatch):
    rival, open_data = fastsim.simplify(layers(seed=1), weights="external"), loading.Input.open_data
    monkeypatch.setattr(loading.Input, "open_data", lambda *given: (rival.save(source), open_data(*given))[1])
    with pytest.raises(fastsim.ModelError, match="replaced while it was being read"):
        fastsim.simplify(source)


@pytest.mark.parametrize("is_committed", [False, True])
def test_many_models_are_staged_before_any_is_committed(tmp_path, is_committed):
    paths = [write(layers(seed), tmp_path / f"{seed % 2}" / f"{seed}.onnx", f"{seed}.onnx.data") for seed in range(3)]
    before, saved = snapshot(tmp_path), []
    with Transaction() as transaction:
        for path in paths:
            result = fastsim.simplify(path)
            transaction.stage(result._model, Destination(path, result._source), Request(), lambda *_: None)
        assert before.items() < snapshot(tmp_path).items()
        if is_committed:
            saved = transaction.commit()
    assert snapshot(tmp_path).keys() == before.keys()
    assert (snapshot(tmp_path) == before) != is_committed
    assert [answer(path) for path in paths] == [answer(layers(seed)) for seed in range(3)]
    assert [it.files[0] for it in saved] == [str(path) for path in paths if is_committed]


def test_a_hangup_that_is_ignored_stays_ignored(source):
    prelude = """
    from fastsim.cli.terminal import Terminal
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    Terminal.progress = lambda *_: signal.raise_signal(signal.SIGHUP)
    """
    assert run_command(source, source, prelude=prelude).returncode == 0


# One operator that takes onnxruntime minutes, on a constant or on the input.
SLOW = """<ir_version: 9, opset_import: ["": 18]> g (float[1,1,900,900] x) => (float[1,1,451,451] y) {
    p = MaxPool<kernel_shape=[450,450]>(%s)
    y = Neg(p)
}"""
ANNOUNCE_RUN = """
import onnxruntime
def announcing(run):
    def announced(*arguments):
        print(flush=True)
        run(*arguments)
        print("the operator ran to its end", flush=True)
    return announced
for name in ("run", "run_with_ort_values"):
    setattr(onnxruntime.InferenceSession, name, announcing(getattr(onnxruntime.InferenceSession, name)))
"""


@pytest.mark.parametrize(("operand", "number"), [("w", signal.SIGINT), ("x", signal.SIGTERM)], ids=["fold", "check"])
def test_a_signal_does_not_wait_for_onnxruntime(tmp_path, operand, number):
    model = onnx.parser.parse_model(SLOW % operand)
    model.graph.initializer.add(name="w", data_type=1, dims=[1, 1, 900, 900], raw_data=bytes(4 * 900 * 900))
    line = command(write(model, tmp_path / "in.onnx"), tmp_path / "out.onnx", "--check", prelude=ANNOUNCE_RUN)
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            process.stdout.readline()
            process.send_signal(number)
            printed, complaint = process.communicate(timeout=60)
            assert not printed
            assert_one_line(complaint, "interrupted")
        finally:
            process.kill()
    assert process.returncode == 130
    assert [name for name in names(tmp_path) if "fastsim" in name or "onnx" in name] == ["in.onnx"]


@pytest.mark.parametrize("has_full_sync", [True, False])
def test_on_macos_a_sync_reaches_the_drive_if_it_can(source, monkeypatch, has_full_sync):
    calls = []

    def control(_, operation):
        if not has_full_sync:
            raise OSError
        calls.append(operation)

    monkeypatch.setattr(system.sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", "full", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("plain"))
    fastsim.simplify(source, source)
    assert set(calls) == {"full" if has_full_sync else "plain"}
