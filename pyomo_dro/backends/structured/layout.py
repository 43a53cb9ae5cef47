"""A program as one Jacobian, and the choice of the unknowns to eliminate.

Candidates are the groups declared local, and the coefficients of a matrix much wider than tall. A long row over such
a group would couple all its members, so it gets a variable of its own, tied to it by an equality.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

import numpy as np

from pyomo_dro.arrays import Indices, Matrix, Vector, is_mostly_empty, is_sparse, to_dense
from pyomo_dro.backends.structured.functions import row_sets
from pyomo_dro.backends.structured.jacobian import Entries, Jacobian
from pyomo_dro.backends.structured.nodes import Atoms, Nodes
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import Affine, Constraint, Equal, Program, SecondOrder, Term

LEAST_SAVING = 16
"""Eliminating fewer unknowns than this costs more than it saves."""
SHORT_ROW = 4
"""A sparse matrix with no more entries in any row is written into the Jacobian."""
FEW_PRODUCTS = 40_000
"""So is any matrix whose rows have no more pairs of entries than this."""
MOST_UNKNOWNS = 15_000
"""The dense system then takes 1.8 GB."""
FEW_UNKNOWNS = 600
"""Up to here the dense system is cheap, however empty it is."""


class Layout:
    """The Jacobian's rows are the scalar rows, the cones' entries, the squares, and the equalities' coefficients.

    The unknowns are the variables, then multipliers and atoms. Groups whose numbers are in `kept` stay dense.
    """

    def __init__(self, program: Program, kept: set[int], choosy: bool) -> None:
        self.program, self.kept, self.given = program.copy(), kept, program.size
        bounds = program.bound_rows()
        families = program.constraints + bounds
        rows, self.domains = row_sets(families, program.start)
        self.row_sets = rows + self.domains
        self.cones = [family for family in families if isinstance(family, SecondOrder)]
        self.equalities: list[Constraint] = [family for family in families if isinstance(family, Equal)]
        curved = [part for family in families if not isinstance(family, Equal) for part in family.parts]
        terms = (term for part in [*curved, program.squares] for term in part.terms)
        self._matrices = {_key(term): term for term in terms if term.matrix is not None and len(term.columns)}
        self._short = {key for key, term in self._matrices.items() if _has_short_rows(term.matrix)}
        self._groups: dict[int, Indices] = {}
        self._stand_ins: dict[tuple[int, int], Indices] = {}
        self._choose_variables(curved)
        self._size, self._rows, self.cone_unknowns = self.program.size, 0, np.empty(0, np.intp)
        self._atoms: list[Atoms] = []
        self._entries: list[Entries] = []
        self.constants: list[tuple[int, Indices | slice, Vector | float]] = []
        """By part and rows."""
        self.spans = [self._add_rows(rows.sign, rows.linear, *rows.arguments) for rows in self.row_sets]
        self.cone_spans = [self._add_cones(family) for family in self.cones]
        self.named_families = [*(rows.family for rows in self.row_sets), *self.cones]
        self.named_spans = _named(self.named_families, self.spans + self.cone_spans, bounds)
        self.squares = self._add_rows(1.0, program.squares)
        multipliers = [self._add_equalities(family) for family in self.equalities]
        self.pivots = dict(sorted(self._groups.items(), key=lambda group: self._turn(*group)))
        self._check_size(families, choosy)
        self.nodes = Nodes(self._size, self.program.size, list(self.pivots.values()), self._atoms)
        self.multipliers = [self.nodes.of[unknowns] for unknowns in multipliers]
        self.jacobian = Jacobian.of(self._entries, self._rows, self.nodes.of)
        self._entries.clear()

    def group_of(self, node: int) -> int:
        """The group to blame for too much fill at a node."""
        ends = np.cumsum([len(group) for group in self.pivots.values()])
        return list(self.pivots)[min(int(np.searchsorted(ends, node, side="right")), len(ends) - 1)]

    def units(self) -> Vector:
        """For each variable that is not local, a change that moves some row by about 1, and at most 1."""
        units = np.ones(self.program.size)
        for columns, matrix, _, _ in self._matrices.values():
            units[columns] = np.minimum(units[columns], 1 / np.maximum(_largest_entries(matrix), 1.0))
        for group in self.program.local_groups:
            units[group] = 0.0
        return units

    def _choose_variables(self, curved: list[Affine]) -> None:
        program = self.program
        long = [term for key, term in self._matrices.items() if key not in self._short]
        wide = sorted((term for term in long if 2 * term.source_size + 40 < len(term.columns)), key=lambda t: -t.source_size)
        if wide:  # not variables that many rows share, though a few sums run over them
            is_shared = np.zeros(program.size, bool)
            for part in curved:
                for term in part.terms:
                    is_shared[term.columns] |= part.size > 2 * len(term.columns)
            wide = [term for term in wide if not is_shared[term.columns].any()]
        candidates = sorted(program.local_groups, key=lambda columns: -len(columns)) + [term.columns for term in wide]
        taken = np.zeros(program.size, bool)
        for number, columns in enumerate(candidates):
            if number in self.kept or len(columns) < LEAST_SAVING or taken[columns].any():
                continue
            taken[columns] = True
            tied = [term for term in long if _key(term) not in self._stand_ins and taken[term.columns].any()]
            if len(columns) - 2 * sum(term.source_size for term in tied) < LEAST_SAVING:
                taken[columns] = False
                continue
            self._groups[number] = columns
            for term in tied:
                product = Affine(term.source_size, [Term(term.columns, term.matrix)])
                twins = program.variables(product.size, start=product(program.start))
                self.equalities.append(Equal(product - twins))
                self._stand_ins[_key(term)] = twins.terms[0].columns
        self._is_pivot = np.concatenate([taken, np.zeros(program.size - len(taken), bool)])
        for number, twins in enumerate(self._stand_ins.values()):
            self._is_pivot[twins] = self._eliminate(len(candidates) + number, twins)

    def _eliminate(self, number: int, unknowns: Indices) -> bool:
        if chosen := number not in self.kept and len(unknowns) >= LEAST_SAVING:
            self._groups[number] = unknowns
        return chosen

    def _turn(self, number: int, unknowns: Indices) -> int:
        """A cone's own unknown comes first, to make its block definite. A multiplier has no pivot until the end."""
        return 1 if unknowns[0] < self.program.size else 0 if number < 0 else 2

    def _unknowns(self, count: int) -> Indices:
        self._size += count
        return np.arange(self._size - count, self._size)

    def _next_rows(self, count: int) -> slice:
        self._rows += count
        return slice(self._rows - count, self._rows)

    def _add_rows(self, sign: float, *parts: Affine) -> slice:
        span = self._next_rows(parts[0].size)
        rows = np.arange(span.start, span.stop)
        for number, part in enumerate(parts):
            self._add_part(rows, span, number, part, 1.0 if number else sign)
        return span

    def _add_cones(self, family: SecondOrder) -> slice:
        """A cone's squared scaling is diagonal plus rank one. The rank-one part gets an unknown, in part 1."""
        span, own = self._next_rows(family.size * (family.dimension + 1)), self._unknowns(family.size)
        rows = np.arange(span.start, span.stop).reshape(family.size, -1)
        for part, places in zip(family.parts, (rows[:, 0], rows[:, 1:].ravel()), strict=True):
            self._add_part(places, places, 0, part, -1.0)
        self._entries.append(Entries(rows.ravel(), 1, own.repeat(family.dimension + 1), 1.0))
        self._eliminate(-1 - span.start, own)
        self.cone_unknowns = np.append(self.cone_unknowns, own)
        return span

    def _add_part(self, rows: Indices, span: Indices | slice, number: int, part: Affine, sign: float) -> None:
        if not isinstance(part.constant, float) or part.constant:
            self.constants.append((number, span, sign * part.constant))
        for term in part.terms:
            if len(term.columns) and len(rows):
                places, unknowns, coefficients = self._read(term, part.size, self._is_written_out(term, part.size))
                self._entries.append(Entries(rows[places], number, unknowns, sign * coefficients))

    def _is_written_out(self, term: Term, size: int) -> bool:
        if term.matrix is None or _key(term) in self._stand_ins:
            return False
        return _key(term) in self._short or size * len(term.columns) ** 2 <= FEW_PRODUCTS

    def _add_equalities(self, family: Constraint) -> Indices:
        """Each coefficient is a row whose two parts are multiplied: its variable, and the equality's multiplier."""
        own, size, pairs = self._unknowns(family.size), family.size, []
        for term in family.parts[0].terms:
            if not len(term.columns):
                continue
            inline = term.matrix is None or term.source_size == 1 or is_sparse(fastest(term.matrix))
            if inline or not self._is_pivot[term.columns].any():
                term = term if inline else term._replace(columns=term.columns.copy())  # not to be read from twins
                places, unknowns, coefficients = self._read(term, size, inline)
                pairs.append((unknowns, own[places], coefficients))
            else:
                self._atoms.append(Atoms(self._unknowns(len(term.columns)), to_dense(term.coefficients(size)).T, own))
                pairs.append((term.columns, self._atoms[-1].unknowns, 1.0))
        for unknowns, multipliers, coefficients in pairs:
            span = self._next_rows(len(multipliers))
            rows = np.arange(span.start, span.stop)
            self._entries += [Entries(rows, 0, unknowns, coefficients), Entries(rows, 1, multipliers, 1.0)]
        if size >= LEAST_SAVING and self._are_disjoint(pairs, own):
            self._eliminate(self.program.size + int(own[0]) + 1000, own)
        return own

    def _are_disjoint(self, pairs: list[tuple[Indices, Indices, Vector | float]], own: Indices) -> bool:
        """Whether each equality has pivots of its own, so that the multipliers can be eliminated after them."""
        if not pairs or any(multipliers.max(initial=0) > own[-1] for _, multipliers, _ in pairs):
            return False
        unknowns, multipliers, coefficients = map(
            np.concatenate, zip(*(np.broadcast_arrays(*p) for p in pairs), strict=True)
        )
        chosen = (unknowns < self.program.size) & self._is_pivot.take(unknowns, mode="clip") & (coefficients != 0)
        has_pivots = np.bincount(multipliers[chosen] - own[0], minlength=len(own)).all()
        return bool(has_pivots and np.bincount(unknowns[chosen]).max() == 1)

    def _read(self, term: Term, size: int, inline: bool) -> tuple[Indices | slice, Indices, Vector | float]:
        """A term's rows, unknowns and coefficients. Its matrix is written out if `inline`, and else gives atoms."""
        columns, matrix, index, scale = term
        if matrix is not None and inline:
            return _written_out(term, size)
        if matrix is not None:
            if _key(term) not in self._stand_ins:
                self._atoms.append(Atoms(self._unknowns(term.source_size), fastest(matrix), columns))
                self._stand_ins[_key(term)] = self._atoms[-1].unknowns
            columns = self._stand_ins[_key(term)]
        return slice(None), columns if index is None else columns[index], scale

    def _check_size(self, families: list[Constraint], choosy: bool) -> None:
        unknowns = self._size - sum(map(len, self.pivots.values())) - sum(len(atoms.unknowns) for atoms in self._atoms)
        mostly_empty = choosy and unknowns > FEW_UNKNOWNS
        if mostly_empty:
            widths = [len(t.columns) for t in self._matrices.values() if t.matrix.size > 20 * len(t.columns)]  # type: ignore[union-attr]
            filled = sum(part.coefficient_count() for family in families for part in family.parts)
            mostly_empty = unknowns > 2 * max(widths, default=0) and unknowns**2 > 10 * filled
        if unknowns > MOST_UNKNOWNS or mostly_empty:
            raise UnsupportedModelError(
                f"The structured back end takes up to {MOST_UNKNOWNS:,} coupled variables and equalities, "
                f"and this model has {unknowns:,}. Use options={{'backend': 'clarabel'}}."
            )


def _named(families: list[Constraint], spans: list[slice], bounds: list[Constraint]) -> dict[Hashable, slice]:
    """The spans under names that last while rows are generated: a kind, and the number among those of that kind."""
    named, seen = {}, Counter[Hashable]()
    for family, span in zip(families, spans, strict=True):
        kind = int(family.parts[0].terms[0].columns[0]) if family in bounds else type(family)
        named[kind, seen[kind]] = span
        seen[kind] += 1
    return named


def _key(term: Term) -> tuple[int, int]:
    return id(term.columns), id(term.matrix)


def _largest_entries(matrix: Matrix) -> Vector:
    """By column; of a dense matrix, in a sample of its rows."""
    if not is_sparse(matrix):
        return np.asarray(np.abs(matrix[:: len(matrix) // 200 + 1]).max(axis=0, initial=0.0))
    largest, rows = np.zeros(matrix.shape[1]), matrix.tocsr()
    np.maximum.at(largest, rows.indices, np.abs(rows.data))
    return largest


def _has_short_rows(matrix: Matrix) -> bool:
    return is_sparse(matrix) and np.diff(matrix.tocsr().indptr).max(initial=0) <= SHORT_ROW


def _written_out(term: Term, size: int) -> tuple[Indices, Indices, Vector]:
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


def fastest(matrix: Matrix) -> Matrix:
    """A sparse matrix that is small, or not very sparse, multiplies faster as a dense one."""
    if not is_sparse(matrix):
        return matrix
    return matrix.tocsr() if is_mostly_empty(matrix.nnz, matrix.shape) else to_dense(matrix)
