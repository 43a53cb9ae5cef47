"""A 5-fold search over 20 radii at 1,000 x 50, beside the same search in CVXPY with a parameter."""

import math

import cvxpy as cp
import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold

from benchmarks.common import ATTACK, synthetic
from pyomo_dro.estimators import RobustClassifierCV

RADII = np.geomspace(1e-4, 0.1, 20)


def with_estimator(X, y, label_cost):
    """Each radius's mean validation loss under attack, and the worst case of the refit. One process."""
    search = RobustClassifierCV(
        radii=RADII, label_costs=[label_cost], feature_cost=1.0, attack_radius=ATTACK, progress=False
    ).fit(X, y)
    return search.cv_results_["mean_test_loss"], search.worst_case_loss_


def cvxpy_path(X, y, label_cost, radii):
    """Compiled once, and solved for each radius."""
    w, b, price, size, potentials = cp.Variable(X.shape[1]), *(cp.Variable() for _ in range(3)), cp.Variable(len(y))
    radius, margins = cp.Parameter(nonneg=True), cp.multiply(y, X @ w + b)
    constraints = [cp.logistic(ATTACK * size - margins) <= potentials, cp.norm(w) <= size, size <= price]
    if label_cost < math.inf:
        constraints.append(cp.logistic(ATTACK * size + margins) <= potentials + label_cost * price)
    problem = cp.Problem(cp.Minimize(radius * price + cp.sum(potentials) / len(y)), constraints)
    for radius.value in radii:
        yield problem.solve(solver="CLARABEL", enforce_dpp=True), w.value, b.value


def with_cvxpy(X, y, label_cost):
    errors, losses = np.zeros((2, len(RADII)))
    for train, test in StratifiedKFold(5).split(X, y):
        for number, (_, w, b) in enumerate(cvxpy_path(X[train], y[train], label_cost, RADII)):
            margins = y[test] * (X[test] @ w + b) - ATTACK * np.linalg.norm(w)
            errors[number] += np.count_nonzero(margins <= 0)
            losses[number] += np.logaddexp(0, -margins).mean() / 5
    return losses, next(cvxpy_path(X, y, label_cost, RADII[np.lexsort((losses, errors))[:1]]))[0]


@pytest.mark.parametrize("route", ["dro", "CLARABEL"])
@pytest.mark.parametrize("label_cost", [1.0, math.inf])
def test_search(benchmark, label_cost, route):
    benchmark.group = f"5-fold search over 20 radii (1000, 50), label cost {label_cost}"
    arguments = (*synthetic(1000, 50, seed=7), label_cost)
    if route == "dro":
        benchmark.pedantic(with_estimator, arguments, rounds=3)
    else:
        losses, value = benchmark.pedantic(with_cvxpy, arguments, rounds=1)
        our_losses, our_value = with_estimator(*arguments)
        assert losses == pytest.approx(our_losses, abs=1e-4)
        assert value == pytest.approx(our_value, abs=1e-5)
