"""A max-affine loss, or a sum of them, on one ball."""

from __future__ import annotations

import math

import numpy as np

from pyomo_dro.arrays import Indices, Vector, to_dense
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.max_affine_support import ConicBall, EuclideanBoxBall, MaximumBoxBall
from pyomo_dro.formulations.pieces import Pieces, fused, pick, placed
from pyomo_dro.maths.box import BoxAdversary
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.norms import bound_norm, dual_order
from pyomo_dro.maths.polyhedron import Region
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, NonNegative, Program, RowGenerator, Separation


def max_affine_ball(pieces: Pieces, center: Sample, radius: float, costs: Costs, region: Region) -> RowGenerator:
    """The smallest exact formulation for one ball."""
    center = center if center.weights.all() else center[center.weights > 0]
    is_split = region.is_everything or (region.is_box and costs.norm == 1)
    if pieces.term_count > 1 and not is_split:
        raise UnsupportedModelError(
            "A sum of max-affine terms splits exactly only with no support, or with lower and upper bounds and "
            "Metric(norm=1). Otherwise write each combination of pieces in one MaxAffineLossBlock."
        )
    if is_split or radius == 0 or np.isinf(costs.features).all():
        return SharedBall(pieces, center, radius, costs, region)
    kind = {2: EuclideanBoxBall, math.inf: MaximumBoxBall}.get(costs.norm, ConicBall) if region.is_box else ConicBall
    return kind(pieces, center, radius, costs, region)


class SharedBall(RowGenerator):
    """With one set of multipliers ``up, down >= 0`` of the bounds for all points::

        min  radius*lam + sum_i p_i sum_t s_it
        s.t. offset_k + slope_k . x_i + up_k . (upper - x_i) + down_k . (x_i - lower) <= s_it   for k in term t
             dual norm(slope_k - up_k + down_k) <= lam_t,   dual norm(lam_1, lam_2, ...) <= lam

    This is exact with no bounds, and for the 1-norm, where each column's best move is the same for all points.
    """

    lazy = False

    def __init__(self, pieces: Pieces, center: Sample, radius: float, costs: Costs, box: Region) -> None:
        self.pieces, self.center, self.radius, self.costs, self.box = pieces, center, radius, costs, box
        self.X = to_dense(center.X)
        self.movable = np.flatnonzero(np.isfinite(costs.features[pieces.column_of]) & (radius > 0))
        self.columns = pieces.column_of[self.movable]
        self.unit = pieces.unit(self.X)
        self.slope_unit = pieces.slope_unit(costs.features)

    def first_rows(self, program: Program) -> Affine:
        pieces, weights = self.pieces, self.center.weights
        self.threshold = pieces.new_threshold(program, self.unit)
        points, chosen = pieces.grid(len(weights))
        scores, transport = pieces.scores(self.X, points, chosen, self.threshold), Affine(1)
        if len(self.movable):
            self.slopes = pick(pieces.entries, self.movable, 1 / (self.costs.features[self.columns] * self.slope_unit))
            self.multipliers = self._multipliers(program)
            self.price = self._price(program) * self.slope_unit
            scores, transport = scores + self._gains(points, chosen), self.radius * self.price
        scores = fused(scores * (1 / self.unit))
        owners = pieces.term_of[chosen] * len(weights) + points
        start = np.full(pieces.term_count * len(weights), -np.inf)
        np.maximum.at(start, owners, scores(program.start))
        self.potentials = program.variables(len(start), start=start + 1, local=True)
        shares = self.unit * weights[points] / np.bincount(pieces.term_of)[pieces.term_of[chosen]]
        program.add(NonNegative(self.potentials[owners] - scores, weight=shares))
        return np.tile(self.unit * weights, pieces.term_count) @ self.potentials + transport

    def _multipliers(self, program: Program) -> list[tuple[float, Indices, Affine]]:
        """For each side of the box: its sign, the movable entries that can point to a bound, and their multipliers."""
        sides = []
        for sign, limit in ((1.0, self.box.upper), (-1.0, self.box.lower)):
            facing = np.flatnonzero(np.isfinite(limit[self.columns]) & ~(sign * self.pieces.known[self.movable] < 0))
            if len(facing):
                multipliers = program.variables(len(facing), start=0.5)
                program.add(NonNegative(multipliers, weight=self.unit / len(facing)))
                sides.append((sign, facing, multipliers))
        return sides

    def _price(self, program: Program) -> Affine:
        pieces, order, pull = self.pieces, dual_order(self.costs.norm), self.radius * self.slope_unit
        if not self.multipliers and not np.isnan(pieces.known[self.movable]).any():
            return Affine.of(self._adversary(program.start).least_price / self.slope_unit)
        net = self.slopes
        for sign, facing, multipliers in self.multipliers:
            net = net - sign * placed(multipliers, facing, net.size)
        price = program.variables(start=1 + 2 * float(np.linalg.norm(np.abs(net(program.start)) + 0.5, order)))
        if order == math.inf:
            bound_norm(program, net, order, price, pull)
            return price
        limits = price
        if pieces.term_count > 1:
            limits = program.variables(pieces.term_count, start=price.item(program.start) / 2, lower=0)
            bound_norm(program, limits, order, price, pull)
        lengths = np.bincount(pieces.piece_of[self.movable], minlength=pieces.count)
        for length in np.unique(lengths[lengths > 0]):
            alike = np.flatnonzero(lengths[pieces.piece_of[self.movable]] == length)
            bound_norm(program, net[alike], order, limits[pieces.term_of[lengths == length]], pull / pieces.count)
        return price

    def _gains(self, points: Indices, chosen: Indices) -> Affine:
        """What each piece gains by the move of each point."""
        total = Affine(1)
        for sign, facing, multipliers in self.multipliers:
            room = self.pieces.spread(self.box.room(self.X, sign, self.costs.features), points, chosen)[
                :, self.movable[facing]
            ]
            total = total + multipliers.premultiplied(room) * self.slope_unit
        return total

    def _adversary(self, values: Vector) -> BoxAdversary:
        return BoxAdversary(self.pieces.at(values), self.X, self.center.weights, self.radius, self.costs, self.box)

    def separate(self, values: Vector, tolerance: float) -> Separation:
        return Separation(self._adversary(values).at_threshold(self.threshold.item(values))[0].value)

    def tight_value(self, values: Vector) -> float:
        return self._adversary(values).worst_case()[0]

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        return self._adversary(values).distribution(self.center, tolerance)
