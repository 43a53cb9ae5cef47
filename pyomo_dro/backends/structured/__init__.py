"""An interior-point method that keeps losses as smooth rows and eliminates the per-row variables."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from pyomo_dro.backends.base import Backend, Outcome, Request
from pyomo_dro.backends.structured.substitution import Substitution
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import Constraint, LossRows, Program, SumOfExponentials
from pyomo_dro.program.conic import rewrite

if TYPE_CHECKING:
    from pyomo_dro.backends.structured.method import Method


class StructuredBackend(Backend):
    name = "structured"

    def __init__(self, choosy: bool = False) -> None:
        """A `choosy` back end also refuses the programs that a sparse solver would do faster."""
        self.choosy = choosy
        self.last: tuple[Program, Method] | None = None
        """A round that only asks for more accuracy needs no new layout."""

    def solve(self, program: Program, request: Request) -> Outcome:
        if self.last is None or not program.is_copy_of(self.last[0]):
            self.last = None  # so that two layouts never take memory at once
            self.last = program.copy(), load()(Substitution(rewrite(program, _is_not_smooth)), self.choosy)
        outcome = self.last[1].minimise(request)
        if outcome.values is not None:
            outcome.values = outcome.values[: program.size]
        return outcome


@cache
def load() -> type[Method]:
    """The method itself. Its first import loads Numba, and after an installation also compiles."""
    with ThreadPoolExecutor(1) as aside:  # Ctrl-C within this import would leave Numba broken for good
        if aside.submit(import_module, "numba").result().config.DISABLE_JIT:
            raise UnsupportedModelError("The structured back end needs the compiler that NUMBA_DISABLE_JIT turns off.")
    from pyomo_dro.backends.structured.method import Method

    return Method


def _is_not_smooth(family: Constraint) -> bool:
    return isinstance(family, SumOfExponentials) or (isinstance(family, LossRows) and family.loss.pieces is not None)
