import math
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pyomo_dro as dro
from pyomo_dro.estimators import NotCertifiedError, RobustClassifier
from pyomo_dro.scoring import attacked_loss
from tests.estimator_support import loans, raw_data

X, y = raw_data()
DUAL = {1: math.inf, 2: 2, 3: 1.5, math.inf: 1}
PHI = {"log": cp.logistic, "hinge": lambda t: cp.pos(1 + t), "smooth_hinge": lambda t: cp.huber(cp.pos(1 + t)) / 2}


@pytest.mark.parametrize(
    ("loss", "norm", "attack_norm", "penalty", "feature_cost", "fit_intercept"),
    [
        ("log", 2, 2, None, None, True),
        ("log", 3, math.inf, "l2", [5.0, 1.0, 0.1], True),
        ("hinge", 1, 1, "l1", None, False),
        ("smooth_hinge", math.inf, 2, "elasticnet", 1.0, True),
    ],
)
def test_matches_a_literal_model_on_raw_columns(loss, norm, attack_norm, penalty, feature_cost, fit_intercept):
    weights, scale = np.random.default_rng(1).uniform(size=len(y)), np.array([0.5, 0.0, 40.0])
    shared = {"norm": norm, "attack_norm": attack_norm, "penalty": penalty, "feature_cost": feature_cost}
    fitted = RobustClassifier(
        loss, radius=0.02, label_cost=1.5, attack_radius=0.1, attack_scale=scale, fit_intercept=fit_intercept, **shared
    ).fit(X, y, weights)

    spread = np.sqrt(np.diag(np.cov(X.T, aweights=weights, ddof=0)))
    w, b, price, s = cp.Variable(3), cp.Variable() * fit_intercept, cp.Variable(), cp.Variable(len(y))
    margins, gain = cp.multiply(2 * y - 1, X @ w + b), 0.1 * cp.norm(cp.multiply(scale, w), DUAL[attack_norm])
    slopes = cp.multiply(spread if feature_cost is None else 1 / np.array(feature_cost), w)
    rows = [PHI[loss](gain - margins) <= s, PHI[loss](gain + margins) <= s + 1.5 * price]
    lasso, ridge = cp.norm1(cp.multiply(spread, w)), cp.sum_squares(cp.multiply(spread, w)) / 2
    extra = 0.01 * {None: cp.Constant(0), "l1": lasso, "l2": ridge, "elasticnet": (lasso + ridge) / 2}[penalty]
    objective = cp.Minimize(0.02 * price + weights @ s / weights.sum() + extra)
    value = cp.Problem(objective, [*rows, cp.norm(slopes, DUAL[norm]) <= price]).solve("CLARABEL")
    assert fitted.coef_[0] * spread == pytest.approx(w.value * spread, abs=2e-3)
    w.value = fitted.coef_[0]
    assert fitted.worst_case_loss_ + extra.value == pytest.approx(value, abs=2e-6)


def test_defaults_are_as_accurate_as_a_standardised_logistic_regression():
    data = load_breast_cancer(return_X_y=True)
    theirs = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression()), *data).mean()
    assert cross_val_score(RobustClassifier(), *data).mean() > theirs - 0.01


def test_units_do_not_matter():
    odd = np.column_stack([X * [1e-150, 1e4, 1e150] + [0, 1.7e9, 0], np.full(len(y), 0.1), np.zeros(len(y))])
    expected = RobustClassifier().fit(X, y).decision_function(X)
    assert RobustClassifier().fit(odd, y).decision_function(odd) == pytest.approx(expected, abs=1e-5)
    assert RobustClassifier().fit(sp.csr_array(X), y).decision_function(X) == pytest.approx(expected, abs=1e-4)


def test_a_rare_class_does_not_give_a_constant_model():
    rng = np.random.default_rng(0)
    rare = np.arange(3000) < 15
    assert RobustClassifier().fit(rng.normal(size=(3000, 1)) + rare[:, None], rare).coef_[0, 0] > 0.5


def test_weights_that_sum_to_one_do_not_shrink_the_sample():
    assert RobustClassifier().fit(X, y, np.full(80, 1 / 80)).radius_ == pytest.approx(
        RobustClassifier().fit(X, y).radius_
    )


def test_each_class_is_fitted_against_the_rest():
    flowers, kinds = load_iris(return_X_y=True)
    fitted, one = (RobustClassifier(radius=0.01).fit(flowers, labels) for labels in (kinds, kinds == 1))
    assert fitted.coef_[1] == pytest.approx(one.coef_[0])
    assert fitted.worst_case_loss_[1] == pytest.approx(one.worst_case_loss_)
    assert fitted.model_[1].positive == 1
    assert fitted.worst_case_distribution(1).y.dtype == bool
    assert not hasattr(RobustClassifier("hinge"), "predict_proba")


def test_categories_match_the_blocks_and_the_worst_case_is_in_raw_units():
    frame, outcome = loans()
    settings = {"radius": 0.05, "label_cost": 2, "category_cost": {"home": 0.5}, "attack_radius": 0.02}
    fitted = RobustClassifier(**settings).fit(frame, outcome)
    center = dro.Sample.from_frame(frame.assign(y=outcome), "y", positive="paid")
    metric = dro.Metric(2, 2, 1 / center.X.std(axis=0), 0.5)
    m = pyo.ConcreteModel()
    m.w, m.b, m.g = pyo.Var(list(center.columns)), pyo.Var(), pyo.Var(center.levels)
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b, level_coef=m.g, attack_radius=0.02)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=center, radius=0.05, metric=metric)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    assert fitted.worst_case_loss_ == pytest.approx(pyo.SolverFactory("dro").solve(m).problem.upper_bound, abs=2e-6)
    worst = fitted.worst_case_distribution()
    assert dro.wasserstein_distance(center, worst, metric) <= 0.05 + 1e-8
    loss = attacked_loss(fitted, worst.to_frame()[frame.columns], worst.y, sample_weight=worst.weights)
    assert loss == pytest.approx(fitted.worst_case_loss_, abs=2e-6)


def test_a_new_level_counts_as_the_columns_mean():
    frame, outcome = loans()
    fitted = RobustClassifier().fit(frame, outcome)
    for level in ("boat", None):
        assert fitted.decision_function(frame.assign(home=level)).mean() == pytest.approx(
            fitted.decision_function(frame).mean()
        )


def test_any_spelling_of_a_table_gives_the_same_model():
    frame, outcome = loans()
    expected = RobustClassifier().fit(frame, outcome).decision_function(frame)
    codes = frame.assign(home=frame["home"].map({"own": 1, "rent": 2, "other": 3}))
    for table, listed in [
        (pl.from_pandas(frame), None),
        (frame.astype(object), None),
        (frame[frame.columns[::-1]].astype({"home": "category"}), None),
        (frame.assign(empty=None), None),
        (frame.set_axis([3, 2, 1, 0], axis=1), None),
        (frame.to_numpy(), [1]),
        (codes, ["home"]),
    ]:
        fitted = RobustClassifier(categorical_features=listed).fit(table, outcome)
        assert pickle.loads(pickle.dumps(fitted)).decision_function(table) == pytest.approx(expected, abs=5e-3)
    with pytest.raises(ValueError, match="same dtype"):
        fitted.predict(codes.astype({"home": str}))
    numbered = pd.DataFrame(X)
    with pytest.raises(ValueError, match="same order"):
        RobustClassifier().fit(numbered, y).predict(numbered[[2, 1, 0]])
    assert RobustClassifier().fit(frame[["home"]], outcome).score(frame[["home"]], outcome) > 0.6


@pytest.mark.parametrize("unit", [1e-7, 1.0, 1e7])
def test_constraints_are_in_the_users_units(unit):
    def limits(m):
        m.sign = pyo.Constraint(expr=m.coef["income"] <= 0.01 / unit)
        m.order = pyo.Constraint(expr=m.level_coef["home", "own"] <= m.level_coef["home", "rent"])
        m.base = pyo.Constraint(expr=m.intercept == -3)

    frame, outcome = loans()
    fitted = RobustClassifier(constraints=limits).fit(frame.assign(income=frame["income"] * unit), outcome)
    levels = dict(zip(fitted.levels_, fitted.level_coef_[0], strict=True))
    assert fitted.coef_[0, 2] * unit == pytest.approx(0.01, abs=1e-5)
    assert fitted.intercept_[0] == pytest.approx(-3, abs=1e-5)
    assert levels["home", "own"] <= levels["home", "rent"] + 1e-6


def test_a_pickled_model_can_be_solved_again():
    fitted = pickle.loads(pickle.dumps(RobustClassifier().fit(X, y)))
    assert pyo.SolverFactory("dro").solve(fitted.model_).problem.upper_bound == pytest.approx(fitted.worst_case_loss_)


def test_an_uncertified_fit_raises_and_forgets_the_last_one():
    fitted = RobustClassifier().fit(X, y)
    with pytest.raises(NotCertifiedError, match="separable"):
        fitted.set_params(radius=0).fit(X, X[:, 0] > 1)
    with pytest.raises(NotFittedError):
        fitted.predict(X)
    with pytest.raises(NotCertifiedError, match="max_rounds"):
        RobustClassifier(solver_options={"max_rounds": 1}).fit(X, y, auxiliary=np.arange(80) >= 20)


@pytest.mark.parametrize("label_cost", [2.0, math.inf])
def test_auxiliary_rows_centre_a_second_ball(label_cost):
    rows, labels, mask = X[:36], y[:36], np.arange(36) >= 14
    model = RobustClassifier(radius=0.02, label_cost=label_cost, auxiliary_share=0.3)
    real, other = dro.Sample(rows[:14], labels[:14]), dro.Sample(rows[14:], labels[14:])
    other = dro.match_classes(other, like=real) if label_cost == math.inf else other
    metric = dro.Metric(2, label_cost, 1 / rows[:14].std(axis=0))
    distance = dro.wasserstein_distance(real, other, metric)
    radii = [0.02 + 0.3 * distance, 0.02 + 0.7 * distance]
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(range(3)), pyo.Var()
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b)
    m.risk = dro.IntersectionBallBlock(loss=m.loss, centers=[real, other], radii=radii, metric=metric)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    expected = pytest.approx(pyo.SolverFactory("dro").solve(m).problem.upper_bound, abs=2e-6)
    assert model.fit(rows, labels, auxiliary=mask).worst_case_loss_ == expected
    alone = model.set_params(auxiliary_share=0).fit(rows, labels, auxiliary=mask).coef_
    assert alone == pytest.approx(model.fit(rows[:14], labels[:14]).coef_)
    model.set_params(radius=radii[0], auxiliary_radius=radii[1])
    assert model.fit(rows, labels, auxiliary=mask).worst_case_loss_ == expected


def test_auxiliary_rows_pass_through_a_pipeline():
    mask = np.arange(30) >= 12
    steps = make_pipeline(StandardScaler(), PCA(2), RobustClassifier())
    steps.fit(X[:30], y[:30], robustclassifier__auxiliary=mask)
    direct = RobustClassifier().fit(steps[:-1].transform(X[:30]), y[:30], auxiliary=mask)
    assert steps[-1].worst_case_loss_ == pytest.approx(direct.worst_case_loss_, abs=2e-6)
    assert len(steps[-1].model_.risk.arguments["centers"][1]) == 18


def test_a_level_may_occur_in_the_auxiliary_rows_alone():
    frame, outcome = loans(30)
    frame.loc[25:, "home"] = "boat"
    assert ("home", "boat") in RobustClassifier().fit(frame, outcome, auxiliary=np.arange(30) >= 15).levels_


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"loss": "squared"}, {}, "margin loss"),
        ({"radius": -1}, {}, "radius"),
        ({"penalty": "l3"}, {}, "penalty"),
        ({"attack_scale": [1, 2]}, {}, "attack_scale has 2 entries"),
        ({"categorical_features": ["age"]}, {}, "not a column"),
        ({"constraints": lambda m: m.coef[0] >= 0}, {}, "must add to the model"),
        ({"auxiliary_share": 2}, {"auxiliary": np.arange(80) > 70}, "from 0 to 1"),
        ({}, {"auxiliary": (X, y)}, "Append the auxiliary rows"),
        ({}, {"auxiliary": np.ones(80, bool)}, "no real data"),
        ({}, {"auxiliary": (np.arange(80) > 60) & (y == 1)}, "No auxiliary row has the class 0"),
    ],
)
def test_bad_input_names_its_cause(settings, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RobustClassifier(**settings).fit(X, y, **arguments)


def test_good_auxiliary_rows_improve_the_default_fit():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2090, 10))
    labels = rows.sum(axis=1) + rng.logistic(size=2090) > 0
    alone = RobustClassifier().fit(rows[:25], labels[:25])
    helped = RobustClassifier().fit(rows[:90], labels[:90], auxiliary=np.arange(90) >= 25)
    assert helped.score(rows[90:], labels[90:]) > alone.score(rows[90:], labels[90:])


def test_a_column_of_ones_serves_as_the_intercept():
    padded = np.column_stack([X, np.ones(len(y))])
    scores = RobustClassifier(fit_intercept=False).fit(padded, y).decision_function(padded)
    assert scores == pytest.approx(RobustClassifier().fit(X, y).decision_function(X), abs=1e-3)


def test_ambiguous_tables_are_refused():
    frame, outcome = loans()
    with pytest.raises(TypeError, match="'debt' mixes numbers and text"):
        RobustClassifier().fit(frame.assign(debt=["?", *frame["debt"][1:]]), outcome)
    with pytest.raises(ValueError, match="same index in different orders"):
        RobustClassifier().fit(frame, pd.Series(outcome)[::-1])
