"""An outer approximation: the master, with cuts in place of whatever a back end lacks."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends import Backend
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import (
    Affine,
    Constraint,
    Equal,
    Exponential,
    LossRows,
    NonNegative,
    Power,
    Program,
    SecondOrder,
    SumOfExponentials,
)
from pyomo_dro.program.conic import rewrite
from pyomo_dro.solving.tangents import Curve, Tangents

NEARLY_BINDING = 1e-3


def needs_cuts(program: Program, backend: Backend) -> bool:
    """Whether the back end cannot take `program` as it stands."""
    lacking = any(isinstance(family, backend.lacks) for family in program.constraints)
    return lacking or (program.squares.size > 0 and not backend.takes_squares)


class Outer:
    """`program` only grows, except when slack cuts are pruned. `columns` are its copies of the master's variables."""

    def __init__(self, base: Program, backend: Backend) -> None:
        self.base, self.backend, self.program = base, backend, base.copy()
        self.program.constraints = []
        self.columns = np.arange(base.size)
        self.tangents: list[Tangents] = []
        self.additions = 0
        """How many rows and cuts were added."""
        self._cones: list[tuple[SecondOrder, Constraint, Tangents]] = []
        self._seen: set[Hashable] = set()
        self._base_families, self._recent_cuts = len(base.constraints), 0
        self._absorb(base.constraints)
        if base.squares.size and not backend.takes_squares:
            bounds = self.program.variables(base.squares.size)
            self._add(Curve.power(2), base.squares, 1.0, bounds)
            self.program.objective, self.program.squares = base.objective + bounds.sum(), Affine(0)

    def extend(self, families: Sequence[Constraint]) -> list[Constraint]:
        """Add generated rows, and return the new ones. Cuts leave a row a little violated, so it is found again."""
        base, known = self.base, len(self.columns)
        added = self.program.variables(base.size - known, lower=base.lower[known:], upper=base.upper[known:])
        self.columns = np.concatenate([self.columns, added.terms[0].columns])
        probes = np.random.default_rng(0).random((base.size, 2)).T
        fresh = [unseen for family in families if (unseen := self._unseen(family, probes)) is not None]
        new, self._base_families = base.constraints[self._base_families :] + fresh, len(base.constraints)
        self._absorb([family.with_parts([self._moved(part) for part in family.parts]) for family in new])
        self.additions += sum(family.size for family in new)
        return fresh

    def cut_at(self, values: Vector, tolerance: float) -> None:
        """Add tangents to the rows that bind at a solution of the master itself."""
        padded = np.full(self.program.size, np.nan)
        padded[self.columns[: len(values)]] = values
        with np.errstate(invalid="ignore"):
            self._refine(padded, tolerance, NEARLY_BINDING)

    def cut_off(self, values: Vector, tolerance: float) -> None:
        """Add tangents to the rows that a solution of `program` violates."""
        self._refine(values, tolerance, -tolerance)
        if self._recent_cuts > max(400, 4 * sum(tangents.size for tangents in self.tangents)):
            self.prune()

    def prune(self, thoroughly: bool = False) -> bool:
        """Drop the cuts that were slack at the last solution, at the price of the warm start. Say if any were."""
        if self.program.integer.any():  # another assignment may need them
            return False
        before = {cuts.family for tangents in self.tangents for cuts in tangents.cuts}
        for tangents in self.tangents:
            tangents.prune(0 if thoroughly else 1)
        after = [cuts.family for tangents in self.tangents for cuts in tangents.cuts]
        self.program.constraints = [family for family in self.program.constraints if family not in before] + after
        self._recent_cuts = 0
        return sum(family.size for family in after) < sum(family.size for family in before)

    def duals(self, duals: Mapping[Constraint, Vector]) -> Mapping[Constraint, Vector]:
        """`duals`, and those of the second-order cones that were split up."""
        whole = dict(duals)
        for cone, total, tangents in self._cones if duals else ():
            of_tail, of_head = tangents.duals(duals)
            head = duals[total] + of_head.reshape(cone.size, -1).sum(axis=1)
            whole[cone] = np.concatenate([head, math.sqrt(cone.dimension) * of_tail])
        return whole

    def _refine(self, values: Vector, tolerance: float, slack: float) -> None:
        found = [cuts for tangents in self.tangents if (cuts := tangents.refine(values, tolerance, slack))]
        self.program.constraints += found
        self._recent_cuts += (count := sum(cuts.size for cuts in found))
        self.additions += count

    def _moved(self, part: Affine) -> Affine:
        terms = [term._replace(columns=self.columns[term.columns]) for term in part.terms]
        return Affine(part.size, terms, part.constant)

    def _absorb(self, families: Sequence[Constraint]) -> None:
        kept, self.program.constraints = self.program.constraints, list(families)
        self.program = rewrite(self.program, self._has_simpler_form)
        simple, self.program.constraints = self.program.constraints, kept
        for family in simple:
            if isinstance(family, self.backend.lacks):
                self._split(family)
            else:
                self.program.add(family)

    def _has_simpler_form(self, family: Constraint) -> bool:
        is_linear = isinstance(family, LossRows) and family.loss.pieces is not None
        return isinstance(family, self.backend.lacks) and (is_linear or isinstance(family, SumOfExponentials))

    def _split(self, family: Constraint) -> None:
        program, parts = self.program, family.parts
        match family:
            case LossRows():
                self._add(Curve.loss(family.loss), parts[0], 1.0, parts[1])
            case Exponential():
                for part in parts[1:]:
                    if part.terms or part.constants().min() < 0:
                        program.add(NonNegative(part))
                self._add(Curve.exponential(), *parts)
            case Power():
                program.add(NonNegative(parts[1]))
                self._add(Curve.power(1 / family.exponent, (parts[0].size ** -family.exponent, 1.0)), *parts[::-1])
            case SecondOrder():  # the mean over j of d * tail[j]**2 / head is at most head
                count, (head, tail) = family.dimension, parts
                shares, root = program.variables(tail.size), math.sqrt(count)
                total = program.add(NonNegative(head - shares.sum(family.size) * (1 / count)))
                heads = head[np.repeat(np.arange(family.size), count)]
                self._cones.append((family, total, self._add(Curve.power(2, (1.0, root)), tail * root, heads, shares)))
            case _:
                raise UnsupportedModelError(
                    f"The back end {self.backend.name!r} takes no {type(family).__name__} constraint: "
                    "use options={'backend': 'clarabel'}."
                )

    def _add(self, curve: Curve, x: Affine, y: Affine | float, z: Affine) -> Tangents:
        alias = None
        if x.to_sparse(self.program.size).nnz > 3 * x.size:
            alias = self.program.variables(x.size)
            self.program.add(Equal(alias - x))
        self.tangents.append(Tangents(curve, x, y, z, alias))
        self.program.add(self.tangents[-1].cuts[0].family)
        return self.tangents[-1]

    def _unseen(self, family: Constraint, probes: Vector) -> Constraint | None:
        """The rows that no earlier call had. A row is recognised by its values at two random points."""
        marks = np.hstack([part(probe).reshape(family.size, -1) for part in family.parts for probe in probes])
        fresh = np.zeros(family.size, bool)
        for row, mark in enumerate(marks.round(11)):
            key = (family.kind, mark.tobytes())
            fresh[row] = key not in self._seen
            self._seen.add(key)
        if not fresh.any():
            return None
        parts = [part[np.flatnonzero(fresh.repeat(part.size // family.size))] for part in family.parts]
        unseen = family.with_parts(parts)
        unseen.weight = np.broadcast_to(family.weight, family.size)[fresh]
        return unseen
