"""One solve from start to end: the choice of method, and the last look at its answer."""

from __future__ import annotations

import math
from copy import copy

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends import Status
from pyomo_dro.backends.base import Restart
from pyomo_dro.program import Equal, Program, RowGenerator
from pyomo_dro.solving.integers import IntegerLoop
from pyomo_dro.solving.loop import Loop, Run
from pyomo_dro.solving.master import Master
from pyomo_dro.solving.options import Options
from pyomo_dro.solving.problem import Problem, Risk
from pyomo_dro.solving.rays import without_objective
from pyomo_dro.solving.report import Solution
from pyomo_dro.solving.tree import Tree

FAR = 1e6
FEW_INTEGERS, MANY_ROWS, TREE_ROUNDS = 64, 300, 100


def solve(
    problem: Problem,
    options: Options,
    deadline: float = math.inf,
    verbose: bool = False,
    needs_duals: bool = True,
    restart: Restart | None = None,
) -> Solution:
    unused = [copy(risk.generator) for risk in problem.risks]
    solution = _search(problem, Run(options, deadline, verbose, needs_duals, restart))
    if solution.status in (Status.INFEASIBLE, Status.UNBOUNDED):
        bound = math.inf if solution.status == Status.INFEASIBLE else -math.inf
        return Solution(solution.status, None, bound, bound, report=solution.report)
    if solution.values is not None and solution.status != Status.TIME_LIMIT:
        _tighten(problem, solution, solution.values, unused, options.gap)
    if solution.values is not None and solution.status in (Status.OPTIMAL, Status.STALLED):
        _look_for_escape(problem, solution, solution.values)
    solution.lower_bound = min(solution.lower_bound, solution.upper_bound)
    return solution


def tight_value(generator: RowGenerator, values: Vector, gap: float = 1e-7) -> float:
    """The worst case with the model's variables fixed at `values`."""
    known = generator.tight_value(values)
    if known is not None:
        return known
    core = Program()
    core.variables(len(values), start=values, lower=values, upper=values)
    core.objective = core.variables()
    direction = (np.array([len(values)]), np.ones(1))
    solution = _search(Problem(core, [Risk("", core.objective, generator, direction)]), Run(Options(gap=gap)))
    if solution.status == Status.INFEASIBLE:
        return math.inf
    if solution.gap > 10 * gap:
        raise ArithmeticError(
            f"The worst case lies in [{solution.lower_bound}, {solution.upper_bound}]; the solve stalled."
        )
    return solution.upper_bound


def _search(problem: Problem, run: Run) -> Solution:
    if problem.core.integer.any():
        search = IntegerLoop(problem, Master(problem), run)
        search.solution.status = _search_integers(search)
        return search.solution
    loop = Loop(problem, Master(problem), run)
    loop.solution.status = loop.rounds()
    return loop.solution


def _search_integers(search: IntegerLoop) -> Status:
    """Outer approximation, or the tree where that is not possible, is slower, or fails."""
    options, core, master, solution = search.run.options, search.problem.core, search.master, search.solution
    backend, program = search.backends[0], master.program()
    if not backend.takes_integers:
        status = Tree(search).run(options.max_rounds)
        if status == Status.UNBOUNDED:  # the relaxation is, and so the model is if it has any point
            status = _search(Problem(without_objective(core), search.problem.risks), search.run).status
            return Status.UNBOUNDED if status == Status.OPTIMAL else status
        return status
    # With few choices and much data, thousands of relaxations take less time than one mixed-integer master.
    few = core.integer.sum() <= FEW_INTEGERS and ((core.upper - core.lower)[core.integer] <= 1).all()
    if options.backend == "auto" and few and sum(family.size for family in program.constraints) >= MANY_ROWS:
        status = Tree(search).run(min(TREE_ROUNDS, options.max_rounds))
        if status in (Status.OPTIMAL, Status.INFEASIBLE, Status.TIME_LIMIT):
            return status
    outer = master.outer_for(backend)
    if master.lazy or (outer is not None and outer.tangents):
        root = search.relaxation(core.lower, core.upper)
        search.cut_at(root)
    status = search.rounds()
    if status == Status.STALLED:  # as when a large M lets a variable through that its binary has turned off
        solution.lower_bound = -math.inf
        return Tree(search).run(options.max_rounds - solution.report.rounds)
    return status


def _tighten(problem: Problem, solution: Solution, point: Vector, unused: list[RowGenerator], gap: float) -> None:
    """The bound of a separation is only as tight as the objective presses on it."""
    spread, worst_cases = abs(solution.upper_bound - solution.lower_bound), solution.worst_cases
    for number, risk in enumerate(problem.risks):
        pressure = abs(solution.prices[number]) if solution.prices else 0.0
        if risk.direction is not None and spread >= pressure * 1.01 * gap * max(1.0, abs(worst_cases[number])):
            worst_cases[number] = min(worst_cases[number], tight_value(unused[number], point))
    solution.values = problem.with_risks_at(point, worst_cases)
    solution.upper_bound = problem.core.value(solution.values)


def _look_for_escape(problem: Problem, solution: Solution, point: Vector) -> None:
    """An infimum that is not attained is met to any gap by ever larger coefficients. That is no optimum."""
    escapes = {risk.name: risk.generator.escape_direction(point) for risk in problem.risks}
    directions = {name: direction for name, direction in escapes.items() if direction is not None}
    if not directions:
        return
    core, parameters = problem.core, np.any(list(directions.values()), axis=0)
    pinned = (core.lower > -np.inf) & (point < 0) | (core.upper < np.inf) & (point > 0)
    for family in core.constraints:
        pinned |= isinstance(family, Equal) and abs(family.parts[0].to_sparse(core.size)).sum(axis=0) > 0
    # Some coefficients may be held in place, or be expressions of other variables that have to grow with them.
    for growing in (parameters, parameters & ~pinned, True):
        far = point + FAR * np.where(growing, point, 0.0)
        found = [risk.generator.tight_value(far) for risk in problem.risks]
        known = [value for value in found if value is not None]
        if len(known) == len(found):
            upper = problem.upper_bound(problem.with_risks_at(far, known), known)
            falls = any(new < old for new, old in zip(known, solution.worst_cases, strict=True))
            # So far out, the loss may have underflowed already.
            rests = zip(problem.risks, solution.worst_cases, solution.prices, strict=False)
            vanished = any(risk.name in directions and old == 0 and abs(price) > 1e-6 for risk, old, price in rests)
            if (falls and upper < solution.upper_bound) or (vanished and upper <= solution.upper_bound):
                solution.status, solution.culprit = Status.NO_MINIMISER, ", ".join(directions)
