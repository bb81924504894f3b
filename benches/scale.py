"""Large graphs beside a tenth of their size, and the chain beside ONNX's inference: `python -m benches.scale`."""

import sys
from pathlib import Path

from benches import rivals

FORMS = ("chain", "fan", "subgraphs")
NODES = 1_000_000
INFER = "import sys, onnx; onnx.shape_inference.infer_shapes_path(*sys.argv[1:])"


def graph(form: str, nodes: int) -> Path:
    return rivals.generated(rivals.FOLDER / f"{form}_{nodes}.onnx", "benches.shapes", form, nodes)


def inference(model: Path) -> rivals.Command:
    return lambda folder: [sys.executable, "-c", INFER, model, folder / "out.onnx"]


def main() -> None:
    parser = rivals.parser(__doc__)
    parser.set_defaults(runs=3)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    options = parser.parse_args()
    for form in options.forms:
        small, large = graph(form, NODES // 10), graph(form, NODES)
        commands = {"fastsim": rivals.fastsim(large), "fastsim on a tenth": rivals.fastsim(small)}
        rival = {"infer_shapes_path": inference(large)} if form == "chain" else {}
        figures = rivals.race(commands | rival, options.runs, large)
        rivals.show(f"{form} of {NODES:,} nodes", dict(reversed(figures.items())))


if __name__ == "__main__":
    main()
