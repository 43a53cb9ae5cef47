"""The regularised risk of ``loss(argument + size * T)`` for a continuous ``T``, by adaptive quadrature.

Every point has its own panels, because the kinks of the loss and of the worst-case density lie elsewhere for each.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.divergences.base import Divergence
from pyomo_dro.divergences.built_in import KL
from pyomo_dro.maths.laws import Law
from pyomo_dro.maths.losses import MarginLoss

ORDER = 12
POINTS_AT_ONCE = 256
MOST_PASSES = 40

# Clenshaw-Curtis panels have nodes at their ends, so no kink can hide between two of them.
_NODES = -np.cos(np.pi * np.arange(ORDER + 1) / ORDER)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, ORDER))
_WEIGHTS = np.array([0.0 if degree % 2 else 1 / (1 - degree**2) for degree in range(ORDER + 1)]) @ _TO_SERIES
_TAIL = _TO_SERIES[-4:].T  # four coefficients exceed the error of a kink twice over, wherever it lies; two do not


class Atoms(NamedTuple):
    """Some points' discrete worst cases. `risk` and its `error` have shape (M,), and what follows (M, K)."""

    points: Indices
    risk: Vector
    error: Vector
    positions: Vector
    losses: Vector
    weights: Vector


def integrate(
    loss: MarginLoss, divergence: Divergence, law: Law, arguments: Vector, size: float, tolerance: float
) -> Iterator[Atoms]:
    """Each point's worst case, refined until the error estimate is below ``tolerance * max(1, |risk|)``."""
    first = _first_edges(divergence, law, loss.lipschitz * size)
    for start in range(0, len(arguments), POINTS_AT_ONCE):
        points = np.arange(start, min(start + POINTS_AT_ONCE, len(arguments)))
        edges = np.broadcast_to(first, (len(points), len(first)))
        for remaining in reversed(range(MOST_PASSES)):
            atoms, errors = _on_panels(loss, divergence, law, points, arguments[points], size, edges)
            allowed = tolerance * np.maximum(1, np.abs(atoms.risk))
            rough = (atoms.error > allowed) & (remaining > 0)
            if not rough.all():
                yield Atoms._make(part[~rough] for part in atoms)
            if not rough.any():
                break
            points, edges = points[rough], _refined(edges[rough], errors[rough], allowed[rough])


def on_rule(
    loss: MarginLoss, divergence: Divergence, rule: tuple[Vector, Vector], arguments: Vector, size: float
) -> Iterator[Atoms]:
    """Each point's worst case when ``T`` takes only the rule's nodes, with the rule's probabilities."""
    nodes, probabilities = rule
    for points in np.array_split(np.arange(len(arguments)), math.ceil(len(arguments) / POINTS_AT_ONCE)):
        losses = loss.value(arguments[points, None] + size * nodes)
        risk, weights = divergence.worst_case(losses, probabilities)
        yield Atoms(points, risk, np.zeros(len(points)), np.broadcast_to(nodes, losses.shape), losses, weights)


def _first_edges(divergence: Divergence, law: Law, slope: float) -> Vector:
    """Panels over the bulk of the law, and as far up as the worst case can lie when the loss has this `slope`."""
    bulk = law.at_depth(np.array([2.0, 4.5, 7.5]))
    if isinstance(divergence, KL):
        # Far out there may be a second mode, which would stay unseen between nodes that are too far apart.
        peak = law.peak(slope / divergence.strength)
        count = min(int(peak / (10 * law.width)) + 1, 32)
        end = law.at_depth(np.sqrt(-2 * law.log_density(np.array([peak]))) + 7.5)
        far = np.concatenate([np.linspace(0, peak, count + 1), end])
    else:
        far = law.at_depth(np.array([12.0, 20.0, 28.0, 36.0]))
    return np.unique(np.concatenate([-bulk, [0.0], bulk, far[far > bulk[-1]]]))


def _on_panels(
    loss: MarginLoss, divergence: Divergence, law: Law, points: Indices, arguments: Vector, size: float, edges: Vector
) -> tuple[Atoms, Vector]:
    """The worst cases on the given panels, and each panel's share of the error."""
    widths = np.diff(edges)[:, :, None]
    u = edges[:, :-1, None] + widths * ((_NODES + 1) / 2)
    logs = (law.log_density(u) + np.log(np.maximum(widths, 1e-300)) + np.log(_WEIGHTS)).reshape(len(u), -1)
    count, positions = logs.shape[1], law.position(u).reshape(logs.shape)
    if math.isfinite(divergence.limit):  # the worst point of all has no probability, but may be given some
        positions = np.column_stack([positions, np.full(len(u), law.end)])
        logs = np.column_stack([logs, np.full(len(u), -np.inf)])
    losses = loss.value(arguments[:, None] + size * positions)
    risk, weights = divergence.worst_case_from_logs(losses, logs)
    masses, heights = weights[:, :count].reshape(u.shape), losses[:, :count].reshape(u.shape)
    # Mass that a panel misjudges belongs elsewhere in it; a loss that it misjudges is paid on its mass.
    errors = _roughness(masses / _WEIGHTS) * (heights[:, :, -1] - heights[:, :, 0])
    errors += masses.sum(axis=2) * _roughness(heights)
    return Atoms(points, risk, errors.sum(axis=1), positions, losses, weights), errors


def _roughness(values: Vector) -> Vector:
    """The size of each panel's last Chebyshev coefficients."""
    tail = np.abs(values.reshape(-1, ORDER + 1) @ _TAIL)
    return np.asarray(tail @ np.ones(tail.shape[1])).reshape(values.shape[:-1])


def _refined(edges: Vector, errors: Vector, allowed: Vector) -> Vector:
    """Split each point's worst panels: as many for each point, so that the arrays stay rectangular."""
    large = errors > np.maximum(allowed / 4, errors.max(axis=1) / 100)[:, None]
    count = max(1, math.ceil(large.sum(axis=1).mean()))
    worst = np.argsort(-errors, axis=1)[:, :count]
    left, width = (np.take_along_axis(part, worst, axis=1)[:, :, None] for part in (edges, np.diff(edges)))
    inner = left + width * np.array([0.25, 0.5, 0.75])
    return np.sort(np.column_stack([edges, inner.reshape(len(edges), -1)]), axis=1)
