"""Upper bounds on what a max-affine loss gains from each pair of points of two centres, at given prices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.maths.centers import Centers
from pyomo_dro.maths.inner import Batch, Prices, inner_for
from pyomo_dro.maths.transport import Plan, best_plan, row_chunks


class Candidate(NamedTuple):
    """A piece whose support is priced away: it costs a `bonus` for each first end, and leaves this `slope`."""

    bonus: Vector
    slope: Vector


class PairGains:
    """`scores` has each piece at each first end. Any of a piece's `candidates` bounds its gain, so the least counts."""

    def __init__(
        self, centers: Centers, prices: Prices, scores: Vector, candidates: Sequence[Sequence[Candidate]]
    ) -> None:
        self.centers, self.prices, self.scores, self.candidates = centers, prices, scores, candidates
        self.inner = inner_for(centers.costs.norm)
        self.items, self.known = np.empty(0, np.intp), np.empty(0)

    def know(self, items: Indices, gains: Vector) -> None:
        """Bounds from elsewhere, without the scores, for the items ``pair * pieces + piece``."""
        self.items, self.known = np.append(self.items, items), np.append(self.known, gains)

    def of(self, pairs: Indices) -> Vector:
        """Shape (pairs, pieces)."""
        centers, count = self.centers, len(self.candidates)
        gains, (first, second) = np.full((len(pairs), count), np.inf), centers.split(pairs)
        for rows in row_chunks(len(pairs), len(centers.movable), 160_000):
            lengths = centers.lengths.ravel()[pairs[rows]]
            items, ones = np.arange(len(lengths)), np.ones(len(lengths))
            batch = Batch(first[rows], second[rows], ones, lengths)
            for piece, candidates in enumerate(self.candidates):
                for bonus, slope in candidates:
                    move = self.inner(slope, self.prices, centers.points, batch).best(items, ones)
                    gain = bonus[first[rows]] + move.gain - self.prices.of(move)
                    gains[rows, piece] = np.minimum(gains[rows, piece], gain)
        _, asked, found = np.intersect1d(np.add.outer(pairs * count, np.arange(count)), self.items, return_indices=True)
        gains.flat[asked] = np.minimum(gains.flat[asked], self.known[found])
        return np.asarray(gains + self.scores[first] - self.prices.toll * centers.detours.ravel()[pairs, None])

    def best_plan(self, start: Indices, tolerance: float) -> Plan:
        centers, ceilings = self.centers, np.full(self.centers.shape, -np.inf)
        for rows in row_chunks(*centers.shape):
            ends = (centers.points[0][rows], centers.points[1], centers.lengths[rows])
            for piece, candidates in enumerate(self.candidates):
                bounds = [
                    bonus[rows, None] + self.inner.ceiling(slope, self.prices, *ends)[1] for bonus, slope in candidates
                ]
                ceilings[rows] = np.maximum(ceilings[rows], self.scores[rows, piece, None] + np.min(bounds, axis=0))
            ceilings[rows] -= self.prices.toll * centers.detours[rows]
        return best_plan(centers.weights, ceilings, start, tolerance, lambda pairs, _: self.of(pairs).max(axis=1))
