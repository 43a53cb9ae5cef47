"""Checking that nothing in a model pushes a worst case up.

A block only says that its output is at least the worst case. That equals the user's meaning when the output can
always be lowered without harm: along a direction that keeps the equalities, helps or ignores each inequality, and
does not raise the objective. The same direction later moves the output to its exact value.
"""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.bridge.reader import UserModel
from pyomo_dro.errors import NotConvexError


class Pressure:
    def __init__(self, user: UserModel, floors: dict[int, float]) -> None:
        """`floors` has, for the column of each block's output, a value that it is never below."""
        self.user, self.floors = user, floors
        self.rows = [*user.rows, user.objective]
        self.by_column: dict[int, list[int]] = {}
        self.frozen = dict(user.inputs.read_by)
        for number, row in enumerate(self.rows):
            self.frozen.update(
                dict.fromkeys(row.curved_columns, f"a nonlinear term of {row.name}" if row.curved_columns else "")
            )
            for column in row.linear:
                self.by_column.setdefault(column, []).append(number)
        self.lower, self.upper = user.bounds

    def direction(self, output: int) -> tuple[Indices, Vector]:
        """The columns and entries of a direction that raises the output by 1, or `NotConvexError`."""
        name = repr(str(self.user.inputs.slots[output]))
        if output in self.frozen:
            raise NotConvexError(f"{name} may only appear linearly, but it is used in {self.frozen[output]}.")
        columns, numbers = self._linked(output)
        rows = [self.rows[number] for number in numbers]
        matrix = np.array([[row.linear.get(column, 0.0) for column in columns] for row in rows])
        limits = [(row.lower > -math.inf, row.upper < math.inf) for row in rows]
        limits += [self._binding_bounds(column, output) for column in columns]
        names = [row.name for row in rows] + [f"the bounds of {str(self.user.inputs.slots[c])!r}" for c in columns]
        effects = np.vstack([matrix.reshape(len(rows), len(columns)), np.eye(len(columns))])
        effects /= np.abs(effects).max(axis=1, keepdims=True)
        below, above = np.array(limits).T
        cost = np.array([self.user.objective.linear.get(column, 0.0) for column in columns])
        step = np.ones(1) if len(columns) == 1 else _best_step(effects, below, above, cost)
        if step is None:  # only to name the culprit: keep the equalities, and see what else objects
            kept = effects[below & above & (np.arange(len(effects)) < len(rows))]
            step = np.concatenate([[1.0], np.linalg.lstsq(kept[:, 1:], -kept[:, 0])[0]])
        moves = effects @ step
        tolerance = 1e-9 * (np.abs(effects) @ np.abs(step))
        harmed = np.flatnonzero((below & (moves > tolerance)) | (above & (moves < -tolerance)))
        if len(harmed):
            culprits = [names[k] for k in harmed] + [row.name for row in rows if row.lower == row.upper]
            raise NotConvexError(
                f"The model is not convex: {name} is pushed up by {' and '.join(list(dict.fromkeys(culprits))[:4])}. "
                "A worst case can be minimised or bounded from above, not maximised, fixed or bounded from below."
            )
        return np.array(columns), step

    def _linked(self, output: int) -> tuple[list[int], list[int]]:
        """The variables that equalities let move with the output, and the rows that hold any of them."""
        columns, seen, numbers = [output], {output}, dict[int, None]()
        for column in columns:
            for number in self.by_column.get(column, ()):
                row = self.rows[number]
                if number not in numbers and row.lower == row.upper:
                    for other in row.linear.keys() - seen:
                        if self._is_movable(other):
                            columns.append(other)
                            seen.add(other)
                numbers[number] = None
        return columns, list(numbers)

    def _is_movable(self, column: int) -> bool:
        if column in self.frozen or column in self.floors or column in self.user.inputs.derived:
            return False
        return bool(self.user.inputs.slots[column].is_continuous())

    def _binding_bounds(self, column: int, output: int) -> tuple[bool, bool]:
        """Which bounds count. One that an equality implies, as in ``total >= 0`` for a sum of losses, does not."""
        least, most = self.floors.get(column, -math.inf), math.inf
        for row in (self.rows[number] for number in self.by_column.get(column, ())):
            if column != output and row.lower == row.upper and not row.curved_columns:
                ranges = [
                    sorted(-value / row.linear[column] * end for end in self._range(other))
                    for other, value in row.linear.items()
                    if other != column
                ]
                least = max(least, row.lower / row.linear[column] + sum(low for low, _ in ranges))
                most = min(most, row.lower / row.linear[column] + sum(high for _, high in ranges))
        return self.lower[column] > least, self.upper[column] < most

    def _range(self, column: int) -> tuple[float, float]:
        if column in self.floors:
            return self.floors[column], math.inf
        return float(self.lower[column]), float(self.upper[column])


def _best_step(effects: Vector, below: NDArray[np.bool_], above: NDArray[np.bool_], cost: Vector) -> Vector | None:
    """A step with first entry 1 whose reverse harms no row. It prefers the variables that the objective presses on."""
    from scipy.optimize import linprog

    count = effects.shape[1]
    blocking = sp.csr_array(np.vstack([effects[below], -effects[above]]))
    gain = cost / (np.abs(cost).max() or 1.0)
    effort = np.where(below[-count:] | above[-count:], 1e-5, 1e-6)
    found = linprog(
        np.concatenate([effort - gain, effort + gain]),
        A_ub=sp.hstack([blocking, -blocking]),
        b_ub=np.zeros(blocking.shape[0]),
        bounds=[(1, 1)] + [(0, 1e9)] * (count - 1) + [(0, 0)] + [(0, 1e9)] * (count - 1),
    )
    return None if found.x is None else np.asarray(found.x[:count] - found.x[count:])
