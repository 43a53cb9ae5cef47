"""The options of one solve."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from pyomo_dro.backends import BACKENDS, Backend
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.backends.gurobi import gurobi_backends
from pyomo_dro.backends.highs import HighsBackend
from pyomo_dro.backends.structured import StructuredBackend
from pyomo_dro.maths import numbers
from pyomo_dro.program import Program


@dataclass(frozen=True)
class Options:
    backend: str = "auto"
    gap: float = 1e-6
    """The largest distance between the bounds that counts as optimal, relative to ``max(1, |value|)``."""
    max_rounds: int = 200

    def __post_init__(self) -> None:
        if self.backend not in ["auto", *BACKENDS]:
            raise ValueError(f"The option backend is one of {['auto', *BACKENDS]}, not {self.backend!r}.")
        if numbers.positive(self.gap, "The option gap") >= 1:
            raise ValueError(f"The option gap must be below 1, but is {self.gap}.")
        if not isinstance(self.max_rounds, Integral) or self.max_rounds < 1:
            raise ValueError(f"The option max_rounds must be a whole number of at least 1, not {self.max_rounds!r}.")

    @staticmethod
    def of(given: Mapping[str, Any]) -> Options:
        known = [field.name for field in fields(Options)]
        for name in given:
            if name not in known:
                raise ValueError(f"Unknown option {name!r}. The options are {known}.")
        return Options(**given)

    def backends(self, master: Program) -> list[Backend]:
        """The back ends to try in turn."""
        if self.backend == "auto":
            return [HighsBackend()] if master.integer.any() else [StructuredBackend(choosy=True), ClarabelBackend()]
        if self.backend == "gurobi":
            return gurobi_backends(master)
        return [BACKENDS[self.backend]()]
