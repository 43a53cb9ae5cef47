"""The base of every ambiguity set, built in or a user's own."""

from __future__ import annotations

from typing import Any

import pyomo.environ as pyo

from pyomo_dro.blocks.base import GeneratorBlockData
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.maths import numbers
from pyomo_dro.maths.metric import Metric
from pyomo_dro.maths.sample import Sample


class AmbiguityBlockData(GeneratorBlockData):
    """A set of distributions. Subclasses name their arguments in `build`, and state the set in `generator`."""

    is_exact_output = True

    def build(self, *_: Any, **arguments: Any) -> None:
        self.worst_case = pyo.Var()
        self.add_rows()

    def output(self) -> Any:
        return self.worst_case

    def evaluate(self) -> float:
        """The exact worst-case expected loss at the variables' current values."""
        return self.tight_value()

    def worst_case_distribution(self, tolerance: float = 1e-6) -> Sample:
        """A distribution in the set whose expected loss is within `tolerance` of `evaluate()`.

        The supremum is often not attained: it is approached by ever less mass that travels ever further.
        """
        with self.named_errors():
            generator, values = self.at_current_values()
            distribution: Sample = generator.distribution(values, numbers.positive(tolerance, "tolerance"))
            return distribution

    def set_center(self, center: Sample) -> None:
        """Swap the data. Columns of the same names keep their old order, and a misfit leaves the block as it was."""
        self.replace_arguments(center=require(center, Sample, "center").ordered_like(self.arguments["center"]))

    def replace_arguments(self, **changed: Any) -> None:
        before = self.arguments
        self.arguments = {**before, **changed}
        try:
            with self.named_errors():
                self.generator(Inputs())
        except BaseException:
            self.arguments = before
            raise
        if self.is_in_force():
            self.collapse()


def require(value: Any, kind: type, name: str) -> Any:
    if not isinstance(value, kind):
        hint = {Sample: " Wrap the data: Sample(X, y).", Metric: " Write Metric(norm=...)."}.get(kind, "")
        raise TypeError(f"{name} must be a {kind.__name__.removesuffix('Data')}, not {type(value).__name__}.{hint}")
    return value
