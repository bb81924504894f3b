"""Many files, many threads, odd paths, odd names, and terminals."""

import gc
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import onnx
import pytest

import fastsim
from fastsim.cli import main
from fastsim.files import system
from files.models import (
    answer,
    assert_one_line,
    command,
    custom,
    external,
    holding,
    layers,
    model_of,
    names,
    run_command,
    write,
)

NO_PATIENCE = "import fastsim.cli.terminal; fastsim.cli.terminal.PATIENCE_SECONDS = 0"
ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b2J\nforged"
MARKUP = "[/bold][red]:smile:"


def scattered(folder, count):
    for number in range(count):
        np.full(256, number, np.float32).tofile(folder / f"w{number}")
    tensors = [external(f"w{number}", [256], location=f"w{number}") for number in range(count)]
    return write(holding(*tensors), folder / "in.onnx")


def descriptor_limit(soft, hard):
    return f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}))"


def test_thousands_of_data_files_under_a_low_limit(tmp_path):
    process = run_command(scattered(tmp_path, 2000), tmp_path / "out.onnx", prelude=descriptor_limit(32, 4096))
    assert process.returncode == 0, process.stderr
    tensors = onnx.load(tmp_path / "out.onnx").graph.initializer
    assert {each.name: each.raw_data for each in tensors} == {
        f"w{number}": np.full(256, number, np.float32).tobytes() for number in range(2000)
    }


def test_more_data_files_than_the_hard_limit_allows(tmp_path):
    process = run_command(scattered(tmp_path, 100), tmp_path / "out.onnx", prelude=descriptor_limit(64, 64))
    assert process.returncode == 1
    assert_one_line(process.stderr, "ulimit -n")


def test_files_are_closed_with_the_result(tmp_path):
    source = scattered(tmp_path, 5)
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    fastsim.simplify(source, tmp_path / "out.onnx")
    assert len(os.listdir("/dev/fd")) == before


def test_several_threads_at_once(tmp_path):
    shared = fastsim.simplify(write(layers(width=256), tmp_path / "shared.onnx", "shared.data"))

    def work(seed):
        fastsim.simplify(layers(seed), tmp_path / f"own{seed}.onnx", weights="external")
        shared.save(tmp_path / f"copy{seed}.onnx")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    for seed in range(8):
        assert answer(tmp_path / f"own{seed}.onnx") == answer(layers(seed))
        assert answer(tmp_path / f"copy{seed}.onnx") == answer(layers(width=256))


def test_threads_that_save_to_one_path_do_not_mix_their_files(tmp_path, monkeypatch):
    out, replace = tmp_path / "out.onnx", os.replace
    first, second = (fastsim.simplify(layers(width=width), weights="external") for width in (32, 48))
    rivals, taking_turns, rival_is_waiting = [], system.taking_turns, threading.Event()

    def tell_if_it_waits():
        if taking_turns().locked():
            rival_is_waiting.set()
        return taking_turns()

    def replace_and_let_a_rival_in(*paths):
        replace(*paths)
        if not rivals:
            rivals.append(None)
            rivals[0] = pool.submit(second.save, out)
            rivals[0].add_done_callback(lambda _: rival_is_waiting.set())
            assert rival_is_waiting.wait(60)

    monkeypatch.setattr(system, "taking_turns", tell_if_it_waits)
    monkeypatch.setattr(os, "replace", replace_and_let_a_rival_in)
    with ThreadPoolExecutor(1) as pool:
        first.save(out)
    rivals[0].result()
    assert answer(out) == answer(layers(width=48))


@pytest.mark.parametrize("name", ["with some spaces", "modèle 模型 🙂", "[red]*?", "n" * 240], ids=range(4))
def test_odd_paths(tmp_path, name):
    source = write(layers(), tmp_path / name / f"{name}.in", f"{name}.bin")
    out = source.with_suffix(".onnx")
    for _ in range(2):
        assert main([str(source), str(out)]) == 0
    assert answer(out) == answer(layers())
    assert len(names(out.parent)) == 4


def test_a_name_too_long_for_its_data_file(tmp_path):
    with pytest.raises(fastsim.SaveError, match="too long"):
        fastsim.simplify(layers(), tmp_path / ("n" * 250 + ".onnx"), weights="external")
    assert names(tmp_path) == []


def test_a_working_folder_that_changes_or_vanishes(tmp_path, monkeypatch):
    source = write(layers(), tmp_path / "in.onnx", "in.data")
    monkeypatch.chdir(tmp_path)
    result = fastsim.simplify("in.onnx")
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    result.save(tmp_path / "first.onnx")
    fastsim.simplify(source, tmp_path / "second.onnx")
    with pytest.raises(fastsim.ModelError, match="No such file"):
        fastsim.simplify("in.onnx")
    with pytest.raises(fastsim.SaveError, match="No such file"):
        result.save("out.onnx")
    monkeypatch.chdir(tmp_path)
    assert answer(tmp_path / "first.onnx") == answer(tmp_path / "second.onnx") == answer(layers())


def on_a_terminal(*arguments, prelude=""):
    ours, theirs = os.openpty()
    environment = {"TERM": "xterm", "COLUMNS": "200", "PYTHONUTF8": "1"}
    shown = b""
    with subprocess.Popen(command(*arguments, prelude=prelude), stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        # Linux reports the end of a terminal as an error.
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    return shown.decode()


def through_pipes(*arguments, prelude=""):
    process = run_command(*arguments, prelude=prelude)
    return process.stdout + process.stderr


@pytest.mark.parametrize("show", [on_a_terminal, through_pipes])
@pytest.mark.parametrize("is_valid", [True, False], ids=["report", "error"])
def test_names_cannot_steer_the_terminal(tmp_path, show, is_valid):
    name = MARKUP + ESCAPES
    nodes = [
        onnx.helper.make_node("Identity", ["x" if is_valid else name], ["a"], name=name),
        onnx.helper.make_node("Add", ["a"], ["b"], name=name),
        custom(["b"], op=name),
    ]
    source = write(model_of(nodes), tmp_path / f"{name.replace('/', '')}.onnx")
    shown = show(source, source, "-vvv", "--explain", "Add")
    assert MARKUP in shown
    assert "Traceback" not in shown
    assert not any(piece in shown for piece in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\nforged"))


@pytest.mark.parametrize(
    ("show", "options", "has_bar"),
    [(on_a_terminal, [], True), (on_a_terminal, ["-q"], False), (through_pipes, [], False)],
)
def test_a_progress_bar_only_on_a_terminal(tmp_path, show, options, has_bar):
    shown = show(write(layers(), tmp_path / "in.onnx"), tmp_path / "out.onnx", *options, prelude=NO_PATIENCE)
    assert (tmp_path / "out.onnx").exists()
    assert ("━" in shown) == ("\x1b" in shown) == has_bar
    # The bar hides the cursor.
    assert shown.count("\x1b[?25l") == shown.count("\x1b[?25h")
