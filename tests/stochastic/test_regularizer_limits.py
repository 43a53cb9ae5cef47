"""Each regulariser against the risk of a curved loss, integrated on a grid over the ball."""

import math

import numpy as np
import pytest
from scipy import special

from pyomo_dro.divergences import KL, AbsoluteValue, ChiSquared, CVaR, Hinge
from pyomo_dro.stochastic import certainty_equivalent, gradient_norm, gradient_variance, uniform_ball

GRADIENT = np.array([[1.5, -0.8]])
NORMS = [1, 2, math.inf]


def excess(divergence, radius, norm):
    """The risk minus the loss at 0, for the loss exp(GRADIENT . x)."""
    axis = (np.arange(300) + 0.5) / 150 - 1
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    if norm == 1:
        grid = grid @ [[0.5, 0.5], [0.5, -0.5]]
    grid = grid[np.linalg.norm(grid, norm, axis=1) <= 1]
    return divergence.worst_case(np.expm1(radius * GRADIENT @ grid.T)).risk[0]


def assert_limit(ratio, tolerance):
    far, near = abs(ratio(0.5) - 1), abs(ratio(1e-5) - 1)
    assert near < tolerance < far


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", [KL, ChiSquared, AbsoluteValue, Hinge])
def test_gradient_norm_is_the_limit_for_a_much_smaller_strength(kind, norm):
    assert_limit(lambda r: excess(kind(r**3), r, norm) / gradient_norm(GRADIENT, radius=r, norm=norm)[0], 5e-3)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", [KL, ChiSquared])
def test_variance_is_the_limit_for_a_small_strength_and_a_much_smaller_radius(kind, norm):
    def ratio(r):
        return excess(kind(r**0.6), r, norm) / gradient_variance(GRADIENT, kind(r**0.6), radius=r, norm=norm)[0]

    assert_limit(ratio, 5e-3)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("make", [KL, ChiSquared, AbsoluteValue, Hinge, lambda _: CVaR(0.3)])
def test_certainty_equivalent_is_the_limit_for_a_constant_ratio(make, norm):
    def ratio(r):
        limit = certainty_equivalent(GRADIENT, make(r), radius=r, norm=norm, draws=2048 if norm == 2 else 100_000)
        return excess(make(r), r, norm) / limit[0]

    assert_limit(ratio, 2e-2)


@pytest.mark.parametrize("norm", NORMS)
def test_variance_in_more_dimensions(norm):
    gradients = np.arange(12.0).reshape(1, 3, 4)
    sampled = np.var(uniform_ball((50_000, 12), 0.3, norm, seed=0) @ gradients.ravel())
    assert gradient_variance(gradients, KL(0.5), radius=0.3, norm=norm)[0] == pytest.approx(sampled, rel=0.02)


@pytest.mark.parametrize("norm", NORMS)
def test_hinge_reaches_the_edge_in_high_dimension(norm):
    gradients = np.random.default_rng(0).normal(size=(2, 200))
    edge = gradient_norm(gradients, radius=1, norm=norm)
    assert certainty_equivalent(gradients, Hinge(0.01), radius=1, norm=norm) == pytest.approx(edge - 0.01)


@pytest.mark.parametrize(("dimension", "strength"), [(5, 1), (5, 1e-6), (784, 1e-3), (784, 1e-6), (3072, 1e-4)])
def test_kl_certainty_equivalent_matches_the_bessel_formula(dimension, strength):
    order, s = dimension / 2, 1 / strength
    exact = 1 + strength * (special.gammaln(order + 1) + order * np.log(2 / s) + np.log(special.ive(order, s)))
    assert certainty_equivalent(np.eye(1, dimension), KL(strength), radius=1)[0] == pytest.approx(exact, rel=1e-6)


def test_bad_regularizer_input():
    with pytest.raises(ValueError, match="CVaR does not"):
        gradient_variance(GRADIENT, CVaR(0.1), radius=1)
    with pytest.raises(ValueError, match="one row for each point"):
        gradient_norm([1.0, 2.0], radius=1)
