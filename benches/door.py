"""Time one call from Python, and write its seconds to FOLDER/seconds: `python door.py DOOR MODEL FOLDER KEYWORDS`."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def prepared(door: str, model: str, folder: Path, keywords: dict[str, Any]) -> Callable[[], object]:
    """Imports and loads what a caller would have already."""
    if door == "path":
        import fastsim

        return lambda: fastsim.simplify(model, folder / "out.onnx", **keywords)
    import onnx

    loaded = onnx.load(model)
    if door == "onnxsim":
        import onnxsim

        return lambda: onnxsim.simplify(loaded, **keywords)
    import fastsim.compat

    if door == "proto":
        return lambda: fastsim.simplify(loaded, **keywords).to_proto()
    stand_in: Callable[..., object] = fastsim.compat.slim if "dtype" in keywords else fastsim.compat.simplify
    return lambda: stand_in(loaded, **keywords)


def main() -> None:
    door, model, folder, keywords = sys.argv[1:]
    call = prepared(door, model, Path(folder), json.loads(keywords))
    start = time.perf_counter()
    result = call()
    Path(folder, "seconds").write_text(str(time.perf_counter() - start))
    del result  # Freeing it is not part of the call.


if __name__ == "__main__":
    main()
