"""A family of second-order cones under Nesterov-Todd scaling. Points are arrays of shape (cones, 1 + dimension)."""

from __future__ import annotations

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.backends.structured.forms import Read, Source, Sums, Values
from pyomo_dro.backends.structured.layout import Layout
from pyomo_dro.backends.structured.newton import NewtonSystem
from pyomo_dro.backends.structured.rows import starting_dual
from pyomo_dro.program import SecondOrder


def _dot(a: Vector, b: Vector) -> Vector:
    products: Vector = np.vecdot(a, b)
    return products[:, None]


class Cones:
    """The squared inverse scaling is diagonal plus rank one. The rank-one part gets one unknown per cone."""

    def __init__(self, layout: Layout, family: SecondOrder) -> None:
        self.family, self.count, self.dimension = family, family.size, family.dimension
        self.head, self.tail = (layout.reads(part) for part in family.parts)
        self.mirror = np.concatenate([[1.0], np.full(self.dimension, -1.0)])

    def start(self, values: Values, unknowns: Indices) -> None:
        source = Source(unknowns)
        self.by_head = Read(source, None, 1.0)
        self.by_tail = Read(source, np.repeat(np.arange(self.count), self.dimension) if self.count > 1 else None, 1.0)
        self.parts = self.parts_at(values)
        self.slack = self.parts.copy()
        length = np.linalg.norm(self.slack[:, 1:], axis=1)
        self.slack[:, 0] = np.where(self.slack[:, 0] > 1.1 * length, self.slack[:, 0], 2 * length + 1)
        self.dual = np.zeros_like(self.slack)
        self.dual[:, 0] = starting_dual(self.family.weight, self.slack[:, 0])
        self.share = _dot(self.slack, self.dual)

    def parts_at(self, values: Values) -> Vector:
        return self.apply(values, *(part.constant for part in self.family.parts))

    def apply(self, values: Values, head: Vector | float = 0.0, tail: Vector | float = 0.0) -> Vector:
        point = np.empty((self.count, self.dimension + 1))
        point[:, 0] = values.apply(self.head, self.count, head)
        point[:, 1:] = values.apply(self.tail, self.count * self.dimension, tail).reshape(self.count, -1)
        return point

    def add_transposed(self, sums: Sums, point: Vector) -> None:
        sums.add(self.head, point[:, 0])
        sums.add(self.tail, point[:, 1:].ravel())

    def add_hessian(self, system: NewtonSystem) -> None:
        both = np.concatenate([self.slack, self.dual])
        head, length = both[:, :1], np.sqrt(_dot(both[:, 1:], both[:, 1:]))
        self.sizes = np.sqrt((head - length) * (head + length))
        both /= self.sizes
        self.mirrored, self.lever = self.mirror * both, both[:, 1:] / (both[:, :1] + 1)
        slack, dual = both[: self.count], both[self.count :]
        slack_size, dual_size = self.sizes[: self.count], self.sizes[self.count :]
        self.axis = (dual + self.mirrored[: self.count]) / np.sqrt(2 + 2 * _dot(slack, dual))
        self.ratio = dual_size / slack_size
        self.root_ratio = np.sqrt(self.ratio)
        self.half_axis = self.axis.copy()
        self.half_axis[:, 0] += 1
        self.half_axis /= np.sqrt(self.half_axis[:, :1])
        self.scaled = self._divide(self.slack)
        self.scaled_size = slack_size * dual_size
        self.residual = self.slack - self.parts
        self.repair = self.stiffness(self.residual)
        ratio = self.ratio.ravel()
        system.add_square(self.head, -ratio)
        system.add_square(self.tail, ratio.repeat(self.dimension))
        system.add(self.by_head, self.by_head, -0.5 / ratio)
        for reads, unknown, axis in (
            (self.head, self.by_head, self.axis[:, 0]),
            (self.tail, self.by_tail, self.axis[:, 1:].ravel()),
        ):
            for read in reads:
                system.add(read, unknown, axis * read.scale)

    def pull(self, target: float, predicted: tuple[Vector, Vector] | None, trust: float) -> Vector:
        """The dual point after a step that leaves the variables where they are."""
        pull = self.repair
        if predicted is not None:
            slack_step = self._divide(predicted[0])
            dual_step = -trust * (self.scaled + slack_step)
            product = -(slack_step[:, :1] * dual_step + dual_step[:, :1] * slack_step)
            product[:, :1] = target * self.share - _dot(slack_step, dual_step)
            first = _dot(self.mirror * self.scaled, product) / self.scaled_size
            quotient = (product - first * self.scaled) / self.scaled[:, :1]
            quotient[:, :1] = first
            pull = pull + self._divide(quotient)
        return pull

    def stiffness(self, point: Vector) -> Vector:
        """``W^-2 point``."""
        return np.asarray(self.ratio * (2 * _dot(self.axis, point) * self.axis - self.mirror * point))

    def _divide(self, point: Vector) -> Vector:
        """``W^-1 point``."""
        return np.asarray(self.root_ratio * (_dot(self.half_axis, point) * self.half_axis - self.mirror * point))

    def shrink_rate(self, slack_step: Vector, dual_step: Vector) -> float:
        """One over the longest step that keeps both points in the cone."""
        step = np.concatenate([slack_step, dual_step]) / self.sizes
        along = _dot(self.mirrored, step)
        across = step[:, 1:] - (along + step[:, :1]) * self.lever
        return float((np.sqrt(_dot(across, across)) - along).max())
