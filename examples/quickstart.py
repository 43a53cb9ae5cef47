"""Robust logistic regression on the Wisconsin breast-cancer data, under a constraint of our own."""

import numpy as np
import pyomo.environ as pyo
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from pyomo_dro import AdversarialLogLossBlock, Sample, WassersteinBallBlock

ATTACK = 0.5  # the length, in standard deviations, by which an attacker may move a row

data = load_breast_cancer()
malignant = data.target == 0
X, X_test, y, y_test = train_test_split(data.data, malignant, test_size=0.5, random_state=0, stratify=malignant)
scaler = StandardScaler().fit(X)
X, X_test = scaler.transform(X), scaler.transform(X_test)
names = data.feature_names.tolist()

m = pyo.ConcreteModel()
m.w = pyo.Var(names)
m.b = pyo.Var()
m.loss = AdversarialLogLossBlock(coef=m.w, intercept=m.b, attack_radius=ATTACK)
m.risk = WassersteinBallBlock(loss=m.loss, center=Sample(X, y), radius=0.01)
# A higher mean measurement must never make a tumour look more benign.
m.monotone = pyo.Constraint([name for name in names if name.startswith("mean")], rule=lambda m, name: m.w[name] >= 0)
m.obj = pyo.Objective(expr=m.risk.worst_case)

results = pyo.SolverFactory("dro").solve(m)
print(f"{results.solver.termination_condition}, on the {results.dro.backend} back end")
print(f"certified worst-case loss: between {results.problem.lower_bound:.7f} and {results.problem.upper_bound:.7f}\n")

plain = LogisticRegression().fit(X, y)
fits = {
    "robust": (np.array([m.w[name].value for name in names]), m.b.value),
    "plain": (plain.coef_[0], plain.intercept_[0]),
}
print(f"{'test error':<10} {'clean':>7} {'attacked':>9}")
for name, (w, b) in fits.items():
    distances = np.where(y_test, 1, -1) * (X_test @ w + b) / np.linalg.norm(w)
    print(f"{name:<10} {np.mean(distances <= 0):>7.1%} {np.mean(distances <= ATTACK):>9.1%}")
