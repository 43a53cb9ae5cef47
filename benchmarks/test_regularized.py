"""The KL block at 1,000 x 20: with 32 shared draws against CVXPY + Clarabel, and integrated over the ball."""

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from benchmarks.common import certified, synthetic
from pyomo_dro.divergences import KL
from pyomo_dro.stochastic import uniform_ball

STRENGTH, RADIUS = 0.1, 0.5
X, Y = synthetic(1000, 20)
DRAWS = uniform_ball((32, 20), RADIUS, seed=0)


def with_blocks(**noise):
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(range(X.shape[1])), pyo.Var()
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b)
    m.risk = dro.RegularizedAdversarialBlock(loss=m.loss, center=dro.Sample(X, Y), divergence=KL(STRENGTH), **noise)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return certified(m)


def with_cvxpy(lifted):
    """The plain model, or one `lifted` by variables for the scores and their changes, whose matrix is sparser."""
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    scores, changes, constraints = X @ w + b, DRAWS @ w, []
    if lifted:
        twins = cp.Variable(len(X)), cp.Variable(len(DRAWS))
        constraints = [twins[0] == scores, twins[1] == changes]
        scores, changes = twins
    losses = cp.logistic(-cp.multiply(Y[:, None], scores[:, None] + changes[None, :]))
    risks = STRENGTH * (cp.log_sum_exp(losses / STRENGTH, axis=1) - np.log(len(DRAWS)))
    problem = cp.Problem(cp.Minimize(cp.sum(risks) / len(X)), constraints)
    return problem.solve(solver="CLARABEL", time_limit=300)


@pytest.mark.benchmark(group="KL, 1,000 x 20, 32 shared draws")
def test_blocks_with_draws(benchmark):
    benchmark(with_blocks, perturbations=DRAWS)


@pytest.mark.benchmark(group="KL, 1,000 x 20, 32 shared draws")
@pytest.mark.parametrize("lifted", [False, True], ids=["plain", "lifted"])
def test_cvxpy_clarabel_with_draws(benchmark, lifted):
    value = benchmark.pedantic(with_cvxpy, (lifted,), rounds=1)
    assert value == pytest.approx(with_blocks(perturbations=DRAWS), abs=1e-5)


@pytest.mark.benchmark(group="KL, 1,000 x 20, the whole ball")
def test_blocks_with_quadrature(benchmark):
    benchmark(with_blocks, radius=RADIUS)
