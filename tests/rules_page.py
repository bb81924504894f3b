"""`docs/rules.md`, from the table of rules: `make docs`."""

from pathlib import Path

from fastsim import _core

PATH = Path(__file__).parent.parent / "docs" / "rules.md"
INTRODUCTION = """\
# Rules

<!-- Generated from the tables in rust/core/src by `make docs`. -->

`--skip RULE...` turns rules off by name, and `--list-rules` prints this table. A rule that *rounds* gives the same
result in real arithmetic only; `--exact` turns all of those off, but for `convert-opset`. A *lossy* rule runs only for
[narrower weights](narrowing.md). All rules also apply inside If, Loop and Scan.

With `--exact`, unless [another opset](opsets.md#lowering) takes writing an operator out, unoptimised onnxruntime on the
CPU agrees bit for bit, apart from four habits of its own:

- It computes float16 in float32, and where it rounds depends on the neighbouring nodes. So does which of 0.0 and -0.0
  a float16 Min or Max picks.
- The last bits of Log, Sin and the like depend on an element's place in its tensor.
- Where turns -0.0 into 0.0.
- The last bits of a MatMul change once its weight is a constant, unless `session.disable_prepacking` is set.

| Rule | Result | What it does |
|---|---|---|
"""


def page():
    def row(rule):
        escaped = rule.description.replace("*", "\\*")
        return f"| `{rule.name}` | {rule.accuracy} | {escaped} |\n"

    return INTRODUCTION + "".join(map(row, _core.rules()))


if __name__ == "__main__":
    PATH.write_text(page())
