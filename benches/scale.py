"""How time and memory grow from 100,000 to 1,000,000 nodes: `python -m benches.scale`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benches.measure import FASTSIM, Run, measure, summarize

FORMS = ("chain", "fan", "subgraphs")
COUNTS = (100_000, 1_000_000)
RUNS = 3


def simplify(model: Path) -> Run:
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        return measure([FASTSIM, model, Path(folder, "out.onnx")])


def main() -> None:
    folder = Path("build", "bench")
    folder.mkdir(parents=True, exist_ok=True)
    for form in FORMS:
        models = [folder / f"{form}_{count}.onnx" for count in COUNTS]
        for count, model in zip(COUNTS, models, strict=True):
            if not model.exists():
                subprocess.run([sys.executable, "-m", "benches.shapes", form, str(count), model], check=True)
        rounds = [[simplify(model) for model in models] for _ in range(RUNS)]
        small, large = (summarize(runs) for runs in zip(*rounds, strict=True))
        time = f"{small.seconds:.2f} to {large.seconds:.2f} s ({large.seconds / small.seconds:.1f} times)"
        memory = f"{small.megabytes:.0f} to {large.megabytes:.0f} MB ({large.megabytes / small.megabytes:.1f} times)"
        print(f"{form:10} {time}, {memory} {small.problem or large.problem}", flush=True)


if __name__ == "__main__":
    main()
