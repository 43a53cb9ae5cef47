import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp

import pyomo_dro as dro
from tests.support import certified_value, close, dual, literal_minimum, values

# block, its own argument, Lipschitz constant, the loss in CVXPY
KINDS = {
    "absolute": (dro.AdversarialAbsoluteLossBlock, {}, 1.0, cp.abs),
    "epsilon": (dro.AdversarialEpsilonInsensitiveLossBlock, {"epsilon": 0.4}, 1.0, lambda r: cp.pos(cp.abs(r) - 0.4)),
    "low": (dro.AdversarialPinballLossBlock, {"quantile": 0.2}, 0.8, lambda r: cp.maximum(0.2 * r, -0.8 * r)),
    "high": (dro.AdversarialPinballLossBlock, {"quantile": 0.9}, 0.9, lambda r: cp.maximum(0.9 * r, -0.1 * r)),
    "huber": (dro.AdversarialHuberLossBlock, {"threshold": 1.7}, 1.7, lambda r: cp.huber(r, 1.7) / 2),
}


def data(rows=30, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, X @ rng.normal(size=columns) + 1 + rng.standard_t(3, size=rows)


def regressor(center, kind="absolute", radius=0.1, metric=None, support=None, **arguments):
    block, own, _, _ = KINDS[kind]
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(list(center.columns)), pyo.Var()
    m.loss = block(coef=m.w, intercept=m.b, **{**own, **arguments})
    m.risk = dro.WassersteinBallBlock(
        loss=m.loss, center=center, radius=radius, metric=metric or dro.Metric(), support=support
    )
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


def random_case(seed):
    rng = np.random.default_rng(seed)
    X, y = data(rng.choice([8, 60]), 3, seed)
    center = dro.Sample(X, y, weights=rng.integers(0, 4, len(y)) + np.eye(len(y))[0])
    metric = dro.Metric(
        norm=rng.choice([1, 2, 3, math.inf]),
        label_cost=rng.choice([0.3, 5, math.inf]),
        feature_cost=rng.choice([0.5, 1, 2, math.inf], 3),
    )
    attack = {
        "attack_radius": rng.choice([0, 0.2]),
        "attack_norm": rng.choice([1, 2, math.inf]),
        "attack_scale": rng.choice([0, 1, 2.0], 3),
    }
    return center, list(KINDS)[seed % len(KINDS)], rng.choice([0, 0.02, 0.2, 3]), metric, attack


@pytest.mark.parametrize("seed", range(20))
def test_random_models_match_cvxpy_and_their_worst_case_is_in_the_ball(seed):
    center, kind, radius, metric, attack = random_case(seed)
    _, _, lipschitz, loss = KINDS[kind]
    w, b, u, cost = cp.Variable(3), cp.Variable(), cp.Variable(), np.array(metric.feature_cost)
    residuals = center.y - center.X @ w - b
    size = attack["attack_radius"] * cp.norm(cp.multiply(attack["attack_scale"], w), dual(attack["attack_norm"]))
    slope = cp.maximum(cp.norm(cp.multiply(1 / cost, w), dual(metric.norm)), 1 / metric.label_cost)
    mean = center.weights @ cp.maximum(loss(residuals - u), loss(residuals + u))
    expected = literal_minimum(mean + radius * lipschitz * slope, [size <= u])
    for backend in ("clarabel", "structured"):
        m = regressor(center, kind, radius, metric, **attack)
        assert certified_value(m, backend) == close(expected)
    assert m.risk.evaluate() == close(expected)

    worst, w.value = m.risk.worst_case_distribution(), values(m.w)
    residuals = worst.y - worst.X @ w.value - m.b.value
    losses = np.maximum(loss(residuals - size.value).value, loss(residuals + size.value).value)
    assert worst.weights @ losses == pytest.approx(m.risk.evaluate(), abs=1e-6)
    moves = np.c_[worst.X, worst.y][:, None] - np.c_[center.X, center.y][center.weights > 0]
    with np.errstate(invalid="ignore"):
        moves = np.where(moves != 0, np.abs(moves) * np.append(cost, metric.label_cost), 0)
    costs = np.linalg.norm(moves[:, :, :3], metric.norm, axis=2) + moves[:, :, 3]
    assert plan_cost(costs, worst.weights, center.weights[center.weights > 0]) <= radius + 1e-9


def plan_cost(costs, masses, weights):
    """The cost of one plan: every atom but the last stays, and the last takes what is left over."""
    left = weights - np.bincount(costs[:-1].argmin(axis=1), masses[:-1], len(weights))
    assert costs[:-1].min(axis=1).max() == 0
    assert left.max() == pytest.approx(masses[-1], abs=1e-14)
    return masses[-1] * costs[-1, left.argmax()]


@pytest.mark.parametrize("kind", ["absolute", "epsilon", "high"])
def test_linear_losses_solve_on_plain_highs(kind):
    arguments = {"metric": dro.Metric(norm=1), "attack_radius": 0.1, "attack_norm": math.inf}
    m = regressor(dro.Sample(*data()), kind, **arguments)
    expected = certified_value(m)
    assert pyo.check_optimal_termination(pyo.SolverFactory("highs").solve(m))
    assert pyo.value(m.obj) == close(expected)


@pytest.mark.parametrize("kind", ["absolute", "huber"])
@pytest.mark.parametrize("unit", [1e3, 1e6])
def test_targets_in_large_units(kind, unit):
    X, y = data(200)
    metric, own = dro.Metric(label_cost=math.inf), {"threshold": 1.7 * unit} if kind == "huber" else {}
    expected = certified_value(regressor(dro.Sample(X, y), kind, metric=metric, attack_radius=0.1))
    m = regressor(dro.Sample(X, unit * y), kind, metric=metric, attack_radius=0.1, **own)
    assert certified_value(m, "structured") / unit ** (1 + len(own)) == close(expected)


def test_frames_sparse_data_and_integer_targets():
    X, y = data()
    y = np.round(y).astype(int)
    metric = dro.Metric(label_cost=0.2)
    expected = certified_value(regressor(dro.Sample(X, y.astype(float)), metric=metric))
    frame = pd.DataFrame(X, columns=list("abc"))
    for center in (dro.Sample(sp.csr_array(X), y), dro.Sample(frame, pd.Series(y, dtype=object))):
        m = regressor(center, metric=metric)
        assert certified_value(m) == close(expected)
        worst = m.risk.worst_case_distribution()
        assert worst.columns == center.columns
        assert worst.weights @ np.abs(worst.y - worst.X @ values(m.w) - m.b.value) == close(expected)


def test_a_mutable_quantile_is_read_again():
    center, m = dro.Sample(*data()), pyo.ConcreteModel()
    m.w, m.b, m.q = pyo.Var(range(3)), pyo.Var(), pyo.Param(initialize=0.2, mutable=True)
    m.loss = dro.AdversarialPinballLossBlock(coef=m.w, intercept=m.b, quantile=m.q)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=center, radius=0.1)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    for m.q.value, kind in ((0.2, "low"), (0.9, "high")):
        assert certified_value(m) == close(certified_value(regressor(center, kind)))


@pytest.mark.parametrize(
    ("center", "arguments", "message"),
    [
        (dro.Sample([[1.0], [2.0]]), {}, "needs targets"),
        (dro.Sample([[1.0], [2.0]], ["1", "2"]), {}, "real numbers in y, but row 0"),
        (dro.Sample([[1.0], [2.0]], [1, math.inf]), {}, "infinite in row 1"),
        (dro.Sample([[1.0]], [1], categories=[["a"]]), {}, "regression loss, which does not work with categories"),
        (dro.Sample([[1.0]], [1]), {"support": object()}, "regression loss, which does not work with a support"),
        (dro.Sample([[1.0]], [1]), {"kind": "low", "quantile": 1}, "strictly between 0 and 1"),
        (dro.Sample([[1.0]], [1]), {"kind": "epsilon", "epsilon": -1}, "epsilon must be finite and not negative"),
        (dro.Sample([[1.0]], [1]), {"kind": "huber", "threshold": math.inf}, "threshold must be finite"),
    ],
)
def test_bad_input(center, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        regressor(center, **arguments)
