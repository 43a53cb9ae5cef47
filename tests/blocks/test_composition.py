"""Blocks beside the user's own components, and under Pyomo's own operations."""

import io
import math
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from tests.support import certified_value, classifier, close, literal_ball, literal_minimum, make_data, solve, values

X, Y = make_data(60, 4)
CENTER = dro.Sample(X, Y)
both = pytest.mark.parametrize("backend", ["structured", "clarabel"])


def literal(radius=0.03, **settings):
    w, b = cp.Variable(4), cp.Variable()
    return w, b, *literal_ball(w, b, X, Y, radius, **settings)


def optimum(radius=0.03, **settings):
    return literal_minimum(*literal(radius, **settings)[2:])


@both
def test_quadratic_objective_and_constraints(backend):
    m = classifier(CENTER)
    m.t = pyo.Var(bounds=(0, 0.6))
    m.obj.expr += 0.1 * (m.w[0] - m.w[1] + 1) ** 2 + 0.05 * m.b**2 + 3
    m.ellipse = pyo.Constraint(expr=m.w[0] ** 2 + m.w[0] * m.w[2] + m.w[2] ** 2 + m.b <= 0.3)
    m.cone = pyo.Constraint(expr=m.t**2 >= m.w[1] ** 2 + 2 * m.w[3] ** 2)
    m.range = pyo.Constraint(expr=(-0.1, m.w[0] + m.w[3], 0.1))
    w, b, risk, rows = literal()
    rows += [cp.quad_form(w[[0, 2]], np.array([[1, 0.5], [0.5, 1]])) + b <= 0.3, cp.abs(w[0] + w[3]) <= 0.1]
    rows += [w[1] ** 2 + 2 * w[3] ** 2 <= 0.36]
    expected = literal_minimum(risk + 0.1 * (w[0] - w[1] + 1) ** 2 + 0.05 * b**2 + 3, rows)
    assert certified_value(m, backend) == close(expected)


@both
@pytest.mark.parametrize("order", [1, 2, math.inf, 2.5])
def test_norm_block_as_penalty_ridge_and_limit(order, backend):
    m = classifier(CENTER)
    m.size = dro.NormBlock(of=m.w, norm=order)
    m.step = dro.NormBlock(of=[m.w[0] - m.w[1], m.b + 1], norm=order)
    m.ridge = dro.NormBlock(of=m.w, norm=2)
    m.obj.expr += 0.02 * m.size.bound + 0.01 * m.ridge.bound**2
    m.limit = pyo.Constraint(expr=m.step.bound <= 0.7)
    w, b, risk, rows = literal()
    rows.append(cp.norm(cp.hstack([w[0] - w[1], b + 1]), order) <= 0.7)
    assert certified_value(m, backend) == close(
        literal_minimum(risk + 0.02 * cp.norm(w, order) + 0.01 * cp.sum_squares(w), rows)
    )
    assert m.size.bound.value == close(np.linalg.norm(values(m.w), order), 1e-9)


@both
def test_risk_limits_per_group_hold_true_values_even_when_slack(backend):
    groups = {"a": slice(0, 30), "b": slice(30, 60)}
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(range(4)), pyo.Var()
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b)
    m.risk = dro.WassersteinBallBlock(
        list(groups), loss=m.loss, center=lambda m, g: CENTER[groups[g]], radius={"a": 0.01, "b": 0.05}
    )
    m.unused = dro.WassersteinBallBlock(loss=m.loss, center=CENTER, radius=0.2)
    m.limits = pyo.Constraint(list(groups), rule=lambda m, g: m.risk[g].worst_case <= {"a": 0.62, "b": 5}[g])
    m.obj = pyo.Objective(expr=sum(w**2 for w in m.w.values()))
    w, b = cp.Variable(4), cp.Variable()
    risk, rows = literal_ball(w, b, X[:30], Y[:30], 0.01)
    assert certified_value(m, backend) == close(literal_minimum(cp.sum_squares(w), [*rows, risk <= 0.62]))
    for block, rows, radius in ((m.risk["b"], groups["b"], 0.05), (m.unused, slice(None), 0.2)):
        fixed = literal_ball(cp.Constant(values(m.w)), m.b.value, X[rows], Y[rows], radius)
        assert block.worst_case.value == close(literal_minimum(*fixed))


@both
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_a_total_defined_by_equalities(backend, sense):
    m = classifier(CENTER)
    m.cost, m.total, m.profit = pyo.Var(bounds=(0, None)), pyo.Var(domain=pyo.NonNegativeReals), pyo.Var()
    m.price = pyo.Constraint(expr=m.cost >= 0.1 * m.w[2])
    m.sum = pyo.Constraint(expr=m.total == m.cost + 2 * m.risk.worst_case)
    m.gain = pyo.Constraint(expr=m.profit == 5 - m.total)
    m.obj.set_value(m.total if sense == pyo.minimize else m.profit)
    m.obj.sense = sense
    certified_value(m, backend)
    w, _, risk, rows = literal()
    assert m.total.value == close(literal_minimum(cp.pos(0.1 * w[2]) + 2 * risk, rows))
    assert m.total.value == close(m.cost.value + 2 * m.risk.evaluate(), 1e-9)


def test_a_slack_total_follows_the_true_worst_case():
    m = classifier(CENTER)
    m.total = pyo.Var(bounds=(None, 9))
    m.sum = pyo.Constraint(expr=m.total == 1 + m.risk.worst_case)
    m.obj.set_value(sum((w - 0.1) ** 2 for w in m.w.values()) + m.b**2)
    certified_value(m)
    assert m.total.value == close(1 + m.risk.evaluate(), 1e-9)


@both
def test_coefficients_as_expressions_and_fixed_variables(backend):
    m = pyo.ConcreteModel()
    m.v = pyo.Var(range(3))
    m.v[2].fix(0.25)
    m.loss = dro.AdversarialLogLossBlock(coef=[m.v[0], m.v[0], 2 * m.v[1] - m.v[2], 0.5], intercept=m.v[2])
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=CENTER, radius=0.03)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    w, b, risk, rows = literal()
    assert certified_value(m, backend) == close(literal_minimum(risk, [*rows, w[0] == w[1], w[3] == 0.5, b == 0.25]))
    assert m.v[2].value == 0.25


def with_params():
    m = pyo.ConcreteModel()
    m.radius, m.attack, m.flip = (pyo.Param(mutable=True, initialize=value) for value in (0.03, 0.0, 1.0))
    m.scale = pyo.Param(range(4), mutable=True, initialize=1.0)
    m.w, m.b = pyo.Var(range(4)), pyo.Var()
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b, attack_radius=2 * m.attack, attack_scale=m.scale)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=CENTER, radius=m.radius, metric=dro.Metric(label_cost=m.flip))
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


@pytest.mark.parametrize("copy", [lambda m: m.clone(), lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_its_own_variables_and_params(copy):
    m = with_params()
    other = copy(m)
    other.radius, other.attack, other.flip, other.scale[1] = 0.1, 0.05, 3.0, 0.0
    assert certified_value(other) == close(optimum(0.1, attack_radius=0.1, label_cost=3, attack_scale=[1, 0, 1, 1]))
    assert m.b.value is None
    assert certified_value(m) == close(optimum())
    assert pyo.value(other.risk.rows["summary"].body) == close(0)


def test_a_clone_shares_its_samples():
    assert with_params().clone().risk.arguments["center"] is CENTER


def test_a_second_solve_sees_new_params_and_data():
    m = with_params()
    certified_value(m)
    m.radius = 0
    assert certified_value(m) == close(optimum(0))
    m.risk.set_center(CENTER[:30])
    assert certified_value(m) == close(literal_minimum(*literal_ball(cp.Variable(4), cp.Variable(), X[:30], Y[:30], 0)))
    m.radius = -1
    with pytest.raises(ValueError, match="risk: radius"):
        solve(m)


def test_abstract_model():
    m = pyo.AbstractModel()
    m.features, m.radius, m.flip = pyo.Set(), pyo.Param(), pyo.Param()
    m.w, m.b = pyo.Var(m.features), pyo.Var()
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=lambda m: m.b)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=CENTER, radius=m.radius, metric=dro.Metric(label_cost=m.flip))
    m.obj = pyo.Objective(rule=lambda m: m.risk.worst_case)
    for radius in (0.01, 0.1):
        data = {"features": {None: list("abcd")}, "radius": {None: radius}, "flip": {None: 2}}
        assert certified_value(m.create_instance({None: data})) == close(optimum(radius, label_cost=2))
    with pytest.raises(ValueError, match="create_instance"):
        solve(m)


def test_indexed_losses_with_an_indexed_param():
    m = pyo.ConcreteModel()
    m.cases = pyo.Set(initialize=[0, 1])
    m.radius = pyo.Param(m.cases, initialize={0: 0.01, 1: 0.1}, mutable=True)
    m.w, m.b = pyo.Var(m.cases, range(4)), pyo.Var(m.cases)
    m.loss = dro.AdversarialLogLossBlock(m.cases, coef=lambda m, k: m.w[k, :], intercept=m.b)
    m.risk = dro.WassersteinBallBlock(m.cases, loss=m.loss, center=CENTER, radius=m.radius)
    m.obj = pyo.Objective(expr=m.risk[0].worst_case + m.risk[1].worst_case)
    assert certified_value(m) == close(optimum(0.01) + optimum(0.1))


def test_a_deactivated_block_constrains_nothing():
    m = classifier(CENTER)
    m.size = dro.NormBlock(of=m.w, norm=1)
    m.size.bound.setub(0)
    assert certified_value(m) > optimum() + 0.01
    m.size.deactivate()
    assert certified_value(m) == close(optimum())


def test_looking_at_a_model_builds_nothing():
    m = with_params()
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    text = io.StringIO()
    m.pprint(text)
    m.display(ostream=io.StringIO())
    certified_value(m)
    m.display(ostream=io.StringIO())
    assert [m.dual[row] for row in m.component_data_objects(pyo.Constraint, active=True)] == [close(-1)]
    assert (m.nconstraints(), m.nvariables()) == (1, 6)
    assert "center = Sample(60 rows, 4 numeric columns)" in text.getvalue()
    assert len(text.getvalue().splitlines()) < 90


def at_least_one(bound):
    """A DC constraint whose left side is 1."""
    return dro.DCNormConstraintBlock(loss="hinge", omega=[1.0], anchors=[[0.0]], weights=[2.0], bound=bound)


def test_a_blocks_output_in_the_bound_of_a_dc_constraint():
    m = classifier(CENTER)
    m.obj.set_value(sum(w**2 for w in m.w.values()))
    m.dc = at_least_one(1.62 - m.risk.worst_case)
    w, _, risk, rows = literal()
    assert certified_value(m) == close(literal_minimum(cp.sum_squares(w), [*rows, risk <= 0.62]))
    m.wrong_way = at_least_one(m.risk.worst_case)
    with pytest.raises(dro.NotConvexError, match="wrong_way: bound"):
        solve(m)


@pytest.mark.parametrize("backend", ["auto", "clarabel", "highs"])
@pytest.mark.parametrize("as_norm", [False, True])
def test_tiny_limits_on_the_coefficients_of_huge_columns(backend, as_norm):
    m = classifier(dro.Sample(1e4 * X, Y), 300, dro.Metric(label_cost=1e4))
    m.size = dro.NormBlock(of=m.w, norm=2)
    m.limit = pyo.Constraint(expr=m.size.bound <= 2e-5 if as_norm else sum(w**2 for w in m.w.values()) <= 4e-10)
    w, _, risk, rows = literal()
    assert certified_value(m, backend) == close(literal_minimum(risk, [*rows, cp.norm(w) <= 0.2]))


def test_large_data_does_not_magnify_the_error_in_a_coefficient_expression():
    m = pyo.ConcreteModel()
    m.v = pyo.Var(range(4))
    m.loss = dro.AdversarialLogLossBlock(coef=[5 * v for v in m.v.values()])
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=dro.Sample(X * [1e6, 1, 1e-3, 1e5], Y), radius=0.03)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    assert certified_value(m, "clarabel") == close(m.risk.evaluate(), 1e-12)


def test_positions_mean_the_same_columns_for_every_sample():
    frame = pd.DataFrame(X, columns=list("abcd"))
    m, reordered = classifier(CENTER), dro.Sample(frame[list("dbca")], Y)
    m.risk.set_center(dro.Sample(frame, Y))
    value = certified_value(m)
    m.risk.set_center(reordered)
    assert m.risk.evaluate() == close(value, 1e-12)
    m.other = dro.WassersteinBallBlock(loss=m.loss, center=reordered, radius=0.1)
    with pytest.raises(ValueError, match="different orders"):
        solve(m)


def test_radii_follow_the_keys_of_the_centres():
    m, centers = classifier(CENTER), {"real": CENTER[:8], "other": CENTER[8:20]}
    certified_value(m)
    far = dro.wasserstein_distance(*centers.values())
    m.keyed = dro.IntersectionBallBlock(loss=m.loss, centers=centers, radii={"other": far, "real": 0.1})
    m.listed = dro.IntersectionBallBlock(loss=m.loss, centers=list(centers.values()), radii=[0.1, far])
    assert m.keyed.evaluate() == close(m.listed.evaluate())


def test_slices_inside_a_mapping():
    m = pyo.ConcreteModel()
    m.w = pyo.Var([0, 1], range(4), initialize=lambda m, group, k: group + 1)
    m.size = dro.NormBlock([0, 1], of={group: m.w[group, :] for group in (0, 1)}, norm=1)
    assert [block.tight_value() for block in m.size.values()] == [4, 8]


@pytest.mark.parametrize("seed", range(2))
def test_an_intercept_that_is_also_a_coefficient(seed):
    (X, y), (taller, its_y) = make_data(400, 12, seed), make_data(800, 12, seed + 10)
    y[:100] = 1
    m = classifier(dro.Sample(taller, its_y))
    m.second_loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.w[1])
    m.second = dro.WassersteinBallBlock(loss=m.second_loss, center=dro.Sample(X, y), radius=0.03)
    m.obj.expr += m.second.worst_case
    w, b = cp.Variable(12), cp.Variable()
    (risk, rows), (other, other_rows) = literal_ball(w, b, taller, its_y, 0.03), literal_ball(w, w[1], X, y, 0.03)
    assert certified_value(m, "structured") == close(literal_minimum(risk + other, rows + other_rows))


@pytest.mark.parametrize("shared", ["intercept", "coef"])
def test_a_level_coefficient_that_is_used_twice(shared):
    X, y = make_data(600, 12)
    y[:200] = 1
    center = dro.Sample(X, y, categories=np.arange(600) // 200)

    def solved(tied):
        m = pyo.ConcreteModel()
        m.w, m.b, m.g = pyo.Var(range(12)), pyo.Var(), pyo.Var(center.levels)
        level, given = m.g[center.levels[0]], {"coef": list(m.w.values()), "intercept": [m.b]}
        if tied:
            m.tie = pyo.Constraint(expr=given[shared][0] == level)
        else:
            given[shared][0] = level
        m.loss = dro.AdversarialLogLossBlock(coef=given["coef"], intercept=given["intercept"][0], level_coef=m.g)
        m.risk = dro.WassersteinBallBlock(loss=m.loss, center=center, radius=0.02)
        m.obj = pyo.Objective(expr=m.risk.worst_case)
        return certified_value(m, "clarabel" if tied else "structured"), m.risk.evaluate()

    assert solved(tied=False) == close(solved(tied=True))
