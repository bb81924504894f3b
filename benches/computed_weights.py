"""Generate a layer whose weight is computed from others: `python -m benches.computed_weights NAME PATH`."""

import sys
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

WIDTH, RANK, GROUPS = 8192, 16, 4

# The nodes, and the constants beside `stored`. A tuple is the shape of a random one.
RECIPES: dict[str, tuple[str, dict[str, Any]]] = {
    "merged_adapter": (
        "update = MatMul(up, down) scaled = Mul(update, alpha) weight = Add(stored, scaled)",
        {"up": (WIDTH, RANK), "down": (RANK, WIDTH), "alpha": ()},
    ),
    "normalized_rows": (
        "norms = ReduceL2(stored, last) unit = Div(stored, norms) weight = Mul(unit, gains)",
        {"last": [1], "gains": (WIDTH, 1)},
    ),
    "cropped_and_padded": (
        "cropped = Slice(stored, start, end, last) weight = Pad(cropped, pads)",
        {"start": [0], "end": [WIDTH - 8], "last": [1], "pads": [0, 0, 0, 8]},
    ),
    "scaled_by_group": (
        "groups = Reshape(stored, split) scaled = Mul(groups, gains) weight = Reshape(scaled, joined)",
        {"split": [GROUPS, -1, WIDTH], "gains": (WIDTH // GROUPS, 1), "joined": [WIDTH, WIDTH]},
    ),
    "reordered_columns": (
        "weight = Gather<axis=1>(stored, order)",
        {"order": np.random.default_rng(0).permutation(WIDTH)},
    ),
}


def main() -> None:
    name, path = sys.argv[1:]
    (nodes, constants), random = RECIPES[name], np.random.default_rng(0)
    ports = f"(float[n,{WIDTH}] x) => (float[n,{WIDTH}] y)"
    text = f'<ir_version: 8, opset_import: ["": 18]> {name} {ports} {{ {nodes} y = MatMul(x, weight) }}'
    model = onnx.parser.parse_model(text)
    for label, given in {"stored": (WIDTH, WIDTH), **constants}.items():
        array = random.standard_normal(given, np.float32) if isinstance(given, tuple) else given
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), label))
    onnx.save(model, path, save_as_external_data=True, location="model.onnx.data")


if __name__ == "__main__":
    main()
