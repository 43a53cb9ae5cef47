"""Other solvers and writers get the whole model, or an error."""

import math

import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunct, Disjunction
from pyomo.repn import generate_standard_repn

import pyomo_dro as dro
from pyomo_dro.program import limits
from tests.support import certified_value, classifier, close, make_data, solve

CENTER = dro.Sample(*make_data(24, 5))
needs_ipopt = pytest.mark.skipif(not pyo.SolverFactory("ipopt").available(False), reason="Ipopt is not on the PATH")


def value_on(solver, m):
    assert pyo.check_optimal_termination(pyo.SolverFactory(solver).solve(m))
    return pyo.value(m.obj)


def svm():
    m = classifier(CENTER, metric=dro.Metric(1), loss="hinge", attack_radius=0.05, attack_norm=1)
    m.mine = pyo.Constraint(expr=m.w[0] + m.w[1] >= 0.5)
    return m


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("norm", [1, 2, math.inf])
@pytest.mark.parametrize("solver", [pytest.param("ipopt", marks=needs_ipopt), "gurobi_direct_minlp"])
def test_log_loss(solver, norm, explicit):
    m = classifier(CENTER, metric=dro.Metric(norm), attack_radius=0.05)
    m.mine = pyo.Constraint(expr=m.w[0] >= 0.5)
    expected = certified_value(m.clone())
    if explicit:
        pyo.TransformationFactory("dro.expand").apply_to(m)
        assert m.nconstraints() > 48
    assert value_on(solver, m) == close(expected, 1e-4)


@needs_ipopt
@pytest.mark.parametrize("loss", ["log", "smooth_hinge"])
def test_any_norm_on_ipopt(loss):
    m = classifier(CENTER, metric=dro.Metric(3), loss=loss, attack_radius=0.05, attack_norm=1.5)
    assert value_on("ipopt", m.clone()) == close(certified_value(m), 1e-5)


@pytest.mark.parametrize(
    "solver", ["highs", "appsi_highs", "gurobi_direct", "gurobi_direct_v2", "gurobi_persistent_v2"]
)
def test_a_linear_model_on_linear_solvers(solver):
    assert value_on(solver, svm()) == close(certified_value(svm()))


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_written_files_hold_the_whole_model(suffix, tmp_path):
    import highspy

    path, highs = str(tmp_path / f"model.{suffix}"), highspy.Highs()
    svm().write(path)
    highs.silent()
    highs.readModel(path)
    highs.run()
    assert highs.getObjectiveValue() == close(certified_value(svm()))


@pytest.mark.parametrize("name", ["highs", "appsi_highs", "gurobi_direct"])
def test_expanded_rows_follow_params_and_data(name):
    m = pyo.ConcreteModel()
    m.radius, m.attack = pyo.Param(mutable=True, initialize=0.0), pyo.Param(mutable=True, initialize=0.0)
    m.w = pyo.Var(range(5))
    m.loss = dro.AdversarialHingeLossBlock(coef=m.w, attack_radius=m.attack, attack_norm=1)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=CENTER, radius=m.radius, metric=dro.Metric(1))
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    solver = pyo.SolverFactory(name)
    for change in (
        lambda: None,
        lambda: m.attack.set_value(0.1),
        lambda: m.radius.set_value(0.05),
        lambda: m.risk.set_center(CENTER[:20]),
    ):
        change()
        solver.solve(m)
        assert pyo.value(m.obj) == close(certified_value(m.clone()))


def test_dro_solves_an_expanded_model_and_fills_every_dual():
    m = svm()
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    expected = value_on("highs", m)
    assert certified_value(m) == close(expected)
    assert all(row in m.dual for row in m.component_data_objects(pyo.Constraint, active=True))


def test_a_reader_that_does_not_expand_cannot_take_the_block_for_linear():
    (row,) = svm().risk.component_data_objects(pyo.Constraint)
    assert row.body.polynomial_degree() is None
    with pytest.raises(ValueError, match="Supremum"):
        generate_standard_repn(row.body)


def test_an_expansion_past_the_limit_is_refused_whole(monkeypatch):
    m = svm()
    m.size = dro.NormBlock(of=m.w, norm=1)
    m.big = dro.WassersteinBallBlock(loss=m.loss, center=dro.Sample(*make_data(3000, 5)), radius=0.1)
    monkeypatch.setattr(limits, "MOST_COEFFICIENTS", 10_000)
    with pytest.raises(dro.UnsupportedModelError, match=r"big: .*SolverFactory\('dro'\)"):
        pyo.TransformationFactory("dro.expand").apply_to(m)
    assert m.nconstraints() == 4


def test_a_scaled_model_is_right_on_other_solvers_and_refused_by_dro():
    m = svm()
    m.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.scaling_factor[m.w[0]], m.scaling_factor[m.risk.worst_case] = 100, 0.1
    for rename in (False, True):
        scaled = pyo.TransformationFactory("core.scale_model").create_using(m, rename=rename)
        pyo.SolverFactory("highs").solve(scaled)
        assert pyo.value(next(scaled.component_data_objects(pyo.Objective))) == close(certified_value(m.clone()))
        with pytest.raises(dro.UnsupportedModelError, match="scale_model"):
            solve(scaled)


def test_a_block_inside_a_disjunct():
    m = svm()
    m.either = Disjunct([0, 1])
    for number, limit in enumerate((0.6, 1.0)):
        m.either[number].size = dro.NormBlock(of=m.w, norm=[math.inf, 1][number])
        m.either[number].limit = pyo.Constraint(expr=m.either[number].size.bound <= limit)
    m.choice = Disjunction(expr=list(m.either.values()))
    pyo.TransformationFactory("gdp.bigm").apply_to(m, bigM=100)
    boxed, sparse = svm(), svm()
    boxed.w.setlb(-0.6)
    boxed.w.setub(0.6)
    sparse.size = dro.NormBlock(of=sparse.w, norm=1)
    sparse.size.bound.setub(1)
    assert value_on("highs", m) == close(min(certified_value(boxed), certified_value(sparse)), 1e-4)


def test_dro_refuses_rows_that_a_transformation_rewrote():
    m = svm()
    m.same = pyo.Constraint(expr=m.w[0] == m.w[2])
    pyo.TransformationFactory("contrib.aggregate_vars").apply_to(m)
    with pytest.raises(dro.UnsupportedModelError, match="changed the rows of 'risk'"):
        solve(m)
