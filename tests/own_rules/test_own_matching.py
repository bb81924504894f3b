"""What users' rules match and write. Wherever the result is standard ONNX, the harness runs it."""

import re

import onnx
import pytest

import fastsim
from harness import build, describe, operators, parse, simplify


def rule(old, new, inputs="x", outputs="y", opset=18, name="mine"):
    header = f'<domain: "rules", opset_import: ["" : {opset}, "my.plugins" : 1]>'
    signature = f"<a, b> ({inputs}) => ({outputs})"
    return f"{header} {name}_from {signature} {{ {old} }}\n{header} {name}_to {signature} {{ {new} }}\n"


def functions(text):
    return [onnx.parser.parse_function(line) for line in text.splitlines()]


def constant(name, value):
    return f"{name} = Constant<value = {value}>() "


SILU = rule("s = Sigmoid(x) y = Mul(x, s)", "y = my.plugins.Silu(x)")
# The same in standard operators, which can be run. It adds nodes.
SPELT_SILU = rule(
    "s = Sigmoid(x) y = Mul(x, s)",
    constant("one", "float {1}") + "n = Neg(x) e = Exp(n) d = Add(one, e) y = Div(x, d)",
)
HALVE = rule(constant("c", "float {2}") + "y = Div(x, c)", constant("c", "float {0.5}") + "y = Mul(x, c)")
HALVE_ANY = rule(
    constant("c", "float {2}") + "d = CastLike(c, x) y = Div(x, d)",
    constant("c", "float {0.5}") + "d = CastLike(c, x) y = Mul(x, d)",
)
LEAK = rule(
    "y = LeakyRelu<alpha: float = @a>(x)", "slope = Constant<value_float: float = @a>() y = PRelu(x, slope)", opset=16
)
MEAN = rule("s = Abs(x) y = ReduceMean<axes = [-1]>(s)", "s = Abs(x) y = my.plugins.Mean(s)", opset=13)
SOFT = rule("s = Softmax(x) y = Neg(s)", "y = my.plugins.Soft(x)")
X = "float[N,4] x"


@pytest.mark.parametrize(
    ("rules", "inputs", "nodes", "expected"),
    [
        (HALVE, X, "y = Div(x, 2.0)", "Mul(x, 0.5)"),
        (HALVE, X, "y = Div(x, [2.0])", "Mul(x, 0.5)"),
        (HALVE, X, "c = Constant<value_float = 2.0>() y = Div(x, c)", "Mul(x, 0.5)"),
        (HALVE, X, "c = Add(1.5, 0.5) y = Div(x, c)", "Mul(x, 0.5)"),
        (HALVE_ANY, "double[N] x", "y = Div(x, double{2})", "Mul(x, 0.5)"),
        (HALVE_ANY, "double[N] x", "c = CastLike(2.0, x) y = Div(x, c)", "Mul(x, 0.5)"),
        (LEAK, X, "y = LeakyRelu<alpha = 0.25>(x)", "PRelu(x, 0.25)"),
        (LEAK, X, "y = LeakyRelu(x)", "PRelu(x, 0.009999999776482582)"),
        (
            rule("n = Neg(b) y = Add(a, n)", "y = Sub(a, b)", "a, b"),
            f"{X}, float[4] z",
            "n = Neg(z) y = Add(n, x)",
            "Sub(x, z)",
        ),
        (
            rule("y = Min(x, x)", "y = Identity(x)"),
            X,
            "m = Min(x, x) y = Tanh(m)",
            "Tanh(x)",
        ),
        (
            rule("y, z = Split<num_outputs = 2, axis = 1>(x)", "z, y = Split<num_outputs = 2, axis = 1>(x)", "x", "y"),
            X,
            "y, y2 = Split<num_outputs = 2, axis = 0>(x)",
            None,
        ),
    ],
)
@pytest.mark.parametrize("form", [str, functions])
def test_results_agree(rules, inputs, nodes, expected, form):
    result, report = simplify(build(inputs, nodes, 18), rules=form(rules))
    assert report.rules.get("mine") == (1 if expected else None)
    assert expected is None or describe(result) == expected


def run(rules, inputs, nodes, opset=18, **options):
    outcome = fastsim.simplify(parse(inputs, nodes, opset), rules=rules, **options)
    return outcome.to_proto(), outcome.report


@pytest.mark.parametrize(
    ("rules", "nodes", "opset", "expected"),
    [
        (SILU, "s = Sigmoid(x) y = Mul(s, x)", 14, "Silu(x)"),
        (SILU, "s = Sigmoid(x) i = Identity(s) y = Mul(x, i)", 18, "Silu(x)"),
        (SOFT, "s = Softmax<axis = -1>(x) y = Neg(s)", 18, "Soft(x)"),
        (SOFT, "s = Softmax<axis = 1>(x) y = Neg(s)", 18, "Soft(x)"),
        (SOFT, "s = Softmax<axis = -1>(x) y = Neg(s)", 11, "Soft(x)"),
        (MEAN, "s = Abs(x) y = ReduceMean(s, [1])", 18, "Mean(Abs(x))"),
        (
            rule(constant("c", "int64[1] {0}") + "y = Unsqueeze(x, c)", "y = my.plugins.Batch(x)"),
            "y = Unsqueeze<axes = [0]>(x)",
            11,
            "Batch(x)",
        ),
        (
            rule("c = Constant<value_float: float = @a>() y = Add(x, c)", "y = my.plugins.Shift<by: float = @a>(x)"),
            "y = Add(0.125, x)",
            18,
            "Shift<by=0.125>(x)",
        ),
        (
            rule("y = Transpose<perm: ints = @a>(x)", "y = my.plugins.Turn<order: ints = @a>(x)"),
            "y = Transpose(x)",
            18,
            "Turn(x)",
        ),
        # On its own, the Add would have become part of a Gemm before the sweep reached the Relu.
        (
            rule("p = MatMul(x, w) s = Add(p, b) y = Relu(s)", "y = my.plugins.Dense(x, w, b)", "x, w, b"),
            "p = MatMul(x, float[4,3]) s = Add(p, [1.0,2.0,3.0]) y = Relu(s)",
            18,
            "Dense(x, float[4,3], [1.0,2.0,3.0])",
        ),
        # This Gemm appears only once the built-in rules have run.
        (
            rule("s = Gemm(x, w, b) y = Relu(s)", "y = my.plugins.Dense(x, w, b)", "x, w, b"),
            "p = MatMul(x, float[4,3]) s = Add(p, [1.0,2.0,3.0]) y = Relu(s)",
            18,
            "Dense(x, float[4,3], [1.0,2.0,3.0])",
        ),
        (
            SILU + rule("s = my.plugins.Silu(x) y = my.plugins.Silu(s)", "y = my.plugins.Twice(x)", name="twice"),
            "s = Sigmoid(x) m = Mul(x, s) t = Sigmoid(m) y = Mul(t, m)",
            18,
            "Twice(x)",
        ),
        (
            rule("y = Add(x, z) n = Tanh(y)", "n, y = my.plugins.Skip(x, z)", "x, z", "n, y"),
            "s = Add(x, x) y2 = Relu(s) y = Tanh(s)",
            18,
            "Skip(x, x); Relu(Skip(x, x).1)",
        ),
        (
            rule("s = Sin(x) c = Cos(x)", "s, c = my.plugins.SinCos(x)", "x", "s, c"),
            "c = Cos(x) y2 = Abs(c) y = Sin(x)",
            18,
            "SinCos(x); Abs(SinCos(x).1)",
        ),
        (rule("y = Tanh(x)", "y = my.plugins.Tanh4(x)", "float[M,4] x"), "y = Tanh(x)", 18, "Tanh4(x)"),
    ],
)
@pytest.mark.parametrize("form", [str, functions])
def test_plugins_are_written(rules, nodes, opset, expected, form):
    result, report = run(form(rules), X, nodes, opset)
    assert describe(result) == expected
    assert {it.domain: it.version for it in result.opset_import} == {"": opset, "my.plugins": 1}
    assert not report.warnings
    assert not report.notes


@pytest.mark.parametrize(
    ("rules", "inputs", "nodes", "opset", "reason"),
    [
        (SILU, X, "y2 = Sigmoid(x) y = Mul(x, y2)", 18, "read elsewhere"),
        (SILU, f"{X}, float[4] z", "s = Sigmoid(z) y = Mul(x, s)", 18, None),
        (HALVE, X, "y = Div(x, 2.0000002)", 18, "a constant differs"),
        (HALVE, X, "y = Div(2.0, x)", 18, None),
        (HALVE, X, "y = Div(x, float[1,1,1]{2})", 18, "a constant differs"),
        (HALVE, "int64[N] x", "y = Div(x, 2)", 18, "a constant differs"),
        (SOFT, X, "s = Softmax<axis = 0>(x) y = Neg(s)", 18, "an attribute differs"),
        (SOFT, "float[N,2,3] x", "s = Softmax(x) y = Neg(s)", 11, "an attribute differs"),
        (MEAN, X, "s = Abs(x) y = ReduceMean<keepdims = 0>(s, [1])", 18, "an attribute differs"),
        (rule("y = Tanh(x)", "y = Sin(x)", "float[M,M] x"), X, "y = Tanh(x)", 18, "type or shape"),
        (rule("y = Tanh(x)", "y = Sin(x)", "double[] x"), X, "y = Tanh(x)", 18, "type or shape"),
        (rule("y = Clip(x)", "y = Sin(x)"), X, "y = Clip(x, 0.5)", 18, None),
        (
            rule("e = Elu<alpha: float = @a>(x) y = Celu<alpha: float = @a>(e)", "y = Sin(x)"),
            X,
            "e = Elu(x) y = Celu<alpha = 2.0>(e)",
            18,
            "two values",
        ),
        (
            rule("y = Sin(x) z = Add(x, w)", "y, z = my.plugins.Both(x, w)", "x, w", "y, z"),
            X,
            "s = Sin(x) w = Relu(s) y = Add(x, w)",
            18,
            "is read before",
        ),
    ],
)
def test_near_misses_leave_no_trace(rules, inputs, nodes, opset, reason):
    last = parse(inputs, nodes, opset).graph.node[-1].op_type
    result, report = run(rules, inputs, nodes, opset, explain=last)
    assert result == run(None, inputs, nodes, opset)[0]
    assert "Of your own rules, these applied nowhere: mine." in report.notes
    (explanation,) = report.explanations[last]
    assert re.search(f"^the rule mine does not apply: .*{reason}" if reason else "^(?!the rule)", explanation.reason)


def test_a_rule_may_add_nodes_and_is_checked():
    model = build(X, "s = Sigmoid(x) y = Mul(x, s)")
    result = fastsim.simplify(model, rules=SPELT_SILU, check=True, exact=True)
    assert operators(result.to_proto()) == "Neg Exp Add Div"
    assert result.report.check.status == "passed"


def test_the_check_names_a_wrong_rule():
    wrong = rule("y = Tanh(x)", "y = Softsign(x)", name="hasty")
    with pytest.raises(fastsim.CheckError, match="The rule hasty causes it"):
        fastsim.simplify(build(X, "s = Sigmoid(x) m = Mul(x, s) y = Tanh(m)"), rules=[SPELT_SILU, wrong], check=True)


def test_skip_and_keep_turn_a_rule_off():
    nodes = "s = Sigmoid(x) y = Mul(x, s)"
    for options, reason in [({"skip": "mine"}, "the rule mine would remove it"), ({"keep": "Sigmoid"}, "keep names")]:
        report = fastsim.simplify(build(X, nodes), rules=SILU, explain="Mul", check=True, **options).report
        assert not report.rules
        assert reason in report.explanations["Mul"][0].reason


def test_shapes_are_known_behind_a_plugin():
    result, _ = run(SILU, X, "s = Sigmoid(x) m = Mul(x, s) t = Shape(x) r = Reshape(m, t) y = Tanh(r)")
    assert describe(result) == "Tanh(Silu(x))"
    assert [onnx.helper.printable_value_info(value) for value in result.graph.value_info] == ["%m[FLOAT, Nx4]"]


def test_a_rule_fires_in_a_branch_but_not_across_its_border():
    branches = (
        "s = Sigmoid(x) y = If(c) <then_branch = a () => (float[N,4] p) { t = Sigmoid(z) p = Mul(z, t) },"
        "else_branch = b () => (float[N,4] q) { q = Mul(x, s) }>"
    )
    _, report = run(SILU, f"{X}, float[N,4] z, bool c", branches)
    assert report.rules["mine"] == 1
    assert report.after.operators == {"If": 1, "Mul": 1, "Sigmoid": 1, "my.plugins.Silu": 1}


@pytest.mark.parametrize(
    ("rules", "opset", "warning"),
    [
        (rule("y = Softmax<axis = 0>(x)", "y = Sin(x)"), 11, "written for opset 18, where Softmax differs"),
        (rule("y = Softmax<axis = 0>(x)", "y = Mish(x)"), 17, "written for opset 18, where Mish differs"),
        (rule("y = Softmax<axis = -1>(x)", "y = Flatten<axis = -1>(x)"), 10, "where Softmax differs"),
        (rule("y = Softmux<axis = 0>(x)", "y = Sin(x)"), 18, "mine_from has an operator Softmux"),
        (
            rule("y = Sin(x)", "y = my.plugins.A(x)", name="other")
            + rule("y = Softmax<axis = 0>(x)", "y = my.plugins.B(x)").replace(": 1]", ": 2]"),
            18,
            "it is for version 2 of my.plugins",
        ),
    ],
)
def test_a_rule_that_does_not_fit_the_model_is_named(rules, opset, warning):
    result, report = run(rules, X, "y = Softmax<axis = 0>(x)", opset)
    assert operators(result) == "Softmax"
    assert warning in report.warnings[0]


def test_the_opset_is_raised_before_the_rules_run():
    rules = rule("p = Softplus(x) t = Tanh(p) y = Mul(x, t)", "y = Mish(x)")
    model = build(X, "p = Softplus(x) t = Tanh(p) y = Mul(t, x)", 13)
    result = fastsim.simplify(model, rules=rules, opset=18, check=True)
    assert (operators(result.to_proto()), result.report.check.status) == ("Mish", "passed")


def test_a_plugin_is_not_blamed_and_hides_no_fault():
    model = build(X, "s = Sigmoid(x) m = Mul(x, s) y = Tanh(m)")
    check = fastsim.simplify(model, rules=SILU, check=True).report.check
    assert check.status == "unchecked"
    assert check.reason == "onnxruntime lacks an operator that the rule mine writes; all else passes the check"
    with pytest.raises(fastsim.CheckError, match="The rule hasty causes it"):
        fastsim.simplify(model, rules=[SILU, rule("y = Tanh(x)", "y = Softsign(x)", name="hasty")], check=True)
