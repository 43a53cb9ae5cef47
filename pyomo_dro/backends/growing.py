"""What HiGHS and Gurobi share: a model that is kept between rounds, so that the simplex method starts warm."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.backends.base import Backend, Outcome, Request, Status
from pyomo_dro.program import Affine, Constraint, Program
from pyomo_dro.program.conic import ConicForm

TOLERANCE = 1e-9
"""For rows, reduced costs and integrality: the finest that both solvers accept."""


class Columns(NamedTuple):
    """The variables and the linear objective, which may change freely between rounds."""

    cost: Vector
    offset: float
    lower: Vector
    upper: Vector
    integer: NDArray[np.bool_]
    hint: tuple[Indices, Vector] | None


class Answer(NamedTuple):
    status: Status
    values: Vector | None = None
    lower_bound: float = -math.inf
    duals: Vector | None = None
    iterations: int = 0


class GrowingBackend(Backend):
    """A program whose families begin with those already loaded only adds the rest."""

    takes_integers = True

    def __init__(self) -> None:
        self.forms: list[ConicForm] = []
        self.units: Vector = np.empty(0)

    @abstractmethod
    def clear(self, verbose: bool) -> None:
        """Start an empty model."""

    @abstractmethod
    def add(self, form: ConicForm) -> None:
        """Add the rows, and any variables that the model does not have yet."""

    @abstractmethod
    def run(self, columns: Columns, squares: Affine, request: Request) -> Answer:
        """Optimise. The dual values are those of all rows, in the order in which they were added."""

    def solve(self, program: Program, request: Request) -> Outcome:
        self._load(program, request.verbose)
        units, whole = self.units, np.flatnonzero(program.integer)
        cost = program.objective.to_sparse(program.size).toarray()[0] * units
        largest = float(np.abs(cost).max(initial=0.0)) or 1.0
        scale = 1.0 if program.squares.size else largest / min(max(largest, 1.0), 1e6)
        hint = None if request.incumbent is None or not len(whole) else (whole, request.incumbent[whole])
        offset = float(program.objective.constants()[0])
        lower, upper = program.lower / units, program.upper / units
        squares = Affine(0)
        if program.squares.size:
            scaled = Program().variables(program.size) * units
            squares = scaled.premultiplied(program.squares.to_sparse(program.size)) + program.squares.constant
        found = self.run(Columns(cost / scale, offset / scale, lower, upper, program.integer, hint), squares, request)
        duals: dict[Constraint, Vector] = {}
        if found.duals is not None:
            ends = np.cumsum([len(form.constant) for form in self.forms])
            for form, part in zip(self.forms, np.split(scale * found.duals, ends[:-1]), strict=True):
                duals.update(form.split(part))
        values = None if found.values is None else found.values * units
        return Outcome(found.status, values, scale * found.lower_bound, duals, found.iterations)

    def _load(self, program: Program, verbose: bool) -> None:
        loaded = [family for form in self.forms for family in form.families]
        if not self.forms or program.constraints[: len(loaded)] != loaded or program.size < len(self.units):
            self.forms, self.units, loaded = [], np.empty(0), []
            self.clear(verbose)
        form = ConicForm.of(program.constraints[len(loaded) :], program.size)
        # A variable with only tiny coefficients would pass for optimal anywhere.
        largest = np.zeros(program.size)
        np.maximum.at(largest, form.matrix.indices, np.abs(form.matrix.data))
        exponents = np.where(program.integer, 0, np.minimum(np.frexp(largest)[1], 0))
        self.units = np.concatenate([self.units, 2.0 ** -exponents[len(self.units) :]])
        form.matrix.data *= self.units[form.matrix.indices]
        self.add(form)
        self.forms.append(form)
