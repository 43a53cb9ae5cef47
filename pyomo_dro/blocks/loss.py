"""The base of the loss blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from pyomo_dro.blocks.columns import Columns, entries, read_levels
from pyomo_dro.blocks.declaration import DeclaredBlockData
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.linear_model import LinearModel, WeightedNorm
from pyomo_dro.maths import numbers
from pyomo_dro.maths.metric import Costs, Metric, by_column
from pyomo_dro.maths.norms import dual_order
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, RowGenerator


class LossBlockData(DeclaredBlockData):
    """What is paid. A set block calls the method for its own kind, and gets the pair's formulation."""

    kind: ClassVar[str]

    def on_ball(self, inputs: Inputs, center: Sample, radius: float, metric: Metric, support: Any) -> RowGenerator:
        raise self.refusal("one ball")

    def on_intersection(
        self,
        inputs: Inputs,
        centers: Sequence[Sample],
        radii: Sequence[float],
        metric: Metric,
        support: Any,
        approximation: str,
    ) -> RowGenerator:
        raise self.refusal("two balls")

    def refusal(self, what: str) -> UnsupportedModelError:
        return UnsupportedModelError(f"{self.name!r} is a {self.kind} loss, which does not work with {what}.")


class LinearLossBlockData(LossBlockData):
    """A loss on the score of a linear model under attack."""

    vectors = ("coef", "level_coef", "attack_scale")

    def check_model_arguments(self) -> None:
        """Those checks that need no data."""
        entries(self.arguments["coef"], "coef")
        self._intercept()
        self._attack()

    def linear_model(self, inputs: Inputs, center: Sample, metric: Metric) -> tuple[LinearModel, Costs]:
        """The model and the transport costs, both in the order of the centre's columns."""
        columns, scale = Columns(self.arguments["coef"], center, inputs=inputs), self.arguments["attack_scale"]
        scale = columns.in_data_order(1.0 if scale is None else scale, "attack_scale")
        radius, order = self._attack()
        coef, given = inputs.vector(columns.coef, "coef"), self._intercept()
        intercept = inputs.vector(given, "intercept", beside=[coef]) if given else Affine(1)
        model = LinearModel(
            coef,
            intercept,
            radius,
            WeightedNorm(by_column(scale, center.columns, "attack_scale", numbers.nonnegative), dual_order(order)),
            read_levels(inputs, self.arguments.get("level_coef"), center, [coef, intercept]),
        )
        if (cost := columns.in_data_order(metric.feature_cost, "feature_cost")) is not metric.feature_cost:
            metric = replace(metric, feature_cost=cost)
        return model, metric.resolved(center.columns, center.category_columns)

    def _intercept(self) -> list[Any]:
        given = self.arguments["intercept"]
        return [] if given is None else entries([given], "intercept")

    def _attack(self) -> tuple[float, float]:
        radius = numbers.nonnegative(self.arguments["attack_radius"], "attack_radius")
        return radius, numbers.norm_order(self.arguments["attack_norm"], "attack_norm")


def loss_block(given: Any) -> LossBlockData:
    if not isinstance(given, LossBlockData):
        raise TypeError(f"loss must be a loss block, such as an AdversarialLogLossBlock, not {given!r}.")
    if not hasattr(given, "arguments"):
        raise ValueError("loss must be added to the model first: m.loss = ..., and then loss=m.loss.")
    return given
