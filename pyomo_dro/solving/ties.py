"""Choosing one solution, the same on every back end, where many have the same worst case."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Matrix, Vector, to_dense
from pyomo_dro.backends import Request
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.program import Equal, NonNegative, Program
from pyomo_dro.program.generator import FlatDirection
from pyomo_dro.solving.problem import FEASIBILITY, Problem

SMALL = 10_000
"""Up to this many entries, dense matrices take less time than sparse ones."""


def break_ties(problem: Problem, values: Vector, reads: Sequence[set[int]]) -> Vector:
    """Move along the flat directions to the least squares of their residuals, within the user's constraints.

    `reads` has the columns that each risk depends on.
    """
    directions = _flat_for_all(problem, values, reads)
    if not directions:
        return values
    core, choice = problem.core, Program()
    moves = _matrix([direction.move for direction in directions], core.size).T
    residuals = _matrix([direction.residual for direction in directions], core.size)
    least, most = np.array([direction.reach for direction in directions]).T
    steps = choice.variables(len(directions), lower=least, upper=most)
    effects = to_dense(residuals @ moves)
    choice.squares = steps.premultiplied(effects) + residuals @ values
    families = [
        *core.constraints,
        *core.bound_rows(),
        Equal(core.squares),
        NonNegative(core.objective(values) - core.objective),
    ]
    is_moved = abs(moves).sum(axis=1) > 0
    for family in families:
        for part in (part for part in family.parts if any(is_moved[term.columns].any() for term in part.terms)):
            effect = part.to_sparse(core.size) @ moves
            rows = np.flatnonzero(abs(effect).sum(axis=1))
            change = steps.premultiplied(effect[rows])
            slack = np.maximum(part(values)[rows], 0)
            choice.add(NonNegative(change + slack) if isinstance(family, NonNegative) else Equal(change))
    step = np.linalg.lstsq(effects, -residuals @ values)[0]
    if any(family.violation(step).max() > 1e-12 for family in choice.constraints + choice.bound_rows()):
        found = ClarabelBackend().solve(choice, Request(1e-10)).values
        if found is None or any(family.violation(found).max() > FEASIBILITY / 100 for family in choice.constraints):
            return values
        step = found
    return np.asarray(np.clip(values + moves @ step, core.lower, core.upper))


def _flat_for_all(problem: Problem, values: Vector, reads: Sequence[set[int]]) -> list[FlatDirection]:
    offers = [
        {frozenset(direction.move.items()): direction for direction in risk.generator.flat_directions(values)}
        for risk in problem.risks
    ]
    shared: dict[object, FlatDirection] = {}
    for key, direction in (item for offer in offers for item in offer.items()):
        moved = direction.move.keys()
        flat = all(key in offer or read.isdisjoint(moved) for offer, read in zip(offers, reads, strict=True))
        if flat and key not in shared and not problem.core.integer[list(moved)].any():
            least, most = zip(*(offer[key].reach for offer in offers if key in offer), strict=True)
            shared[key] = direction._replace(reach=(max(least), min(most)))
    return list(shared.values())


def _matrix(rows: list[dict[int, float]], width: int) -> Matrix:
    columns, entries = zip(*(item for row in rows for item in row.items()), strict=True)
    matrix = sp.csr_array((entries, columns, np.cumsum([0, *map(len, rows)])), (len(rows), width))
    return matrix.toarray() if len(rows) * width <= SMALL else matrix
