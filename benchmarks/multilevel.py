"""Gradient error against loss evaluations, for the fixed-level and the multilevel estimator.

    python benchmarks/multilevel.py --output FOLDER

The model is logistic regression with the KL divergence on the 2-norm ball, where quadrature gives the true gradient.
Points are sampled with replacement, as in stochastic gradient descent. The mean of m estimates has squared error
bias^2 + variance / m, so each level's bias and variance are measured, and each estimator gets its best level for
each error. Independent runs at the predicted budgets then check the prediction.
"""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

from pyomo_dro.divergences import KL
from pyomo_dro.stochastic import FixedLevel, Multilevel, ball_quadrature, risk_gradient, uniform_ball

LEVELS = range(10)
ERRORS = (0.3, 0.1, 0.05, 0.03)
STRENGTHS = (0.1, 0.3, 1.0)
TARGET_STRENGTH, TARGET_ERROR, TARGET_SAVING = 0.3, 0.05, 5
CHUNK = 2000


class Problem:
    """The gradient at fixed coefficients of norm 2, with radius 1. Each point is already multiplied by its label."""

    def __init__(self, strength, size=20_000, dimension=5):
        self.rng = np.random.default_rng(0)
        self.divergence = KL(strength)
        self.coef = np.full(dimension, 2 / math.sqrt(dimension))
        self.X = self.rng.normal(0.3, 1, size=(size, dimension))
        nodes, probabilities = ball_quadrature(dimension, 65)
        margins = (self.X @ self.coef)[:, None] + 2 * nodes
        slopes = -expit(-margins) * self.divergence.worst_case(np.logaddexp(0, -margins), probabilities).weights
        self.exact = slopes.sum(axis=1)[:, None] * self.X + np.outer(slopes @ nodes, self.coef / 2)
        self.gradient = self.exact.mean(axis=0)

    def loss(self, points, rows):
        margins = points @ self.coef
        return np.logaddexp(0, -margins), -expit(-margins)[:, None] * points

    def estimates(self, estimator, X):
        """Return one gradient estimate for each row of X."""
        drawn = {}

        def sample_losses(rows):
            points = X[rows] + uniform_ball((len(rows), X.shape[1]), seed=self.rng)
            losses, gradients = self.loss(points, rows)
            drawn.update(rows=rows, gradients=gradients)
            return losses

        weights = estimator.estimate(self.divergence, sample_losses, len(X), self.rng).weights
        return np.column_stack([np.bincount(drawn["rows"], weights * column) for column in drawn["gradients"].T])

    def run(self, estimator, evaluations):
        """Return the relative error of one run that spends this many loss evaluations on average."""
        X = self.rng.choice(self.X, math.ceil(evaluations / estimator.mean_draws))
        total = 0
        for part in chunks(X):
            estimate = risk_gradient(self.loss, part, self.divergence, radius=1, estimator=estimator, seed=self.rng)
            total += len(part) * estimate.gradient
        return np.linalg.norm(total / len(X) - self.gradient) / np.linalg.norm(self.gradient)


class Profile(NamedTuple):
    """An estimator's squared bias and its variance for one point, both relative to the squared gradient."""

    estimator: object
    squared_bias: float
    variance: float


class Choice(NamedTuple):
    evaluations: float
    estimator: object


def chunks(X):
    return np.array_split(X, math.ceil(len(X) / CHUNK))


def profiles(problem):
    """Return the profiles of both estimators at each level. They share their bias."""
    scale = problem.gradient @ problem.gradient
    fixed, randomized = [], []
    for level in LEVELS:
        for estimator, passes, found in ((FixedLevel(level), 1, fixed), (Multilevel(level), 10, randomized)):
            values = np.vstack([problem.estimates(estimator, part) for part in chunks(problem.X) * passes])
            if found is fixed:
                squared_bias = np.sum((values.mean(axis=0) - problem.gradient) ** 2) / scale
            found.append(Profile(estimator, squared_bias, values.var(axis=0).sum() / scale))
    return fixed, randomized


def cheapest(candidates, error):
    """Return the level that reaches a root-mean-square relative error with the fewest loss evaluations."""
    choices = [
        Choice(estimator.mean_draws * variance / (error**2 - squared_bias), estimator)
        for estimator, squared_bias, variance in candidates
        if squared_bias < error**2
    ]
    return min(choices, key=lambda choice: choice.evaluations, default=Choice(math.nan, None))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path(), help="folder for the plot")
    parser.add_argument("--runs", type=int, default=20, help="runs that check the prediction")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    figure = Figure(figsize=(10, 3.4), layout="constrained")
    errors = np.geomspace(max(ERRORS), min(ERRORS), 60)
    for axes, strength in zip(figure.subplots(1, len(STRENGTHS), sharex=True, sharey=True), STRENGTHS, strict=True):
        problem = Problem(strength)
        both = profiles(problem)
        for error in ERRORS:
            fixed, randomized = (cheapest(candidates, error) for candidates in both)
            saving = fixed.evaluations / randomized.evaluations
            print(
                f"strength {strength}, error {error}: {fixed.estimator} {fixed.evaluations:,.0f}, "
                f"{randomized.estimator} {randomized.evaluations:,.0f}, ratio {saving:.1f}"
            )
            if (strength, error) == (TARGET_STRENGTH, TARGET_ERROR):
                target_saving = saving
        for name, color, candidates in zip(("fixed level", "multilevel"), ("C1", "C0"), both, strict=True):
            axes.loglog([cheapest(candidates, error).evaluations for error in errors], errors, color, label=name)
            evaluations, estimator = cheapest(candidates, TARGET_ERROR)
            if estimator is not None:
                squares = np.array([problem.run(estimator, evaluations) for _ in range(options.runs)]) ** 2
                measured = math.sqrt(squares.mean())
                spread = squares.std(ddof=1) / math.sqrt(options.runs) / (2 * measured)
                print(f"  {options.runs} runs of {estimator}: error {measured:.4f} +- {spread:.4f}")
                axes.errorbar(evaluations, measured, spread, fmt="o", color=color, markersize=4)
        axes.set(title=f"KL({strength})", xlabel="loss evaluations")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("relative error of the gradient")
    figure.axes[0].legend()
    figure.savefig(options.output / "multilevel.png", dpi=90)
    if not target_saving >= TARGET_SAVING:
        raise SystemExit(f"the multilevel estimator saves {target_saving:.1f}x, short of {TARGET_SAVING}x")


if __name__ == "__main__":
    main()
