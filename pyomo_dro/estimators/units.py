"""Between the user's units and the standardised columns that are solved on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from sklearn.utils.sparsefuncs import mean_variance_axis

from pyomo_dro.arrays import Matrix, Vector, is_sparse, to_dense

ROUNDING = 1e-14
"""A column whose spread is below this share of its size is constant."""


class Units(NamedTuple):
    """A standardised row is ``(x - origin) / spread``."""

    origin: Vector
    spread: Vector

    @staticmethod
    def of(X: Matrix, weights: Vector, centred: bool) -> Units:
        """Weighted means and standard deviations. A constant column's spread is its size; sparse data stays sparse."""
        if not X.shape[1]:
            return Units(np.zeros(0), np.ones(0))
        size = to_dense(abs(X).max(axis=0)).ravel()
        size = np.where(size > 0, size, 1.0)  # dividing by it keeps the squares from overflowing
        shrunk = Units(np.zeros(len(size)), size).standardised(X)
        if is_sparse(X):
            mean, variance = mean_variance_axis(shrunk, 0, weights)
        else:
            mean = shrunk[0] + np.average(shrunk - shrunk[0], 0, weights)
            variance = np.average((shrunk - mean) ** 2, 0, weights)
        spread = np.sqrt(variance)
        return Units(size * mean * (centred and not is_sparse(X)), size * np.where(spread > ROUNDING, spread, 1.0))

    def standardised(self, X: Matrix) -> Matrix:
        return X.multiply(1 / self.spread).tocsr() if is_sparse(X) else (X - self.origin) / self.spread

    def original(self, X: Matrix) -> Matrix:
        return X.multiply(self.spread).tocsr() if is_sparse(X) else X * self.spread + self.origin
