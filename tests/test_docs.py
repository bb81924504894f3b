"""The docs' commands and Python blocks run, and their tables leave nothing out."""

import inspect
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import fastsim
from fastsim import compat
from fastsim.cli import arguments, main
from targets.decoders import write_export

ROOT = Path(__file__).parent.parent
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("tutorial", "reference", "migrating", "next-tools", "own-rules", "folders")),
]

# What the tutorial exports, for where there is no PyTorch.
TAGGER = """<ir_version: 10, opset_import: ["": 20]>
g (float[batch,3,height,width] image) => (float[batch,8] scores)
<int64[2] groups = {2, 4}, int64[1] channels = {8}, int64[1] last = {2}> {
    n = Shape<start=0, end=1>(image)
    h = Shape<start=2, end=3>(image)
    w = Shape<start=3, end=4>(image)
    convolved = Conv<pads=[1,1,1,1]>(image, weight)
    normal = BatchNormalization(convolved, scale, bias, mean, variance)
    positive = Relu(normal)
    grouped_shape = Concat<axis=0>(n, groups, h, w)
    grouped = Reshape(positive, grouped_shape)
    shuffled = Transpose<perm=[0,2,1,3,4]>(grouped)
    area = Mul(h, w)
    flat_shape = Concat<axis=0>(n, channels, area)
    flat = Reshape(shuffled, flat_shape)
    total = ReduceSum<keepdims=0>(flat, last)
    divisor = Cast<to=1>(area)
    scores = Div(total, divisor)
}"""


def export(path):
    model = onnx.parser.parse_model(TAGGER)
    random = np.random.default_rng(0)
    for name, shape in {"weight": (8, 3, 3, 3), "scale": 8, "bias": 8, "mean": 8, "variance": 8}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32), name))
    onnx.save(model, path)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def examples(page):
    """Each Python block, and each `fastsim` line of a shell block, in order."""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE):
        if language == "python" and not re.search("import (torch|onnxruntime_genai)", block):
            yield "python", block
        elif language in ("sh", "bash", "console"):
            lines = block.replace("\\\n", " ")
            yield from (("sh", line) for line in re.findall(r"^(?:\$ )?fastsim (.*)", lines, re.MULTILINE))


def run_command(line):
    words = shlex.split(line, comments=True)
    if words[0].endswith(".onnx") and not Path(words[0]).exists():
        export(words[0])
    if "onnxruntime-genai" in words and not Path(words[0]).exists():
        write_export(Path(words[0]))
    stated = re.search(r"# exit status (\d+)", line)
    try:
        status = main(words)
    except SystemExit as stop:
        status = stop.code
    assert status == (int(stated[1]) if stated else 0), line


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export("model.onnx")
    Path("export").mkdir()
    export("export/encoder_model.onnx")
    # A page may put something in its place.
    monkeypatch.setitem(sys.modules, "onnxslim", None)
    found, variables = list(examples(page)), {}
    assert found
    for language, text in found:
        if language == "python":
            exec(compile(text, page, "exec"), variables)
        else:
            run_command(text)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+:|#)([^)#]+)", read(page))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def unmentioned(names, page):
    quoted = {word for span in re.findall(r"`([^`\n]+)`", read(page)) for word in re.findall(r"[\w-]+", span)}
    return set(names) - quoted


def test_the_reference_has_every_flag_keyword_and_name():
    flags = re.findall(r"--[a-z][a-z-]+", arguments.parser().format_help())
    keywords = inspect.signature(fastsim.simplify).parameters
    assert not unmentioned([*flags, *keywords, *fastsim.__all__], "docs/reference.md")


def test_the_reference_has_every_key_of_the_report(tmp_path):
    export(tmp_path / "model.onnx")
    report = fastsim.simplify(tmp_path / "model.onnx", check=True, explain="Shape").report.to_dict()
    check = report["check"]
    keys = [*report, *report["after"], *report["explanations"]["Shape"][0], *check, *check["differences"][0]]
    assert not unmentioned(keys, "docs/reference.md")


@pytest.mark.parametrize("function", [compat.simplify, compat.slim])
def test_the_page_on_migrating_has_every_argument(function):
    assert unmentioned(inspect.signature(function).parameters, "docs/migrating.md") <= {"model", "others"}
