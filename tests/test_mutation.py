"""Damaged models are refused or simplified: no panic, no hang, no outsized allocation."""

import os
import random
import subprocess
import sys
from collections import Counter

import onnx

import fastsim
from differential.generate import generate
from fastsim.errors import Refusal
from fastsim.runtime.host import Host
from files.models import PEAK_MEMORY, peak_megabytes

GRAPHS, MUTANTS = 150, 100
# Varints for 2**31 - 1, 2**62 and -1, which land in lengths, dims and attributes.
EXTREMES = [b"\xff\xff\xff\xff\x07", b"\x80" * 8 + b"\x40", b"\xff" * 9 + b"\x01"]


def mutated(model, rng):
    data = bytearray(model)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(data))
        match rng.randrange(8):
            case 0:
                del data[at + 1 : at + rng.choice([2, 9, len(data)])]
            case 1:
                extreme = rng.choice(EXTREMES)
                data[at : at + len(extreme)] = extreme
            case 2 | 3:
                data[at] ^= 1 << rng.randrange(8)
            case _:
                data[at] = (data[at] + rng.choice([-2, -1, 1, 2])) % 256
    return bytes(data)


def refuse(*_):
    raise Refusal("not under test")


def try_mutants():
    # A damaged model can crash onnxruntime and onnx, which are not under test here.
    Host.evaluate = Host.infer_types = refuse
    rng, outcomes = random.Random(0), Counter()
    for seed in range(GRAPHS):
        model = generate(seed).model.SerializeToString()
        for _ in range(MUTANTS):
            # A panic arrives as a plain FastsimError, and fails the test.
            try:
                outcomes["changed" if fastsim.simplify(mutated(model, rng)).report.rules else "unchanged"] += 1
            except fastsim.ModelError:
                outcomes["refused"] += 1
    assert min(outcomes["changed"], outcomes["refused"]) > GRAPHS * MUTANTS // 10


def test_damaged_models_are_refused_or_simplified():
    """In a process of its own, whose peak memory no earlier test has raised."""
    line = [sys.executable, "-c", f"{PEAK_MEMORY}\nimport test_mutation; test_mutation.try_mutants()"]
    process = subprocess.run(line, cwd=os.path.dirname(__file__), capture_output=True, text=True, timeout=300)
    assert peak_megabytes(process) < 400


def test_the_only_opset_import_stays_although_nothing_needs_it():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["com.microsoft": 1]>
        g (float[2] x) => (float[2] y) { y = Neg(x) }""")
    result = fastsim.simplify(model)
    assert result.to_proto().opset_import == model.opset_import
    assert "no standard opset" in result.report.warnings[0]


def test_nothing_is_fused_into_a_gemm_whose_weight_is_a_vector():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        g (float[3,2] x) => (float[3] y) <float[2] w = {1, 2}, float k = {3}> { g = Gemm(x, w) y = Mul(g, k) }""")
    assert fastsim.simplify(model).report.after.operators == {"Gemm": 1, "Mul": 1}


def test_a_slice_with_indices_of_an_unknown_type_takes_no_permutation():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        g (float[2,3] x, int64[1] i) => (float[?,?] y) { t = Transpose(x) s = Slice(t, i, i) y = Transpose(s) }""")
    model.graph.input[1].type.tensor_type.elem_type = 99
    assert fastsim.simplify(model).report.after.operators == {"Slice": 1, "Transpose": 2}
