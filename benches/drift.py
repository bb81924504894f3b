"""Drift against size: `python -m benches.drift [FOLDER ...] [--text FILE] [--plot CHART.svg]`.

A folder holds a trained decoder as `model.onnx`, and its `tokenizer.json`. Without one, a decoder with seeded weights
reads random tokens, which shows a change in fastsim but says little about real use.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benches import rivals
from benches.conversions import WORK
from benches.results import feed, megabytes, open_session

TOKENS = 1024
# Sizes to ask for, as multiples of what `--quantize int4` gives. It is also run with no size.
SIZES = (0.76, 0.87, None, 1.2)
WAYS = {"no data": (), "--calibrate": ("--calibrate",)}


class Point(NamedTuple):
    megabytes: float
    kl: float
    top_token: float


def read_tokens(model: Path, text: Path) -> Any:
    if not (settings := model.with_name("tokenizer.json")).exists():
        return np.random.default_rng(0).integers(1000, size=TOKENS)
    from tokenizers import Tokenizer

    return np.array(Tokenizer.from_file(str(settings)).encode(text.read_text(encoding="utf-8")).ids[:TOKENS])


def predictions(model: Path, tokens: Any) -> Any:
    session = open_session(model)
    logits = session.run(["logits"], feed(session, len(tokens), 0) | {"input_ids": tokens[None]})[0][0]
    logits -= logits.max(1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def measure(model: Path, tokens: Any, expected: Any, *arguments: str) -> Point | None:
    """None for a size that cannot be reached."""
    with tempfile.TemporaryDirectory() as folder:
        command, result = rivals.fastsim(model, *WORK["int4"], *arguments, "-q"), Path(folder, "out.onnx")
        if subprocess.run(command(Path(folder)), check="--max-size" not in arguments).returncode:
            return None
        actual = predictions(result, tokens)
        kl = (np.exp(expected) * (expected - actual)).sum(1).mean()
        return Point(megabytes(result), float(kl), float((expected.argmax(1) == actual.argmax(1)).mean()))


def curves_of(model: Path, text: Path) -> dict[str, list[Point]]:
    tokens = read_tokens(model, text)
    expected = predictions(model, tokens)
    usual = measure(model, tokens, expected)
    assert usual
    curves: dict[str, list[Point]] = {}
    print(f"\n{rivals.name_of(model)}\n  {'':34}{'MB':>8}{'KL':>10}{'Top token':>12}")
    for way, arguments in WAYS.items():
        for share in SIZES:
            limit = ("--max-size", f"{share * usual.megabytes:.0f}MB") if share else ()
            if point := measure(model, tokens, expected, *arguments, *limit) if arguments or limit else usual:
                curves.setdefault(f"{rivals.name_of(model)}, {way}", []).append(point)
                print(f"  {' '.join([way, *limit]):34}{point[0]:8.1f}{point[1]:10.4f}{point[2]:12.0%}", flush=True)
    return curves


def plot(curves: dict[str, list[Point]], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fastsim", "font.size": 9})
    figure, panel = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for name, points in curves.items():
        panel.plot([it.megabytes for it in points], [it.kl for it in points], marker="o", label=name)
    panel.set(xlabel="MB", ylabel="KL divergence", ylim=0)
    panel.grid(color="#e5e5e5")
    panel.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--text", type=Path, default=Path(__file__).parent.parent / "docs" / "architecture.md")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    models = [folder / "model.onnx" for folder in options.folders] or [rivals.decoder("small")]
    curves = {name: points for model in models for name, points in curves_of(model, options.text).items()}
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
