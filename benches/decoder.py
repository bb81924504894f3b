"""Generate a decoder as exporters write one: `python -m benches.decoder SIZE PATH`.

It has dynamic dims, a key-value cache, arithmetic on shapes in every layer, and a Transpose behind every weight.
"""

import argparse
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

HEAD = 64
# Weights repeat a pool of this many random numbers, because drawing gigabytes of them is slow.
POOL = 1_000_003


class Size(NamedTuple):
    layers: int
    width: int
    vocabulary: int
    is_external: bool


SIZES = {
    "tiny": Size(4, 128, 1000, False),
    "small": Size(12, 512, 16_000, False),
    "medium": Size(24, 1024, 32_000, True),
    "large": Size(24, 2048, 32_000, True),
}


class Decoder:
    def __init__(self, size: Size, data: BinaryIO | None) -> None:
        self.size = size
        self.data = data
        self.random = np.random.default_rng(0)
        self.graph = onnx.GraphProto(name="decoder")

    def node(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        label = f"{op}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op, inputs, [name or f"{label}_out"], label, **attributes))
        return self.graph.node[-1].output[0]

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def weight(self, *dims: int) -> str:
        count = int(np.prod(dims))
        values = np.resize(self.random.standard_normal(min(count, POOL), np.float32) / dims[-1] ** 0.5, count)
        tensor = self.graph.initializer.add(name=f"weight_{len(self.graph.initializer)}", data_type=TensorProto.FLOAT)
        tensor.dims.extend(dims)
        if self.data is None:
            tensor.raw_data = values.tobytes()
        else:
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": Path(self.data.name).name, "offset": self.data.tell(), "length": values.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            self.data.write(values.data)
        return str(tensor.name)

    def linear(self, x: str, inputs: int, outputs: int, name: str = "") -> str:
        return self.node("MatMul", x, self.node("Transpose", self.weight(outputs, inputs), perm=[1, 0]), name=name)

    def reshape(self, x: str, like: str, *tail: int) -> str:
        """`x` with the batch and length of `like`, which are read anew each time."""
        sizes = [self.node("Gather", self.node("Shape", like), self.constant(axis)) for axis in (0, 1)]
        lead = [self.node("Unsqueeze", size, self.constant([0])) for size in sizes]
        return self.node("Reshape", x, self.node("Concat", *lead, *(self.constant([dim]) for dim in tail), axis=0))

    def normalize(self, x: str) -> str:
        x = self.node("Cast", x, to=TensorProto.FLOAT)
        mean = self.node("ReduceMean", self.node("Pow", x, self.constant(2, np.float32)), self.constant([-1]))
        root = self.node("Sqrt", self.node("Add", mean, self.constant(1e-5, np.float32)))
        return self.node("Mul", self.node("Div", x, root), self.weight(self.size.width))

    def attend(self, x: str, layer: int) -> str:
        width = self.size.width
        query, key, value = (
            self.node("Transpose", self.reshape(self.linear(x, width, width), x, -1, HEAD), perm=[0, 2, 1, 3])
            for _ in range(3)
        )
        key, value = self.cache(key, f"{layer}.key"), self.cache(value, f"{layer}.value")
        head = self.node("Slice", self.node("Shape", query), self.constant([-1]), self.constant([2**63 - 1]))
        scale = self.node("Sqrt", self.node("Cast", head, to=TensorProto.FLOAT))
        scores = self.node("Div", self.node("MatMul", query, self.node("Transpose", key, perm=[0, 1, 3, 2])), scale)
        mixed = self.node("Transpose", self.node("MatMul", self.node("Softmax", scores), value), perm=[0, 2, 1, 3])
        return self.linear(self.reshape(mixed, x, -1), width, width)

    def cache(self, new: str, name: str) -> str:
        for ports, prefix, length in ((self.graph.input, "past", "past"), (self.graph.output, "present", "total")):
            shape: list[str | int] = ["batch", self.size.width // HEAD, length, HEAD]
            ports.append(helper.make_tensor_value_info(f"{prefix}.{name}", TensorProto.FLOAT, shape))
        return self.node("Concat", self.node("Identity", f"past.{name}"), new, axis=2, name=f"present.{name}")

    def build(self) -> onnx.ModelProto:
        layers, width, vocabulary, _ = self.size
        self.graph.input.append(helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"]))
        logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "length", vocabulary])
        self.graph.output.append(logits)
        x = self.node("Gather", self.weight(vocabulary, width), "input_ids")
        for layer in range(layers):
            x = self.node("Add", x, self.attend(self.normalize(x), layer))
            hidden = self.linear(self.normalize(x), width, 4 * width)
            hidden = self.node("Mul", hidden, self.node("Sigmoid", hidden))
            x = self.node("Add", x, self.linear(hidden, 4 * width, width))
        self.linear(self.normalize(x), width, vocabulary, name="logits")
        return helper.make_model(self.graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("path", type=Path)
    options = parser.parse_args()
    size = SIZES[options.size]
    options.path.parent.mkdir(parents=True, exist_ok=True)
    if size.is_external:
        with open(f"{options.path}.data", "wb") as data:
            model = Decoder(size, data).build()
    else:
        model = Decoder(size, None).build()
    options.path.write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main()
