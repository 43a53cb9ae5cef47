"""The reference cases' kinds of model, small enough for Gurobi's bundled licence."""

import math
from functools import cache

import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from pyomo_dro import divergences
from tests.support import classifier, make_data, solve


@cache
def why_missing(backend):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=(0, 1))
    m.obj = pyo.Objective(expr=m.x)
    try:
        solve(m, backend)
    except dro.SolverUnavailableError as error:
        return str(error)


def require(backend):
    if why_missing(backend):
        pytest.skip(why_missing(backend))
    return backend


def ball(loss="log", norm=2, rows=24):
    center = dro.Sample(*make_data(rows, 3))
    return classifier(center, metric=dro.Metric(norm), loss=loss, attack_radius=0.05, attack_norm=norm)


def categorical():
    X, y = make_data(16, 3)
    return classifier(dro.Sample(X, y, categories=np.random.default_rng(0).integers(2, size=(16, 2))), radius=0.05)


def with_risk(m, risk):
    m.del_component("risk")
    m.risk = risk
    m.obj.expr = m.risk.worst_case
    return m


def intersection(loss="log", approximation="exact"):
    X, y = make_data(12, 3, seed=3)
    centers = [dro.Sample(X[:6], y[:6]), dro.Sample(X[6:], y[6:])]
    distance = dro.wasserstein_distance(*centers)
    m = classifier(centers[0], loss=loss)
    radii = [0.1 * distance, 0.95 * distance]
    return with_risk(
        m, dro.IntersectionBallBlock(loss=m.loss, centers=centers, radii=radii, approximation=approximation)
    )


def regularized():
    center, draws = dro.Sample(*make_data(24, 3)), np.random.default_rng(0).normal(size=(4, 3)) / 4
    m = classifier(center)
    risk = dro.RegularizedAdversarialBlock(
        loss=m.loss, center=center, divergence=divergences.KL(0.5), perturbations=draws
    )
    return with_risk(m, risk)


def regression(block):
    X, _ = make_data(20, 3)
    y = X @ [1.0, -2.0, 0.5] + np.random.default_rng(1).normal(size=20)
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(range(3)), pyo.Var()
    m.loss = block(coef=m.w, intercept=m.b, attack_radius=0.05)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=dro.Sample(X, y), radius=0.05)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


def portfolio(norm=2, support=None):
    returns = np.clip(0.05 + 0.2 * np.random.default_rng(0).normal(size=(12, 3)), -0.5, None)
    m = pyo.ConcreteModel()
    m.w = pyo.Var(range(3), bounds=(0, None))
    m.invested = pyo.Constraint(expr=sum(m.w.values()) == 1)
    m.loss = dro.MaxAffineLossBlock(slopes=[[-k * w for w in m.w.values()] for k in (1, 6)], offsets=[0.0, -0.2])
    m.risk = dro.WassersteinBallBlock(
        loss=m.loss, center=dro.Sample(returns), radius=0.2, metric=dro.Metric(norm), support=support
    )
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


def quadratic():
    m = ball("hinge", 1)
    m.obj.expr += 0.05 * sum((w - 0.3) ** 2 for w in m.w.values())
    m.limit = pyo.Constraint(expr=sum(w**2 for w in m.w.values()) <= 0.5)
    return m


def risk_limit():
    m = ball()
    m.size = dro.NormBlock(of=m.w, norm=2)
    m.limit = pyo.Constraint(expr=m.risk.worst_case <= 0.64)
    m.obj.expr = m.size.bound
    return m


MODELS = {
    "log": ball,
    "hinge, linear": lambda: ball("hinge", math.inf),
    "hinge, second-order cone": lambda: ball("hinge"),
    "smooth hinge": lambda: ball("smooth_hinge", 1),
    "power cones": lambda: ball("log", 3),
    "quadratic": quadratic,
    "risk limit": risk_limit,
    "categorical": categorical,
    "intersection": intersection,
    "intersection, affine": lambda: intersection("hinge", "affine"),
    "regularized": regularized,
    "absolute": lambda: regression(dro.AdversarialAbsoluteLossBlock),
    "huber": lambda: regression(dro.AdversarialHuberLossBlock),
    "max-affine": portfolio,
    "max-affine, support": lambda: portfolio(1, dro.Polyhedron(lower=-0.5)),
}
