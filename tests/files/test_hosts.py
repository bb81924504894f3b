"""In a process that forks, cannot start threads or runs out of memory; and what onnxruntime leaves behind."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from files.models import answer, assert_one_line, command, custom, layers, model_of, run_command, snapshot, value, write


@pytest.fixture
def folding(tmp_path):
    """It needs onnxruntime, and is large enough to be saved by several threads."""
    model = layers(width=512)
    model.graph.node.insert(0, helper.make_node("Erf", ["raw"], ["bias"]))
    model.graph.initializer[2].CopyFrom(numpy_helper.from_array(np.zeros(512, np.float32), "raw"))
    return write(model, tmp_path / "in.onnx")


@pytest.mark.parametrize("setting", [None, "true"])
def test_onnxruntime_is_imported_without_telemetry(folding, setting):
    # It stops at the import, so that a failure sends nothing either.
    prelude = """
    def watch(event, arguments):
        if event == "import" and arguments[0] == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
    sys.addaudithook(watch)
    """
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": setting}
    process = run_command(folding, prelude=prelude, env={key: it for key, it in environment.items() if it is not None})
    assert process.stdout.strip() == (setting or "1")


@pytest.mark.parametrize("flags", [[], ["-q"], ["--json", "-"]], ids=" ".join)
@pytest.mark.parametrize("is_folder", [False, True])
def test_a_check_that_could_not_run_has_its_own_status(tmp_path, flags, is_folder):
    source, out = write(model_of([custom(["x"])], [value("x")]), tmp_path / "in/m.onnx"), tmp_path / "m.onnx"
    process = run_command(*(path.parent if is_folder else path for path in (source, out)), "--check", *flags)
    assert process.returncode == 4
    assert_one_line(process.stderr, "could not be checked", "Opaque")
    assert len(onnx.load(out).graph.node) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on how glibc sizes stacks")
@pytest.mark.parametrize("flags", [[], ["--check"], ["--dtype", "float16"]], ids=" ".join)
def test_no_thread_can_start(folding, flags):
    # Each thread's stack is larger than all that the process may have.
    limits = 'ulimit -s 16000000 && ulimit -v 8000000 && RUST_MIN_STACK=16000000000 exec "$@"'
    free, limited = folding.with_name("free.onnx"), folding.with_name("limited.onnx")
    line = ["sh", "-c", limits, "sh", *command(folding, limited, *flags)]
    process = subprocess.run(line, capture_output=True, text=True, timeout=60, check=False)
    if process.returncode == 4:  # onnxruntime has threads of its own, where there are several cores.
        assert_one_line(process.stderr, "could not be checked", "pthread_create failed")
    else:
        assert (process.returncode, process.stderr) == (0, "")
    assert run_command(folding, free, *flags).returncode == 0
    assert limited.read_bytes() == free.read_bytes()


@pytest.mark.parametrize(("error", "words"), [("MemoryError", "out of memory"), ("ImportError('no room')", "no room")])
def test_a_library_that_does_not_fit_in_memory(folding, error, words):
    prelude = f"""
    def fail(event, arguments):
        if event == "import" and arguments[0] == "onnx":
            raise {error}
    sys.addaudithook(fail)
    """
    before = snapshot(folding.parent)
    process = run_command(folding, folding, "--check", prelude=prelude)
    assert process.returncode == 1
    assert_one_line(process.stderr, words)
    assert snapshot(folding.parent) == before


# The process forks while a thread is in the middle of its commit.
FORKING = """
import os, signal, sys, threading
import fastsim
from fastsim.files import system

system.LOCK_PATIENCE_SECONDS = 5
source, out, role = sys.argv[1:]
is_committing, has_forked, replace = threading.Event(), threading.Event(), os.replace
os.replace = lambda *paths: (is_committing.set(), has_forked.wait(), replace(*paths))
saver = threading.Thread(target=fastsim.simplify, args=(source, out))
saver.start()
is_committing.wait()
reader, writer = os.pipe()
child = os.fork()
has_forked.set()
if not child:
    signal.alarm(20)
    os.close(writer)
    fastsim.simplify(source, out) if role == "saving" else os.read(reader, 1)
    os._exit(0)
saver.join()
fastsim.simplify(source, out)
os.close(writer)
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


@pytest.mark.parametrize("role", ["saving", "idle"])
def test_a_forked_child_holds_no_lock(tmp_path, role):
    source, out = write(layers(), tmp_path / "in.onnx"), tmp_path / "out.onnx"
    line = [sys.executable, "-c", FORKING, source, out, role]
    process = subprocess.run(line, capture_output=True, text=True, timeout=60, check=False)
    assert process.returncode == 0, process.stderr
    assert answer(out) == answer(layers())
