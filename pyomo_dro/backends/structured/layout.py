"""A program as one Jacobian over numbered unknowns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

import numpy as np

from pyomo_dro.arrays import Indices, Matrix, Vector, is_sparse, to_dense
from pyomo_dro.backends.structured.functions import row_sets
from pyomo_dro.backends.structured.jacobian import Entries, Jacobian
from pyomo_dro.backends.structured.nodes import Atoms, Nodes
from pyomo_dro.backends.structured.pivots import CONES, Pivots
from pyomo_dro.backends.structured.terms import fastest, has_short_rows, key_of, largest_entries, written_out
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import Affine, Constraint, Equal, Program, SecondOrder, Term

FEW_PRODUCTS = 40_000
"""A matrix is written into the Jacobian if its rows are short, or have no more pairs of entries than this."""
MOST_UNKNOWNS = 15_000
"""The dense system then takes 1.8 GB."""
FEW_UNKNOWNS = 600
"""Up to here the dense system is cheap, however empty it is."""


class Layout:
    """The Jacobian's rows are the scalar rows, the cones' entries, the squares, and the equalities' coefficients.

    The unknowns are the `given` variables, their twins, and then multipliers and atoms.
    """

    def __init__(self, program: Program, kept: set[Hashable], choosy: bool) -> None:
        self.program, self.given = program.copy(), program.size
        bounds = program.bound_rows()
        families = program.constraints + bounds
        rows, self.domains = row_sets(families, program.start)
        self.row_sets = rows + self.domains
        self.cones = [family for family in families if isinstance(family, SecondOrder)]
        curved = [*(part for f in families if not isinstance(f, Equal) for part in f.parts), program.squares]
        terms = (term for part in curved for term in part.terms)
        self._matrices = {key_of(term): term for term in terms if term.matrix is not None and len(term.columns)}
        self._long = {key: term for key, term in self._matrices.items() if not has_short_rows(term.matrix)}
        self.pivots = Pivots(self.program, curved, list(self._long.values()), kept)
        equalities: dict[Hashable, Constraint] = {family: family for family in families if isinstance(family, Equal)}
        equalities.update(self.pivots.ties.items())
        self.equalities = list(equalities.values())

        self._size, self._rows, self.cone_unknowns = self.program.size, 0, np.empty(0, np.intp)
        self._atoms: dict[Hashable, Atoms] = {}
        self._entries: list[Entries] = []
        self.constants: list[tuple[int, Indices | slice, Vector | float]] = []
        """By part and rows."""
        self.spans = [self._add_rows(rows.sign, rows.linear, *rows.arguments) for rows in self.row_sets]
        self.cone_spans = [self._add_cones(family) for family in self.cones]
        self.squares = self._add_rows(1.0, program.squares)
        multipliers = [self._add_equalities(name, family) for name, family in equalities.items()]
        self.named_families = [*(rows.family for rows in self.row_sets), *self.cones]
        self.named_spans = _named(self.named_families, self.spans + self.cone_spans, bounds)

        pivots, atoms = list(self.pivots.in_order().values()), list(self._atoms.values())
        self._check_size(self._size - sum(map(len, pivots)) - sum(len(a.unknowns) for a in atoms), families, choosy)
        self.nodes = Nodes(self._size, self.program.size, pivots, atoms)
        self.multipliers = [self.nodes.of[unknowns] for unknowns in multipliers]
        self.jacobian = Jacobian.of(self._entries, self._rows, self.nodes.of)
        self._entries.clear()
        self._atoms.clear()

    def units(self) -> Vector:
        """For each variable that is not local, a change that moves some row by about 1, and at most 1."""
        units = np.ones(self.program.size)
        for columns, matrix, _, _ in self._matrices.values():
            units[columns] = np.minimum(units[columns], 1 / np.maximum(largest_entries(matrix), 1.0))
        for group in self.program.local_groups:
            units[group] = 0.0
        return units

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
        self.pivots.offer(CONES, family, own)
        self.cone_unknowns = np.append(self.cone_unknowns, own)
        return span

    def _add_part(self, rows: Indices, span: Indices | slice, number: int, part: Affine, sign: float) -> None:
        if not isinstance(part.constant, float) or part.constant:
            self.constants.append((number, span, sign * part.constant))
        terms = [term for term in part.terms if len(term.columns) and len(rows)]
        while terms:
            term, key = terms[0], key_of(terms.pop(0))
            if key in self.pivots.twins:
                term = Term(self.pivots.twins[key], None, term.index, term.scale)
            elif key in self._long and part.size * len(term.columns) ** 2 > FEW_PRODUCTS:
                term = self._on_atoms(term, self._take_offset(term, terms))
            places, unknowns, coefficients = _read(term, part.size)
            self._entries.append(Entries(rows[places], number, unknowns, sign * coefficients))

    def _take_offset(self, term: Term, others: list[Term]) -> int | None:
        """Remove from `others` a variable that is added to every row of a dense product, as an intercept is."""
        for position, (columns, matrix, _, scale) in enumerate([] if is_sparse(term.matrix) else others):
            is_single = matrix is None and len(columns) == 1 and not self.pivots.has[columns[0]]
            if is_single and columns[0] not in term.columns and np.array_equal(scale, term.scale):
                return int(others.pop(position).columns[0])
        return None

    def _on_atoms(self, term: Term, offset: int | None = None) -> Term:
        key = (key_of(term), offset)
        if key not in self._atoms:
            columns = term.columns if offset is None else np.append(term.columns, offset)
            self._atoms[key] = Atoms(self._unknowns(term.source_size), fastest(term.matrix), columns)
        return Term(self._atoms[key].unknowns, None, term.index, term.scale)

    def _add_equalities(self, name: Hashable, family: Constraint) -> Indices:
        """Each coefficient is a row whose two parts are multiplied: its variable, and the equality's multiplier."""
        own, size, pairs = self._unknowns(family.size), family.size, list[tuple[Indices, Indices, Vector | float]]()
        for number, term in enumerate(term for term in family.parts[0].terms if len(term.columns)):
            is_dense = term.matrix is not None and term.source_size > 1 and not is_sparse(fastest(term.matrix))
            if is_dense and self.pivots.has[term.columns].any():  # then the atoms are the matrix times the multipliers
                atoms = Atoms(self._unknowns(len(term.columns)), to_dense(term.coefficients(size)).T, own)
                self._atoms["transposed", name, number] = atoms
                pairs.append((term.columns, atoms.unknowns, 1.0))
            else:
                places, unknowns, coefficients = _read(self._on_atoms(term) if is_dense else term, size)
                pairs.append((unknowns, own[places], coefficients))
        for unknowns, multipliers, coefficients in pairs:
            span = self._next_rows(len(multipliers))
            rows = np.arange(span.start, span.stop)
            self._entries += [Entries(rows, 0, unknowns, coefficients), Entries(rows, 1, multipliers, 1.0)]
        self.pivots.offer_multipliers(name, own, pairs)
        return own

    def _check_size(self, unknowns: int, families: list[Constraint], choosy: bool) -> None:
        mostly_empty = choosy and unknowns > FEW_UNKNOWNS
        if mostly_empty:
            matrices: list[Matrix] = [term.matrix for term in self._matrices.values()]
            widest = max((matrix.shape[1] for matrix in matrices if matrix.size > 20 * matrix.shape[1]), default=0)
            filled = sum(part.coefficient_count() for family in families for part in family.parts)
            mostly_empty = unknowns > 2 * widest and unknowns**2 > 10 * filled
        if unknowns > MOST_UNKNOWNS or mostly_empty:
            raise UnsupportedModelError(
                f"The structured back end takes up to {MOST_UNKNOWNS:,} coupled variables and equalities, "
                f"and this model has {unknowns:,}. Use options={{'backend': 'clarabel'}}."
            )


def _named(families: list[Constraint], spans: list[slice], bounds: list[Constraint]) -> dict[Hashable, slice]:
    """The spans under names that last while rows are generated: a kind, and the number among those of that kind."""
    named, seen = dict[Hashable, slice](), Counter[Hashable]()
    for family, span in zip(families, spans, strict=True):
        kind = int(family.parts[0].terms[0].columns[0]) if family in bounds else type(family)
        named[kind, seen[kind]] = span
        seen[kind] += 1
    return named


def _read(term: Term, size: int) -> tuple[Indices | slice, Indices, Vector | float]:
    """A term's rows, unknowns and coefficients."""
    if term.matrix is not None:
        return written_out(term, size)
    return slice(None), term.columns if term.index is None else term.columns[term.index], term.scale
