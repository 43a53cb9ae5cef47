"""``SolverFactory("dro")``."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any, Self

import pyomo.environ as pyo
from pyomo.common.collections import Bunch
from pyomo.core.expr.symbol_map import SymbolMap
from pyomo.core.staleflag import StaleFlagManager
from pyomo.opt import SolutionStatus, SolverResults, SolverStatus, TerminationCondition
from pyomo.opt.results.solution import Solution as PyomoSolution

from pyomo_dro.backends import Status, structured
from pyomo_dro.backends.base import Restart
from pyomo_dro.bridge import private
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.maths import numbers
from pyomo_dro.plugin.compiled import CompiledModel
from pyomo_dro.solving import Options, Solution, solve

logger = logging.getLogger("pyomo_dro")

ENDINGS = {
    Status.OPTIMAL: (SolverStatus.ok, TerminationCondition.optimal, "The bounds certify the solution."),
    Status.INFEASIBLE: (SolverStatus.warning, TerminationCondition.infeasible, "The model is infeasible."),
    Status.UNBOUNDED: (SolverStatus.warning, TerminationCondition.unbounded, "The model is unbounded."),
    Status.TIME_LIMIT: (SolverStatus.aborted, TerminationCondition.maxTimeLimit, "The time limit was reached."),
    Status.ROUND_LIMIT: (SolverStatus.aborted, TerminationCondition.maxIterations, "max_rounds was reached."),
    Status.STALLED: (
        SolverStatus.warning,
        TerminationCondition.other,
        "The bounds stopped closing before they met the gap. Rescale the data, or try another back end.",
    ),
    Status.NO_MINIMISER: (
        SolverStatus.warning,
        TerminationCondition.other,
        "The data of {} is separable, so there is no minimiser: the loss falls for ever as the coefficients grow. "
        "Add a penalty or bounds on the coefficients, or use a Wasserstein ball with a finite label cost.",
    ),
}


@pyo.SolverFactory.register("dro", doc="Certified solutions of models with pyomo_dro blocks.")
class DroSolver:
    """`options` holds defaults for this solver object; those passed to `solve` last for that call."""

    name = "dro"

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self.options = Bunch(**(options or {}))
        self._restart = Restart()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def available(self, exception_flag: bool = True) -> bool:
        return True

    def license_is_valid(self) -> bool:
        return True

    def warm_start_capable(self) -> bool:
        return True

    def version(self) -> tuple[int, ...]:
        return tuple(map(int, version("pyomo-dro").split(".")))

    def solve(
        self,
        model: Any,
        *,
        options: Mapping[str, Any] | None = None,
        tee: bool = False,
        timelimit: float | None = None,
        load_solutions: bool = True,
        warmstart: bool = False,
        symbolic_solver_labels: bool = False,
        keepfiles: bool = False,
    ) -> SolverResults:
        """Solve `model`, and load the best feasible point if there is one.

        The options are "backend", "gap" and "max_rounds". With `warmstart`, the structured back end starts from
        this solver's last such solve, if the model has the same shape and generates no rows. No file is written,
        so the last two arguments, which scripts pass to any solver, change nothing.
        """
        chosen = Options.of({**self.options, **(options or {})})
        seconds = math.inf if timelimit in (None, math.inf) else numbers.nonnegative(timelimit, "timelimit")
        started = time.monotonic()
        compiled = CompiledModel(model)
        suffix, built = model.component("dual"), time.monotonic()
        wants_duals = isinstance(suffix, pyo.Suffix) and suffix.active and suffix.import_enabled()
        if seconds < math.inf and (chosen.backend in ("auto", "structured") or compiled.core.program.integer.any()):
            with suppress(UnsupportedModelError):
                structured.load()  # compiling, which happens once, must not use up the time limit
        deadline = time.monotonic() + seconds - (built - started)
        solution = solve(compiled.problem, chosen, deadline, tee, wants_duals, self._restart if warmstart else None)
        solution.report.build_seconds = built - started
        results = _results(model, compiled, solution)
        if solution.status in (Status.NO_MINIMISER, Status.STALLED):
            logger.warning(results.solver.termination_message)
        if tee:
            print(results.solver.termination_message)
        values = [] if solution.values is None else compiled.values(solution)
        duals = compiled.duals(solution) if wants_duals and values and solution.duals else []
        if not load_solutions:
            _store(results, values, duals)
        else:
            StaleFlagManager.mark_all_as_stale()
            for variable, value in values:
                variable.set_value(value, skip_validation=True)
            StaleFlagManager.mark_all_as_stale(delayed=True)
            if wants_duals:
                suffix.clear_all_values()
                suffix.update(duals)
        results.solver.wallclock_time = time.monotonic() - started
        return results


def _results(model: Any, compiled: CompiledModel, solution: Solution) -> SolverResults:
    results, report = SolverResults(), solution.report
    solver, problem = results.solver, results.problem
    solver.name = "dro"
    solver.status, solver.termination_condition, message = ENDINGS[solution.status]
    solver.termination_message = solver.message = message.format(solution.culprit)
    problem.name, problem.sense = model.name, pyo.minimize
    problem.number_of_variables, problem.number_of_constraints = len(compiled.inputs.slots), len(compiled.user.rows)
    problem.lower_bound, problem.upper_bound = float(solution.lower_bound), float(solution.upper_bound)
    if compiled.user.sense < 0:
        problem.sense, problem.lower_bound, problem.upper_bound = (
            pyo.maximize,
            -problem.upper_bound,
            -problem.lower_bound,
        )
        report.history = [r._replace(lower_bound=-r.upper_bound, upper_bound=-r.lower_bound) for r in report.history]
    private.attach_report(results, report)
    return results


def _store(results: SolverResults, values: list[tuple[Any, Any]], duals: list[tuple[Any, float]]) -> None:
    """Keep the solution in `results`, for ``model.solutions.load_from``."""
    symbols, stored = SymbolMap(pyo.NumericLabeler("x")), PyomoSolution()
    stored.status = SolutionStatus.optimal if pyo.check_optimal_termination(results) else SolutionStatus.feasible
    for variable, value in values:
        stored.variable[symbols.getSymbol(variable)] = {"Value": value}
    for constraint, dual in duals:
        stored.constraint[symbols.getSymbol(constraint)] = {"Dual": dual}
    if values:
        results.solution.insert(stored)
    private.attach_symbol_map(results, symbols)
