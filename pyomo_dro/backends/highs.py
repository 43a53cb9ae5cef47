"""HiGHS: linear and mixed-integer linear programs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyomo_dro.backends.base import Request, Status, optional_package
from pyomo_dro.backends.growing import TOLERANCE, Answer, Columns, GrowingBackend
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import (
    Affine,
    Exponential,
    LossRows,
    Power,
    Program,
    SecondOrder,
    Semidefinite,
    SumOfExponentials,
)
from pyomo_dro.program.conic import ConicForm

STATUSES = {
    "kOptimal": Status.OPTIMAL,
    "kInfeasible": Status.INFEASIBLE,
    "kUnbounded": Status.UNBOUNDED,
    "kUnboundedOrInfeasible": Status.UNBOUNDED,  # the loop looks for a feasible point before it believes this
    "kTimeLimit": Status.TIME_LIMIT,
}
SETTINGS = {
    "primal_feasibility_tolerance": TOLERANCE,
    "dual_feasibility_tolerance": TOLERANCE,
    "mip_feasibility_tolerance": 10 * TOLERANCE,
    "small_matrix_value": 1e-12,
}
WITH_INCUMBENT = {"mip_heuristic_run_rins": False, "mip_heuristic_run_rens": False, "mip_allow_restart": False}
"""What is left is mostly the proof, which these only delay."""


class HighsBackend(GrowingBackend):
    name = "highs"
    lacks = (LossRows, SumOfExponentials, Exponential, Power, SecondOrder, Semidefinite)
    takes_squares = False

    def clear(self, verbose: bool) -> None:
        self.highs = optional_package("highspy").Highs()
        self._set(output_flag=verbose, **SETTINGS)

    def add(self, form: ConicForm) -> None:
        _add_rows(self.highs, form)

    def run(self, columns: Columns, squares: Affine, request: Request) -> Answer:
        highs, mixed = self.highs, columns.integer.any()
        if not len(columns.cost):  # HiGHS does not look at the rows of a model without variables
            highs.addVar(0, 0)
        _set_columns(highs, columns)
        if columns.hint is not None:
            highs.setSolution(len(columns.hint[0]), *columns.hint)
            self._set(**WITH_INCUMBENT)
        self._set(mip_rel_gap=request.gap, mip_abs_gap=request.gap)
        for _ in range(2):
            # The simplex method's clock runs on from one call to the next.
            self._set(time_limit=request.seconds_left + (0.0 if mixed else highs.getRunTime()))
            highs.run()
            status = STATUSES.get(highs.getModelStatus().name, Status.STALLED)
            if status != Status.STALLED:
                break
            highs.clearSolver()  # a warm start can fail where a cold one does not
        info, solution = highs.getInfo(), highs.getSolution()
        iterations = max(info.simplex_iteration_count, 0)
        if status in (Status.INFEASIBLE, Status.UNBOUNDED):
            return Answer(status, iterations=iterations)
        found = status == Status.OPTIMAL or info.primal_solution_status == 2
        values = np.array(solution.col_value)[: len(columns.cost)] if found else None
        if mixed:
            bound = info.mip_dual_bound if status != Status.STALLED and info.valid else -math.inf
            return Answer(status, values, bound, None, iterations)
        if status != Status.OPTIMAL:
            return Answer(status, values, iterations=iterations)
        return Answer(status, values, info.objective_function_value, np.array(solution.row_dual), iterations)

    def _set(self, **options: Any) -> None:
        for name, value in options.items():
            self.highs.setOptionValue(name, value)


def write(program: Program, path: str, names: list[str], maximise: bool) -> None:
    """Write a linear program as LP or MPS. With `maximise`, the file maximises the negated objective."""
    highspy, objective = optional_package("highspy"), -program.objective if maximise else program.objective
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("small_matrix_value", SETTINGS["small_matrix_value"])
    form = ConicForm.of(program.constraints, program.size)
    _add_rows(highs, form)
    if highs.getNumNz() < form.matrix.nnz:
        raise UnsupportedModelError("HiGHS would leave out the coefficients below 1e-12: write .cbf or .ptf.")
    cost, offset = objective.to_sparse(program.size).toarray()[0], float(objective.constants()[0])
    _set_columns(highs, Columns(cost, offset, program.lower, program.upper, program.integer, None))
    highs.changeObjectiveSense(highspy.ObjSense.kMaximize if maximise else highspy.ObjSense.kMinimize)
    for column, name in enumerate(names):
        highs.passColName(column, name)
    if highs.writeModel(path).name == "kError":
        raise OSError(f"HiGHS could not write {path}.")


def _add_rows(highs: Any, form: ConicForm) -> None:
    matrix, upper = form.matrix, form.upper_limits()
    count = matrix.shape[1] - highs.getNumCol()
    highs.addVars(count, np.zeros(count), np.zeros(count))
    _check(highs.addRows(len(upper), -form.constant, upper, matrix.nnz, matrix.indptr, matrix.indices, matrix.data))


def _set_columns(highs: Any, columns: Columns) -> None:
    count = len(columns.cost)
    every = np.arange(count, dtype=np.int32)
    _check(highs.changeColsBounds(count, every, columns.lower, columns.upper))
    _check(highs.changeColsCost(count, every, columns.cost))
    highs.changeColsIntegrality(count, every, columns.integer.astype(np.uint8))
    highs.changeObjectiveOffset(columns.offset)


def _check(status: Any) -> None:
    if status.name == "kError":
        raise UnsupportedModelError("HiGHS takes no coefficient above 1e15 and no bound above 1e20: rescale the model.")
