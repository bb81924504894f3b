"""Writes the list of what each release of onnxruntime added to its CPU provider.

Install each release with `pip install --no-deps --target FOLDER onnxruntime==1.X.0`, and those before 1.19 with
`numpy==1.26.4` beside them. Then run `python tests/opset/kernels.py FOLDER...`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from onnx import TensorProto

LIST = Path(__file__).parents[2] / "rust/core/src/targets/onnxruntime/kernels.txt"
HEADER = """\
# What each release of onnxruntime after 1.{} added to its CPU provider, up to 1.{}. tests/opset/kernels.py writes this.
# A line has the release, the operator, the opset from which on it holds, and perhaps a condition: the node has this
# attribute, has an input at this slot, or has one of this type there.
"""
# Runs in each release. An operator that ONNX defines has its inputs and attributes from the start.
QUERY = """
import json, onnxruntime
from onnxruntime.capi._pybind_state import get_all_opkernel_def, get_all_operator_schema

schemas, facts = {}, []
for it in get_all_operator_schema():
    schemas.setdefault((it.domain, it.name), []).append(it)
for kernel in get_all_opkernel_def():
    first, last = kernel.version_range
    for it in schemas.get((kernel.domain, kernel.op_name), []) if kernel.provider == "CPUExecutionProvider" else []:
        if it.since_version == first or first < it.since_version <= last < 1000:
            variables = [port.typeStr for port in it.inputs]
            types = kernel.type_constraints.get("T", []) if "T" in variables else []
            conditions = ["", *(f"{variables.index('T')}={name[7:-1]}" for name in types if name[:6] == "tensor")]
            if it.domain == "com.microsoft":
                conditions += [*it.attributes, *map(str, range(len(variables)))]
            facts += [(it.domain, it.name, it.since_version, condition) for condition in conditions]
print(json.dumps([int(onnxruntime.__version__.split(".")[1]), facts]))
"""


def facts_of(folder: str) -> tuple[int, set[tuple[str, str, int, str]]]:
    printed = subprocess.check_output([sys.executable, "-c", QUERY], env=os.environ | {"PYTHONPATH": folder})
    release, facts = json.loads(printed)
    return release, set(map(tuple, facts))


def main() -> None:
    releases = dict(sorted(map(facts_of, sys.argv[1:])))
    first = {fact: release for release, facts in reversed(releases.items()) for fact in facts}
    # The first release that has any operator of an opset, or of a later one.
    opened = {(domain, since): 99 for domain, _, since, _ in first}
    for (domain, _, since, _), release in first.items():
        opened |= {key: min(old, release) for key, old in opened.items() if key[0] == domain and key[1] <= since}
    lines, said = [], {}
    for (domain, name, since, condition), release in sorted(first.items()):
        bare = first[domain, name, since, ""] if condition else 0
        implied = max(opened[domain, since], bare, said.get((domain, name, condition), 0))
        slot, _, dtype = condition.partition("=")
        # Where float16 has no kernel, it is widened.
        if release > implied and dtype != "float16" and domain in ("", "ai.onnx.ml", "com.microsoft"):
            said[domain, name, condition] = release
            stated = f"{slot}={TensorProto.DataType.Value(dtype.upper())}" if dtype else condition
            lines.append((release, f"{release} {domain}{'.' * bool(domain)}{name} {since} {stated}".rstrip()))
    LIST.write_text(HEADER.format(min(releases), max(releases)) + "".join(f"{line}\n" for _, line in sorted(lines)))


if __name__ == "__main__":
    main()
