"""The `fastsim` command, as a user or a script meets it."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import fastsim
from fastsim.cli import _parse, main
from fastsim.runtime.host import Host
from harness import build

MODELS = {
    "plain": """(float[n,2] x) => (float[n,2] y) {
        same = Identity(x)
        positive = Relu(same)
        y = Neg(positive)
    }""",
    "sizes": """(float[batch,past,4] cache, float[batch,new,4] x) => (float[batch,?,4] joined, int64[new] positions)
    <int64 one = {1}> {
        joined = Concat<axis=1>(cache, x)
        before = Shape(cache)
        after = Shape(joined)
        first = Gather(before, one)
        last = Gather(after, one)
        positions = Range(first, last, one)
    }""",
    # Only a runtime can fold Exp. The nodes around it give bisection something to rule out.
    "exp": """(float[n,2] x) => (float[n,2] y) <float[2] c = {1, 2}> {
        same = Identity(x)
        [culprit] factor = Exp(c)
        scaled = Mul(same, factor)
        y = Cast<to=1>(scaled)
    }""",
    "growing": """(float[100000] x) => (float[100000] y) <float[2] c = {1, 2}, int64[1] times = {50000}> {
        tiled = Tile(c, times)
        y = Add(x, tiled)
    }""",
    "random": """(float[2] x) => (float[2] y) {
        noise = RandomNormalLike(x)
        y = Add(x, noise)
    }""",
    "malformed": """(float[2] x) => (float[2] y) {
        [lonely] y = Add(x)
    }""",
}


@pytest.fixture(autouse=True)
def _models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}'), f"{name}.onnx")


@pytest.fixture
def command(capsys):
    """Runs a command line, insists on its exit status, and returns what it printed."""

    def run(line, status=0):
        try:
            actual = main(line.split())
        except SystemExit as stop:
            actual = stop.code
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return printed

    return run


def operators(path="out.onnx"):
    return [node.op_type for node in onnx.load(path).graph.node]


def read_json(path):
    with open(path) as file:
        return json.load(file)


def in_new_process(line, before="", after=""):
    script = f"import sys\n{before}\nfrom fastsim.cli import main\nstatus = main()\n{after}\nsys.exit(status)"
    return subprocess.run([sys.executable, "-c", script, *line.split()], capture_output=True, text=True)


def test_prints_a_table_and_writes_the_result(command):
    printed = command("plain.onnx out.onnx")
    rows = [line.split() for line in printed.out.splitlines()]
    assert rows[:5] == [
        ["Operator", "Before", "After", "Change"],
        ["Identity", "1", "0", "-1"],
        ["Neg", "1", "1"],
        ["Relu", "1", "1"],
        ["Nodes", "3", "2", "-1"],
    ]
    assert ["identity", "1"] in rows
    assert rows[-1] == ["Wrote", "out.onnx"]
    assert printed.err == ""
    assert operators() == ["Relu", "Neg"]


def test_without_out_it_only_reports(command):
    files = set(os.listdir())
    assert "Nodes" in command("plain.onnx").out
    assert set(os.listdir()) == files


def test_options_may_stand_between_in_and_out(command):
    command("--exact plain.onnx -q out.onnx")
    assert operators() == ["Relu", "Neg"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("absent.onnx out.onnx", 1, "cannot read absent.onnx"),
        ("plain.onnx absent/out.onnx", 1, "absent"),
        ("", 2, "IN is missing"),
        ("--skip identity plain.onnx out.onnx", 2, "must come before"),
        ("plain.onnx out.onnx --nonsense", 2, "--nonsense"),
        ("plain.onnx out.onnx --weights outside", 2, "outside"),
        ("plain.onnx out.onnx --skip nonsense", 2, "nonsense"),
        ("plain.onnx out.onnx --dim n", 2, "NAME=SIZE"),
        ("plain.onnx out.onnx --dim nonsense=1", 2, "nonsense"),
        ("plain.onnx out.onnx --input-shape x:1,3", 2, "fixed at 2"),
        ("plain.onnx out.onnx --outputs nonsense", 2, "nonsense"),
        ("plain.onnx out.onnx --max-growth lots", 2, "64MB"),
        ("plain.onnx out.onnx --json plain.onnx", 2, "would overwrite the model"),
        ("plain.onnx out.onnx --json exp.onnx", 2, "not a report"),
        ("plain.onnx out.onnx --json absent/report.json", 2, "folder that exists"),
    ],
)
def test_errors_have_a_status_and_a_cause_and_write_nothing(command, line, status, message):
    printed = command(line, status)
    assert message in printed.err
    assert printed.out == ""
    assert not os.path.exists("out.onnx")


def test_warnings_go_to_standard_error(command):
    assert re.match(r"fastsim: warning: .*lonely", command("malformed.onnx").err)


def test_quiet_prints_only_errors(command):
    assert command("malformed.onnx out.onnx -q") == ("", "")
    assert operators() == ["Add"]
    assert "cannot read" in command("absent.onnx -q", 1).err


@pytest.mark.parametrize("level", range(4))
def test_each_v_adds_detail(command, level):
    printed = command("plain.onnx" + " -v" * level)
    assert [text in printed.err for text in ("Simplifying", "sweeps", "identity: ")] == [n < level for n in range(3)]
    assert ("Remove an Identity" in printed.out) == (level > 0)


def test_version(command):
    assert command("--version").out == f"fastsim {fastsim.__version__}\n"


def test_runs_as_a_module():
    subprocess.run([sys.executable, "-m", "fastsim", "plain.onnx", "out.onnx", "-q"], check=True)
    assert operators() == ["Relu", "Neg"]


def test_help_is_short_and_about_our_own_flags(command):
    text = command("--help").out
    assert "--forbid" in text
    assert "--overwrite-input-shape" not in text
    assert len(text.splitlines()) < 70


def test_list_rules(command):
    rows = [line.split(maxsplit=2) for line in command("--list-rules").out.splitlines()]
    assert [(name, text, kind != "exact") for name, kind, text in rows] == fastsim.rules()
    assert {kind for _, kind, _ in rows} == {"exact", "rounds", "lossy"}


def test_skip_turns_rules_off(command):
    command("exp.onnx out.onnx --skip identity,noop-cast")
    assert {"Identity", "Cast"} <= set(operators())
    assert "Exp" not in operators()


def test_json_to_a_file(command):
    assert "Nodes" in command("plain.onnx out.onnx --json report.json").out
    assert read_json("report.json") == {
        "version": 1,
        "before": {
            "nodes": 3,
            "size": os.path.getsize("plain.onnx"),
            "operators": {"Identity": 1, "Neg": 1, "Relu": 1},
        },
        "after": {"nodes": 2, "size": os.path.getsize("out.onnx"), "operators": {"Neg": 1, "Relu": 1}},
        "rules": {"identity": 1},
        "explanations": {},
        "check": None,
        "notes": [],
        "warnings": [],
        "files": ["out.onnx"],
    }


def test_json_has_standard_output_to_itself(command):
    report = json.loads(command("plain.onnx --json - --check -vvv").out)
    assert report["check"]["status"] == "passed"
    assert report["check"]["differences"] == [{"output": "y", "largest": 0, "within_tolerance": True}]


def test_explain_says_why_and_still_writes(command):
    text = command("sizes.onnx out.onnx --explain Shape Conv").out
    assert "dim `past` of input `cache`" in text
    assert "No Conv is left." in text
    assert "Shape" in operators()


def test_forbid_names_the_flag_that_helps(command):
    message = command("sizes.onnx out.onnx --forbid Shape --json report.json", 1).err
    assert not os.path.exists("out.onnx")
    assert read_json("report.json")["explanations"]["Shape"]
    dims = {name for flag in re.findall(r"`--dim ([^`]*)`", message) for name in re.findall(r"(\w+)=", flag)}
    assert {"past", "new"} <= dims
    command("sizes.onnx out.onnx --forbid Shape --dim " + " ".join(f"{name}=3" for name in dims))
    assert "Shape" not in operators()


def test_keep_leaves_an_operator_and_explain_says_so(command):
    assert "--keep" in command("exp.onnx out.onnx --keep Exp --explain Exp").out
    assert operators() == ["Exp", "Mul"]


@pytest.mark.parametrize(("growth", "is_folded"), [("", False), ("100KB", False), ("1MB", True), ("1000000%", True)])
def test_max_growth_decides_what_is_folded(command, growth, is_folded):
    text = command(f"growing.onnx out.onnx --explain Tile {growth and '--max-growth'} {growth}").out
    assert operators() == (["Add"] if is_folded else ["Tile", "Add"])
    assert ("--max-growth" in text) != is_folded


def test_outputs_cuts_the_model(command):
    assert "check passed" in command("plain.onnx out.onnx --outputs positive --check").out
    assert [output.name for output in onnx.load("out.onnx").graph.output] == ["positive"]
    assert operators() == ["Relu"]


def test_check_passes(command):
    text = command("exp.onnx out.onnx --check").out
    assert "Largest difference in y: 0" in text
    assert "check passed" in text


def test_check_inputs_imply_a_check(command):
    np.savez("real.npz", x=np.ones((7, 2), np.float32))
    assert "check passed" in command("exp.onnx --check-inputs real.npz").out


@pytest.mark.parametrize("name", ["random", "malformed"])
def test_what_could_not_be_checked_is_written_and_never_passes(command, name):
    text = command(f"{name}.onnx out.onnx --check", 4).out
    assert "could not be checked" in text
    assert "passed" not in text
    assert "Add" in operators()


def test_check_catches_and_names_a_wrong_rewrite(command, monkeypatch):
    evaluate = Host.evaluate
    monkeypatch.setattr(
        Host, "evaluate", lambda *args: [it._replace(data=bytes(len(it.data))) for it in evaluate(*args)]
    )
    files = set(os.listdir())

    message = command("exp.onnx out.onnx --check --json report.json", 3).err
    assert re.search(r"rule fold-constants causes it, at .*culprit.*--skip fold-constants", message)
    assert "--exact" not in message
    assert set(os.listdir()) == {*files, "report.json"}
    assert read_json("report.json")["check"]["status"] == "failed"

    assert "check passed" in command("exp.onnx out.onnx --check --skip fold-constants").out
    assert operators() == ["Exp", "Mul"]


def test_check_says_when_the_rule_to_blame_rounds():
    # The sign of a zero decides between the two infinities.
    model = build("float[N,4] x", "z = Mul(x, 0.0) s = Add(z, 0.0) y = Reciprocal(s)")
    inputs = {"x": np.float32([[-1, 1, np.nan, 1]])}
    model.graph.output.append(model.graph.input[0])
    with pytest.raises(fastsim.CheckError, match=r'skip="add-zero" .* rounds.* exact=True'):
        fastsim.simplify(model, check_inputs=inputs)
    assert fastsim.simplify(model, check_inputs=inputs, exact=True).report.check.status == "passed"


@pytest.mark.parametrize("more", ["", "--overwrite-input-shape x:1,2"])
def test_an_ordinary_run_imports_nothing_slow(more):
    done = in_new_process(f"plain.onnx out.onnx {more}", "known = set(sys.modules)", "print(*set(sys.modules) - known)")
    assert done.returncode == 0
    imported = set(done.stdout.splitlines()[-1].split())
    assert "fastsim.run" in imported
    assert not imported & {"onnx", "onnxruntime", "numpy", "rich", "pathlib", "dataclasses", "json"}
    assert ("fastsim.compat" in imported) == ("argparse" in imported) == bool(more)


@pytest.mark.parametrize("paths", [["in.onnx"], ["in.onnx", "out.onnx"]])
def test_paths_alone_mean_the_same_without_the_parser(paths):
    assert _parse(paths) == _parse(["--", *paths])


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="annotations are compiled lazily")
def test_an_ordinary_run_compiles_no_annotation():
    """The first takes milliseconds. A `NamedTuple` does it under `from __future__ import annotations`."""
    done = in_new_process("plain.onnx out.onnx", "import typing; typing.ForwardRef.__init__ = None")
    assert done.returncode == 0, done.stderr


WITHOUT_RUNTIME = "sys.modules['onnxruntime'] = None"


def test_without_onnxruntime_the_reference_folds():
    done = in_new_process("exp.onnx out.onnx", WITHOUT_RUNTIME)
    assert done.returncode == 0, done.stderr
    assert "onnx.reference folded" in done.stdout
    (factor,) = onnx.load("out.onnx").graph.initializer
    np.testing.assert_allclose(onnx.numpy_helper.to_array(factor), np.exp([1, 2]), rtol=1e-6)


@pytest.mark.parametrize("flag", ["--exact", "--check"])
def test_without_onnxruntime_some_flags_ask_for_the_extra(flag):
    done = in_new_process(f"exp.onnx out.onnx {flag}", WITHOUT_RUNTIME)
    assert done.returncode == 1
    assert f"{flag} needs onnxruntime" in done.stderr
    assert "[cpu]" in done.stderr
    assert not os.path.exists("out.onnx")
