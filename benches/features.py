"""Every feature through the command, `fastsim.simplify` and `fastsim.compat`: `python -m benches.features`.

With models, only the plain run: beside onnxsim on a `ModelProto`, and with memory as a multiple of the model's size.
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from benches import door, rivals
from benches.measure import Figures
from fastsim.options import OPTIONS

DOORS = {
    "command": "The command",
    "path": "`simplify`, files",
    "proto": "`simplify`, `ModelProto`",
    "compat": "`compat`",
}
SILU = """
<domain: "rules", opset_import: ["" : 18]> silu_from (x) => (y) { s = Sigmoid(x)  y = Mul(x, s) }
<domain: "rules", opset_import: ["my.plugins" : 1]> silu_to (x) => (y) { y = my.plugins.Silu(x) }
"""


class Feature(NamedTuple):
    keywords: dict[str, Any]
    compat: dict[str, Any] | None = None
    """What asks a stand-in for the same, if anything does."""


def features(folder: Path) -> dict[str, Feature]:
    """For the decoders of `benches.decoder`."""
    (rules := folder / "silu.txt").write_text(SILU)
    int4 = {"quantize": "int4", "target": "onnxruntime"}
    return {
        "Plain": Feature({}, {}),
        "Pinned": Feature({"input_shapes": {"input_ids": "1,8"}}, {"overwrite_input_shapes": {"input_ids": [1, 8]}}),
        "Cut at an output": Feature({"outputs": ["present.1.key"]}),
        "Opset 23": Feature({"opset": 23}, {"target_opset_version": 23}),
        "Opset 13": Feature({"opset": 13}, {"target_opset_version": 13}),
        "For onnxruntime": Feature({"target": "onnxruntime"}),
        "For OpenVINO": Feature({"target": "openvino"}),
        "Without Softmax": Feature({"without": ["Softmax"]}),
        "Own rules": Feature({"rules": str(rules)}),
        "Explained": Feature({"explain": ["Reshape", "Transpose"]}),
        "With the page": Feature({"html": str(folder / "page.html")}),
        "Checked": Feature({"check": True}, {"check_n": 1}),
        "float16": Feature({"dtype": "float16"}, {"dtype": "fp16"}),
        "int8": Feature(int4 | {"quantize": "int8"}),
        "int4": Feature(int4),
        "int4, calibrated": Feature(int4 | {"calibrate": True}),
    }


def flags(keywords: dict[str, Any]) -> list[str]:
    def words(value: Any) -> list[str]:
        if isinstance(value, dict):
            return [f"{key}:{shape}" for key, shape in value.items()]
        return [] if value is True else value if isinstance(value, list) else [str(value)]

    return [word for name, value in keywords.items() for word in (OPTIONS[name].as_flag(name, []), *words(value))]


def through(name: str, model: Path, keywords: dict[str, Any], python: str = sys.executable) -> rivals.Command:
    if name == "command":
        return rivals.fastsim(model, *flags(keywords))
    return lambda folder: [python, door.__file__, name, model, folder, json.dumps(keywords)]


def cell(figures: Figures | None) -> str:
    return "" if figures is None else figures.problem or f"{figures.seconds:.2f} s, {figures.megabytes:,.0f} MB"


def megabytes(model: Path) -> float:
    return sum(file.stat().st_size for file in (model, *rivals.data_files(model))) / 1e6


def show_features(model: Path, runs: int) -> None:
    print(f"\n{rivals.name_of(model)}, {megabytes(model):,.0f} MB\n")
    print(f"| Feature | {' | '.join(DOORS.values())} |\n|---|{'--:|' * len(DOORS)}")
    for title, feature in features(rivals.FOLDER).items():
        asked = {name: feature.compat if name == "compat" else feature.keywords for name in DOORS}
        commands = {name: through(name, model, keywords) for name, keywords in asked.items() if keywords is not None}
        figures = rivals.race(commands, runs, model)
        print(f"| {title} | {' | '.join(cell(figures.get(name)) for name in DOORS)} |", flush=True)


def show_beside_onnxsim(model: Path, runs: int, peer_python: str) -> None:
    commands = {name: through(name, model, {}) for name in ("compat", "proto")}
    figures = rivals.race(commands | {"onnxsim": through("onnxsim", model, {}, peer_python)}, runs, model)
    rivals.show(f"{rivals.name_of(model)} as a ModelProto", figures)
    size = megabytes(model)
    print("  Memory against its size:", ", ".join(f"{name} {it.megabytes / size:.2f}" for name, it in figures.items()))


def main() -> None:
    parser = rivals.parser(__doc__)
    parser.set_defaults(runs=3)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--sizes", nargs="+", default=["tiny", "small"], help="of the generated decoders")
    parser.add_argument("--peer-python", default=sys.executable, help="the interpreter that has onnxsim")
    options = parser.parse_args()
    generated = [] if options.models else list(map(rivals.decoder, options.sizes))
    for model in generated:
        show_features(model, options.runs)
    for model in options.models or generated[-1:]:
        show_beside_onnxsim(model, options.runs, options.peer_python)


if __name__ == "__main__":
    main()
