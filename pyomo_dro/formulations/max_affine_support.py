"""A max-affine loss on one ball with a support, where each point needs multipliers of its own."""

from __future__ import annotations

import numpy as np

from pyomo_dro.arrays import Indices, Vector, to_dense
from pyomo_dro.formulations.max_affine_multipliers import Pool, common_room, most_violated
from pyomo_dro.formulations.pieces import Pieces, fused
from pyomo_dro.formulations.sites import Sites, Space, worst_atoms
from pyomo_dro.maths.box import BoxAdversary
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.polyhedron import Region
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, Constraint, NonNegative, Program, RowGenerator, Separation


class ConicBall(RowGenerator):
    """``min radius*lam + sum_i p_i s_i``, where ``s_i`` is at least each piece at ``x_i`` plus its `Multipliers` gain.

    The first rows keep each point within the largest copy of one common polyhedron that fits around it, so that
    all share multipliers. That is exact unless the support holds nature back. The points where it does get their
    own, which `separate` adds to the program that `first_rows` was given.
    """

    def __init__(self, pieces: Pieces, center: Sample, radius: float, costs: Costs, region: Region) -> None:
        self.pieces, self.center, self.radius, self.costs = pieces, center, radius, costs
        self.X, self.space = to_dense(center.X), Space(costs, region)
        self.room, self.unit = self.space.room(self.X), pieces.unit(self.X)

    def first_rows(self, program: Program) -> Affine:
        common, fit = common_room(self.room, self.center.weights)
        count = self.pieces.count
        points, chosen = self.pieces.grid(len(self.X))
        self.pool = Pool(program, self.pieces, self.space, self.unit)
        shared = self.pool.add(np.arange(count), np.tile(common, (count, 1)))
        self.is_exact = np.zeros((len(self.X), count), bool)
        return self._base_rows(program, shared.gains[chosen] * fit[points])

    def all_rows(self, program: Program) -> Affine:
        points, chosen = self.pieces.grid(len(self.X))
        self.pool = Pool(program, self.pieces, self.space, self.unit)
        return self._base_rows(program, self.pool.add(chosen, self.room[points]).gains)

    def _base_rows(self, program: Program, gains: Affine) -> Affine:
        pieces, weights, pull = self.pieces, self.unit * self.center.weights, self.unit * self.radius
        points, chosen = pieces.grid(len(self.X))
        self.threshold = pieces.new_threshold(program, self.unit)
        scores = fused(pieces.scores(self.X, points, chosen, self.threshold) * (1 / self.unit)) + gains
        self.length = self.pool.batches[0].length
        self.price = program.variables(start=2 * self.pool.least_prices(program.start)[0] + 5 / self.length)
        self.pool.batches[0].limit(program, (self.price,), pull)
        start = scores(program.start).reshape(pieces.count, -1).max(axis=0) + 1
        self.potentials = program.variables(len(weights), start=start, local=True)
        spare = self.potentials[points] - scores
        program.add(NonNegative(spare, weight=weights[points] / pieces.count))
        return weights @ self.potentials + pull * self.price

    def separate(self, values: Vector, tolerance: float) -> Separation:
        bound, reached = self._bounds(values)
        excess = reached + self.threshold.item(values) * self.pieces.shifts
        excess -= self.unit * self.potentials(values)[:, None]
        return Separation(bound, self._new_rows(values, excess, tolerance * max(1.0, abs(bound))))

    def _bounds(self, values: Vector) -> tuple[float, Vector]:
        """At least the worst case, and at least what each point can reach on each piece, net of transport."""
        loss = self.pieces.at(values)
        reached = loss.scores(self.X)
        for piece in range(self.pieces.count):
            reached[:, piece] += self.unit * (self.pool.cheapest(values, piece, self.room) * self.room).sum(axis=1)
        mean = float(self.center.weights @ loss.losses(reached + self.threshold.item(values) * loss.shifts))
        return mean + self.unit * self.radius * float(self.pool.least_prices(values)[0]), reached

    def _new_rows(self, values: Vector, excess: Vector, tolerance: float) -> list[Constraint]:
        excess[self.is_exact] = -np.inf
        excess[:, ~(excess > tolerance).any(axis=0)] = -np.inf
        points, chosen = np.divmod(most_violated(excess.ravel(), tolerance), self.pieces.count)
        if not len(points):
            return []
        self.is_exact[points, chosen] = True
        batch = self.pool.add(chosen, self.room[points])
        batch.limit(self.pool.program, (self.price,), self.unit * self.radius)
        scores = self.pieces.scores(self.X, points, chosen, self.threshold) * (1 / self.unit) + batch.gains
        return [NonNegative(self.potentials[points] - scores, weight=self.unit * self.center.weights[points] / 2)]

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        sites, weights = Sites(self.X, (np.arange(len(self.X)),)), (self.center.weights,)
        atoms = worst_atoms(self.pieces.at(values), self.space, sites, weights, (self.radius,), tolerance)
        return self.center.moved(atoms[0], atoms[1], X=atoms[2])


class EuclideanBoxBall(ConicBall):
    """`ConicBall` on a box, where nature's problem has a closed form."""

    def _adversary(self, values: Vector) -> BoxAdversary:
        loss = self.pieces.at(values)
        return BoxAdversary(loss, self.X, self.center.weights, self.radius, self.costs, self.space.region)

    def _bounds(self, values: Vector) -> tuple[float, Vector]:
        adversary = self.adversary = self._adversary(values)
        self.price_now = max(self.unit * self.price.item(values), adversary.least_price * (1 + 1e-12))
        return adversary.at_threshold(self.threshold.item(values))[0].value, adversary.climbed(self.price_now)[0]

    def tight_value(self, values: Vector) -> float:
        return self._adversary(values).worst_case()[0]

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        return self._adversary(values).distribution(self.center, tolerance)


class MaximumBoxBall(EuclideanBoxBall):
    """For the norm inf on a box, a move is one length: each column goes that far, or to its bound.

    With variables for the slopes' sizes, a row for one length holds whichever way the slopes point.
    """

    def first_rows(self, program: Program) -> Affine:
        total, pieces = super().first_rows(program), self.pieces
        self.movable = np.flatnonzero(np.isfinite(self.costs.features[pieces.column_of]))
        if not len(self.movable):
            return total
        slopes = pieces.entries[self.movable] * (1 / (self.unit * self.costs.features[pieces.column_of[self.movable]]))
        self.sizes = program.variables(
            slopes.size, start=np.abs(slopes(program.start)) + 0.5 / (slopes.size * self.length)
        )
        for side in (slopes, -slopes):
            program.add(NonNegative((self.sizes - side) * self.length, weight=0.1 * self.unit / slopes.size))
        parts = (pieces.entries, pieces.offsets, self.threshold, self.price, self.sizes)
        self.columns = np.unique(np.concatenate([term.columns for part in parts for term in part.terms]))
        # One move for each piece keeps the sizes bounded.
        lengths = np.full(pieces.count, self.room.mean() if self.room.any() else 1.0)
        program.add(self._rows(np.zeros(pieces.count, np.intp), np.arange(pieces.count), lengths))
        return total

    def _new_rows(self, values: Vector, excess: Vector, tolerance: float) -> list[Constraint]:
        rows = []
        for piece, (_, climb) in self.adversary.climbs.items():
            if len(points := np.flatnonzero(excess[:, piece] > tolerance)):
                lengths = climb.moves(self.price_now)[points].max(axis=1)
                rows.append(self._rows(points, np.full(len(points), piece), lengths))
        return rows

    def _rows(self, points: Indices, chosen: Indices, lengths: Vector) -> Constraint:
        pieces, features, rows, X = self.pieces, self.costs.features, np.arange(len(points)), self.X[points]
        up, down = (np.minimum(lengths[:, None], self.space.region.room(X, sign, features)) for sign in (1.0, -1.0))
        scores = pieces.scores(X + (up - down) / (2 * features), rows, chosen, self.threshold) * (1 / self.unit)
        scores += self.sizes.premultiplied(pieces.spread((up + down) / 2, rows, chosen)[:, self.movable])
        spare = self.potentials[points] - fused(scores - self.price * lengths, self.columns)
        return NonNegative(spare, weight=self.unit * self.center.weights[points] / (2 * pieces.count))
