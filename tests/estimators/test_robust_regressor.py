import cvxpy as cp
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, QuantileRegressor

from pyomo_dro.estimators import RobustRegressor
from pyomo_dro.scoring import attacked_loss
from tests.estimator_support import loans, raw_data

X = raw_data()[0]
y = X @ [50, -4, 0.2] + 3 * np.random.default_rng(1).standard_t(3, len(X))
LOSSES = {
    "absolute": (cp.abs, 1.0),
    "huber": (lambda r: cp.huber(r, 2.0) / 2, 2.0),
    "epsilon_insensitive": (lambda r: cp.pos(cp.abs(r) - 0.5), 1.0),
    "pinball": (lambda r: cp.maximum(0.8 * r, -0.2 * r), 0.8),
}


@pytest.mark.parametrize("label_cost", [0.1, np.inf])
@pytest.mark.parametrize("loss", LOSSES)
def test_matches_a_literal_model_in_raw_units(loss, label_cost):
    settings = {"threshold": 2.0, "epsilon": 0.5, "quantile": 0.8, "attack_radius": 0.02, "label_cost": label_cost}
    fitted = RobustRegressor(loss, radius=0.05, **settings).fit(X, y)
    (function, slope), w, b, gain = LOSSES[loss], cp.Variable(3), cp.Variable(), cp.Variable()
    mean = cp.sum(cp.maximum(function(y - X @ w - b - gain), function(y - X @ w - b + gain))) / len(y)
    price = slope * cp.maximum(cp.norm(cp.multiply(X.std(axis=0), w)), 1 / label_cost)
    value = cp.Problem(cp.Minimize(mean + 0.05 * price), [0.02 * cp.norm(w) <= gain]).solve("CLARABEL")
    assert fitted.worst_case_loss_ == pytest.approx(value, rel=1e-5)
    w.value = fitted.coef_
    assert attacked_loss(fitted, X, y) + 0.05 * price.value == pytest.approx(value, rel=1e-5)


def test_radius_zero_is_quantile_regression():
    theirs = QuantileRegressor(quantile=0.3, alpha=0).fit(X, y)
    assert RobustRegressor("pinball", quantile=0.3, radius=0).fit(X, y).coef_ == pytest.approx(theirs.coef_, rel=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
def test_units_do_not_matter(loss):
    expected, odd = RobustRegressor(loss).fit(X, y).predict(X), X * [1e-9, 1, 1e9]
    for unit, origin in [(1e-9, 0), (1e6, 1e12)]:
        found = RobustRegressor(loss).fit(odd, unit * y + origin).predict(odd)
        assert (found - origin) / unit == pytest.approx(expected, abs=1e-2)


def test_defaults_are_close_to_least_squares():
    data = load_diabetes(return_X_y=True, scaled=False)
    assert RobustRegressor().fit(*data).score(*data) > LinearRegression().fit(*data).score(*data) - 0.02


def test_categories_are_priced_dummies():
    frame = loans()[0]
    targets = y + 5 * (frame["home"] == "own")
    fitted = RobustRegressor(radius=0.05, category_cost=0.7, attack_radius=0.01).fit(frame, targets)
    dummies = pd.get_dummies(frame)
    costs = [*1 / X.std(axis=0), *[0.7 / np.sqrt(2)] * 3]
    plain = RobustRegressor(radius=0.05, feature_cost=costs, attack_radius=0.01, attack_scale=[1, 1, 1, 0, 0, 0])
    assert fitted.worst_case_loss_ == pytest.approx(plain.fit(dummies, targets).worst_case_loss_, rel=1e-5)
    assert fitted.predict(frame.assign(home="boat")).mean() == pytest.approx(fitted.predict(frame).mean())


def test_constraints_are_in_the_users_units():
    def limits(m):
        m.slope, m.base = pyo.Constraint(expr=m.coef[0] <= 20), pyo.Constraint(expr=m.intercept == 30)

    fitted = RobustRegressor(constraints=limits, penalty="l2").fit(X, y)
    assert (fitted.coef_[0], fitted.intercept_) == pytest.approx((20, 30), abs=1e-3)
