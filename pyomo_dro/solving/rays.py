"""What an unbounded master means.

Its ray proves nothing until the master is known to be feasible, and no missing row or cut closes the ray off.
"""

from __future__ import annotations

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends import Backend, Outcome, Request, Status
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.backends.structured import StructuredBackend
from pyomo_dro.program import Affine, Program
from pyomo_dro.solving.master import Master

REACHES = (1e3, 1e6, 1e9, 1e12)
"""The half-widths of the boxes in which missing rows are sought."""


class Rays:
    def __init__(self, master: Master) -> None:
        self.master, self.step = master, 0
        self.promised, self.reached = -np.inf, np.inf
        """The master's value in this box, and the true objective in the one before."""

    def follow(self, backend: Backend, program: Program, exact: Program, request: Request) -> tuple[Outcome, bool]:
        """A point to cut at, and whether the `exact` master, of which `program` is a relaxation, is unbounded."""
        outer = self.master.outer
        if isinstance(backend, StructuredBackend):  # with no objective, its iterates run off to infinity
            backend = ClarabelBackend()
        if outer is not None and outer.backend is backend and outer.tangents:
            # No finite set of cuts proves a curved master unbounded. A conic solver does, or shows where to look.
            conic = ClarabelBackend().solve(exact, Request(1e-3, request.deadline))
            if conic.status == Status.INFEASIBLE:
                return Outcome(conic.status), False
            if conic.status != Status.UNBOUNDED:
                self.step += 1
                sizes = np.ones(exact.size) if conic.values is None else 1 + np.abs(conic.values)
                return self._in_box(backend, program, 4 * self.step * sizes[: self.master.core.size], request), False
            if not exact.integer.any():
                flat = ClarabelBackend().solve(without_objective(exact), request)
                if flat.values is None or not self.master.lazy:
                    return Outcome(flat.status), flat.values is not None
        inside = backend.solve(without_objective(program), request)
        if inside.values is None:
            return Outcome(inside.status, iterations=inside.iterations), False
        if self.master.lazy:
            reach = REACHES[min(self.step, len(REACHES) - 1)] + 2 * np.abs(inside.values[: self.master.core.size])
            far = self._in_box(backend, program, reach, request)
            self.promised = -np.inf if far.values is None else program.value(far.values)
            if far.values is not None or self.step < 2:  # a solver may fail in the widest boxes
                return far, far.values is not None
        return Outcome(inside.status, inside.values, iterations=inside.iterations), True

    def is_confirmed_by(self, upper_bound: float) -> bool:
        """Whether the true objective fell at least half as far as the master's, so that this box needs no more rows."""
        return self.reached < np.inf and self.reached - upper_bound > (self.reached - self.promised) / 2 > 0

    def look_further(self, upper_bound: float) -> bool:
        """Widen the box, if a missing row could lie beyond it."""
        self.step, self.reached = self.step + 1, upper_bound
        return self.master.lazy and self.step < len(REACHES)

    @staticmethod
    def _in_box(backend: Backend, program: Program, reach: Vector, request: Request) -> Outcome:
        boxed, reach = program.copy(), np.concatenate([np.ceil(reach), np.full(program.size - len(reach), np.inf)])
        boxed.lower, boxed.upper = np.maximum(program.lower, -reach), np.minimum(program.upper, reach)
        found = backend.solve(boxed, request)
        status = Status.STALLED if found.status in (Status.INFEASIBLE, Status.UNBOUNDED) else found.status
        return Outcome(status, found.values, iterations=found.iterations)


def without_objective(program: Program) -> Program:
    flat = program.copy()
    flat.objective, flat.squares = Affine(1), Affine(0)
    return flat


def has_run_off(outcome: Outcome) -> bool:
    """Whether a back end found the master unbounded, or stalled so far out that it probably is."""
    far = outcome.values is not None and np.abs(outcome.values).max(initial=0.0) > REACHES[2]
    return outcome.status == Status.UNBOUNDED or (outcome.status == Status.STALLED and bool(far))


def second_opinion(outcome: Outcome, program: Program, request: Request) -> Outcome:
    """Let Clarabel decide whether a master is unbounded, where a back end has no certificate of that."""
    verdict = ClarabelBackend().solve(program, Request(1e-3, request.deadline))
    if verdict.status in (Status.UNBOUNDED, Status.INFEASIBLE):
        return verdict
    return Outcome(Status.STALLED, outcome.values, iterations=outcome.iterations)
