"""Sums of maxima of affine functions, at given slopes and offsets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyomo_dro.arrays import Indices, Vector


@dataclass(frozen=True)
class MaxAffine:
    """``sum over terms of max over the term's pieces of slopes[p] . x + offsets[p] + shifts[p] * threshold``.

    `term_of` is sorted. `shifts` is zero except for a CVaR, whose threshold is chosen to minimise the mean.
    """

    slopes: Vector
    offsets: Vector
    term_of: Indices
    shifts: Vector

    @cached_property
    def members(self) -> Indices:
        """Each term's pieces, shape (terms, most pieces); a short row repeats its last."""
        counts = np.bincount(self.term_of)
        firsts = np.cumsum(counts) - counts
        return np.asarray(firsts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1))

    def best(self, scores: Vector) -> Indices:
        """For scores of shape (points, pieces), each term's highest piece: shape (points, terms)."""
        return np.asarray(self.members[:, 0] + scores[:, self.members].argmax(axis=2))

    def scores(self, X: Vector) -> Vector:
        return X @ self.slopes.T + self.offsets

    def losses(self, scores: Vector) -> Vector:
        return np.asarray(scores[:, self.members].max(axis=2).sum(axis=1))

    def bends(self, scores: Vector) -> Vector:
        """For a CVaR, the threshold at which each point leaves the tail."""
        tail = self.shifts < 0
        return np.asarray((scores[:, tail].max(axis=1) - scores[:, ~tail].max(axis=1)) / np.ptp(self.shifts))

    def threshold(self, scores: Vector, weights: Vector) -> float:
        """The best threshold for one distribution: its value at risk."""
        if not self.shifts.any():
            return 0.0
        level = -self.shifts.min() / np.ptp(self.shifts)
        return float(np.quantile(self.bends(scores), level, weights=weights, method="inverted_cdf"))

    def risk(self, scores: Vector, weights: Vector) -> float:
        """The mean loss of one distribution, at its best threshold."""
        return float(weights @ self.losses(scores + self.threshold(scores, weights) * self.shifts))
