"""Classification losses under attack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from pyomo_dro.blocks.declaration import declare_block
from pyomo_dro.blocks.loss import LinearLossBlockData
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.formulations.categorical import margin_ball
from pyomo_dro.formulations.intersection import margin_intersection
from pyomo_dro.maths.alignment import aligned
from pyomo_dro.maths.losses import HingeLoss, LogLoss, MarginLoss, SmoothHingeLoss, margin_loss
from pyomo_dro.maths.metric import Metric
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import RowGenerator


class MarginLossBlockData(LinearLossBlockData):
    kind = "margin"
    built_in: ClassVar[MarginLoss]

    def build(
        self,
        *,
        coef: Any,
        intercept: Any = None,
        level_coef: Any = None,
        attack_radius: Any = 0.0,
        attack_norm: Any = 2,
        attack_scale: Any = None,
    ) -> None:
        self.function = self.built_in
        self.check_model_arguments()

    def on_ball(self, inputs: Inputs, center: Sample, radius: float, metric: Metric, support: Any) -> RowGenerator:
        if support is not None:
            raise self.refusal("a support")
        model, costs = self.linear_model(inputs, center, metric)
        return margin_ball(self.function, model, center, radius, costs)

    def on_intersection(
        self,
        inputs: Inputs,
        centers: Sequence[Sample],
        radii: Sequence[float],
        metric: Metric,
        support: Any,
        approximation: str,
    ) -> RowGenerator:
        if support is not None:
            raise self.refusal("a support")
        model, costs = self.linear_model(inputs, aligned(*centers)[0], metric)
        return margin_intersection(self.function, model, centers, radii, costs, approximation)


class AdversarialLossBlockData(MarginLossBlockData):
    """The loss ``function(u - y * (coef . x + intercept))`` of a linear classifier under attack.

    The attacker adds ``attack_scale * d`` to `x`, with ``norm(d, attack_norm) <= attack_radius``, and so gains
    ``u = attack_radius * dual norm(attack_scale * coef)``.

    Parameters
    ----------
    function
        A `MarginLoss`, or "log", "hinge" or "smooth_hinge".
    coef
        An indexed Var, or a sequence of linear expressions: one for each numeric column.
    intercept
        A variable or a linear expression. It is in no norm.
    level_coef
        For categorical columns: ``pyo.Var(sample.levels)``. Its index lists the levels that nature may choose.
    attack_radius, attack_norm
        The size of the attack, and the order of its norm: any number from 1 to ``math.inf``.
    attack_scale
        Per column, by name or in the order of `coef`; 0 for a column that the attacker cannot touch.
    """

    def build(  # type: ignore[override]
        self,
        *,
        function: Any,
        coef: Any,
        intercept: Any = None,
        level_coef: Any = None,
        attack_radius: Any = 0.0,
        attack_norm: Any = 2,
        attack_scale: Any = None,
    ) -> None:
        self.function = margin_loss(function)
        self.check_model_arguments()


class AdversarialLogLossBlockData(MarginLossBlockData):
    """`AdversarialLossBlock` with ``log(1 + exp(t))``: logistic regression."""

    built_in = LogLoss()


class AdversarialHingeLossBlockData(MarginLossBlockData):
    """`AdversarialLossBlock` with ``max(0, 1 + t)``: a support vector machine."""

    built_in = HingeLoss()


class AdversarialSmoothHingeLossBlockData(MarginLossBlockData):
    """`AdversarialLossBlock` with the hinge whose kink is rounded between the margins 0 and 1."""

    built_in = SmoothHingeLoss()


AdversarialLossBlock = declare_block(AdversarialLossBlockData)
AdversarialLogLossBlock = declare_block(AdversarialLogLossBlockData)
AdversarialHingeLossBlock = declare_block(AdversarialHingeLossBlockData)
AdversarialSmoothHingeLossBlock = declare_block(AdversarialSmoothHingeLossBlockData)
