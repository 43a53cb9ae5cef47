"""Clarabel: the general conic route, which takes any continuous program."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Vector
from pyomo_dro.backends.base import Backend, Outcome, Request, Status, dual_bound
from pyomo_dro.program import Constraint, Equal, Exponential, NonNegative, Power, Program, SecondOrder, Semidefinite
from pyomo_dro.program.conic import ConicForm, only_cones

STATUSES = {
    "Solved": Status.OPTIMAL,
    "PrimalInfeasible": Status.INFEASIBLE,
    "DualInfeasible": Status.UNBOUNDED,
    "MaxTime": Status.TIME_LIMIT,
}
# Clarabel can stall on exponential cones; shorter steps usually get it through.
STEP_FRACTIONS = (0.99, 0.8, 0.5)


class ClarabelBackend(Backend):
    name = "clarabel"
    lacks = ()

    def solve(self, program: Program, request: Request) -> Outcome:
        conic = only_cones(program)
        form = ConicForm.of(conic.constraints + conic.bound_rows(), conic.size)
        squares = conic.squares.to_sparse(conic.size)
        linear = conic.objective.to_sparse(conic.size).toarray()[0] + 2 * conic.squares.constants() @ squares
        quadratic = 2 * (squares.T @ squares)
        offset = conic.value(np.zeros(conic.size))
        best = Outcome(Status.STALLED)
        for step_fraction in STEP_FRACTIONS:
            found, values, duals = _run(form, quadratic, linear, request, step_fraction)
            status = STATUSES.get(str(found.status), Status.STALLED)
            if status in (Status.INFEASIBLE, Status.UNBOUNDED):
                return Outcome(status, iterations=found.iterations)
            residual = quadratic @ values + linear - form.matrix.T @ duals
            value = float(values @ (quadratic @ values) / 2 + linear @ values + offset)
            lagrangian = value - float(duals @ (form.matrix @ values + form.constant))
            bound = dual_bound(lagrangian, float(np.abs(residual) @ (np.abs(values) + 0.1 * conic.reach(values))))
            if (
                np.isfinite(values).all()
                and (found.iterations or status == Status.OPTIMAL)
                and bound >= best.lower_bound
            ):
                best = Outcome(status, values[: program.size], bound, form.split(duals), found.iterations)
            if status == Status.TIME_LIMIT or request.seconds_left == 0:
                best.status = Status.TIME_LIMIT
                break
            if abs(value - bound) <= 10 * request.gap * max(1.0, abs(value)):
                break
        return best


def _run(
    form: ConicForm, quadratic: sp.csr_array, linear: Vector, request: Request, step_fraction: float
) -> tuple[Any, Vector, Vector]:
    import clarabel

    # Clarabel's own scaling stops at a factor of 1e4, which raw columns exceed.
    largest = abs(sp.vstack([form.matrix, sp.csr_array(np.sqrt(quadratic.diagonal())[None, :])])).max(axis=0).toarray()
    units = 1 / np.where(largest > 0, largest, 1.0).ravel()
    scaling = sp.diags_array(units)
    size = float(np.abs(linear).max(initial=0.0)) or 1.0
    settings = clarabel.DefaultSettings()
    settings.verbose = request.verbose
    settings.time_limit = request.seconds_left
    settings.max_step_fraction = step_fraction
    settings.tol_gap_rel = settings.tol_feas = min(1e-9, request.gap / 50)
    settings.tol_gap_abs = settings.tol_gap_rel / max(size, 1.0)
    found = clarabel.DefaultSolver(
        sp.triu(scaling @ quadratic @ scaling / size, format="csc"),
        linear * units / size,
        sp.csc_array(-form.matrix @ scaling),
        form.constant,
        [cone for family in form.families for cone in _cones(family)],
        settings,
    ).solve()
    return found, np.array(found.x) * units, np.array(found.z) * size


def _cones(family: Constraint) -> list[Any]:
    import clarabel

    match family:
        case Equal():
            return [clarabel.ZeroConeT(family.size)]
        case NonNegative():
            return [clarabel.NonnegativeConeT(family.size)]
        case SecondOrder():
            return [clarabel.SecondOrderConeT(family.dimension + 1)] * family.size
        case Exponential():
            return [clarabel.ExponentialConeT()] * family.size
        case Power():
            return [clarabel.PowerConeT(family.exponent)] * family.size
        case Semidefinite():
            return [clarabel.PSDTriangleConeT(family.order)] * family.size
    raise TypeError(f"{type(family).__name__} is not a cone.")
