"""A classifier's Pyomo models, built once and solved for any number of radii."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo

from pyomo_dro.blocks.ball import WassersteinBallBlock
from pyomo_dro.blocks.intersection import IntersectionBallBlock
from pyomo_dro.blocks.margin_loss import AdversarialLossBlock
from pyomo_dro.estimators.base import Rows
from pyomo_dro.estimators.problem import Design, Fit, certified_fit, complete, fraction, linear_model
from pyomo_dro.maths import numbers
from pyomo_dro.maths.alignment import match_classes
from pyomo_dro.maths.centers import wasserstein_distance
from pyomo_dro.maths.metric import Metric
from pyomo_dro.maths.sample import Sample


class Candidate(NamedTuple):
    """The size of the ambiguity set, in the words of `RobustClassifier`."""

    radius: float
    auxiliary_share: float = 0.0
    auxiliary_radius: float | None = None

    def radii(self, distance: float) -> tuple[float, float]:
        if self.auxiliary_radius is not None:
            return self.radius, numbers.nonnegative(self.auxiliary_radius, "auxiliary_radius")
        share = fraction(self.auxiliary_share, "auxiliary_share")
        return self.radius + share * distance, self.radius + (1 - share) * distance


class OneVersusRest:
    """One model for two classes, and one for each class if there are more."""

    def __init__(self, estimator: Any, rows: Rows, label_cost: float) -> None:
        self.estimator, self.rows, self.classes = estimator, rows, np.unique(rows.y[~rows.auxiliary])
        if len(self.classes) < 2:
            raise ValueError(f"The training rows need at least two classes, but have {len(self.classes)} class.")
        for label in np.setdiff1d(rows.y[rows.auxiliary], self.classes).tolist():
            raise ValueError(f"The auxiliary rows have the class {label!r}, which the real rows lack.")
        self.design = Design.of(estimator, rows.features, rows.weights, rows.auxiliary)
        cost = None if (self.design.feature_cost == 1).all() else self.design.feature_cost
        self.metric = Metric(estimator.norm, label_cost, cost, estimator.category_cost, estimator.category_exponent)
        self.positives = self.classes.tolist()[len(self.classes) == 2 :]
        self.centers = [self._center(label, ~rows.auxiliary) for label in self.positives]
        self.built: dict[bool, list[Any]] = {}
        self.solvers = [pyo.SolverFactory("dro") for _ in self.positives]
        self.models: list[Any] = []
        """Those of the last solve."""

    def solve(self, candidate: Candidate) -> list[Fit]:
        wanted = candidate.auxiliary_share != 0 or candidate.auxiliary_radius is not None
        two_balls = wanted and bool(self.rows.auxiliary.any())
        if two_balls not in self.built:
            pairs = zip(self.positives, self.centers, strict=True)
            self.built[two_balls] = [self._model(label, center, two_balls) for label, center in pairs]
        self.models = self.built[two_balls]
        for m in self.models:
            m.radii.store_values(dict(enumerate(candidate.radii(m.distance) if two_balls else [candidate.radius])))
        pairs, options = zip(self.models, self.solvers, strict=True), self.estimator.solver_options
        return [certified_fit(m, self.design, options, solver=solver) for m, solver in pairs]

    def _center(self, label: Any, mask: Any) -> Sample:
        rows = self.rows if mask.all() else self.rows.counted(np.flatnonzero(mask))
        center = Sample(self.design.units.standardised(rows.features.numbers), rows.y == label, weights=rows.weights)
        coded = rows.features.coded
        return center if coded is None else center.moved(np.arange(len(center)), center.weights, coded=coded)

    def _model(self, label: Any, center: Sample, two_balls: bool) -> Any:
        given, m = self.estimator, linear_model(self.design, self.estimator.fit_intercept)
        m.positive, m.radii = label, pyo.Param(range(1 + two_balls), initialize=0.0, mutable=True)
        m.loss = AdversarialLossBlock(
            function=given.loss,
            coef=m.w,
            intercept=m.b if given.fit_intercept else None,
            level_coef=m.g,
            attack_radius=given.attack_radius,
            attack_norm=given.attack_norm,
            attack_scale=self.design.attack_scale,
        )
        if two_balls:
            second = self._center(label, self.rows.auxiliary)
            if self.metric.label_cost == math.inf:
                for lacking in np.setdiff1d(self.classes, self.rows.y[self.rows.auxiliary]).tolist():
                    raise ValueError(f"No auxiliary row has the class {lacking!r}, so the label cost must be finite.")
                second = match_classes(second, like=center)
            m.distance = wasserstein_distance(center, second, self.metric)
            if m.distance == math.inf:
                raise ValueError("The auxiliary rows differ from the real ones in a column whose cost is infinite.")
            m.radii.store_values(m.distance)
            m.risk = IntersectionBallBlock(
                loss=m.loss,
                centers=[center, second],
                radii=list(m.radii.values()),
                metric=self.metric,
                approximation=given.approximation,
            )
        else:
            m.risk = WassersteinBallBlock(loss=m.loss, center=center, radius=m.radii[0], metric=self.metric)
        complete(m, given)
        return m
