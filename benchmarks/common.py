"""The one-ball problem that most benchmarks share, through this package and through its peers."""

import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
from sklearn.linear_model import LogisticRegression

import pyomo_dro as dro

RADIUS, ATTACK = 0.01, 0.05
DUAL = {1: math.inf, 2: 2, math.inf: 1}


def synthetic(rows, columns, seed=0):
    """Standard normal features, and labels of -1 and +1 from a logistic model whose coefficients have norm 3."""
    rng = np.random.default_rng(seed)
    X, slope = rng.normal(size=(rows, columns)), rng.normal(size=columns)
    return X, np.where(3 * X @ slope / np.linalg.norm(slope) + rng.logistic(size=rows) > 0, 1.0, -1.0)


def ball_model(center, radius=RADIUS, attack=ATTACK, norm=2, label_cost=1.0, loss="log"):
    m = pyo.ConcreteModel()
    m.w, m.b, m.g = pyo.Var(list(center.columns)), pyo.Var(), pyo.Var(center.levels)
    m.loss = dro.AdversarialLossBlock(
        function=loss, coef=m.w, intercept=m.b, level_coef=m.g, attack_radius=attack, attack_norm=norm
    )
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=center, radius=radius, metric=dro.Metric(norm, label_cost))
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


def certified(model, **options):
    results = pyo.SolverFactory("dro").solve(model, options=options)
    assert pyo.check_optimal_termination(results), results.solver.termination_message
    return results.problem.upper_bound


def with_blocks(X, y, **settings):
    """From arrays to the loaded solution, building the model included."""
    return certified(ball_model(dro.Sample(X, y), **settings))


def with_cvxpy(X, y, solver, norm=2, loss="log", **solver_options):
    phi = {"log": cp.logistic, "hinge": lambda t: cp.pos(1 + t)}[loss]
    w, b, price, size, potentials = cp.Variable(X.shape[1]), *(cp.Variable() for _ in range(3)), cp.Variable(len(y))
    margins = cp.multiply(y, X @ w + b)
    constraints = [
        phi(ATTACK * size - margins) <= potentials,
        phi(ATTACK * size + margins) <= potentials + price,
        cp.norm(w, DUAL[norm]) <= size,
        size <= price,
    ]
    problem = cp.Problem(cp.Minimize(RADIUS * price + cp.sum(potentials) / len(y)), constraints)
    return problem.solve(solver=solver, **solver_options)


def with_sklearn(X, y):
    """A plain logistic fit: no attack, no ambiguity and no penalty."""
    return LogisticRegression(C=np.inf, solver="newton-cholesky").fit(X, y)
