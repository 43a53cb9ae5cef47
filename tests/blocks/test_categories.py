"""Categorical features against full enumeration."""

import math

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from tests.support import (
    CVXPY_LOSSES,
    category_scenarios,
    certified_value,
    classifier,
    close,
    expected_loss,
    literal_minimum,
    solve,
    transport_cost,
    values,
)


def random_case(seed):
    rng = np.random.default_rng(seed)
    sizes, rows = rng.integers(1, 4, rng.integers(1, 5)), int(rng.integers(20, 60))
    X, codes = rng.normal(size=(rows, seed % 3)), rng.integers(sizes, size=(rows, len(sizes)))
    y = np.where(X.sum(axis=1) + 2 * (codes == 0) @ rng.normal(size=len(sizes)) + rng.logistic(size=rows) > 0, 1, -1)
    costs = (
        rng.choice([0.1, 0.45, 1, math.inf], len(sizes), p=[0.3, 0.3, 0.3, 0.1])
        if seed % 2
        else np.full(len(sizes), 0.3)
    )
    metric = {
        "label_cost": [0.5, 3, math.inf][rng.integers(3)],
        "category_cost": costs,
        "category_exponent": [1, 1, 2, 1.5][seed % 4],
    }
    levels = [(column, level) for column, size in enumerate(sizes) for level in range(size + (seed % 5 == 0))]
    center = dro.Sample(X, y, categories=codes, weights=rng.random(rows))
    return center, levels, rng.choice([0.01, 0.1]), metric, ["log", "hinge", "smooth_hinge"][seed % 7 % 3]


def model_of(center, levels, radius, metric, loss):
    return classifier(center, radius, dro.Metric(**metric), loss, levels=levels, attack_radius=0.05)


def enumerated(center, levels, radius, metric, loss):
    w, b, g = cp.Variable(center.X.shape[1] + 1), cp.Variable(), cp.Variable(len(levels))
    choices = [[level for column, level in levels if column == k] for k in center.category_columns]
    rows = [
        (
            i,
            flip * center.signs[i],
            cost + (metric["label_cost"] if flip < 0 else 0),
            [pair in enumerate(choice) for pair in levels],
        )
        for i, row in enumerate(center.categories)
        for choice, cost in category_scenarios(choices, row, metric["category_cost"], metric["category_exponent"])
        for flip in ([1, -1] if metric["label_cost"] < math.inf else [1])
    ]
    points, labels, costs, indicators = map(np.array, zip(*rows, strict=True))
    price, potentials = cp.Variable(), cp.Variable(len(center))
    scores = np.pad(center.X, ((0, 0), (0, 1)))[points] @ w + b + indicators.astype(float) @ g
    losses = CVXPY_LOSSES[loss](0.05 * cp.norm(w) - cp.multiply(labels, scores))
    constraints = [losses <= potentials[points] + price * costs, cp.norm(w) <= price]
    return literal_minimum(radius * price + center.weights @ potentials, constraints)


@pytest.mark.parametrize("seed", [*range(24), 1200, 1308])  # in the last two, Clarabel ends a rough master inexactly
def test_value_and_distribution_match_enumeration(seed):
    case = center, levels, radius, metric, loss = random_case(seed)
    expected, fits = enumerated(*case), []
    for backend in ("structured", "clarabel"):
        m = model_of(*case)
        assert certified_value(m, backend) == close(expected)
        assert m.risk.evaluate() == close(m.risk.worst_case.value, 1e-9)
        fits.append(m)
    worst = m.risk.worst_case_distribution()
    assert set(worst.levels) <= set(levels)
    assert transport_cost(center, worst, **metric) <= radius * (1 + 1e-7)
    assert expected_loss(m, worst, loss, 0.05 * np.linalg.norm(values(m.w))) == pytest.approx(
        m.risk.evaluate(), abs=1e-6
    )


@pytest.mark.parametrize("costs", [(1e9, 1, 1, 1), (1e-9, 1, 1, 1), (1e12, 1e12, 1e12, 0.3)])
@pytest.mark.parametrize("seed", range(3))
def test_costs_of_very_different_sizes(seed, costs):
    rng = np.random.default_rng(seed)
    codes = rng.integers(2, size=(80, 4))
    center = dro.Sample(None, codes @ [1, -2, 2, -1] + rng.logistic(size=80) > 0, categories=codes)
    metric = {"label_cost": 5, "category_cost": np.array(costs), "category_exponent": 1}
    limit = metric | {"category_cost": np.where(np.array(costs) < 1e9, costs, math.inf)}  # which CVXPY can solve
    m = model_of(center, center.levels, 0.05, metric, "log")
    assert certified_value(m, "structured") == close(enumerated(center, center.levels, 0.05, limit, "log"))


def table(rows=150, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "job": rng.choice(["clerk", "cook", "=nurse"], rows),
            "age": rng.normal(size=rows),
            "home": rng.choice(np.array(["own", "rent", None]), rows),
            "country": "same",
            "phone": rng.random(rows) < 0.5,
        }
    )
    score = frame.age + 1.5 * (frame.job == "cook") - frame.home.isna() + 0.5 * frame.phone
    return frame.assign(status=np.where(score + rng.logistic(size=rows) > 0.5, "bad", "good"))


def sample_of(frame, **arguments):
    return dro.Sample.from_frame(frame, "status", positive="bad", **arguments)


def fitted(center, backend="auto", **arguments):
    m = classifier(center, 0.02, dro.Metric(category_cost=0.5), **arguments)
    certified_value(m, backend)
    return m


def coefficients(m):
    return {key: variable.value for key, variable in m.g.items()} | {"b": m.b.value}


@pytest.mark.parametrize(
    "respell",
    [
        lambda frame: frame[frame.columns[::-1]].sample(frac=1, random_state=0),
        lambda frame: frame.astype(
            {"job": pd.CategoricalDtype(["unused", "cook", "clerk", "=nurse"]), "home": "category"}
        ),
        lambda frame: frame.astype({"job": object, "home": "string", "phone": "boolean"}),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"job": pl.Enum(["cook", "=nurse", "clerk"]), "home": pl.Categorical}),
    ],
)
def test_any_frame_gives_the_same_coefficients(respell):
    center = sample_of(respell(table()))
    assert set(center.levels) == set(sample_of(table()).levels) >= {("home", None), ("country", "same")}
    assert coefficients(fitted(center)) == pytest.approx(coefficients(fitted(sample_of(table()))), abs=1e-4)


def test_listed_number_columns_are_categories_whatever_their_dtype():
    frame = table().assign(grade=[1.0, 2.0, np.nan] * 50)
    center = sample_of(frame, categorical=["grade", "job", "home", "country"])
    assert center.columns == ("age", "phone")
    assert center.levels[-3:] == [("grade", 1), ("grade", 2), ("grade", None)]
    with pytest.raises(TypeError, match="'job' of X"):
        sample_of(frame, categorical=["grade"])
    with pytest.raises(ValueError, match="no column 'Job'"):
        sample_of(frame, categorical=["Job"])


def test_the_choice_of_level_coefficients_is_the_documented_one():
    center = sample_of(table().drop(columns="age"))
    levels = [*center.levels, ("job", "pilot")]
    first, second = (fitted(center, backend, levels=levels) for backend in ("structured", "clarabel"))
    assert coefficients(first) == pytest.approx(coefficients(second), abs=2e-3)
    for column in center.category_columns:
        assert sum(first.g[key].value for key in center.levels if key[0] == column) == close(0, 1e-9)
    assert first.g["job", "pilot"].value == close(0, 1e-9)


@pytest.mark.parametrize("backend", ["structured", "clarabel"])
def test_the_choice_respects_the_users_constraints(backend):
    m = fitted(sample_of(table()))
    free = m.risk.worst_case.value
    m.g["job", "clerk"].fix(0)
    m.signs = pyo.Constraint(["own", "rent", None], rule=lambda m, *level: m.g["home", *(level or [None])] >= 0)
    assert certified_value(m, backend) == close(free)
    assert m.risk.evaluate() == close(free)
    assert min(variable.value for variable in m.g["home", :]) == close(0)
    assert m.g["phone", True].value == close(-m.g["phone", False].value)


def test_a_penalty_on_the_levels_is_not_disturbed():
    m = fitted(sample_of(table()))
    m.size = dro.NormBlock(of=m.g, norm=1)
    m.obj.expr += 0.01 * m.size.bound
    assert certified_value(m) == close(m.risk.evaluate() + 0.01 * np.abs(values(m.g)).sum())


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_distribution_reads_as_a_frame(library):
    frame = fitted(sample_of(table())).risk.worst_case_distribution().to_frame(library)
    assert set(frame.columns) == {*table().columns, "weight"}
    assert set(frame["job"]) == {"clerk", "cook", "=nurse"}
    assert frame["weight"].sum() == close(1)


def test_costs_by_name_and_errors_by_name():
    center = sample_of(table())
    costs = {"phone": 0.1, "country": 1, "home": math.inf, "job": 0.4}
    in_order = classifier(center, metric=dro.Metric(category_cost=[costs[name] for name in center.category_columns]))
    assert certified_value(classifier(center, metric=dro.Metric(category_cost=costs))) == close(
        certified_value(in_order)
    )
    with pytest.raises(ValueError, match="category_cost lacks the column 'home'"):
        classifier(center, metric=dro.Metric(category_cost={"job": 1}))
    with pytest.raises(ValueError, match="lacks the level 'cook' of the column 'job'"):
        classifier(center, levels=[key for key in center.levels if key[1] != "cook"])


@pytest.mark.parametrize("seed", [2, 4, 6, 10])
def test_equal_costs_expand_exactly(seed):
    center, levels, radius, metric, _ = random_case(seed)
    m = classifier(center, radius, dro.Metric(norm=1, **metric), "hinge", levels=levels)
    expected = certified_value(m.clone())
    pyo.SolverFactory("highs").solve(m)
    assert pyo.value(m.obj) == close(expected)


def test_unequal_costs_point_to_the_dro_solver():
    m = classifier(sample_of(table()), metric=dro.Metric(1, category_cost=[1, 2, 3, 4]), loss="hinge")
    with pytest.raises(dro.UnsupportedModelError, match=r"SolverFactory\('dro'\)"):
        pyo.SolverFactory("highs").solve(m)


def test_a_slack_or_binding_limit_and_a_round_limit():
    m = fitted(sample_of(table()))
    best = m.risk.worst_case.value
    m.obj.set_value(sum(g**2 for g in m.g.values()) + (m.w["age"] - 0.1) ** 2 + m.b**2)
    for limit in (best + 0.02, 5):
        m.risk.worst_case.setub(limit)
        certified_value(m)
        assert m.risk.worst_case.value == close(m.risk.evaluate(), 1e-9)
        assert m.risk.worst_case.value <= limit + 1e-6
    m = classifier(sample_of(table()), 0.05, dro.Metric(label_cost=10, category_cost=0.2))
    results = solve(m, options={"max_rounds": 1})
    assert results.solver.termination_condition == pyo.TerminationCondition.maxIterations
    assert results.problem.lower_bound < certified_value(m) < results.problem.upper_bound


def test_many_tied_columns_take_few_rounds():
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(120, 30))
    m = classifier(dro.Sample(None, codes.sum(axis=1) > 15, categories=codes), 0.05, dro.Metric(label_cost=10))
    assert pyo.check_optimal_termination(solve(m, "structured", options={"max_rounds": 12}))
