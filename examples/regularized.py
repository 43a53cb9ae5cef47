"""From training with noise to adversarial training: one logistic model, solved again as the KL strength falls."""

import numpy as np
import pyomo.environ as pyo
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import pyomo_dro as dro
from pyomo_dro.divergences import KL

RADIUS = 0.75

X, y = load_breast_cancer(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
scaler = StandardScaler().fit(X)
X, X_test = scaler.transform(X), scaler.transform(X_test)

m = pyo.ConcreteModel()
m.w = pyo.Var(range(X.shape[1]))
m.b = pyo.Var()
m.strength = pyo.Param(initialize=1.0, mutable=True)
m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b)
m.risk = dro.RegularizedAdversarialBlock(loss=m.loss, center=dro.Sample(X, y), divergence=KL(m.strength), radius=RADIUS)
m.obj = pyo.Objective(expr=m.risk.worst_case)

print(f"{'strength':>9} {'risk':>7} {'test accuracy':>14} {'under attack':>13}")
for strength in (100, 1, 0.1, 0.001):
    m.strength.value = strength
    pyo.assert_optimal_termination(pyo.SolverFactory("dro").solve(m))
    w = np.array([entry.value for entry in m.w.values()])
    margins = (2 * y_test - 1) * (X_test @ w + m.b.value)
    clean, attacked = np.mean(margins > 0), np.mean(margins > RADIUS * np.linalg.norm(w))
    print(f"{strength:>9g} {pyo.value(m.obj):>7.4f} {clean:>14.1%} {attacked:>13.1%}")
