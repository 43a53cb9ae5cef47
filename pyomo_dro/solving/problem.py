"""The user's model on arrays, and the independent check of a candidate against it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.program import Affine, Program, RowGenerator

FEASIBILITY = 2e-7
"""How far a constraint may be violated. It follows a row's terms above 100, and a limit below 0.01."""


@dataclass
class Risk:
    """``output >= worst case``.

    Moving along `direction`, given as columns and entries, raises `output` by 1 and keeps every equality; moving
    against it harms nothing. Where there is such a direction, `output` is set to the worst case exactly.
    """

    name: str
    output: Affine
    generator: RowGenerator
    direction: tuple[Indices, Vector] | None = None

    def shift(self, values: Vector, change: float) -> None:
        if self.direction is not None:
            columns, entries = self.direction
            values[columns] += change * entries


@dataclass
class Problem:
    """`core` has the user's variables, constraints and objective."""

    core: Program
    risks: list[Risk] = field(default_factory=list)
    derived: tuple[Indices, Affine] | None = None
    """The columns that stand for expressions of the others, and those expressions."""

    def make_exact(self, values: Vector) -> None:
        """Put the variables within their bounds and on whole numbers, and derive the other columns from them.

        The user gets only the variables, and large data would magnify what a back end leaves of an equality.
        """
        own = np.clip(values[: self.core.size], self.core.lower, self.core.upper)
        values[: self.core.size] = np.where(self.core.integer, np.round(own) + 0.0, own)
        if self.derived is not None:
            values[self.derived[0]] = self.derived[1](values)

    def with_risks_at(self, values: Vector, worst_cases: Sequence[float]) -> Vector:
        point = values[: self.core.size].copy()
        for risk, worst_case in zip(self.risks, worst_cases, strict=True):
            risk.shift(point, worst_case - risk.output.item(point))
        return point

    def upper_bound(self, point: Vector, worst_cases: Sequence[float]) -> float:
        """The objective at a feasible point, and infinity at any other."""
        if not np.isfinite(point).all() or not np.isfinite(worst_cases).all():
            return math.inf
        return self.core.value(point) if self.violation(point, worst_cases) <= FEASIBILITY else math.inf

    def violation(self, point: Vector, worst_cases: Sequence[float]) -> float:
        whole = point[self.core.integer]
        worst = [float(np.abs(whole - np.round(whole)).max(initial=0.0))]
        for risk, worst_case in zip(self.risks, worst_cases, strict=True):
            worst.append((worst_case - risk.output.item(point)) / max(1.0, abs(worst_case)))
        for family in self.core.constraints + self.core.bound_rows():
            violation, first = family.violation(point), family.parts[0]
            if violation.max() > 1e-5 * FEASIBILITY:
                terms, has_limit = first.magnitude(point), np.abs(first.constants()) > 1e-12
                violation = violation / np.maximum(0.01 * terms, np.where(has_limit, np.clip(100 * terms, 1e-5, 1), 1))
            worst.append(float(violation.max()))
        return max(worst)
