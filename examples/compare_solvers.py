"""One robust support vector machine on every back end, and on two of Pyomo's own solvers.

A solver that is not installed, or has no licence, gets a row that says so.
"""

import math

import numpy as np
import pyomo.environ as pyo

import pyomo_dro as dro


def main():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 8))
    y = X @ rng.normal(size=8) + rng.logistic(size=200) > 0

    m = pyo.ConcreteModel()
    m.w = pyo.Var(range(8))
    m.b = pyo.Var()
    m.loss = dro.AdversarialHingeLossBlock(coef=m.w, intercept=m.b, attack_radius=0.05, attack_norm=math.inf)
    m.risk = dro.WassersteinBallBlock(loss=m.loss, center=dro.Sample(X, y), radius=0.01, metric=dro.Metric(norm=1))
    m.obj = pyo.Objective(expr=m.risk.worst_case)

    print(dro.compare_solvers(m, solvers=["highs", "ipopt"], timelimit=60))


if __name__ == "__main__":
    main()
