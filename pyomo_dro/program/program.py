"""A convex or mixed-integer program on arrays."""

from __future__ import annotations

from copy import copy
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.program.affine import Affine, Term
from pyomo_dro.program.constraints import Constraint, Equal, NonNegative

AnyConstraint = TypeVar("AnyConstraint", bound=Constraint)


class Program:
    """Minimise ``objective + sum(squares**2)`` subject to `constraints` and the variables' bounds."""

    def __init__(self) -> None:
        self.start: Vector = np.empty(0)
        self.lower: Vector = np.empty(0)
        self.upper: Vector = np.empty(0)
        self.integer: NDArray[np.bool_] = np.empty(0, bool)
        self.local_groups: list[Indices] = []
        self.constraints: list[Constraint] = []
        self.objective = Affine(1)
        self.squares = Affine(0)

    @property
    def size(self) -> int:
        return len(self.start)

    def variables(
        self,
        count: int = 1,
        *,
        start: Vector | float = 0.0,
        lower: Vector | float = -np.inf,
        upper: Vector | float = np.inf,
        integer: NDArray[np.bool_] | bool = False,
        local: bool = False,
    ) -> Affine:
        """Add `count` variables and return them.

        `start` is a hint: a point well inside the constraints saves iterations. So is `local`, which says that
        a row rarely holds two of these variables, so that the structured back end can eliminate them.
        """
        columns = np.arange(self.size, self.size + count)
        self.start = np.concatenate([self.start, np.full(count, start)])
        self.lower = np.concatenate([self.lower, np.full(count, lower)])
        self.upper = np.concatenate([self.upper, np.full(count, upper)])
        self.integer = np.concatenate([self.integer, np.full(count, integer)])
        if local:
            self.local_groups.append(columns)
        return Affine(count, [Term(columns)])

    def extended(self, group: Affine, count: int, *, start: Vector | float = 0.0, lower: float = -np.inf) -> Affine:
        """A vector of local variables with `count` more at its end, for rows that are generated later."""
        old = group.terms[0].columns
        columns = np.concatenate([old, self.variables(count, start=start, lower=lower).terms[0].columns])
        self.local_groups = [*(other for other in self.local_groups if other is not old), columns]
        return Affine(len(columns), [Term(columns)])

    def add(self, constraint: AnyConstraint) -> AnyConstraint:
        if constraint.size:
            self.constraints.append(constraint)
        return constraint

    def value(self, values: Vector) -> float:
        squares = self.squares(values)
        return self.objective.item(values) + float(squares @ squares)

    def reach(self, values: Vector) -> Vector:
        """How far each variable may yet move from a nearly optimal point.

        One that is small now may have to become as large as its start, or as the largest of its local group.
        """
        reach = np.maximum(np.abs(values), np.abs(self.start))
        for group in self.local_groups:
            reach[group] = reach[group].max(initial=0.0)
        return reach

    def copy(self) -> Program:
        """A program that can be added to without changing this one."""
        other = copy(self)
        other.constraints, other.local_groups = list(self.constraints), list(self.local_groups)
        return other

    def is_copy_of(self, other: Program) -> bool:
        """Whether both have the very same families and arrays."""
        mine, theirs = (
            [list(map(id, part)) if isinstance(part, list) else id(part) for part in vars(program).values()]
            for program in (self, other)
        )
        return mine == theirs

    def bound_rows(self) -> list[Constraint]:
        """The variables' bounds, for a solver that has none of its own."""
        fixed = self.lower == self.upper
        rows: list[Constraint] = []
        for kind, sign, limit, chosen in (
            (Equal, 1.0, self.lower, fixed),
            (NonNegative, 1.0, self.lower, (self.lower > -np.inf) & ~fixed),
            (NonNegative, -1.0, self.upper, (self.upper < np.inf) & ~fixed),
        ):
            # A local group's bounds are a family of their own, so that they couple it to nothing.
            for group in [*self.local_groups, np.arange(self.size)] if chosen.any() else ():
                columns = group[chosen[group]]
                chosen[columns] = False
                if len(columns):
                    bounded = Affine(len(columns), [Term(columns, scale=sign)], -sign * limit[columns])
                    rows.append(kind(bounded, weight=1 / len(columns)))
        return rows
