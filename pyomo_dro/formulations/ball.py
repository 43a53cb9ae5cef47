"""A margin loss on one Wasserstein ball."""

from __future__ import annotations

import math

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.formulations.linear_model import LinearModel, WeightedNorm
from pyomo_dro.maths.losses import MarginLoss
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.norms import steepest_direction
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, LossRows, NonNegative, Program, RowGenerator, Separation
from pyomo_dro.program.generator import FlatDirection


class MarginBall(RowGenerator):
    """With margins ``m_i``, the attacker's gain ``u`` and the price ``lam`` of transport::

    min  radius*lam + sum_i p_i s_i
    s.t. phi(u - m_i) <= s_i,   phi(u + m_i) <= s_i + label_cost*lam,   lipschitz * dual norm(coef) <= lam
    """

    lazy = False

    def __init__(self, loss: MarginLoss, model: LinearModel, center: Sample, radius: float, costs: Costs) -> None:
        self.loss, self.model, self.radius, self.costs = loss, model, radius, costs
        self.center = center if center.weights.all() else center[center.weights > 0]
        self.signs = self.center.signs
        self.margins = model.scores(self.center) * self.signs
        self.steepness = WeightedNorm.dual_of(costs)
        self.floor = -float(loss.conjugate(np.zeros(1))[0])

    def first_rows(self, program: Program) -> Affine:
        weights, self.attack = self.center.weights, self.model.attack(program, self.radius)
        start = float(self.loss.value(self.attack(program.start))[0]) + 1
        self.potentials = program.variables(len(weights), start=start, local=True)
        total = weights @ self.potentials
        flipped = min(0.5, 0.5 * self.radius / self.costs.label)
        program.add(LossRows(self.loss, self.attack - self.margins, self.potentials, weight=(1 - flipped) * weights))
        if self.radius == 0:
            return total
        self.price = program.variables(start=0.5 / self.radius)
        slope = self.price * (1 / self.loss.lipschitz)
        if self.model.is_attacked and self.steepness.same_as(self.model.attack_norm):  # one cone serves both
            program.add(NonNegative(slope - self.attack * (1 / self.model.attack_radius), weight=self.radius / 2))
        else:
            self.steepness.bound(program, self.model.coef, slope, self.radius / 2)
        if flipped:
            bound = self.potentials + self.costs.label * self.price
            program.add(LossRows(self.loss, self.attack + self.margins, bound, weight=flipped * weights))
        return total + self.radius * self.price

    def separate(self, values: Vector, tolerance: float) -> Separation:
        return Separation(self.tight_value(values))

    def tight_value(self, values: Vector) -> float:
        return self._worst_case(values)[0]

    def _worst_case(self, values: Vector) -> tuple[float, Vector]:
        """The value, and each point's flipped mass. The best flips go first, while they beat travel."""
        attack, margins, weights = self.model.attack_at(values), self.margins(values), self.center.weights
        kept = self.loss.value(attack - margins)
        price = self.loss.lipschitz * self.steepness(self.model.coef(values))
        value, flipped = float(weights @ kept) + self.radius * price, np.zeros(len(weights))
        if self.radius > 0 and self.costs.label < math.inf:
            gains = self.loss.value(attack + margins) - kept - self.costs.label * price
            order = np.flatnonzero(gains > 0)
            order = order[np.argsort(-gains[order])]
            flipped[order] = np.diff(np.minimum(np.cumsum(weights[order]), self.radius / self.costs.label), prepend=0)
            value += float(flipped @ gains)
        return value, np.minimum(flipped, weights)

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        flipped = self._worst_case(values)[1]
        masses = np.concatenate([self.center.weights - flipped, flipped])
        used = np.flatnonzero(masses > 1e-15 * np.tile(self.center.weights, 2))
        origins = used % len(flipped)
        signs = self.signs[origins] * np.where(used < len(flipped), 1.0, -1.0)
        relabelled = self.center.moved(origins, masses[used], signs=signs)
        budget = self.radius - (self.costs.label * flipped.sum() if flipped.any() else 0.0)
        arguments = self.model.attack_at(values) - signs * self.signs[origins] * self.margins(values)[origins]
        return spend_on_travel(relabelled, arguments, self.loss, self.model.coef(values), self.costs, budget, tolerance)

    def flat_directions(self, values: Vector) -> list[FlatDirection]:
        return self.model.flat_directions([self.center], values, self.costs if self.radius > 0 else None)

    def escape_direction(self, values: Vector) -> Vector | None:
        if self.loss.derivative(np.array([-30.0]))[0] == 0 or (self.radius > 0 and self.costs.label < math.inf):
            return None
        direction = self.model.parameters(values, self.costs if self.radius > 0 else None)
        return direction if self.margins(direction).min() > self.model.attack_at(direction) else None


def spend_on_travel(
    sample: Sample, arguments: Vector, loss: MarginLoss, coef: Vector, costs: Costs, budget: float, tolerance: float
) -> Sample:
    """Move part of the worst point along the steepest direction, at a transport cost of `budget`.

    Less mass that goes further earns more, up to ``budget * lipschitz * dual norm(coef)`` in the limit. This takes
    the largest mass, by halving, that comes within `tolerance` of that. `arguments` are those of the loss, by row.
    """
    slope = WeightedNorm.dual_of(costs)(coef)
    if budget * slope <= 1e-3 * tolerance:
        return sample
    worst = int(arguments.argmax())
    masses = sample.weights[worst] / 2.0 ** np.arange(60)
    gains = masses * (loss.value(arguments[worst] + slope * budget / masses) - loss.value(arguments[[worst]]))
    mass = masses[np.argmax(gains >= min(gains.max(), loss.lipschitz * slope * budget - tolerance / 2))]
    direction = -sample.signs[worst] * steepest_direction(coef / costs.features, costs.norm) / costs.features
    return sample.split(worst, mass, budget / mass * direction)
