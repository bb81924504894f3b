"""Draw what `benches.compare --json` wrote: `python -m benches.chart CHART.svg FIGURES.json ...`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

MARKS = {
    "fastsim": ("o", "#d1495b"),
    "onnxsim": ("s", "#00798c"),
    "onnxslim": ("D", "#edae49"),
    "onnxscript": ("^", "#30638e"),
    "cp": ("|", "#555555"),
}


def main() -> None:
    rows = {name: row for path in sys.argv[2:] for name, row in json.loads(Path(path).read_text()).items()}
    names = sorted(rows, key=lambda name: rows[name]["fastsim"]["seconds"], reverse=True)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fastsim", "font.size": 9})
    figure, panels = plt.subplots(1, 2, sharey=True, figsize=(9, 1.2 + 0.24 * len(names)), layout="constrained")
    for panel, key, title in zip(panels, ("seconds", "megabytes"), ("Seconds", "Peak memory, MB"), strict=True):
        for tool, (marker, color) in MARKS.items():
            runs = [(rows[name].get(tool), place) for place, name in enumerate(names)]
            points = [(run[key], place) for run, place in runs if run and not run["problem"]]
            if points and (tool, key) != ("cp", "megabytes"):
                panel.scatter(*zip(*points, strict=True), marker=marker, color=color, s=24, label=tool, zorder=2)
        panel.set(xscale="log", title=title, yticks=range(len(names)), yticklabels=names)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.grid(color="#e5e5e5")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(MARKS), frameon=False)
    figure.savefig(sys.argv[1], metadata={"Date": None})


if __name__ == "__main__":
    main()
