"""The continuous subproblems of an integer model."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Vector
from pyomo_dro.program import Affine, Equal, NonNegative, Program, Term
from pyomo_dro.program.conic import ConicForm

TOLERANCE = 1e-9
PASSES = 10


class Restrictions:
    """The core within narrower bounds, with its integers relaxed.

    A row with one free variable becomes a bound, so that ``abs(w) <= M * z`` fixes `w` at exactly 0 for any M.
    """

    def __init__(self, core: Program) -> None:
        self.core = core
        self.linear = ConicForm.of([f for f in core.constraints if isinstance(f, Equal | NonNegative)], core.size)
        self.equal = self.linear.upper_limits() < np.inf
        self.matrix = sp.vstack([self.linear.matrix, -self.linear.matrix[self.equal]], format="coo")
        self.constant = np.concatenate([self.linear.constant, -self.linear.constant[self.equal]])

    def within(self, lower: Vector, upper: Vector) -> Program | None:
        """None if the linear rows alone show that no integer point is left."""
        core, (rows, columns), entries = self.core, self.matrix.coords, self.matrix.data
        lower, upper, whole = lower.copy(), upper.copy(), core.integer
        for _ in range(PASSES):
            lower[whole], upper[whole] = np.ceil(lower[whole] - TOLERANCE), np.floor(upper[whole] + TOLERANCE)
            if (lower > upper + TOLERANCE * np.maximum(1.0, np.abs(upper))).any():
                return None
            lower = np.minimum(lower, upper)
            most = entries * np.where(entries > 0, upper[columns], lower[columns])
            endless = np.isinf(most)
            most[endless] = 0
            others = (self._by_row(most) + self.constant)[rows] - most
            free = (lower < upper)[columns]
            lonely = self._by_row(free)[rows] == 1
            usable = free & (whole[columns] | lonely) & (self._by_row(endless)[rows] == endless)
            limits, before = -others / entries, np.concatenate([lower, upper])
            np.maximum.at(lower, columns[usable & (entries > 0)], limits[usable & (entries > 0)])
            np.minimum.at(upper, columns[usable & (entries < 0)], limits[usable & (entries < 0)])
            lower[whole], upper[whole] = np.ceil(lower[whole] - 1e-6), np.floor(upper[whole] + 1e-6)
            if np.array_equal(before, np.concatenate([lower, upper])):
                break
        return self._program(lower, upper)

    def _program(self, lower: Vector, upper: Vector) -> Program | None:
        program, fixed = self.core.copy(), lower == upper
        program.lower, program.upper, program.integer = lower, upper, np.zeros(program.size, bool)
        margin = np.minimum(0.1, (upper - lower) / 2)
        program.start = np.clip(program.start, lower + margin, upper - margin)
        (_, columns), entries, count = self.matrix.coords, self.matrix.data, len(self.equal)
        least = self._by_row(entries * np.where(entries > 0, lower[columns], upper[columns])) + self.constant
        binding = least < -TOLERANCE * np.maximum(1.0, np.abs(self.constant))
        if (binding & (self._by_row(~fixed[columns]) == 0) & (least < -100 * TOLERANCE)).any():
            return None
        needed = binding[:count]
        needed[self.equal] |= binding[count:]
        program.constraints = [family for family in program.constraints if family not in self.linear.families]
        constant = self.linear.constant + self.linear.matrix @ np.where(fixed, lower, 0.0)
        for family, span in zip(self.linear.families, self.linear.rows, strict=True):
            rows = span.start + np.flatnonzero(needed[span])
            matrix = self.linear.matrix[rows]
            used = np.setdiff1d(matrix.indices, np.flatnonzero(fixed)).astype(np.intp)
            weight = np.broadcast_to(family.weight, family.size)[rows - span.start]
            if len(used):
                program.add(
                    type(family)(Affine(len(rows), [Term(used, matrix[:, used])], constant[rows]), weight=weight)
                )
        return program

    def _by_row(self, entries: np.ndarray) -> Vector:
        return np.bincount(self.matrix.coords[0], entries, len(self.constant)).astype(float)
