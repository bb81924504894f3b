"""Gives models to one importer, in that importer's own environment: `python worker.py IMPORTER MODEL...`.

Beside each model lie `feed.npz` and `wanted.npz`. One line of JSON is printed for each. This file needs only NumPy.
"""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
CPU_SECONDS = 60
TOLERANCE = 2e-3
"""Of an output's largest magnitude."""


def _single(array: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)


def opencv(cv2: Any, feed: Arrays, outputs: list[str]) -> Sequence[Any]:
    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX("model.onnx")
    for name, array in feed.items():
        typed = array if int(cv2.__version__[0]) >= 5 else array.astype(np.float32)
        net.setInput(cv2.Mat(typed, wrap_channels=False) if array.ndim else typed, name)
    return list(net.forward(outputs))


def mnn(library: Any, feed: Arrays, outputs: list[str]) -> Sequence[Any]:
    # Not the command `mnnconvert`, which installs a telemetry client.
    import_module("_tools").mnnconvert(["", "-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn"])
    Path("model.mnn").stat()
    nn, expr = library.nn, library.expr
    runtime = nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": 1},))
    module = nn.load_module_from_file("model.mnn", list(feed), outputs, runtime_manager=runtime)
    kinds = {"f": expr.float}
    given = [expr.const(_single(it), it.shape, expr.NCHW, kinds.get(it.dtype.kind, expr.int)) for it in feed.values()]
    return [np.array(expr.convert(result, expr.NCHW).read()) for result in module.forward(given)]


def tract(library: Any, feed: Arrays, _: list[str]) -> Sequence[Any]:
    plan = library.onnx().load("model.onnx").into_model().into_runnable()
    return [result.to_numpy() for result in plan.run(list(feed.values()))]


def ncnn(library: Any, feed: Arrays, outputs: list[str]) -> Sequence[Any]:
    spec = find_spec("pnnx")  # Importing it would need PyTorch.
    assert spec is not None
    suffixes = [{"b": "bool"}.get(it.dtype.kind, f"{it.dtype.kind}{it.itemsize * 8}") for it in feed.values()]
    shapes = ",".join(f"{list(it.shape)}{suffix}" for it, suffix in zip(feed.values(), suffixes, strict=True))
    converter = Path(str(spec.origin)).parent / "pnnx"
    subprocess.run([converter, "model.onnx", f"inputshape={shapes.replace(' ', '')}", "fp16=0"], check=True)
    net = library.Net()
    for setting in ("use_fp16_storage", "use_fp16_packed", "use_fp16_arithmetic", "use_bf16_storage"):
        setattr(net.opt, setting, False)
    net.opt.num_threads = 1
    if net.load_param("model.ncnn.param") or net.load_model("model.ncnn.bin"):
        raise RuntimeError(Path("log").read_text(errors="replace")[-200:])
    # The example that pnnx writes says which axis of each tensor is the batch.
    example = Path("model_ncnn.py").read_text()

    def batch_axis(name: str) -> int:
        return int(re.findall(rf'"{name}".*?batch_index=(\d+)', example, re.DOTALL)[0])

    extractor = net.create_extractor()
    for index, array in enumerate(feed.values()):
        held = _single(array)
        extractor.input(f"in{index}", library.Mat(held, batch_index=batch_axis(f"in{index}")).clone())
    results = {name: extractor.extract(name)[1] for name in (f"out{index}" for index in range(len(outputs)))}
    return [np.array(result.numpy(batch_index=batch_axis(name))) for name, result in results.items()]


def openvino(library: Any, feed: Arrays, _: list[str]) -> Sequence[Any]:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return list(library.Core().compile_model("model.onnx", "CPU", settings)(feed).values())


def litert(onnx2tf: Any, feed: Arrays, _: list[str]) -> Sequence[Any]:
    onnx2tf.convert(
        "model.onnx", output_folder_path=".", not_use_onnxsim=True, keep_shape_absolutely_input_names=list(feed)
    )
    interpreter = import_module("ai_edge_litert.interpreter").Interpreter("model_float32.tflite", num_threads=1)
    interpreter.allocate_tensors()
    for port, array in zip(interpreter.get_input_details(), feed.values(), strict=True):
        interpreter.set_tensor(port["index"], array.astype(port["dtype"]).reshape(port["shape"]))
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def tvm(frontend: Any, feed: Arrays, outputs: list[str]) -> Sequence[Any]:
    library = import_module("tvm")
    module = frontend.from_onnx(import_module("onnx").load("model.onnx"))
    target = library.target.Target({"kind": "llvm", "opt-level": 0})
    compiled = library.compile(library.relax.transform.DecomposeOpsForInference()(module), target)
    results = library.relax.VirtualMachine(compiled, library.cpu())["main"](*map(library.runtime.tensor, feed.values()))
    return [result.numpy() for result in (results if len(outputs) > 1 else [results])]


IMPORTERS: dict[str, tuple[str, Callable[[Any, Arrays, list[str]], Sequence[Any]]]] = {
    "opencv4": ("cv2", opencv),
    "opencv5": ("cv2", opencv),
    "mnn": ("MNN", mnn),
    "tract": ("tract", tract),
    "ncnn": ("ncnn", ncnn),
    "openvino": ("openvino", openvino),
    "litert": ("onnx2tf.onnx2tf", litert),
    "tvm": ("tvm.relax.frontend.onnx", tvm),
}


def _agrees(wanted: NDArray[Any], found: NDArray[Any]) -> bool:
    """Importers drop axes of size 1, change types, and may put an image's channels last."""
    layouts = [wanted, np.moveaxis(wanted, 1, -1)] if wanted.ndim > 2 else [wanted]
    bound = TOLERANCE * float(np.abs(wanted.astype(float)).max(initial=1e-30))
    flat = found.astype(float).ravel()
    return found.size == wanted.size and any(np.allclose(flat, it.ravel(), rtol=0, atol=bound) for it in layouts)


def _try(name: str, library: Any, model: Path) -> str:
    feed, wanted = (dict(np.load(model.with_name(f"{part}.npz"))) for part in ("feed", "wanted"))
    try:
        shutil.copy(model, "model.onnx")
        found = IMPORTERS[name][1](library, feed, list(wanted))
        return "ok" if all(_agrees(*pair) for pair in zip(wanted.values(), found, strict=True)) else "wrong"
    except (Exception, SystemExit) as error:  # These libraries' errors share no narrower base.
        return f"refused: {' '.join(str(error).split())[:400]}"


def _in_child(name: str, library: Any, model: Path) -> str:
    """Importers crash, and print much."""
    with tempfile.TemporaryDirectory() as folder:
        verdict = Path(folder, "verdict")
        if not (child := os.fork()):
            try:
                os.chdir(folder)
                resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
                log = os.open("log", os.O_WRONLY | os.O_CREAT)
                for stream in (1, 2):
                    os.dup2(log, stream)
                verdict.write_text(_try(name, library, model))
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        return verdict.read_text() if verdict.exists() else "crashed"


if __name__ == "__main__":
    importer, *models = sys.argv[1:]
    imported = import_module(IMPORTERS[importer][0])
    for path in models:
        print(json.dumps({path: _in_child(importer, imported, Path(path).resolve())}), flush=True)
