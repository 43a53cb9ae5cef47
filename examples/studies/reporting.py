"""The command line and the tables that the studies share."""

import argparse
from pathlib import Path

import numpy as np


def command_line(description, seeds=None):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--short", action="store_true", help="a few seconds, to see that it runs")
    parser.add_argument("--output", type=Path, default=Path(), help="folder for plots")
    if seeds:
        parser.add_argument("--seeds", type=int, nargs="+", default=range(seeds), help=f"default: 0 to {seeds - 1}")
    return parser


def mean_and_error(values, digits):
    """Format the mean over seeds with its standard error."""
    error = f" ± {np.std(values, ddof=1) / len(values) ** 0.5:.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{error}"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")


def save(figure, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)
    print(f"wrote {path}")
