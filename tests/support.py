"""Small models, and independent computations to hold them against."""

import itertools
import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import pyomo_dro as dro

LOSSES = {
    "log": lambda t: np.logaddexp(0, t),
    "hinge": lambda t: np.maximum(0, 1 + t),
    "smooth_hinge": lambda t: np.where(t > 0, t + 0.5, np.maximum(0, 1 + t) ** 2 / 2),
}
CVXPY_LOSSES = {
    "log": cp.logistic,
    "hinge": lambda t: cp.pos(1 + t),
    "smooth_hinge": lambda t: cp.huber(cp.pos(1 + t), 1) / 2,
}


def dual(order):
    return math.inf if order == 1 else 1 if order == math.inf else order / (order - 1)


def make_data(rows=40, columns=4, seed=0):
    """Noisy enough not to be separable. Labels are -1 and +1."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    slope = rng.normal(size=columns)
    return X, np.where(2 * X @ slope / np.linalg.norm(slope) + rng.logistic(size=rows) > 0, 1, -1)


def classifier(center, radius=0.03, metric=None, loss="log", intercept=True, **attack):
    """A model with `w`, `b`, `g` (for categories), `loss`, `risk` and `obj`."""
    m = pyo.ConcreteModel()
    m.w = pyo.Var(list(center.columns))
    if intercept:
        m.b = pyo.Var()
    if center.levels:
        m.g = pyo.Var(attack.pop("levels", center.levels))
    m.loss = dro.AdversarialLossBlock(
        function=loss, coef=m.w, intercept=m.component("b"), level_coef=m.component("g"), **attack
    )
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=center, radius=radius, metric=metric or dro.Metric())
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


def solve(model, backend="auto", **arguments):
    options = {"backend": backend, **arguments.pop("options", {})}
    return pyo.SolverFactory("dro").solve(model, options=options, **arguments)


def certified_value(model, backend="auto", **arguments):
    results = solve(model, backend, **arguments)
    assert pyo.check_optimal_termination(results), results.solver.termination_message
    value = pyo.value(next(model.component_data_objects(pyo.Objective, active=True)))
    assert results.problem.lower_bound == close(value)
    assert results.problem.upper_bound == close(value)
    return value


def close(value, tolerance=2e-6):
    return pytest.approx(value, rel=tolerance, abs=tolerance)


def values(variable):
    return np.array([member.value for member in variable.values()], dtype=float)


def literal_ball(
    w,
    b,
    X,
    y,
    radius=0.03,
    *,
    weights=None,
    norm=2,
    label_cost=1.0,
    feature_cost=1.0,
    loss="log",
    attack_radius=0.0,
    attack_norm=2,
    attack_scale=1.0,
):
    """The textbook dual in CVXPY: the worst case as an expression, and its constraints."""
    phi, price, potentials = CVXPY_LOSSES[loss], cp.Variable(), cp.Variable(len(y))
    margins = cp.multiply(y, X @ w + b)
    attack = attack_radius * cp.norm(cp.multiply(attack_scale, w), dual(attack_norm))
    slope = cp.norm(cp.multiply(1 / np.asarray(feature_cost), w), dual(norm))
    constraints = [phi(attack - margins) <= potentials]
    if radius > 0:
        constraints.append(slope <= price)
    if radius > 0 and label_cost < math.inf:
        constraints.append(phi(attack + margins) <= potentials + label_cost * price)
    weights = np.ones(len(y)) if weights is None else weights
    return radius * price + weights / weights.sum() @ potentials, constraints


def literal_minimum(objective, constraints):
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(solver="CLARABEL")
    if problem.status != "optimal":
        problem.solve(solver="SCS", eps=1e-9)
    assert problem.status == "optimal"
    return problem.value


def category_scenarios(levels, row, costs, exponent):
    """Every combination of levels that `row` can turn into, with its cost."""
    for choice in itertools.product(*levels):
        cost = sum(cost for cost, new, old in zip(costs, choice, row, strict=True) if new != old)
        if cost < math.inf:
            yield choice, cost ** (1 / exponent)


def transport_cost(a, b, norm=2, label_cost=1.0, feature_cost=1.0, category_cost=1.0, category_exponent=1):
    """The Wasserstein distance of two classification samples, as a plain LP."""

    def dense(X):
        return X.toarray() if sp.issparse(X) else X

    shift = dense(a.X)[:, None] - dense(b.X)[None]
    with np.errstate(invalid="ignore"):
        scaled = np.where(shift != 0, shift * np.asarray(feature_cost), 0.0)
    cost = np.linalg.norm(scaled, norm, axis=2) if shift.shape[2] else np.zeros(shift.shape[:2])
    if a.y is not None:
        cost = cost + np.where(a.y[:, None] != b.y[None], label_cost, 0.0)
    if a.categories is not None:
        changes = np.where(a.categories[:, None] != b.categories[None], category_cost, 0.0)
        cost = cost + changes.sum(axis=2) ** (1 / category_exponent)
    allowed = np.isfinite(cost).ravel()
    sums = sp.vstack([sp.kron(sp.eye(len(a)), np.ones(len(b))), sp.kron(np.ones(len(a)), sp.eye(len(b)))]).tocsc()
    # The masses are scaled up, or the solver's tolerance would hide a tiny mass that travels far.
    masses = 1e6 * np.concatenate([a.weights, b.weights])
    found = linprog(cost.ravel()[allowed], A_eq=sums[:, allowed], b_eq=masses)
    return found.fun / 1e6 if found.status == 0 else math.inf


def expected_loss(m, sample, loss="log", attack=0.0):
    """The mean attacked loss of a `classifier` on a sample."""
    scores = sample.X @ values(m.w) + (m.b.value if hasattr(m, "b") else 0.0)
    if sample.levels:
        scores += [
            sum(m.g[key].value for key in zip(sample.category_columns, row, strict=True)) for row in sample.categories
        ]
    return sample.weights @ LOSSES[loss](attack - sample.signs * scores)
