import math

import numpy as np
import pytest
from scipy import special, stats

from pyomo_dro.stochastic import ball_quadrature, uniform_ball


@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_draws_match_rejection_sampling(norm):
    cube = np.random.default_rng(0).uniform(-2, 2, size=(30_000, 3))
    reference = cube[np.linalg.norm(cube, norm, axis=1) <= 2]
    points = uniform_ball((50, 100, 3), radius=2, norm=norm, seed=1).reshape(-1, 3)
    assert np.linalg.norm(points, norm, axis=1).max() <= 2
    for statistic in (lambda x: x[:, 0], lambda x: x @ [1, -2, 3], lambda x: np.abs(x).max(axis=1)):
        assert stats.ks_2samp(statistic(points), statistic(reference)).pvalue > 1e-3


def test_a_seed_fixes_the_draws():
    assert np.array_equal(uniform_ball((4, 2), seed=3), uniform_ball((4, 2), seed=np.random.default_rng(3)))
    assert not np.array_equal(uniform_ball((4, 2), seed=3), uniform_ball((4, 2), seed=4))
    assert not uniform_ball((4, 2), radius=0).any()


@pytest.mark.parametrize("dimension", [1, 2, 5, 100, 150_000])
def test_quadrature_gives_the_moment_generating_function(dimension):
    nodes, probabilities = ball_quadrature(dimension)
    s = math.sqrt(dimension)
    series = sum((s * s / 4) ** k / math.factorial(k) / special.poch(dimension / 2 + 1, k) for k in range(20))
    assert probabilities @ np.exp(s * nodes) == pytest.approx(series, rel=1e-6)
    assert (nodes[0], nodes[-1], probabilities[0], probabilities[-1]) == (-1, 1, 0, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(((3, 2), -1), "radius"), (((3, 2), 1, 3), "norm"), ((5,), "shape"), (((3, 0),), "shape")],
)
def test_bad_ball(arguments, message):
    with pytest.raises(ValueError, match=message):
        uniform_ball(*arguments)
