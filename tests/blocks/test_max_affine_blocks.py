import itertools
import math

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp

import pyomo_dro as dro
from pyomo_dro.divergences import KL
from tests.max_affine_support import (
    check_distribution,
    distance,
    literal_value,
    literal_worst_case,
    pyomo_model,
    random_case,
)
from tests.support import certified_value, close, literal_minimum, values

CASES = itertools.product([1, 2], [1, 2, math.inf], ["none", "box", "half", "polyhedron"])
CASES = [{"balls": balls, "norm": norm, "kind": kind, "spare": 0.1} for balls, norm, kind in CASES]
CASES += [{"norm": 3, "kind": kind} for kind in ("none", "box")]
CASES += [{"balls": 2, "norm": norm, "kind": "box", "spare": 0} for norm in (1, 2, math.inf)]
CASES += [{"balls": 2, "spare": 3}, {"radius": 0}, {"cost": np.full(3, math.inf)}]


@pytest.mark.parametrize(("seed", "fixed"), list(enumerate(CASES)))
def test_random_models_match_cvxpy(seed, fixed):
    case = random_case(seed, rows=5, **fixed)
    expected = literal_value(case)
    for backend in ("structured", "clarabel"):
        m = pyomo_model(case)
        assert certified_value(m, backend) == close(expected)
    if case.norm in (1, math.inf):
        assert pyo.check_optimal_termination(pyo.SolverFactory("highs").solve(m))
        assert pyo.value(m.obj) == close(expected)
    m.x.set_values(dict(enumerate([0.5, -0.8, 0.2])))
    assert m.risk.evaluate() == close(literal_value(case, values(m.x)))
    check_distribution(case, m)


@pytest.mark.parametrize(("norm", "balls"), [(1, 1), (2, 1), (math.inf, 1), (1, 2)])
def test_integer_decisions_match_enumeration(norm, balls):
    case = random_case(3, balls, rows=4, norm=norm, kind="box", radius=3, spare=0.5, tail=None)
    m = pyomo_model(case)
    m.x[0].domain = pyo.Integers
    found, each = certified_value(m), []
    for value in (-1, 0, 1):
        m.x[0].fix(value)
        each.append(certified_value(m, "clarabel"))
    assert found == close(min(each))


def newsvendor(demand, radius, norm=1, support=None):
    m, products = pyo.ConcreteModel(), list(demand.columns)
    m.order = pyo.Var(products, bounds=(0, None))
    m.space = pyo.Constraint(expr=sum(m.order.values()) <= 0.9 * demand.X.mean(axis=0).sum())
    m.cost = dro.MaxAffineLossBlock(
        products,
        slopes=lambda m, p: [{p: -1}, {p: 2 + p % 3}],
        offsets=lambda m, p: [m.order[p], -(2 + p % 3) * m.order[p]],
    )
    m.total = dro.SumLossBlock(terms=m.cost)
    m.risk = dro.WassersteinBallBlock(
        loss=m.total, center=demand, radius=radius, metric=dro.Metric(norm=norm), support=support
    )
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


@pytest.mark.parametrize("radius", [0.5, 9])
@pytest.mark.parametrize(("norm", "upper"), [(1, 10), (1, math.inf), (1, None), (2, None), (math.inf, None)])
def test_a_sum_equals_the_enumeration_of_its_combinations(radius, norm, upper):
    demand, order = dro.Sample(np.random.default_rng(0).uniform(1, 9, (8, 3))), cp.Variable(3, nonneg=True)
    rates = [np.array(choice, float) for choice in itertools.product(*([-1, 2 + p] for p in range(3)))]
    A, b = np.vstack([-np.eye(3), np.eye(3)]), np.repeat([0, upper] if upper else [math.inf] * 2, 3)
    pieces = [(cp.Constant(rate), -rate @ order) for rate in rates]
    value, constraints = literal_worst_case(pieces, [demand], [radius], norm, [1] * 3, A[b < math.inf], b[b < math.inf])
    expected = literal_minimum(value, [*constraints, cp.sum(order) <= 0.9 * demand.X.mean(axis=0).sum()])
    m = newsvendor(demand, radius, norm, upper and dro.Polyhedron(0, upper))
    assert [certified_value(m, backend) for backend in ("structured", "clarabel")] == [close(expected)] * 2
    worst = m.risk.worst_case_distribution()
    assert worst.weights @ ((worst.X - values(m.order)) @ np.array(rates).T).max(axis=1) == close(expected)
    assert distance(worst, demand, norm, 1) <= radius * (1 + 1e-8)
    assert upper is None or 0 <= worst.X.min() <= worst.X.max() <= upper
    assert pyo.check_optimal_termination(pyo.SolverFactory("highs").solve(m))
    assert pyo.value(m.obj) == close(expected)


@pytest.mark.parametrize("norm", [1, 2, 3, math.inf])
def test_a_sum_with_variable_slopes_equals_its_enumeration(norm):
    center, m = dro.Sample(np.random.default_rng(1).normal(size=(9, 3))), pyo.ConcreteModel()
    m.x = pyo.Var(range(2), bounds=(-2, 2))
    first = [({0: m.x[0], 1: 1 - m.x[1]}, m.x[1]), ({0: -1.0}, -m.x[0])]
    second = [({2: 1 + m.x[0]}, 0.0), ({2: m.x[1] - 2}, m.x[0]), ({}, 0.3)]
    both = [(a | b, c + d) for (a, c), (b, d) in itertools.product(first, second)]
    for name, pieces in (("first", first), ("second", second), ("both", both)):
        m.add_component(name, dro.MaxAffineLossBlock(slopes=[p[0] for p in pieces], offsets=[p[1] for p in pieces]))
    m.total = dro.SumLossBlock(terms=[m.first, m.second])
    metric = dro.Metric(norm=norm, feature_cost=[1, 2, 0.5])
    m.risk = dro.WassersteinBallBlock([0, 1], loss={0: m.total, 1: m.both}, center=center, radius=0.4, metric=metric)
    m.obj = pyo.Objective(expr=m.risk[1].worst_case)
    expected = certified_value(m)
    m.obj.expr = m.risk[0].worst_case
    assert certified_value(m) == close(expected)


def test_fifty_products_in_raw_units():
    demand = dro.Sample(np.random.default_rng(0).uniform(0, 1, (40, 50)) * np.geomspace(10, 1e4, 50))
    m = newsvendor(demand, 2000, support=dro.Polyhedron(0, demand.X.max(axis=0) * 1.02))
    assert certified_value(m, "structured") == close(certified_value(m, "clarabel"))


FRAME = pd.DataFrame(np.random.default_rng(2).uniform(0, 1, (6, 3)), columns=["a", "b", "c"])
SLOPES = np.array([[1.0, 0, -2], [0.5, 3, 0]])


def fixed_loss(slopes=SLOPES, offsets=(0.1, -1), center=None, **arguments):
    m = pyo.ConcreteModel()
    m.loss = dro.MaxAffineLossBlock(slopes=slopes, offsets=offsets)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=center or dro.Sample(FRAME), radius=1.5, **arguments)
    return m


def test_every_spelling_of_slopes_and_support_gives_one_value():
    plain = dro.Polyhedron([0, -math.inf, 0], [1, 2, math.inf], [[1, 1, 0]], [2.5])
    expected = fixed_loss(center=dro.Sample(sp.csr_array(FRAME.to_numpy())), support=plain).risk.evaluate()
    assert expected < fixed_loss().risk.evaluate() - 0.01
    table = pd.DataFrame(SLOPES, columns=FRAME.columns, index=["low", "high"])[["c", "a", "b"]]
    named = dro.Polyhedron({"c": 0, "a": 0}, pd.Series({"b": 2, "a": 1}), [{"b": 1, "a": 1}], 2.5)
    rows = dro.Polyhedron(
        A=sp.csr_array([[-1, 0, 0], [0, 0, -3], [2, 0, 0], [0, 1, 0], [1, 1, 0]]), b=[0, 0, 2, 2, 2.5]
    )
    for slopes, offsets, support in [
        ([{"c": -2, "a": 1}, {"b": 3, "a": 0.5}], [0.1, -1], named),
        (table, pd.Series({"high": -1, "low": 0.1}), rows),
        (pl.from_pandas(table), np.array([0.1, -1]), plain),
    ]:
        m = fixed_loss(slopes, offsets, support=support)
        assert m.risk.evaluate() == close(expected)
    assert m.risk.worst_case_distribution().columns == ("a", "b", "c")


def test_variables_indexed_by_piece_and_column_and_mutable_numbers():
    m = pyo.ConcreteModel()
    m.a = pyo.Var([1, 2], ["c", "b", "a"], bounds=lambda m, k, c: (SLOPES[k - 1, "abc".index(c)],) * 2)
    m.b, m.top = pyo.Param([1, 2], initialize={1: 0, 2: -1}, mutable=True), pyo.Param(initialize=9, mutable=True)
    m.loss = dro.MaxAffineLossBlock(slopes=m.a, offsets=m.b)
    shared = {"metric": dro.Metric(norm=1), "support": dro.Polyhedron(0, m.top)}
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=dro.Sample(FRAME), radius=1.5, **shared)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    for m.b[1].value, m.top.value in ((0, 9), (2, 9), (2, 1)):
        expected = fixed_loss(offsets=[m.b[1].value, -1], **shared).risk.evaluate()
        pyo.SolverFactory("highs").solve(m)
        assert pyo.value(m.obj) == close(expected)
        assert certified_value(m) == close(expected)


def test_two_centres_are_matched_by_column_name():
    found = []
    for second in (FRAME / 2, (FRAME / 2)[["c", "a", "b"]]):
        m = fixed_loss()
        support = dro.Polyhedron(upper={"a": 1, "b": 1.2})
        centers = [dro.Sample(FRAME), dro.Sample(second)]
        m.both = dro.IntersectionBallBlock(loss=m.loss, centers=centers, radii=[0.4, 0.4], support=support)
        found.append(m.both.evaluate())
    assert found[0] == close(found[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"support": dro.Polyhedron(upper={"b": 0.7})}, "Row 5 of the data is outside the support: column 'b' is 0.96"),
        ({"support": dro.Polyhedron(A=[[0, 1, 1]], b=[1.1])}, r"Row 0 .* row 0 of A, on the columns \['b', 'c'\]"),
        ({"support": dro.Polyhedron(lower={"d": 0})}, "lower has the unknown column 'd'"),
        ({"support": dro.Polyhedron(lower=[0, 0])}, "lower has 2 entries, but there are 3"),
        ({"support": dro.Polyhedron(2, 1)}, "support is empty: column 'a'"),
        ({"support": dro.Polyhedron(math.nan)}, "lower is NaN"),
        ({"support": (0, 1)}, "support must be a Polyhedron"),
        ({"slopes": [{"a": 1}, {"A": 1}]}, r"slopes\[1\] has the unknown column 'A'"),
        ({"slopes": [{"a": 1}, 0], "center": dro.Sample(FRAME.to_numpy())}, "The data has no names"),
        ({"slopes": [[1, 2], [3, 4]]}, "has 2 entries, but the data has 3 columns"),
        ({"slopes": [[1, 2, math.nan], 0]}, "slopes holds NaN"),
        ({"slopes": [[1, 2, "3"], 0]}, "must hold variables"),
        ({"slopes": []}, "at least one piece"),
        ({"offsets": [1]}, "slopes has 2 rows, but offsets has 1"),
        ({"center": dro.Sample(FRAME, categories=[["x"]] * 6)}, "max-affine loss, which does not work with categories"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fixed_loss(**arguments)


def test_what_does_not_split_or_is_not_offered_is_refused():
    demand = dro.Sample(FRAME.to_numpy())
    for norm, support in ((2, dro.Polyhedron(0)), (1, dro.Polyhedron(A=[[1, 1, 1]], b=[3]))):
        with pytest.raises(dro.UnsupportedModelError, match="splits exactly only"):
            newsvendor(demand, 1, norm, support)
    m = newsvendor(demand, 1)
    m.twice = dro.SumLossBlock(terms=[m.cost, m.cost[1]])
    with pytest.raises(dro.UnsupportedModelError, match="both use the column 1"):
        m.other = dro.WassersteinBallBlock(loss=m.twice, center=demand, radius=1)
    m.regression = dro.AdversarialAbsoluteLossBlock(coef=m.order)
    labelled = dro.Sample(demand.X, np.arange(6.0))
    for loss, center, message in [
        (m.total, demand, "sum of max-affine terms does not work with two balls"),
        (m.cost[0], labelled, "does not work with labels on two balls"),
        (m.cost[0], dro.Sample(demand.X, categories=[["x"]] * 6), "does not work with categories"),
        (m.regression, labelled, "regression loss, which does not work with two balls"),
    ]:
        with pytest.raises(dro.UnsupportedModelError, match=message):
            m.other = dro.IntersectionBallBlock(loss=loss, centers=[center, center], radii=[1, 1])
    for loss in (m.cost[0], m.regression):
        with pytest.raises(dro.UnsupportedModelError, match="which does not work with"):
            m.other = dro.RegularizedAdversarialBlock(loss=loss, center=labelled, divergence=KL(1), radius=0.1)
