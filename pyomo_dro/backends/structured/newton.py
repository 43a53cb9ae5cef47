"""The Newton system: assembled between sources, reduced group by group, and factorised densely."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from pyomo_dro.arrays import Indices, Matrix, Vector, is_sparse, scale_rows, to_dense
from pyomo_dro.backends.structured.forms import ONE, Read, Source, Sums, Values, as_slice
from pyomo_dro.backends.structured.layout import Layout, NotDiagonalError, fastest

REGULARISATION = 1e-14
"""Relative to each diagonal entry, so that it does not depend on a column's units."""
CHUNK_ENTRIES = 100_000
UNTHREADED = range(96, 2500)
"""NumPy and SciPy each have a pool of BLAS threads that spin when idle. Waking both in turn costs up to eightfold."""


class NewtonSystem:
    """A symmetric matrix over the variables and then the multipliers, built from products of reads.

    A product ``(a, b, v)`` stands for ``a' diag(v) b`` and, unless ``a`` is ``b``, its transpose. Products whose
    rows line up are summed as vectors, so that the data matrix meets one diagonal: ``X' D X``.
    """

    def __init__(self, layout: Layout, size: int) -> None:
        self.groups, self.size = layout.groups, size
        dense = np.ones(size, bool)
        for group in self.groups.values():
            dense[group.selector] = False
        self.dense = np.flatnonzero(dense)
        layout.check_size(len(self.dense))
        self.signs = np.where(self.dense < layout.program.size, 1.0, -1.0)
        self._places: dict[int, tuple[Indices, Any]] = {}
        self.clear()

    def clear(self) -> None:
        self.aligned: dict[tuple[Source, Source], Any] = {}
        self.crossed: dict[tuple[Source, int, Source, int], tuple[Read, Read, Vector]] = {}
        self.stages: list[tuple[Source, Vector, list[Read]]] = []

    def add(self, a: Read, b: Read, values: Any) -> None:
        """Add a product. The reads' scales must already be in `values`."""
        first, second = a.source, b.source
        if first.size == 1 and second.size == 1:
            values = np.add.reduce(values)
        elif a.index is not b.index or first.size != second.size:
            if first.size != 1 and second.size != 1:
                if first is second and first.group is not None:
                    raise NotDiagonalError(first.group)
                key = (first, id(a.index), second, id(b.index))
                self.crossed[key] = (a, b, self.crossed[key][2] + values if key in self.crossed else values)
                return
            long = a if second.size == 1 else b
            if long.index is not None:
                values = np.bincount(long.index, values, long.source.size)
        elif a.index is not None:
            values = np.bincount(a.index, values, first.size)
        if first is second and a is not b:
            values = 2 * values
        pair = (second, first) if (second, first) in self.aligned else (first, second)
        self.aligned[pair] = self.aligned[pair] + values if pair in self.aligned else values

    def add_square(self, reads: Sequence[Read], weights: Vector) -> None:
        for position, read in enumerate(reads):
            weighted = weights if read.scale is ONE else weights * read.scale
            for other in reads[position:]:
                self.add(read, other, weighted if other.scale is ONE else weighted * other.scale)

    def factorise(self) -> None:
        waiting = list(self.groups.values())
        while waiting:
            group = next((group for group in waiting if self._is_innermost(group)), waiting[0])
            waiting.remove(group)
            self._eliminate(group)
        half = np.zeros((len(self.dense), len(self.dense)))
        borders: dict[Source, list[tuple[Source, Vector]]] = {}
        for (first, second), values in self.aligned.items():
            if first.size == 1 and second.size > 1:
                first, second = second, first
            if first.matrix is None and second.matrix is None:
                rows, columns = self._place(first)[0], self._place(second)[0]
                if first.size == 1:
                    half[rows[0], columns[0]] += values / 2 if first is second else values
                else:
                    half[rows, columns] += values / 2 if first is second else values
            elif first is second:
                self._add_block(half, first, first, _gram(first.matrix, np.atleast_1d(values) / 2))
            elif second.size == 1:
                borders.setdefault(first, []).append((second, np.atleast_1d(values)))
            else:
                first, second = (first, second) if _is_cheaper(second, first) else (second, first)
                middle = sp.diags_array(values) if second.matrix is None else scale_rows(second.matrix, values)
                self._add_block(half, first, second, _transposed_times(first, middle))
        for first, border in borders.items():  # one pass over the matrix serves all single variables
            block = _transposed_times(first, np.array([values for _, values in border]).T)
            for column, (second, _) in zip(block.T, border, strict=True):
                outer = column[:, None] if second.matrix is None else np.outer(column, to_dense(second.matrix))
                self._add_block(half, first, second, outer)
        for a, b, values in self.crossed.values():
            a, b = (a, b) if a.source.size <= b.source.size else (b, a)
            self._add_block(half, a.source, b.source, _transposed_times(a.source, _gathered(a, b, values)))
        self._factorise_dense(half + half.T)

    def solve(self, sums: Sums, right: Vector) -> Values:
        """Solve for the right-hand side ``sums + right``. Both are used up."""
        sums.flush(right, [source for source in sums if source.group is not None and source.matrix is not None])
        for group, inverse, couplings in self.stages:
            if group in sums:
                sums.flush(right, [group])
            sums.add(couplings, -inverse * right[group.selector])
        sums.flush(right, sums)
        if len(self.dense):
            solution, _ = lapack.dgetrs(self.factors, self.pivots, right[self.dense] * self.units)
            right[self.dense] = solution * self.units
        values = Values(right)
        for group, inverse, couplings in reversed(self.stages):
            right[group.selector] = inverse * (right[group.selector] - values.apply(couplings, group.size))
        return values

    def _is_innermost(self, group: Source) -> bool:
        """Whether each of the group's variables meets at most one of any other group's."""
        pairs = [pair for a, b, _ in self.crossed.values() for pair in ((a, b), (b, a))]
        return all(own.index is None or other.source.group is None for own, other in pairs if own.source is group)

    def _eliminate(self, group: Source) -> None:
        diagonal = self.aligned.pop((group, group), np.zeros(group.size))
        couplings, gathered = [], dict[tuple[int, int], list[tuple[Read, Read, Vector]]]()
        for pair in [pair for pair in self.aligned if group in pair]:
            couplings.append(Read(pair[pair[0] is group], None, self.aligned.pop(pair)))
        for key in [key for key in self.crossed if key[0] is group or key[2] is group]:
            a, b, values = self.crossed.pop(key)
            own, other = (a, b) if a.source is group else (b, a)
            if own.index is None:
                couplings.append(Read(other.source, other.index, values))
            elif other.source.group is not None:
                raise NotDiagonalError(other.source.group)
            else:
                gathered.setdefault((id(own.index), id(other.source.columns)), []).append((own, other, values))
        couplings += [_summed(products) for products in gathered.values()]
        if not diagonal.all():  # a variable in no inequality
            diagonal = np.where(diagonal == 0, 1e-8, diagonal)
        inverse = 1 / diagonal
        self.add_square(couplings, -inverse)
        self.stages.append((group, inverse, couplings))

    def _factorise_dense(self, matrix: Vector) -> None:
        if not len(matrix):
            return
        diagonal = np.abs(matrix.diagonal())
        self.units = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        matrix *= self.units
        matrix *= self.units[:, None]
        if not diagonal.all():  # plain equalities, and variables found only in them, scale by their entries
            empty = np.flatnonzero(diagonal == 0)
            largest = np.abs(matrix[empty]).max(axis=1)
            factors = 1 / np.where(largest > 0, largest, 1.0)
            matrix[empty] *= factors[:, None]
            matrix[:, empty] *= factors
            self.units[empty] = factors
        matrix.flat[:: len(matrix) + 1] += REGULARISATION * self.signs
        with _blas().limit(limits=1) if len(matrix) in UNTHREADED else nullcontext():
            self.factors, self.pivots, _ = lapack.dgetrf(matrix.T, overwrite_a=True)

    def _place(self, source: Source) -> tuple[Indices, Any]:
        """Where a source's columns lie in the dense matrix."""
        key = id(source.columns)
        if key not in self._places:
            positions = np.searchsorted(self.dense, source.columns)
            self._places[key] = (positions, as_slice(positions))
        return self._places[key]

    def _add_block(self, half: Vector, first: Source, second: Source, block: Matrix) -> None:
        if is_sparse(block):
            entries = block.tocoo()
            places = self._place(first)[0][entries.row] * len(half) + self._place(second)[0][entries.col]
            np.add.at(half.reshape(-1), places, entries.data)
            return
        rows, columns = self._place(first)[1], self._place(second)[1]
        if not isinstance(rows, slice) and not isinstance(columns, slice):
            rows = rows[:, None]
        half[rows, columns] += block


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _is_cheaper(a: Source, b: Source) -> bool:
    """Whether `a` has fewer entries, and so is the one to copy."""
    return (a.size if a.matrix is None else a.matrix.size) <= (b.size if b.matrix is None else b.matrix.size)


def _transposed_times(source: Source, matrix: Matrix) -> Matrix:
    return matrix if source.matrix is None else source.matrix.T @ matrix


def _summed(products: list[tuple[Read, Read, Vector]]) -> Read:
    """A group's couplings to the same columns as one matrix, with rows only for the variables that are coupled."""
    own, other, _ = products[0]
    assert own.index is not None
    coupled = np.bincount(own.index, minlength=own.source.size) > 0
    index, scale = None, ONE
    if 2 * np.count_nonzero(coupled) < len(coupled) and np.count_nonzero(coupled) > 1:
        index, scale = np.maximum(np.cumsum(coupled) - 1, 0), coupled.astype(float)  # type: ignore[assignment]
        own = Read(Source(np.flatnonzero(coupled)), index[own.index], ONE)
    first, *rest = (_gathered(own, read, values) for _, read, values in products)
    return Read(Source(other.source.columns, fastest(sum(rest, first))), index, scale)


def _gathered(a: Read, b: Read, values: Vector) -> Matrix:
    """A product's rows summed for each entry of `a`'s source, over the columns of `b`'s."""
    count = len(values)
    rows, columns = (np.arange(count) if read.index is None else read.index for read in (a, b))
    shape = (a.source.size, b.source.size)
    if b.index is None and 2 * np.count_nonzero(values) < count:
        used = np.flatnonzero(values)
        middle: Matrix = sp.csr_array((values[used], (rows[used], used)), shape)
    elif b.index is None:
        middle = sp.csc_array((values, rows, np.arange(count + 1)), shape)
    elif shape[0] * shape[1] <= max(8 * count, 20_000):
        middle = np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1]).reshape(shape)
    else:
        middle = sp.csr_array((values, (rows, columns)), shape)
    return middle if b.source.matrix is None else middle @ b.source.matrix


def _gram(matrix: Matrix, weights: Vector) -> Matrix:
    """``matrix' diag(weights) matrix``."""
    rows, columns = matrix.shape
    if is_sparse(matrix):
        return matrix.T @ scale_rows(matrix, weights)
    low, high = weights.min(), weights.max()
    sign = 1.0 if high >= -low else -1.0
    one_sign = min(high, -low) <= 1e-9 * max(high, -low)  # up to rounding; it allows a symmetric product
    scale = np.sqrt(np.maximum(sign * weights, 0)) if one_sign else weights
    total, step = np.zeros((columns, columns)), max(CHUNK_ENTRIES // columns, 2 * columns)
    for first in range(0, rows, step):
        chunk = matrix[first : first + step]
        scaled = chunk * scale[first : first + step, None]
        total += scaled.T @ (scaled if one_sign else chunk)
    return sign * total if one_sign else total
