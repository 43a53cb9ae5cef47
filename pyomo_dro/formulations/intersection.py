"""A margin loss on the intersection of two Wasserstein balls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.ball import MarginBall, spend_on_travel
from pyomo_dro.formulations.categorical import margin_ball
from pyomo_dro.formulations.linear_model import LinearModel, WeightedNorm
from pyomo_dro.formulations.pair_ends import Ends, Scenarios
from pyomo_dro.formulations.pair_expansion import add_every_pair
from pyomo_dro.formulations.pair_oracle import PairOracle
from pyomo_dro.formulations.pairs import PairDual
from pyomo_dro.maths.centers import Centers
from pyomo_dro.maths.inner import Prices, inner_for
from pyomo_dro.maths.losses import MarginLoss
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.price_search import Column, Mixture, best_mixture
from pyomo_dro.maths.rules import Rule
from pyomo_dro.maths.sample import Sample
from pyomo_dro.maths.transport import Plan
from pyomo_dro.program import Affine, Constraint, LossRows, NonNegative, Program, RowGenerator, Separation
from pyomo_dro.program.generator import FlatDirection

IDLE_ROUNDS, IDLE_GAPS = 2, 2.0
"""A row is dropped after this many rounds with a slack of this many gaps."""


def margin_intersection(
    loss: MarginLoss, model: LinearModel, samples: Sequence[Sample], radii: Sequence[float], costs: Costs, name: str
) -> RowGenerator:
    """The formulation for two balls with the approximation `name`, or that of the inner ball if they are nested."""
    inner_for(costs.norm)
    if model.levels is not None and len(model.levels.changeable(costs)):
        if costs.exponent != 1:
            raise UnsupportedModelError("Categories on two balls need Metric(category_exponent=1).")
        if name != "exact":
            raise UnsupportedModelError(f"Categories on two balls need approximation='exact', not {name!r}.")
    centers, both = Centers.of(samples[0], samples[1], costs), (radii[0], radii[1])
    ends, inner = Ends(model, centers), centers.inner_ball(both)
    if inner is not None:
        return margin_ball(loss, model, centers.samples[inner], radii[inner], costs)
    return MarginIntersection(Rule(loss, name), ends, both)


class Pool(NamedTuple):
    """The generated rows: one scenario each, or one for each end of a chord."""

    scenarios: list[Scenarios]
    segments: Indices
    idle: Indices
    """For how many rounds the row has been far from binding."""

    def rows(self, chosen: Indices) -> Pool:
        return Pool([part.rows(chosen) for part in self.scenarios], self.segments[chosen], self.idle[chosen])

    def plus(self, other: Pool) -> Pool:
        scenarios = [Scenarios.joined(list(parts)) for parts in zip(self.scenarios, other.scenarios, strict=True)]
        return Pool(scenarios, np.append(self.segments, other.segments), np.append(self.idle, other.idle))


class MarginIntersection(RowGenerator):
    """The program of `PairDual`, with ``lipschitz * dual norm(coef) <= lam + lam_hat`` and generated rows.

    The potentials are not unique, so their violations alone would be a poor guide. The bound and the pairs to
    look at come from a transport problem over the pairs' gains.
    """

    sizes = Affine(0)

    def __init__(self, rule: Rule, ends: Ends, radii: tuple[float, float]) -> None:
        self.rule, self.loss, self.ends, self.radii = rule, rule.loss, ends, radii
        self.model, self.centers, self.steepness = ends.model, ends.centers, WeightedNorm.dual_of(ends.costs)
        self.overlap = self.centers.overlap(radii)
        self.floor = -float(self.loss.conjugate(np.zeros(1))[0])

    def first_rows(self, program: Program) -> Affine:
        self._add_variables(program)
        self.pool: Pool | None = None
        self.average: Vector | None = None
        self.least_gap = math.inf
        self.families: list[Constraint] = []
        self.close: Indices | None = None
        plan, bridges, share = self.centers.plan, self.centers.bridges, self.radii[0] / sum(self.radii)
        # Both ends of a cheapest plan hold a mixture that lies in both balls, which bounds the first master.
        parts = [self.ends.at_end(plan.pairs, 0), self.ends.at_end(plan.pairs, 1), self.ends.at_end(bridges, 0)]
        light = np.full(len(bridges), 0.02 / sum(self.centers.shape))
        rows = program.add(self._exact_rows(Scenarios.joined(parts)))
        rows.weight = 2 * np.concatenate([(1.05 - share) * plan.masses, (0.05 + share) * plan.masses, light])
        return self.dual.total

    def all_rows(self, program: Program) -> Affine:
        if not self.rule.is_finite:
            raise UnsupportedModelError(
                "the exact intersection has no finite form for a smooth loss. Solve the model with "
                "SolverFactory('dro'), or choose approximation='affine' (with segments=, as tight as you like)."
            )
        self._add_variables(program)
        add_every_pair(program, self.rule, self.ends, self.dual, self.attack)
        return self.dual.total

    def _add_variables(self, program: Program) -> None:
        self.attack = self.model.attack(program)
        self.dual = PairDual(program, self.centers, self.radii, self.loss.value(self.attack(program.start))[0] + 1)
        limit = (self.dual.tilt + 2 * self.dual.toll) * (1 / self.loss.lipschitz)
        room, movable = limit.item(program.start), self.centers.movable
        if self.ends.costs.norm < math.inf or not len(movable):
            self.steepness.bound(program, self.model.coef, limit, 0.5 / room)
            return
        # With the coefficients' absolute values, one row stands for all the corners of a box.
        self.sizes = program.variables(len(movable), start=room / (len(movable) + 1))
        for sign in (1.0, -1.0):
            scaled = self.model.coef[movable] * (sign * self.steepness.scale[movable])
            program.add(NonNegative(self.sizes - scaled, weight=0.25 / room))
        program.add(NonNegative(limit - self.sizes.sum(), weight=0.5 / room))

    def _exact_rows(self, scenarios: Scenarios) -> LossRows:
        costs, detours = self.ends.relabelling(scenarios.pairs, scenarios.signs)
        bound = self.dual.allowance(scenarios.pairs, costs + scenarios.costs, detours + scenarios.detours)
        return LossRows(self.loss, self.attack + self.ends.arguments(scenarios, self.sizes), bound)

    def _chord_rows(self, segment: int, ends: list[Scenarios]) -> LossRows:
        heights = []
        for knot, end in zip(self.rule.knots[segment:].tolist(), ends, strict=False):
            price = self.dual.tilt * end.costs + self.dual.toll * end.detours
            heights.append((self.attack + self.ends.arguments(end, self.sizes)) * knot - price if knot else -price)
        bound = self.dual.allowance(ends[0].pairs, *self.ends.relabelling(ends[0].pairs, ends[0].signs))
        return self.rule.chord_rows(segment, heights[0], heights[1], bound)

    def separate(self, values: Vector, tolerance: float) -> Separation:
        bound, pool = self._violated(values, tolerance, close=True)
        if pool is None:  # the bound is only as sharp as the tolerance, and the master may be much better
            return self.separate(values, tolerance / 100) if tolerance > 1e-7 else Separation(bound)
        gap = max(bound - self.dual.total.item(values), tolerance)
        if self.centers.costs.norm == 2 and len(self.centers.movable) > 2:
            # A scenario sees the norm along one direction only, so the masters swing around the solution.
            # Their running average is much nearer to it.
            self.average = values if self.average is None else (self.average + values) / 2
            more = None if self.pool is None else self._violated(self.average, tolerance, close=False)[1]
            pool = pool if more is None else pool.plus(more)
        if self.pool is not None:
            slack = -np.concatenate([family.violation(values) for family in self.families])
            idle = np.where(slack > IDLE_GAPS * gap, self.pool.idle + 1, 0)
            stale = (idle >= IDLE_ROUNDS) & (
                gap < 0.9 * self.least_gap
            )  # dropping rows only after progress cannot cycle
            pool = self.pool._replace(idle=idle).rows(np.flatnonzero(~stale)).plus(pool)
        self.least_gap = min(self.least_gap, gap)
        self.pool = pool if len(self.rule.parts) == 1 else pool.rows(np.argsort(pool.segments, kind="stable"))
        self.families = self._families(self.pool)
        return Separation(bound, self.families, replace=True)

    def _violated(self, values: Vector, tolerance: float, close: bool) -> tuple[float, Pool | None]:
        """The bound, and the violated rows among the pairs of the best plan or those `close` to it."""
        prices = Prices(self.dual.tilt.item(values), self.dual.toll.item(values))
        oracle, plan, bound = self._respond(values, prices, tolerance, self.close)
        self.close, candidates = plan.close, plan.close if close else plan.pairs
        positions, signs = self.ends.items(candidates)
        pairs = candidates[positions]
        first, second = self.centers.split(pairs)
        floors = self.dual.potentials[0](values)[first] + self.dual.potentials[1](values)[second] + tolerance
        found = oracle.search(pairs, signs, floors)
        new = np.flatnonzero(found.value > floors)
        if not len(new):
            return bound, None
        slopes = found.slopes[new]
        segments = np.zeros(len(new), np.intp) if self.rule.is_exact else np.searchsorted(self.rule.knots, slopes[:, 0])
        scenarios = [oracle.scenarios(pairs[new], signs[new], at, self.sizes.size > 0) for at in slopes.T]
        return bound, Pool(scenarios, segments, np.zeros(len(new), np.intp))

    def _families(self, pool: Pool) -> list[Constraint]:
        large = int(self.centers.shape[1] >= self.centers.shape[0])
        rows = self.centers.split(pool.scenarios[0].pairs)[large]
        # A scenario can carry little mass if it is dear. Guesses on the high side start the back end best.
        costs, detours = np.abs(self.ends.spending(pool.scenarios[-1]))
        shares = 1 / (1 + costs / self.radii[0] + detours / max(self.overlap, 1e-3 * self.centers.distance))
        weights = 4 * self.centers.weights[large][rows] * shares / (1 + np.bincount(rows, shares)[rows])
        families: list[Constraint] = []
        for segment in np.unique(pool.segments).tolist():
            chosen = slice(*np.searchsorted(pool.segments, [segment, segment + 1]))
            ends = [part.rows(chosen) for part in pool.scenarios]
            families.append(self._exact_rows(ends[0]) if self.rule.is_exact else self._chord_rows(segment, ends))
            families[-1].weight = weights[chosen]
        return families

    def _respond(
        self, values: Vector, prices: Prices, tolerance: float, start: Indices | None
    ) -> tuple[PairOracle, Plan, float]:
        """Nature's best plan at about these prices, and the bound on the worst case that it proves."""
        slope = self._slope(values)
        toll = max(prices.toll, 0.0, -prices.tilt, (slope - prices.tilt) / 2)
        # A higher toll keeps the scenarios near, and costs only the overlap: nothing where the balls touch.
        rate = sum(self.radii) if self.rule.is_static else self.overlap
        most = 1e7 * (slope + 1 / self.centers.distance)
        toll += min(tolerance / rate if rate else math.inf, most) + 1e-14 * toll
        oracle = PairOracle(self.ends, self.rule, values, Prices(prices.tilt, toll), tolerance)
        plan = oracle.best_plan(start)
        return oracle, plan, plan.bound + self.radii[0] * prices.tilt + self.overlap * toll

    def _slope(self, values: Vector) -> float:
        return self.loss.lipschitz * self.steepness(self.model.coef(values))

    def tight_value(self, values: Vector) -> float:
        return self._mixture(values, 2e-8).bound

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        _, plans, travel = self._mixture(values, tolerance / 4)
        scenarios = Scenarios.joined([scenarios for _, (scenarios, _) in plans])
        masses, levels = np.concatenate([share * masses for share, (_, masses) in plans]), self.model.levels
        coded = None if levels is None else levels.categories(scenarios.levels)
        origins = self.centers.split(scenarios.pairs)[0]
        sample = self.centers.samples[0].moved(
            origins, masses, X=self.ends.features(scenarios), signs=-scenarios.signs, coded=coded
        )
        arguments = self.model.attack_at(values) + self.ends.arguments(scenarios, self.sizes)(values)
        coef = self.model.coef(values)
        return spend_on_travel(sample, arguments, self.loss, coef, self.ends.costs, travel, tolerance)

    def _mixture(self, values: Vector, tolerance: float) -> Mixture:
        centers, start = self.centers, None

        def best_at(prices: Prices, accuracy: float) -> tuple[float, Column]:
            nonlocal start
            oracle, plan, bound = self._respond(values, prices, accuracy, start)
            start, (positions, signs) = plan.close, self.ends.items(plan.pairs)
            found = oracle.search(plan.pairs[positions], signs, np.full(len(signs), -np.inf))
            gains = found.value.reshape(len(plan.pairs), -1)
            best = gains.argmax(axis=1) + gains.shape[1] * np.arange(len(gains))
            ends = [oracle.scenarios(plan.pairs, signs[best], slopes) for slopes in found.slopes[best].T]
            shares = found.shares[best].T * plan.masses
            spent = np.sum([self.ends.spending(end) @ share for end, share in zip(ends, shares, strict=True)], axis=0)
            loss = float(plan.masses @ found.value[best] + spent @ oracle.prices)
            return bound, Column(loss, spent[0], spent[1], (ends[0], plan.masses))

        columns, masses = [], centers.plan.masses
        for side in (0, 1):
            end = self.ends.at_end(centers.plan.pairs, side)
            loss = masses @ self.loss.value(self.model.attack_at(values) + self.ends.arguments(end, self.sizes)(values))
            cost, detour = (self.ends.spending(end) @ masses).tolist()
            columns.append(Column(float(loss), cost, detour, (end, masses)))
        return best_mixture(best_at, columns, (self.radii[0], self.overlap), self._slope(values), tolerance)

    def flat_directions(self, values: Vector) -> list[FlatDirection]:
        return self.model.flat_directions(self.centers.samples, values, self.ends.costs)

    def escape_direction(self, values: Vector) -> Vector | None:
        """What escapes one of the balls escapes their intersection."""
        ball = MarginBall(self.loss, self.model, self.centers.samples[0], self.radii[0], self.ends.costs)
        return ball.escape_direction(values)
