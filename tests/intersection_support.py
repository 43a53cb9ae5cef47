"""Small two-ball models, and the literal conic models to hold them against."""

import itertools
import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

import pyomo_dro as dro
from tests.support import CVXPY_LOSSES, classifier, dual, literal_minimum, make_data

ATTACK = 0.05


def two_samples(sizes=(5, 7), columns=2, seed=0, levels=0):
    X, y = make_data(sum(sizes), columns, seed)
    y[[0, sizes[0]]], y[[1, sizes[0] + 1]] = 1, -1
    X += 0.7 * y[:, None]  # enough signal that the best model is not zero
    codes = np.random.default_rng(seed).integers(0, levels, (len(y), 2)) if levels else None
    parts = slice(sizes[0]), slice(sizes[0], None)
    return [dro.Sample(X[rows], y[rows], categories=codes[rows] if levels else None) for rows in parts]


def radii_for(centers, metric, share=0.15, overlap=0.02):
    distance = dro.wasserstein_distance(*centers, metric)
    return [share * distance, (1 - share + overlap) * distance]


def two_ball_classifier(centers, radii, metric=None, loss="log", **options):
    levels = {"levels": list(dict.fromkeys(centers[0].levels + centers[1].levels))} if centers[0].levels else {}
    m = classifier(centers[0], loss=loss, attack_radius=ATTACK, **levels)
    m.del_component(m.risk)
    m.risk = dro.IntersectionBallBlock(
        loss=m.loss, centers=centers, radii=radii, metric=metric or dro.Metric(), **options
    )
    m.obj.expr = m.risk.worst_case
    return m


def literal_rule(centers, radii, norm=2, label_cost=1.0, loss="log", rule="static", feature_cost=None):
    """One vector for each pair, label and combination of levels. The affine rule is exact for the hinge."""
    (first, second), phi = centers, CVXPY_LOSSES[loss]
    scale = np.ones(first.X.shape[1]) if feature_cost is None else np.array(feature_cost)
    free = np.flatnonzero(scale < math.inf)
    levels = list(dict.fromkeys(first.levels + second.levels))
    choices = [[level for column, level in levels if column == own] for own in first.category_columns]
    w, b, g = cp.Variable(len(scale)), cp.Variable(), cp.Variable(max(len(levels), 1))
    prices, least = cp.Variable(2, nonneg=True), cp.Variable()
    s, t = cp.Variable(len(first)), cp.Variable(len(second))
    i, j = np.indices((len(first), len(second))).reshape(2, -1)
    near = (np.delete(first.X[i] - second.X[j], free, axis=1) == 0).all(axis=1)
    constraints = [least <= prices]
    for label, choice in itertools.product((-1, 1), itertools.product(*choices)):
        kept = near & ((label_cost < math.inf) | ((first.signs[i] == label) & (second.signs[j] == label)))
        ends, paid = (i[kept], j[kept]), 0
        for price, center, rows in zip(prices, centers, ends, strict=True):
            changes = (center.categories[rows] != np.array(choice)).sum(axis=1) if levels else 0
            paid += price * (np.where(center.signs[rows] != label, label_cost, 0) + changes)
        steps = (second.X[ends[1]] - first.X[ends[0]])[:, free] * scale[free]
        z = cp.Variable(steps.shape)
        omega = np.ones((len(steps), 1)) @ cp.reshape(-label * w[free] / scale[free], (1, len(free)), order="C")
        score = first.X[ends[0]] @ w + b + sum(g[levels.index(key)] for key in enumerate(choice))
        start = -least * np.linalg.norm(steps, norm, axis=1) if rule == "affine" else 0
        argument = ATTACK * cp.norm(w) - label * score + cp.sum(cp.multiply(z, steps), axis=1)
        constraints += [
            start + phi(argument - start) <= s[ends[0]] + t[ends[1]] + paid,
            cp.norm(omega - z, dual(norm), axis=1) <= prices[0],
            cp.norm(z, dual(norm), axis=1) <= prices[1],
        ]
    return literal_minimum(np.array(radii) @ prices + first.weights @ s + second.weights @ t, constraints)


def value_on_highs(m):
    pyo.assert_optimal_termination(pyo.SolverFactory("highs").solve(m))
    return pyo.value(m.obj)
