"""Nature's best answer to a fixed linear classifier and fixed prices: for each pair, and over all plans."""

from __future__ import annotations

import math

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.formulations.pair_ends import Ends, Scenarios, blend
from pyomo_dro.maths.inner import SIGNS, Batch, EuclideanInner, Move, NormInner, Prices
from pyomo_dro.maths.rules import Found, Rule
from pyomo_dro.maths.switches import LevelTable, SwitchInner
from pyomo_dro.maths.transport import Plan, best_plan, row_chunks


class _BothInners:
    """Numbers and categories move independently."""

    def __init__(self, numeric: NormInner, switches: SwitchInner | None) -> None:
        self.numeric, self.switches, self.prices = numeric, switches, numeric.prices

    def best(self, items: Indices, slopes: Vector) -> Move:
        move = self.numeric.best(items, slopes)
        return move if self.switches is None else Move(*map(np.add, move, self.switches.best(items, slopes)))


class PairOracle:
    """A pair's gain is its best row's value less the prices of its label and of the pair's own detour."""

    def __init__(self, ends: Ends, rule: Rule, values: Vector, prices: Prices, tolerance: float) -> None:
        self.ends, self.rule, self.prices, self.tolerance = ends, rule, prices, tolerance
        self.centers, model = ends.centers, ends.model
        coef, self.attack, self.table = model.coef(values), model.attack_at(values), None
        self.omega = (coef / ends.costs.features)[self.centers.movable]
        self.heading = coef / ends.costs.features**2
        """Omega as a shift of the columns."""
        self.scores = self.centers.features[0] @ coef + model.intercept.item(values)
        if model.levels is not None:
            level_coef, columns = model.levels.coef(values), ends.changeable
            self.scores += level_coef[ends.numbers[0]].sum(axis=1)
            if len(columns):
                worst = np.array(model.levels.extremes(values))[:, columns]
                numbers = [own[:, columns] for own in ends.numbers]
                self.table = LevelTable(level_coef, numbers, worst, ends.costs.categories[columns])

    def best_plan(self, start: Indices | None) -> Plan:
        pairs = self.centers.plan.pairs if start is None else np.concatenate([self.centers.plan.pairs, start])
        return best_plan(self.centers.weights, self._ceilings(), pairs, self.tolerance, self._sharpen)

    def search(self, pairs: Indices, signs: Vector, floors: Vector) -> Found:
        """The best row of each pair with the given label, valued as a gain."""
        costs, detours = self.ends.relabelling(pairs, signs)
        paid = self.prices.tilt * costs + self.prices.toll * (detours + self.centers.detours.reshape(-1)[pairs])
        parts = []
        for rows in self._chunks(len(pairs)):
            inner = self._inner(pairs[rows], signs[rows])
            first, _, _, lengths = inner.numeric.batch
            offsets = self.attack + signs[rows] * self.scores[first]
            parts.append(self.rule.search(inner, offsets, lengths, floors[rows] + paid[rows], self.tolerance))
        bound, value, slopes, shares = map(np.concatenate, zip(*parts, strict=True))
        return Found(bound - paid, value - paid, slopes, shares)

    def scenarios(self, pairs: Indices, signs: Vector, slopes: Vector, boxes: bool = False) -> Scenarios:
        """The inner problems' maximisers. In the infinity norm, each is a corner of one of the `boxes`."""
        chunks = row_chunks(len(pairs), max(8, len(self.omega)), 160_000)
        return Scenarios.joined([self._scenarios(pairs[rows], signs[rows], slopes[rows], boxes) for rows in chunks])

    def _scenarios(self, pairs: Indices, signs: Vector, slopes: Vector, boxes: bool) -> Scenarios:
        centers, inner, items = self.centers, self._inner(pairs, signs), np.arange(len(pairs))
        first, second, _, lengths = inner.numeric.batch
        levels, shifts = self.ends.numbers[0][first], inner.numeric.shifts(items, slopes)
        steps, spreads = inner.numeric.steps(), np.empty((len(pairs), 0))
        costs, detours = way_through(shifts, steps, lengths, centers.costs.norm)
        if boxes:
            near, far = costs[:, None], (lengths + detours - costs)[:, None]
            low, high = np.maximum(-near, steps - far), np.minimum(near, steps + far)
            shifts, spreads = (high + low) / 2, np.maximum(high - low, 0) / 2
        if self.ends.blends and isinstance(inner.numeric, EuclideanInner):
            X = blend(*inner.numeric.factors(items, slopes), self.heading)
        else:
            X = centers.features[0][first]
            X[:, centers.movable] += shifts / centers.costs.features[centers.movable]
        if inner.switches is not None:
            origins, targets = levels.copy(), self.ends.numbers[1][second]
            levels[:, self.ends.changeable] = inner.switches.levels(items, slopes)
            costs += self.ends.switching(origins, levels)
            aside = (levels != origins) * 1 + (levels != targets) - (origins != targets)
            detours += aside[:, self.ends.changeable] @ inner.switches.costs
        if self.rule.is_static:
            costs, detours = np.where(slopes > 0, costs, 0.0), np.where(slopes > 0, detours, -lengths)
        return Scenarios(pairs, signs, X, levels, costs, detours, spreads)

    def _chunks(self, count: int) -> list[slice]:
        width = 8 if self.centers.costs.norm == 2 else len(self.omega)
        return list(row_chunks(count, max(8, width + 2 * len(self.ends.changeable)), 160_000))

    def _inner(self, pairs: Indices, signs: Vector) -> _BothInners:
        batch = Batch(*self.centers.split(pairs), signs, self.centers.lengths.reshape(-1)[pairs])
        numeric = self.ends.inner(self.omega, self.prices, self.centers.points, batch)
        return _BothInners(numeric, None if self.table is None else SwitchInner(self.table, self.prices, batch))

    def _sharpen(self, pairs: Indices, floors: Vector) -> Vector:
        positions, signs = self.ends.items(pairs)
        return np.asarray(
            self.search(pairs[positions], signs, floors[positions]).bound.reshape(len(pairs), -1).max(axis=1)
        )

    def _ceilings(self) -> Vector:
        """A cheap bound on every pair's gain: the affine rule's."""
        centers, (tilt, toll), slope = self.centers, self.prices, self.rule.loss.lipschitz
        gains, label, (own, other) = np.empty(centers.shape), centers.costs.label, self.ends.signs
        offsets = slope * (self.attack + np.outer(SIGNS, self.scores))[:, :, None]
        offers = [] if self.table is None else [self.table.offers(at, self.prices) for at in (0.0, slope)]
        for rows in row_chunks(*centers.shape, max(10_000, 8 * centers.shape[1])):
            lengths, points = centers.lengths[rows], centers.points[0][rows]
            last = offsets[:, rows] + self.ends.inner.ceiling(
                slope * self.omega, self.prices, points, centers.points[1], lengths
            )
            first = max(-tilt, 0.0) * lengths
            if offers:
                (least, right), (most, _) = offers
                first += (right @ least[0, rows].T).T
                last += [(right @ left.T).T for left in most[:, rows]]
            both = self.rule.ceiling(first, last, lengths, toll)
            positive = own[rows, None] > 0
            gains[rows] = np.where(positive, both[0], both[1])
            if label < math.inf:
                flipped = np.where(positive, both[1], both[0]) - label * tilt
                flipped -= 2 * label * toll * (own[rows, None] == other)
                np.maximum(gains[rows], flipped, out=gains[rows])
            gains[rows] -= toll * centers.detours[rows]
        return gains


def way_through(shifts: Vector, steps: Vector, lengths: Vector, order: float) -> tuple[Vector, Vector]:
    """The cost and the detour of each shift, measured afresh so that its row is valid whatever found it."""
    if not shifts.shape[1]:
        return np.zeros(len(shifts)), np.zeros(len(shifts))
    costs = np.linalg.norm(shifts, order, axis=1)
    detours = costs + np.linalg.norm(steps - shifts, order, axis=1) - lengths
    return costs, np.where(detours > 1e-14 * lengths, detours, 0.0)
