"""Copying, converting and quantizing a model, beside `cp`: `python -m benches.conversions [MODEL.onnx ...]`."""

import sys
from pathlib import Path

from benches import peers, rivals

WORK = {
    "plain": (),
    "float16": ("--dtype", "float16"),
    "int8": ("--quantize", "int8", "--target", "onnxruntime"),
    "int4": ("--quantize", "int4", "--target", "onnxruntime"),
}


def command(work: str, model: Path, peer_python: str) -> rivals.Command:
    if work in peers.CONVERTERS:
        return lambda folder: [peer_python, peers.__file__, work, model, folder / "out.onnx"]
    return rivals.cp(model) if work == "cp" else rivals.fastsim(model, *WORK[work])


def main() -> None:
    parser = rivals.parser(__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    choices = ["cp", *WORK, *peers.CONVERTERS]
    parser.add_argument("--work", nargs="+", choices=choices, default=choices, help="each is set against the first")
    parser.add_argument("--peer-python", default=sys.executable, help="the interpreter that has onnxruntime's tools")
    options = parser.parse_args()
    for model in options.models or [rivals.decoder("medium")]:
        commands = {work: command(work, model, options.peer_python) for work in options.work}
        rivals.show(rivals.name_of(model), rivals.race(commands, options.runs, model))


if __name__ == "__main__":
    main()
