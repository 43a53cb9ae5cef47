"""Regression losses: convex, Lipschitz functions of the residual ``r = y - prediction``."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Number

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, LossRows, NonNegative, Program
from pyomo_dro.program.conic import squares_at_most


class ResidualLoss(ABC):
    """A loss that is least at ``r = 0``, so that an attack of size ``u`` moves `r` to ``r - u`` or ``r + u``."""

    @property
    @abstractmethod
    def steepest_slope(self) -> float:
        """The slope of largest size, with its sign."""

    @abstractmethod
    def value(self, residuals: Vector) -> Vector: ...

    @abstractmethod
    def total(self, program: Program, residuals: Affine, attack: Affine, unit: float, weights: Vector) -> Affine:
        """An expression whose minimum is the weighted sum of the attacked losses.

        `residuals` and `attack` are in multiples of `unit`, so that the rows are of size 1 in any units of `y`.
        """

    def attacked(self, residuals: Vector, attack: float) -> Vector:
        return np.maximum(self.value(residuals - attack), self.value(residuals + attack))


@dataclass(frozen=True)
class KinkedLoss(ResidualLoss):
    """``max(0, above*r - epsilon, -below*r - epsilon)``: the absolute, epsilon-insensitive and pinball losses."""

    above: float = 1.0
    below: float = 1.0
    epsilon: float = 0.0

    @property
    def steepest_slope(self) -> float:
        return self.above if self.above >= self.below else -self.below

    def value(self, residuals: Vector) -> Vector:
        return np.maximum(np.maximum(self.above * residuals, -self.below * residuals) - self.epsilon, 0)

    def total(self, program: Program, residuals: Affine, attack: Affine, unit: float, weights: Vector) -> Affine:
        start = np.abs(residuals(program.start)) + attack(program.start) + 1
        losses = program.variables(len(weights), start=start, local=True)
        pieces = [self.above * (attack + residuals), self.below * (attack - residuals)]
        pieces = [piece - self.epsilon / unit for piece in pieces] + [Affine(1)] * (self.epsilon > 0)
        for piece in pieces:
            program.add(NonNegative(losses - piece, weight=unit * weights / len(pieces)))
        return (unit * weights) @ losses


class _HalfSquare:
    pieces = None

    def value(self, t: Vector) -> Vector:
        return t**2 / 2

    def expansion(self, t: Vector) -> tuple[Vector, Vector, Vector]:
        return self.value(t), t, np.ones_like(t)

    def epigraph(self, program: Program, argument: Affine, bound: Affine) -> None:
        program.add(squares_at_most(argument, 2 * bound))


@dataclass(frozen=True)
class HuberLoss(ResidualLoss):
    """``r**2 / 2`` up to ``abs(r) = threshold``, and linear beyond."""

    threshold: float

    @property
    def steepest_slope(self) -> float:
        return self.threshold

    def value(self, residuals: Vector) -> Vector:
        curved = np.minimum(np.abs(residuals), self.threshold)
        return np.asarray(curved * (np.abs(residuals) - curved / 2))

    def total(self, program: Program, residuals: Affine, attack: Affine, unit: float, weights: Vector) -> Affine:
        """The residual is split into a curved part and a straight one, so that a sharp bend does no harm."""
        count, bend = len(weights), min(self.threshold, unit)
        start = np.abs(residuals(program.start)) + attack(program.start) + 1
        straight = program.variables(count, start=start * bend / self.threshold, local=True)
        curved, square = (program.variables(count, start=1.0, local=True) for _ in range(2))
        slopes = unit * weights * bend
        for side in (attack + residuals, attack - residuals):
            program.add(NonNegative(straight + curved * (bend / unit) - side, weight=slopes / 3))
        program.add(NonNegative(straight * (self.threshold / bend), weight=slopes / 3))
        program.add(LossRows(_HalfSquare(), curved, square, weight=bend**2 * weights))
        return (unit * self.threshold * weights) @ straight + (bend**2 * weights) @ square


def targets(sample: Sample) -> Vector:
    """The labels as numbers."""
    if sample.y is None:
        raise ValueError("A regression loss needs targets: pass y to the Sample.")
    if sample.y.dtype.kind not in "biuf":
        for row, value in enumerate(sample.y.tolist()):
            if sample.y.dtype != object or not isinstance(value, Number) or isinstance(value, complex):
                raise TypeError(f"A regression loss needs real numbers in y, but row {row} has {sample.y[row]!r}.")
    values = sample.y.astype(float)
    if np.isinf(values).any():
        raise ValueError(f"y is infinite in row {np.isinf(values).argmax()}.")
    return values
