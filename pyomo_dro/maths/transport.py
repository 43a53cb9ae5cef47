"""The transport problem, solved on few pairs at a time: a network simplex on those, then a search for better ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Vector

CHUNK_ENTRIES = 40_000
"""Arrays of this size stay in the processor's cache."""

Sharpen = Callable[[Indices, Vector], Vector]
"""``sharpen(pairs, floors)`` gives the pairs' true gains. For one below its floor, any bound below that will do."""


class Plan(NamedTuple):
    """`masses[k]` goes along ``pairs[k]``. The pair of the rows i and j has the number ``i * len(second) + j``."""

    pairs: Indices
    masses: Vector
    bound: float
    """No plan gains more."""
    potentials: tuple[Vector, Vector]
    """Dual values, whose sum is at least each pair's gain."""
    close: Indices
    """The pairs that came closest to being used: a good start for similar gains."""


def row_chunks(rows: int, width: int, entries: int = CHUNK_ENTRIES) -> Iterator[slice]:
    step = max(1, entries // max(width, 1))
    return (slice(first, first + step) for first in range(0, rows, step))


def best_plan(
    weights: tuple[Vector, Vector], gains: Vector, start: Indices, tolerance: float, sharpen: Sharpen | None = None
) -> Plan:
    """The coupling of the two weight vectors with the largest expected gain, to within `tolerance`.

    `gains` has the shape (N, M), and ``-inf`` for a forbidden pair. The pairs `start` must carry some coupling.
    With `sharpen`, `gains` need only hold upper bounds: those that matter are replaced, in place, by true values.
    """
    flat, width, nodes = gains.reshape(-1), gains.shape[1], sum(gains.shape)
    pairs, budget, reached = np.unique(start), 4 * nodes, -np.inf
    if sharpen is not None:
        flat[pairs] = sharpen(pairs, np.full(len(pairs), -np.inf))
    while True:
        rows, columns = np.divmod(pairs, width)
        used, masses, (first, second) = _network_simplex(weights, rows, columns, flat[pairs])
        room = first[rows] + second[columns] - flat[pairs]
        # The simplex's own rounding shows on the pairs that it had; a pair must beat that to be new.
        rounding = 4 * np.finfo(float).eps * float(np.abs(first).max() + np.abs(second).max())
        noise = max(tolerance, -2 * float(room.min()), rounding)
        while True:
            found, largest = _underrated(gains, first, second, noise, budget)
            if sharpen is None or not len(found):
                break
            floors = first[found // width] + second[found % width] + noise / 2
            flat[found] = sharpen(found, floors)
            found, budget = found[flat[found] > floors], min(2 * budget, 200 * nodes)
            if len(found):
                break
        value = float(weights[0] @ first + weights[1] @ second)
        if np.isin(found, pairs).all():
            return Plan(
                used, masses, value + largest, (first, second), np.union1d(used, _least(pairs, room, 2 * nodes))
            )
        if value > reached + noise:  # dropping pairs only after progress cannot cycle
            pairs, reached = np.concatenate([used, _least(pairs, room, 2 * nodes + 6 * min(gains.shape))]), value
        pairs = np.union1d(pairs, found)


def _least(pairs: Indices, room: Vector, count: int) -> Indices:
    return pairs if len(pairs) <= count else pairs[np.argpartition(room, count)[:count]]


def _network_simplex(
    weights: tuple[Vector, Vector], rows: Indices, columns: Indices, gains: Vector
) -> tuple[Indices, Vector, tuple[Vector, Vector]]:
    import ot

    top, shape = gains.max(), (len(weights[0]), len(weights[1]))
    spread = top - gains.min() or 1.0
    costs = sp.coo_array(((top - gains) / spread, (rows, columns)), shape)
    flow, log = ot.emd(*weights, costs, numItermax=2**62, log=True, check_marginals=False)
    if log["warning"] is not None:
        raise ArithmeticError(f"The transport problem failed: {log['warning']}")
    used = flow.data > 1e-11 * np.minimum(weights[0][flow.row], weights[1][flow.col])
    pairs = flow.row[used].astype(np.intp) * shape[1] + flow.col[used]
    return pairs, flow.data[used], (top - spread * log["u"], -spread * log["v"])


def _underrated(gains: Vector, first: Vector, second: Vector, noise: float, budget: int) -> tuple[Indices, float]:
    """Pairs that gain more than their potentials, and the largest excess.

    They are the best of each row and of each column, and about `budget` others.
    """
    height, width = gains.shape
    found, column_best, column_row = [], np.full(width, -np.inf), np.zeros(width, np.intp)
    for rows in row_chunks(height, width, 8 * CHUNK_ENTRIES):
        excess = gains[rows] - second
        excess -= first[rows, None]
        over = np.flatnonzero(excess > noise)
        best, allowed = excess.max(axis=0), budget * len(excess) // height + 1
        if len(over):
            better = np.flatnonzero(best > np.maximum(column_best, noise))
            column_row[better] = rows.start + excess[:, better].argmax(axis=0)
        if len(over) > allowed:
            leaders = excess.argmax(axis=1) + width * np.arange(len(excess))
            over = np.concatenate([leaders[excess.ravel()[leaders] > noise], over[:: len(over) // allowed + 1]])
        column_best = np.maximum(column_best, best)
        found.append(over + rows.start * width)
    columns = np.flatnonzero(column_best > noise)
    return np.unique(np.concatenate([*found, column_row[columns] * width + columns])), float(column_best.max())
