"""A max-affine loss on the intersection of two balls: exact rows for the pairs of points that need them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.backends import Request
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.max_affine_ball import max_affine_ball
from pyomo_dro.formulations.max_affine_multipliers import Pool, common_room
from pyomo_dro.formulations.pairs import PairDual
from pyomo_dro.formulations.pieces import Pieces, fused
from pyomo_dro.formulations.sites import Sites, Space, in_block, worst_atoms
from pyomo_dro.maths.centers import Centers
from pyomo_dro.maths.inner import Prices, inner_for
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.norms import dual_order, norm
from pyomo_dro.maths.pair_gains import Candidate, PairGains
from pyomo_dro.maths.polyhedron import Region
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, Constraint, NonNegative, Program, RowGenerator, Separation, stack
from pyomo_dro.program.limits import check_size

CANDIDATES = 4
"""How many of a piece's support multipliers are tried on the pairs that have none of their own."""


def max_affine_intersection(
    pieces: Pieces, samples: Sequence[Sample], radii: Sequence[float], costs: Costs, region: Region
) -> RowGenerator:
    """The formulation for two balls, or that of the inner ball if they are nested."""
    if pieces.term_count > 1:
        raise UnsupportedModelError(
            "A sum of max-affine terms does not work with two balls. "
            "Write each combination of pieces in one MaxAffineLossBlock."
        )
    inner_for(costs.norm)
    centers, both = Centers.of(samples[0], samples[1], costs), (radii[0], radii[1])
    inner = centers.inner_ball(both)
    if inner is not None:
        return max_affine_ball(pieces, centers.samples[inner], radii[inner], costs, region)
    if costs.norm == 2 and centers.overlap(both) == 0:
        return TouchingPairs(pieces, centers, both, region)
    return (ManhattanPairs if costs.norm == 1 and region.is_box else ConicPairs)(pieces, centers, both, region)


class ConicPairs(RowGenerator):
    """The program of `PairDual`, in which each piece at a pair's first end plus its `Multipliers` gain is a row.

    A pair and a piece are numbered together as ``pair * pieces + piece``. All is in multiples of `unit`.
    """

    is_straight = False
    """Whether mass moves only along the segments between pairs."""

    def __init__(self, pieces: Pieces, centers: Centers, radii: tuple[float, float], region: Region) -> None:
        self.pieces, self.centers, self.radii, self.space = pieces, centers, radii, Space(centers.costs, region)
        self.X, self.overlap = centers.features[0], centers.overlap(radii)
        self.room, self.unit = self.space.room(self.X), pieces.unit(self.X)

    def first_rows(self, program: Program) -> Affine:
        self._add_variables(program)
        self.close, self.exact = self.centers.plan.pairs, np.empty(0, np.intp)
        # Both ends of a cheapest plan hold a mixture that lies in both balls, which bounds the first master.
        for family in self._seed_rows(self._every_piece(np.append(self.close, self.centers.bridges))):
            program.add(family)
        return self.unit * self.dual.total

    def all_rows(self, program: Program) -> Affine:
        detours = self.centers.detours.ravel()
        pairs = np.flatnonzero(np.isfinite(detours) if self.overlap else detours == 0)
        check_size(len(pairs) * self.pieces.count * (2 * self.pieces.width + 4))
        self._add_variables(program)
        for family in self._exact_rows(self._every_piece(pairs)):
            program.add(family)
        return self.unit * self.dual.total

    def _every_piece(self, pairs: Indices) -> Indices:
        return np.add.outer(pairs * self.pieces.count, np.arange(self.pieces.count)).ravel()

    def _add_variables(self, program: Program) -> None:
        self.threshold = self.pieces.new_threshold(program, self.unit)
        self.dual = PairDual(program, self.centers, self.radii, 3.0)
        self.pool = Pool(program, self.pieces, self.space, self.unit)
        self.owners: list[Indices] = []
        # Travel that both balls pay for, within a copy of one polyhedron, has multipliers that all pairs share.
        common, self.fit = common_room(self.room, self.centers.weights[0])
        self.travel = Pool(program, self.pieces, self.space, self.unit)
        shared = self.travel.add(np.arange(self.pieces.count), np.tile(common, (self.pieces.count, 1)))
        shared.limit(program, (self.dual.tilt + 2 * self.dual.toll,), 0.25 * self.unit * self.centers.distance)

    def _scores(self, items: Indices, side: int = 0) -> Affine:
        pairs, chosen = np.divmod(items, self.pieces.count)
        rows = self.centers.split(pairs)[side]
        return self.pieces.scores(self.centers.features[side], rows, chosen, self.threshold) * (1 / self.unit)

    def _row(self, items: Indices, scores: Affine, cost: float = 0.0, detour: float = 0.0) -> Constraint:
        """``scores <= allowance``; the cost and the detour are in multiples of the pair's length."""
        pairs = items // self.pieces.count
        (first, second), lengths = self.centers.split(pairs), self.centers.lengths.ravel()[pairs]
        weight = np.minimum(self.centers.weights[0][first], self.centers.weights[1][second])
        spare = self.dual.allowance(pairs, cost * lengths, detour * lengths) - scores
        return NonNegative(spare, weight=self.unit * weight / (2 * self.pieces.count))

    def _seed_rows(self, items: Indices) -> list[Constraint]:
        pairs, chosen = np.divmod(items, self.pieces.count)
        travel = self.travel.batches[0].gains[chosen] * self.fit[self.centers.split(pairs)[0]]
        return [self._row(items, fused(self._scores(items) + travel)), self._row(items, self._scores(items, 1), 1.0)]

    def _exact_rows(self, items: Indices) -> list[Constraint]:
        pairs, chosen = np.divmod(items, self.pieces.count)
        batch = self.pool.add(chosen, self.room[self.centers.split(pairs)[0]], self._gaps(pairs))
        batch.limit(self.pool.program, self.dual.prices, 0.5 * self.unit * self.centers.distance)
        self.owners.append(items)
        return [self._row(items, self._scores(items) + batch.gains, detour=-1.0)]

    def _gaps(self, pairs: Indices) -> Vector:
        first, second = self.centers.split(pairs)
        return self.centers.points[1][second] - self.centers.points[0][first]

    def separate(self, values: Vector, tolerance: float) -> Separation:
        dual = self.dual
        tolerance *= max(1 / self.unit, abs(dual.total.item(values)))
        gains = self._gains(values, tolerance)
        plan = gains.best_plan(np.union1d(self.close, self.centers.plan.pairs), tolerance / 4)
        bound = plan.bound + self.radii[0] * gains.prices.tilt + self.overlap * gains.prices.toll
        self.close, (first, second) = plan.close, self.centers.split(plan.close)
        allowed = dual.potentials[0](values)[first] + dual.potentials[1](values)[second]
        violated = (gains.of(plan.close) - allowed[:, None]).ravel() > tolerance / 4
        items = np.setdiff1d(self._every_piece(plan.close)[violated], self.exact)
        self.exact = np.union1d(self.exact, items)
        return Separation(self.unit * bound, self._exact_rows(items) if len(items) else [])

    def _gains(self, values: Vector, tolerance: float) -> PairGains:
        """Bounds on the pairs' gains, at prices that are raised to where the multipliers hold exactly."""
        least = np.maximum([price.item(values) for price in self.dual.prices], 0.0)
        least = np.maximum(least, self.pool.least_prices(values)) if self.pool.batches else least
        tilt, travel = float(least[0] - least[1]), float(self.travel.least_prices(values)[0])
        # A higher toll keeps the best moves finite, and costs only the overlap: nothing where the balls touch.
        rise = min(
            tolerance / (4 * self.overlap) if self.overlap else math.inf, 1e8 * (travel + 1 / self.centers.distance)
        )
        prices = Prices(tilt, max(float(least[1]), (travel - tilt) / 2) * (1 + 1e-14) + rise)
        loss = self.pieces.at(values)
        scores = (loss.scores(self.X) + self.threshold.item(values) * loss.shifts) / self.unit
        slopes = loss.slopes[:, self.space.movable] / (self.unit * self.space.costs)
        candidates = [self._candidates(values, piece, slopes[piece], prices) for piece in range(self.pieces.count)]
        gains = PairGains(self.centers, prices, scores, candidates)
        for items, batch in zip(self.owners, self.pool.batches, strict=True):
            lengths = self.centers.lengths.ravel()[items // self.pieces.count]
            gains.know(items, batch.gains(values) + least[1] * lengths)
        return gains

    def _candidates(self, values: Vector, piece: int, slope: Vector, prices: Prices) -> list[Candidate]:
        faces = self.space.faces
        found = [np.zeros(faces.shape[0]), *self._support_multipliers(values, piece)]
        candidates = [Candidate(self.room @ multipliers, slope - faces.T @ multipliers) for multipliers in found]
        order, most = dual_order(self.space.order), prices.tilt + 2 * prices.toll
        return [candidate for candidate in candidates if norm(candidate.slope, order) <= most]

    def _support_multipliers(self, values: Vector, piece: int) -> list[Vector]:
        if not self.room.size:
            return []
        found = [self.travel.cheapest(values, piece, self.room[:1])[0]]
        if any(piece in batch.chosen for batch in self.pool.batches):
            best, counts = np.unique(self.pool.cheapest(values, piece, self.room), axis=0, return_counts=True)
            found += list(best[np.argsort(-counts)[:CANDIDATES]])
        return found

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        """Rows are generated with the model held fixed; then nature's own problem is solved on their pairs."""
        search, program = copy(self), Program()
        program.variables(len(values), lower=values, upper=values)
        program.objective = search.first_rows(program)
        while (found := ClarabelBackend().solve(program, Request(1e-9)).values) is not None:
            bound, rows, _ = search.separate(found, 1e-9)
            if not rows or bound - program.value(found) <= tolerance / 10:
                break
            program.constraints += rows
        pairs = np.unique(
            np.concatenate([search.exact // self.pieces.count, self.centers.plan.pairs, self.centers.bridges])
        )
        pairs = pairs if self.overlap else pairs[self.centers.detours.ravel()[pairs] == 0]
        ends = self.centers.split(pairs)
        sites = Sites(self.X[ends[0]], ends, self._gaps(pairs), self.is_straight)
        used, masses, places = worst_atoms(
            self.pieces.at(values), self.space, sites, self.centers.weights, self.radii, tolerance
        )
        return self.centers.samples[0].moved(ends[0][used], masses, X=places)


class TouchingPairs(ConicPairs):
    """Euclidean balls that only touch. Mass stays on the segments of cheapest plans, where the ends are worst."""

    is_straight = True

    def _exact_rows(self, items: Indices) -> list[Constraint]:
        return self._seed_rows(items)


class ManhattanPairs(ConicPairs):
    """The 1-norm on a box. Each column's best move depends on a pair only through the sign of its gap.

    So all pairs share the multipliers of the bounds, and the gain per unit of a gap in either direction:
    ``rates >= max(0, +-residual slope - tilt)``.
    """

    def _add_variables(self, program: Program) -> None:
        super()._add_variables(program)
        self.shared, dual = self.travel.batches[0], self.dual
        residuals, start = self.shared.vectors[0], dual.toll.item(program.start)
        self.rates = program.variables(2 * residuals.size, start=start)
        # The last limit is never in the way, and bounds the rates that no pair uses.
        for spare in (self.rates - stack([residuals, -residuals]) + dual.tilt, self.rates, 2 * dual.toll - self.rates):
            program.add(NonNegative(spare * self.centers.distance, weight=0.1 * self.unit / self.rates.size))
        parts = (self.pieces.entries, self.pieces.offsets, self.threshold, self.rates, self.shared.of_faces)
        self.columns = np.unique(np.concatenate([term.columns for part in parts for term in part.terms]))

    def _seed_rows(self, items: Indices) -> list[Constraint]:
        self.exact = np.unique(items)
        return self._exact_rows(self.exact)

    def _exact_rows(self, items: Indices) -> list[Constraint]:
        (pairs, chosen), count = np.divmod(items, self.pieces.count), self.pieces.count
        gaps, room = self._gaps(pairs), self.room[self.centers.split(pairs)[0]]
        ways = sp.hstack([in_block(np.maximum(side, 0), chosen, count) for side in (gaps, -gaps)], format="csr")
        scores = self._scores(items) + self.rates.premultiplied(ways)
        if room.size:
            scores += self.shared.of_faces.premultiplied(in_block(room, chosen, count))
        return [self._row(items, fused(scores, self.columns))]
