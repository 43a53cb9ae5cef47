import itertools
from functools import cache

import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from pyomo_dro.backends import BACKENDS
from tests.backends.support import MODELS, ball, require
from tests.support import certified_value, classifier, close, make_data, solve, values


@pytest.fixture(params=["auto", *BACKENDS])
def backend(request):
    return require(request.param)


def sparse(m, most=2, big=10):
    m.used = pyo.Var(m.w.index_set(), domain=pyo.Binary)
    m.upper = pyo.Constraint(m.w.index_set(), rule=lambda m, k: m.w[k] <= big * m.used[k])
    m.lower = pyo.Constraint(m.w.index_set(), rule=lambda m, k: m.w[k] >= -big * m.used[k])
    m.few = pyo.Constraint(expr=sum(m.used.values()) <= most)
    return m


def best_subset(m, most=2):
    found = []
    for unused in itertools.combinations(m.w, len(m.w) - most):
        m.w.unfix()
        for key in unused:
            m.w[key].fix(0)
        found.append(solve(m).problem.upper_bound)
    return min(found)


@cache
def reference(name):
    return best_subset(MODELS[name]())


@pytest.mark.parametrize("backend", ["structured", "highs", "gurobi", "mosek"])
@pytest.mark.parametrize("name", MODELS)
def test_every_loss_and_set_against_enumeration(name, backend):
    m = sparse(MODELS[name]())
    assert certified_value(m, require(backend)) == close(reference(name))
    assert set(values(m.used)) <= {0.0, 1.0}
    assert np.abs(values(m.w)[values(m.used) == 0]).max() <= 1e-7


@pytest.mark.parametrize("big", [1e6, 1e9])
@pytest.mark.parametrize("name", ["log", "hinge, linear"])
def test_a_large_m_lets_nothing_through(name, big, backend):
    assert certified_value(sparse(MODELS[name](), big=big), backend) == close(reference(name))


def test_auto_takes_highs_and_branches_where_data_outweighs_the_choices():
    assert solve(sparse(ball())).dro.backend == "highs"
    center = dro.Sample(*make_data(200, 5))
    results = solve(sparse(classifier(center)))
    assert results.dro.backend == "structured"
    assert results.problem.lower_bound == close(best_subset(classifier(center)))


def test_integer_coefficients_with_fractional_bounds_when_maximising(backend):
    m = ball()
    m.b.fix(0.1)
    grid = []
    for point in itertools.product(range(-2, 2), repeat=3):
        m.w.set_values(dict(enumerate(point)))
        grid.append(m.risk.evaluate())
    for w in m.w.values():
        w.domain, w.bounds = pyo.Integers, (-2.5, 1.7)
    m.obj.expr, m.obj.sense = -m.risk.worst_case, pyo.maximize
    assert certified_value(m, backend) == close(-min(grid))
    assert (values(m.w) == values(m.w).round()).all()


@pytest.mark.parametrize("build", [ball, lambda: ball("hinge", 1)])
def test_infeasible_and_unbounded(build, backend):
    m = build()
    m.n = pyo.Var(range(2), domain=pyo.Integers, bounds=(0, 5))
    m.odd = pyo.Constraint(expr=2 * m.n[0] - 2 * m.n[1] == 1)
    assert solve(m, backend).solver.termination_condition == "infeasible"
    m.obj.expr -= 5 * m.b
    assert solve(m, backend).solver.termination_condition == "infeasible"
    m.odd.set_value(2 * m.n[0] - 2 * m.n[1] == 2)
    assert solve(m, backend).solver.termination_condition == "unbounded"


def test_a_risk_limit_that_only_the_relaxation_meets(backend):
    m = sparse(ball(), most=1)
    m.limit = pyo.Constraint(expr=m.risk.worst_case <= best_subset(ball(), 1) - 1e-3)
    assert solve(m, backend).solver.termination_condition == "infeasible"


def test_limits_are_reported(backend):
    assert solve(sparse(ball()), backend, timelimit=0).solver.termination_condition == "maxTimeLimit"
    results = solve(sparse(ball()), backend, options={"max_rounds": 1})
    assert results.problem.lower_bound - 1e-6 <= reference("log") <= results.problem.upper_bound + 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_integer_least_squares_against_enumeration(seed, backend):
    rng = np.random.default_rng(seed)
    A, target, weights = rng.normal(size=(4, 3)), 3 * rng.normal(size=4), rng.integers(-3, 4, 3)
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(3), domain=pyo.Integers, bounds=(-3, 3))
    x = list(m.x.values())
    m.row = pyo.Constraint(expr=sum(int(w) * v for w, v in zip(weights, x, strict=True)) + x[0] <= 1.5)
    m.disc = pyo.Constraint(expr=sum(v**2 for v in x) <= 7.5)
    m.obj = pyo.Objective(expr=sum(residual**2 for residual in A @ x - target))
    grid = np.array(list(itertools.product(range(-3, 4), repeat=3)))
    grid = grid[(grid @ weights + grid[:, 0] <= 1.5) & ((grid**2).sum(axis=1) <= 7.5)]
    assert certified_value(m, backend) == close(((grid @ A.T - target) ** 2).sum(axis=1).min())
