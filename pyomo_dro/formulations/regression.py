"""A regression loss on one Wasserstein ball."""

from __future__ import annotations

import math

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.formulations.linear_model import LinearModel, WeightedNorm
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.norms import steepest_direction
from pyomo_dro.maths.regression import ResidualLoss, targets
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, NonNegative, Program, RowGenerator, Separation


class RegressionBall(RowGenerator):
    """The mean attacked loss, plus ``radius * lipschitz * max(dual norm(coef), 1 / label_cost)``."""

    lazy = False
    floor = 0.0

    def __init__(self, loss: ResidualLoss, model: LinearModel, center: Sample, radius: float, costs: Costs) -> None:
        self.loss, self.model, self.radius, self.costs = loss, model, radius, costs
        used = center.weights > 0
        self.targets = targets(center)[used]
        self.center = center if used.all() else center[used]
        self.residuals = self.targets - model.scores(self.center)
        self.steepness = WeightedNorm.dual_of(costs)
        self.rate = radius * abs(loss.steepest_slope)

    def first_rows(self, program: Program) -> Affine:
        model, weights, attack = self.model, self.center.weights, Affine(1)
        unit = float(weights @ np.abs(self.targets)) or 1.0
        coef, pull = model.coef * (1 / unit), float(self.loss.value(np.array([-unit, unit])).max()) or unit
        if model.is_attacked:
            size = program.variables(start=0.5 / model.attack_radius)
            model.attack_norm.bound(program, coef, size, pull * model.attack_radius / 2)
            attack = model.attack_radius * size
        total = self.loss.total(program, self.residuals * (1 / unit), attack, unit, weights)
        if self.radius == 0:
            return total
        least, rate = 1 / (self.costs.label * unit), self.rate * unit
        slope = program.variables(start=least + 0.5 * pull / rate)
        self.steepness.bound(program, coef, slope, rate / 2)
        if least:
            program.add(NonNegative(slope - least, weight=rate / 2))
        return total + rate * slope

    def separate(self, values: Vector, tolerance: float) -> Separation:
        return Separation(self.tight_value(values))

    def tight_value(self, values: Vector) -> float:
        losses = self.loss.attacked(self.residuals(values), self.model.attack_at(values))
        return float(self.center.weights @ losses) + self.rate * self._slope(values)

    def _slope(self, values: Vector) -> float:
        """The residual's change per unit of transport cost."""
        return max(self.steepness(self.model.coef(values)), 1 / self.costs.label)

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        """Part of the point furthest up the steeper side travels on; by halving, the largest part that will do."""
        slope, side = self._slope(values), math.copysign(1.0, self.loss.steepest_slope)
        if self.rate * slope <= 1e-3 * tolerance:
            return self.center
        residuals, attack = self.residuals(values), self.model.attack_at(values)
        worst = int((side * residuals).argmax())
        masses = self.center.weights[worst] / 2.0 ** np.arange(60)
        after = self.loss.attacked(residuals[worst] + side * slope * self.radius / masses, attack)
        gains = masses * (after - self.loss.attacked(residuals[[worst]], attack))
        mass = masses[np.argmax(gains >= min(gains.max(), self.rate * slope - tolerance / 2))]
        distance, features = side * self.radius / mass, self.costs.features
        if slope > 1 / self.costs.label:
            direction = steepest_direction(self.model.coef(values) / features, self.costs.norm) / features
            return self.center.split(worst, mass, -distance * direction)
        origins = np.append(np.arange(len(residuals)), worst)
        weights, y = np.append(self.center.weights, mass), self.targets[origins]
        weights[worst] -= mass
        y[-1] += distance * slope
        return self.center.moved(origins, weights, y=y)[weights > 0]
