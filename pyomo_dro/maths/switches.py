"""The inner problem of categorical columns: each keeps the first end's level, takes the second's, or the worst."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.maths.inner import SIGNS, Batch, Move, Prices


class LevelTable(NamedTuple):
    """The m columns that can change. A level's number is its position in `coef`."""

    coef: Vector
    numbers: Sequence[Indices]
    """For each centre, its rows' levels: shape (rows, m)."""
    worst: Indices
    """For each of `SIGNS`, each column's level with the largest signed coefficient: shape (2, m)."""
    costs: Vector

    def offers(self, slope: float, prices: Prices) -> tuple[Vector, sp.csr_array]:
        """``left @ right.T`` is the inner problem's value for both signs and all pairs; `left` is (2, N, levels)."""
        present, places = np.unique(self.numbers[1], return_inverse=True)
        column = np.empty(len(present), np.intp)
        column[places] = np.arange(len(self.costs))
        own, costs, signs = self.numbers[0][:, column], self.costs[column], slope * SIGNS[:, None, None]
        differ = own != present
        to_second = signs * (self.coef[present] - self.coef[own]) - prices.tilt * costs * differ
        to_worst = signs * (self.coef[self.worst[:, None, column]] - self.coef[own])
        to_worst -= costs * (prices.tilt + prices.toll * (2 - differ))
        rows = len(self.costs) * np.arange(len(places) + 1)
        right = sp.csr_array((np.ones(places.size), places.ravel(), rows), (len(places), len(present)))
        return np.maximum(np.maximum(to_second, to_worst), 0), right


class SwitchInner:
    """A `Batch` of these problems. The gain is that of the level coefficients, times the item's sign."""

    def __init__(self, table: LevelTable, prices: Prices, batch: Batch) -> None:
        own, other = table.numbers[0][batch.first], table.numbers[1][batch.second]
        self.prices, self.costs, self.differ = prices, table.costs, own != other
        self.options = (own, other, table.worst[(batch.signs > 0).astype(np.intp)])
        self.gains = [batch.signs[:, None] * (table.coef[option] - table.coef[own]) for option in self.options[1:]]

    def _choose(self, items: Indices, slopes: Vector) -> tuple[NDArray[np.bool_], NDArray[np.bool_], Vector]:
        """Where the second end's level is best, where the worst level is, and the latter's detour per cost."""
        differ, (tilt, toll) = self.differ[items], self.prices
        ways = 2.0 - differ
        to_second = (slopes[:, None] * self.gains[0][items] - tilt * self.costs) * differ
        to_worst = slopes[:, None] * self.gains[1][items] - self.costs * (tilt + toll * ways)
        worst = to_worst > np.maximum(to_second, 0)
        return (to_second > 0) & ~worst, worst, ways

    def best(self, items: Indices, slopes: Vector) -> Move:
        second, worst, ways = self._choose(items, slopes)
        gain = (second * self.gains[0][items] + worst * self.gains[1][items]).sum(axis=1)
        return Move(gain, (second | worst) @ self.costs, (worst * ways) @ self.costs)

    def levels(self, items: Indices, slopes: Vector) -> Indices:
        """The maximisers, shape (items, m)."""
        second, worst, _ = self._choose(items, slopes)
        own, other, extreme = (option[items] for option in self.options)
        return np.where(worst, extreme, np.where(second, other, own))
