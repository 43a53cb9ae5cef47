"""Draw docs/images/intersection.png: the three approximations against the second radius.

python -m benchmarks.intersection_picture
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pyomo_dro as dro
from benchmarks.common import ball_model, certified
from benchmarks.two_balls import LABEL_COST, intersection_model, synthetic_pair

RADIUS = 0.15


def main():
    centers = [dro.Sample(*arrays) for arrays in synthetic_pair(20, 40, 10)]
    distance = dro.wasserstein_distance(*centers, dro.Metric(2, LABEL_COST))
    second_radii = distance - RADIUS + 2 * RADIUS * np.linspace(0, 1, 9) ** 2
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    alone = certified(ball_model(centers[0], RADIUS, label_cost=LABEL_COST))
    axes.axhline(alone, color="0.6", linewidth=5, alpha=0.5, label="first ball alone")
    for label, style, options in (
        ("static", "s--", {"approximation": "static"}),
        ("affine", "^-", {"approximation": "affine"}),
        ("affine, 3 segments", "v:", {"approximation": "affine", "segments": 3}),
        ("exact", "o-", {}),
    ):
        found = [certified(intersection_model(centers, [RADIUS, radius], **options)) for radius in second_radii]
        axes.plot(second_radii, found, style, markersize=4, label=label)
    axes.set(xlabel="second radius: from touching balls to nested ones", ylabel="least worst-case log loss")
    axes.legend(loc="lower right")
    figure.savefig(Path(__file__).parents[1] / "docs/images/intersection.png", dpi=110)


if __name__ == "__main__":
    main()
