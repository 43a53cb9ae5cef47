"""What the layout needs to know of a term's matrix."""

from __future__ import annotations

import numpy as np

from pyomo_dro.arrays import Indices, Matrix, Vector, is_mostly_empty, is_sparse, to_dense
from pyomo_dro.program import Term

SHORT_ROW = 4
Key = tuple[int, int]


def key_of(term: Term) -> Key:
    """Terms with one key share their product."""
    return id(term.columns), id(term.matrix)


def has_short_rows(matrix: Matrix) -> bool:
    return is_sparse(matrix) and np.diff(matrix.tocsr().indptr).max(initial=0) <= SHORT_ROW


def fastest(matrix: Matrix) -> Matrix:
    """The matrix in the form that multiplies faster."""
    if not is_sparse(matrix):
        return matrix
    return matrix.tocsr() if is_mostly_empty(matrix.nnz, matrix.shape) else to_dense(matrix)


def largest_entries(matrix: Matrix) -> Vector:
    """By column; of a dense matrix, in a sample of its rows."""
    if not is_sparse(matrix):
        return np.asarray(np.abs(matrix[:: len(matrix) // 200 + 1]).max(axis=0, initial=0.0))
    largest, rows = np.zeros(matrix.shape[1]), matrix.tocsr()
    np.maximum.at(largest, rows.indices, np.abs(rows.data))
    return largest


def written_out(term: Term, size: int) -> tuple[Indices, Indices, Vector]:
    """The rows, variables and values of the coefficients of a term with a matrix."""
    matrix: Matrix = term.matrix
    chosen = term.rows(size)
    if not is_sparse(matrix):
        rows, places = np.nonzero(picked := matrix[chosen])
        return rows, term.columns[places], picked[rows, places] * term.scales(size)[rows]
    matrix = matrix.tocsr()
    counts = np.diff(matrix.indptr)[chosen]
    rows = np.arange(size).repeat(counts)
    entries = np.arange(len(rows)) + (matrix.indptr[chosen] - counts.cumsum() + counts)[rows]
    return rows, term.columns[matrix.indices[entries]], matrix.data[entries] * term.scales(size)[rows]
