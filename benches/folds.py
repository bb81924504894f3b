"""Folds with a result of 256 MB, beside `cp` of their data: `python -m benches.folds [MODEL.onnx ...]`."""

from pathlib import Path

from benches import rivals

NAMES = ("merged_adapter", "normalized_rows", "cropped_and_padded", "scaled_by_group", "reordered_columns")


def main() -> None:
    parser = rivals.parser(__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    options = parser.parse_args()
    own = (rivals.generated(rivals.FOLDER / name / "model.onnx", "benches.computed_weights", name) for name in NAMES)
    for model in options.models or own:
        commands = {"cp": rivals.cp(model), "fastsim": rivals.fastsim(model)}
        rivals.show(rivals.name_of(model), rivals.race(commands, options.runs, model))


if __name__ == "__main__":
    main()
