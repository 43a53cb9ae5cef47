"""A robust classifier on a raw frame, with a sign constraint and a cross-validated radius."""

import math

import numpy as np
import pandas as pd
import pyomo.environ as pyo
from sklearn.model_selection import train_test_split

from pyomo_dro.estimators import RobustClassifier, RobustClassifierCV
from pyomo_dro.scoring import attacked_error

rng = np.random.default_rng(0)
quality = rng.normal(size=1300)
X = pd.DataFrame(
    {
        "stated_income": 50_000 + 4_000 * (quality + 0.3 * rng.normal(size=1300)),
        "bureau_score": 650 + 60 * (quality + 0.6 * rng.normal(size=1300)),
        "housing": np.where(quality + rng.normal(size=1300) > 0, "own", "rent"),
    }
)
y = np.where(3 * quality + rng.logistic(size=1300) > 0, "repaid", "default")
X, X_test, y, y_test = train_test_split(X, y, train_size=300, random_state=0)

# An applicant can misstate income by up to 3,000, and cannot touch the bureau's score.
attack = {"attack_radius": 3000, "attack_norm": math.inf, "attack_scale": {"stated_income": 1, "bureau_score": 0}}


def income_never_hurts(m):
    m.monotone = pyo.Constraint(expr=m.coef["stated_income"] >= 0)


plain = RobustClassifier().fit(X, y)
robust = RobustClassifierCV(
    radii=[0.001, 0.01, 0.1], label_costs=[math.inf], cv=3, constraints=income_never_hurts, **attack
).fit(X, y)

print(f"Radius {robust.radius_}, certified worst-case loss {robust.worst_case_loss_:.4f}")
for name, model in {"trained without the attack": plain, "trained for the attack": robust}.items():
    clean, attacked = 1 - model.score(X_test, y_test), attacked_error(model, X_test, y_test, **attack)
    print(f"{name:>27}: test error {clean:.1%}, under attack {attacked:.1%}")
