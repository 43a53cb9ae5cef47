"""Array types, and the few operations that must work on dense and sparse matrices alike."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Matrix: TypeAlias = Any  # a 2-D NumPy array or a SciPy sparse array


def is_sparse(matrix: Matrix) -> bool:
    return not isinstance(matrix, np.ndarray)


def to_dense(matrix: Matrix) -> Vector:
    dense: Vector = matrix.toarray() if is_sparse(matrix) else matrix
    return dense


def scale_rows(matrix: Matrix, scale: Vector) -> Matrix:
    if not is_sparse(matrix):
        return matrix * scale[:, None]
    rows = matrix.tocsr()
    return sp.csr_array((rows.data * np.repeat(scale, np.diff(rows.indptr)), rows.indices, rows.indptr), rows.shape)


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    if any(map(is_sparse, matrices)):
        return sp.vstack([sp.csr_array(matrix) for matrix in matrices], format="csr")
    return np.vstack(matrices)


def is_mostly_empty(entries: float, shape: tuple[int, int]) -> bool:
    """Whether a matrix multiplies faster as a sparse one."""
    return shape[0] * shape[1] > 4 * entries


def side_by_side(matrices: Sequence[Matrix]) -> Matrix:
    shape = (matrices[0].shape[0], sum(matrix.shape[1] for matrix in matrices))
    if is_mostly_empty(sum(matrix.size for matrix in matrices), shape):
        return sp.hstack([sp.csr_array(matrix) for matrix in matrices], format="csr")
    return np.hstack([to_dense(matrix) for matrix in matrices])
