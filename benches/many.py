"""A folder of many models, and a model with a pattern for each layer: `python -m benches.many`."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from benches import rivals
from benches.measure import FASTSIM

MODELS = 500
LAYERS = 20_000


def folders(runs: int) -> None:
    source = rivals.generated(rivals.FOLDER / f"folder_{MODELS}", "benches.layers", "folder", MODELS)
    with tempfile.TemporaryDirectory(dir=source.parent) as scratch:
        own, earlier = shutil.copytree(source, Path(scratch, "own")), Path(scratch, "earlier")
        subprocess.run([FASTSIM, source, earlier, "--quiet"], check=True)
        commands: dict[str, rivals.Command] = {
            "into a new folder": lambda folder: [FASTSIM, source, folder],
            "over earlier results": lambda _: [FASTSIM, source, earlier],
            "in place": lambda _: [FASTSIM, own, own],
        }
        rivals.show(f"{MODELS} models with data files", rivals.race(commands, runs, source))


def patterns(runs: int) -> None:
    model = rivals.generated(rivals.FOLDER / f"layers_{LAYERS}.onnx", "benches.layers", "model", LAYERS)
    commands = {
        f"{count:,} patterns": rivals.fastsim(
            model, "--dtype", "float16", "--keep-layers", *(f"*/layer.{index}/*" for index in range(count))
        )
        for count in (10, LAYERS // 2)
    }
    rivals.show(f"--keep-layers on {LAYERS:,} layers", rivals.race(commands, runs, model))


if __name__ == "__main__":
    options = rivals.parser(__doc__).parse_args()
    folders(options.runs)
    patterns(options.runs)
