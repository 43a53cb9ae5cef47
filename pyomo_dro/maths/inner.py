"""The inner problem between two points that are ``d`` apart, in closed form for the norms 1, 2 and infinity::

    max over v of  slope * omega.v - lam*norm(v) - lam_hat*norm(d - v)

Here it is raised by ``lam_hat*norm(d)`` and written as ``slope*gain - tilt*cost - toll*detour``, with
``tilt = lam - lam_hat`` and ``toll = lam_hat``. That needs ``slope * dual norm(omega) < lam + lam_hat``.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.errors import UnsupportedModelError

SIGNS = np.array([-1.0, 1.0])


class Move(NamedTuple):
    """``omega.v``, ``norm(v)`` and ``norm(v) + norm(d - v) - norm(d)``."""

    gain: Vector
    cost: Vector
    detour: Vector


class Prices(NamedTuple):
    tilt: float
    toll: float

    def of(self, move: Move) -> Vector:
        return self.tilt * move.cost + self.toll * move.detour


class Batch(NamedTuple):
    """Inner problem k runs from row ``first[k]`` to row ``second[k]``, and has ``signs[k] * omega`` for omega."""

    first: Indices
    second: Indices
    signs: Vector
    lengths: Vector


class Inner(Protocol):
    """A batch of inner problems. `items` are positions in the batch."""

    prices: Prices

    def best(self, items: Indices, slopes: Vector) -> Move: ...


class NormInner(ABC):
    """The inner problems of a `Batch` of rows of the two arrays in `points`."""

    def __init__(self, omega: Vector, prices: Prices, points: Sequence[Vector], batch: Batch) -> None:
        self.omega, self.prices, self.points, self.batch = omega, prices, points, batch
        self._prepare()

    def steps(self, items: Indices | slice = slice(None)) -> Vector:
        """The vectors ``d``."""
        return self.points[1][self.batch.second[items]] - self.points[0][self.batch.first[items]]

    @abstractmethod
    def _prepare(self) -> None:
        """The work that all slopes share."""

    @abstractmethod
    def best(self, items: Indices, slopes: Vector) -> Move:
        """What each item's maximiser gains and costs."""

    @abstractmethod
    def shifts(self, items: Indices, slopes: Vector) -> Vector:
        """The maximisers ``v``, shape (items, n)."""

    @staticmethod
    @abstractmethod
    def ceiling(omega: Vector, prices: Prices, first: Vector, second: Vector, lengths: Vector) -> Vector:
        """At least the value at the slope 1, for both `SIGNS` and all pairs of rows: shape (2, N, M)."""


class EuclideanInner(NormInner):
    """The maximiser lies in the plane of ``d`` and omega, so a pair costs the same whatever its dimension."""

    def _prepare(self) -> None:
        first, second, signs, lengths = self.batch
        self.size = float(np.linalg.norm(self.omega))
        rises = signs * (_products(self.points[1], second, self.omega) - _products(self.points[0], first, self.omega))
        self.cos, self.sin = _angle(rises, self.size * lengths)

    def _position(self, items: Indices, slopes: Vector) -> tuple[Vector, Vector]:
        """The maximiser's coordinates along ``d`` and across it, in units of its length."""
        (tilt, toll), cos, sin, pull = self.prices, self.cos[items], self.sin[items], slopes * self.size
        stays, arrives = _ends(self.prices, pull, cos)
        along, across = np.where(stays, 0.0, 1.0), np.zeros(len(items))
        between = np.flatnonzero(~(stays | arrives))
        if len(between):
            cos, sin, pull = cos[between], sin[between], pull[between]
            parallel, normal = _crossing(self.prices, pull)
            z_along, z_across = parallel * cos - normal * sin, np.clip(parallel * sin + normal * cos, 0, pull * sin)
            reach = z_across / (pull * np.maximum(normal, 1e-16 * (tilt + 2 * toll)))
            along[between], across[between] = reach * (pull * cos - z_along), reach * (pull * sin - z_across)
        return along, across

    def best(self, items: Indices, slopes: Vector) -> Move:
        (along, across), lengths = self._position(items, slopes), self.batch.lengths[items]
        square = across * across
        cost = np.sqrt(along * along + square)
        detour = np.maximum(cost + np.sqrt((1 - along) ** 2 + square) - 1, 0)
        gain = self.size * (along * self.cos[items] + across * self.sin[items])
        return Move(gain * lengths, cost * lengths, detour * lengths)

    def factors(self, items: Indices, slopes: Vector) -> tuple[Vector, Vector]:
        """The maximisers as multiples of ``d`` and of omega."""
        along, across = self._position(items, slopes)
        across = across / np.maximum(self.sin[items], 1e-300)
        reach = across * self.batch.signs[items] * self.batch.lengths[items] / (self.size or 1.0)
        return along - across * self.cos[items], reach

    def shifts(self, items: Indices, slopes: Vector) -> Vector:
        along, reach = self.factors(items, slopes)
        return np.asarray(along[:, None] * self.steps(items) + np.outer(reach, self.omega))

    @staticmethod
    def ceiling(omega: Vector, prices: Prices, first: Vector, second: Vector, lengths: Vector) -> Vector:
        pull = float(np.linalg.norm(omega))
        if pull == 0:
            return np.array([max(-prices.tilt, 0.0) * lengths] * 2)
        cos, sin = _angle(second @ omega - (first @ omega)[:, None], pull * lengths)
        cos = SIGNS[:, None, None] * cos
        parallel, normal = _crossing(prices, np.array(pull))
        stays, arrives = _ends(prices, np.array(pull), cos)
        heights = np.where(arrives, pull * cos - prices.tilt, parallel * cos + (prices.toll - normal * sin))
        heights[stays] = 0.0
        return np.asarray(heights * lengths)


def _products(points: Vector, rows: Indices, omega: Vector) -> Vector:
    return points[rows] @ omega if len(rows) < len(points) else (points @ omega)[rows]


def _angle(products: Vector, sizes: Vector) -> tuple[Vector, Vector]:
    cos = np.clip(products / np.maximum(sizes, 1e-300), -1, 1)
    return cos, np.sqrt(1 - cos * cos)


def _ends(prices: Prices, pull: Vector, cos: Vector) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Where ``v = 0`` is a maximiser, and where ``v = d`` is. `pull` is the norm of ``slope * omega``."""
    tilt, toll = prices
    squares = tilt * (tilt + 2 * toll)  # lam**2 - lam_hat**2
    return 2 * toll * pull * cos <= squares - pull**2, 2 * (tilt + toll) * pull * cos >= squares + pull**2


def _crossing(prices: Prices, pull: Vector) -> tuple[Vector, Vector]:
    """Along omega and across it: the point that is ``lam_hat`` from 0 and ``lam`` from ``slope * omega``."""
    tilt, toll = prices
    parallel = (pull**2 - tilt * (tilt + 2 * toll)) / (2 * pull)
    # Heron's formula keeps its precision in a flat triangle.
    product = (pull - tilt) * (pull + tilt) * (tilt + 2 * toll - pull) * (tilt + 2 * toll + pull)
    return parallel, np.sqrt(np.maximum(product, 0)) / (2 * pull)


class ManhattanInner(NormInner):
    """Each coordinate of the maximiser is 0 or that of ``d``."""

    def _prepare(self) -> None:
        steps = self.steps()
        self.sizes = np.abs(steps)
        self.rates = np.sign(steps * self.batch.signs[:, None]) * self.omega

    def _taken(self, items: Indices, slopes: Vector) -> tuple[Vector, Vector]:
        rates = self.rates[items]
        return (slopes[:, None] * rates > self.prices.tilt).astype(float), rates

    def best(self, items: Indices, slopes: Vector) -> Move:
        moved, rates = self._taken(items, slopes)
        moved *= self.sizes[items]
        return Move(np.einsum("ij,ij->i", moved, rates), moved @ np.ones(len(self.omega)), np.zeros(len(items)))

    def shifts(self, items: Indices, slopes: Vector) -> Vector:
        return self._taken(items, slopes)[0] * self.steps(items)

    @staticmethod
    def ceiling(omega: Vector, prices: Prices, first: Vector, second: Vector, lengths: Vector) -> Vector:
        up, down = np.maximum(omega - prices.tilt, 0) / 2, np.maximum(-omega - prices.tilt, 0) / 2
        rises = second @ (up - down) - (first @ (up - down))[:, None]
        return np.asarray(_weighted_distances(first, second, up + down) + SIGNS[:, None, None] * rises)


class ChebyshevInner(NormInner):
    """With ``e = sign(omega)``, the maximiser is ``e * min(r, e*d + D - r)`` for an r in ``[0, D]``."""

    def _prepare(self) -> None:
        self.directions, lengths = np.where(self.omega < 0, -1.0, 1.0), self.batch.lengths[:, None]
        turns = (self.steps() * self.directions * self.batch.signs[:, None] + lengths) / 2
        turns = np.hstack([np.zeros_like(lengths), turns, lengths])
        sizes = np.concatenate([[0.0], np.abs(self.omega), [0.0]])[turns.argsort(axis=1)]
        turns.sort(axis=1)
        self.reaches = turns
        self.gains = 2 * (sizes * turns).cumsum(axis=1) + turns * (np.abs(self.omega).sum() - 2 * sizes.cumsum(axis=1))

    def best(self, items: Indices, slopes: Vector) -> Move:
        chosen = (slopes[:, None] * self.gains[items] - self.prices.tilt * self.reaches[items]).argmax(axis=1)
        return Move(self.gains[items, chosen], self.reaches[items, chosen], np.zeros(len(items)))

    def shifts(self, items: Indices, slopes: Vector) -> Vector:
        reach, directions = self.best(items, slopes).cost[:, None], np.outer(self.batch.signs[items], self.directions)
        return directions * np.minimum(
            reach, directions * self.steps(items) + (self.batch.lengths[items, None] - reach)
        )

    @staticmethod
    def ceiling(omega: Vector, prices: Prices, first: Vector, second: Vector, lengths: Vector) -> Vector:
        # The gain is concave in r and known at 0, D/2 and D, and its slope is at most the 1-norm of omega.
        size, tilt = float(np.abs(omega).sum()), prices.tilt
        rises = SIGNS[:, None, None] * (second @ omega - (first @ omega)[:, None])
        shortfall = _weighted_distances(first, second, np.abs(omega))
        share = np.clip(tilt / (size or 1.0), -1, 1)
        early = (1 - share) * (size * lengths / 2 + (rises - shortfall) / 4)
        late = (1 - share) * size * lengths / 2 + (3 - share) / 4 * rises - (1 + share) / 4 * shortfall
        return np.asarray(np.maximum(np.maximum(early, late), np.maximum(rises - tilt * lengths, 0)))


def _weighted_distances(first: Vector, second: Vector, weights: Vector) -> Vector:
    from scipy.spatial.distance import cdist

    used = np.flatnonzero(weights)
    return np.asarray(cdist(first[:, used] * weights[used], second[:, used] * weights[used], "cityblock"))


def inner_for(order: float) -> type[NormInner]:
    kinds: dict[float, type[NormInner]] = {1.0: ManhattanInner, 2.0: EuclideanInner, math.inf: ChebyshevInner}
    if order not in kinds:
        raise UnsupportedModelError(f"With two centres the norm must be 1, 2 or math.inf, not {order:g}.")
    return kinds[order]
