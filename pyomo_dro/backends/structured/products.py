"""Data matrices. Each entry of ``matrix @ x`` is a node, an atom, so that a matrix is multiplied once per use."""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Matrix, Vector, is_sparse
from pyomo_dro.backends.structured.compiled import Positions, kernel
from pyomo_dro.backends.structured.elimination import Elimination

CHUNK_ENTRIES = 60_000
Packed = tuple[Vector, Positions, Positions, int]
"""A matrix's entries, its rows' starts if it is sparse, its columns' places, and the first if they form a run."""


class Product:
    """The nodes `atoms` hold `matrix` times the dense nodes at `places`, of which there are `dense` in all."""

    def __init__(self, matrix: Matrix, atoms: slice, places: Indices, dense: int) -> None:
        self.atoms = atoms
        self.places: Indices | slice = places
        if is_sparse(matrix):
            self.matrix = sp.csr_array((matrix.data, places[matrix.indices], matrix.indptr), (matrix.shape[0], dense))
            self.places, entries = slice(0, dense), matrix.data.view()
            where = matrix.indptr.astype(np.uint32), self.matrix.indices.astype(np.uint32), -1
        else:
            self.matrix, first = np.ascontiguousarray(matrix), int(places[0])
            is_run = np.array_equal(places, np.arange(first, first + len(places)))
            self.places, entries = slice(first, first + len(places)) if is_run else places, self.matrix.reshape(-1)
            where = np.empty(0, np.uint32), places.astype(np.uint32), first if is_run else -1
        entries.flags.writeable = False  # one type for the kernels
        self.packed: Packed = (entries, *where)
        self.transposed = self.matrix.T
        self.square = (self.places, self.places) if isinstance(self.places, slice) else np.ix_(places, places)

    def add_squares(self, columns: Elimination, half: Vector) -> None:
        """Carry the atoms' diagonal, and their couplings to dense nodes, through the matrix."""
        first, sparse = self.atoms.start, len(columns.diagonal)
        weights = columns.diagonal[self.atoms]
        if is_sparse(self.matrix):
            _add_borders(*columns.columns, first, 0, len(weights), sparse, self.packed, half)
            _add_sparse_squares(*self.packed[:3], weights, half)
            return
        for rows in chunks(*self.matrix.shape):  # a chunk stays in the cache for both jobs
            _add_borders(*columns.columns, first, rows.start, rows.stop, sparse, self.packed, half)
            half[self.square] += half_of_squares(self.matrix[rows], weights[rows])

    def add_rows(self, columns: Elimination, nodes: Indices, total: Vector) -> None:
        """To each row of `total`, add that node's couplings to these atoms, carried through the matrix."""
        _add_rows(*columns.columns, nodes, self.atoms.start, self.atoms.stop, self.packed, total)


def chunks(rows: int, columns: int) -> list[slice]:
    step = math.ceil(rows / max(rows // max(CHUNK_ENTRIES // max(columns, 1), 4 * columns), 1)) or 1
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def half_of_squares(matrix: Vector, weights: Vector) -> Vector:
    """``matrix' diag(weights) matrix / 2``, by symmetric products, which take half the time."""
    scaled, frozen = np.empty(matrix.shape), matrix.view()
    frozen.flags.writeable = False
    positive, negative = _scale_by_sign(frozen, weights, scaled)
    up, down = scaled[:positive], scaled[negative:]
    return up.T @ up - down.T @ down if len(down) else up.T @ up


def add_dense_entries(columns: Elimination, nodes: Indices, total: Vector) -> None:
    """To each row of `total`, add that node's couplings to the dense nodes."""
    _add_dense_entries(*columns.columns, nodes, len(columns.diagonal), total)


@kernel
def _scale_by_sign(matrix: Vector, weights: Vector, scaled: Vector) -> tuple[int, int]:
    """Rows of positive weight fill `scaled` from the top, and the negative ones from the bottom."""
    top, bottom = 0, len(weights)
    for row in range(len(weights)):
        if weights[row] == 0:
            continue
        bottom -= weights[row] < 0
        target, factor = bottom if weights[row] < 0 else top, math.sqrt(0.5 * abs(weights[row]))
        top += not weights[row] < 0
        for column in range(matrix.shape[1]):
            scaled[target, column] = factor * matrix[row, column]
    return top, bottom


@kernel
def _add_borders(
    starts: Positions,
    index: Positions,
    values: Vector,
    first_atom: int,
    begin: int,
    end: int,
    sparse: int,
    matrix: Packed,
    half: Vector,
) -> None:
    for row in range(begin, end):
        for entry in range(starts[first_atom + row], starts[first_atom + row + 1]):
            if index[entry] >= sparse:
                _add_row(matrix, row, values[entry], half, index[entry] - sparse)


@kernel
def _add_rows(
    starts: Positions,
    index: Positions,
    values: Vector,
    nodes: Indices,
    first_atom: int,
    end_atom: int,
    matrix: Packed,
    total: Vector,
) -> None:
    for target in range(len(nodes)):
        for entry in range(starts[nodes[target]], starts[nodes[target] + 1]):
            if first_atom <= index[entry] < end_atom:
                _add_row(matrix, index[entry] - first_atom, values[entry], total, target)


@kernel
def _add_dense_entries(
    starts: Positions, index: Positions, values: Vector, nodes: Indices, sparse: int, total: Vector
) -> None:
    for target in range(len(nodes)):
        for entry in range(starts[nodes[target]], starts[nodes[target] + 1]):
            if index[entry] >= sparse:
                total[target, index[entry] - sparse] += values[entry]


@kernel
def _add_row(matrix: Packed, row: int, factor: float, total: Vector, target: int) -> None:
    entries, starts, places, run = matrix
    if len(starts):
        for entry in range(starts[row], starts[row + 1]):
            total[target, places[entry]] += factor * entries[entry]
        return
    first = np.uint64(row * len(places))
    if run >= 0:
        for column in range(np.uint64(len(places))):
            total[target, np.uint64(run) + column] += factor * entries[first + column]
    else:
        for column in range(np.uint64(len(places))):
            total[target, places[column]] += factor * entries[first + column]


@kernel
def _add_sparse_squares(entries: Vector, starts: Positions, places: Positions, weights: Vector, half: Vector) -> None:
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            place, factor = places[entry], weights[row] * entries[entry]
            half[place, place] += 0.5 * factor * entries[entry]
            for earlier in range(starts[row], entry):
                half[place, places[earlier]] += factor * entries[earlier]
