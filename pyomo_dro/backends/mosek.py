"""MOSEK, through its Task interface, with every cone as an affine conic constraint."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.backends.base import (
    Backend,
    LicenceLimitError,
    Outcome,
    Request,
    SolverUnavailableError,
    Status,
    optional_package,
)
from pyomo_dro.program import (
    Affine,
    Constraint,
    Equal,
    Exponential,
    NonNegative,
    Power,
    Program,
    SecondOrder,
    Semidefinite,
)
from pyomo_dro.program.conic import ConicForm, only_cones, squares_at_most


class MosekBackend(Backend):
    name = "mosek"
    lacks = ()
    takes_integers = True

    def solve(self, program: Program, request: Request) -> Outcome:
        mosek, model = optional_package("mosek"), MosekModel(program)
        with model.task as task:
            if request.verbose:
                task.set_Stream(mosek.streamtype.log, lambda text: print(text, end=""))
            for name in ("co_tol_rel_gap", "co_tol_pfeas", "co_tol_dfeas", "tol_rel_gap", "tol_pfeas", "tol_dfeas"):
                task.putdouparam(getattr(mosek.dparam, f"intpnt_{name}"), min(1e-8, request.gap / 10))
            # By default, a stalled solve that is within 1000 times the tolerances is also called optimal.
            task.putdouparam(mosek.dparam.intpnt_co_tol_near_rel, 10.0)
            task.putdouparam(mosek.dparam.mio_tol_rel_gap, request.gap)
            task.putdouparam(mosek.dparam.mio_tol_abs_gap, request.gap)
            task.putdouparam(mosek.dparam.mio_tol_abs_relax_int, 1e-9)
            task.putintparam(mosek.iparam.intpnt_basis, mosek.basindtype.never)
            if request.deadline < math.inf:
                task.putdouparam(mosek.dparam.optimizer_max_time, request.seconds_left)
            try:
                ending = task.optimize()
            except mosek.Error as error:
                raise _explained(error) from error
            return model.outcome(ending)


class MosekModel:
    """A program as a Task. The Task's first variables are the program's."""

    def __init__(self, program: Program) -> None:
        self.mosek, self.size = optional_package("mosek"), program.size
        self.conic = conic = only_cones(program)
        if conic.squares.size:
            total = conic.variables()
            conic.add(squares_at_most(conic.squares, total))
            conic.objective, conic.squares = conic.objective + total, Affine(0)
        linear: list[Constraint] = [family for family in conic.constraints if isinstance(family, Equal | NonNegative)]
        self.rows = ConicForm.of(linear, conic.size)
        self.cones = ConicForm.of([family for family in conic.constraints if family not in linear], conic.size)
        self.task = self.mosek.Task()
        self._add_variables()
        self._add_rows()
        self.order = self._add_cones()

    def outcome(self, ending: Any) -> Outcome:
        """Read the solution, given the termination code."""
        mosek, task, mixed = self.mosek, self.task, self.conic.integer.any()
        which = mosek.soltype.itg if mixed else mosek.soltype.itr
        timed_out = ending == mosek.rescode.trm_max_time
        outcome = Outcome(Status.TIME_LIMIT if timed_out else Status.STALLED)
        outcome.iterations = task.getintinf(mosek.iinfitem.mio_num_relax if mixed else mosek.iinfitem.intpnt_iter)
        if not task.solutiondef(which):
            return outcome
        problem, solution = task.getprosta(which), task.getsolsta(which)
        if problem in (mosek.prosta.prim_infeas, mosek.prosta.prim_and_dual_infeas):
            return Outcome(Status.INFEASIBLE, iterations=outcome.iterations)
        if problem in (mosek.prosta.dual_infeas, mosek.prosta.prim_infeas_or_unbounded):
            return Outcome(Status.UNBOUNDED, iterations=outcome.iterations)  # the loop checks that it is feasible
        if solution in (mosek.solsta.optimal, mosek.solsta.integer_optimal):
            outcome.status = Status.OPTIMAL
        if outcome.status == Status.OPTIMAL or solution == mosek.solsta.prim_feas or not mixed:
            outcome.values = np.array(task.getxx(which))[: self.size]
        if mixed and task.getintinf(mosek.iinfitem.mio_obj_bound_defined):
            outcome.lower_bound = task.getdouinf(mosek.dinfitem.mio_obj_bound)
        if not mixed and outcome.status == Status.OPTIMAL:
            outcome.lower_bound = task.getdualobj(which)
            duals = np.array(task.getaccdotys(which))[np.argsort(self.order)]
            outcome.duals = self.rows.split(np.array(task.gety(which))) | self.cones.split(duals)
        return outcome

    def write(self, path: str, names: list[str], maximise: bool) -> None:
        """Write CBF or PTF. With `maximise`, the file maximises the negated objective."""
        with self.task as task:
            for column, name in enumerate(names):
                task.putvarname(column, name)
            if maximise:
                task.putobjsense(self.mosek.objsense.maximize)
                task.putcslice(0, len(names), -np.array(task.getc()))
                task.putcfix(-task.getcfix())
            task.writedata(path)

    def _add_variables(self) -> None:
        task, conic = self.task, self.conic
        task.appendvars(conic.size)
        task.putvarboundslice(0, conic.size, self._keys(conic.lower, conic.upper), conic.lower, conic.upper)
        whole = np.flatnonzero(conic.integer).tolist()
        task.putvartypelist(whole, [self.mosek.variabletype.type_int] * len(whole))
        task.putcslice(0, conic.size, conic.objective.to_sparse(conic.size).toarray()[0])
        task.putcfix(float(conic.objective.constants()[0]))

    def _add_rows(self) -> None:
        lower, upper, entries = -self.rows.constant, self.rows.upper_limits(), self.rows.matrix.tocoo()
        self.task.appendcons(len(lower))
        self.task.putconboundslice(0, len(lower), self._keys(lower, upper), lower, upper)
        self.task.putaijlist(entries.row.astype(np.int32), entries.col.astype(np.int32), entries.data)

    def _add_cones(self) -> Indices:
        """Return, for each entry of MOSEK's cones, its row in `cones`."""
        task, domains, orders = self.task, [], [np.empty(0, np.intp)]
        for family, rows in zip(self.cones.families, self.cones.rows, strict=True):
            domain, entries = self._domain(family)
            domains += [domain] * family.size
            orders.append(np.arange(rows.start, rows.stop).reshape(family.size, -1)[:, entries].ravel())
        order = np.concatenate(orders)
        if domains:
            matrix = self.cones.matrix[order].tocoo()
            task.appendafes(len(order))
            task.putafefentrylist(matrix.row.astype(np.int64), matrix.col.astype(np.int32), matrix.data)
            task.putafegslice(0, len(order), self.cones.constant[order])
            task.appendaccsseq(domains, len(order), 0, None)
        return order

    def _domain(self, family: Constraint) -> tuple[int, Indices]:
        """A family's cone, and the order in which MOSEK lists its entries."""
        match family:
            case SecondOrder():
                return self.task.appendquadraticconedomain(family.dimension + 1), np.arange(family.dimension + 1)
            case Exponential():
                return self.task.appendprimalexpconedomain(), np.arange(3)[::-1]
            case Power():
                return self.task.appendprimalpowerconedomain(3, [family.exponent, 1 - family.exponent]), np.arange(3)
            case Semidefinite():  # the lower triangle column by column
                by_column = np.lexsort(np.tril_indices(family.order))
                return self.task.appendsvecpsdconedomain(len(by_column)), by_column
        raise TypeError(f"{type(family).__name__} is not a cone.")

    def _keys(self, lower: Vector, upper: Vector) -> list[Any]:
        key = self.mosek.boundkey
        keys = (key.fr, key.lo, key.up, key.ra, key.fx)
        return [keys[k] for k in (lower > -np.inf) + 2 * (upper < np.inf) + (lower == upper)]


def _explained(error: Any) -> Exception:
    code = error.errno.__name__
    if code in ("err_size_license", "err_size_license_con", "err_size_license_var", "err_size_license_intvar"):
        return LicenceLimitError(
            "The model is too large for this MOSEK licence: install a full one, or use options={'backend': 'auto'}."
        )
    if "license" in code or code in ("err_flexlm", "err_prob_license"):
        return SolverUnavailableError(
            "MOSEK has no valid licence: put one in ~/mosek/mosek.lic or set MOSEKLM_LICENSE_FILE, or use "
            "options={'backend': 'auto'}."
        )
    return RuntimeError(f"MOSEK failed: {error}")
