"""Whole export folders."""

import errno
import itertools
import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import onnx
import pytest

import fastsim
from fastsim.cli import main
from files.models import answer, custom, graph_at, layers, locations, model_of, run_command, snapshot, write
from files.test_commit_faults import KILL_AT_STEP, failing

MODELS = {"encoder.onnx": 1, "onnx/decoder.onnx": 2}
OTHERS = {"config.json": b"{}", "tokenizer/vocab é.txt": b"a\r\nb", "._encoder.onnx": b"\0\5\26\7"}


@pytest.fixture(autouse=True)
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return arrange(Path("export"))


def arrange(folder):
    write(layers(1), folder / "encoder.onnx")
    write(layers(2), folder / "onnx/decoder.onnx", "decoder.onnx_data")
    for name, contents in (OTHERS | {".git/HEAD": b"ref"}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(contents)
    return folder


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


def assert_simplified(folder, models=MODELS):
    for name, seed in models.items():
        assert len(graph_at(Path(folder, name)).node) == 3
        assert answer(Path(folder, name)) == answer(layers(seed))


@pytest.mark.parametrize("out", ["out", "out/", "new/and/deep", "export/simple", "export", "export/."])
def test_models_are_simplified_and_the_rest_is_copied(export, out, capsys):
    before = snapshot(export)
    for _ in range(2):
        assert main(["export", out]) == 0
        assert_simplified(out)
        assert listing(out) - {".git/HEAD"} == {*MODELS, *OTHERS, "onnx/decoder.onnx_data"}
    assert all(Path(out, name).read_bytes() == contents for name, contents in OTHERS.items())
    if not export.samefile(out):
        assert before.items() <= snapshot(export).items()
        assert not Path(out, ".git").exists()
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()[1:4]]
    assert rows == [["encoder.onnx", "4", "3"], ["onnx/decoder.onnx", "4", "3"], ["Total", "8", "6"]]


def test_the_report_has_totals_and_each_models_own(export):
    assert main(["export", "out", "--check", "--explain", "Max", "--json", "out/report.json", "-q"]) == 0
    report = json.loads(Path("out/report.json").read_text())
    assert main(["export/encoder.onnx", "out/encoder.onnx", "--check", "--explain", "Max", "--json", "one.json"]) == 0
    single = json.loads(Path("one.json").read_text())
    assert report["models"]["encoder.onnx"] == single
    assert list(report) == [*single, "models"]
    assert (report["rules"], report["check"]["status"]) == ({"dead-code": 2, "fold-constants": 2}, "passed")
    assert len(report["explanations"]["Max"]) == 2
    assert {Path(file).relative_to("out").as_posix() for file in report["files"]} == listing("out") - {"report.json"}


def test_python_writes_only_when_asked(export):
    before = snapshot(Path())
    result = fastsim.simplify(export)
    assert snapshot(Path()) == before
    assert answer(result.models["encoder.onnx"].to_proto()) == answer(layers(1))
    with pytest.raises(fastsim.FastsimError, match="ask one of its models"):
        result.to_proto()
    result.save("out", weights="inline")
    assert_simplified("out")
    assert listing("out") == {*MODELS, *OTHERS}


@pytest.mark.parametrize("out", ["out", "hub/snapshots/main"])
def test_a_snapshot_of_the_hub_cache(export, out):
    blobs, folder = Path("hub/blobs"), Path("hub/snapshots/main")
    blobs.mkdir(parents=True)
    for number, name in enumerate(listing(export)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(
            os.path.relpath(shutil.copy(export / name, blobs / str(number)), (folder / name).parent)
        )
    before = snapshot(blobs)
    fastsim.simplify(folder, out)
    assert_simplified(out)
    assert snapshot(blobs) == before
    assert locations(Path(out, "onnx/decoder.onnx")) == {"decoder.onnx_data"}
    assert out != "out" or not any(path.is_symlink() for path in Path(out).rglob("*"))


def share(folder):
    """Three models read one file, which has the name that the data of the first would get."""
    for name, location in [("a/first.onnx", "first.onnx.data"), ("a/second.onnx", "first.onnx.data")]:
        write(layers(3), folder / name, location)
    write(layers(3), folder / "third.onnx", "a/first.onnx.data")
    return dict.fromkeys(["a/first.onnx", "a/second.onnx", "third.onnx"], 3)


@pytest.mark.parametrize("out", ["out", "shared"])
def test_models_that_share_a_data_file(out):
    models = share(Path("shared"))
    size = sum(map(len, snapshot(Path("shared")).values()))
    report = fastsim.simplify("shared", out).report
    assert_simplified(out, models)
    assert report.before.size == size
    assert "reuse_weights=True keeps them shared" in report.notes[-1]


@pytest.mark.parametrize("out", ["out", "shared"])
def test_reused_weights_stay_shared(out):
    models = share(Path("shared"))
    for _ in range(2):
        report = fastsim.simplify("shared", out, reuse_weights=True).report
    assert listing(out) == {*models, "a/first.onnx.data"}
    assert all(answer(Path(out, name)) == answer(layers(3)) for name in models)
    assert report.after.size == sum(map(len, snapshot(Path(out)).values()))


@pytest.mark.parametrize("reader", ["other.onnx", "decoder.onnx.old"])
def test_a_copy_spares_the_weights_of_a_model_that_stays(export, reader):
    fastsim.simplify(export, "out")
    shutil.copy("out/onnx/decoder.onnx", f"out/onnx/{reader}")
    before = snapshot(Path("out"))
    with pytest.raises(fastsim.SaveError, match="a model keeps other weights there"):
        fastsim.simplify(export, "out", reuse_weights=True)
    assert snapshot(Path("out")) == before


def test_killed_while_reused_weights_replace_those_of_the_old_model(export):
    for step in itertools.count():
        out = write(layers(5, width=48), Path(f"{step}/onnx/decoder.onnx"), "decoder.onnx_data")
        process = run_command(export, step, "--reuse-weights", prelude=KILL_AT_STEP.format(step=step))
        assert answer(out) in (answer(layers(5, width=48)), answer(layers(2)))
        if process.returncode != -signal.SIGKILL:
            break
    assert process.returncode == 0, process.stderr
    assert answer(out) == answer(layers(2))
    assert listing(str(step)) == {*MODELS, *OTHERS, "onnx/decoder.onnx_data"}


def test_more_models_than_the_soft_limit_on_open_files():
    for number in range(150):
        write(layers(), Path(f"many/{number}.onnx"))
    prelude = "from resource import *; setrlimit(RLIMIT_NOFILE, (100, getrlimit(RLIMIT_NOFILE)[1]))"
    process = run_command("many", "out", prelude=prelude)
    assert process.returncode == 0, process.stderr
    assert listing("out") == listing("many")


def test_a_stale_data_file_gives_way(export):
    (export / "encoder.onnx.data").write_bytes(b"stale")
    fastsim.simplify(export, "out", weights="external")
    assert_simplified("out")


def test_a_name_must_occur_in_some_model(capsys):
    header = '<ir_version: 9, opset_import: ["": 18]>'
    for name, inputs in {"encoder": "float[batch,frames] audio", "decoder": 'float[batch,"past + new"] mask'}.items():
        text = f"{header} g ({inputs}) => (float[?,?] y) {{ y = Neg({inputs.split()[-1]}) }}"
        write(onnx.parser.parse_model(text), Path(f"pins/{name}.onnx"))
    write(model_of([custom(["x"])]), Path("pins/plugin.onnx"))
    assert main(shlex.split("pins out --dim batch=1 past=2 new=3 --input-shape audio:1,7 --explain Opaque")) == 0
    for name, shape in {"encoder": [1, 7], "decoder": [1, 5]}.items():
        assert [
            dim.dim_value for dim in graph_at(Path(f"out/{name}.onnx")).input[0].type.tensor_type.shape.dim
        ] == shape
    assert main(shlex.split("pins valued --input-value audio=[[1,2]]")) == 0
    assert [len(graph_at(Path(f"valued/{name}.onnx")).input) for name in ("encoder", "decoder")] == [0, 1]
    for options, message in [
        ("--dim bach=1", "no model has the dim 'bach'; their dims are: batch, frames, new, past, past + new"),
        ("--input-shape image:1", "no model has the input 'image'"),
        ("--input-value sr=1", "no model has the input 'sr'"),
        ("--input-shape audio:1", "encoder.onnx: a shape of rank 1"),
        ("--explain Opake", "Opake"),
    ]:
        assert main(f"pins other {options}".split()) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("out", ["new/out", "export"])
@pytest.mark.parametrize("fault", ["truncated", "forbidden", "wrong", "full disk"])
def test_one_fault_is_named_and_nothing_is_written(export, out, fault, monkeypatch, capsys):
    last = write(
        onnx.parser.parse_model(
            '<ir_version: 9, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Sin(x) }'
        ),
        export / "z.onnx",
    )
    Path("wrong.txt").write_text("r_from (x) => (y) { y = Sin(x) } r_to (x) => (y) { y = Cos(x) }")
    if fault == "truncated":
        last.write_bytes(last.read_bytes()[:20])
    if fault == "full disk":
        is_last = lambda path: os.path.basename(path).startswith("z.onnx")  # noqa: E731
        fake = lambda path, *args, **more: (failing(errno.ENOSPC) if is_last(path) else open)(path, *args, **more)  # noqa: E731
        monkeypatch.setattr("fastsim.files.saving.open", fake, raising=False)
    options = {"forbidden": ["--forbid", "Sin"], "wrong": ["--rules", "wrong.txt", "--check"]}.get(fault, [])
    before = snapshot(Path())
    assert main(["export", out, *options]) == (3 if fault == "wrong" else 1)
    assert "z.onnx" in capsys.readouterr().err
    assert snapshot(Path()) == before
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("line", "prepare", "message"),
    [
        ("export out.onnx", None, "must name a folder too"),
        ("export export/config.json", None, "must name a folder too"),
        ("export/tokenizer out", None, "holds no .onnx file"),
        ("export out", lambda: os.symlink("gone", "export/link"), "link: it is a link that leads nowhere"),
        ("export out", lambda: os.symlink("..", "export/onnx/up"), "a link to a folder that holds it"),
        ("export out", lambda: os.mkfifo("export/pipe"), "pipe: it is not a regular file"),
        ("export out", lambda: os.makedirs("out/config.json"), "config.json: it is a folder"),
        ("export .", lambda: write(layers(), Path("export/export/encoder.onnx")), "the folder that is being read"),
        ("export out --json export/config.json", None, "would overwrite a file of the folder"),
        ("export out --json out/config.json", None, "would overwrite a file of the folder"),
        ("export out --html out/encoder.onnx", None, "would overwrite a file of the folder"),
    ],
)
def test_refusals(line, prepare, message, capsys):
    if prepare:
        prepare()
    before = snapshot(Path())
    assert main(line.split()) in (1, 2)
    assert message in capsys.readouterr().err
    assert snapshot(Path()) == before


def test_killed_in_place_before_each_step():
    for step in itertools.count():
        folder = arrange(Path(str(step)))
        models = MODELS | share(folder)
        process = run_command(folder, folder, prelude=KILL_AT_STEP.format(step=step))
        assert all(answer(folder / name) == answer(layers(seed)) for name, seed in models.items())
        if process.returncode == 0:
            break
        assert process.returncode == -signal.SIGKILL
    assert step > len(models)
