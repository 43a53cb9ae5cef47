import numpy as np
import pytest
from scipy.optimize import linprog

from pyomo_dro.maths.budget import spend_budget


@pytest.mark.parametrize("seed", range(60))
def test_the_allocation_solves_the_linear_program_over_all_scenarios(seed):
    rng = np.random.default_rng(seed)
    count, width = rng.integers(1, 40), rng.integers(2, 7)
    losses, costs = 3 * rng.random((count, width)), 0.5 + 3 * rng.random((count, width))
    weights = rng.dirichlet(np.ones(count))
    if seed % 2:  # ties, and budgets that end exactly on a point
        losses, costs, weights = losses.round(), np.ceil(costs), np.full(count, 1 / count)
    costs[:, 0] = 0
    budget, travel = rng.choice([1e-4, 2 / count, 0.3, 10]), rng.choice([0, 0.2, 1, 9])
    best = linprog(
        -np.append(losses, travel),
        A_ub=[np.append(costs, 1)],
        b_ub=[budget],
        A_eq=np.c_[np.eye(count).repeat(width, axis=1), np.zeros(count)],
        b_eq=weights,
    )
    value, points, choices, masses, unspent = spend_budget(losses, costs, weights, budget, travel)
    assert value == pytest.approx(-best.fun, abs=1e-9)
    assert masses @ losses[points, choices] + travel * unspent == pytest.approx(value, abs=1e-12)
    assert masses @ costs[points, choices] + unspent == pytest.approx(budget, abs=1e-12)
    assert np.bincount(points, masses) == pytest.approx(weights, abs=1e-15)
    assert masses.min() > 0 <= unspent
