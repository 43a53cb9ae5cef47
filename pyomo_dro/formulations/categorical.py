"""A margin loss on one ball, where nature also changes categories."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.ball import MarginBall, spend_on_travel
from pyomo_dro.formulations.levels import Levels, indicators
from pyomo_dro.formulations.linear_model import LinearModel
from pyomo_dro.maths.budget import Allocation, spend_budget
from pyomo_dro.maths.losses import MarginLoss
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, Constraint, LossRows, NonNegative, Program, Separation, Term
from pyomo_dro.program.limits import check_size


def margin_ball(loss: MarginLoss, model: LinearModel, center: Sample, radius: float, costs: Costs) -> MarginBall:
    """The formulation for one ball, with or without categories."""
    if radius > 0 and model.levels is not None and len(model.levels.changeable(costs)):
        return CategoricalBall(loss, model, center, radius, costs)
    return MarginBall(loss, model, center, radius, costs)


class Scenarios(NamedTuple):
    """For each point, every scenario that can be the worst: a label, and the first k columns of `order` changed."""

    order: Indices
    arguments: Vector
    losses: Vector
    costs: Vector


class CategoricalBall(MarginBall):
    """`MarginBall`, with a row for each point, label and set of changed columns.

    A changed column takes its worst level. Variables for each column's highest and lowest coefficient let one row
    stand for all levels. The worst set is a prefix of the columns sorted by gain per cost.
    """

    lazy = True

    def __init__(self, loss: MarginLoss, model: LinearModel, center: Sample, radius: float, costs: Costs) -> None:
        super().__init__(loss, model, center, radius, costs)
        assert model.levels is not None
        self.levels: Levels = model.levels
        self.numbers = self.levels.numbers(self.center)
        self.changeable = self.levels.changeable(costs)
        self.flips = np.array([1.0, -1.0] if costs.label < np.inf else [1.0])
        self.numeric = model.numeric_scores(self.center.X)

    def first_rows(self, program: Program) -> Affine:
        total = self._base_rows(program)
        # Changing every column of one point per label bounds the extremes, and with them every coefficient.
        points = np.unique(self.signs, return_index=True)[1].repeat(len(self.flips))
        flips = np.resize(np.arange(len(self.flips)), len(points))
        program.add(self._rows(points, flips, np.ones((len(points), len(self.changeable)), bool)))
        return total

    def _base_rows(self, program: Program) -> Affine:
        total, levels, count = super().first_rows(program), self.levels, len(self.changeable)
        members = np.flatnonzero(np.isin(levels.column_of, self.changeable))
        owners = np.searchsorted(self.changeable, levels.column_of[members])
        labels = np.unique(np.outer(self.signs, self.flips))
        room = 0.25 * self.price.item(program.start) / count
        self.extremes = program.variables(count * len(labels), start=np.repeat(-labels * room, count))
        columns = np.concatenate([part.terms[0].columns for part in (levels.coef, self.extremes)])
        self.pool = Affine(len(columns), [Term(columns)])
        self.first_extreme = {label: count * number for number, label in enumerate(labels)}
        for label, first in self.first_extreme.items():  # the label +1 suffers from the lowest coefficient
            spare = label * (levels.coef[members] - self.extremes[first + owners])
            program.add(NonNegative(spare, weight=self.radius / len(members)))
        return total

    def _rows(self, points: Indices, flips: Indices, changed: NDArray[np.bool_]) -> Constraint:
        labels, size = self.signs[points] * self.flips[flips], self.levels.coef.size
        first = np.where(labels > 0, self.first_extreme.get(1.0, 0), 0)
        numbers = self.numbers[points]
        extremes = size + first[:, None] + np.arange(len(self.changeable))
        numbers[:, self.changeable] = np.where(changed, extremes, numbers[:, self.changeable])
        scores = self.numeric[points] + self.pool.premultiplied(indicators(numbers, self.pool.size))
        cost = (changed @ self.costs.categories[self.changeable]) ** (1 / self.costs.exponent)
        cost += np.where(flips, self.costs.label, 0.0)
        weight = self.center.weights[points] * np.minimum(0.5, self.radius / cost) / 2
        bound = self.potentials[points] + self.price * cost
        return LossRows(self.loss, self.attack - scores * labels, bound, weight=weight)

    def separate(self, values: Vector, tolerance: float) -> Separation:
        table = self._scenarios(values)
        allocation = self._allocate(table, values)
        excess = table.losses - self.price.item(values) * table.costs - self.potentials(values)[:, None]
        excess = excess.reshape(len(excess), len(self.flips), -1)
        counts = excess[:, :, 1:].argmax(axis=2) + 1
        points, flips = np.nonzero(np.take_along_axis(excess, counts[:, :, None], 2)[:, :, 0] > tolerance)
        rows = (
            [self._rows(points, flips, self._changed(table, points, flips, counts[points, flips]))]
            if len(points)
            else []
        )
        return Separation(allocation.value, rows)

    def tight_value(self, values: Vector) -> float:
        return self._allocate(self._scenarios(values), values).value

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        table = self._scenarios(values)
        _, points, choices, masses, unspent = self._allocate(table, values)
        flips, counts = np.divmod(choices, len(self.changeable) + 1)
        labels, numbers = self.signs[points] * self.flips[flips], self.numbers[points]
        lowest, highest = (worst[self.changeable] for worst in self.levels.extremes(values))
        worst = np.where(labels[:, None] > 0, lowest, highest)
        changed = self._changed(table, points, flips, counts)
        numbers[:, self.changeable] = np.where(changed, worst, numbers[:, self.changeable])
        sample = self.center.moved(points, masses, signs=labels, coded=self.levels.categories(numbers))
        arguments, coef = table.arguments[points, choices], self.model.coef(values)
        return spend_on_travel(sample, arguments, self.loss, coef, self.costs, unspent, tolerance)

    def all_rows(self, program: Program) -> Affine:
        """With equal costs, the k largest gains sum to the minimum over t of ``k*t + sum(max(gain - t, 0))``."""
        costs, count, size = self.costs.categories[self.changeable], len(self.changeable), len(self.signs)
        if (costs != costs[0]).any():
            raise UnsupportedModelError("unequal category costs have no compact form; use SolverFactory('dro').")
        check_size(len(self.flips) * size * count * (6 * count + self.center.X.shape[1]))
        total = self._base_rows(program)
        points, counts = np.repeat(np.arange(size), count), np.tile(np.arange(1.0, count + 1), size)
        rows, columns = np.repeat(np.arange(size * count), count), np.tile(np.arange(count), size * count)
        for flip, label_cost in zip(self.flips, (0.0, self.costs.label), strict=False):
            labels = flip * self.signs[points[rows]]
            own = self.levels.coef[self.numbers[points[rows], self.changeable[columns]]]
            worst = self.extremes[np.where(labels > 0, self.first_extreme.get(1.0, 0), 0) + columns]
            threshold, above = program.variables(size * count), program.variables(len(rows), lower=0)
            program.add(NonNegative(above + threshold[rows] - (own - worst) * labels))
            argument = self.attack - flip * self.margins[points] + threshold * counts + above.sum(size * count)
            cost = (counts * costs[0]) ** (1 / self.costs.exponent) + label_cost
            program.add(LossRows(self.loss, argument, self.potentials[points] + self.price * cost))
        return total

    def _scenarios(self, values: Vector) -> Scenarios:
        coef, costs = self.levels.coef(values), self.costs.categories[self.changeable]
        lowest, highest = (coef[worst[self.changeable]] for worst in self.levels.extremes(values))
        own = coef[self.numbers[:, self.changeable]][:, None, :]
        gains = np.where(np.outer(self.signs, self.flips)[:, :, None] > 0, own - lowest, highest - own)
        order = np.argsort(-gains / costs, axis=2)
        none = np.zeros((*gains.shape[:2], 1))
        arguments = np.concatenate([none, np.take_along_axis(gains, order, 2).cumsum(axis=2)], axis=2)
        arguments += (self.model.attack_at(values) - np.outer(self.margins(values), self.flips))[:, :, None]
        distances = np.concatenate([none, costs[order].cumsum(axis=2) ** (1 / self.costs.exponent)], axis=2)
        distances[:, 1:] += self.costs.label
        arguments = arguments.reshape(len(gains), -1)
        return Scenarios(order, arguments, self.loss.value(arguments), distances.reshape(len(gains), -1))

    def _allocate(self, table: Scenarios, values: Vector) -> Allocation:
        travel = self.loss.lipschitz * self.steepness(self.model.coef(values))
        return spend_budget(table.losses, table.costs, self.center.weights, self.radius, travel)

    @staticmethod
    def _changed(table: Scenarios, points: Indices, flips: Indices, counts: Indices) -> NDArray[np.bool_]:
        return np.argsort(table.order[points, flips], axis=1) < counts[:, None]
