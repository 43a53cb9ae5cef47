"""Rows ``y * f(x / y) <= z``, stated by tangents of the convex function ``f`` of one number.

Every curved family splits into such rows. One tangent per row and round about quarters the error of all rows at
once, where a cut on a whole cone or a whole sum would need thousands of rounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.program import Affine, AffineLike, Constraint, NonNegative
from pyomo_dro.program.constraints import ConvexFunction

LEAP = math.e**2
"""A tangent is taken no higher than this times the row's bound, so that its slope stays moderate."""


class Curve(NamedTuple):
    """`graph` gives values and slopes, and `reach` the largest argument at which the value is below a level."""

    graph: Callable[[Vector], Sequence[Vector]]
    first_points: Sequence[float]
    reach: Callable[[Vector], Vector] | None = None
    least: float | None = None
    """The smallest useful argument; None for an even function."""

    @staticmethod
    def loss(loss: ConvexFunction) -> Curve:
        return Curve(loss.expansion, (-40.0, -0.5, 40.0), least=-math.inf)

    @staticmethod
    def exponential() -> Curve:
        return Curve(lambda t: (np.exp(t), np.exp(t)), (-1.0, 1.0), lambda top: np.minimum(np.log(top), 22), -22)

    @staticmethod
    def power(order: float, points: Sequence[float] = (1.0,)) -> Curve:
        def graph(t: Vector) -> tuple[Vector, Vector]:
            return np.abs(t) ** order, order * np.sign(t) * np.abs(t) ** (order - 1)

        both_sides = sorted({0.0, *points, *(-point for point in points)})
        return Curve(graph, both_sides, lambda top: np.minimum(top, 1e18) ** (1 / order))


class Cuts(NamedTuple):
    """``z[rows] >= slopes * x[rows] + offsets * y[rows]``, as `family`, which is divided by `sizes`."""

    rows: Indices
    slopes: Vector
    offsets: Vector
    sizes: Vector
    family: Constraint


class Tangents:
    def __init__(self, curve: Curve, x: Affine, y: AffineLike, z: Affine, alias: Affine | None = None) -> None:
        """An `alias` equals `x`, and has fewer coefficients to repeat in each cut."""
        self.curve, self.size, self.x, self.alias = curve, x.size, x, alias or x
        self.y, self.z = Affine.of(y).broadcast(x.size), z
        points = np.repeat(curve.first_points, self.size)
        self.cuts = [self._at(np.arange(len(points)) % self.size, points)]

    def refine(self, values: Vector, tolerance: float, slack: float) -> Constraint | None:
        """Add a tangent to the rows whose cuts are off by `tolerance` at `values`, unless they have `slack` to spare.

        Where `z` is NaN, nothing is taken to be spare.
        """
        x, y, z = self.x(values), np.maximum(self.y(values), 1e-30), self.z(values)
        points, curve, self.values = x / y, self.curve, values
        reach = np.inf if curve.reach is None else curve.reach(np.fmin(LEAP * np.maximum(z / y, 1), np.inf))
        points = np.clip(points, -reach if curve.least is None else curve.least, reach)
        heights, slopes = curve.graph(points)[:2]
        needed, known = slopes * (x - points * y) + heights * y, np.full(self.size, -np.inf)
        for cuts in self.cuts:
            np.maximum.at(known, cuts.rows, cuts.slopes * x[cuts.rows] + cuts.offsets * y[cuts.rows])
        unit = np.maximum(1.0, np.abs(needed))
        rows = np.flatnonzero((needed - known > tolerance * unit) & ~(z - needed > slack * unit))
        if not len(rows):
            return None
        self.cuts.append(self._at(rows, points[rows]))
        return self.cuts[-1].family

    def prune(self, first: int) -> None:
        """From the `first` cuts on, keep only the last ones and those that bind at the last point."""
        if old := self.cuts[first:-1]:
            rows, slopes, offsets = (np.concatenate([cuts[k] for cuts in old]) for k in range(3))
            kept = np.concatenate([cuts.family.violation(self.values) for cuts in old]) > -1e-8
            self.cuts[first:-1] = [self._cuts(rows[kept], slopes[kept], offsets[kept])] if kept.any() else []

    def duals(self, duals: Mapping[Constraint, Vector]) -> tuple[Vector, Vector]:
        """The multipliers of `x` and `y`, from those of the cuts."""
        of_x, of_y = np.zeros((2, self.size))
        for rows, slopes, offsets, sizes, family in self.cuts:
            of_x -= np.bincount(rows, duals[family] * slopes / sizes, self.size)
            of_y -= np.bincount(rows, duals[family] * offsets / sizes, self.size)
        return of_x, of_y

    def _at(self, rows: Indices, points: Vector) -> Cuts:
        heights, slopes = self.curve.graph(points)[:2]
        return self._cuts(rows, slopes, heights - slopes * points)

    def _cuts(self, rows: Indices, slopes: Vector, offsets: Vector) -> Cuts:
        sizes = np.sqrt(np.maximum(np.abs(slopes), 1.0))
        room = self.z[rows] - self.alias[rows] * slopes - self.y[rows] * offsets
        return Cuts(rows, slopes, offsets, sizes, NonNegative(room * (1 / sizes)))
