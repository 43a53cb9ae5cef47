"""One ball against the literal CVXPY model, and its worst-case distribution against a transport LP."""

import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp

import pyomo_dro as dro
from tests.support import (
    LOSSES,
    certified_value,
    classifier,
    close,
    dual,
    expected_loss,
    literal_ball,
    literal_minimum,
    make_data,
    solve,
    transport_cost,
    values,
)

NORMS = [1, 2, math.inf, 1.5, 3]


def random_case(seed):
    rng = np.random.default_rng(seed)
    rows, columns = int(rng.integers(15, 70)), int(rng.integers(1, 6))
    X, y = make_data(rows, columns, seed)
    weights = rng.random(rows) * (rng.random(rows) > 0.1) if seed % 2 else None
    metric = {"norm": NORMS[seed % 5], "label_cost": [0.3, 1.0, 4.0, math.inf][rng.integers(4)]}
    if seed % 3 == 0:
        metric["feature_cost"] = rng.choice([0.5, 2.0, math.inf], columns)
    attack = {"attack_radius": rng.choice([0, 0.05, 0.2]), "attack_norm": NORMS[rng.integers(5)]}
    if seed % 4 == 0:
        attack["attack_scale"] = rng.choice([0, 0.5, 2.0], columns)
    return X, y, weights, rng.choice([0.003, 0.03, 0.2]), metric, attack, list(LOSSES)[seed % 7 % 3]


@pytest.mark.parametrize("backend", ["structured", "clarabel"])
@pytest.mark.parametrize("seed", range(30))
def test_value_matches_the_literal_model(seed, backend):
    X, y, weights, radius, metric, attack, loss = random_case(seed)
    m = classifier(dro.Sample(X, y, weights=weights), radius, dro.Metric(**metric), loss, **attack)
    literal = literal_ball(
        cp.Variable(X.shape[1]), cp.Variable(), X, y, radius, weights=weights, loss=loss, **metric, **attack
    )
    assert certified_value(m, backend) == close(literal_minimum(*literal))
    assert m.risk.evaluate() == close(m.risk.worst_case.value, 1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_distribution_is_in_the_ball_and_attains_the_value(seed):
    X, y, weights, radius, metric, attack, loss = random_case(seed)
    center = dro.Sample(X, y, weights=weights)
    m = classifier(center, radius, dro.Metric(**metric), loss, **attack)
    w = np.random.default_rng(seed).normal(size=X.shape[1])
    m.w.set_values(dict(enumerate(w)))
    m.b.value = 0.2
    worst = m.risk.worst_case_distribution()
    gain = attack["attack_radius"] * np.linalg.norm(attack.get("attack_scale", 1) * w, dual(attack["attack_norm"]))
    assert transport_cost(center, worst, **metric) <= radius * (1 + 1e-7)
    assert expected_loss(m, worst, loss, gain) == pytest.approx(m.risk.evaluate(), abs=1e-6)


def test_zero_radii_give_the_plain_fit():
    from sklearn.linear_model import LogisticRegression

    X, y = make_data(200, 5)
    m = classifier(dro.Sample(X, y), 0)
    certified_value(m, "structured")
    plain = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert values(m.w) == pytest.approx(plain.coef_[0], abs=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("radius", [0, 100, 1e6])
def test_extreme_radii(radius, intercept):
    X, y = make_data()
    m = classifier(dro.Sample(X, y), radius, intercept=intercept, attack_radius=0.05)
    literal = literal_ball(cp.Variable(4), cp.Variable() if intercept else 0, X, y, 0, attack_radius=0.05)
    assert certified_value(m, "structured") == close(math.log(2) if radius else literal_minimum(*literal))


@pytest.mark.parametrize("backend", ["structured", "clarabel"])
def test_units_of_the_columns_do_not_matter(backend):
    X, y = make_data(80, 5)
    units = np.array([1e-6, 1e-3, 1, 1e3, 1e6])
    metric = dro.Metric(feature_cost=1 / units)
    scaled = classifier(dro.Sample(X * units, y), metric=metric, attack_radius=0.05, attack_scale=units)
    assert certified_value(scaled, backend) == close(certified_value(classifier(dro.Sample(X, y), attack_radius=0.05)))


@pytest.mark.parametrize("norm", [1, 2, math.inf, 3])
@pytest.mark.parametrize("sparse", [False, True])
def test_wide_data_with_bounds_and_a_budget(norm, sparse):
    X, y = make_data(15, 150)
    X[np.abs(X) < 1.2] = 0
    m = classifier(dro.Sample(sp.csr_matrix(X) if sparse else X, y), metric=dro.Metric(norm), attack_radius=0.1)
    m.signs = pyo.Constraint(range(0, 150, 2), rule=lambda m, k: m.w[k] >= 0)
    m.budget = pyo.Constraint(expr=sum(m.w.values()) + m.b <= 0.5)
    m.w[1].fix(0.3)
    w, b = cp.Variable(150), cp.Variable()
    risk, rows = literal_ball(w, b, X, y, norm=norm, attack_radius=0.1)
    expected = literal_minimum(risk, [*rows, w[::2] >= 0, cp.sum(w) + b <= 0.5, w[1] == 0.3])
    assert certified_value(m, "structured") == close(expected)
    assert sp.issparse(m.risk.worst_case_distribution().X) == sparse


def test_one_hot_columns_that_sum_to_the_intercept_on_separable_data():
    codes = np.random.default_rng(0).integers(3, size=(90, 2))
    X, y = np.hstack([np.eye(3)[codes[:, 0]], np.eye(3)[codes[:, 1]]]), np.where(codes[:, 0] > 0, 1, -1)
    expected = literal_minimum(*literal_ball(cp.Variable(6), cp.Variable(), X, y, 1e-4))
    assert certified_value(classifier(dro.Sample(X, y), 1e-4), "structured") == close(expected)


@pytest.mark.parametrize("backend", ["auto", "structured", "clarabel"])
@pytest.mark.parametrize("attack", [0, 0.01])
def test_separable_data_without_robustness_has_no_minimiser(backend, attack):
    X = np.random.default_rng(0).normal(size=(30, 3))
    X[:, 0] += np.sign(X[:, 0])
    m = classifier(dro.Sample(X, X[:, 0] > 0), 0, attack_radius=attack)
    results = solve(m, backend)
    assert not pyo.check_optimal_termination(results)
    assert "separable" in results.solver.termination_message
    m.w.setlb(-5)
    m.w.setub(5)
    assert certified_value(m, backend) > 0


def test_one_class_has_a_minimiser_only_if_labels_can_flip():
    center = dro.Sample(make_data()[0], np.ones(40))
    flipped = 0.03
    assert certified_value(classifier(center, flipped)) <= -flipped * math.log(flipped) - 0.97 * math.log(0.97) + 1e-6
    assert "no minimiser" in solve(classifier(center, 0.03, dro.Metric(label_cost=math.inf))).solver.termination_message


def test_separable_data_has_a_minimiser_under_the_hinge():
    X = np.array([[1.0], [2.0], [-1.0]])
    assert certified_value(classifier(dro.Sample(X, [1, 1, 0]), 0, loss="hinge")) == close(0)


def test_separable_data_with_one_coefficient_pinned_has_no_minimiser():
    X = np.random.default_rng(0).normal(size=(30, 3))
    m = classifier(dro.Sample(X, X[:, 0] > 0), 0)
    m.pinned = pyo.Constraint(expr=m.w[1] == 1)
    assert "no minimiser" in solve(m).solver.termination_message
