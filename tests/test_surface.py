"""All that the docs show is there. `test_docs.py` holds the converse."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import onnx
import pytest

import fastsim
from fastsim import compat
from fastsim.cli import arguments, like_onnxsim, main

DOCS = Path(__file__).parent.parent / "docs"
MODEL = """<ir_version: 9, opset_import: ["": 18]> g (float[n,2] x) => (float[n,2] y) { i = Identity(x) y = Neg(i) }"""
ONNXSIM_ORDER = """model check_n perform_optimization skip_fuse_bn overwrite_input_shapes test_input_shapes
skipped_optimizers skip_constant_folding skip_shape_inference input_data dynamic_input_shape custom_lib include_subgraph
unused_output tensor_size_threshold mutable_initializer"""


def shown(page: str, headings: str, column: int = 0) -> set[str]:
    """The name that starts each span of code, in one column of the table that has these headings."""
    table = (DOCS / f"{page}.md").read_text(encoding="utf-8").partition(f"| {headings} |")[2].partition("\n\n")[0]
    cells = (row.split("|")[column + 1] for row in table.splitlines()[2:])
    names = {name for cell in cells for name in re.findall(r"`([\w.-]+)[^`]*`", cell)}
    assert names
    return names


def test_names() -> None:
    errors = [getattr(fastsim, name) for name in shown("reference", "Class | Raised when")]
    assert all(issubclass(error, fastsim.FastsimError) for error in errors)
    assert issubclass(fastsim.OptionError, ValueError)
    # Only the result of a folder has `models`.
    for name in shown("reference", "Name | Meaning") - {"Result.models"}:
        assert attrgetter(name.removeprefix("fastsim."))(fastsim)
    assert {"name", "description", "rounds"} <= set(fastsim.Rule._fields)
    assert compat.__version__ == fastsim.__version__


def test_arguments() -> None:
    ours, onnxsim, onnxslim = (
        inspect.signature(it).parameters for it in (fastsim.simplify, compat.simplify, compat.slim)
    )
    assert shown("reference", "Flag | Keyword | Meaning", 1) <= ours.keys()
    assert shown("migrating", "Argument | Flag | fastsim's own | Notes") <= onnxsim.keys()
    assert shown("migrating", "Argument | fastsim's own | Notes") <= onnxslim.keys()
    assert [name for name, it in onnxsim.items() if it.kind == it.POSITIONAL_OR_KEYWORD] == ONNXSIM_ORDER.split()


def test_flags() -> None:
    ours, both = (set(re.findall(r"-[\w-]+", it.format_help())) for it in (arguments.parser(), like_onnxsim._parser()))
    assert shown("reference", "Flag | Keyword | Meaning") | shown("reference", "Flag | Meaning") <= ours
    assert shown("migrating", "Argument | Flag | fastsim's own | Notes", 1) <= both


def test_rules() -> None:
    every = [rule.name for rule in fastsim.rules()]
    assert not fastsim.simplify(onnx.parser.parse_model(MODEL), skip=every).report.rules


def test_report() -> None:
    report = fastsim.simplify(onnx.parser.parse_model(MODEL), check=True, explain="Neg").report
    plain = report.to_dict()
    assert (plain["version"], plain["rules"]) == (1, {"identity": 1})
    for value, entries, keys in [
        (report, plain, "before after rules explanations check notes warnings files"),
        (report.before, plain["before"], "nodes size operators"),
        (report.after, plain["after"], "nodes size operators"),
        (report.explanations["Neg"][0], plain["explanations"]["Neg"][0], "operator nodes reason example"),
        (report.check, plain["check"], "status reason differences runs"),
        (report.check.differences[0], plain["check"]["differences"][0], "output largest within_tolerance"),
    ]:
        assert set(keys.split()) <= entries.keys() & dir(value)


@pytest.mark.parametrize(("flags", "status"), [("", 0), ("--forbid Neg", 1), ("--opset many", 2)])
def test_exit_statuses(tmp_path: Path, flags: str, status: int) -> None:
    """The tests of the check and of interrupts hold 3, 4 and 130."""
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "in.onnx")
    assert main([str(tmp_path / "in.onnx"), *flags.split()]) == status
