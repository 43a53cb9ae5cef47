import math

import numpy as np
import pytest

import pyomo_dro as dro
from pyomo_dro.maths.inner import Batch, Prices, inner_for
from pyomo_dro.maths.rules import Rule
from tests.support import close, dual

NORMS = [1, 2, math.inf]
KINDS = ["generic", "parallel", "opposite", "no omega", "no step", "touching", "one weight"]


def inner_problem(omega, step, weights, norm):
    zero = np.zeros(1, np.intp)
    batch = Batch(zero, zero, np.ones(1), np.array([np.linalg.norm(step, norm)]))
    prices = Prices(weights[0] - weights[1], weights[1] + 4e-16 * sum(weights))
    return inner_for(norm)(omega, prices, (np.zeros((1, len(step))), step[None]), batch)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(5))
def test_closed_forms_match_the_duals(norm, kind, seed):
    rng = np.random.default_rng(seed)
    omega, step = rng.normal(size=(2, 4))
    step = {"parallel": 2 * omega, "opposite": -omega, "no step": 0 * step}.get(kind, step)
    share = seed % 2 if kind == "one weight" else rng.uniform(0.1, 0.9)
    weights = (
        np.array([share, 1 - share]) * np.linalg.norm(omega, dual(norm)) * (1 + (kind != "touching") * rng.random())
    )
    omega = omega * (kind != "no omega")
    found = dro.inner_sdp_dual(omega, step, weights) if norm == 2 else dro.inner_lp_dual(omega, step, weights, norm)
    inner, first, one = inner_problem(omega, step, weights, norm), np.zeros(1, np.intp), np.ones(1)
    move = inner.best(first, one)
    assert move.gain - inner.prices.of(move) - weights[1] * inner.batch.lengths == close(found.value)
    if kind != "touching":
        for v in [inner.shifts(first, one)[0]] + [found.multipliers] * (norm != 2):
            assert omega @ v - weights @ np.linalg.norm([v, step - v], norm, axis=1) == close(found.value)


def test_the_semidefinite_multipliers_prove_their_value():
    g, d, (a, b) = np.array([1.0, 0.5]), np.array([-0.3, 2.0]), (0.8, 0.7)
    value, (mu, nu) = dro.inner_sdp_dual(g, d, (a, b))
    assert mu * (g @ g - a**2) - nu * b**2 - np.sum((d / 2 - mu * g) ** 2) / (mu + nu) == close(value)


def test_duals_of_an_empty_inner_problem_are_infinite():
    assert dro.inner_sdp_dual([3, 4], [1, 0], [1, 1]).value == math.inf
    assert dro.inner_lp_dual([3, 4], [1, 0], [1, 1], 1).value == math.inf
    with pytest.raises(ValueError, match="linear program for the norms"):
        dro.inner_lp_dual([3, 4], [1, 0], [9, 9], 2)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("tilt", [-9.0, -0.4, 0.0, 0.3, 9.0])
def test_ceilings_bound_and_the_search_is_global(norm, tilt):
    rng = np.random.default_rng(0)
    omega, points = rng.normal(size=5), [rng.normal(size=(size, 5)) for size in (6, 7)]
    prices = Prices(tilt, max(-tilt, (np.linalg.norm(omega, dual(norm)) - tilt) / 2, 0) + 0.01)
    lengths = np.linalg.norm(points[0][:, None] - points[1], norm, axis=2)
    side, first, second = np.indices((2, 6, 7)).reshape(3, -1)
    inner = inner_for(norm)(omega, prices, points, Batch(first, second, 2.0 * side - 1, lengths[first, second]))
    items, offsets, loss = np.arange(len(side)), 2 * rng.normal(size=len(side)), dro.LogLoss()
    moves = [inner.best(items, np.full(len(items), slope)) for slope in np.linspace(0, 1, 400)]
    assert (
        inner.ceiling(omega, prices, *points, lengths).ravel() >= moves[-1].gain - prices.of(moves[-1]) - 1e-9
    ).all()
    on_grid = np.max([loss.value(offsets + move.gain) - prices.of(move) for move in moves], axis=0)
    found = Rule(loss).search(inner, offsets, inner.batch.lengths, np.full(len(items), -np.inf), 1e-9)
    assert (found.bound >= on_grid - 1e-12).all()
    assert found.bound == close(found.value, 2e-9)
