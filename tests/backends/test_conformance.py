"""What every back end must do. One that cannot run here is skipped, with the sentence that a user would get."""

import sys
from functools import cache

import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from pyomo_dro.backends import BACKENDS
from tests.backends.support import MODELS, ball, intersection, require
from tests.support import certified_value, classifier, close, make_data, solve, values


@pytest.fixture(params=["auto", *BACKENDS])
def backend(request):
    return require(request.param)


@cache
def reference(name):
    return certified_value(MODELS[name](), "clarabel", options={"gap": 1e-7})


def ending(model, backend, **arguments):
    return str(solve(model, backend, **arguments).solver.termination_condition)


@pytest.mark.parametrize("name", MODELS)
def test_value_and_certificate(name, backend):
    m = MODELS[name]()
    assert certified_value(m, backend) == close(reference(name))
    assert m.risk.evaluate() <= m.risk.worst_case.value + 2e-6


@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_duals_are_derivatives_by_the_right_hand_side(loss, backend):
    m = ball(loss)
    m.limit = pyo.Param(range(3), initialize=[0.2, 0.3, 0.1], mutable=True)
    m.equal = pyo.Constraint(expr=m.b + m.w[0] == m.limit[0])
    m.above = pyo.Constraint(expr=m.w[0] + m.w[1] >= m.limit[1])
    m.inside = pyo.Constraint(expr=sum(w**2 for w in m.w.values()) <= m.limit[2])
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    certified_value(m, backend)
    found = [m.dual[row] for row in (m.equal, m.above, m.inside)]
    for limit, dual in zip(m.limit.values(), found, strict=True):
        ends = []
        for step in (1e-3, -2e-3):
            limit.value += step
            ends.append(certified_value(m, "clarabel"))
        limit.value += 1e-3
        assert dual == pytest.approx((ends[0] - ends[1]) / 2e-3, abs=2e-3)
    assert abs(found[2]) > 0.01


@pytest.mark.parametrize("build", [ball, lambda: ball("hinge", 1), intersection])
def test_infeasible_and_unbounded(build, backend):
    m = build()
    m.impossible = pyo.Constraint(expr=m.risk.worst_case <= -0.1)
    assert ending(m, backend) == "infeasible"
    m.obj.expr -= 5 * m.b
    assert ending(m, backend) == "infeasible"
    m.impossible.deactivate()
    assert ending(m, backend) == "unbounded"
    assert m.b.value is None


def test_a_distant_minimum_is_not_taken_for_unbounded(backend):
    m = pyo.ConcreteModel()
    m.x = pyo.Var()
    m.obj = pyo.Objective(expr=1e-4 * m.x**2 - 2000 * m.x)
    assert certified_value(m, backend) == close(-1e10)


def test_a_distant_feasible_set_is_not_taken_for_empty(backend):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(2), bounds=(0, None))
    m.far = pyo.Constraint(expr=m.x[0] + m.x[1] >= 1e10)
    m.obj = pyo.Objective(expr=m.x[0] + 2 * m.x[1])
    assert ending(m, backend) != "infeasible"
    assert backend == "structured" or m.x[0].value == close(1e10)


def test_contradictory_bounds_and_empty_models(backend):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=(2, 1))
    m.obj = pyo.Objective(expr=m.x + 1)
    assert ending(m, backend) == "infeasible"
    m.x.bounds = (1, 2)
    assert certified_value(m, backend) == close(2)
    m.x.fix(2)
    assert certified_value(m, backend) == close(3)
    m.false = pyo.Constraint(expr=m.x <= 1)
    assert ending(m, backend) == "infeasible"


@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_the_units_of_a_column_change_nothing(loss, backend):
    X, y = make_data(30, 3)
    expected = certified_value(classifier(dro.Sample(X, y), radius=0, loss=loss), "clarabel")
    m = classifier(dro.Sample(X * [1e-8, 1, 1e6], y), radius=0, loss=loss)
    assert certified_value(m, backend) == close(expected)


def test_separable_data_has_no_minimiser(backend):
    X, _ = make_data(20, 2)
    results = solve(classifier(dro.Sample(X, X[:, 0] > 0), radius=0), backend)
    assert "no minimiser" in results.solver.termination_message


def test_limits_leave_valid_bounds(backend):
    assert ending(intersection(), backend, timelimit=0) == "maxTimeLimit"
    m = intersection()
    results = solve(m, backend, options={"max_rounds": 1})
    assert results.solver.termination_condition == "maxIterations"
    assert results.problem.lower_bound <= reference("intersection") <= results.problem.upper_bound
    assert np.isfinite(values(m.w)).all()


def test_silent_unless_asked(backend, capfd):
    solve(ball("hinge", 1), backend)
    assert capfd.readouterr() == ("", "")
    solve(ball("hinge", 1), backend, tee=True)
    assert "lower bound" in capfd.readouterr().out


@pytest.mark.parametrize(("name", "package"), [("gurobi", "gurobipy"), ("mosek", "mosek"), ("highs", "highspy")])
def test_a_missing_package_is_one_sentence(name, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(dro.SolverUnavailableError, match=f"pip install {package}"):
        solve(ball(), name)


def test_gurobi_takes_cones_in_one_round_and_explains_its_size_limit():
    assert solve(ball("hinge"), require("gurobi")).dro.rounds == 1
    expected = certified_value(ball("hinge", rows=250))
    assert certified_value(ball("hinge", rows=250), "gurobi") == close(expected)
    try:
        solve(ball("hinge", rows=2100), "gurobi")
    except dro.LicenceLimitError as error:
        assert "too large for this Gurobi licence" in str(error)
    else:
        pytest.skip("This Gurobi licence has no size limit.")
