import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from tests.max_affine_support import cvar, literal_worst_case
from tests.support import certified_value, classifier, close, literal_minimum, make_data, solve, values

RNG = np.random.default_rng(0)
CENTERS = [dro.Sample(RNG.uniform(0.5, 2, (7, 2))), dro.Sample(RNG.uniform(0.6, 2.2, (4, 2)))]
CAPACITIES = {"first": 3.0, "second": 2.0}
USES = {"first": np.array([1.0, 2.0]), "second": np.array([1.5, 0.2])}


def ball_arguments(balls, norm):
    if balls == 1:
        return {"center": CENTERS[0], "radius": 0.05}
    gap = dro.wasserstein_distance(*CENTERS, dro.Metric(norm=norm))
    return {"centers": CENTERS, "radii": [0.3 * gap, 0.75 * gap]}


def production(norm=2, **arguments):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(2), bounds=(0, None))
    m.safe = dro.ChanceConstraintBlock(
        slopes={name: [use[j] * m.x[j] for j in range(2)] for name, use in USES.items()},
        offsets={name: -limit for name, limit in CAPACITIES.items()},
        **{"tail": 0.2, "metric": dro.Metric(norm=norm), **arguments},
    )
    m.profit = pyo.Objective(expr=2 * m.x[0] + m.x[1], sense=pyo.maximize)
    return m


@pytest.mark.parametrize("joint", [True, False])
@pytest.mark.parametrize("balls", [1, 2])
@pytest.mark.parametrize(("norm", "upper"), [(1, 2.3), (2, None), (2, 2.3), (math.inf, 2.3)])
def test_chance_constraints_match_cvxpy_and_are_safe(joint, balls, norm, upper):
    sets, x, constraints = ball_arguments(balls, norm), cp.Variable(2, nonneg=True), []
    rows = [(cp.multiply(USES[name], x), -CAPACITIES[name]) for name in USES]
    faces = (np.eye(2), np.full(2, upper)) if upper else (np.empty((0, 2)), np.empty(0))
    for group in [rows] if joint else [[row] for row in rows]:
        tau = cp.Variable()
        pieces = [(0 * x, tau)] + [(slope / 0.2, tau + (offset - tau) / 0.2) for slope, offset in group]
        value, more = literal_worst_case(pieces, CENTERS[:balls], sets.get("radii", [0.05]), norm, [1, 1], *faces)
        constraints += [value <= 0, *more]
    expected = -literal_minimum(-2 * x[0] - x[1], constraints)
    for backend in ("structured", "clarabel"):
        m = production(norm, joint=joint, support=dro.Polyhedron(upper=upper), **sets)
        assert certified_value(m, backend) == close(expected)
    assert m.safe.evaluate() == close(0)
    for key, risk in m.safe.risk.items():
        worst = risk.worst_case_distribution()
        excess = np.max([worst.X @ (USES[k] * values(m.x)) - CAPACITIES[k] for k in (USES if joint else [key])], axis=0)
        assert cvar(excess, worst.weights, 0.2) == close(0)
        assert worst.weights[excess > 1e-5].sum() <= 0.2
    if norm != 2:
        assert pyo.check_optimal_termination(pyo.SolverFactory("highs").solve(m))
        assert pyo.value(m.profit) == close(expected)


def test_a_chance_constraint_that_cannot_hold_is_infeasible():
    m = production(center=CENTERS[0], radius=0.05, support=dro.Polyhedron(upper=2.3))
    m.x[0].setlb(5)
    assert solve(m).solver.termination_condition == pyo.TerminationCondition.infeasible


def test_a_clone_new_data_and_deactivation():
    m = production(center=CENTERS[0], radius=0.05, joint=False)
    before, other = certified_value(m), m.clone()
    other.safe.set_center(CENTERS[1])
    assert certified_value(other) == close(certified_value(production(center=CENTERS[1], radius=0.05, joint=False)))
    assert certified_value(m) == close(before)
    m.safe.deactivate()
    m.x.setub(10)
    assert certified_value(m) == close(30)


def test_an_indexed_chance_constraint_with_a_mutable_tail():
    m, demand = pyo.ConcreteModel(), dro.Sample(np.arange(10.0)[:, None])
    m.stock, m.tail = pyo.Var([1, 2]), pyo.Param(initialize=0.2, mutable=True)
    m.safe = dro.ChanceConstraintBlock(
        [1, 2], slopes=lambda m, k: [[k]], offsets=lambda m, k: [-m.stock[k]], tail=m.tail, center=demand, radius=0.1
    )
    m.obj = pyo.Objective(expr=m.stock[1] + m.stock[2])
    assert certified_value(m) == close(3 * (8.5 + 0.1 / 0.2))
    m.tail = 0.5
    assert certified_value(m) == close(3 * (7 + 0.1 / 0.5))


@pytest.mark.parametrize("tail", [0.03, 0.3, 1])
def test_a_slack_cvar_is_tight_and_is_the_sample_cvar_plus_the_price_of_the_radius(tail):
    m, center = pyo.ConcreteModel(), CENTERS[0]
    m.x = pyo.Var(range(2), bounds=(1, 2))
    m.loss = dro.MaxAffineLossBlock(slopes=[m.x], offsets=[0])
    m.cvar = dro.CVaRLossBlock(loss=m.loss, tail=tail)
    m.risk = dro.WassersteinBallBlock(loss=m.cvar, center=center, radius=0.1)
    m.limit, m.obj = pyo.Constraint(expr=m.risk.worst_case <= 1e3), pyo.Objective(expr=m.x[0] - m.x[1])
    certified_value(m)
    assert m.risk.worst_case.value == close(cvar(center.X @ [1, 2], center.weights, tail) + 0.1 * 5**0.5 / tail)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"center": CENTERS[0]}, "Give center and radius"),
        ({"center": CENTERS[0], "radius": 1, "radii": [1, 1]}, "Give center and radius"),
        ({"center": CENTERS[0], "radius": 1, "tail": 95}, "probability of failure"),
        ({"center": CENTERS[0], "radius": 1, "tail": 0}, "tail must be positive"),
        ({"center": CENTERS[0], "radius": 1, "joint": "no"}, "joint must be True or False"),
        ({"centers": CENTERS, "radii": [0.001, 0.001]}, "do not intersect"),
    ],
)
def test_bad_chance_constraints(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        production(**arguments)


def test_a_cvar_takes_only_a_max_affine_loss():
    m = classifier(dro.Sample(*make_data()))
    with pytest.raises(dro.UnsupportedModelError, match="A CVaR takes only a MaxAffineLossBlock"):
        m.cvar = dro.CVaRLossBlock(loss=m.loss, tail=0.1)
