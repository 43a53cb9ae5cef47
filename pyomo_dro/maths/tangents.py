"""Minimising a convex function of one number, together with the mixture of plans that proves the minimum."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

Plan = TypeVar("Plan")
MOST_STEPS = 200


class Tangent(NamedTuple, Generic[Plan]):
    """The function is a maximum of lines, one for each plan. This is the highest line at the point `at`."""

    at: float
    value: float
    slope: float
    plan: Plan


def lowest_point(
    tangent: Callable[[float], Tangent[Plan]], left: Tangent[Plan], right: Tangent[Plan], accuracy: float
) -> tuple[Tangent[Plan], list[tuple[float, Plan]]]:
    """The tangent at the minimum, and the shares of two plans whose mixture has slope 0 and the same value.

    `left` must fall and `right` must not. Each step goes to where they cross.
    """
    best = min(left, right, key=lambda line: line.value)
    size = max(abs(left.value), abs(right.value))
    for _ in range(MOST_STEPS):
        step = (left.value - right.value + right.slope * (right.at - left.at)) / (right.slope - left.slope)
        crossing = left.at + step
        least = left.value + left.slope * step if -left.slope < right.slope else None
        least = right.value + right.slope * (crossing - right.at) if least is None else least
        size = min(size, max(abs(left.value), abs(right.value)))
        if best.value - least <= accuracy * size or not left.at < crossing < right.at:
            break
        new = tangent(crossing)
        best = min(best, new, key=lambda line: line.value)
        left, right = (new, right) if new.slope < 0 else (left, new)
    spread = right.slope - left.slope
    return best, [(right.slope / spread, left.plan), (-left.slope / spread, right.plan)]
