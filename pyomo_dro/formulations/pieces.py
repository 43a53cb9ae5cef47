"""A max-affine loss whose slopes and offsets depend on the model's variables."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.maths.max_affine import MaxAffine
from pyomo_dro.program import Affine, Program, Term


@dataclass(frozen=True)
class Pieces:
    """`MaxAffine` on expressions. Only the slopes that are not plainly zero are held, sorted by piece.

    The slope `entries[e]` is that of the piece `piece_of[e]` in the column `column_of[e]`. `known[e]` is its value
    if it is a number, and NaN otherwise. `sizes` and `offset_sizes` are guesses at magnitudes, for scaling.
    """

    entries: Affine
    known: Vector
    piece_of: Indices
    column_of: Indices
    width: int
    offsets: Affine
    term_of: Indices
    shifts: Vector
    sizes: Vector
    offset_sizes: Vector

    @property
    def count(self) -> int:
        return len(self.term_of)

    @property
    def term_count(self) -> int:
        return int(self.term_of[-1]) + 1

    def at(self, values: Vector) -> MaxAffine:
        slopes = np.zeros((self.count, self.width))
        slopes[self.piece_of, self.column_of] = self.entries(values)
        return MaxAffine(slopes, self.offsets(values), self.term_of, self.shifts)

    def unit(self, X: Vector) -> float:
        """A guess at the size of a piece on the points `X`. Rows are divided by it."""
        sizes = np.bincount(self.piece_of, self.sizes * np.abs(X).mean(axis=0)[self.column_of], self.count)
        return max(1.0, float((sizes + self.offset_sizes).mean()))

    def slope_unit(self, costs: Vector) -> float:
        """A guess at the steepest slope per unit of transport cost, given the cost of each column."""
        return float((self.sizes / costs[self.column_of]).max(initial=0.0)) or 1.0

    def new_threshold(self, program: Program, unit: float) -> Affine:
        return unit * program.variables() if self.shifts.any() else Affine(1)

    def grid(self, points: int) -> tuple[Indices, Indices]:
        """Every point with every piece."""
        return np.tile(np.arange(points), self.count), np.repeat(np.arange(self.count), points)

    def spread(self, table: Vector, points: Indices, pieces: Indices) -> sp.csr_array:
        """The matrix over `entries` whose row r has ``table[points[r], column]`` at each entry of ``pieces[r]``."""
        count = len(self.piece_of)
        owned = sp.csr_array((np.ones(count), (self.piece_of, np.arange(count))), (self.count, count))[pieces]
        owned.data = table[np.repeat(points, np.diff(owned.indptr)), self.column_of[owned.indices]]
        return owned

    def scatter(self, columns: Indices, factors: Vector) -> sp.csr_array:
        """The matrix from `entries` to each piece's slopes in the sorted `columns`, times `factors`, zeros included."""
        kept = np.flatnonzero(np.isin(self.column_of, columns))
        places = np.searchsorted(columns, self.column_of[kept])
        rows = self.piece_of[kept] * len(columns) + places
        return sp.csr_array((factors[places], (rows, kept)), (self.count * len(columns), len(self.piece_of)))

    def scores(self, X: Vector, points: Indices, pieces: Indices, threshold: Affine) -> Affine:
        """The piece ``pieces[r]`` at the point ``X[points[r]]``, for each r."""
        scores = self.entries.premultiplied(self.spread(X, points, pieces)) + self.offsets[pieces]
        return scores + threshold * self.shifts[pieces] if self.shifts.any() else scores

    def conditional(self, tail: float, weight: float, mean_weight: float) -> Pieces:
        """One term L as ``mean_weight * L + weight * (threshold + max(0, L - threshold) / tail)``."""
        everything = np.arange(self.count)
        if tail == 1 or weight == 0:
            return self._scaled(everything, np.full(self.count, mean_weight + weight), np.zeros(self.count))
        body = everything if mean_weight else everything[:1]
        factors = np.repeat([mean_weight + weight / tail, mean_weight], [self.count, len(body)])
        shifts = np.repeat([weight * (1 - 1 / tail), weight], [self.count, len(body)])
        return self._scaled(np.concatenate([everything, body]), factors, shifts)

    def _scaled(self, sources: Indices, factors: Vector, shifts: Vector) -> Pieces:
        piece_of, kept = np.nonzero((sources[:, None] == self.piece_of) & (factors[:, None] != 0))
        return Pieces(
            pick(self.entries, kept, factors[piece_of]),
            self.known[kept] * factors[piece_of],
            piece_of,
            self.column_of[kept],
            self.width,
            pick(self.offsets, sources, factors),
            np.zeros(len(sources), np.intp),
            shifts,
            self.sizes[kept] * factors[piece_of],
            self.offset_sizes[sources] * factors,
        )


def pick(vector: Affine, rows: Indices, factors: Vector) -> Affine:
    """``vector[rows] * factors``, which may be empty."""
    return vector[rows] * factors if len(rows) else Affine(0)


def placed(vector: Affine, rows: Indices, size: int) -> Affine:
    """`size` rows of zeros, with `vector` at `rows`."""
    if len(rows) in (0, size):
        return vector if len(rows) else Affine(size)
    return vector.premultiplied(sp.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (size, len(rows))))


def fused(expression: Affine, columns: Indices | None = None) -> Affine:
    """The same rows as one matrix, dense if it is full enough, so that a Newton step needs one product.

    Families that share the object `columns` stay one matrix when they are joined.
    """
    if not expression.terms:
        return expression
    if columns is None:
        columns = np.unique(np.concatenate([term.columns for term in expression.terms]))
    width = max(int(part.max(initial=0)) for part in [columns, *(term.columns for term in expression.terms)]) + 1
    matrix = expression.to_sparse(width)[:, columns]
    is_full = matrix.nnz >= 0.1 * expression.size * len(columns)
    return Affine(expression.size, [Term(columns, matrix.toarray() if is_full else matrix)], expression.constant)
