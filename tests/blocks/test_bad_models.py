"""Bad input gets an error that names the cause, and leaves the model as it was."""

import math

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunct, Disjunction

import pyomo_dro as dro
from tests.support import classifier, make_data, solve

X, Y = make_data()
CENTER = dro.Sample(X, Y)


def maximised(m):
    m.obj.sense = pyo.maximize
    return "obj"


def bounded_below(m):
    m.floor = pyo.Constraint(expr=m.risk.worst_case >= 0.6)
    return "floor"


def lower_bound(m):
    m.risk.worst_case.setlb(0.6)
    return "bounds of 'risk.worst_case'"


def fixed(m):
    m.risk.worst_case.fix(0.6)
    return "risk.worst_case"


def equal_to_a_constant(m):
    m.pinned = pyo.Constraint(expr=m.risk.worst_case == 0.65)
    return "pinned"


def total_maximised(m):
    m.total = pyo.Var(bounds=(None, 3))
    m.sum = pyo.Constraint(expr=m.total == m.b + m.risk.worst_case)
    m.obj.set_value(-m.total)
    return "'sum'"


def total_integer(m):
    m.total = pyo.Var(domain=pyo.Integers)
    m.sum = pyo.Constraint(expr=m.total == m.risk.worst_case)
    return "'sum'"


def difference_of_risks(m):
    m.other = dro.WassersteinBallBlock(loss=m.loss, center=CENTER[:20], radius=0.1)
    m.fair = pyo.Constraint(expr=m.risk.worst_case - m.other.worst_case <= 0.01)
    return "'other.worst_case' is pushed up by 'fair'"


def inside_a_square(m):
    m.obj.set_value((m.risk.worst_case - 1) ** 2)
    return "obj"


def fed_to_another_block(m):
    m.size = dro.NormBlock(of=[m.risk.worst_case - 1], norm=1)
    m.obj.set_value(m.size.bound)
    return "size: of"


PUSHED_UP = [
    maximised,
    bounded_below,
    lower_bound,
    fixed,
    equal_to_a_constant,
    total_maximised,
    total_integer,
    difference_of_risks,
    inside_a_square,
    fed_to_another_block,
]


@pytest.mark.parametrize("spoil", PUSHED_UP)
@pytest.mark.parametrize("route", ["dro", "expand", "write"])
def test_pushing_a_worst_case_up_is_refused_on_every_route(spoil, route, tmp_path):
    m = classifier(CENTER)
    culprit = spoil(m)
    routes = {"dro": solve, "expand": pyo.TransformationFactory("dro.expand").apply_to}
    with pytest.raises(dro.NotConvexError, match=culprit):
        routes.get(route, lambda m: m.write(str(tmp_path / "model.nl")))(m)
    assert m.b.value is None
    assert len(m.risk.auxiliary) == 0


@pytest.mark.parametrize(
    "body",
    [
        lambda m: m.w[0] * m.w[1] <= 1,
        lambda m: m.w[0] ** 2 >= 1,
        lambda m: m.w[0] ** 2 == 1,
        lambda m: m.w[0] ** 2 <= m.b**2,
        lambda m: m.w[0] ** 2 + 3 * m.w[0] * m.w[1] + m.w[1] ** 2 <= 1,
        lambda m: pyo.sin(m.b) <= 0.5,
    ],
)
def test_a_constraint_that_is_not_convex_is_named(body):
    m = classifier(CENTER)
    m.mine = pyo.Constraint(expr=body(m))
    with pytest.raises(dro.NotConvexError, match="'mine'"):
        solve(m)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"radius": -0.1}, "radius must be finite and not negative"),
        ({"radius": math.nan}, "radius is NaN"),
        ({"radius": "0.1"}, "radius must be a number"),
        ({"radius": lambda m: m.b}, "depends on a variable"),
        ({"center": X}, "center must be a Sample"),
        ({"center": dro.Sample(X[:, :3], Y)}, "coef has 4 entries, but the data has 3 columns"),
        ({"center": dro.Sample(X)}, "needs labels"),
        ({"center": dro.Sample(X, np.arange(40) % 3)}, "3 classes"),
        ({"center": dro.Sample(X, np.where(Y > 0, 2, 1))}, "positive="),
        ({"center": dro.Sample(X, Y, categories=Y)}, "needs level_coef"),
        ({"metric": 2}, "metric must be a Metric"),
        ({"metric": dro.Metric(feature_cost=[1, 2])}, "feature_cost has 2 entries"),
        ({"support": object()}, "does not work with a support"),
        ({"loss": "log"}, "must be a loss block"),
        ({"loss": dro.AdversarialLogLossBlock(coef=[1, 2, 3, 4])}, "added to the model first"),
    ],
)
def test_a_bad_argument_is_named_and_the_block_is_not_added(changed, cause):
    m = classifier(CENTER)
    before = list(m.component_map())
    with pytest.raises((ValueError, TypeError), match=f"extra: .*{cause}"):
        m.extra = dro.WassersteinBallBlock(**{"loss": m.loss, "center": CENTER, "radius": 0.1, **changed})
    assert list(m.component_map()) == before


def test_keywords_are_checked_at_once():
    with pytest.raises(TypeError, match=r"by keyword.*coef"):
        dro.AdversarialLogLossBlock([1.0, 2.0])
    with pytest.raises(TypeError, match="atack_radius"):
        dro.AdversarialLogLossBlock(coef=[1], atack_radius=1)


@pytest.mark.parametrize("index", [np.arange(4), pd.Index(list("abcd")), set("abcd")])
def test_an_unordered_index_is_not_matched_by_position(index):
    m = pyo.ConcreteModel()
    m.w = pyo.Var(index)
    m.loss = dro.AdversarialLogLossBlock(coef=m.w)
    with pytest.raises(ValueError, match="unordered"):
        m.risk = dro.WassersteinBallBlock(loss=m.loss, center=CENTER, radius=0.1)


def test_a_misspelled_column_is_named_and_the_old_centre_stays():
    frame = pd.DataFrame(X, columns=list("abcd"))
    m = classifier(dro.Sample(frame, Y))
    before = m.risk.arguments["center"]
    with pytest.raises(ValueError, match=r"\['D'\].*\['d'\]"):
        m.risk.set_center(dro.Sample(frame.rename(columns={"d": "D"}), Y))
    assert m.risk.arguments["center"] is before


def test_a_product_in_coef_is_named():
    m = classifier(CENTER)
    m.size = dro.NormBlock(of=[m.w[0] * m.b], norm=2)
    m.obj.expr += m.size.bound
    with pytest.raises(dro.NotConvexError, match="size: of must be linear"):
        solve(m)


def test_nan_in_the_users_own_constraint_is_named():
    m = classifier(CENTER)
    m.mine = pyo.Constraint(expr=math.nan * m.b + m.w[0] <= 1)
    with pytest.raises(ValueError, match="'mine' holds NaN"):
        solve(m)


def test_components_that_would_be_dropped_are_refused():
    m = classifier(CENTER)
    m.one = pyo.SOSConstraint(var=m.w, sos=1)
    with pytest.raises(dro.UnsupportedModelError, match="'one'"):
        solve(m)
    m.one.deactivate()
    m.either = Disjunct([0, 1])
    m.either[0].size = dro.NormBlock(of=m.w, norm=1)
    m.choice = Disjunction(expr=list(m.either.values()))
    with pytest.raises(dro.UnsupportedModelError, match="'either'"):
        solve(m)


def test_evaluate_needs_values():
    with pytest.raises(ValueError, match=r"w\[0\] has no value"):
        classifier(CENTER).risk.evaluate()
