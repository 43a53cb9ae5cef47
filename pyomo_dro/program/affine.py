"""Vectors of affine functions that refer to a data matrix instead of copying it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Matrix, Vector, is_sparse, scale_rows, stack_rows

FEW_ROWS = 4
"""Up to here, a sum per row is quicker than building a sparse matrix."""


class Term(NamedTuple):
    """``scale * (matrix @ x[columns])[index]``, where no column is repeated.

    No matrix is the identity. No index keeps the rows in order, or repeats the only one.
    """

    columns: Indices
    matrix: Matrix | None = None
    index: Indices | None = None  # type: ignore[assignment]
    scale: Vector | float = 1.0

    @property
    def source_size(self) -> int:
        return len(self.columns) if self.matrix is None else int(self.matrix.shape[0])

    def rows(self, size: int) -> Indices:
        """The index, written out for an expression of `size` rows."""
        if self.index is not None:
            return self.index
        return np.zeros(size, np.intp) if self.source_size == 1 else np.arange(size)

    def scales(self, size: int) -> Vector:
        return np.broadcast_to(self.scale, size)

    def coefficients(self, size: int) -> Matrix:
        """The term as a matrix of `size` rows over its own columns."""
        if self.matrix is None:
            return sp.csr_array((self.scales(size), self.rows(size), np.arange(size + 1)), (size, len(self.columns)))
        in_order = self.index is None and self.source_size == size
        return scale_rows(self.matrix if in_order else self.matrix[self.rows(size)], self.scales(size))


class Affine:
    """A vector of affine functions of a program's variables.

    It supports ``+``, ``-``, ``*`` by numbers or arrays, ``matrix @ expression``, row selection and ``sum()``.
    An expression of one row broadcasts. Calling it with the variables' values evaluates it.
    """

    __slots__ = ("constant", "size", "terms")
    __array_ufunc__ = None  # makes NumPy defer to the reflected operators

    def __init__(self, size: int, terms: Sequence[Term] = (), constant: Vector | float = 0.0) -> None:
        self.size = size
        self.terms = tuple(terms)
        self.constant = constant

    @staticmethod
    def of(value: AffineLike) -> Affine:
        if isinstance(value, Affine):
            return value
        if isinstance(value, np.ndarray) and value.ndim:
            return Affine(len(value), (), value.astype(float, copy=False))
        return Affine(1, (), float(value))

    def broadcast(self, size: int) -> Affine:
        if self.size not in (1, size):
            raise ValueError(f"Expressions of {self.size} and {size} rows do not match.")
        if self.size == size:
            return self
        if any(term.index is not None for term in self.terms):
            return self[np.zeros(size, np.intp)]
        return Affine(size, self.terms, self.constant)

    def __call__(self, values: Vector) -> Vector:
        total = np.full(self.size, self.constant, dtype=float)
        for columns, matrix, index, scale in self.terms:
            source = values[columns] if matrix is None else matrix @ values[columns]
            total += scale * (source if index is None else source[index])
        return total

    def item(self, values: Vector) -> float:
        """Evaluate an expression of one row."""
        return float(self(values).item())

    def magnitude(self, values: Vector) -> Vector:
        """The sum of the absolute values of each row's terms."""
        return np.asarray(abs(self.to_sparse(len(values))) @ np.abs(values) + np.abs(self.constant))

    def __add__(self, other: AffineLike) -> Affine:
        other = Affine.of(other)
        size = other.size if self.size == 1 else self.size
        left, right = self.broadcast(size), other.broadcast(size)
        terms: dict[tuple[int, int, int], Term] = {}
        for term in left.terms + right.terms:
            key = (id(term.columns), id(term.matrix), id(term.index))
            terms[key] = term._replace(scale=term.scale + terms[key].scale) if key in terms else term
        return Affine(size, list(terms.values()), left.constant + right.constant)

    __radd__ = __add__

    def __mul__(self, factor: Vector | float) -> Affine:
        this = self.broadcast(len(factor)) if isinstance(factor, np.ndarray) and factor.size != 1 else self
        terms = [Term(columns, matrix, index, scale * factor) for columns, matrix, index, scale in this.terms]
        is_zero = isinstance(this.constant, float) and this.constant == 0
        return Affine(this.size, terms, 0.0 if is_zero else this.constant * factor)

    __rmul__ = __mul__

    def __neg__(self) -> Affine:
        return self * -1.0

    def __sub__(self, other: AffineLike) -> Affine:
        return self + -Affine.of(other)

    def __rsub__(self, other: AffineLike) -> Affine:
        return -self + other

    def __getitem__(self, rows: Indices | slice | int) -> Affine:
        plain = isinstance(rows, np.ndarray) and rows.dtype == np.intp
        picked = np.asarray(rows) if plain else np.atleast_1d(np.arange(self.size)[rows])

        def pick(value: Vector | float) -> Vector | float:
            return value[picked] if isinstance(value, np.ndarray) and value.size > 1 else value

        terms = []
        for term in self.terms:
            columns, matrix, index, scale = term
            index = None if term.source_size == 1 else picked if index is None else index[picked]
            if index is not None and len(index) == 1:  # a single row stands alone, so that it broadcasts for free
                columns, matrix, index = (
                    (columns[index], None, None) if matrix is None else (columns, matrix[index], None)
                )
            terms.append(Term(columns, matrix, index, pick(scale)))
        return Affine(len(picked), terms, pick(self.constant))

    def premultiplied(self, matrix: Matrix) -> Affine:
        """``matrix @ self``. The matrix is shared, not copied, when this is a plain vector of variables."""
        if matrix.shape[1] != self.size:
            raise ValueError(f"A matrix of {matrix.shape[1]} columns does not match {self.size} rows.")
        terms = []
        for term in self.terms:
            if term.matrix is None and term.index is None and len(term.columns) == self.size:
                if isinstance(term.scale, float):
                    terms.append(Term(term.columns, matrix, None, term.scale))
                else:
                    terms.append(Term(term.columns, scale_rows(matrix.T, term.scales(self.size)).T))
            elif term.matrix is None and not is_sparse(matrix) and 0 < len(matrix) <= FEW_ROWS:
                rows, scaled = term.rows(self.size), matrix * term.scale
                terms.append(Term(term.columns, np.array([np.bincount(rows, r, len(term.columns)) for r in scaled])))
            else:
                terms.append(Term(term.columns, matrix @ term.coefficients(self.size)))
        constant = matrix @ np.broadcast_to(self.constant, self.size) if np.any(self.constant) else 0.0
        return Affine(matrix.shape[0], terms, constant)

    def __rmatmul__(self, matrix: Matrix) -> Affine:
        return self.premultiplied(matrix[None, :] if matrix.ndim == 1 else matrix)

    def sum(self, groups: int = 1) -> Affine:
        """The sum of all rows, or of each of `groups` equal runs of rows."""
        if groups == 1:
            return self.premultiplied(np.ones((1, self.size)))
        runs = (np.ones(self.size), np.arange(self.size), self.size // groups * np.arange(groups + 1))
        return self.premultiplied(sp.csr_array(runs, (groups, self.size)))

    def constants(self) -> Vector:
        return np.broadcast_to(self.constant, self.size)

    def coefficient_count(self) -> float:
        """About how many entries `to_sparse` would have."""
        return self.size * sum(1 if t.matrix is None else t.matrix.size / max(t.source_size, 1) for t in self.terms)

    def to_sparse(self, variable_count: int) -> sp.csr_array:
        """The coefficients of all of a program's variables."""
        rows, columns, data = [np.empty(0, np.intp)], [np.empty(0, np.intp)], [np.empty(0)]
        for term in self.terms:
            part = sp.coo_array(term.coefficients(self.size))
            rows.append(part.row.astype(np.intp))
            columns.append(term.columns[part.col])
            data.append(part.data)
        entries = (np.concatenate(data), (np.concatenate(rows), np.concatenate(columns)))
        matrix = sp.csr_array(entries, (self.size, variable_count))
        matrix.eliminate_zeros()
        return matrix


AffineLike: TypeAlias = Affine | Vector | float


def stack(expressions: Sequence[AffineLike]) -> Affine:
    """Put expressions one under another, keeping one term for each group of variables."""
    parts = [Affine.of(expression) for expression in expressions]
    if len(parts) == 1:
        return parts[0]
    ends = np.cumsum([part.size for part in parts])
    groups: dict[tuple[tuple[int, bool], int], list[tuple[slice, Term]]] = {}
    for part, end in zip(parts, ends, strict=True):
        seen: Counter[tuple[int, bool]] = Counter()
        for term in part.terms:
            kind = (id(term.columns), term.matrix is None)
            seen[kind] += 1
            groups.setdefault((kind, seen[kind]), []).append((slice(end - part.size, end), term))
    terms = [_stack_terms(group, int(ends[-1])) for group in groups.values()]
    return Affine(int(ends[-1]), terms, np.concatenate([part.constants() for part in parts]))


def _stack_terms(placed: list[tuple[slice, Term]], size: int) -> Term:
    distinct = {id(term.matrix): term for _, term in placed}
    offsets = dict(zip(distinct, np.cumsum([0] + [term.source_size for term in distinct.values()]), strict=False))
    index, scale = np.zeros(size, np.intp), np.zeros(size)
    for rows, term in placed:
        index[rows] = term.rows(rows.stop - rows.start) + offsets[id(term.matrix)]
        scale[rows] = term.scale
    first = placed[0][1]
    matrix = first.matrix if len(distinct) == 1 else stack_rows([term.matrix for term in distinct.values()])
    whole = Term(first.columns, matrix, index, scale)
    in_order = whole.source_size == size and np.array_equal(index, np.arange(size))
    return whole._replace(index=None) if in_order or whole.source_size == 1 else whole
