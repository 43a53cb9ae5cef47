"""The coefficients of all rows, as one sparse matrix over the nodes.

A row has up to three parts, which are linear in the nodes: part 0 counts as it stands, and the others are the
arguments of a convex function. An entry's key is ``4 * node + part``, and a row's entries are sorted by key.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.backends.structured.compiled import Positions, Table, kernel
from pyomo_dro.errors import UnsupportedModelError

MOST_ENTRIES = 2**29


class Entries(NamedTuple):
    """Coefficients of one part, at the given rows and unknowns. Either of the last two may be a single one."""

    rows: Indices
    part: int
    unknowns: Indices
    coefficients: Vector | float


class Jacobian(NamedTuple):
    starts: Positions
    keys: Positions
    coefficients: Vector

    def from_row(self, first: int) -> Jacobian:
        return Jacobian(self.starts[first:], self.keys, self.coefficients)

    @staticmethod
    def of(pieces: list[Entries], row_count: int, node_of: Indices) -> Jacobian:
        count = sum(len(piece.rows) for piece in pieces)
        if max(count, len(node_of)) >= MOST_ENTRIES:
            raise UnsupportedModelError(f"The structured back end takes up to {MOST_ENTRIES:,} coefficients.")
        rows, keys, coefficients, first = np.empty(count, np.uint32), np.empty(count, np.uint32), np.empty(count), 0
        for piece in pieces:
            span = slice(first, first := first + len(piece.rows))
            rows[span], keys[span] = piece.rows, 4 * node_of[piece.unknowns] + piece.part
            coefficients[span] = piece.coefficients
        kept = np.count_nonzero(coefficients)
        jacobian = Jacobian(np.zeros(row_count + 2, np.uint32), np.empty(kept, np.uint32), np.empty(kept))
        _sort(rows, keys, coefficients, *jacobian)
        return jacobian._replace(starts=jacobian.starts[:-1])


@kernel
def _sort(
    rows: Positions, given: Positions, values: Vector, starts: Positions, keys: Positions, ordered: Vector
) -> None:
    """Count the rows' entries, and insert each in its place. Rows are short. Equal keys need not be summed."""
    for entry in range(len(rows)):
        starts[rows[entry] + 2] += values[entry] != 0
    for row in range(2, len(starts)):
        starts[row] += starts[row - 1]
    for entry in range(len(rows)):
        if values[entry] != 0:
            place = starts[rows[entry] + 1]
            keys[place], ordered[place], starts[rows[entry] + 1] = given[entry], values[entry], place + 1
    for row in range(len(starts) - 2):
        for entry in range(starts[row] + 1, starts[row + 1]):
            hole, key, value = entry, keys[entry], ordered[entry]
            while hole > starts[row] and keys[hole - 1] > key:
                keys[hole], ordered[hole] = keys[hole - 1], ordered[hole - 1]
                hole -= 1
            keys[hole], ordered[hole] = key, value


@kernel
def evaluate(starts: Positions, keys: Positions, coefficients: Vector, x: Vector, parts: Table) -> None:
    """Add the first rows' parts at `x` to ``parts[part, row]``."""
    for row in range(parts.shape[1]):
        for entry in range(starts[row], starts[row + 1]):
            parts[keys[entry] & 3, row] += coefficients[entry] * x[keys[entry] >> 2]


@kernel
def find_slopes(
    starts: Positions, keys: Positions, coefficients: Vector, gradient: Table, step: Vector, slopes: Vector
) -> None:
    """The first rows' derivatives along `step`. `gradient` is that of their functions, by argument and row."""
    for row in range(len(slopes)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            part = keys[entry] & 3
            total += coefficients[entry] * step[keys[entry] >> 2] * (gradient[part - 1, row] if part else 1.0)
        slopes[row] = total


@kernel
def subtract_gradients(
    starts: Positions, keys: Positions, coefficients: Vector, gradient: Table, duals: Vector, total: Vector
) -> None:
    """Take the first rows' gradients, times their `duals`, from `total`."""
    for row in range(len(duals)):
        dual = duals[row]
        for entry in range(starts[row], starts[row + 1]):
            part = keys[entry] & 3
            total[keys[entry] >> 2] -= dual * coefficients[entry] * (gradient[part - 1, row] if part else 1.0)


@kernel
def subtract_pairs(starts: Positions, keys: Positions, coefficients: Vector, x: Vector, total: Vector) -> None:
    """Take from `total` the gradients at `x` of the rows that are the product of two entries."""
    for row in range(len(starts) - 1):
        first = starts[row]
        if starts[row + 1] == first + 2:
            factor, one, other = coefficients[first] * coefficients[first + 1], keys[first] >> 2, keys[first + 1] >> 2
            total[one] -= factor * x[other]
            total[other] -= factor * x[one]
