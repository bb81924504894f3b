"""The HTML page, and the table in a notebook."""

import html
import itertools
import json
import os
import pickle
import random
import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest

import fastsim
from fastsim.cli import main
from fastsim.page.layout import Box, arrange
from harness import build

BROWSER = next(filter(None, map(shutil.which, ["chromium-headless-shell", "chromium", "google-chrome"])), None)
MARKUP = "\"'></title></style></svg><script>document.title='ran'</script><img src=x onerror=document.title='ran'>&amp;"
TAGS = """article b body code details div figcaption figure g h1 h2 h3 head header html i li main meta p path pre rect
section small span style summary svg table tbody td text th thead title tr ul"""
# The page allows no script, so this one looks at it through a frame.
INSPECTOR = """<!doctype html><iframe src="page.html" width="1000" height="800"></iframe><pre></pre><script>
onload = () => {
  const view = frames[0], page = view.document, all = selector => [...page.querySelectorAll(selector)];
  const colour = (selector, property) => view.getComputedStyle(page.querySelector(selector))[property];
  const width = (element, selector) => element.querySelector(selector).getBoundingClientRect().width;
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.textContent,
    tags: all("*").map(element => element.localName),
    attributes: all("*").flatMap(element => element.getAttributeNames()),
    loaded: view.performance.getEntriesByType("resource").length,
    colours: [[colour("body", "color"), colour("body", "backgroundColor")],
              [colour(".aside", "color"), colour(".rule", "backgroundColor")],
              [colour(".after .node text", "fill"), colour(".after .node rect", "fill")]],
    spill: all("g").map(box => box.getBBox().width - box.querySelector("rect").getBBox().width),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    bars: width(page, ".tile .bar.after") / width(page, ".tile .bar.before"),
  });
};
</script>"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = (
        "i = Identity(x) p = MatMul(i, float[64,64]) s = Add(p, float[64]) n = Neg(s) t = Shape(x) y = Reshape(n, t)"
    )
    model = build("float[N,64] x", f"{nodes} y2 = Shape(x)")
    onnx.save(model, "model.onnx")
    return model


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def page():
    return Path("page.html").read_text(encoding="utf-8")


def section(title):
    return text_of(page().split(f"<h2>{title}</h2>")[1].split("</section>")[0])


def with_markup(model):
    for node in model.graph.node:
        node.name = MARKUP
        for names in (node.input, node.output):
            names[:] = [MARKUP + name for name in names]
    for named in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        named.name = MARKUP + named.name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = MARKUP
    model.graph.node.append(onnx.helper.make_node(MARKUP, [MARKUP + "y"], [], domain="odd", **{MARKUP: MARKUP}))
    model.opset_import.add(domain="odd", version=1)
    return model


def luminance(colour):
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    return sum(share * part**2.2 for share, part in zip((0.2126, 0.7152, 0.0722), channels, strict=True))


@pytest.mark.skipif(not BROWSER and "FASTSIM_NEEDS_BROWSER" not in os.environ, reason="no Chromium is installed")
@pytest.mark.parametrize("is_dark", [False, True])
def test_in_a_browser(model, is_dark):
    onnx.save(with_markup(model), "<b>&.onnx")
    report = fastsim.simplify("<b>&.onnx", html="page.html", check=True).report
    Path("inspector.html").write_text(INSPECTOR)
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --allow-file-access-from-files"
    line = [BROWSER, *flags.split(), "--user-data-dir=profile", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    line += [f"--blink-settings=preferredColorScheme={int(not is_dark)}", Path("inspector.html").resolve().as_uri()]
    dom = subprocess.run(line, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(html.unescape(dom.split("<pre>")[1].split("</pre>")[0]))

    assert seen["title"] == "<b>&.onnx: what fastsim changed"
    assert f"odd.{MARKUP}" in seen["text"]
    assert set(seen["tags"]) <= set(TAGS.split())
    assert not [name for name in seen["attributes"] if name.startswith(("on", "src", "href"))]
    assert seen["loaded"] == 0
    for ink, ground in ([*map(luminance, pair)] for pair in seen["colours"]):
        assert (ink > ground) == is_dark
        assert (max(ink, ground) + 0.05) / (min(ink, ground) + 0.05) > 4.5
    assert max(seen["spill"]) < 0.5
    assert seen["overflow"] == 0
    assert seen["bars"] == pytest.approx(report.after.nodes / report.before.nodes, abs=0.01)


def test_each_rule_is_drawn_and_each_node_explained():
    report = fastsim.simplify("model.onnx", html=Path("page.html"), check=True).report
    cards = {text_of(card).split()[0]: card for card in re.findall("<article.*?</article>", page(), re.DOTALL)}
    assert cards.keys() == report.rules.keys()
    before, after = (
        re.findall(r'class="node".*?<text[^>]*>(\w+)', side) for side in cards["matmul-add"].split("</figure>")[:2]
    )
    assert (before, after) == (["MatMul", "Add"], ["Gemm"])
    assert text_of(cards["matmul-add"]).startswith("matmul-add rounds 1 time")
    assert "i is now x" in text_of(cards["identity"])
    assert "It depends on dim N of input x" in section("What stays, and why")
    assert all(f"1 {operator}" in section("What stays, and why") for operator in report.after.operators)
    assert "Identity 1 0" in section("Operators")
    assert "y2 0 yes" in section("The check")


def test_the_drift_is_shown():
    drift = fastsim.simplify("model.onnx", html="page.html", dtype="float16", check=True).report.check.drifts[0]
    assert f"y {100 * drift.relative:.3g}% {drift.largest:.3g}" in section("The check")
    assert "convert-floats lossy" in section("Rewrites")


def test_a_rejected_result_gets_its_page():
    rules = "r_from (x) => (y) { y = Neg(x) } r_to (x) => (y) { y = Abs(x) }"
    with pytest.raises(fastsim.CheckError) as caught:
        fastsim.simplify("model.onnx", "out.onnx", html="page.html", check=True, rules=rules)
    text = text_of(page())
    assert all(part in text for part in ["Check Failed", "The rule r causes it", "r yours 1 time"])
    assert not Path("out.onnx").exists()
    assert pickle.loads(pickle.dumps(caught.value)).report == caught.value.report


def test_a_folder_has_one_page(model):
    os.mkdir("export")
    for name in "ab":
        onnx.save(model, f"export/{name}.onnx")
    assert main(["export", "out", "--html", "page.html", "--check"]) == 0
    assert re.search(r"a.onnx 7 3 .* b.onnx 7 3 .* Total 14 6", section("Models"))
    assert "matmul-add rounds 2 times" in section("Rewrites")
    assert "2 Gemm" in section("What stays, and why")
    assert "b.onnx : passed" in section("The check")
    assert "Total 14 6" in text_of(fastsim.simplify("export")._repr_html_())


@pytest.mark.parametrize("path", ["model.onnx", "out.onnx", "absent/page.html", "notes.txt", ".", ""])
def test_the_page_harms_nothing(path, capsys):
    Path("notes.txt").write_text("mine")
    assert main(["model.onnx", "out.onnx", "--html", path]) == 2
    assert "--html" in capsys.readouterr().err
    assert sorted(os.listdir()) == ["model.onnx", "notes.txt"]


def test_a_notebook_shows_the_table(model):
    shown = fastsim.simplify(with_markup(model))._repr_html_()
    assert f"odd.{MARKUP} 1 1" in text_of(shown)
    assert "Identity 1 0 -1" in text_of(shown)
    assert set(re.findall(r"<(\w+)", shown)) <= set(TAGS.split())


def test_the_most_verbose_output_has_each_rewrites_nodes(capsys):
    assert main(["model.onnx", "-vvv"]) == 0
    lines = [line.partition("] ")[2] for line in capsys.readouterr().err.splitlines()]
    start = lines.index('matmul-add: the Add that computes "s"')
    assert lines[start + 1 : start + 4] == [
        "  - p = MatMul (x, const1)",
        "  - s = Add (p, const2)",
        "  + s = Gemm (x, const1, const2)",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_boxes_never_overlap_and_arrows_point_down(seed):
    rng, boxes = random.Random(seed), []
    for _ in range(30):
        sources = rng.choices(boxes, k=rng.randrange(4)) if boxes else []
        boxes.append(Box(rng.uniform(30, 150), rng.uniform(20, 60), sources))
    width, height = arrange(boxes)
    for box in boxes:
        assert box.width / 2 <= box.x <= width - box.width / 2
        assert 0 <= box.top <= height - box.height
        assert all(source.top + source.height < box.top for source in box.sources)
    for a, b in itertools.combinations(boxes, 2):
        is_beside = abs(a.x - b.x) > (a.width + b.width) / 2
        assert is_beside or a.top + a.height < b.top or b.top + b.height < a.top
