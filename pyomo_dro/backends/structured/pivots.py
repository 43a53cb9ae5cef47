"""Choosing the unknowns to eliminate, a group at a time.

Candidates are the variables declared local, and the coefficients of a matrix much wider than tall. A long row over
such a group would couple all its members, so it gets a variable of its own, a twin, tied to it by an equality.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.backends.structured.terms import Key, key_of
from pyomo_dro.program import Affine, Equal, Program, Term

LEAST_SAVING = 16
"""Eliminating fewer unknowns than this costs more than it saves."""
CONES, VARIABLES, MULTIPLIERS = range(3)
"""The turns. A cone's own unknown makes its block definite, and a multiplier has no pivot before its variables go."""
Pairs = Sequence[tuple[Indices, Indices, Vector | float]]
"""The coefficients of equalities: unknowns, multipliers and values."""


class Pivots:
    """It adds the twins to `program`. `long` has the terms with long rows, and the groups named in `kept` stay."""

    def __init__(self, program: Program, curved: list[Affine], long: list[Term], kept: set[Hashable]) -> None:
        self.kept, self.groups = kept, dict[tuple[int, Hashable], Indices]()
        self.twins: dict[Key, Indices] = {}
        self.ties: dict[Key, Equal] = {}
        candidates = sorted(program.local_groups, key=lambda columns: -len(columns)) + _wide(program, curved, long)
        taken = np.zeros(program.size, bool)
        for number, columns in enumerate(candidates):
            if len(columns) < LEAST_SAVING or taken[columns].any():
                continue
            taken[columns] = True
            tied = [term for term in long if key_of(term) not in self.twins and taken[term.columns].any()]
            saving = len(columns) - 2 * sum(term.source_size for term in tied)
            if saving < LEAST_SAVING or not self.offer(VARIABLES, number, columns):
                taken[columns] = False
                continue
            for term in tied:
                product = Affine(term.source_size, [Term(term.columns, term.matrix)])
                twins = program.variables(product.size, start=product(program.start))
                self.twins[key_of(term)], self.ties[key_of(term)] = twins.terms[0].columns, Equal(product - twins)
        self.has = np.concatenate([taken, np.zeros(program.size - len(taken) + 1, bool)])
        """By variable, with a last entry that stands for all other unknowns."""
        for key, columns in self.twins.items():
            self.has[columns] = self.offer(VARIABLES, key, columns)

    def offer(self, turn: int, name: Hashable, unknowns: Indices) -> bool:
        if is_taken := (turn, name) not in self.kept and len(unknowns) >= LEAST_SAVING:
            self.groups[turn, name] = unknowns
        return is_taken

    def offer_multipliers(self, name: Hashable, multipliers: Indices, pairs: Pairs) -> None:
        """They are taken if each equality has pivots, and shares none."""
        if (
            len(multipliers) < LEAST_SAVING
            or not pairs
            or any(own.max(initial=0) > multipliers[-1] for _, own, _ in pairs)
        ):
            return
        unknowns, owners, values = map(np.concatenate, zip(*(np.broadcast_arrays(*p) for p in pairs), strict=True))
        chosen = self.has.take(unknowns, mode="clip") & (values != 0)
        all_have_some = np.bincount(owners[chosen] - multipliers[0], minlength=len(multipliers)).all()
        if all_have_some and np.bincount(unknowns[chosen]).max() == 1:
            self.offer(MULTIPLIERS, name, multipliers)

    def in_order(self) -> dict[Hashable, Indices]:
        return {name: self.groups[name] for name in sorted(self.groups, key=lambda name: name[0])}

    def group_at(self, node: int) -> Hashable:
        """The name of a pivot's group; for a later node, of the last."""
        groups = self.in_order()
        ends = np.cumsum([len(group) for group in groups.values()])
        return list(groups)[min(int(np.searchsorted(ends, node, side="right")), len(ends) - 1)]


def _wide(program: Program, curved: list[Affine], long: list[Term]) -> list[Indices]:
    wide = [term for term in long if 2 * term.source_size + 40 < len(term.columns)]
    is_shared = np.zeros(program.size, bool)  # by many rows. The more variables, the more rows are worth it
    for part in curved if wide else ():
        for term in part.terms:
            is_shared[term.columns] |= part.size > len(term.columns) * max(2, len(term.columns) / 200)
    return [term.columns for term in sorted(wide, key=lambda t: -t.source_size) if not is_shared[term.columns].any()]
