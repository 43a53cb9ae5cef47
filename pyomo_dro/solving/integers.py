"""Outer approximation: the loop on a mixed-integer master, with cuts at the solutions of continuous subproblems."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends import Outcome, Status
from pyomo_dro.solving.loop import Loop, Run
from pyomo_dro.solving.master import Master
from pyomo_dro.solving.options import Options
from pyomo_dro.solving.presolve import Restrictions
from pyomo_dro.solving.problem import Problem


class IntegerLoop(Loop):
    """Only a point with exactly whole integers that passes the check of `Problem` ever gives an upper bound."""

    def __init__(self, problem: Problem, master: Master, run: Run) -> None:
        super().__init__(problem, master, run)
        self.restrictions = Restrictions(problem.core)
        backend = "auto" if self.backends[0].takes_integers else run.options.backend
        self.inner = replace(run, options=Options(backend, run.options.gap / 4), verbose=False)
        self.tried: set[bytes] = set()

    @property
    def cutoff(self) -> float:
        """A lower bound this high certifies the best point."""
        upper = self.solution.upper_bound
        return upper - 0.9 * self.run.options.gap * max(1.0, abs(upper)) if upper < math.inf else math.inf

    def relaxation(self, lower: Vector, upper: Vector) -> Loop | None:
        """The finished loop of the continuous problem within the bounds; None if that is infeasible."""
        core = self.restrictions.within(lower, upper)
        if core is None:
            return None
        loop = Loop(replace(self.problem, core=core), self.master, self.inner)
        found = loop.solution
        found.status = loop.rounds(self.cutoff)
        if found.values is not None:
            whole = self.problem.core.integer
            if (core.lower == core.upper)[whole].all():
                self.offer(found.values, found.worst_cases)
        return None if found.status == Status.INFEASIBLE else loop

    def fix_integers(self, values: Vector) -> Loop | None:
        """Solve for the continuous variables at the nearest integers, unless that was done before."""
        core = self.problem.core
        whole = np.round(values[: core.size]) + 0.0
        key = whole[core.integer].tobytes()
        if key in self.tried:
            return None
        self.tried.add(key)
        return self.relaxation(np.where(core.integer, whole, core.lower), np.where(core.integer, whole, core.upper))

    def cut_at(self, loop: Loop | None) -> None:
        """Tangents at a subproblem's solution keep the master from underrating that subproblem again."""
        if loop is not None and loop.values is not None and self.master.outer is not None:
            self.master.outer.cut_at(loop.values, self.run.options.gap / 20)

    def check(self, outcome: Outcome, tolerance: float) -> tuple[bool, float]:
        progress = super().check(outcome, tolerance)
        if outcome.values is not None and self.solution.gap > self.run.options.gap:
            self.cut_at(self.fix_integers(outcome.values))
        return progress
