"""The two-ball problem of the benchmarks, through this package and as the literal static model."""

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp

import pyomo_dro as dro
from benchmarks.common import ATTACK, DUAL, certified, synthetic

LABEL_COST = 2.0
SHARES = np.array([0.05, 0.97])
"""The radii, as parts of the distance between the centres."""


def synthetic_pair(rows, other_rows, columns):
    """Two draws from one logistic model; the second has its features shifted."""
    X, y = synthetic(rows + other_rows, columns)
    return (X[:rows], y[:rows]), (X[rows:] + 0.1, y[rows:])


def intersection_model(centers, radii, norm=2, **options):
    m = pyo.ConcreteModel()
    m.w, m.b = pyo.Var(list(centers[0].columns)), pyo.Var()
    m.loss = dro.AdversarialLogLossBlock(coef=m.w, intercept=m.b, attack_radius=ATTACK, attack_norm=norm)
    metric = dro.Metric(norm, LABEL_COST)
    m.risk = dro.IntersectionBallBlock(loss=m.loss, centers=centers, radii=radii, metric=metric, **options)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


def radii_of(centers, norm):
    return SHARES * dro.wasserstein_distance(*centers, dro.Metric(norm, LABEL_COST))


def with_intersection(pair, norm, approximation="exact", gap=1e-6):
    """From arrays to the loaded solution, the distance between the centres included."""
    centers = [dro.Sample(*arrays) for arrays in pair]
    return certified(intersection_model(centers, radii_of(centers, norm), norm, approximation=approximation), gap=gap)


def with_literal_static(pair, radii, norm, seconds):
    """The value, or None if Clarabel fails or runs out of time."""
    (X, y), (other_X, other_y) = pair
    i, j = np.indices((len(y), len(other_y))).reshape(2, -1)
    w, b, size, prices = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(), cp.Variable(2, nonneg=True)
    s, t = cp.Variable(len(y)), cp.Variable(len(other_y))
    constraints = [cp.norm(w, DUAL[norm]) <= size]
    # Explicit sparse matrices: CVXPY's own operations along an axis run out of memory at this size.
    width = X.shape[1]
    sums, copies = sp.kron(sp.eye(len(i)), np.ones((1, width))).tocsr(), sp.vstack([sp.eye(width)] * len(i)).tocsr()

    def norms_at_most(stacked, bound):
        if norm == 2:
            return cp.SOC(bound * np.ones(len(i)), cp.reshape(stacked, (width, len(i)), order="F"))
        return (cp.abs(stacked) if norm == 1 else sums @ cp.abs(stacked)) <= bound

    for label in (-1, 1):
        z = cp.Variable(len(i) * width)
        argument = ATTACK * size - label * (X[i] @ w + b) + sums.multiply((other_X[j] - X[i]).ravel()).tocsr() @ z
        flips = np.column_stack([y[i] != label, other_y[j] != label])
        constraints += [
            cp.logistic(argument) <= s[i] + t[j] + LABEL_COST * flips @ prices,
            norms_at_most(label * copies @ w + z, prices[0]),
            norms_at_most(z, prices[1]),
        ]
    problem = cp.Problem(cp.Minimize(radii @ prices + cp.mean(s) + cp.mean(t)), constraints)
    try:
        problem.solve(solver="CLARABEL", time_limit=seconds)
    except cp.SolverError:
        return None
    return problem.value if problem.status == "optimal" else None
