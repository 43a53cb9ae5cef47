"""The user's constraints and objective as a program, and their dual values on the way back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.bridge.reader import Row, UserModel
from pyomo_dro.errors import NotConvexError, UnsupportedModelError
from pyomo_dro.program import Affine, Constraint, Equal, NonNegative, Program, SecondOrder, Term
from pyomo_dro.program.conic import squares_at_most


class Core:
    def __init__(self, user: UserModel) -> None:
        self.user, slots = user, user.inputs.slots
        for row in (user.objective, *user.rows):
            if row.nonlinear:
                raise NotConvexError(
                    f"{row.name} is neither linear nor quadratic, so SolverFactory('dro') cannot certify that the "
                    "model is convex. A nonlinear solver such as Ipopt takes the blocks as they are."
                )
        lower, upper = user.bounds
        self.program = Program()
        integer = np.array([k not in user.inputs.derived and _is_integer(v) for k, v in enumerate(slots)], dtype=bool)
        self.program.variables(len(slots), start=_inside(lower, upper), lower=lower, upper=upper, integer=integer)
        self.program.objective = self._linear([user.objective]) - user.objective.upper
        if user.objective.quadratic:
            self.program.squares = _square_root(user.objective, user.objective.quadratic)
        self._duals: list[tuple[Constraint, list[Row], Any]] = []
        for single in (True, False):  # a row of one variable is a bound, and leaves the Newton matrix diagonal
            self._add_linear([row for row in user.rows if not row.quadratic and (len(row.linear) == 1) == single])
        for row in user.rows:
            if row.quadratic and (row.lower > -math.inf or row.upper < math.inf):
                self._add_quadratic(row)

    def derived(self) -> tuple[Indices, Affine] | None:
        """The slots that stand for expressions, and those expressions."""
        inputs = self.user.inputs
        rows = zip(inputs.derived, self.user.rows[len(self.user.rows) - len(inputs.derived) :], strict=True)
        equal = {column: row for column, row in rows if column not in inputs.limited}
        if not equal:
            return None
        bodies = [replace(row, linear={k: v for k, v in row.linear.items() if k != own}) for own, row in equal.items()]
        return np.array(list(equal)), self._linear(bodies) - np.array([row.upper for row in bodies], dtype=float)

    def duals(self, multipliers: Mapping[Constraint, Vector]) -> Iterator[tuple[Any, float]]:
        """Each constraint with the objective's derivative by its right-hand side."""
        totals = {id(row): 0.0 for row in self.user.rows}
        for family, rows, factors in self._duals:
            for row, value in zip(rows, factors(multipliers[family]), strict=True):
                totals[id(row)] += self.user.sense * float(value)
        return ((row.component, totals[id(row)]) for row in self.user.rows if not isinstance(row.component, str))

    def _linear(self, rows: list[Row]) -> Affine:
        if all(len(row.linear) == 1 for row in rows):
            columns, index = np.unique([next(iter(row.linear)) for row in rows], return_inverse=True)
            scale = np.array([next(iter(row.linear.values())) for row in rows], dtype=float)
            return Affine(len(rows), [Term(columns, None, index if len(columns) > 1 else None, scale)])
        matrix = self.user.matrix(rows)
        columns = np.unique(matrix.indices).astype(np.intp)
        return Affine(len(rows), [Term(columns, matrix[:, columns])] if len(columns) else [])

    def _add_linear(self, rows: list[Row]) -> None:
        equal = [row for row in rows if row.lower == row.upper]
        sides = [(row, 1.0, row.lower) for row in rows if -math.inf < row.lower != row.upper]
        sides += [(row, -1.0, row.upper) for row in rows if row.lower != row.upper < math.inf]
        for kind, chosen in ((Equal, [(row, 1.0, row.lower) for row in equal]), (NonNegative, sides)):
            if chosen:
                members, signs, limits = map(list[Any], zip(*chosen, strict=True))
                # Small coefficients are scaled up, so that the feasibility tolerance means something.
                largest = np.array([max(map(abs, row.linear.values()), default=1.0) for row, _, _ in chosen])
                factors = np.array(signs) / np.minimum(largest, 1.0)
                expression = (self._linear(members) - np.array(limits, dtype=float)) * factors
                family = self.program.add(kind(expression, weight=1 / (len(chosen) * np.maximum(largest, 1.0))))
                self._duals.append((family, members, factors.__mul__))

    def _add_quadratic(self, row: Row) -> None:
        if row.lower > -math.inf and row.upper < math.inf:
            raise NotConvexError(f"The model is not convex: {row.name} bounds a quadratic from both sides.")
        sign, limit = (1.0, row.upper) if row.upper < math.inf else (-1.0, row.lower)
        entries = [(first, second, sign * value) for first, second, value in row.quadratic]
        heads = [entry for entry in entries if entry[0] == entry[1] and entry[2] < 0]
        others = [entry for entry in entries if heads and heads[0][0] not in entry[:2]]
        if len(heads) == 1 and len(others) == len(entries) - 1 > 0 and not row.linear and limit == 0:
            column, _, value = heads[0]
            if self.program.lower[column] >= 0:  # x'Qx <= c * t**2 with t >= 0 is a cone
                head = Affine(1, [Term(np.array([column]), scale=math.sqrt(-value))])
                cone = self.program.add(SecondOrder(head, _square_root(row, others)))
                self._duals.append((cone, [row], lambda dual: [math.nan]))
                return
        root, room = _square_root(row, entries), sign * (limit - self._linear([row]))
        # At size 1 the feasibility tolerance means the same for a small limit as for a large one.
        size = max(abs(limit), min(1.0, max(map(abs, row.linear.values()), default=0.0))) or 1.0
        cone = self.program.add(squares_at_most(root * size**-0.5, room * (1 / size)))
        self._duals.append((cone, [row], lambda dual: [-sign * (dual[0] + dual[-1]) / size]))


def _is_integer(variable: Any) -> bool:
    if variable.is_continuous():
        return False
    if not variable.is_integer():
        raise UnsupportedModelError(f"The domain of {variable.name!r} is neither an interval nor a range of integers.")
    return True


def _inside(lower: Vector, upper: Vector) -> Vector:
    """The point nearest to zero that keeps a little distance from the bounds."""
    margin = np.minimum(0.1, np.maximum(upper - lower, 0) / 2)
    return np.asarray(np.clip(0.0, lower + margin, upper - margin))


def _square_root(row: Row, entries: list[tuple[int, int, float]]) -> Affine:
    """``F x`` with ``F' F`` equal to the quadratic form, which must be convex."""
    first, second, values = (np.array(part) for part in zip(*entries, strict=True))
    columns: Indices = np.unique([first, second])
    first, second = np.searchsorted(columns, first), np.searchsorted(columns, second)
    form = sp.csr_array((values / 2, (first, second)), (len(columns), len(columns)))
    form = form + form.T
    diagonal = form.diagonal()
    if diagonal.min() > 0:
        units = np.sqrt(diagonal)
        if (first == second).all():
            return Affine(len(columns), [Term(columns, scale=units)])
        eigenvalues, vectors = np.linalg.eigh(form.toarray() / units / units[:, None])
        if eigenvalues[0] >= -1e-12 * eigenvalues[-1]:
            kept = eigenvalues > 1e-15 * eigenvalues[-1]
            return Affine(int(kept.sum()), [Term(columns, (vectors[:, kept] * np.sqrt(eigenvalues[kept])).T * units)])
    raise NotConvexError(
        f"The model is not convex: {row.name} has a product of variables, or a square of the wrong sign."
    )
