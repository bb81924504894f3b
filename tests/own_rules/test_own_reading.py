"""Rules as users write and save them, and rules that must be refused."""

import random

import onnx
import pytest

import fastsim
from fastsim.cli import main
from files.models import PEAK_MEMORY, assert_one_line, run_command
from harness import build, describe

SILU = """\
<domain: "rules", opset_import: ["" : 18]> silu_from (x) => (y) { s = Sigmoid(x)  y = Mul(x, s) }
<domain: "rules", opset_import: ["my.plugins" : 1]> silu_to (x) => (y) { y = my.plugins.Silu(x) }
"""
EVERY_FORM = """\
<domain: "rules", opset_import: ["my.plugins" : 1], doc_string: "a \\" # b">
silu_to <scale: float = 2, mode = "fast"> (x) => ("the result") {  # a comment
    k = Constant <value = int32[2,1] k {1, -2}> ()
    h = Constant <value = float16 {15360}> ()
    [named] "the result", , extra = my.plugins.Silu (x, , k, h) <
        s: float = @scale, m: string = @mode, i = -3, f = -1.5e-3, g = inf, is = [1, 2], fs = [1.5, 2.0],
        none: ints = [], ss = ["a", "b"], t = double[1] {0.1}>
}
"""


@pytest.fixture(scope="module")
def model():
    return build("float[N,4] x", "s = Sigmoid(x) y = Mul(x, s)")


def test_text_is_read_as_onnx_reads_it(model):
    first = SILU.splitlines()[0]
    ours = fastsim.simplify(model, rules=first + EVERY_FORM).to_proto()
    assert ours == fastsim.simplify(model, rules=map(onnx.parser.parse_function, [first, EVERY_FORM])).to_proto()
    assert len(ours.graph.node[0].attribute) == 10


def test_what_onnx_prints_is_read(model):
    printed = [onnx.printer.to_text(onnx.parser.parse_function(line)) for line in SILU.splitlines()]
    assert describe(fastsim.simplify(model, rules=printed).to_proto()) == "Silu(x)"


def test_files_from_windows_and_several_files(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "in.onnx")
    for name, line in zip(["from.txt", "to.txt"], SILU.splitlines(), strict=True):
        (tmp_path / name).write_text(f"# café\n{line}", encoding="utf-8-sig", newline="\r\n")
    assert main(["--rules", "from.txt", "--rules", "to.txt", "in.onnx", "out.onnx", "-v"]) == 0
    assert "silu" in capsys.readouterr().out
    assert describe(onnx.load("out.onnx")) == "Silu(x)"
    for path, cause in [("absent.txt", "cannot read absent.txt"), ("in.onnx", "in.onnx")]:
        assert main(["in.onnx", "--rules", path]) == 2
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("loose", "strict"),
    [
        ("y = p.Op<value_float = 2>(x)", "y = p.Op<value_float = 2.0>(x)"),
        ("y = p.Op<value_floats = [1, 2]>(x)", "y = p.Op<value_floats = [1.0, 2.0]>(x)"),
        ("y = p.Op<a = [1, 2.5], b = [0, inf]>(x)", "y = p.Op<a = [1.0, 2.5], b = [0.0, inf]>(x)"),
        ("y = p.Op<a = [], value_floats = []>(x)", "y = p.Op<a: ints = [], value_floats: floats = []>(x)"),
        ("y = p.Op<a = .5, b = -.5, c = +1, d = 1e+2>(x)", "y = p.Op<a = 0.5, b = -0.5, c = 1, d = 100.0>(x)"),
        ("y = p.Op<a = 1>(x)<b = 2>", "y = p.Op<a = 1, b = 2>(x)"),
        ("y = p.Op<a: int64 = 1>(x)", "y = p.Op<a: int = 1>(x)"),
        ("y\xa0= p.Op<>(x)", "y = p.Op(x)"),
        ("y = p.Op<a = @k>(x)", "y = p.Op<a = float[1] {3}>(x)"),
        ("seq = Neg(x) y = p.Op(seq)", '"seq" = Neg(x) y = p.Op("seq")'),
        ('y = p.Op<a = "} +1 # .5 <>">(x) # "}\n', 'y = p.Op<a = "} +1 # .5 <>">(x)'),
    ],
)
def test_looser_forms_mean_what_the_strict_ones_do(model, loose, strict):
    first, second = SILU.splitlines()[0], '<opset_import: ["p" : 1]> silu_to %s (x) => (y) { %s }'
    text = first + second % ("<unused: ints, k = float[1] {3}>", loose)
    functions = map(onnx.parser.parse_function, [first, second % ("", strict)])
    ours, theirs = (fastsim.simplify(model, rules=rules).to_proto() for rules in (text, functions))
    assert ours == theirs
    assert ours.graph.node[-1].op_type == "Op"


def test_types_and_overloads_that_onnx_reads_are_read(model):
    assert describe(fastsim.simplify(model, rules=SILU.replace("Silu(x)", "Silu:fast(x)")).to_proto()) == "Silu(x)"
    assert not fastsim.simplify(model, rules=SILU.replace("from (x)", "from (seq(float[N,4]) x)")).report.rules
    listing = build("float[N,4] x", "s = SequenceConstruct(x, x) y = ConcatFromSequence<axis = 0>(s)")
    rules = pair("join", "y = ConcatFromSequence<axis = 0>(x)", "y = Join(x)")
    for kind, fires in [("float", True), ("int64", False)]:
        typed = rules.replace("from (x)", f"from (seq({kind}[]) x)")
        assert ("join" in fastsim.simplify(listing, rules=typed).report.rules) == fires


def test_a_fault_names_its_file_and_line(model, tmp_path):
    for old, new, line in [("(x, , k, h)", "(x k)", 7), ("(x, , k, h)", "(z)", 3), ("[1.5, 2.0]", "[1.5 2.0]", 8)]:
        (tmp_path / "mine.txt").write_text(f"# mine\n{SILU.splitlines()[0]}\n{EVERY_FORM.replace(old, new)}")
        with pytest.raises(fastsim.OptionError, match=rf"mine\.txt, line {line}\b"):
            fastsim.simplify(model, rules=tmp_path / "mine.txt")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Mul(x, s)", "Mul(x, t)", 'line 1, in silu_from: a node reads "t"'),
        ("Mul(x, s)", "Mul(x s)", r"line 1: Expected character \)"),
        ("Silu(x) }", "Silu(x)", "line 2: Expected"),
        ("y = Mul", "s = Mul", 'in silu_from: the value "s" is defined more than once'),
        ("silu_to", "silo_to", "the rule silu is malformed: silu_to is missing"),
        ("silu_to", "silu_from", "the rule silu is malformed: silu_from is given twice"),
        ("silu_to", "silu", "the function silu must be named NAME_from or NAME_to"),
        ("silu_to (x)", "silu_to (x, z)", "the rule silu is malformed: silu_from has 1 inputs, and silu_to has 2"),
        (" (x) =>", " (x, z) =>", "silu_from never reads z"),
        ("Mul(x, s)", "Mul(x, x)", "silu_from has a Sigmoid that leads to no output"),
        ("Mul(x, s)", "Mul(s)", "in silu_from, Mul cannot take 1 inputs at opset 18"),
        ("Sigmoid(x)", "sigmoid(x)", "did you mean Sigmoid"),
        ("Sigmoid(x)", "Elu<alfa = 1.0>(x)", "in silu_from, Elu has no attribute alfa"),
        ("Sigmoid(x)", 'Elu<alpha = "1">(x)', "Elu takes another type for alpha"),
        ("Sigmoid(x)", "Constant<value = float[2] {1}>()", r"float32 of dims \[2\] takes 8"),
        ("Sigmoid(x)", "If<then_branch = g () => (x) {}>(x)", "in silu_from: .*cannot hold a subgraph"),
        ("Silu(x)", "Silu<a = int8 {128}>(x)", "line 2, in silu_to: 128 is out of the range of int8"),
        ("(y) { s", "(y) <float[4] z> { s", "line 1, in silu_from: z is not defined"),
        ("Silu(x)", "Silu<a = @b>(x)", "silu_to uses @b, which has no default"),
        ('"my.plugins"', '"other"', 'in silu_to, Silu needs "my.plugins" in opset_import'),
        (SILU, "# nothing\n", "line 1: Identifier expected"),
        ("Silu(x) }", "Silu(x) }, more", "line 2: Identifier expected"),
        ("from (x)", "from (" + "seq(" * 10**5, "nested more than 32 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_rule_is_named(model, old, new, message):
    with pytest.raises(fastsim.OptionError, match=message):
        fastsim.simplify(model, rules=SILU.replace(old, new))


def test_a_malformed_proto_is_named(model):
    pair = [onnx.parser.parse_function(line) for line in SILU.replace("Mul(x, s)", "Mul(x, t)").splitlines()]
    with pytest.raises(fastsim.OptionError, match="in silu_from"):
        fastsim.simplify(model, rules=pair)


def test_damaged_text_is_read_or_refused(model):
    rng, text, stored, refusals = random.Random(0), SILU.splitlines()[0] + EVERY_FORM, model.SerializeToString(), 0
    for _ in range(600):
        start = rng.randrange(len(text))
        damaged = (
            text[:start] + rng.choice(["", "é", ",", "9" * 20, rng.choice(text)]) + text[start + rng.randrange(4) :]
        )
        try:
            fastsim.simplify(stored, rules=damaged)
        except fastsim.OptionError:
            refusals += 1
    assert 200 < refusals < 600


def pair(name, old, new):
    return f"{name}_from (x) => (y) {{ {old} }} {name}_to (x) => (y) {{ {new} }}"


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (pair("same", "y = Sigmoid(x)", "y = Sigmoid(x)"), "the rule same loops: it applies again"),
        (pair("grow", "y = Sigmoid(x)", "s = Sigmoid(x) y = Sigmoid(s)"), "the rule grow loops"),
        (
            pair("there", "y = Sigmoid(x)", "y = Sin(x)") + pair("back", "y = Sin(x)", "y = Sigmoid(x)"),
            "the rule there loops: it takes turns with back",
        ),
        (
            pair("open", "y = Sigmoid(x)", "y = LogSoftmax(x)")
            + pair("split", "y = LogSoftmax(x)", "s = Softmax(x) y = Log(s)"),
            "the rule split loops: it takes turns with log-softmax",
        ),
    ],
)
def test_a_rule_that_loops_is_named(model, rules, message):
    with pytest.raises(fastsim.OptionError, match=message):
        fastsim.simplify(model, rules=rules)


def test_a_loop_that_writes_much_is_refused_in_little_memory(tmp_path):
    body = " ".join(f"v{at + 1} = Sin(v{at})" for at in range(200))
    (tmp_path / "rules").write_text(pair("grow", "y = Sigmoid(x)", f"v0 = Sigmoid(x) {body} y = Cos(v200)"))
    onnx.save(build("float[4] x", "y = Sigmoid(x)"), tmp_path / "in.onnx")
    process = run_command(tmp_path / "in.onnx", "--rules", tmp_path / "rules", prelude=PEAK_MEMORY)
    assert int(process.stdout.split()[-2]) < 200_000
    assert process.returncode == 2
    assert_one_line(process.stderr, "the rule grow loops", "may write 100016 nodes")


def test_a_pattern_with_countless_ways_to_match_is_refused():
    # Either operand of each Add in the model can go on with the pattern's chain, which never finds its Abs.
    chain = "v0 = Abs(x) " + " ".join(f"v{at + 1} = Add(v{at}, x{at})" for at in range(24)) + " y = Add(v24, x24)"
    inputs = ", ".join(["x", *(f"x{at}" for at in range(25))])
    rules = pair("sum", chain, "y = Neg(x)").replace("(x) =>", f"({inputs}) =>")
    sums = " ".join(f"v{at + 2} = Add(v{at}, v{at + 1})" for at in range(196))
    with pytest.raises(fastsim.OptionError, match=r"the rule sum has too many ways to match.* 2019900 tries"):
        fastsim.simplify(build("float[4] x", f"v0 = Sin(x) v1 = Cos(x) {sums} y = Neg(v197)"), rules=rules)


def test_equal_operands_are_not_tried_both_ways():
    def doubling(count):
        return (
            "v0 = Neg(x) "
            + " ".join(f"v{at + 1} = Add(v{at}, v{at})" for at in range(count))
            + f" y = Add(v{count}, v{count})"
        )

    rules = pair("sum", doubling(24), "y = Neg(x)")
    result = fastsim.simplify(build("float[4] x", doubling(999)), rules=rules)
    assert result.report.after.operators == {"Neg": 1}


def test_a_rule_may_have_the_name_of_a_built_in_one(model):
    named = SILU.replace("silu_", "gelu_")
    assert fastsim.simplify(model, rules=named, exact=True).report.rules == {"gelu": 1}
    assert not fastsim.simplify(model, rules=named, skip="gelu").report.rules
