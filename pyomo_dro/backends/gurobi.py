"""Gurobi, through its matrix interface: linear rows, second-order cones and a quadratic objective."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pyomo_dro.backends.base import (
    Backend,
    LicenceLimitError,
    Request,
    SolverUnavailableError,
    Status,
    optional_package,
)
from pyomo_dro.backends.growing import TOLERANCE, Answer, Columns, GrowingBackend
from pyomo_dro.backends.highs import HighsBackend
from pyomo_dro.program import Affine, Equal, LossRows, Program, SecondOrder
from pyomo_dro.program.conic import ConicForm, rewrite

STATUSES = {
    2: Status.OPTIMAL,
    3: Status.INFEASIBLE,
    4: Status.UNBOUNDED,  # or infeasible: the loop looks for a feasible point before it believes this
    5: Status.UNBOUNDED,
    9: Status.TIME_LIMIT,
}
SETTINGS = {"FeasibilityTol": TOLERANCE, "OptimalityTol": TOLERANCE, "IntFeasTol": TOLERANCE}
NO_LICENCE, SIZE_LIMIT = 10009, 10010


class GurobiBackend(GrowingBackend):
    name = "gurobi"
    lacks = tuple(family for family in HighsBackend.lacks if family is not SecondOrder)

    def clear(self, verbose: bool) -> None:
        self.gurobi = optional_package("gurobipy")
        with self._licence_errors():
            self.model = self.gurobi.Model(env=self.gurobi.Env(params={"OutputFlag": int(verbose), **SETTINGS}))
        self.variables = self.model.addMVar(0)
        self.rows: list[Any] = []

    def add(self, form: ConicForm) -> None:
        model = self.model
        added = model.addMVar(form.matrix.shape[1] - self.variables.size)
        self.variables = self.gurobi.concatenate([self.variables, added])
        for family, rows in zip(form.families, form.rows, strict=True):
            matrix, limit = form.matrix[rows], -form.constant[rows]
            if isinstance(family, SecondOrder):  # Gurobi recognises a cone only in plain variables
                lower = np.tile([0.0] + [-np.inf] * family.dimension, (family.size, 1))
                entries = model.addMVar(lower.shape, lb=lower)
                self.rows.append(model.addConstr(matrix @ self.variables - entries.reshape(-1) == limit))
                model.addConstr((entries[:, 1:] * entries[:, 1:]).sum(axis=1) <= entries[:, 0] * entries[:, 0])
            else:
                sense = "=" if isinstance(family, Equal) else ">"
                self.rows.append(model.addMConstr(matrix, self.variables, sense, limit))

    def run(self, columns: Columns, squares: Affine, request: Request) -> Answer:
        model, variables = self.model, self.variables
        variables.LB, variables.UB = columns.lower, columns.upper
        model.setAttr("VType", variables.tolist(), np.where(columns.integer, "I", "C").tolist())
        root, shift = squares.to_sparse(variables.size), squares.constants()
        quadratic = root.T @ root if squares.size else None
        linear, offset = columns.cost + 2 * shift @ root, columns.offset + shift @ shift
        model.setMObjective(quadratic, linear, offset, variables, variables, variables)
        if columns.hint is not None:
            variables[columns.hint[0]].Start = columns.hint[1]
        model.Params.MIPGap = model.Params.MIPGapAbs = request.gap
        model.Params.BarConvTol = model.Params.BarQCPConvTol = min(1e-9, request.gap / 50)
        model.Params.QCPDual = int(request.needs_duals)  # they take many times as long as the solve
        model.Params.TimeLimit = request.seconds_left
        with self._licence_errors():
            model.optimize()
        status, iterations = STATUSES.get(model.Status, Status.STALLED), int(model.IterCount + model.BarIterCount)
        if status in (Status.INFEASIBLE, Status.UNBOUNDED):
            return Answer(status, iterations=iterations)
        values = np.array(variables.X) if model.SolCount else None
        bounded = status == Status.OPTIMAL or (model.IsMIP and status == Status.TIME_LIMIT)
        bound = getattr(model, "ObjBound", -math.inf) if bounded else -math.inf
        if model.IsMIP or status != Status.OPTIMAL or (model.IsQCP and not request.needs_duals):
            return Answer(status, values, bound, None, iterations)
        try:
            duals = np.concatenate([np.empty(0), *(rows.Pi for rows in self.rows)])
        except self.gurobi.GurobiError:  # the barrier was too inaccurate to give dual values, and so a bound
            return Answer(Status.STALLED, values, iterations=iterations)
        return Answer(status, values, bound, duals, iterations)

    @contextmanager
    def _licence_errors(self) -> Iterator[None]:
        try:
            yield
        except self.gurobi.GurobiError as error:
            if error.errno == SIZE_LIMIT:
                raise LicenceLimitError(
                    "The model is too large for this Gurobi licence: install a full one, or use "
                    "options={'backend': 'highs'}."
                ) from None
            if error.errno == NO_LICENCE:
                raise SolverUnavailableError(
                    "Gurobi has no valid licence: set GRB_LICENSE_FILE to one, or use options={'backend': 'highs'}."
                ) from error
            raise


class LinearGurobiBackend(GurobiBackend):
    lacks = HighsBackend.lacks
    takes_squares = False


def gurobi_backends(master: Program) -> list[Backend]:
    """Native cones first, unless other rows need rounds of cuts anyway: the barrier cannot start those warm.

    Cuts are the fall-back, since a small licence allows ten times as many variables without cones.
    """
    smooth = rewrite(master, lambda family: isinstance(family, LossRows) and family.loss.pieces is not None)
    has_cones = master.squares.size or any(isinstance(family, SecondOrder) for family in smooth.constraints)
    if has_cones and not any(isinstance(family, GurobiBackend.lacks) for family in smooth.constraints):
        return [GurobiBackend(), LinearGurobiBackend()]
    return [LinearGurobiBackend()]
