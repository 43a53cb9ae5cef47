"""A margin loss on one ball, where nature also changes categories."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.ball import MarginBall, spend_on_travel
from pyomo_dro.formulations.levels import Levels
from pyomo_dro.formulations.linear_model import LinearModel
from pyomo_dro.maths.budget import Allocation, best_returns, spend_budget
from pyomo_dro.maths.losses import MarginLoss
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, Constraint, Equal, LossRows, NonNegative, Program, Separation
from pyomo_dro.program.generator import NEAR_CHANGE
from pyomo_dro.program.limits import check_size

COVER = 2
"""Each round adds violated rows until moving all their points would cost this many times the radius."""
LEAST_ROWS = 30
DEPTH = 0.5
"""A new row is violated by at least this part of its point's worst violation. Shallower ones pile up at large radii."""


def margin_ball(loss: MarginLoss, model: LinearModel, center: Sample, radius: float, costs: Costs) -> MarginBall:
    """The formulation for one ball, with or without categories."""
    if radius > 0 and model.levels is not None and len(model.levels.changeable(costs)):
        return CategoricalBall(loss, model, center, radius, costs)
    return MarginBall(loss, model, center, radius, costs)


def _placed(group: Affine, chosen: NDArray[np.bool_]) -> Affine:
    """The group's rows where `chosen` is true, and zero elsewhere."""
    return group[np.maximum(chosen.cumsum() - 1, 0)] * chosen.astype(float) if group.size else Affine(len(chosen))


class Scenarios(NamedTuple):
    """For each point, every scenario that can be the worst: a label, and its best k columns changed.

    `spent` is the category cost of those columns, before the exponent.
    """

    gains: Vector
    spent: Vector
    arguments: Vector
    losses: Vector
    costs: Vector


class CategoricalBall(MarginBall):
    """`MarginBall`, with a row for each point, label and amount ``k`` spent on changing categories::

        phi(u - m + total) <= s + lam * cost,    total = k*t + sum_j e_j,    e_j >= max(0, gain_j - t * cost_j)

    By LP duality `total` is the most that ``k`` can buy, so one row stands for every set of columns of that cost.
    Rows for single sets would need a hundred rounds where many columns tie, as they do at an optimum.
    ``gain_j`` is the distance from the point's own coefficient to the column's lowest or highest.
    A row whose ``k`` is the lowest cost needs no ``e``, because that cannot buy any column twice.
    """

    lazy = True

    def __init__(self, loss: MarginLoss, model: LinearModel, center: Sample, radius: float, costs: Costs) -> None:
        super().__init__(loss, model, center, radius, costs)
        assert model.levels is not None
        self.levels: Levels = model.levels
        self.changeable = self.levels.changeable(costs)
        self.numbers = self.levels.numbers(self.center)
        self.own = self.numbers[:, self.changeable]
        self.unit_costs = costs.categories[self.changeable]
        self.has_equal_costs = bool((self.unit_costs == self.unit_costs[0]).all())
        self.flips = np.array([1.0, -1.0] if costs.label < np.inf else [1.0])

    def first_rows(self, program: Program) -> Affine:
        total = self.total = self._base_rows(program)
        # Changing every column of one point per label bounds the extremes, and with them every coefficient.
        points = np.unique(self.signs, return_index=True)[1].repeat(len(self.flips))
        flips = np.resize(np.arange(len(self.flips)), len(points))
        gains = np.eye(len(points)).repeat(len(self.changeable), axis=1) @ self._gains(points, flips)
        program.add(self._loss_rows(points, flips, np.full(len(points), self.unit_costs.sum()), gains))
        return total

    def all_rows(self, program: Program) -> Affine:
        count = len(self.changeable)
        if not self.has_equal_costs:
            raise UnsupportedModelError("unequal category costs have no compact form; use SolverFactory('dro').")
        shape = (len(self.signs), len(self.flips), count)
        check_size(np.prod(shape, dtype=float) * (6 * count + self.center.X.shape[1]))
        total = self._base_rows(program)
        points, flips, counts = np.indices(shape).reshape(3, -1)
        for family in self._with_rows(points, flips, (counts + 1) * self.unit_costs[0]):
            program.add(family)
        return total

    def separate(self, values: Vector, tolerance: float) -> Separation:
        table = self._scenarios(values)
        bound, width = self._allocate(table, values).value, len(self.changeable) + 1
        excess = table.losses - self.price.item(values) * table.costs - self.potentials(values)[:, None]
        excess[:, ::width] = -np.inf
        # Nature can afford only a few of the violated scenarios: those with the best return on their cost.
        # A point's most violated one changes too many columns, because an early master's price is too low.
        points = np.flatnonzero(excess.max(axis=1) > tolerance)
        losses, costs, excess = table.losses[points], table.costs[points], excess[points]
        is_deep = excess > np.maximum(tolerance, DEPTH * excess.max(axis=1, keepdims=True))
        returns = np.divide(losses - losses[:, :1], costs, out=np.full(costs.shape, -np.inf), where=is_deep)
        chosen, choices = best_returns(returns, costs, self.center.weights[points], COVER * self.radius, LEAST_ROWS)
        points = points[chosen]
        found = zip(points.tolist(), (choices // width).tolist(), table.spent[points, choices].tolist(), strict=True)
        new = [row for row in found if row not in self.known]
        if not new:
            return Separation(bound)
        points, flips, spent = map(np.array, zip(*new, strict=True))
        if bound - self.total.item(values) > NEAR_CHANGE * max(1.0, abs(bound)):
            return Separation(bound, self._with_rows(points, flips, spent), replace=True)
        gains = self._gains(points, flips)(values).reshape(len(new), -1)
        return Separation(bound, self._with_rows(points, flips, spent, gains), replace=True)

    def _base_rows(self, program: Program) -> Affine:
        """The rows with no category changed, and `extremes`: by label, then by column."""
        total, levels, count = super().first_rows(program), self.levels, len(self.changeable)
        self.labels = np.unique(np.outer(self.signs, self.flips))
        costs = self.unit_costs ** (1 / self.costs.exponent)
        typical = min(max(10 * self.radius, costs.min()), costs.max())  # an extreme cost would make a poor start
        self.room = 0.25 * self.price.item(program.start) * typical / count**0.5
        self.extremes = program.variables(count * len(self.labels), start=np.repeat(-self.labels * self.room, count))
        members = np.flatnonzero(np.isin(levels.column_of, self.changeable))
        owners = np.searchsorted(self.changeable, levels.column_of[members])
        gains = self._distances(self.labels, np.tile(members, (len(self.labels), 1)), owners)
        program.add(NonNegative(gains, weight=self.radius / len(members)))
        self.program, self.known = program, dict[tuple[int, int, float], None]()
        self.thresholds, self.extras, self.sums = (program.variables(0) for _ in range(3))
        return total

    def _distances(self, labels: Vector, numbers: Indices, columns: Indices) -> Affine:
        """From each label's row of levels to their columns' worst: the lowest for +1, and the highest for -1."""
        extremes = len(self.changeable) * np.searchsorted(self.labels, labels)[:, None] + columns
        return (self.levels.coef[numbers.ravel()] - self.extremes[extremes.ravel()]) * labels.repeat(len(columns))

    def _gains(self, points: Indices, flips: Indices) -> Affine:
        labels = self.signs[points] * self.flips[flips]
        return self._distances(labels, self.own[points], np.arange(len(self.changeable)))

    def _with_rows(
        self, points: Indices, flips: Indices, spent: Vector, gains: Vector | None = None
    ) -> list[Constraint]:
        """Add variables for these rows, and return all rows so far. Given `gains`, they start at their best."""
        program, count, new = self.program, len(self.changeable), len(points)
        self.known.update(dict.fromkeys(zip(points.tolist(), flips.tolist(), spent.tolist(), strict=True)))
        threshold, extras = self.room * np.maximum(1, spent / self.unit_costs.max()), np.full((new, count), self.room)
        if gains is not None:
            order = self._order(gains)
            ratios = np.take_along_axis(gains / self.unit_costs, order, axis=1)
            bought = (self.unit_costs[order].cumsum(axis=1) <= spent[:, None] * (1 + 1e-9)).sum(axis=1, keepdims=True)
            rate = np.take_along_axis(ratios, np.clip(bought - [1, 0], 0, count - 1), axis=1).mean(axis=1)
            threshold = rate * spent
            extras = np.maximum(gains - rate[:, None] * self.unit_costs, 0) * self._units(spent)[0]
        buys_several = spent > self.unit_costs.min()
        threshold += ~buys_several * extras.max(axis=1)
        extras = extras[buys_several]
        self.extras = program.extended(self.extras, extras.size, start=extras.ravel(), lower=0)
        self.thresholds = program.extended(self.thresholds, new, start=threshold, lower=0)
        self.sums = program.extended(self.sums, len(extras), start=extras.sum(axis=1))
        points, flips, spent = map(np.array, zip(*self.known, strict=True))
        buys_several, (affordable, shares) = spent > self.unit_costs.min(), self._units(spent)
        rows = self._loss_rows(points, flips, spent, self.thresholds + _placed(self.sums, buys_several))
        covers = self.thresholds[np.arange(len(points)).repeat(count)] * shares.ravel()
        covers += _placed(self.extras, buys_several.repeat(count)) - self._gains(points, flips) * affordable.ravel()
        families: list[Constraint] = [rows, NonNegative(covers, weight=4 * np.repeat(rows.weight, count))]
        return [*families, Equal(self.extras.sum(self.sums.size) - self.sums)] if self.sums.size else families

    def _units(self, spent: Vector) -> tuple[Vector, Vector]:
        """The part of each column that an amount can buy, and the share of the amount that this takes.

        In these units, with ``k*t`` as the variable, no coefficient exceeds 1 however far apart the costs are.
        """
        return np.minimum(1.0, spent[:, None] / self.unit_costs), np.minimum(1.0, self.unit_costs / spent[:, None])

    def _loss_rows(self, points: Indices, flips: Indices, spent: Vector, gains: Affine) -> LossRows:
        cost = spent ** (1 / self.costs.exponent) + np.where(flips, self.costs.label, 0.0)
        mass = self.center.weights[points]
        # A guess at the mass that nature moves along each row. A few rows have to spend the whole radius.
        weight = mass * np.minimum(1.0, self.radius * np.maximum(2 / cost, 1 / (mass @ cost)))
        argument = self.attack - self.margins[points] * self.flips[flips] + gains
        return LossRows(self.loss, argument, self.potentials[points] + self.price * cost, weight=weight)

    def tight_value(self, values: Vector) -> float:
        return self._allocate(self._scenarios(values), values).value

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        table = self._scenarios(values)
        _, points, choices, masses, unspent = self._allocate(table, values)
        flips, counts = np.divmod(choices, len(self.changeable) + 1)
        labels, numbers = self.signs[points] * self.flips[flips], self.numbers[points]
        lowest, highest = (worst[self.changeable] for worst in self.levels.extremes(values))
        worst = np.where(labels[:, None] > 0, lowest, highest)
        changed = np.argsort(self._order(table.gains[points, flips]), axis=1) < counts[:, None]
        numbers[:, self.changeable] = np.where(changed, worst, numbers[:, self.changeable])
        sample = self.center.moved(points, masses, signs=labels, coded=self.levels.categories(numbers))
        arguments, coef = table.arguments[points, choices], self.model.coef(values)
        return spend_on_travel(sample, arguments, self.loss, coef, self.costs, unspent, tolerance)

    def _order(self, gains: Vector) -> Indices:
        return np.argsort(-gains / self.unit_costs, axis=-1)

    def _scenarios(self, values: Vector) -> Scenarios:
        coef, levels, count = self.levels.coef(values), self.levels, len(self.signs)
        lowest, highest = (coef[worst][levels.column_of] for worst in levels.extremes(values))
        # A level's gain for the label -1, and then for +1.
        sides = len(coef) * (np.outer(self.signs, self.flips) > 0)
        gains = np.concatenate([highest - coef, coef - lowest])[sides[:, :, None] + self.own[:, None, :]]
        arguments = np.empty((*sides.shape, len(self.changeable) + 1))
        arguments[:, :, 0] = self.model.attack_at(values) - np.outer(self.margins(values), self.flips)
        if self.has_equal_costs:  # one row of costs then serves all points
            arguments[:, :, :0:-1], prices = np.sort(gains), np.tile(self.unit_costs, (1, len(self.flips), 1))
        else:
            order = self._order(gains)
            arguments[:, :, 1:], prices = np.take_along_axis(gains, order, 2), self.unit_costs[order]
        spent = np.concatenate([np.zeros((*prices.shape[:2], 1)), prices.cumsum(axis=2)], axis=2)
        costs = spent ** (1 / self.costs.exponent)
        costs[:, 1:] += self.costs.label
        arguments = arguments.cumsum(axis=2).reshape(count, -1)
        spent, costs = (np.broadcast_to(table.reshape(len(table), -1), arguments.shape) for table in (spent, costs))
        return Scenarios(gains, spent, arguments, self.loss.value(arguments), costs)

    def _allocate(self, table: Scenarios, values: Vector) -> Allocation:
        travel = self.loss.lipschitz * self.steepness(self.model.coef(values))
        return spend_budget(table.losses, table.costs, self.center.weights, self.radius, travel)
