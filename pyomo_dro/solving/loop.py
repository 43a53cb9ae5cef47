"""Column-and-constraint generation: the master gives the lower bound, and the generators the upper one."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field, replace

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends import LicenceLimitError, Outcome, Request, Status
from pyomo_dro.backends.base import Restart
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.backends.structured import StructuredBackend
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import Program
from pyomo_dro.solving.master import Master
from pyomo_dro.solving.options import Options
from pyomo_dro.solving.outer import Outer
from pyomo_dro.solving.problem import Problem
from pyomo_dro.solving.rays import Rays, has_run_off, second_opinion, without_objective
from pyomo_dro.solving.report import Round, Solution

ROUGH = 1e-2
"""The accuracy of the first masters, whose solutions only serve to find rows."""
FINEST = 1e-10


@dataclass(frozen=True)
class Run:
    """What is asked of one solve. `deadline` is on the monotonic clock."""

    options: Options
    deadline: float = math.inf
    verbose: bool = False
    needs_duals: bool = False
    restart: Restart | None = None
    started: float = field(default_factory=time.monotonic)

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self.deadline


class Loop:
    """Solve the master, check its solution, add the rows and cuts that it violates, and repeat."""

    def __init__(self, problem: Problem, master: Master, run: Run) -> None:
        self.problem, self.master, self.run = problem, master, run
        self.backends = run.options.backends(master.program(problem.core))
        self.solution = Solution()
        self.values: Vector | None = None
        """The master's last solution."""
        self.outer: Outer | None = None
        self.rays = Rays(master)
        self.restart = Restart(gains_rows=True) if master.lazy else None if master.core.integer.any() else run.restart

    def rounds(self, cutoff: float = math.inf) -> Status:
        """A lower bound that reaches `cutoff` counts as optimal."""
        gap, solution = self.run.options.gap, self.solution
        final = gap / 20 if self.master.lazy else min(gap, 1e-6) / 20
        accuracy, finest = max(final, ROUGH) if self.master.lazy else final, min(FINEST, final)
        while solution.report.rounds < self.run.options.max_rounds:
            program, outcome, unbounded = self._solve_master(accuracy)
            additions = self.outer.additions if self.outer else 0
            grown, excess = self.check(outcome, accuracy)
            grown = self.outer.additions > additions if self.outer else grown
            self.record(self.backends[0].name, program, outcome.iterations)
            if self.restart is not None and self.master.lazy and outcome.status == Status.OPTIMAL and not unbounded:
                self.restart.change = excess if grown else 0.0
            else:
                self.restart = None
            if solution.gap <= gap or solution.lower_bound >= cutoff:
                return Status.OPTIMAL
            doubtful = not grown or outcome.status != Status.OPTIMAL
            if solution.values is None and doubtful and self._is_infeasible(program, outcome):
                return Status.INFEASIBLE
            if outcome.status == Status.TIME_LIMIT or self.run.is_over:
                return Status.TIME_LIMIT
            if unbounded and (not grown or self.rays.is_confirmed_by(solution.upper_bound)):
                if not self.rays.look_further(solution.upper_bound):
                    return Status.UNBOUNDED
            elif grown and (outcome.status == Status.OPTIMAL or excess > gap):
                accuracy = min(accuracy, max(final, min(excess, solution.gap) / 30))
            elif outcome.status == Status.OPTIMAL and accuracy > finest:
                accuracy = max(finest, min(final, accuracy / 30))
            elif len(self.backends) > 1:
                self._next_backend()
                accuracy = max(accuracy, final)
            elif not grown and accuracy > final:  # an inexact master may yet show rows at the full accuracy
                accuracy = final
            elif not grown:
                return Status.STALLED
        return Status.ROUND_LIMIT

    def check(self, outcome: Outcome, tolerance: float) -> tuple[bool, float]:
        """Update the bounds and extend the master. Say whether it grew, and by how much it underrated the risks."""
        problem, solution, master = self.problem, self.solution, self.master
        solution.lower_bound = max(solution.lower_bound, outcome.lower_bound)
        if outcome.values is None:
            return False, math.inf
        core, outer = problem.core, self.outer
        values = np.clip(outcome.values[outer.columns if outer else slice(None)], master.base.lower, master.base.upper)
        problem.make_exact(values)
        self.values = values
        separations = [risk.generator.separate(values, tolerance) for risk in problem.risks]
        worst_cases = [separation.bound for separation in separations]
        self.offer(values, worst_cases)
        if outcome.duals and not core.integer.any():
            solution.duals = outer.duals(outcome.duals) if outer else outcome.duals
            solution.prices = [float(outcome.duals[link][0]) for link in master.links]
        if outer:
            outer.cut_off(outcome.values, tolerance)
        excesses = [
            (bound - risk.output.item(values)) / max(1.0, abs(bound)) if bound < math.inf else math.inf
            for risk, bound in zip(problem.risks, worst_cases, strict=True)
        ]
        return master.extend(separations), max(excesses, default=0.0)

    def offer(self, values: Vector, worst_cases: list[float]) -> None:
        """Keep a point if it is feasible and the best so far."""
        point = self.problem.with_risks_at(values, worst_cases)
        upper, solution = self.problem.upper_bound(point, worst_cases), self.solution
        if upper < solution.upper_bound:
            solution.values, solution.upper_bound, solution.worst_cases = point, upper, worst_cases

    def record(self, backend: str, program: Program, iterations: int) -> None:
        report, solution = self.solution.report, self.solution
        report.backend = backend
        rows, seconds = sum(family.size for family in program.constraints), time.monotonic() - self.run.started
        bounds = solution.lower_bound, solution.upper_bound
        report.history.append(Round(report.rounds + 1, rows, *bounds, iterations, seconds, backend))
        if self.run.verbose:
            if report.rounds == 1 or self._shows_log():
                print(Round.heading())
            print(report.history[-1].line(), flush=True)

    def _is_infeasible(self, program: Program, outcome: Outcome) -> bool:
        """The structured back end can only suspect it, so Clarabel has the last word."""
        if isinstance(self.backends[0], StructuredBackend) and outcome.status in (Status.INFEASIBLE, Status.STALLED):
            outcome = ClarabelBackend().solve(without_objective(program), Request(1e-3, self.run.deadline))
        return outcome.status == Status.INFEASIBLE

    def _shows_log(self) -> bool:
        """The back end's own log is shown where it is likely to be called once."""
        return self.run.verbose and not self.master.lazy and not (self.outer and self.outer.tangents)

    def _solve_master(self, accuracy: float) -> tuple[Program, Outcome, bool]:
        """Also say whether the master is unbounded; the outcome then has a distant point."""
        exact, run = self.master.program(self.problem.core), self.run
        while True:
            backend = self.backends[0]
            try:
                self.outer = self.master.outer_for(backend)
                program = exact if self.outer is None else self.outer.program.copy()
                request = Request(
                    accuracy, run.deadline, self._shows_log(), self.solution.values, run.needs_duals, self.restart
                )
                outcome = backend.solve(program, request)
                if len(self.backends) > 1 and has_run_off(outcome):
                    self._next_backend()
                    continue
                if isinstance(backend, StructuredBackend) and has_run_off(outcome):
                    outcome = second_opinion(outcome, program, request)
                if outcome.status != Status.UNBOUNDED:
                    return program, outcome, False
                return program, *self.rays.follow(backend, program, exact, replace(request, verbose=False))
            except UnsupportedModelError as error:
                if isinstance(error, LicenceLimitError) and self.outer and self.outer.prune(thoroughly=True):
                    continue
                if len(self.backends) == 1:
                    raise
                self._next_backend()

    def _next_backend(self) -> None:
        del self.backends[0]
        solution = self.solution
        if solution.lower_bound > solution.upper_bound:  # one of them is wrong, so the next starts afresh
            solution.values, solution.lower_bound, solution.upper_bound = None, -math.inf, math.inf
