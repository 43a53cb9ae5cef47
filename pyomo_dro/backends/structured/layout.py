"""Choosing the variables to eliminate, and compiling expressions to suit.

A group of variables can be eliminated when its block of the Newton matrix is diagonal. Candidates are the
groups declared local, and the coefficients of a matrix much wider than tall. A matrix over such a group would
fill the block, so its few rows get variables of their own, tied to it by equalities.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Matrix, Vector, is_sparse, to_dense
from pyomo_dro.backends.structured.forms import ONE, Read, Source, simplest
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import Affine, Equal, Program, Term

LEAST_SAVING = 40
"""Eliminating fewer unknowns than this costs more than it saves."""
MOST_UNKNOWNS = 15_000
"""The dense system then takes 1.8 GB."""
FEW_UNKNOWNS = 600
"""Up to here the dense system is cheap, however empty it is."""


class NotDiagonalError(Exception):
    def __init__(self, group: int) -> None:
        self.group = group


class Layout:
    """A program's expressions as reads of shared sources. Groups whose numbers are in `kept` stay dense."""

    def __init__(self, program: Program, kept: set[int], choosy: bool) -> None:
        self.program = program.copy()
        self.families = program.constraints + program.bound_rows()
        self.choosy, self.kept = choosy, kept
        self.groups: dict[int, Source] = {}
        self.ties: list[Equal] = []
        self._sources: dict[tuple[object, int], Source] = {}
        self._tied: dict[tuple[int, int], Indices] = {}
        self._indices: list[Indices] = []
        self._keep_alive: list[object] = []
        self._group_of = np.full(program.size, -1)
        self._place = np.zeros(program.size, np.intp)
        curved = [part for family in self.families if not isinstance(family, Equal) for part in family.parts]
        terms = {(id(t.columns), id(t.matrix)): t for part in [*curved, program.squares] for t in part.terms}
        matrices = self._matrices = [term for term in terms.values() if term.matrix is not None]
        filled = [term for term in matrices if term.matrix is not None and term.matrix.size > 20 * len(term.columns)]
        self.widest = max((len(term.columns) for term in filled), default=0)
        wide = sorted(
            (term for term in matrices if 2 * term.source_size < len(term.columns)), key=lambda t: -t.source_size
        )
        candidates = sorted(program.local_groups, key=lambda columns: -len(columns)) + [term.columns for term in wide]
        for number, columns in enumerate(candidates):
            if number in kept or len(columns) < LEAST_SAVING or self._group_of[columns].max() >= 0:
                continue
            self._group_of[columns] = number
            tied = sum(term.source_size for term in matrices if (self._group_of[term.columns] == number).any())
            if len(columns) - 2 * tied < LEAST_SAVING:
                self._group_of[columns] = -1
            else:
                self._place[columns] = np.arange(len(columns))
                self.groups[number] = Source(columns, group=number)

    def units(self) -> Vector:
        """For each variable that is not local, a change that moves some row by about 1, and at most 1."""
        units = np.ones(self.program.size)
        for columns, matrix, _, _ in self._matrices:
            rows = abs(matrix[:: matrix.shape[0] // 200 + 1])  # type: ignore[index,union-attr]
            largest = to_dense(rows.max(axis=0)).ravel() if rows.shape[0] else 0.0
            units[columns] = np.minimum(units[columns], 1 / np.maximum(largest, 1.0))
        for group in self.program.local_groups:
            units[group] = 0.0
        return units

    def check_size(self, unknowns: int) -> None:
        filled = (
            sum(part.coefficient_count() for family in self.families for part in family.parts) if self.choosy else 0
        )
        mostly_empty = self.choosy and unknowns > max(FEW_UNKNOWNS, 2 * self.widest) and unknowns**2 > 10 * filled
        if unknowns > MOST_UNKNOWNS or mostly_empty:
            raise UnsupportedModelError(
                f"The structured back end takes up to {MOST_UNKNOWNS:,} coupled variables and equalities, "
                f"and this model has {unknowns:,}. Use options={{'backend': 'clarabel'}}."
            )

    def reads(self, expression: Affine, *, tie: bool = True) -> list[Read]:
        """Compile an expression. With `tie`, no matrix in the result touches an eliminated group."""
        reads = []
        for term in expression.terms:
            columns, matrix, index, scale = term
            scale, index = simplest(scale), self.shared(index)
            groups = self._groups_in(columns)
            if not len(columns) or (isinstance(scale, float) and scale == 0):
                continue
            if groups == [-1]:
                reads.append(Read(self._source(columns, matrix), None if term.source_size == 1 else index, scale))
            elif matrix is None:
                reads += self._split_entries(term._replace(index=index, scale=scale), groups, expression.size)
            elif tie:
                reads.append(
                    Read(self._source(self._tie(columns, matrix)), None if term.source_size == 1 else index, scale)
                )
            else:
                for group in groups:
                    inside = self._group_of[columns] == group
                    part = matrix if len(groups) == 1 else matrix[:, np.flatnonzero(inside)]
                    source = Source(columns[inside], part, None if group < 0 else group)
                    reads.append(Read(source, None if term.source_size == 1 else index, scale))
        return reads

    def eliminate_too(self, unknowns: Indices) -> Source:
        """Make a group of multipliers. Its number is negative, to differ from every candidate's."""
        number = -int(unknowns[0] - self.program.size) - 1
        if number in self.kept:
            return Source(unknowns)
        self.groups[number] = Source(unknowns, group=number)
        return self.groups[number]

    def over_group(self, read: Read, size: int) -> Matrix:
        """The transposed coefficients of a matrix read: one row for each variable of its eliminated group."""
        source, index, scale = read
        assert source.group is not None
        group = self.groups[source.group]
        plain = index is None and scale is ONE and source.size == size
        matrix: Matrix = (
            source.matrix if plain else Term(source.columns, source.matrix, index, scale).coefficients(size)
        )
        matrix = matrix.T
        if not np.array_equal(source.columns, group.columns):
            count = len(source.columns)
            spread = sp.csc_array(
                (np.ones(count), self._place[source.columns], np.arange(count + 1)), (group.size, count)
            )
            matrix = spread @ matrix
        return sp.csr_array(matrix) if is_sparse(matrix) else matrix

    def _groups_in(self, columns: Indices) -> list[int]:
        if not self.groups or not len(columns) or columns[0] >= len(self._group_of):
            return [-1]
        groups = self._group_of[columns]
        return [int(groups[0])] if (groups == groups[0]).all() else np.unique(groups).tolist()

    def _split_entries(self, term: Term, groups: list[int], size: int) -> list[Read]:
        if len(groups) == 1 and np.array_equal(term.columns, self.groups[groups[0]].columns):
            return [Read(self.groups[groups[0]], term.index, term.scale)]
        variables, reads = term.columns[term.rows(size)], []
        for group in np.unique(self._group_of[variables]).tolist():
            inside = self._group_of[variables] == group
            if group < 0:
                columns, index = np.unique(np.where(inside, variables, variables[inside][0]), return_inverse=True)
                source = self._source(columns)
            else:
                source, index = self.groups[group], np.where(inside, self._place[variables], 0)
            reads.append(Read(source, None if source.size == 1 else index, simplest(inside * term.scale)))
        return reads

    def _tie(self, columns: Indices, matrix: Matrix) -> Indices:
        key = (id(columns), id(matrix))
        if key not in self._tied:
            product = Affine(matrix.shape[0], [Term(columns, matrix)])
            twins = self.program.variables(product.size, start=product(self.program.start))
            self.ties.append(Equal(product - twins))
            self._tied[key] = twins.terms[0].columns
        return self._tied[key]

    def _source(self, columns: Indices, matrix: Matrix | None = None) -> Source:
        key = (columns.tobytes(), id(matrix))
        if key not in self._sources:
            self._keep_alive.append(matrix)
            self._sources[key] = Source(columns, None if matrix is None else fastest(matrix))
        return self._sources[key]

    def shared(self, index: Indices | None) -> Indices | None:
        """One object for equal indices, so that reads which move together are recognised."""
        if index is None:
            return None
        for known in self._indices:
            if known is index or np.array_equal(known, index):
                return known
        self._indices.append(index)
        return index


def fastest(matrix: Matrix) -> Matrix:
    """A sparse matrix that is small, or not very sparse, multiplies faster as a dense one."""
    entries = matrix.shape[0] * matrix.shape[1]
    return to_dense(matrix) if is_sparse(matrix) and entries <= max(20_000, 12 * matrix.nnz) else matrix
