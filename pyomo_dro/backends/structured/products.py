"""Data matrices. Each entry of ``matrix @ x`` is a node, an atom, so that a matrix is multiplied once per use."""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Matrix, Vector, is_sparse
from pyomo_dro.backends.structured.compiled import FixedTable, FixedVector, Positions, Table, kernel
from pyomo_dro.backends.structured.elimination import Elimination
from pyomo_dro.backends.structured.threads import Map

CHUNK_ENTRIES = 60_000
TALL_ENTRIES, NARROW = 3_000_000, 300
STRIPS = 8
"""The parts of a tall matrix that threads share. A fixed number gives the same sums on any number of cores."""


class Product:
    """The nodes `atoms` hold `matrix` times the dense nodes at `places`, of which there are `dense` in all.

    With one place more than a dense matrix has columns, the last stands for a column of ones.
    """

    def __init__(self, matrix: Matrix, atoms: slice, places: Indices, dense: int) -> None:
        (rows, width), self.atoms, run = matrix.shape, atoms, -1
        self.places: Indices | slice = places
        self.has_offset, self.strips = len(places) > width, list[slice]()
        if is_sparse(matrix):
            entries, starts, places = np.ascontiguousarray(matrix.data, float), matrix.indptr, places[matrix.indices]
            self.matrix, self.places = sp.csr_array((entries, places, starts), (rows, dense)), slice(0, dense)
        else:
            self.matrix = np.ascontiguousarray(matrix, float)
            entries, starts = self.matrix.reshape(-1), np.empty(0)
            if np.array_equal(places, places[0] + np.arange(len(places))):
                run = int(places[0])
                self.places = slice(run, run + len(places))
            if rows * width >= TALL_ENTRIES and dense <= NARROW:
                self.strips = [slice(rows * k // STRIPS, rows * (k + 1) // STRIPS) for k in range(STRIPS)]
        self.packed: tuple[Vector, Positions, Positions, int, int] = (
            entries,
            starts.astype(np.uint32),
            places.astype(np.uint32),
            width,
            run,
        )
        self.span = self.places if isinstance(self.places, slice) else slice(int(places.min()), int(places.max()) + 1)
        self.transposed = self.matrix.T
        self.square = (self.places, self.places) if isinstance(self.places, slice) else np.ix_(places, places)

    def fill(self, x: Vector, dense: Vector, each: Map) -> None:
        """Set the atoms of `x`, whose dense part is given."""
        chosen, atoms = dense[self.places], x[self.atoms]
        factors = chosen[: self.matrix.shape[1]]
        if self.strips:
            list(each(lambda rows: np.dot(self.matrix[rows], factors, out=atoms[rows]), self.strips))
        else:
            atoms[:] = self.matrix @ factors
        if self.has_offset:
            atoms += chosen[-1]

    def carry_back(self, gradient: Vector, dense: Vector, each: Map) -> None:
        """Move a gradient's entries from the atoms to its dense part."""
        atoms = gradient[self.atoms]
        if self.strips:
            carried = sum(each(lambda rows: np.dot(atoms[rows], self.matrix[rows]), self.strips))
        else:
            carried = self.transposed @ atoms
        dense[self.places] += np.append(carried, atoms.sum()) if self.has_offset else carried
        atoms.fill(0.0)

    def transposed_times(self, rows: slice, other: Vector) -> Vector:
        product: Vector = self.matrix[rows].T @ other
        return np.vstack([product, other.sum(axis=0)]) if self.has_offset else product

    def add_squares(self, columns: Elimination, half: Vector, each: Map) -> None:
        """Carry the atoms' diagonal, and their couplings to dense nodes, through the matrix."""
        if self.strips:
            half += sum(each(lambda rows: self._with_squares(columns, rows, np.zeros_like(half)), self.strips))
        else:
            self._with_squares(columns, slice(0, self.matrix.shape[0]), half)

    def _with_squares(self, columns: Elimination, strip: slice, half: Vector) -> Vector:
        weights, dense = columns.diagonal[self.atoms], slice(len(columns.diagonal), len(columns.work))
        if is_sparse(self.matrix):
            _add_sparse_squares(*self.packed[:3], weights, half)
            self._spread(columns, self.nodes(strip), dense, half)
            return half
        for rows in chunks(strip.stop, self.matrix.shape[1], strip.start):  # a chunk stays in the cache for both jobs
            half[self.square] += half_of_squares(self.matrix[rows], weights[rows], self.has_offset)
            self._spread(columns, self.nodes(rows), dense, half)
        return half

    def nodes(self, rows: slice) -> Indices:
        return np.arange(self.atoms.start + rows.start, self.atoms.start + rows.stop)

    def add_rows(self, columns: Elimination, nodes: Indices, total: Vector) -> None:
        """To each row of `total`, add that node's couplings to these atoms, carried through the matrix."""
        self._spread(columns, nodes, self.atoms, total)

    def _spread(self, columns: Elimination, nodes: Indices, others: slice, total: Vector) -> None:
        _spread(*(*columns.columns, nodes, others.start, others.stop, self.atoms.start, *self.packed, total))


def chunks(end: int, width: int, start: int = 0) -> list[slice]:
    """The rows from `start` to `end` of a matrix, in about equal parts."""
    count = max((end - start) // max(CHUNK_ENTRIES // max(width, 1), 4 * width), 1)
    step = math.ceil((end - start) / count) or 1
    return [slice(first, min(first + step, end)) for first in range(start, end, step)]


def half_of_squares(matrix: Vector, weights: Vector, with_ones: bool = False) -> Vector:
    """``matrix' diag(weights) matrix / 2``, by symmetric products, which take half the time."""
    scaled = np.empty((len(matrix), matrix.shape[1] + with_ones))
    positive, negative = _scale_by_sign(matrix, weights, scaled)
    up, down = scaled[:positive], scaled[negative:]
    return up.T @ up - down.T @ down if len(down) else up.T @ up


@kernel
def _scale_by_sign(matrix: FixedTable, weights: Vector, scaled: Table) -> tuple[int, int]:
    """Rows of positive weight fill `scaled` from the top, and the negative ones from the bottom."""
    top, bottom = 0, len(weights)
    for row in range(len(weights)):
        if weights[row] == 0:
            continue
        bottom -= weights[row] < 0
        target, factor = bottom if weights[row] < 0 else top, math.sqrt(0.5 * abs(weights[row]))
        top += not weights[row] < 0
        scaled[target, scaled.shape[1] - 1] = factor
        for column in range(matrix.shape[1]):
            scaled[target, column] = factor * matrix[row, column]
    return top, bottom


@kernel
def _spread(
    starts: Positions,
    index: Positions,
    values: Vector,
    nodes: Indices,
    low: int,
    high: int,
    first_atom: int,
    entries: FixedVector,
    row_starts: Positions,
    places: Positions,
    columns: int,
    run: int,
    total: Table,
) -> None:
    """For each coupling of one of `nodes` to a node from `low` to `high`, add a row of a matrix to a row of `total`.

    Whichever of the two nodes is the matrix's atom picks its row, and the other's position picks that of `total`.
    A dense matrix has no `row_starts`; its columns' `places` may be a run, and `run` is then the first, else -1.
    """
    width = np.uint64(columns)
    for position in range(len(nodes)):
        node = nodes[position]
        for entry in range(starts[node], starts[node + 1]):
            other, factor = index[entry] - low, values[entry]
            if other < 0 or other >= high - low:
                continue
            row = np.uint64(other if low == first_atom else node - first_atom)
            target = np.uint64(position if low == first_atom else other)
            if len(row_starts):
                for own in range(row_starts[row], row_starts[row + np.uint64(1)]):
                    total[target, places[own]] += factor * entries[own]
                continue
            if len(places) > columns:
                total[target, places[width]] += factor
            if run >= 0:
                for column in range(width):
                    total[target, np.uint64(run) + column] += factor * entries[row * width + column]
            else:
                for column in range(width):
                    total[target, places[column]] += factor * entries[row * width + column]


@kernel
def _add_sparse_squares(
    entries: FixedVector, starts: Positions, places: Positions, weights: Vector, half: Table
) -> None:
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            place, factor = places[entry], weights[row] * entries[entry]
            half[place, place] += 0.5 * factor * entries[entry]
            for earlier in range(starts[row], entry):
                half[place, places[earlier]] += factor * entries[earlier]
