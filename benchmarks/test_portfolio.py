"""The mean-CVaR portfolio on 1,000 samples of 50 assets, against RSOME, from the returns to the optimal value.

RSOME gets two models. "events" is its own way to state a Wasserstein ball, with a scenario for each sample. "dual"
is the textbook reformulation written out by hand. Each is stopped after `CAP` seconds.
"""

import math

import numpy as np
import pyomo.environ as pyo
import pytest
import rsome.dro
import rsome.eco_solver
import rsome.ro

import pyomo_dro as dro
from benchmarks.common import certified

SAMPLES, ASSETS, TAIL, AVERSION, RADIUS = 1000, 50, 0.2, 10.0, 0.01
CAP = 10
FACTORS = (1, 1 + AVERSION / TAIL)
SHIFTS = (AVERSION, AVERSION * (1 - 1 / TAIL))


def returns(samples=SAMPLES):
    rng, rank = np.random.default_rng(0), np.linspace(10 / ASSETS, 10, ASSETS)
    return np.maximum(rng.normal(0, 0.02, (samples, 1)) + rng.normal(0.03 * rank, 0.025 * rank, (samples, ASSETS)), -1)


def with_blocks(X, norm, bounded):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(ASSETS), domain=pyo.NonNegativeReals)
    m.invested = pyo.Constraint(expr=sum(m.x.values()) == 1)
    m.loss = dro.MaxAffineLossBlock(slopes=[[-x for x in m.x.values()]], offsets=[0])
    m.cost = dro.CVaRLossBlock(loss=m.loss, tail=TAIL, weight=AVERSION, mean_weight=1)
    support = dro.Polyhedron(lower=-1) if bounded else None
    m.risk = dro.WassersteinBallBlock(
        loss=m.cost, center=dro.Sample(X), radius=RADIUS, metric=dro.Metric(norm), support=support
    )
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return certified(m)


def with_rsome_events(X, norm, bounded):
    model = rsome.dro.Model(len(X))
    z, u = model.rvar(ASSETS), model.rvar()
    ball = model.ambiguity()
    for event, point in enumerate(X):
        ball[event].suppset(rsome.norm(z - point, norm) <= u, *([z >= -1] if bounded else []))
    ball.exptset(rsome.E(u) <= RADIUS)
    ball.probset(model.p == 1 / len(X))
    x, threshold = model.dvar(ASSETS), model.dvar()
    pieces = (-factor * (z @ x) + shift * threshold for factor, shift in zip(FACTORS, SHIFTS, strict=True))
    model.minsup(rsome.E(rsome.maxof(*pieces)), ball)
    model.st(x >= 0, x.sum() == 1)
    return solved(model, norm)


def with_rsome_dual(X, norm, bounded):
    model, order = rsome.ro.Model(), {1: math.inf, 2: 2, math.inf: 1}[norm]
    x, threshold, price, potentials = model.dvar(ASSETS), model.dvar(), model.dvar(), model.dvar(len(X))
    model.min(RADIUS * price + potentials.sum() * (1 / len(X)))
    model.st(x >= 0, x.sum() == 1)
    for factor, shift in zip(FACTORS, SHIFTS, strict=True):
        scores = shift * threshold - factor * (X @ x)
        if bounded:
            g = model.dvar(X.shape)
            model.st(g >= 0, scores + (g * (X + 1)).sum(axis=1) <= potentials)
            residuals = g - factor * x
            if norm == 1:
                model.st(residuals <= price, -residuals <= price)
            else:
                model.st(rsome.norm(residuals[row], order) <= price for row in range(len(X)))
        else:
            model.st(scores <= potentials, rsome.norm(factor * x, order) <= price)
    return solved(model, norm)


def solved(model, norm):
    """By RSOME's default, HiGHS through SciPy, for a linear model, and by ECOS for cones."""
    model.solve(rsome.eco_solver if norm == 2 else None, display=False)
    return model.get()


@pytest.mark.parametrize("method", [with_blocks, with_rsome_dual, with_rsome_events])
@pytest.mark.parametrize("bounded", [False, True], ids=["free", "bounded"])
@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_portfolio(benchmark, time_peer, norm, bounded, method):
    X = returns()
    benchmark.group = f"portfolio {SAMPLES} x {ASSETS}, norm {norm}, {'returns >= -1' if bounded else 'no support'}"
    if method is with_blocks:
        benchmark(method, X, norm, bounded)
        return
    value = time_peer(method, X, norm, bounded, cap=CAP)
    assert value is None or value == pytest.approx(with_blocks(X, norm, bounded), rel=1e-5)
