"""Data matrices. Each entry of ``matrix @ x`` is a node, an atom, so that a matrix is multiplied once per use."""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Matrix, Vector, is_sparse
from pyomo_dro.backends.structured.compiled import FixedTable, FixedVector, Positions, Table, kernel
from pyomo_dro.backends.structured.elimination import Elimination

CHUNK_ENTRIES = 60_000


class Product:
    """The nodes `atoms` hold `matrix` times the dense nodes at `places`, of which there are `dense` in all."""

    def __init__(self, matrix: Matrix, atoms: slice, places: Indices, dense: int) -> None:
        self.atoms = atoms
        self.places: Indices | slice = places
        if is_sparse(matrix):
            entries, columns = np.ascontiguousarray(matrix.data, float), places[matrix.indices]
            self.matrix, self.places = sp.csr_array((entries, columns, matrix.indptr), (matrix.shape[0], dense)), slice(0, dense)
            self.packed = entries, matrix.indptr.astype(np.uint32), columns.astype(np.uint32), -1
        else:
            self.matrix, first = np.ascontiguousarray(matrix, float), int(places[0])
            is_run = np.array_equal(places, np.arange(first, first + len(places)))
            self.places = slice(first, first + len(places)) if is_run else places
            self.packed = self.matrix.reshape(-1), np.empty(0, np.uint32), places.astype(np.uint32), first if is_run else -1
        self.transposed = self.matrix.T
        self.square = (self.places, self.places) if isinstance(self.places, slice) else np.ix_(places, places)

    def add_squares(self, columns: Elimination, half: Vector) -> None:
        """Carry the atoms' diagonal, and their couplings to dense nodes, through the matrix."""
        weights, dense = columns.diagonal[self.atoms], (len(columns.diagonal), len(columns.work), self.atoms.start)
        if is_sparse(self.matrix):
            _spread(*columns.columns, self.nodes(slice(0, len(weights))), *dense, *self.packed, half)
            _add_sparse_squares(*self.packed[:3], weights, half)
            return
        for rows in chunks(*self.matrix.shape):  # a chunk stays in the cache for both jobs
            half[self.square] += half_of_squares(self.matrix[rows], weights[rows])
            _spread(*columns.columns, self.nodes(rows), *dense, *self.packed, half)

    def nodes(self, rows: slice) -> Indices:
        return np.arange(self.atoms.start + rows.start, self.atoms.start + rows.stop)

    def add_rows(self, columns: Elimination, nodes: Indices, total: Vector) -> None:
        """To each row of `total`, add that node's couplings to these atoms, carried through the matrix."""
        _spread(*columns.columns, nodes, self.atoms.start, self.atoms.stop, self.atoms.start, *self.packed, total)


def chunks(rows: int, columns: int) -> list[slice]:
    step = math.ceil(rows / max(rows // max(CHUNK_ENTRIES // max(columns, 1), 4 * columns), 1)) or 1
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def half_of_squares(matrix: Vector, weights: Vector) -> Vector:
    """``matrix' diag(weights) matrix / 2``, by symmetric products, which take half the time."""
    scaled = np.empty(matrix.shape)
    positive, negative = _scale_by_sign(matrix, weights, scaled)
    up, down = scaled[:positive], scaled[negative:]
    return up.T @ up - down.T @ down if len(down) else up.T @ up


def add_dense_entries(columns: Elimination, nodes: Indices, total: Vector) -> None:
    """To each row of `total`, add that node's couplings to the dense nodes."""
    _add_dense_entries(*columns.columns, nodes, len(columns.diagonal), total)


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
    run: int,
    total: Table,
) -> None:
    """For each coupling of one of `nodes` to a node from `low` to `high`, add a row of a matrix to a row of `total`.

    Whichever of the two nodes is the matrix's atom picks its row, and the other's position picks that of `total`.
    A dense matrix has no `row_starts`; its columns' `places` may be a run, and `run` is then the first, else -1.
    """
    width = np.uint64(len(places))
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
            elif run >= 0:
                for column in range(width):
                    total[target, np.uint64(run) + column] += factor * entries[row * width + column]
            else:
                for column in range(width):
                    total[target, places[column]] += factor * entries[row * width + column]


@kernel
def _add_dense_entries(
    starts: Positions, index: Positions, values: Vector, nodes: Indices, sparse: int, total: Table
) -> None:
    for target in range(len(nodes)):
        for entry in range(starts[nodes[target]], starts[nodes[target] + 1]):
            if index[entry] >= sparse:
                total[target, index[entry] - sparse] += values[entry]


@kernel
def _add_sparse_squares(entries: FixedVector, starts: Positions, places: Positions, weights: Vector, half: Table) -> None:
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            place, factor = places[entry], weights[row] * entries[entry]
            half[place, place] += 0.5 * factor * entries[entry]
            for earlier in range(starts[row], entry):
                half[place, places[earlier]] += factor * entries[earlier]
