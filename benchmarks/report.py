"""Ratios from ``pytest benchmarks --benchmark-json FILE``: ``python -m benchmarks.report FILE [--chart PNG]``."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

ROUTES = {
    "dro": "pyomo_dro",
    "CLARABEL": "CVXPY + Clarabel",
    "ECOS": "CVXPY + ECOS",
    "sklearn": "plain scikit-learn fit",
}


def chart(runs, path):
    fits = [run for run in runs if run["name"].startswith("test_log_loss")]
    shapes = sorted({tuple(run["params"]["shape"]) for run in fits})
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for place, (route, label) in enumerate(ROUTES.items()):
        own = sorted((run for run in fits if run["params"]["route"] == route), key=lambda run: run["params"]["shape"])
        seconds = [run["stats"]["median"] for run in own]
        color = ["tab:blue", "0.35", "0.6", "tab:green"][place]
        bars = axes.bar([k + 0.22 * (place - 1.5) for k in range(len(own))], seconds, 0.2, label=label, color=color)
        capped = [">" * run["extra_info"].get("capped", False) for run in own]
        axes.bar_label(
            bars, [f"{mark}{float(f'{value:.2g}'):g}" for mark, value in zip(capped, seconds, strict=True)], fontsize=8
        )
    axes.set_xticks(range(len(shapes)), [f"{rows:,} x {columns}" for rows, columns in shapes])
    axes.set(yscale="log", ylabel="seconds, end to end", title="Robust logistic regression on one ball")
    axes.margins(y=0.1)
    axes.legend(frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--chart")
    options = parser.parse_args()
    runs = json.loads(options.file.read_text())["benchmarks"]
    for group in dict.fromkeys(run["group"] for run in runs):
        members = [run for run in runs if run["group"] == group]
        print(group)
        for run in members:
            seconds = run["stats"]["median"]
            print(
                f"  {run['name']:<64} {seconds:9.4f} s {seconds / members[0]['stats']['median']:8.2f}x",
                run["extra_info"] or "",
            )
    if options.chart:
        chart(runs, options.chart)


if __name__ == "__main__":
    main()
