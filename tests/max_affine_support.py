"""Random max-affine models, stated once in Pyomo and once, literally, in CVXPY."""

import math
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import scipy.sparse as sp
from scipy.optimize import linprog

import pyomo_dro as dro
from tests.support import dual, literal_minimum, values


def distance(a, b, norm, feature_cost):
    """The Wasserstein distance, as a plain LP."""
    shift = a.X[:, None] - b.X[None]
    with np.errstate(invalid="ignore"):
        cost = np.linalg.norm(np.where(shift != 0, shift * feature_cost, 0.0), norm, axis=2).ravel()
    sums = sp.vstack([sp.kron(sp.eye(len(a)), np.ones(len(b))), sp.kron(np.ones(len(a)), sp.eye(len(b)))]).tocsc()
    allowed = np.isfinite(cost)
    # Masses are scaled up, or a tiny one that travels far would be lost. Rounding in them is charged a little.
    slack = sp.eye(sums.shape[0], format="csc")
    found = linprog(
        np.concatenate([cost[allowed], np.full(2 * sums.shape[0], 10 * np.median(cost[allowed]) + 100)]),
        A_eq=sp.hstack([sums[:, allowed], slack, -slack]),
        b_eq=1e6 * np.concatenate([a.weights, b.weights]),
    )
    return found.fun / 1e6


def random_case(seed, balls=1, rows=8, width=3, **fixed):
    """Slopes ``S[k] @ (x, 1)`` and offsets ``T[k] @ (x, 1)`` for a decision x in [-1, 1]^3."""
    rng = np.random.default_rng(seed)
    pieces = rng.integers(1, 4)
    case = SimpleNamespace(
        S=rng.normal(size=(pieces, width, 4)) * (rng.random((pieces, width, 1)) < 0.85),
        T=rng.normal(size=(pieces, 4)),
        norm=rng.choice([1, 2, math.inf, 1, 2, math.inf, 3] if balls == 1 else [1, 2, math.inf]),
        cost=rng.choice([0.5, 1, 2, math.inf], width, p=[0.3, 0.3, 0.3, 0.1]),
        kind=rng.choice(["none", "box", "half", "polyhedron"]),
        tail=rng.choice([None, None, 0.3, 0.05]),
        mean_weight=rng.choice([0, 0.7]),
        radius=rng.choice([0, 0.05, 0.5, 3], p=[0.1, 0.3, 0.3, 0.3]),
        spare=rng.choice([0, 0.05, 0.5]),
    )
    case.S[rng.random((pieces, width)) < 0.3, :3] = 0
    vars(case).update(fixed)
    tables = [np.clip(rng.normal(size=(rows - ball, width)) + 0.4 * ball, -1.5, 1.5) for ball in range(balls)]
    for X in tables[: 2 * (balls - 1)]:
        X[:, np.isinf(case.cost)] = 0.25
    case.centers = [dro.Sample(X, weights=rng.integers(1, 4, len(X))) for X in tables]
    case.radii = [case.radius]
    if balls == 2:
        gap = dro.wasserstein_distance(*case.centers, dro.Metric(norm=case.norm, feature_cost=case.cost))
        share = rng.choice([0.02, 0.3, 0.6])
        case.radii = [share * gap + case.spare * gap, (1 - share) * gap]
    lower, upper = np.full(width, -math.inf), np.full(width, math.inf)
    if case.kind != "none":
        lower, upper = -1.5 - rng.choice([0, 1.0], width), 1.5 + rng.choice([0, 1.0], width)
    if case.kind in ("half", "polyhedron"):
        lower[rng.random(width) < 0.5], upper[rng.random(width) < 0.5] = -math.inf, math.inf
    A = rng.normal(size=(2 * (case.kind == "polyhedron"), width))
    b = (np.vstack(tables) @ A.T).max(axis=0) + rng.choice([0, 0.3], len(A))
    case.support = None if case.kind == "none" else dro.Polyhedron(lower, upper, A, b)
    A, b = np.vstack([np.eye(width), -np.eye(width), A]), np.concatenate([upper, -lower, b])
    case.A, case.b = A[np.isfinite(b)], b[np.isfinite(b)]
    return case


def pyomo_model(case):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(3), bounds=(-1, 1))

    def linear(row):
        return sum(row[j] * m.x[j] for j in range(3) if row[j]) + row[3]

    loss = m.loss = dro.MaxAffineLossBlock(
        slopes=[[linear(row) for row in piece] for piece in case.S], offsets=[linear(row) for row in case.T]
    )
    if case.tail:
        loss = m.cvar = dro.CVaRLossBlock(loss=m.loss, tail=case.tail, weight=1.5, mean_weight=case.mean_weight)
    shared = {"loss": loss, "metric": dro.Metric(norm=case.norm, feature_cost=case.cost), "support": case.support}
    if len(case.centers) == 1:
        m.risk = dro.WassersteinBallBlock(center=case.centers[0], radius=case.radii[0], **shared)
    else:
        m.risk = dro.IntersectionBallBlock(centers=case.centers, radii=case.radii, **shared)
    m.obj = pyo.Objective(expr=m.risk.worst_case)
    return m


def literal_worst_case(pieces, centers, radii, norm, cost, A, b):
    """The textbook dual for a list of (slope, offset): the worst case as an expression, and its constraints."""
    prices, potentials = cp.Variable(len(centers), nonneg=True), [cp.Variable(len(center)) for center in centers]
    first, second = np.divmod(np.arange(math.prod(map(len, centers))), len(centers[1]) if centers[1:] else 1)
    X, allowance, constraints = centers[0].X[first], potentials[0][first], []
    scale = np.diag(1 / np.asarray(cost, float))
    for slope, offset in pieces:
        score, residual = offset + X @ slope, np.ones((len(X), 1)) @ cp.reshape(slope, (1, -1), order="C")
        if len(b):
            g = cp.Variable((len(X), len(b)), nonneg=True)
            score, residual = score + cp.sum(cp.multiply(g, b - X @ A.T), axis=1), residual - g @ A
        if centers[1:]:
            z = cp.Variable(X.shape)
            score = score + cp.sum(cp.multiply(z, centers[1].X[second] - X), axis=1) - potentials[1][second]
            residual = residual - z
            constraints.append(cp.norm(z @ scale, dual(norm), axis=1) <= prices[1])
        constraints.append(score <= allowance)
        if norm in (1, 2, math.inf):
            constraints.append(cp.norm(residual @ scale, dual(norm), axis=1) <= prices[0])
        else:
            constraints += [cp.norm(residual[i] @ scale, dual(norm)) <= prices[0] for i in range(len(X))]
    means = sum(center.weights @ potential for center, potential in zip(centers, potentials, strict=True))
    return np.array(radii) @ prices + means, constraints


def literal_touching(pieces, case):
    """Euclidean balls that touch have no finite multipliers. A convex loss is then worst on the centres' points."""
    points, prices = np.vstack([center.X for center in case.centers]), cp.Variable(2, nonneg=True)
    scale, value, allowance = np.where(np.isinf(case.cost), 0, case.cost), np.array(case.radii) @ prices, 0
    for ball, center in enumerate(case.centers):
        potentials = cp.Variable(len(center))
        costs = np.linalg.norm((points[:, None] - center.X) * scale, axis=2)
        value += center.weights @ potentials
        allowance += cp.min(potentials[None, :] + prices[ball] * costs, axis=1)
    return value, [offset + points @ slope <= allowance for slope, offset in pieces]


def literal_value(case, at=None):
    x, tau = cp.Variable(3), cp.Variable()
    point = cp.hstack([x, 1])
    pieces = [(S @ point, T @ point) for S, T in zip(case.S, case.T, strict=True)]
    if case.tail:
        steep = case.mean_weight + 1.5 / case.tail
        sides = [(case.mean_weight, 1.5 * tau), (steep, 1.5 * (1 - 1 / case.tail) * tau)]
        pieces = [(factor * slope, factor * offset + shift) for slope, offset in pieces for factor, shift in sides]
    if case.centers[1:] and case.norm == 2 and case.spare == 0:
        value, constraints = literal_touching(pieces, case)
    else:
        value, constraints = literal_worst_case(pieces, case.centers, case.radii, case.norm, case.cost, case.A, case.b)
    return literal_minimum(value, [*constraints, cp.abs(x) <= 1 if at is None else x == at])


def cvar(losses, weights, tail):
    order = np.argsort(-losses)
    return np.diff(np.minimum(np.cumsum(weights[order]), tail), prepend=0) @ losses[order] / tail


def check_distribution(case, m):
    """It is inside the support and the balls, and its risk is the worst case."""
    worst, point = m.risk.worst_case_distribution(), np.append(values(m.x), 1)
    losses = (worst.X @ (case.S @ point).T + case.T @ point).max(axis=1)
    risk = worst.weights @ losses
    if case.tail:
        risk = case.mean_weight * risk + 1.5 * cvar(losses, worst.weights, case.tail)
    value = m.risk.evaluate()
    assert abs(risk - value) <= 1e-6 + 1e-6 * abs(value)
    assert (worst.X @ case.A.T - case.b <= 1e-9 * (1 + np.abs(worst.X) @ np.abs(case.A).T)).all()
    for center, radius in zip(case.centers, case.radii, strict=True):
        assert distance(worst, center, case.norm, case.cost) <= radius + 1e-7 * (1 + radius)
