"""All that 0.1.0 made public. Things may be added to the product; nothing here may be changed."""

import inspect
import re

import onnx
import pytest

import fastsim
from fastsim import compat
from fastsim.cli import arguments, main
from fastsim.compat import command

RULES = """
inline-functions dead-code merge-constants merge-nodes fold-constants share-sizes cancel-transposes constant-node
identity dropout cast-like noop-cast noop-reshape noop-slice noop-pad noop-resize noop-transpose single-operand
empty-concat-operand unit-reduction zero-state neutral-operand constant-where where-not expand-before-broadcast
repeated-function double-negation merge-casts merge-clamps merge-transposes reshape-transpose-reshape reshape-target
expand-target merge-views shape-source merge-slices merge-concats concat-of-split reduce-then-unsqueeze known-sequence
element-of-split known-optional constant-if empty-loop
"""
ROUNDING = """
dead-indices fold-half-precision cancel-transposes-across-sums unit-sum zero-bias add-zero expand-before-pow-or-max
merge-clamps-at-zero log-softmax pad-into-conv pad-into-average-pool fuse-batch-norm fuse-add fuse-mul matmul-add
transpose-into-gemm layer-norm keras-layer-norm rms-norm norm-casts norm-scale norm-bias gelu hard-sigmoid hard-swish
"""
FLAGS = """--help --version --list-rules --input-shape --dim --distinct-dims --no-distinct-dims --nonempty-dims --outputs --exact --opset
--initializer-inputs --skip --keep --max-growth --weights --reuse-weights --check --check-inputs --check-rtol
--check-atol --explain --forbid --json -q --quiet -v --verbose"""
ONNXSIM_FLAGS = """--overwrite-input-shape --test-input-shape --unused-output --skip-fuse-bn --skip-constant-folding
--save-as-external-data --mutable-initializer --dynamic-input-shape --include-subgraph --skip-optimization
--no-large-tensor --custom-lib --target-opset"""
SIGNATURES = {
    fastsim.simplify: """model output=None * input_shapes=None dims=None distinct_dims=True nonempty_dims=False
        outputs=None initializer_inputs='auto' exact=False opset=None skip=None keep=None max_growth=None explain=None
        forbid=None weights='auto' reuse_weights=False check=False check_inputs=None check_rtol=None check_atol=None""",
    fastsim.rules: "*",
    fastsim.Result.save: "self path * weights=None",
    fastsim.Result.to_proto: "self *",
    compat.simplify: """model check_n=0 perform_optimization=True skip_fuse_bn=False overwrite_input_shapes=None
        test_input_shapes=None skipped_optimizers=None skip_constant_folding=False skip_shape_inference=False
        input_data=None dynamic_input_shape=False custom_lib=None include_subgraph=False unused_output=None
        tensor_size_threshold='1.5GB' mutable_initializer=False * inline_functions=False input_shapes=None
        target_opset_version=None check_rtol=None check_atol=None output_path=None""",
    compat.slim: """model output_model=None * model_check=False model_check_inputs=None input_shapes=None outputs=None
        skip_optimizations=None skip_fusion_patterns=None no_constant_folding=False size_threshold=None
        save_as_external_data=False verbose=False""",
}
MODEL = """<ir_version: 9, opset_import: ["": 18]> g (float[n,2] x) => (float[n,2] y) { i = Identity(x) y = Neg(i) }"""


def test_names():
    errors = ["CheckError", "FastsimError", "ForbiddenError", "ModelError", "OptionError", "SaveError"]
    assert {*errors, "Report", "Result", "Rule", "__version__", "rules", "simplify"} <= {*fastsim.__all__} & {
        *dir(fastsim)
    }
    assert all(issubclass(getattr(fastsim, name), fastsim.FastsimError) for name in errors)
    assert issubclass(fastsim.OptionError, ValueError)
    assert {"__version__", "simplify", "slim"} <= {*compat.__all__} & {*dir(compat)}
    assert fastsim.Rule._fields[:3] == ("name", "description", "rounds")


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda function: f"{function.__module__}.{function.__name__}")
def test_arguments(function):
    positional, keywords = (part.split() for part in SIGNATURES[function].split("*"))
    parameters = [it.replace(annotation=it.empty) for it in inspect.signature(function).parameters.values()]
    assert [str(it) for it in parameters if it.kind == it.POSITIONAL_OR_KEYWORD] == positional
    assert {str(it) for it in parameters if it.kind == it.KEYWORD_ONLY} >= set(keywords)


@pytest.mark.parametrize(("parser", "flags"), [(arguments.parser, FLAGS), (command._parser, ONNXSIM_FLAGS)], ids=[0, 1])
def test_flags(parser, flags):
    assert set(re.findall(r"-[\w-]+", parser().format_help())) >= set(flags.split())


def test_rules():
    rounds = {rule.name: rule.rounds for rule in fastsim.rules()}
    released = dict.fromkeys(RULES.split(), False) | dict.fromkeys(ROUNDING.split(), True)
    assert released.items() <= rounds.items()
    assert not fastsim.simplify(onnx.parser.parse_model(MODEL), skip=list(released)).report.rules


def test_report():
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
def test_exit_statuses(tmp_path, flags, status):
    """The tests of the check and of interrupts hold 3 and 130."""
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "in.onnx")
    assert main([str(tmp_path / "in.onnx"), *flags.split()]) == status
