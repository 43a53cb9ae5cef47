"""The protocol by which an ambiguity set takes part in a solve."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from pyomo_dro.arrays import Vector
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program.affine import Affine
from pyomo_dro.program.constraints import Constraint

if TYPE_CHECKING:
    from pyomo_dro.program.program import Program

NEAR_CHANGE = 0.1
"""If a master underrates the worst case by less, the next starts from one of its iterates, and else afresh."""


class Separation(NamedTuple):
    """What a generator makes of a candidate solution."""

    bound: float
    """At least the worst case at the candidate. It becomes the upper bound of the certificate."""
    rows: Sequence[Constraint] = ()
    """Valid rows that the candidate violates."""
    replace: bool = False
    """Whether `rows` take the place of all that earlier separations gave."""


class FlatDirection(NamedTuple):
    """A change of variables, by column, that leaves the worst case as it is for any step within `reach`."""

    move: dict[int, float]
    residual: dict[int, float]
    """A linear function that the preferred solution makes zero."""
    reach: tuple[float, float] = (-math.inf, math.inf)


class RowGenerator(ABC):
    """A worst case, stated as rows of which only the needed ones are ever built.

    A solve works on shallow copies, so create in `first_rows` whatever `separate` changes. Rows that need variables
    of their own get them from the program that `first_rows` was given.
    """

    lazy = True
    """False when the first rows are all the rows."""
    floor = -math.inf
    """A value that the worst case is never below."""

    @abstractmethod
    def first_rows(self, program: Program) -> Affine:
        """Add variables and enough rows to bound them. Return the expression whose minimum is the worst case."""

    @abstractmethod
    def separate(self, values: Vector, tolerance: float) -> Separation:
        """Bound the worst case at the program's `values`, and find the rows violated by more than `tolerance`."""

    def all_rows(self, program: Program) -> Affine:
        """Like `first_rows`, but complete: this is what other solvers get."""
        if self.lazy:
            raise UnsupportedModelError("it has no finite form; solve the model with SolverFactory('dro').")
        return self.first_rows(program)

    def tight_value(self, values: Vector) -> float | None:
        """The worst case given only the variables that exist before `first_rows`; None has it found by a solve."""
        return None

    def escape_direction(self, values: Vector) -> Vector | None:
        """A direction along which the worst case falls for ever without reaching a minimum, if `values` shows one."""
        return None

    def flat_directions(self, values: Vector) -> list[FlatDirection]:
        """The ways in which `values` is not the only point with its worst case."""
        return []
