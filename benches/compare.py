"""fastsim beside its peers and `cp`: `python -m benches.compare [MODEL.onnx ...]`.

Whole processes, file to file, interleaved. Without models, it generates decoders of its own.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benches import peers, rivals
from benches.measure import FASTSIM, OUT_OF_TIME, Run, measure, summarize

GENERATED = ("tiny", "small", "medium")
REUSING = "fastsim --reuse-weights"
TOOLS = ("fastsim", "cp", REUSING, *peers.PEERS)

# By tool: the fields of `Figures`, and `nodes`.
Row = dict[str, dict[str, Any]]


def count_nodes(model: Path) -> int | None:
    """In all scopes, without Constant nodes, which some tools write as initializers."""
    report = subprocess.run([FASTSIM, model, "--json", "-"], capture_output=True, check=False)
    if report.returncode:
        return None
    before = json.loads(report.stdout)["before"]
    return int(before["nodes"] - before["operators"].get("Constant", 0))


def run_once(
    tool: str, model: Path, data: list[Path], options: argparse.Namespace, counts: dict[str, int | None]
) -> Run:
    # Beside the model: on the same disk, and where reused weights can be reached.
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        output = Path(f"{folder}.onnx") if tool == REUSING else Path(folder, "out.onnx")
        commands: dict[str, list[str | Path]] = {
            "fastsim": [FASTSIM, model, output],
            REUSING: [FASTSIM, model, output, "--reuse-weights"],
            "cp": ["cp", *(data or [model]), folder],
        }
        if tool in commands:
            run = measure(commands[tool])
        else:
            run = measure([options.peer_python, peers.__file__, tool, model, output], options.timeout)
        if tool not in counts:
            counts[tool] = None if run.problem or tool == "cp" else count_nodes(output)
        output.unlink(missing_ok=True)
        return run


def compare(model: Path, options: argparse.Namespace) -> Row:
    data = rivals.data_files(model)
    runs: dict[str, list[Run]] = {tool: [] for tool in options.tools if data or tool != REUSING}
    counts: dict[str, int | None] = {}
    for turn in range(options.runs):
        # Untimed, so that the first tool does not pay for filling the page cache, nor for the free memory that a
        # virtual machine has given back to its host.
        run_once("cp", model, data, options, {})
        for tool in sorted(runs, key=lambda tool: tool != ("fastsim", "cp")[turn % 2]):
            earlier = runs[tool]
            is_settled = any(run.problem for run in earlier) or sum(run.seconds for run in earlier) > options.patience
            if tool not in peers.PEERS or not is_settled:
                earlier.append(run_once(tool, model, data, options, counts))
    return {tool: {**summarize(done)._asdict(), "nodes": counts[tool]} for tool, done in runs.items()}


def fastest_peer(row: Row) -> float | None:
    """A peer that ran out of time counts as if it had finished then, so a ratio against it is a lower bound."""
    finished = [row[tool] for tool in peers.PEERS if tool in row and row[tool]["problem"] in ("", OUT_OF_TIME)]
    return min((figures["seconds"] for figures in finished), default=None)


def show(name: str, row: Row) -> None:
    print(f"\n{name}\n  {'':24}{'seconds':>9}{'range':>19}{'CPU s':>9}{'peak MB':>9}{'nodes':>8}{'runs':>6}")
    for tool, it in row.items():
        ratios = [it["problem"]] if it["problem"] else []
        if tool.startswith("fastsim") and (peer := fastest_peer(row)):
            ratios.append(f"{peer / it['seconds']:.1f} times faster than the fastest peer")
        if tool == "fastsim" and "cp" in row:
            ratios.append(f"{it['seconds'] / row['cp']['seconds']:.2f} times cp")
        spread = f"{it['fastest']:.3f} to {it['slowest']:.3f}"
        figures = f"{it['seconds']:9.3f}{spread:>19}{it['cpu_seconds']:9.2f}{it['megabytes']:9.0f}"
        print(f"  {tool:24}{figures}{it['nodes'] or '':>8}{it['runs']:6}  {'; '.join(ratios)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--patience", type=float, default=60, help="a peer is not rerun after this many seconds on a model"
    )
    parser.add_argument("--timeout", type=float, default=900, help="a peer is stopped after this many seconds")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--peer-python", default=sys.executable, help="the interpreter that has the peers")
    parser.add_argument("--json", type=Path, help="write all figures here, for benches.chart")
    options = parser.parse_args()
    models = options.models or [rivals.decoder(size) for size in GENERATED]
    rows = {}
    for name, model in zip(map(rivals.name_of, models), models, strict=True):
        rows[name] = compare(model, options)
        show(name, rows[name])
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    if gains := [
        peer / row["fastsim"]["seconds"] for row in rows.values() if "fastsim" in row and (peer := fastest_peer(row))
    ]:
        mean, least = statistics.geometric_mean(gains), min(gains)
        print(f"\nAgainst the fastest peer: {mean:.1f} times in the geometric mean, {least:.1f} at least.")


if __name__ == "__main__":
    main()
