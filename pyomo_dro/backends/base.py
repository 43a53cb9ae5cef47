"""What every back end is given, and what it returns."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from importlib import import_module
from typing import Any

from pyomo_dro.arrays import Vector
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.program import Constraint, Program, Semidefinite
from pyomo_dro.program.generator import NEAR_CHANGE


class SolverUnavailableError(RuntimeError):
    """A solver's package or licence is missing."""


class LicenceLimitError(UnsupportedModelError):
    """The model is larger than the solver's licence allows."""


class Status(StrEnum):
    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    NO_MINIMISER = "no minimiser"
    TIME_LIMIT = "time limit"
    ROUND_LIMIT = "round limit"
    STALLED = "stalled"


@dataclass
class Restart:
    """Iterates that a back end leaves, each with its error, so that the next, similar solve can start from one."""

    gains_rows: bool = False
    """Whether the solves are the rounds of one loop, rather than of a model whose numbers change."""
    change: float = 1e-3
    """About how far the next optimum lies from the last. An iterate that is nearer is too close to the boundary."""
    reach: float = NEAR_CHANGE
    """The largest change for which an iterate is worth trying."""
    points: list[tuple[float, Any]] = field(default_factory=list)

    @property
    def finest(self) -> float:
        """Below this error one iterate is enough."""
        return 0.0 if self.gains_rows else 1e-2

    def wants(self, error: float) -> bool:
        if not self.points:
            return error < (NEAR_CHANGE if self.gains_rows else self.finest)
        return self.finest < self.points[-1][0] > 3 * error

    def give_up(self) -> None:
        """Forget the iterates of a start that failed."""
        self.points.clear()
        if self.gains_rows:  # the next round would fail in the same way
            self.reach = self.change / 5

    def take(self) -> Any:
        """The iterate to start from, or None. It and the later ones are forgotten."""
        if self.change > self.reach:
            self.points.clear()
        while len(self.points) > 1 and self.points[-1][0] < self.change:
            self.points.pop()
        return self.points.pop()[1] if self.points else None


@dataclass(frozen=True)
class Request:
    """How far to solve: to `gap` relative to ``max(1, |value|)``, and until `deadline` on the monotonic clock."""

    gap: float
    deadline: float = math.inf
    verbose: bool = False
    incumbent: Vector | None = None
    """The best point so far. Only its integer variables are of use."""
    needs_duals: bool = True
    restart: Restart | None = None

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)


@dataclass
class Outcome:
    """A back end's answer. The loop checks `values` itself, but has to trust `lower_bound`.

    `duals` holds, for linear and second-order families, the multipliers ``z`` of the Lagrangian
    ``objective - z . parts``, in the order of the parts.
    """

    status: Status
    values: Vector | None = None
    lower_bound: float = -math.inf
    duals: Mapping[Constraint, Vector] = field(default_factory=dict)
    iterations: int = 0


class Backend(ABC):
    """One object serves one solve, so it may keep what helps with the next round."""

    name: str
    lacks: tuple[type[Constraint], ...] = (Semidefinite,)
    """The families that it is never given: the loop states them by cuts, or refuses."""
    takes_squares = True
    takes_integers = False

    @abstractmethod
    def solve(self, program: Program, request: Request) -> Outcome:
        """Solve all of `program`, or raise `UnsupportedModelError`."""


def optional_package(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise SolverUnavailableError(f"The package {name} is missing: run `pip install {name}`.") from None


LARGEST_ERROR = 1e-4
"""The relative `error` beyond which `dual_bound` gives none."""


def dual_bound(lagrangian: float, error: float) -> float:
    """A lower bound from multipliers that are dual feasible only up to a residual ``r``.

    The Lagrangian at the iterate ``x`` is off by ``r . (x* - x)``. `error` is ``|r|`` times how far each variable
    may yet move. That is an estimate: ten times as much is taken off, and far from convergence there is no bound.
    """
    return lagrangian - 10 * error if error <= LARGEST_ERROR * max(1.0, abs(lagrangian)) else -math.inf
