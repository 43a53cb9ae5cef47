import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from pyomo_dro.estimators import RobustClassifier
from pyomo_dro.scoring import attack_scorer, attacked_error, attacked_loss

X, KINDS = load_iris(return_X_y=True)
SCALE = np.array([1.0, 0.0, 2.0, 0.5])
CORNERS = {np.inf: np.array(list(itertools.product([-1, 1], repeat=4))), 1: np.vstack([np.eye(4), -np.eye(4)])}


@pytest.mark.parametrize("order", CORNERS)
@pytest.mark.parametrize("y", [KINDS, np.where(KINDS == 2, "virginica", "other")], ids=["three", "two"])
def test_error_matches_trying_every_corner(y, order):
    model, weights = LogisticRegression(max_iter=500).fit(X, y), np.arange(150.0)
    wrong = np.any([model.predict(X + 0.15 * SCALE * corner) != y for corner in CORNERS[order]], axis=0)
    attack = {"attack_radius": 0.15, "attack_norm": order, "attack_scale": SCALE}
    assert attacked_error(model, X, y, sample_weight=weights, **attack) == pytest.approx(
        np.average(wrong, weights=weights)
    )
    assert attacked_error(model, X, y, attack_radius=0) == pytest.approx(1 - model.score(X, y))


def test_losses_match_the_worst_perturbation():
    y = KINDS == 2
    model = LogisticRegression().fit(X, y)
    moved = X - 0.2 * np.outer(2 * y - 1, model.coef_[0]) / np.linalg.norm(model.coef_)
    assert attacked_loss(model, X, y, attack_radius=0.2) == pytest.approx(log_loss(y, model.predict_proba(moved)))
    line = LinearRegression().fit(X, KINDS)
    worst = np.max([abs(KINDS - line.predict(X + 0.2 * corner)) for corner in CORNERS[np.inf]], axis=0)
    assert attacked_loss(line, X, KINDS, attack_radius=0.2, attack_norm=np.inf) == pytest.approx(worst.mean())


@pytest.mark.parametrize("y", [KINDS, KINDS == 1], ids=["three", "two"])
def test_the_default_attack_is_the_one_trained_for(y):
    frame = pd.DataFrame(X, columns=list("abcd"))
    scale = dict(zip("dcba", SCALE, strict=True))
    model = RobustClassifier("hinge", radius=0, attack_radius=0.1, attack_norm=np.inf, attack_scale=scale)
    steps = make_pipeline(StandardScaler().set_output(transform="pandas"), model).fit(frame, y)
    scorer = pickle.loads(pickle.dumps(attack_scorer("neg_loss")))
    assert -scorer(steps, frame, y) == pytest.approx(np.mean(model.worst_case_loss_))


def test_a_zero_score_follows_predict():
    model = LogisticRegression().fit(X, KINDS == 2)
    model.coef_[:], model.intercept_[:] = 0, 0
    assert attacked_error(model, X, KINDS == 2, attack_radius=1) == pytest.approx(1 / 3)


def test_refusals():
    for model in (DecisionTreeClassifier(), PoissonRegressor(), SVC(kernel="linear")):
        with pytest.raises(TypeError, match=r"not a linear model|one class against one"):
            attacked_loss(model.fit(X, KINDS), X, KINDS, attack_radius=0.1)
    model = LogisticRegression().fit(X, KINDS == 2)
    with pytest.raises(ValueError, match="pass attack_radius"):
        attacked_error(model, X, KINDS == 2)
    with pytest.raises(ValueError, match="the label -1"):
        attacked_error(model, X, 2 * (KINDS == 2) - 1, attack_radius=0.1)
    with pytest.raises(TypeError, match="no setting 'radius'"):
        attack_scorer(radius=0.1)
