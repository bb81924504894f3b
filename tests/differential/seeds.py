"""Write random graphs for a fuzzer to start from: `python -m differential.seeds FOLDER COUNT`."""

import sys
from pathlib import Path

from .generate import generate

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(int(sys.argv[2])):
        (folder / f"{seed}.onnx").write_bytes(generate(seed).model.SerializeToString())
