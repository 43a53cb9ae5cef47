"""Running one model on several solvers."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import pyomo.environ as pyo

from pyomo_dro.backends import BACKENDS, LicenceLimitError, SolverUnavailableError
from pyomo_dro.blocks.base import blocks_in_force
from pyomo_dro.bridge.private import OnDemand
from pyomo_dro.maths import numbers
from pyomo_dro.plugin.solver import DroSolver
from pyomo_dro.solving import Options

FORMATS = {"build_seconds": ".3f", "solve_seconds": ".3f", "value": ".9g", "gap": ".1e", "violation": ".1e"}


class SolverRun(NamedTuple):
    """One row of a `Comparison`. A number that is not known is NaN."""

    solver: str
    status: str
    """Pyomo's termination condition, or "unavailable" or "error"."""
    build_seconds: float = math.nan
    solve_seconds: float = math.nan
    value: float = math.nan
    gap: float = math.nan
    """The distance between the solver's own bounds, relative to ``max(1, |value|)``."""
    violation: float = math.nan
    """The largest absolute violation of a constraint, bound, integrality or worst case, measured on the model."""
    message: str = ""


class Comparison(list[SolverRun]):
    """A list of runs that prints as a table."""

    def to_frame(self, library: str = "pandas") -> Any:
        """A DataFrame of "pandas" or "polars", with one row per run."""
        if library not in ("pandas", "polars"):
            raise ValueError(f"library is 'pandas' or 'polars', not {library!r}.")
        return import_module(library).DataFrame(
            {name: [getattr(run, name) for run in self] for name in SolverRun._fields}
        )

    def __repr__(self) -> str:
        columns = []
        for name in SolverRun._fields[:-1]:
            cells = [name.replace("_", " "), *(_cell(getattr(run, name), FORMATS.get(name)) for run in self)]
            width = max(map(len, cells))
            columns.append([cell.rjust(width) if name in FORMATS else cell.ljust(width) for cell in cells])
        notes = [f"{run.solver}: {run.message}" for run in self if run.message]
        return "\n".join([*map("  ".join, zip(*columns, strict=True)), *([""] if notes else []), *notes])


def compare_solvers(
    model: Any,
    backends: Iterable[str] = tuple(BACKENDS),
    solvers: Iterable[str] | Mapping[str, Any] = (),
    *,
    timelimit: float | None = None,
    gap: float = Options.gap,
) -> Comparison:
    """Solve a clone of `model` with each solver in turn. One that fails gets a row with its message.

    Parameters
    ----------
    model
        A ConcreteModel. It is left unchanged.
    backends
        Back ends of ``SolverFactory("dro")``. Their rows are named like "dro/highs".
    solvers
        Names of other Pyomo solvers, or a mapping from row names to solver objects. They get the expanded model.
    timelimit
        Seconds for each solver.
    gap
        The option of the back ends. Other solvers keep their own settings.
    """
    if not isinstance(model, pyo.ConcreteModel):
        raise TypeError(f"compare_solvers takes a ConcreteModel, not {type(model).__name__}.")
    if timelimit is not None:
        timelimit = None if timelimit == math.inf else numbers.nonnegative(timelimit, "timelimit")
    own = [Options(backend, gap) for backend in _names(backends)]
    others = solvers if isinstance(solvers, Mapping) else {name: name for name in _names(solvers)}
    runs = [(f"dro/{options.backend}", partial(_with_backend, options)) for options in own]
    runs += [(name, partial(_with_solver, solver)) for name, solver in others.items()]
    return Comparison(_run(name, solve, model.clone(), timelimit) for name, solve in runs)


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _run(name: str, solve: Callable[..., tuple[Any, float, float]], model: Any, timelimit: float | None) -> SolverRun:
    try:
        results, build_seconds, solve_seconds = solve(model, timelimit)
        ending = results.solver.termination_condition
        run = SolverRun(name, str(ending), build_seconds, solve_seconds)
        if not pyo.check_optimal_termination(results):
            run = run._replace(message=_line(results.solver.message or ""))
        if not len(results.solution) or str(ending) in ("infeasible", "unbounded", "infeasibleOrUnbounded", "error"):
            return run
        results.solver.status = pyo.SolverStatus.ok  # or Pyomo warns about a point that the table explains
        model.solutions.load_from(results)
        value = float(sum(pyo.value(part) for part in model.component_data_objects(pyo.Objective, active=True)))
        bounds = [results.problem.lower_bound, results.problem.upper_bound]
        known = all(isinstance(bound, int | float) and math.isfinite(bound) for bound in bounds)
        gap = abs(bounds[1] - bounds[0]) / max(1.0, abs(value)) if known else math.nan
        return run._replace(value=value, gap=gap, violation=_violation(model))
    except (SolverUnavailableError, LicenceLimitError) as error:
        return SolverRun(name, "unavailable", message=str(error))
    except Exception as error:  # any solver may raise anything
        return SolverRun(name, "error", message=_line(f"{type(error).__name__}: {error}"))


def _with_backend(options: Options, model: Any, timelimit: float | None) -> tuple[Any, float, float]:
    solver, trivial = DroSolver(vars(options)), pyo.ConcreteModel()
    trivial.x = pyo.Var(bounds=(0, 1))
    trivial.objective = pyo.Objective(expr=trivial.x)
    solver.solve(trivial, load_solutions=False)  # keeps imports and the licence check out of the times
    results = solver.solve(model, timelimit=timelimit, load_solutions=False)
    return results, results.dro.build_seconds, results.solver.wallclock_time - results.dro.build_seconds


def _with_solver(solver: Any, model: Any, timelimit: float | None) -> tuple[Any, float, float]:
    solver = pyo.SolverFactory(solver) if isinstance(solver, str) else solver
    if not solver.available(exception_flag=False):
        raise SolverUnavailableError("Pyomo cannot find this solver: install it, or check its name.")
    started = time.monotonic()
    pyo.TransformationFactory("dro.expand").apply_to(model)
    built = time.monotonic()
    results = solver.solve(model, load_solutions=False, **({} if timelimit is None else {"timelimit": timelimit}))
    return results, built - started, time.monotonic() - built


def _violation(model: Any) -> float:
    """It uses only the user's own components and the blocks' definitions, and nothing that a solver was given."""
    worst = [block.tight_value() - pyo.value(block.output()) for block in blocks_in_force(model)]
    for component in model.component_objects((pyo.Constraint, pyo.Var), active=True):
        for member in () if isinstance(component, OnDemand) else component.values():
            if component.ctype is pyo.Constraint:
                worst += [-member.slack()] if member.active else []
            elif member.value is not None and not member.stale:
                worst += [member.lb - member.value] if member.has_lb() else []
                worst += [member.value - member.ub] if member.has_ub() else []
                worst += [abs(member.value - round(member.value))] if member.is_integer() else []
    return float(max([0.0, *worst]))


def _cell(value: Any, style: str | None) -> str:
    return _line(value) if style is None else "-" if math.isnan(value) else format(value, style)


def _line(text: Any) -> str:
    return " ".join(str(text).split())
