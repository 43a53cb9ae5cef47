"""Nature's problem for a max-affine loss on one ball whose support is a box, in closed form for each price."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.maths.max_affine import MaxAffine
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.norms import dual_order, norm, steepest_direction
from pyomo_dro.maths.polyhedron import Region
from pyomo_dro.maths.sample import Sample
from pyomo_dro.maths.tangents import Tangent, lowest_point

ABOVE = 1 + 1e-12
"""At the least price itself, the best move may be infinite."""


class Climb:
    """``max slope . v - price * norm(v, order)`` over ``0 <= v <= room``, for each row of `room`; `slope` is positive.

    As the price falls, `v` grows along a path that does not depend on it, and one entry after another stops.
    """

    def __init__(self, slope: Vector, room: Vector, order: float) -> None:
        self.slope, self.room, self.order = slope, room, order
        if order == 1:
            return
        self.speed = slope if order == 2 else np.ones(len(slope))
        stops = room / self.speed
        turn = np.argsort(stops, axis=1)
        none = np.zeros((len(room), 1))
        self.stops = np.hstack([none, np.take_along_axis(stops, turn, 1)])
        self.moving = np.hstack([(slope * self.speed)[turn][:, ::-1].cumsum(axis=1)[:, ::-1], none])
        if order == 2:
            self.stopped = np.hstack([none, np.take_along_axis(room**2, turn, 1).cumsum(axis=1)])
            with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
                rates = self.stopped[:, 1:] / self.stops[:, 1:] ** 2 + self.moving[:, 1:]
            self.rates = np.where(self.stops[:, 1:] == 0, np.inf, np.where(np.isinf(self.stops[:, 1:]), 0.0, rates))

    def moves(self, price: float) -> Vector:
        if self.order == 1:
            return np.where(self.slope > price, self.room, 0.0)
        rows = np.arange(len(self.room))
        if self.order == 2:
            count = (self.rates > price**2).sum(axis=1)
            spare = np.maximum(price**2 - self.moving[rows, count], 1e-100)
            time = np.sqrt(self.stopped[rows, count] / spare)
        else:
            time = self.stops[rows, (self.moving > price).sum(axis=1)]
        return np.asarray(np.minimum(self.room, time[:, None] * self.speed))


class Response(NamedTuple):
    """Each point's piece in each term, shape (points, terms), at a price of transport."""

    price: float
    choices: Indices
    cost: float


Mixture = list[tuple[float, Response]]


class BoxAdversary:
    """The worst case of `loss` around the points `X`. Terms have separate columns.

    With any bound, the norm is 1, 2 or inf, and 1 if there are several terms.
    """

    def __init__(self, loss: MaxAffine, X: Vector, weights: Vector, radius: float, costs: Costs, box: Region) -> None:
        self.loss, self.X, self.weights, self.radius, self.costs, self.box = loss, X, weights, radius, costs, box
        self.scores, self.order = loss.scores(X), costs.norm
        slopes = loss.slopes / costs.features if radius > 0 else np.zeros_like(loss.slopes)
        largest = np.abs(slopes).max(initial=0.0)
        self.slopes = np.where(np.abs(slopes) > 1e-30 * largest, slopes, 0.0)
        self.ends = np.where(self.slopes > 0, box.upper, box.lower)
        endless = np.where(np.isinf(self.ends), self.slopes, 0.0)
        steepness = np.array([[norm(slope, dual_order(self.order)) for slope in endless]])
        self.escape = endless[loss.best(steepness)[0]].sum(axis=0)
        self.least_price = norm(self.escape, dual_order(self.order))
        self.climbs: dict[int, tuple[Indices, Climb]] = {}
        for piece in np.flatnonzero((endless != self.slopes).any(axis=1)).tolist():
            columns = np.flatnonzero(self.slopes[piece])
            slope = self.slopes[piece, columns]
            room = np.maximum((self.ends[piece, columns] - X[:, columns]) * np.sign(slope), 0)
            self.climbs[piece] = columns, Climb(np.abs(slope), room * costs.features[columns], self.order)

    def climbed(self, price: float) -> tuple[Vector, Vector]:
        """For each point and piece, the best score less the price of the move, and the move's length."""
        net, lengths = self.scores.copy(), np.zeros_like(self.scores)
        for piece, (_, climb) in self.climbs.items():
            moves = climb.moves(price)
            lengths[:, piece] = np.linalg.norm(moves, self.order, axis=1)
            net[:, piece] += moves @ climb.slope - price * lengths[:, piece]
        return net, lengths

    def at_threshold(self, threshold: float) -> tuple[Tangent[Response], Mixture]:
        def tangent(price: float) -> Tangent[Response]:
            net, lengths = self.climbed(price)
            net += threshold * self.loss.shifts
            choices = self.loss.best(net)
            value, cost = (float(self.weights @ np.take_along_axis(a, choices, 1).sum(axis=1)) for a in (net, lengths))
            return Tangent(price, value + self.radius * price, self.radius - cost, Response(price, choices, cost))

        cheapest = tangent(self.least_price * ABOVE)
        if cheapest.slope >= 0:
            return cheapest, [(1.0, cheapest.plan)]
        dearest = ABOVE * max(norm(slope, dual_order(self.order)) for slope in self.slopes)
        return lowest_point(tangent, cheapest, tangent(dearest), 1e-13)

    def worst_case(self) -> tuple[float, Mixture]:
        """The value and nature's plans, at the best threshold if the loss has one."""

        def tangent(threshold: float) -> Tangent[Mixture]:
            best, mixture = self.at_threshold(threshold)
            slope = sum(share * self.weights @ self.loss.shifts[plan.choices[:, 0]] for share, plan in mixture)
            return Tangent(threshold, best.value, float(slope), mixture)

        if not self.loss.shifts.any():
            only = tangent(0.0)
            return only.value, only.plan
        bends = self.loss.bends(self.scores)
        step = float(np.ptp(bends)) + 1e-3 * float(np.abs(bends).max()) or 1.0
        left, right = tangent(float(bends.min()) - step), tangent(float(bends.max()) + step)
        while right.slope < 0:
            step *= 4
            left, right = right, tangent(right.at + step)
        best, mixtures = lowest_point(tangent, left, right, 1e-12)
        return best.value, [(outer * inner, plan) for outer, mixture in mixtures for inner, plan in mixture]

    def distribution(self, center: Sample, tolerance: float) -> Sample:
        """`center` is the sample that the points come from."""
        value, mixture = self.worst_case()
        mixture = [(share, plan) for share, plan in mixture if share > 0]
        rows = np.tile(np.arange(len(self.X)), len(mixture))
        placed = np.column_stack([rows, np.vstack([self._places(plan) for _, plan in mixture])])
        placed, merged = np.unique(placed, axis=0, return_inverse=True)
        masses = np.bincount(merged.ravel(), np.concatenate([share * self.weights for share, _ in mixture])).astype(
            float
        )
        origins, places = placed[:, 0].astype(np.intp), placed[:, 1:]
        unspent = self.radius - sum(share * plan.cost for share, plan in mixture)
        if unspent * self.least_price > 1e-3 * tolerance:
            origins, masses, places = self._escaped(origins, masses, places, unspent, value - tolerance / 2)
        return center.moved(origins, masses, X=places)[masses > 0]

    def _places(self, plan: Response) -> Vector:
        places = self.X.copy()
        for piece, (columns, climb) in self.climbs.items():
            chosen = np.flatnonzero(plan.choices[:, self.loss.term_of[piece]] == piece)
            steps = np.sign(self.slopes[piece, columns]) / self.costs.features[columns]
            places[np.ix_(chosen, columns)] += climb.moves(plan.price)[chosen] * steps
        return np.where(places == self.X, places, np.clip(places, self.box.lower, self.box.upper))

    def _escaped(
        self, origins: Indices, masses: Vector, places: Vector, budget: float, target: float
    ) -> tuple[Indices, Vector, Vector]:
        """Spend `budget` on part of one atom, in a direction with no bound. Its mass halves until `target` is met."""
        shift = budget * steepest_direction(self.escape, self.order) / self.costs.features
        loss, scores, rise = self.loss, self.loss.scores(places), self.loss.slopes @ shift
        shifted = scores + loss.threshold(scores, masses) * loss.shifts
        shortfalls = loss.losses(shifted) - shifted[:, loss.best(rise[None])[0]].sum(axis=1)
        source = int(np.lexsort((-masses, shortfalls))[0])
        for mass in masses[source] / 2.0 ** np.arange(60):
            split = np.append(masses, mass)
            split[source] -= mass
            if loss.risk(np.vstack([scores, scores[source] + rise / mass]), split) >= target - 1e-11 * abs(target):
                break
        return np.append(origins, origins[source]), split, np.vstack([places, places[source] + shift / mass])
