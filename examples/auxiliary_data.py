"""Four uses of synthetic data when real data is scarce, on the Wisconsin breast cancer data.

The data is by Wolberg, Street and Mangasarian, and ships with scikit-learn. The synthetic rows come from one
Gaussian per class, fitted to other patients, as if a second clinic shared a generator instead of its records.
"""

import numpy as np
import pyomo.environ as pyo
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

import pyomo_dro as dro

ATTACK, RADIUS, METRIC = 0.05, 0.1, dro.Metric(norm=2, label_cost=2.0)


def split(rng, real_rows=30, other_rows=100, synthetic_rows=120):
    X, y = load_breast_cancer(return_X_y=True)
    data = dro.Sample(scale(X[:, :10]), y)[rng.permutation(len(y))]
    real, other, test = data[:real_rows], data[real_rows : real_rows + other_rows], data[real_rows + other_rows :]
    labels = np.sort(rng.choice(other.y, synthetic_rows))
    draws = [
        rng.multivariate_normal(rows.mean(axis=0), np.cov(rows.T), np.count_nonzero(labels == label))
        for label, rows in ((label, other.X[other.y == label]) for label in (0, 1))
    ]
    return real, dro.Sample(np.vstack(draws), labels), test


def fit(set_block, **arguments):
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(range(10)), pyo.Var()
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b, attack_radius=ATTACK)
    m.risk = set_block(loss=m.loss, metric=METRIC, **arguments)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    pyo.assert_optimal_termination(pyo.SolverFactory("dro").solve(m))
    return m


def main():
    real, synthetic, test = split(np.random.default_rng(0))
    distance = dro.wasserstein_distance(real, synthetic, METRIC)
    radii = [RADIUS, distance - 0.8 * RADIUS]  # they must sum to at least the distance
    models = {
        "ball around the real data": fit(dro.WassersteinBallBlock, center=real, radius=RADIUS),
        "attack on the mixture": fit(dro.WassersteinBallBlock, center=dro.mixture(real, synthetic), radius=0),
        "ball around the mixture": fit(dro.WassersteinBallBlock, center=dro.mixture(real, synthetic), radius=RADIUS),
        "intersection of two balls": fit(dro.IntersectionBallBlock, centers=[real, synthetic], radii=radii),
    }
    print(f"The real and the synthetic data are {distance:.3f} apart.")
    print(f"{'':28}{'worst case':>12}{'attacked test loss':>20}")
    for name, m in models.items():
        m.test = dro.WassersteinBallBlock(loss=m.loss, center=test, radius=0)
        print(f"{name:28}{m.risk.worst_case.value:>12.4f}{m.test.evaluate():>20.4f}")


if __name__ == "__main__":
    main()
