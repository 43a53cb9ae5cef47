"""Taking out of a program the variables that an equality defines and only the linear objective uses."""

from __future__ import annotations

import math

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends.base import Outcome
from pyomo_dro.program import Affine, Constraint, Equal, Program


class Substitution:
    """A block's worst case is usually such a variable, and its equality would couple all the block's others."""

    def __init__(self, program: Program) -> None:
        self.program, self.cost = program.copy(), _coefficients(program.objective, program.size)
        self.scale = float(np.abs(self.cost).max(initial=0.0)) or 1.0
        """The size of the objective as given, which is what the families' weights assume."""
        self.removed: list[tuple[Constraint, int, float, float]] = []
        for family in [family for family in program.constraints if isinstance(family, Equal) and family.size == 1]:
            singles = [term for term in family.parts[0].terms if term.matrix is None and len(term.columns) == 1]
            for column in (int(term.columns[0]) for term in singles):
                if self.cost[column] and self._is_only_in(family, column):
                    row = _coefficients(family.parts[0], program.size)
                    if row[column]:
                        self._remove(family, column, row)
                        break

    def _is_only_in(self, family: Constraint, column: int) -> bool:
        program = self.program
        parts = [program.squares, *(part for f in program.constraints if f is not family for part in f.parts)]
        used = {id(term.columns): term.columns for part in parts for term in part.terms}
        is_free = program.lower[column] == -math.inf and program.upper[column] == math.inf
        return is_free and not any(column in columns for columns in used.values())

    def _remove(self, family: Constraint, column: int, row: Vector) -> None:
        dual = float(self.cost[column] / row[column])
        self.cost -= dual * row
        self.cost[column] = 0.0
        self.program.objective = self.program.objective - dual * family.parts[0]
        self.program.constraints.remove(family)
        self.removed.append((family, column, float(row[column]), dual))

    def restore(self, outcome: Outcome) -> None:
        if outcome.values is not None:
            for family, column, coefficient, _ in reversed(self.removed):
                outcome.values[column] -= family.parts[0].item(outcome.values) / coefficient
            outcome.duals = {**outcome.duals, **{family: np.array([dual]) for family, _, _, dual in self.removed}}


def _coefficients(row: Affine, size: int) -> Vector:
    """Those of an expression of one row."""
    total = np.zeros(size)
    for columns, matrix, index, scale in row.terms:
        chosen = np.zeros(len(columns) if matrix is None else matrix.shape[0])
        chosen[slice(None) if index is None else index] = scale
        total[columns] += chosen if matrix is None else chosen @ matrix
    return total
