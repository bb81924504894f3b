"""The size of results, and their speed in onnxruntime: `python -m benches.results [DECODER.onnx ...]`.

One thread, CPU time, onnxruntime's default optimizations, and the median of ratios from interleaved runs.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from benches import rivals
from benches.conversions import WORK

RESULTS = {"plain": (), "for onnxruntime": ("--target", "onnxruntime"), "int8": WORK["int8"], "int4": WORK["int4"]}
# New tokens, cached tokens, and the runs as a multiple of `--runs`.
STEPS = {"prompt": (256, 0, 1), "next token": (1, 32, 8), "after 1,000": (1, 1000, 6)}
DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int32)": np.int32}


def open_session(model: Path) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return ort.InferenceSession(str(model), options, ["CPUExecutionProvider"])


def feed(session: Any, new: int, cached: int) -> dict[str, Any]:
    """Any input but the usual three is taken for a cache, of the shape [batch, heads, past, size]."""
    random = np.random.default_rng(0)
    usual = {
        "input_ids": random.integers(1000, size=(1, new)),
        "attention_mask": np.ones((1, cached + new)),
        "position_ids": cached + np.arange(new).reshape(1, new),
    }
    arrays = {}
    for port in session.get_inputs():
        array = usual[port.name] if port.name in usual else random.random((1, port.shape[1], cached, port.shape[3]))
        arrays[port.name] = array.astype(DTYPES.get(port.type, np.int64))
    return arrays


def cpu_seconds(session: Any, arrays: dict[str, Any]) -> float:
    start = time.process_time()
    session.run(None, arrays)
    return time.process_time() - start


def speedup(original: Any, result: Any, new: int, cached: int, runs: int) -> float:
    arrays = feed(original, new, cached)
    ratios = [cpu_seconds(original, arrays) / cpu_seconds(result, arrays) for _ in range(runs + 1)]
    return statistics.median(ratios[1:])


def megabytes(model: Path) -> float:
    return sum(file.stat().st_size for file in [model, *rivals.data_files(model)]) / 1e6


def main() -> None:
    parser = rivals.parser(__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    options = parser.parse_args()
    for model in options.models or [rivals.decoder("small")]:
        print(f"\n{rivals.name_of(model)}, {megabytes(model):.0f} MB: speed as a multiple of the original's")
        print(f"  {'':20}{'MB':>8}{''.join(f'{step:>14}' for step in STEPS)}")
        original = open_session(model)
        for name, arguments in RESULTS.items():
            with tempfile.TemporaryDirectory(dir=model.parent) as folder:
                subprocess.run(rivals.fastsim(model, *arguments, "-q")(Path(folder)), check=True)
                size, result = megabytes(Path(folder, "out.onnx")), open_session(Path(folder, "out.onnx"))
                gains = [speedup(original, result, new, old, more * options.runs) for new, old, more in STEPS.values()]
            print(f"  {name:20}{size:8.0f}{''.join(f'{gain:14.2f}' for gain in gains)}", flush=True)


if __name__ == "__main__":
    main()
