"""Writes the core's list of operator signatures from ONNX's schemas: `python tests/opset/signatures.py`."""

import re
from pathlib import Path

import onnx

PATH = Path(__file__).parents[2] / "rust/core/src/ops/schema/signatures.txt"
HEADER = """\
# Written by tests/opset/signatures.py. One version of one operator to a line:
#   name opset; inputs; outputs; type variables; attributes with their defaults
# ? is optional and * variadic. A variable lists the codes of its element types, as a tensor / in a sequence /
# in an optional tensor / in an optional sequence.
"""
CONTAINERS = ("tensor({})", "seq(tensor({}))", "optional(tensor({}))", "optional(seq(tensor({})))")
MARKS = {"Single": "", "Optional": "?", "Variadic": "*"}


def schemas():
    standard = [schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain]
    return sorted(standard, key=lambda schema: (schema.name, schema.since_version))


def line(schema):
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    variables = {}

    def port(formal):
        name = re.sub(r"tensor\((\w+)\)", r"\1", formal.type_str)
        variables[name] = "/".join(_codes(kind, allowed.get(name, [formal.type_str])) for kind in CONTAINERS)
        return name + MARKS[formal.option.name]

    parts = [[*map(port, schema.inputs)], [*map(port, schema.outputs)]]
    parts.append([f"{name}={codes.rstrip('/')}" for name, codes in variables.items()])
    parts.append([_attribute(attribute) for _, attribute in sorted(schema.attributes.items())])
    return "; ".join([f"{schema.name} {schema.since_version}", *map(" ".join, parts)]).rstrip()


def _codes(container, allowed):
    codes = {code for name, code in onnx.TensorProto.DataType.items() if container.format(name.lower()) in allowed}
    runs = zip(
        sorted(n for n in codes if n - 1 not in codes), sorted(n for n in codes if n + 1 not in codes), strict=True
    )
    return ",".join(f"{first}-{last}" if first < last else f"{first}" for first, last in runs)


def _attribute(attribute):
    default = attribute.default_value
    texts = {default.INT: default.i, default.FLOAT: f"{default.f:.8e}", default.STRING: default.s.decode()}
    return f"{attribute.name}={texts[default.type]}" if default.type in texts else attribute.name


if __name__ == "__main__":
    PATH.write_text(HEADER + "".join(f"{line(schema)}\n" for schema in schemas()))
