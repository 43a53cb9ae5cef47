"""Regression losses under attack."""

from __future__ import annotations

import math
from typing import Any

from pyomo_dro.blocks.declaration import declare_block
from pyomo_dro.blocks.loss import LinearLossBlockData
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.formulations.regression import RegressionBall
from pyomo_dro.maths import numbers
from pyomo_dro.maths.metric import Metric
from pyomo_dro.maths.regression import HuberLoss, KinkedLoss, ResidualLoss
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import RowGenerator


class RegressionLossBlockData(LinearLossBlockData):
    kind = "regression"

    def residual_loss(self) -> ResidualLoss:
        """The loss at its parameter's current value."""
        raise NotImplementedError

    def check_model_arguments(self) -> None:
        super().check_model_arguments()
        self.residual_loss()

    def on_ball(self, inputs: Inputs, center: Sample, radius: float, metric: Metric, support: Any) -> RowGenerator:
        if support is not None:
            raise self.refusal("a support")
        if center.coded is not None:
            raise self.refusal("categories")
        model, costs = self.linear_model(inputs, center, metric)
        return RegressionBall(self.residual_loss(), model, center, radius, costs)


class AdversarialAbsoluteLossBlockData(RegressionLossBlockData):
    """The loss ``abs(r)`` of the residual ``r = y - (coef . x + intercept)``, under attack.

    The attacker moves `r` either way by up to ``attack_radius * dual norm(attack_scale * coef)``. The arguments
    are those of `AdversarialLossBlock`.
    """

    def build(
        self,
        *,
        coef: Any,
        intercept: Any = None,
        attack_radius: Any = 0.0,
        attack_norm: Any = 2,
        attack_scale: Any = None,
    ) -> None:
        self.check_model_arguments()

    def residual_loss(self) -> ResidualLoss:
        return KinkedLoss()


class AdversarialEpsilonInsensitiveLossBlockData(RegressionLossBlockData):
    """`AdversarialAbsoluteLossBlock` with ``max(0, abs(r) - epsilon)``: support vector regression."""

    def build(
        self,
        *,
        coef: Any,
        epsilon: Any,
        intercept: Any = None,
        attack_radius: Any = 0.0,
        attack_norm: Any = 2,
        attack_scale: Any = None,
    ) -> None:
        self.check_model_arguments()

    def residual_loss(self) -> ResidualLoss:
        return KinkedLoss(epsilon=numbers.nonnegative(self.arguments["epsilon"], "epsilon"))


class AdversarialPinballLossBlockData(RegressionLossBlockData):
    """`AdversarialAbsoluteLossBlock` with ``max(quantile * r, (quantile - 1) * r)``: quantile regression."""

    def build(
        self,
        *,
        coef: Any,
        quantile: Any,
        intercept: Any = None,
        attack_radius: Any = 0.0,
        attack_norm: Any = 2,
        attack_scale: Any = None,
    ) -> None:
        self.check_model_arguments()

    def residual_loss(self) -> ResidualLoss:
        quantile = numbers.current(self.arguments["quantile"], "quantile")
        if not 0 < quantile < 1:
            raise ValueError(f"quantile must lie strictly between 0 and 1, but is {quantile}.")
        return KinkedLoss(quantile, 1 - quantile)


class AdversarialHuberLossBlockData(RegressionLossBlockData):
    """`AdversarialAbsoluteLossBlock` with Huber's loss.

    It is ``r**2 / 2`` up to ``abs(r) = threshold``, and ``threshold * (abs(r) - threshold / 2)`` beyond.
    """

    def build(
        self,
        *,
        coef: Any,
        threshold: Any = 1.0,
        intercept: Any = None,
        attack_radius: Any = 0.0,
        attack_norm: Any = 2,
        attack_scale: Any = None,
    ) -> None:
        self.check_model_arguments()

    def residual_loss(self) -> ResidualLoss:
        threshold = numbers.positive(self.arguments["threshold"], "threshold")
        if threshold == math.inf:
            raise ValueError("threshold must be finite: the worst case of a squared loss is infinite.")
        return HuberLoss(threshold)


AdversarialAbsoluteLossBlock = declare_block(AdversarialAbsoluteLossBlockData)
AdversarialEpsilonInsensitiveLossBlock = declare_block(AdversarialEpsilonInsensitiveLossBlockData)
AdversarialPinballLossBlock = declare_block(AdversarialPinballLossBlockData)
AdversarialHuberLossBlock = declare_block(AdversarialHuberLossBlockData)
