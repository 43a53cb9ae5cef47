"""An interior-point method that keeps losses as smooth rows and eliminates the per-row variables."""

from collections.abc import Callable

import numpy as np

from pyomo_dro.backends.base import Backend, Outcome, Request, Status
from pyomo_dro.backends.structured.iterate import Iterate
from pyomo_dro.backends.structured.layout import Layout, NotDiagonalError
from pyomo_dro.backends.structured.method import converge
from pyomo_dro.program import Constraint, LossRows, Program, SumOfExponentials
from pyomo_dro.program.conic import rewrite

WARM_ITERATIONS = 20


class StructuredBackend(Backend):
    name = "structured"

    def __init__(self, choosy: bool = False) -> None:
        """A `choosy` back end also refuses the programs that a sparse solver would do faster."""
        self.choosy = choosy

    def solve(self, program: Program, request: Request) -> Outcome:
        smooth = rewrite(program, _is_not_smooth)
        kept: set[int] = set()
        while True:
            try:
                with np.errstate(all="ignore"):  # the method itself notices a step that is not finite
                    outcome = _warm_or_cold(lambda: Iterate(Layout(smooth, kept, self.choosy)), request)
                break
            except NotDiagonalError as error:  # raised by the first factorisation, if at all
                kept.add(error.group)
        if outcome.values is not None:
            outcome.values = outcome.values[: program.size]
        return outcome


def _warm_or_cold(start: Callable[[], Iterate], request: Request) -> Outcome:
    point, restart = start(), request.restart
    if restart is not None and restart.point is not None and point.resume(restart.point):
        outcome = converge(point, request, WARM_ITERATIONS)
        if outcome.status in (Status.OPTIMAL, Status.TIME_LIMIT):
            return outcome
        point = start()
    return converge(point, request)


def _is_not_smooth(family: Constraint) -> bool:
    return isinstance(family, SumOfExponentials) or (isinstance(family, LossRows) and family.loss.pieces is not None)
