"""Scalar inequalities ``f(parts) + slack = 0``, where ``f`` is convex with a Hessian of rank at most one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends.structured.forms import ONE, Sums, Values, simplest
from pyomo_dro.backends.structured.layout import Layout
from pyomo_dro.backends.structured.newton import NewtonSystem
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import Affine, Constraint, Exponential, LossRows, NonNegative, Power
from pyomo_dro.program.constraints import ConvexFunction


class Expansion(NamedTuple):
    """``f``, its gradient by part, and its Hessian as ``curvature * outer(bend, bend)``; None in `bend` is zero."""

    value: Vector
    gradient: Sequence[Any]
    curvature: Any = None
    bend: Sequence[Any] = (None,)


def _linear(expression: Vector) -> Expansion:
    return Expansion(-expression, (-1.0,))


def _loss(loss: ConvexFunction, argument: Vector, bound: Vector) -> Expansion:
    value, slope, curvature = loss.expansion(argument)
    return Expansion(value - bound, (slope, -1.0), curvature, (ONE, None))


def _exponential(x: Vector, y: Vector, z: Vector) -> Expansion:
    ratio = y / z
    log = np.log(ratio)
    return Expansion(x + y * log, (ONE, log + 1, -ratio), 1 / y, (None, ONE, -ratio))


def _power(exponent: float, x: Vector, y: Vector, z: Vector) -> Expansion:
    mean = x**exponent * y ** (1 - exponent)
    gradient = (-exponent * mean / x, (exponent - 1) * mean / y, ONE)
    return Expansion(z - mean, gradient, exponent * (1 - exponent) * mean, (1 / x, -1 / y, None))


def _times(a: Any, b: Any) -> Any:
    return a if b is ONE else b if a is ONE else a * b


def starting_dual(weight: Vector | float, slack: Vector) -> Vector:
    """The family's own estimate, except that a row far from binding must not dominate the gap."""
    return np.asarray(np.minimum(weight, 4 * np.maximum(weight, 1 / len(slack)) / slack))


class Rows:
    """One family's values and derivatives at the current iterate."""

    def __init__(
        self,
        layout: Layout,
        family: Constraint,
        function: Callable[..., Expansion],
        parts: Sequence[Affine],
        inside: bool = False,
    ) -> None:
        self.family, self.function, self.size = family, function, family.size
        self.inside = inside  # the rows keep another's function defined, so they must hold from the start
        self.constants = [part.constant for part in parts]
        self.reads = [layout.reads(part) for part in parts]
        placed = [(position, read) for position, reads in enumerate(self.reads) for read in reads]
        self.products: dict[tuple[int, int], list[Any]] = {}
        for order, (p, a) in enumerate(placed):
            for q, b in placed[order:]:
                scale = _times(a.scale, b.scale)
                self.products.setdefault((p, q), []).append((a, b, scale if scale is ONE else simplest(scale)))

    @staticmethod
    def of(layout: Layout, family: Constraint) -> Iterator[Rows]:
        positive: Sequence[Affine] = ()
        match family:
            case NonNegative():
                yield Rows(layout, family, _linear, family.parts)
            case LossRows():
                yield Rows(layout, family, partial(_loss, family.loss), family.parts)
            case Exponential():
                positive = family.parts[1:]
                yield Rows(layout, family, _exponential, family.parts)
            case Power():
                *positive, z = family.parts
                for side in (z, -z):
                    yield Rows(layout, family, partial(_power, family.exponent), (*positive, side))
        for part in positive:
            if part(layout.program.start).min() <= 0:
                raise UnsupportedModelError(
                    "The structured back end needs a start inside each exponential and power cone's domain. "
                    "Use options={'backend': 'clarabel'}."
                )
            if part.terms:
                yield Rows(layout, family, _linear, [part], inside=True)

    def start(self, values: Values) -> None:
        self.parts = [values.apply(reads, self.size, c) for reads, c in zip(self.reads, self.constants, strict=True)]
        self.at = self.function(*self.parts)

    def add_hessian(self, system: NewtonSystem, duals: Vector, ratio: Vector, damping: float) -> None:
        _, gradient, curvature, bend = self.at
        if isinstance(self.family, LossRows) and damping > 1e-4:
            # Where a loss is flat, Newton's step knows nothing of its bend. A barrier on the slope would say this.
            curvature = curvature + damping * duals / (ratio * (1 + self.parts[0] ** 2))
        for (p, q), products in self.products.items():
            weights = _times(ratio, _times(gradient[p], gradient[q]))
            if bend[p] is not None and bend[q] is not None:
                weights = weights + _times(duals * curvature, _times(bend[p], bend[q]))
            for a, b, scale in products:
                system.add(a, b, _times(weights, scale))

    def add_gradient(self, sums: Sums, weights: Vector) -> None:
        for reads, slope in zip(self.reads, self.at.gradient, strict=True):
            sums.add(reads, _times(weights, slope))

    def add_curvature(self, sums: Sums, duals: Vector, changes: list[Vector]) -> None:
        """Add the Hessian of ``duals . f`` times a step."""
        _, _, curvature, bend = self.at
        if curvature is not None:
            along = duals * curvature * sum(_times(c, b) for c, b in zip(changes, bend, strict=True) if b is not None)
            for reads, factor in zip(self.reads, bend, strict=True):
                if factor is not None:
                    sums.add(reads, _times(along, factor))

    def changes(self, step: Values) -> list[Vector]:
        return [step.apply(reads, self.size) for reads in self.reads]

    def slope(self, changes: list[Vector]) -> Vector:
        total: Vector = _times(changes[0], self.at.gradient[0])
        for change, slope in zip(changes[1:], self.at.gradient[1:], strict=True):
            total = total + _times(change, slope)
        return total

    def trial(self, changes: list[Vector], length: float) -> tuple[list[Vector], Expansion]:
        parts = [part + length * change for part, change in zip(self.parts, changes, strict=True)]
        return parts, self.function(*parts)
