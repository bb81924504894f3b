"""Without onnxruntime, `onnx.reference` folds only what these tests show it to compute as onnxruntime does."""

from contextlib import suppress
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fastsim
from fastsim.errors import Refusal
from fastsim.runtime import host, reference, sessions

SPECIAL = [0, -0.5, 0.5, 1.5, 2.5, -1, 11, -30, 100, np.inf, -np.inf, np.nan]


def ints(*values):
    return np.int64(values)


def calls(op, opset, dtype):
    """The operands and attributes of each node to compare."""
    random = np.random.default_rng(0)

    def data(*shape):
        values = random.uniform(-9, 9, shape)
        return np.asarray(values > 0 if dtype.kind == "b" else abs(values) if dtype.kind == "u" else values, dtype)

    x = data(2, 3, 4)
    odd = np.array(SPECIAL, dtype) if dtype.kind == "f" else data(12)
    match op:
        case "MatMul":
            return [([a, b], {}) for a, b in [(x, data(4, 5)), (x, data(4)), (data(3), x), (x, data(5, 1, 4, 2))]]
        case "Gemm":
            scaled = {"alpha": 0.5, "beta": -2.0, "transA": 1, "transB": 1}
            plain = [([x[0], data(4, 3), *bias], {}) for bias in ([data(3)], [data(3, 1)], [])[: 2 + (opset >= 11)]]
            return [*plain, ([x[0], data(2, 3), data(4, 2)], scaled)]
        case "Softmax":
            return [([x], attributes) for attributes in ({}, {"axis": 0}, {"axis": -2})]
        case _ if op.startswith("Reduce"):
            is_operand = opset >= (13 if op == "ReduceSum" else 18)
            found = [([x], {}), ([x], {"keepdims": 0}), ([odd[:-1]], {})]
            for axes in ([1], [0, 2], [-1]):
                found.append(([x, ints(*axes)], {}) if is_operand else ([x], {"axes": axes, "keepdims": 0}))
            return found
        case "Where":
            return [([data(3, 1) > 0, x, data(4)], {}), ([odd > 0, odd, data()], {})]
        case "Range":
            steps = [(1, 9, 2), (5, -4, -3), (3, 3, 1), *([(0.5, 4.1, 0.3)] if dtype.kind == "f" else [])]
            return [([np.array(number, dtype) for number in numbers], {}) for numbers in steps]
        case "Clip":
            low, high = np.array(-2, dtype), np.array(3, dtype)
            return [(operands, {}) for operands in ([x, low, high], [x, low], [x, None, high], [x, high, low], [x])]
        case "CumSum":
            modes = [{"exclusive": a, "reverse": b} for a in (0, 1) for b in (0, 1)]
            return [([x, np.array(axis)], mode) for axis in (1, -1) for mode in modes]
        case "Trilu":
            return [([x, *k], {"upper": upper}) for upper in (0, 1) for k in ([], [np.array(1)], [np.array(-1)])]
        case "Erf":  # onnxruntime 1.23 makes 1 of NaN
            return [([x], {}), ([odd[:-1]], {})]
        case "Cast":
            targets = reference.AGREEING["Cast"][1]
            return [([abs(x) if to == TensorProto.UINT8 else x], {"to": to}) for to in targets]
        case "Reshape":
            found = [([x, ints(0, -1)], {}), ([x, ints(4, 6)], {})]
            return [*found, ([x, ints(8, 3)], {"allowzero": 1})] if opset >= 14 else found
        case "Transpose":
            return [([x], {}), ([x], {"perm": [1, 2, 0]})]
        case "Concat":
            return [([x, data(2, 1, 4)], {"axis": axis}) for axis in (1, -2)]
        case "Gather":
            return [([x, at], {"axis": axis}) for at in (np.array(1), np.int32([[0, -1]])) for axis in (0, -2)]
        case "Tile":
            return [([x, ints(2, 1, 3)], {})]
        case "Expand":
            return [([data(3, 1), shape], {}) for shape in (ints(2, 1, 4), ints(1), ints(3, 0))]
        case "Slice":
            bounds = [([1], [2**62]), ([0, -2], [9, -1], [2, 1]), ([-1], [-(2**62)], [-1], [-2]), ([9], [0], [1], [-1])]
            return [([x, *map(np.int64, operands)], {}) for operands in bounds]
        case "Squeeze":
            return [([data(1, 3, 1), *axes], {}) for axes in ([], [ints(0)], [ints(-1, 0)], [ints(0, 2)])]
        case "Unsqueeze":
            return [([x, axes], {}) for axes in (ints(0), ints(4, 1), ints(-1, -3), ints(1, 3))]
        case "ConstantOfShape":
            fill = {"value": numpy_helper.from_array(ints(7))}
            return [([shape], value) for shape in (ints(2, 3), ints(0)) for value in ({}, fill)]
        case "Min" | "Max":
            return [([x], {}), ([x, data(4), data(3, 1)], {}), ([odd[:-1], data()], {})]
        case _ if onnx.defs.get_schema(op, opset).min_input == 2:
            return [([x, data(3, 1)], {}), ([x, x], {}), ([data(), x], {}), ([odd, odd[:, None]], {})]
        case _:
            return [([x], {}), ([odd], {}), ([data()], {})]


def model_of(op, opset, operands, attributes):
    names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    tensors = [numpy_helper.from_array(operand, name) for operand, name in zip(operands, names, strict=True) if name]
    graph = helper.make_graph([helper.make_node(op, names, ["y"], **attributes)], "g", [], [], tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])
    model.graph.output.extend(onnx.shape_inference.infer_shapes(model).graph.value_info)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def versions(op):
    """The first opset of each version of `op` that is trusted, with the types that ONNX allows it."""
    oldest, types = reference.AGREEING[op]
    for opset in range(oldest, min(reference.NEWEST_OPSET, onnx.defs.onnx_opset_version()) + 1):
        schema = onnx.defs.get_schema(op, opset)
        if opset in (oldest, schema.since_version):
            allowed = schema.inputs[-1 if op == "Where" else 0].types
            yield from (
                (opset, code) for code in types if f"tensor({TensorProto.DataType.Name(code).lower()})" in allowed
            )


@cache
def newest_in_onnxruntime():
    for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
        with suppress(Exception):
            sessions.evaluate(model_of("Neg", opset, [np.float32([1])], {}).SerializeToString())
            return opset
    raise AssertionError("onnxruntime runs nothing")


@pytest.mark.parametrize("op", reference.AGREEING)
def test_the_reference_agrees_with_onnxruntime(op):
    newest, compared = newest_in_onnxruntime(), 0
    for opset, code in versions(op):
        # An old onnxruntime lacks the newest opsets of the onnx of its time.
        for operands, attributes in calls(op, opset, helper.tensor_dtype_to_np_dtype(code)) if opset <= newest else []:
            model = model_of(op, opset, operands, attributes)
            dtype = helper.tensor_dtype_to_np_dtype(model.graph.output[0].type.tensor_type.elem_type)
            case = (
                f"{op}-{opset} {attributes} of {[it if it is None else (it.dtype.name, it.shape) for it in operands]}"
            )
            ((dims, expected),) = sessions.evaluate(model.SerializeToString())
            ((actual_dims, actual),) = reference.evaluate(model.SerializeToString())
            assert actual_dims == dims, case
            expected, actual = (np.frombuffer(it, dtype).astype(np.float64) for it in (expected, actual))
            step = 4 * np.finfo(dtype).eps if dtype.kind == "f" else 0
            scale = np.median(abs(expected[np.isfinite(expected)])) if np.isfinite(expected).any() else 0
            np.testing.assert_allclose(actual, expected, rtol=step, atol=step * scale, err_msg=case)
            compared += 1
    assert compared


@pytest.mark.parametrize(
    ("op", "opset", "dtype", "attributes"),
    [
        ("Softmax", 12, np.float32, {}),
        ("Erf", 13, np.float64, {}),
        ("ReduceMax", 18, np.float32, {"noop_with_empty_axes": 1}),
        ("Hardmax", 13, np.float32, {}),
        ("Cast", 19, np.float32, {"to": TensorProto.FLOAT8E4M3FN}),
    ],
)
def test_another_operator_version_or_type_is_refused(op, opset, dtype, attributes):
    with pytest.raises(Refusal, match="takes onnxruntime"):
        reference.evaluate(model_of(op, opset, [np.ones((2, 3, 4), dtype)], attributes).SerializeToString())


@pytest.mark.parametrize("call", ["Softmax<axis=1>(e)", "BatchNormalization(e, s, s, s, s)"])
def test_what_is_refused_stays_with_a_note_and_the_rest_is_folded(call, monkeypatch):
    model = onnx.parser.parse_model(f"""<ir_version: 7, opset_import: ["": 11]>
        g (float[1,2,2] x) => (float[1,2,2] y) <float[1,2,2] w = {{1, 2, 3, 5}}, float[2] s = {{1, 2}}> {{
            l = Log(w) e = Sin(l) k = {call} y = Mul(x, k) }}""")
    with monkeypatch.context() as patch:
        patch.setattr(host, "has_runtime", lambda: False)
        result = fastsim.simplify(model)
    op = model.graph.node[2].op_type
    assert result.report.after.operators == {op: 1, "Mul": 1}
    assert any("[cpu]" in note for note in result.report.notes)
    assert any(op in warning and "takes onnxruntime" in warning for warning in result.report.warnings)
    feed = {"x": np.ones((1, 2, 2), np.float32)}
    old, new = (sessions.open_session(it.SerializeToString()).run(None, feed) for it in (model, result.to_proto()))
    np.testing.assert_allclose(new, old, rtol=1e-5)
