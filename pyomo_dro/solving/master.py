"""The relaxation that the back end solves: the core, the first rows, and the rows generated since."""

from __future__ import annotations

from collections.abc import Sequence

from pyomo_dro.program import Constraint, Equal, NonNegative, Program, Separation
from pyomo_dro.program.constraints import join
from pyomo_dro.solving.problem import Problem


class Master:
    def __init__(self, problem: Problem) -> None:
        self.base = problem.core.copy()
        self.links: list[Constraint] = []
        for risk in problem.risks:
            excess = risk.output - risk.generator.first_rows(self.base)
            # Nothing gains from a higher output that has a direction, and an equality is cheaper.
            self.links.append(self.base.add(NonNegative(excess) if risk.direction is None else Equal(excess)))
        self.generated: list[list[Constraint]] = [[] for _ in problem.risks]

    def program(self) -> Program:
        program = self.base.copy()
        program.constraints += [family for families in self.generated for family in families]
        return program

    def extend(self, separations: Sequence[Separation]) -> bool:
        """Add the separations' rows, and say whether there were any."""
        grown = False
        for families, separation in zip(self.generated, separations, strict=True):
            if rows := [family for family in separation.rows if family.size]:
                families[:] = join(rows if separation.replace else families + rows)
                grown = True
        return grown
