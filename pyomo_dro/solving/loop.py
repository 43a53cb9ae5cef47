"""Column-and-constraint generation: the master gives the lower bound, and the generators the upper one."""

from __future__ import annotations

import math
import time
from copy import copy

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends import Outcome, Request, Status
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import Affine, Program, RowGenerator, Separation
from pyomo_dro.solving.master import Master
from pyomo_dro.solving.options import Options
from pyomo_dro.solving.problem import Problem, Risk
from pyomo_dro.solving.report import Round, Solution

ROUGH = 1e-3
"""The accuracy of the first masters, whose solutions only serve to find rows."""
FINEST = 1e-10
FAR = 1e6


def solve(problem: Problem, options: Options, deadline: float = math.inf, verbose: bool = False) -> Solution:
    if problem.core.integer.any():
        raise UnsupportedModelError("No back end takes integer variables.")
    return _Loop(problem, options, deadline, verbose).run()


def tight_value(generator: RowGenerator, values: Vector, gap: float = 1e-7) -> float:
    """The worst case with the model's variables fixed at `values`."""
    known = generator.tight_value(values)
    if known is not None:
        return known
    core = Program()
    core.variables(len(values), start=values, lower=values, upper=values)
    core.objective = core.variables()
    direction = (np.array([len(values)]), np.ones(1))
    loop = _Loop(Problem(core, [Risk("", core.objective, generator, direction)]), Options(gap=gap))
    status, solution = loop.rounds(), loop.solution
    if status == Status.INFEASIBLE:
        return math.inf
    if solution.gap > 10 * gap:
        raise ArithmeticError(
            f"The worst case lies in [{solution.lower_bound}, {solution.upper_bound}]; the solve stalled."
        )
    return solution.upper_bound


class _Loop:
    def __init__(self, problem: Problem, options: Options, deadline: float = math.inf, verbose: bool = False) -> None:
        self.problem, self.options, self.deadline, self.verbose = problem, options, deadline, verbose
        self.started = time.monotonic()
        self.unused = [copy(risk.generator) for risk in problem.risks]
        self.master = Master(problem)
        self.backends = options.backends()
        self.lazy = any(risk.generator.lazy for risk in problem.risks)
        self.solution = Solution()
        self.worst_cases: list[float] = []

    def run(self) -> Solution:
        solution = self.solution
        solution.status = self.rounds()
        if solution.status in (Status.INFEASIBLE, Status.UNBOUNDED):
            bound = math.inf if solution.status == Status.INFEASIBLE else -math.inf
            return Solution(solution.status, None, bound, bound, report=solution.report)
        if solution.values is not None and solution.status != Status.TIME_LIMIT:
            self._tighten(solution.values)
        if solution.values is not None and solution.status in (Status.OPTIMAL, Status.STALLED):
            self._look_for_escape(solution.values)
        solution.lower_bound = min(solution.lower_bound, solution.upper_bound)
        return solution

    def rounds(self) -> Status:
        final = min(self.options.gap, 1e-6) / 20 if not self.lazy else self.options.gap / 20
        accuracy = max(final, ROUGH) if self.lazy else final
        for _ in range(self.options.max_rounds):
            program = self.master.program()
            outcome = self._solve(program, accuracy)
            unbounded = outcome.status == Status.UNBOUNDED
            if unbounded:
                outcome = self._far_point(program, accuracy)
            separations, excess = self._check(outcome, accuracy)
            self._record(program, outcome)
            if outcome.status == Status.INFEASIBLE:
                return outcome.status
            if self.solution.gap <= self.options.gap:
                return Status.OPTIMAL
            if outcome.status == Status.TIME_LIMIT or time.monotonic() >= self.deadline:
                return Status.TIME_LIMIT
            grown = bool(separations) and self.master.extend(separations)
            if unbounded and not grown and outcome.values is not None:
                return Status.UNBOUNDED
            if grown and (outcome.status == Status.OPTIMAL or excess > self.options.gap):
                accuracy = min(accuracy, max(final, min(excess, self.solution.gap) / 30))
            elif outcome.status == Status.OPTIMAL and accuracy > FINEST:
                accuracy = max(FINEST, min(final, accuracy / 30))
            elif len(self.backends) > 1:
                del self.backends[0]
            elif not grown:
                return Status.STALLED
        return Status.ROUND_LIMIT

    def _solve(self, program: Program, accuracy: float) -> Outcome:
        request = Request(accuracy, self.deadline, self.verbose and not self.lazy)
        while True:
            try:
                return self.backends[0].solve(program, request)
            except UnsupportedModelError:
                if len(self.backends) == 1:
                    raise
                del self.backends[0]

    def _far_point(self, program: Program, accuracy: float) -> Outcome:
        """A ray proves nothing until the master is known to be feasible and no missing row cuts the ray off."""
        flat = program.copy()
        flat.objective, flat.squares = Affine(1), Affine(0)
        outcome = self._solve(flat, accuracy)
        if self.lazy and outcome.values is not None:
            boxed, size = program.copy(), self.problem.core.size
            reach = np.concatenate([FAR + 2 * np.abs(outcome.values[:size]), np.full(program.size - size, np.inf)])
            boxed.lower, boxed.upper = np.maximum(program.lower, -reach), np.minimum(program.upper, reach)
            outcome = self._solve(boxed, accuracy)
        return Outcome(outcome.status, outcome.values, iterations=outcome.iterations)

    def _check(self, outcome: Outcome, tolerance: float) -> tuple[list[Separation], float]:
        """Update the bounds. Also return by how much the master underrates the worst cases."""
        problem, solution = self.problem, self.solution
        solution.lower_bound = max(solution.lower_bound, outcome.lower_bound)
        if outcome.values is None:
            return [], math.inf
        values = np.clip(outcome.values, self.master.base.lower, self.master.base.upper)
        separations = [risk.generator.separate(values, tolerance) for risk in problem.risks]
        worst_cases = [separation.bound for separation in separations]
        point = problem.with_risks_at(values, worst_cases)
        upper = problem.upper_bound(point, worst_cases)
        if upper < solution.upper_bound:
            solution.values, solution.upper_bound, self.worst_cases = point, upper, worst_cases
        if outcome.duals:
            solution.duals, solution.prices = outcome.duals, [float(outcome.duals[k][0]) for k in self.master.links]
        excesses = [
            (bound - risk.output.item(values)) / max(1.0, abs(bound)) if bound < math.inf else math.inf
            for risk, bound in zip(problem.risks, worst_cases, strict=True)
        ]
        return separations, max(excesses, default=0.0)

    def _record(self, program: Program, outcome: Outcome) -> None:
        report, solution = self.solution.report, self.solution
        report.backend = self.backends[0].name
        rows, seconds = sum(family.size for family in program.constraints), time.monotonic() - self.started
        bounds = solution.lower_bound, solution.upper_bound
        report.history.append(Round(report.rounds + 1, rows, *bounds, outcome.iterations, seconds, report.backend))
        if self.verbose:
            if report.rounds == 1 or not self.lazy:
                print(Round.heading())
            print(report.history[-1].line(), flush=True)

    def _tighten(self, point: Vector) -> None:
        """The bound of a separation is only as tight as the objective presses on it."""
        problem, solution = self.problem, self.solution
        spread = abs(solution.upper_bound - solution.lower_bound)
        for number, risk in enumerate(problem.risks):
            pressure = abs(solution.prices[number]) if solution.prices else 0.0
            allowed = 1.01 * self.options.gap * max(1.0, abs(self.worst_cases[number]))
            if risk.direction is not None and spread >= pressure * allowed:
                tight = tight_value(self.unused[number], point)
                self.worst_cases[number] = min(self.worst_cases[number], tight)
        solution.values = problem.with_risks_at(point, self.worst_cases)
        solution.upper_bound = problem.core.value(solution.values)

    def _look_for_escape(self, point: Vector) -> None:
        """An infimum that is not attained is met to any gap by ever larger coefficients. That is no optimum."""
        problem = self.problem
        escapes = {risk.name: risk.generator.escape_direction(point) for risk in problem.risks}
        directions = {name: direction for name, direction in escapes.items() if direction is not None}
        if not directions:
            return
        # The coefficients may be expressions of other variables, which then have to grow with them.
        for direction in (np.where(np.any(list(directions.values()), axis=0), point, 0.0), point):
            far = point + FAR * direction
            found = [risk.generator.tight_value(far) for risk in problem.risks]
            known = [value for value in found if value is not None]
            if len(known) == len(found):
                falls = any(new < old for new, old in zip(known, self.worst_cases, strict=True))
                if falls and problem.upper_bound(problem.with_risks_at(far, known), known) < self.solution.upper_bound:
                    self.solution.status, self.solution.culprit = Status.NO_MINIMISER, ", ".join(directions)
