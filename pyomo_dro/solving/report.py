"""What a solve returns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pyomo_dro.arrays import Vector
from pyomo_dro.backends import Status
from pyomo_dro.program import Constraint


class Round(NamedTuple):
    """The state after one round of the loop. The bounds are the best so far."""

    round: int
    rows: int
    lower_bound: float
    upper_bound: float
    iterations: int
    seconds: float
    backend: str

    @staticmethod
    def heading() -> str:
        return f"{'round':>6} {'rows':>10} {'lower bound':>16} {'upper bound':>16} {'seconds':>9}  back end"

    def line(self) -> str:
        bounds = f"{self.lower_bound:>16.9g} {self.upper_bound:>16.9g}"
        return f"{self.round:>6} {self.rows:>10} {bounds} {self.seconds:>9.3f}  {self.backend}"


@dataclass
class Report:
    """``results.dro``: the back end that gave the answer, and the history of the loop."""

    backend: str = ""
    history: list[Round] = field(default_factory=list)
    build_seconds: float = 0.0
    """The time taken to read the model into arrays."""

    @property
    def rounds(self) -> int:
        return len(self.history)


@dataclass
class Solution:
    """`values` is the best point that satisfies every constraint, and `upper_bound` its true objective."""

    status: Status = Status.STALLED
    values: Vector | None = None
    lower_bound: float = -math.inf
    upper_bound: float = math.inf
    duals: Mapping[Constraint, Vector] = field(default_factory=dict)
    prices: list[float] = field(default_factory=list)
    """The objective's derivative by each risk."""
    worst_cases: list[float] = field(default_factory=list)
    """Each risk's bound at `values`."""
    report: Report = field(default_factory=Report)
    culprit: str = ""

    @property
    def gap(self) -> float:
        if self.values is None:
            return math.inf
        return abs(self.upper_bound - self.lower_bound) / max(1.0, abs(self.upper_bound))
