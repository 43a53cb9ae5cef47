import itertools
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import multilevel
from pyomo_dro.divergences import KL, AbsoluteValue, ChiSquared, CVaR, Hinge
from pyomo_dro.stochastic import FixedLevel, Multilevel, risk_gradient


@pytest.mark.parametrize("divergence", [KL(0.3), ChiSquared(0.6), CVaR(0.3), AbsoluteValue(0.4), Hinge(0.9)], ids=type)
def test_multilevel_is_exactly_unbiased_for_the_top_level(divergence):
    """With three possible perturbations, the expectation is a finite sum."""
    losses, gradients = np.array([0.1, 0.7, 2.0]), np.array([1.0, -3.0, 0.5])

    def expectation(estimator, level):
        draws = np.array(list(itertools.product(range(3), repeat=2**level)))
        risk, weights = estimator.combine(divergence, losses[draws], level)
        return np.array([risk.mean(), (weights * gradients[draws]).sum(axis=1).mean()])

    estimator = Multilevel(3)
    mean = sum(p * expectation(estimator, level) for level, p in enumerate(estimator.probabilities))
    assert_allclose(mean, expectation(FixedLevel(3), 3), atol=1e-12)
    assert abs(mean[0] - expectation(FixedLevel(2), 2)[0]) > 0.01


def test_sampled_multilevel_gradient_is_unbiased_and_cheap():
    X, theta = np.repeat([[1.0, 0.0], [-0.5, 2.0]], 1000, axis=0), np.array([1.0, -0.5])

    def loss(points, rows):
        residuals = points @ theta - rows // 1000
        return residuals**2, 2 * residuals[:, None] * points

    def run(estimator):
        runs = [risk_gradient(loss, X, KL(0.5), radius=1, estimator=estimator, seed=seed) for seed in range(40)]
        values = np.array([[one.risk, *one.gradient] for one in runs])
        assert np.mean([one.evaluations for one in runs]) / len(X) == pytest.approx(estimator.mean_draws, rel=0.02)
        return values.mean(axis=0), values.var(axis=0, ddof=1) / len(runs)

    (mean, variance), (top, _), (lower, _) = run(Multilevel(4)), run(FixedLevel(4)), run(FixedLevel(3))
    assert np.all(np.abs(mean - top) < 4 * np.sqrt(variance))
    assert np.any(np.abs(mean - lower) > 4 * np.sqrt(variance))


def test_each_estimate_belongs_to_its_own_point():
    risk, _ = Multilevel(4).estimate(KL(1), lambda rows: rows + 1.0, 200, seed=0)
    at_level_zero = risk != 0  # without noise, the higher levels' differences vanish
    assert 70 < at_level_zero.sum() < 130
    assert_allclose(risk[at_level_zero] * 16 / 31, np.arange(1, 201)[at_level_zero])


def test_multilevel_needs_five_times_fewer_evaluations():
    fixed, randomized = multilevel.profiles(multilevel.Problem(strength=0.3, size=2000))
    assert multilevel.cheapest(fixed, 0.05).evaluations >= 5 * multilevel.cheapest(randomized, 0.05).evaluations


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": [1.0, 2.0]}, r"shape \(N, n\)"),
        ({"X": [[np.nan]]}, "X must be finite"),
        ({"divergence": "KL"}, "divergence must be"),
        ({"estimator": 8}, "estimator must be"),
        ({"loss": lambda points, rows: points[:, 0]}, "a pair"),
        ({"loss": lambda points, rows: (points.sum(), points)}, "one loss for each"),
        ({"loss": lambda points, rows: (points[:, 0], points[0])}, "one gradient for each"),
    ],
)
def test_bad_gradient_input(changes, message):
    good = {"loss": lambda points, rows: (points[:, 0], points), "X": [[1.0, 2.0]], "divergence": KL(1), "radius": 1}
    with pytest.raises((TypeError, ValueError), match=message):
        risk_gradient(**good | changes)


@pytest.mark.parametrize("kind", [FixedLevel, Multilevel])
@pytest.mark.parametrize("level", [-1, 2.5, 64])
def test_bad_level(kind, level):
    with pytest.raises((TypeError, ValueError), match="level"):
        kind(level)


def test_torch_is_not_imported():
    code = (
        "import sys, pyomo_dro.stochastic as s, pyomo_dro.divergences as d;"
        "s.certainty_equivalent([[1.0]], d.KL(1), radius=1); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
