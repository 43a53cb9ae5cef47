"""The relaxation that the back end solves: the core, the first rows, and the rows generated since."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyomo_dro.backends import Backend
from pyomo_dro.backends.growing import GrowingBackend
from pyomo_dro.program import Constraint, Equal, NonNegative, Program, Separation
from pyomo_dro.program.constraints import join
from pyomo_dro.solving.outer import Outer, needs_cuts
from pyomo_dro.solving.problem import Problem


class Master:
    """The subproblems of an integer model share it, so that a row is found only once."""

    def __init__(self, problem: Problem) -> None:
        self.core, self.base = problem.core, problem.core.copy()
        self.links: list[Constraint] = []
        for risk in problem.risks:
            excess = risk.output - risk.generator.first_rows(self.base)
            # Nothing gains from a higher output that has a direction, and an equality is cheaper.
            self.links.append(self.base.add(NonNegative(excess) if risk.direction is None else Equal(excess)))
        self.lazy = any(risk.generator.lazy for risk in problem.risks)
        self.generated: list[list[Constraint]] = [[] for _ in problem.risks]
        self.outer: Outer | None = None

    def program(self, core: Program | None = None) -> Program:
        """The master; with `core`, for other constraints, bounds and integers of the user's variables."""
        program = self.base.copy()
        if core is not None and core is not self.core:
            program.constraints[: len(self.core.constraints)] = core.constraints
            for name in ("lower", "upper", "start", "integer"):
                setattr(program, name, np.concatenate([getattr(core, name), getattr(program, name)[core.size :]]))
        for families in self.generated:
            if len({family.kind for family in families}) < len(families):
                families[:] = join(families)
            program.constraints += families
        return program

    def outer_for(self, backend: Backend) -> Outer | None:
        """The outer approximation, if the back end needs one. A simplex method also starts warm on it."""
        if self.outer is None or self.outer.backend is not backend:
            if not isinstance(backend, GrowingBackend) and not needs_cuts(self.base, backend):
                return None
            self.outer = Outer(self.base, backend)
            self.outer.extend([family for families in self.generated for family in families])
        return self.outer

    def extend(self, separations: Sequence[Separation]) -> bool:
        """Add the separations' rows, and say whether there were any."""
        grown = False
        for families, separation in zip(self.generated, separations, strict=True):
            if rows := [family for family in separation.rows if family.size]:
                fresh = rows if self.outer is None else self.outer.extend(rows)
                families[:] = rows if separation.replace else families + fresh
                grown = True
        return grown
