"""What all margin losses under penalised random perturbations share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Indices, Vector, to_dense
from pyomo_dro.divergences import KL, Divergence
from pyomo_dro.formulations.linear_model import LinearModel
from pyomo_dro.maths.losses import MarginLoss
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, NonNegative, Program, RowGenerator
from pyomo_dro.program.generator import FlatDirection

MOST_ENTRIES = 200_000_000
"""Of a worst-case distribution: 1.6 GB."""


class Budget(NamedTuple):
    """A limit on the points' mean KL divergence, in place of a penalty. Its price is the strength of a `KL`."""

    amount: float


class PerturbedRisk(RowGenerator):
    """``sum_i p_i max over q of (E_q phi(u - y_i * score(x_i + delta)) - penalty(q))``, with the attacker's gain ``u``.

    With a `Budget`, it is the minimum over the strength ``eta`` of ``eta * budget`` plus that risk for ``KL(eta)``.
    """

    def __init__(self, loss: MarginLoss, model: LinearModel, center: Sample, penalty: Divergence | Budget) -> None:
        self.loss, self.model, self.penalty = loss, model, penalty
        self.center = center if center.weights.all() else center[center.weights > 0]
        self.signs = self.center.signs
        self.margins = model.scores(self.center) * self.signs
        self.at_rest = 0.0 if isinstance(penalty, Budget) else float(penalty.worst_case(np.zeros(1)).risk)
        """The risk of a loss that is always 0; it is 0 where ``f(1) = 0``."""
        self.floor = self.at_rest - float(loss.conjugate(np.zeros(1))[0])

    @abstractmethod
    def largest_gains(self, values: Vector) -> Vector | float:
        """How far the worst perturbation lowers each point's margin."""

    def arguments_at(self, values: Vector) -> Vector:
        return self.model.attack_at(values) - self.margins(values)

    def price_rows(self, program: Program) -> Affine:
        """Add the variable `price` if there is a budget, and return what the budget costs."""
        if not isinstance(self.penalty, Budget):
            return Affine(1)
        self.price = program.variables(start=0.5) * (1 / math.sqrt(self.penalty.amount))  # the best price's scale
        program.add(NonNegative(self.price, weight=self.penalty.amount / 2))
        return self.penalty.amount * self.price

    def divergence_at(self, penalties: Callable[[KL], Vector], spread: float, depth: float) -> tuple[Divergence, float]:
        """The divergence in force, and what is paid for the budget.

        A budget's best strength spends it exactly. `penalties` gives each point's penalty at its worst case, whose
        divergence is at most ``(spread / strength)**2 / 2``. No strength below ``spread / depth`` is tried.
        """
        if not isinstance(self.penalty, Budget):
            return self.penalty, 0.0
        from scipy.optimize import brentq

        budget = self.penalty.amount

        @cache
        def overspent(log_strength: float) -> float:
            strength = math.exp(log_strength)
            return math.log(max(float(self.center.weights @ penalties(KL(strength))) / (strength * budget), 1e-9))

        best = high = math.log(spread / math.sqrt(2 * budget))
        least = math.log(spread / depth)
        while overspent(best) < 0 and best > least:
            high, best = best, max(best - 1, least)
        if best < high and overspent(best) > 0:
            best = brentq(overspent, best, high, xtol=1e-10)
        return KL(math.exp(best)), math.exp(best) * budget

    def moved(self, points: Indices, weights: Vector, shifts: Callable[[], Vector]) -> Sample:
        """The distribution with the conditional probability ``weights[k]`` on ``points[k]`` plus its shift."""
        entries = len(points) * len(self.center.columns)
        if entries > MOST_ENTRIES:
            raise ValueError(
                f"The worst-case distribution would hold {entries:,} numbers, and the limit is {MOST_ENTRIES:,}. "
                "Pass part of the data to set_center() first."
            )
        X = to_dense(self.center.X)[points]
        X += shifts()
        return self.center.moved(points, self.center.weights[points] * weights, X=X)

    def flat_directions(self, values: Vector) -> list[FlatDirection]:
        return self.model.flat_directions([self.center], values, None)

    def escape_direction(self, values: Vector) -> Vector | None:
        if self.loss.derivative(np.array([-30.0]))[0] == 0:
            return None
        direction = self.model.parameters(values, None)
        return direction if (self.arguments_at(direction) + self.largest_gains(direction)).max() < 0 else None
