"""A robust linear regressor."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import RegressorMixin

from pyomo_dro.arrays import Vector
from pyomo_dro.blocks import regression
from pyomo_dro.blocks.ball import WassersteinBallBlock
from pyomo_dro.estimators.base import RobustLinearModel, Rows, chosen_radius
from pyomo_dro.estimators.problem import Design, certified_fit, complete, linear_model
from pyomo_dro.maths import numbers
from pyomo_dro.maths.metric import Metric, by_column
from pyomo_dro.maths.regression import targets
from pyomo_dro.maths.sample import Sample
from pyomo_dro.scoring import residual_loss


class RobustRegressor(RegressorMixin, RobustLinearModel):  # type: ignore[misc]
    """The linear regression with the least worst-case expected loss under attack.

    The parameters and attributes not listed here are those of `RobustClassifier`, for one model. The Pyomo model
    has standardised targets too, so a penalty's strength does not depend on their units.

    Parameters
    ----------
    loss
        "absolute", "huber", "epsilon_insensitive" or "pinball".
    threshold, epsilon, quantile
        The parameters of the last three, in that order. The first two are in the units of `y`. By default they are
        1 and 0.1 times the targets' median distance from their median; `threshold_` and `epsilon_` hold the numbers.
    radius
        "auto" is ``0.3 / sqrt(N)``, and ``0.6 * sqrt(quantile * (1 - quantile) / N)`` for the pinball loss.
    label_cost
        The cost of moving `y` by one of its own units.
    category_cost
        Categorical columns become dummy columns, which nature moves as numbers and no attacker touches. They are
        priced so that changing one column's level costs this much.
    """

    def __init__(
        self,
        loss: str = "absolute",
        *,
        radius: Any = "auto",
        norm: float = 2,
        label_cost: float = math.inf,
        feature_cost: Any = None,
        category_cost: Any = 1.0,
        attack_radius: float = 0.0,
        attack_norm: float = 2,
        attack_scale: Any = None,
        threshold: float | None = None,
        epsilon: float | None = None,
        quantile: float = 0.5,
        penalty: str | None = None,
        penalty_strength: float = 0.01,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        categorical_features: Any = None,
        constraints: Any = None,
        solver_options: Any = None,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        rows = self._read(X, y, sample_weight).counted()
        design = Design.of(self, rows.features, rows.weights, rows.auxiliary)
        values = targets(Sample(np.empty((len(rows.y), 0)), rows.y))
        origin, unit = _target_units(values, rows.weights, self.fit_intercept)
        self.threshold_ = unit if self.threshold is None else self.threshold
        self.epsilon_ = 0.1 * unit if self.epsilon is None else self.epsilon
        residual_loss(self.loss, self.threshold_, self.epsilon_, self.quantile)  # checks them in the user's units
        self.radius_ = chosen_radius(self.radius, rows.weights.sum(), self.quantile if self.loss == "pinball" else 0.5)
        threshold, epsilon = self.threshold_ / unit, self.epsilon_ / unit
        block, parameters = {
            "absolute": (regression.AdversarialAbsoluteLossBlock, {}),
            "huber": (regression.AdversarialHuberLossBlock, {"threshold": threshold}),
            "epsilon_insensitive": (regression.AdversarialEpsilonInsensitiveLossBlock, {"epsilon": epsilon}),
            "pinball": (regression.AdversarialPinballLossBlock, {"quantile": self.quantile}),
        }[self.loss]
        m = linear_model(design, self.fit_intercept, origin, unit)
        m.loss = block(
            coef=[*m.w.values(), *m.g.values()],
            intercept=m.b if self.fit_intercept else None,
            attack_radius=self.attack_radius,
            attack_norm=self.attack_norm,
            attack_scale=np.append(design.attack_scale, np.zeros(len(design.levels))),
            **parameters,
        )
        center = Sample(_with_dummies(design, rows), (values - origin) / unit, weights=rows.weights)
        m.risk = WassersteinBallBlock(
            loss=m.loss, center=center, radius=self.radius_, metric=self._metric(design, unit)
        )
        complete(m, self)
        fit = certified_fit(m, design, self.solver_options, origin, unit)
        self._load(design, [fit])
        self.coef_, self.level_coef_, self.intercept_ = fit.coef, fit.level_coef, fit.intercept
        self.worst_case_loss_ = fit.worst_case * unit ** (2 if self.loss == "huber" else 1)
        self.model_, self.results_ = m, fit.results
        return self

    def predict(self, X: Any) -> Vector:
        return self._scores_of(X)

    def _metric(self, design: Design, unit: float) -> Metric:
        columns, order = self.categorical_columns_, numbers.norm_order(self.norm, "norm")
        prices = by_column(self.category_cost, columns, "category_cost", numbers.positive)
        costs = dict(zip(columns, prices, strict=True))
        dummies = [costs[column] / 2 ** (1 / order) for column, _ in design.levels]  # a change moves two dummies
        return Metric(order, numbers.positive(self.label_cost, "label_cost") * unit, [*design.feature_cost, *dummies])


def _target_units(values: Vector, weights: Vector, centred: bool) -> tuple[float, float]:
    """The median and the median distance from it: one wild target must not make the others look tiny."""
    origin = float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf")) if centred else 0.0
    apart = values != origin
    if not apart.any():
        return origin, abs(origin) or 1.0
    return origin, float(np.quantile(abs(values - origin)[apart], 0.5, weights=weights[apart], method="inverted_cdf"))


def _with_dummies(design: Design, rows: Rows) -> Any:
    X, dummies = design.units.standardised(rows.features.numbers), rows.features.indicators(design.levels)
    if not design.levels:
        return X
    return sp.hstack([sp.csr_array(X), dummies]) if len(design.levels) > 100 else np.hstack([X, dummies.toarray()])
