"""Writes the core's table of operators' inputs and attributes: `python tests/own_rules/signatures.py`."""

from pathlib import Path

import numpy as np
import onnx

PATH = Path(__file__).parents[2] / "rust/core/src/own_rules/signatures.txt"


def literal(value):
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, bytes):
        return f'"{value.decode()}"'
    return str(np.float32(value) if isinstance(value, float) else value)


def parameter(name, attribute):
    default = attribute.default_value
    return f"{name} = {literal(onnx.helper.get_attribute_value(default))}" if default.type else name


def rows():
    """The operator, the opset, the least and most inputs, and the attributes, wherever one of them changes."""
    last = None
    schemas = (schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain)
    for schema in sorted(schemas, key=lambda schema: (schema.name, schema.since_version)):
        attributes = ", ".join(parameter(*pair) for pair in sorted(schema.attributes.items()))
        form = f"{schema.min_input} {schema.max_input}{attributes and f' <{attributes}>'}"
        if (schema.name, form) != last:
            yield f"{schema.name} {schema.since_version} {form}"
        last = schema.name, form


if __name__ == "__main__":
    PATH.write_text("".join(f"{row}\n" for row in rows()))
