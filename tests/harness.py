"""Rule tests as data, and the checks that every one of them gets.

A case gives a graph's inputs and nodes in the syntax of `onnx.parser`, with two shorthands:

- The outputs are the values named `y`, `y2`, `y3` and so on.
- An argument may be a constant: `2`, `0.5`, `[0,-1]`, `int32[2]{0,1}`, or `float[4,3]` for a random weight.
  `half[2]{0.5,3}` is a float16 constant.

The expected graph is written as `describe` writes it, or as its operators in order.

A near miss says why the rule declines: `because` is part of the rule's objection to a node that is left. Where a rule
has none, since the nodes are simply another pattern, the case gives the expected graph instead.

Dims of one name are equal here, as under `distinct_dims=False`, and each case is held to the contract without that too.
`asks=True` asks for the case's own opset, which some rules wait for.

The original must run at every size. If it cannot, `runs_if` says where it does: `runs_if=lambda N, M: N == M`.
"""

import inspect
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import fastsim

SIZES = (0, 1, 2, 5)
SPECIAL_FLOATS = (np.nan, np.inf, -np.inf, -0.0, 0.0, 1.0)
ROUNDING = {rule.name for rule in fastsim.rules() if rule.rounds} - {"convert-opset"}
"""Converting rounds only where it writes an operator out, and `exact` leaves it on."""

ADDS_NODES = {"expand-residual", "provider-operators", "write-out"}

ARGUMENTS = re.compile(r"(?<=[\w>])(?<!optional)(?<!seq)\([^()]*\)")
LITERAL = re.compile(r"\w+(\[[\d,]*\])?\{[^}]*\}|\w*\[[^\]]*\]|(?<![\w.])-?\d[\d.e-]*")


@dataclass
class Case:
    rule: str
    fires: bool
    title: str
    inputs: str
    nodes: str
    expected: str | None = None
    because: str | None = None
    runs_if: Callable[..., bool] | None = None
    opset: int = 17
    functions: str = ""
    options: dict = field(default_factory=dict)

    def __str__(self):
        return f"{self.rule} {'fires' if self.fires else 'declines'}: {self.title}"


class Family:
    """The cases of one file. Keywords that are no field of `Case` go to `simplify`."""

    def __init__(self):
        self.cases = []

    def fires(self, rule, title, inputs, nodes, expected, **keywords):
        self._add(rule, True, title, inputs, nodes, expected, **keywords)

    def declines(self, rule, title, inputs, nodes, expected=None, **keywords):
        self._add(rule, False, title, inputs, nodes, expected, **keywords)

    def _add(self, *fields, because=None, runs_if=None, opset=17, functions="", asks=False, **options):
        options = {"distinct_dims": False} | ({"opset": opset} if asks else {}) | options
        self.cases.append(Case(*fields, because, runs_if, opset, functions, options))


def check(case):
    model = build(case.inputs, case.nodes, case.opset, case.functions)
    outcome, result = _held_to_contract(model, True, case.runs_if, case.options)
    report = outcome.report
    assert (case.rule in report.rules) == case.fires, f"{dict(report.rules)} gave {describe(result)}"
    assert not report.warnings
    if case.expected is not None:
        assert case.expected in (describe(result), operators(result)), f"the result is {describe(result)}"
    if not case.fires:
        _check_reason(case, outcome._model.objections(case.rule), result)
    names = [dim.dim_param for value in model.graph.input for dim in value.type.tensor_type.shape.dim if dim.dim_param]
    if len(set(names)) < len(names):
        # Bringing dims together takes nodes, which a whole model has to spare.
        model.graph.node.extend(helper.make_node("Shape", [model.graph.input[0].name], [f"spare{n}"]) for n in range(9))
        _, distinct = simplify(model, runs_if=case.runs_if, **case.options | {"distinct_dims": True})
        assert "opset" not in case.options or (case.rule in distinct.rules) == case.fires
    if case.fires and case.rule in ROUNDING:
        _, report = simplify(model, runs_if=case.runs_if, **case.options, exact=True)
        assert not ROUNDING & set(report.rules)


def _check_reason(case, objections, result):
    if case.because is not None:
        assert any(case.because in objection for objection in objections), f"the rule objects: {objections}"
        return
    assert case.expected is not None, f"say `because` ({objections}) or expect the graph: {operators(result)}"


def simplify(model, *, runs=True, runs_if=None, **options):
    """The result and the report, once the result has been held to the contract."""
    outcome, result = _held_to_contract(model, runs, runs_if, options)
    return result, outcome.report


def _held_to_contract(model, runs, runs_if, options):
    outcome = fastsim.simplify(model, **options)
    result, report = outcome.to_proto(), outcome.report
    onnx.checker.check_model(result, full_check=True)
    assert [value.name for value in result.graph.output] == [value.name for value in model.graph.output]
    is_converted = options.get("opset") not in (None, model.opset_import[0].version)
    may_grow = bool(ADDS_NODES & set(report.rules))
    if not model.functions and not is_converted and not may_grow:
        assert report.after.nodes <= report.before.nodes
    if "max_growth" not in options and not may_grow:
        assert stored_size(result) <= stored_size(model) * 1.02 + 16384, "the file grew"
    if runs:
        sizes = SIZES[1:] if options.get("nonempty_dims") else SIZES
        assert_agree(model, result, sizes, rounds=bool(ROUNDING & set(report.rules)), runs_if=runs_if)
    again = fastsim.simplify(result, **options)
    is_same = again.to_proto().SerializeToString() == result.SerializeToString()
    assert is_same, f"a second run changed it: {dict(again.report.rules)}"
    return outcome, result


def stored_size(model):
    return model.ByteSize() - sum(value.ByteSize() for value in model.graph.value_info)


def parse(inputs, nodes, opset=17, functions=""):
    """A model whose outputs have no types yet."""
    constants, rng = [], np.random.default_rng(0)

    def lift(literal):
        constants.append(_tensor(literal[0], rng))
        constants[-1].name = f"const{len(constants)}"
        return constants[-1].name

    nodes = ARGUMENTS.sub(lambda arguments: LITERAL.sub(lift, arguments[0]), nodes)
    imports = f'"": {opset}' + (', "local": 1' if functions or "local." in nodes else "")
    header = f"<ir_version: 10, opset_import: [{imports}]>"
    model = onnx.parser.parse_model(f"{header} main ({inputs}) => () {{ {nodes} }} {functions}")
    model.graph.initializer.extend(constants)
    names = sorted(name for node in model.graph.node for name in node.output if re.fullmatch(r"y\d*", name))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


def build(inputs, nodes, opset=17, functions=""):
    """A valid model, whose outputs are declared with the types and ranks that running it shows."""
    model = parse(inputs, nodes, opset, functions)
    _, arrays = next(_runs(model, SIZES[::-1], with_specials=False, runs_if=lambda: False))
    for output, array in zip(model.graph.output, arrays, strict=True):
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * array.ndim))
    onnx.checker.check_model(model, full_check=True)
    return model


def _tensor(literal, rng):
    if literal.startswith("half"):  # The parser takes float16 only as bits.
        return numpy_helper.from_array(numpy_helper.to_array(_tensor(f"float{literal[4:]}", rng)).astype(np.float16))
    if "{" in literal:
        constant = onnx.parser.parse_node(f"c = Constant<value = {literal.replace('{', ' {')}>()")
        return constant.attribute[0].t
    if weight := re.fullmatch(r"(\w+)\[(.*)\]", literal):
        dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(weight[1].upper()))
        return numpy_helper.from_array(rng.uniform(0.5, 1.5, [int(dim) for dim in weight[2].split(",")]).astype(dtype))
    numbers = [number for number in literal.strip("[]").split(",") if number]
    array = np.array([*map(float, numbers)], np.float32) if "." in literal else np.array([*map(int, numbers)], np.int64)
    return numpy_helper.from_array(array if literal.startswith("[") else array.reshape(()))


def operators(model):
    return " ".join(node.op_type for node in model.graph.node)


def describe(model):
    """Each output as one expression, such as `Transpose<perm=[1,0]>(Add(x, [1.0,2.0]))`. Weights show their shape."""
    known = {"": "_"} | {tensor.name: _describe_tensor(tensor) for tensor in model.graph.initializer}
    known |= {value.name: value.name for value in model.graph.input}
    for node in model.graph.node:
        settings = ",".join(sorted(f"{it.name}={_describe_attribute(it)}" for it in node.attribute))
        call = f"{node.op_type}{settings and f'<{settings}>'}({', '.join(known[name] for name in node.input)})"
        known |= {name: f"{call}.{slot}" if slot else call for slot, name in enumerate(node.output) if name}
    return "; ".join(known[output.name] for output in model.graph.output)


def _describe_tensor(tensor):
    array = numpy_helper.to_array(tensor)
    if array.ndim > 1 or array.size > 8:
        return f"{onnx.TensorProto.DataType.Name(tensor.data_type).lower()}{list(array.shape)}".replace(" ", "")
    return str(array.tolist()).replace(" ", "")


def _describe_attribute(attribute):
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        return f"{{{' '.join(node.op_type for node in value.node)}}}"
    if isinstance(value, onnx.TensorProto):
        return _describe_tensor(value)
    if isinstance(value, float):
        return f"{value:.4g}"
    return value.decode() if isinstance(value, bytes) else str(value).replace(" ", "")


def assert_agree(original, result, sizes=SIZES, *, rounds=False, runs_if=None):
    runner = session(result)
    # onnxruntime's Where loses the sign of a zero.
    keeps_signs = all(node.op_type != "Where" for node in original.graph.node)
    for feeds, wanted in _runs(original, sizes, with_specials=not rounds, runs_if=runs_if):
        where = f"with inputs of shapes { {name: array.shape for name, array in feeds.items()} }"
        for old, new in zip(wanted, runner.run(None, feeds), strict=True):
            assert (new.dtype, new.shape) == (old.dtype, old.shape), where
            if rounds and old.dtype.kind == "f":
                tolerance = 1e-2 if old.dtype == np.float16 else 1e-4
                np.testing.assert_allclose(new, old, rtol=tolerance, atol=tolerance, err_msg=where)
                continue
            np.testing.assert_array_equal(new, old, err_msg=where)
            if keeps_signs and old.dtype.kind == "f":
                assert (np.signbit(new) == np.signbit(old))[old == 0].all(), f"a zero changed its sign {where}"


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _runs(model, sizes, with_specials, runs_if):
    """The feeds and outputs of each trial that the model runs: one at least, and all that `runs_if` does not excuse."""
    runner, rng, failures = session(model), np.random.default_rng(1), []
    inputs = {value.name: value.type.tensor_type for value in model.graph.input}
    names = sorted({dim.dim_param for tensor in inputs.values() for dim in tensor.shape.dim} - {""})
    trials = list(itertools.product(itertools.product(sizes, repeat=len(names)), (False, True)))
    for choice, is_second in trials:
        bound = dict(zip(names, choice, strict=True))
        feeds = {name: _array(tensor, bound, is_second, with_specials, rng) for name, tensor in inputs.items()}
        try:
            outputs = runner.run(None, feeds)
        except Exception as failure:  # The errors of onnxruntime have no base of their own.
            if _must_run(runs_if, bound):
                raise AssertionError(f"the original does not run at {bound}") from failure
            failures.append(failure)
        else:
            yield feeds, outputs
    assert len(failures) < len(trials), f"the original never runs: {failures[-1]}"


def _must_run(runs_if, sizes):
    return runs_if is None or runs_if(*(sizes[name] for name in inspect.signature(runs_if).parameters))


def _array(tensor, sizes, is_second, with_specials, rng):
    """The second trial at each size flips scalar conditions, and mixes in special floats if those are wanted."""
    shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5 if shape else np.array(is_second)
    if dtype.kind in "iu":
        return np.asarray(rng.integers(1, 5, shape), dtype)
    values = rng.normal(0, 3, shape)
    if is_second and with_specials:
        values = np.where(rng.random(shape) < 0.5, rng.choice(SPECIAL_FLOATS, shape), values)
    return np.asarray(values, dtype)
