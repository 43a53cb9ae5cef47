"""The DC constraint's value from its inner problem: exactly, or by a decision rule.

With ``phi(t) = max over theta of theta*t - conjugate(theta)``, the value is the maximum over the slopes theta of
``height(theta) - conjugate(theta)``. The height is ``theta*offset`` plus the inner problem's value. It is convex,
so any chord bounds it from above.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.maths.inner import Inner, Move
from pyomo_dro.maths.losses import MarginLoss
from pyomo_dro.program import Affine, AffineLike, Constraint, LossRows, NonNegative, Program

MOST_SEGMENTS = 1000
Height = TypeVar("Height", Affine, Vector)


class ClippedLoss:
    """The loss with its slopes kept within ``[low, high]``: it continues along its tangents there."""

    def __init__(self, loss: MarginLoss, low: float, high: float) -> None:
        self.loss, self.low, self.high, self.pieces = loss, low, high, loss.pieces
        if loss.pieces is not None:
            slopes = np.unique(np.clip([slope for slope, _ in loss.pieces], low, high))
            self.pieces = list(zip(slopes.tolist(), (-loss.conjugate(slopes)).tolist(), strict=True))

    def value(self, t: Vector) -> Vector:
        return self.expansion(t)[0]

    def expansion(self, t: Vector) -> tuple[Vector, Vector, Vector]:
        value, slope, curvature = self.loss.expansion(t)
        clipped, ends = np.clip(slope, self.low, self.high), self.loss.conjugate(np.array([self.low, self.high]))
        inside = clipped == slope
        return np.where(inside, value, clipped * t - np.where(slope < clipped, *ends)), clipped, curvature * inside

    def epigraph(self, program: Program, argument: Affine, bound: Affine) -> None:
        for slope, side in ((self.low, 1.0), (self.high, -1.0)):
            if 0 < slope < self.loss.lipschitz:
                tangent = side * program.variables(bound.size, start=1.0, lower=0, local=True)
                argument, bound = argument + tangent, bound + slope * tangent
        self.loss.epigraph(program, argument, bound)


class Found(NamedTuple):
    """For each item of a batch, the best row found."""

    bound: Vector
    """At least the value; within the tolerance of it, or below the item's floor."""
    value: Vector
    """The row's value."""
    slopes: Vector
    """The row's scenarios are the inner problem's maximisers at these slopes: shape (items, 1), or 2 for a chord."""
    shares: Vector
    """The derivative of `value` by the height at each of those slopes."""


class Rule:
    """The approximation named `name`, for one loss. `knots` are the slopes whose heights a finite form needs."""

    def __init__(self, loss: MarginLoss, name: Any = "exact", segments: Any = 1) -> None:
        check_approximation(name, segments)
        self.loss, self.is_exact, self.is_static = loss, name == "exact", name == "static"
        self.knots: Vector = np.linspace(0.0, loss.lipschitz, segments + 1)
        if self.is_exact and loss.pieces is not None:
            self.knots = np.unique([float(slope) for slope, _ in loss.pieces])
        self.parts: Sequence[MarginLoss | ClippedLoss] = [loss]
        if len(self.knots) > 2:
            self.parts = [ClippedLoss(loss, low, high) for low, high in pairwise(self.knots.tolist())]

    @property
    def is_finite(self) -> bool:
        return not self.is_exact or self.loss.pieces is not None

    def ceiling(self, first: Vector, last: Vector, lengths: Vector, toll: float) -> Vector:
        """At least the value, from bounds on the heights at the least and the largest slope."""
        first = toll * lengths if self.is_static else first
        return first + self.loss.value((last - first) / self.loss.lipschitz)

    def search(self, inner: Inner, offsets: Vector, lengths: Vector, floors: Vector, tolerance: float) -> Found:
        if self.is_exact:
            return _global_search(self.loss, inner, offsets, floors, tolerance)
        items = np.arange(len(offsets))
        heights = [_height(inner, offsets, items, np.full(len(items), knot))[0] for knot in self.knots]
        if self.is_static:  # the static rule's chord starts as if the way between the ends were free
            heights[0] = inner.prices.toll * lengths
        values, slopes = np.empty((2, len(self.parts), len(items)))
        for number, part in enumerate(self.parts):
            argument, base = self._chord(number, heights[number], heights[number + 1])
            value, slopes[number], _ = part.expansion(argument)
            values[number] = value + base
        best = values.argmax(axis=0)
        ends, value = self.knots[best[:, None] + np.arange(2)], values[best, items]
        share = (slopes[best, items] - ends[:, 0]) / (ends[:, 1] - ends[:, 0])
        return Found(value, value, ends, np.column_stack([1 - share, share]))

    def chord_rows(self, segment: int, low: Affine, high: Affine, bound: AffineLike) -> LossRows:
        """The rows of one segment, given the heights at its ends."""
        argument, base = self._chord(segment, low, high)
        return LossRows(self.parts[segment], argument, bound - base)

    def finite_rows(self, heights: Sequence[Affine], bound: AffineLike) -> list[Constraint]:
        """The whole rule, given at least the height at each knot."""
        if self.loss.pieces is not None and not self.is_static and (self.is_exact or len(self.loss.pieces) == 2):
            offsets = self.loss.conjugate(self.knots).tolist()
            return [NonNegative(bound + offset - height) for offset, height in zip(offsets, heights, strict=True)]
        return [self.chord_rows(number, *ends, bound) for number, ends in enumerate(pairwise(heights))]

    def _chord(self, segment: int, first: Height, second: Height) -> tuple[Height, Height]:
        """The chord's slope, and its value at 0."""
        low, high = self.knots[segment : segment + 2].tolist()
        slope = (second - first) * (1 / (high - low))
        return slope, first - slope * low if low else first


def check_approximation(name: Any, segments: Any) -> None:
    if not isinstance(name, str) or name not in ("exact", "affine", "static"):
        raise ValueError(f"approximation is 'exact', 'affine' or 'static', not {name!r}.")
    if not isinstance(segments, Integral) or not 1 <= int(segments) <= MOST_SEGMENTS:
        raise ValueError(f"segments must be a whole number from 1 to {MOST_SEGMENTS:,}, not {segments!r}.")
    if segments != 1 and name != "affine":
        raise ValueError(f"segments is for approximation='affine', not {name!r}.")


def _height(inner: Inner, offsets: Vector, items: Indices, slopes: Vector) -> tuple[Vector, Vector, Vector]:
    """The heights, and the loss's argument and the price at the maximisers."""
    move: Move = inner.best(items, slopes)
    argument, price = offsets[items] + move.gain, inner.prices.of(move)
    return slopes * argument - price, argument, price


def _global_search(loss: MarginLoss, inner: Inner, offsets: Vector, floors: Vector, tolerance: float) -> Found:
    """Branch and bound over the slope. A chord bounds each interval, which is split where that bound peaks."""
    count = len(offsets)
    best, best_slope, bound = np.full(count, -np.inf), np.zeros(count), np.full(count, -np.inf)

    def visit(items: Indices, slopes: Vector) -> Vector:
        heights, arguments, prices = _height(inner, offsets, items, slopes)
        values = loss.value(arguments) - prices
        np.maximum.at(best, items, values)
        leads = values >= best[items]
        best_slope[items[leads]] = slopes[leads]
        return heights

    items, low, high = np.arange(count), np.zeros(count), np.full(count, float(loss.lipschitz))
    at_low, at_high = visit(items, low), visit(items, high)
    while True:
        width = high - low
        rise = (at_high - at_low) / width
        peak = np.clip(loss.derivative(rise), low, high)
        top = at_low + (peak - low) * rise - loss.conjugate(peak)
        live = (top > np.maximum(best[items] + tolerance, floors[items])) & (width > 1e-13 * loss.lipschitz)
        np.maximum.at(bound, items, np.where(live, -np.inf, top))
        if not live.any():
            return Found(np.maximum(bound, best), best, best_slope[:, None], np.ones((count, 1)))
        items, low, high, at_low, at_high, width = (a[live] for a in (items, low, high, at_low, at_high, width))
        middle = np.clip(peak[live], low + 0.1 * width, high - 0.1 * width)
        at_middle = visit(items, middle)
        items, low, high = np.concatenate([items, items]), np.concatenate([low, middle]), np.concatenate([middle, high])
        at_low, at_high = np.concatenate([at_low, at_middle]), np.concatenate([at_middle, at_high])
