"""The centres of two balls: the distances between their rows, and the cheapest plan from one to the other."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Vector, to_dense
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.maths.alignment import aligned, class_codes
from pyomo_dro.maths.metric import Costs, Metric
from pyomo_dro.maths.sample import Sample
from pyomo_dro.maths.transport import Plan, best_plan, row_chunks

MOST_PAIRS = 100_000_000
"""A solve holds three numbers per pair: 2.4 GB at this size."""
ROUNDING = 1e-10
"""Costs and probabilities that differ by less, relatively, are equal."""
KEPT_COSTS = 3

_known: WeakKeyDictionary[Sample, WeakKeyDictionary[Sample, dict[Any, Centers]]] = WeakKeyDictionary()


def wasserstein_distance(a: Sample, b: Sample, metric: Metric = Metric()) -> float:
    """The least expected cost of moving `a` to `b`; infinite if they differ in something that never changes.

    Columns are matched by name where both samples have names. Labels, if any, are two classes.
    """
    if not isinstance(metric, Metric):
        raise TypeError(f"metric must be a Metric, not {type(metric).__name__}. Write Metric(norm=...).")
    first = aligned(a, b)[0]
    return Centers.of(a, b, metric.resolved(first.columns, first.category_columns)).distance


class Centers:
    """Two samples, aligned and without rows of weight 0. Make it with `of`, which remembers the work.

    Attributes
    ----------
    samples, weights
        Each centre and its probabilities.
    features
        Each centre's numeric columns, dense.
    points
        Each centre's numeric columns of finite cost, times that cost: the transport norm is the plain one there.
    groups
        For each centre, a number per row. Rows with different numbers are infinitely far apart.
    distance
        The Wasserstein distance.
    plan
        A cheapest plan; it exists if the distance is finite.
    detours
        Shape (N, M): by how much a pair's cost exceeds its potentials in that plan. It is 0 on the pairs that a
        cheapest plan may use, and any plan costs ``distance + expected detour``.
    """

    def __init__(self, first: Sample, second: Sample, costs: Costs) -> None:
        first, second = (s if s.weights.all() else s[s.weights > 0] for s in aligned(first, second))
        if len(first) * len(second) > MOST_PAIRS:
            raise UnsupportedModelError(
                f"The samples have {len(first):,} x {len(second):,} pairs of rows, and the limit is {MOST_PAIRS:,}. "
                "Subsample one, or merge equal rows into weights."
            )
        self.samples, self.costs, self.shape = (first, second), costs, (len(first), len(second))
        self.movable = np.flatnonzero(costs.features < math.inf)
        self.features = [to_dense(sample.X) for sample in self.samples]
        self.points = [X[:, self.movable] * costs.features[self.movable] for X in self.features]
        self.labels = None if first.y is None else class_codes(first, second)
        self.groups, self.mismatch = self._group()
        self.weights, self.distance = (first.weights, second.weights), math.inf
        if self.mismatch is None:
            totals = [np.bincount(groups, weights) for groups, weights in zip(self.groups, self.weights, strict=True)]
            self.weights = (first.weights, second.weights * (totals[0] / totals[1])[self.groups[1]])
            self._transport()

    @staticmethod
    def of(first: Sample, second: Sample, costs: Costs) -> Centers:
        """`costs` follows the columns of ``aligned(first, second)``. The result lives as long as both samples do."""
        key = (costs.norm, costs.label, costs.exponent, costs.features.tobytes(), costs.categories.tobytes())
        known = _known.setdefault(first, WeakKeyDictionary()).setdefault(second, {})
        centers = known.get(key) or Centers(first, second, costs)
        known[key] = centers
        for old in list(known)[:-KEPT_COSTS]:
            known.pop(old, None)
        return centers

    def inner_ball(self, radii: tuple[float, float]) -> int | None:
        """The number of a ball that lies inside the other, if one does. Balls that do not meet are an error."""
        if self.mismatch is not None:
            raise ValueError(f"The balls do not intersect: their centres are infinitely far apart, as {self.mismatch}")
        if sum(radii) < self.distance * (1 - ROUNDING):
            raise ValueError(
                f"The balls do not intersect: the radii sum to {sum(radii):.12g}, and must sum to at least "
                f"the distance between the centres, which is {self.distance:.12g}."
            )
        if min(radii) == 0 or abs(radii[0] - radii[1]) >= self.distance:
            return int(radii[1] < radii[0])
        return None

    def overlap(self, radii: tuple[float, float]) -> float:
        """By how much the radii exceed the distance; 0 if the balls touch, up to rounding."""
        spare = sum(radii) - self.distance
        return spare if spare > 1e-14 * self.distance else 0.0

    def split(self, pairs: Indices) -> tuple[Indices, Indices]:
        """Each pair's row in the first centre, and in the second."""
        return np.divmod(pairs, self.shape[1])

    @cached_property
    def lengths(self) -> Vector:
        """Shape (N, M): the numeric part of each pair's cost."""
        from scipy.spatial.distance import cdist

        if not len(self.movable):
            return np.zeros(self.shape)
        named = {1.0: "cityblock", 2.0: "euclidean", math.inf: "chebyshev"}.get(self.costs.norm)
        return np.asarray(cdist(*self.points, named) if named else cdist(*self.points, "minkowski", p=self.costs.norm))

    def cost_matrix(self) -> Vector:
        """A new array of shape (N, M): the whole cost of each pair."""
        total, (first, second) = self.lengths.copy(), self.samples
        for rows in row_chunks(*self.shape):
            if first.coded is not None and second.coded is not None:
                changed = np.zeros_like(total[rows])
                for k in np.flatnonzero(self.costs.categories < math.inf):
                    changed += self.costs.categories[k] * (first.coded.codes[rows, k, None] != second.coded.codes[:, k])
                total[rows] += changed ** (1 / self.costs.exponent)
            if self.labels is not None and self.costs.label < math.inf:
                total[rows] += self.costs.label * (self.labels[0][rows, None] != self.labels[1])
            total[rows][self.groups[0][rows, None] != self.groups[1]] = math.inf
        return total

    @cached_property
    def bridges(self) -> Indices:
        """Pairs that join the plan's separate parts in a ring within each group, so that mass can flow on all."""
        from scipy.sparse.csgraph import connected_components

        first, second = self.split(self.plan.pairs)
        nodes = sum(self.shape)
        graph = sp.coo_array((np.ones(len(first)), (first, second + self.shape[0])), (nodes, nodes))
        leaders = np.unique(connected_components(graph, directed=False)[1][first], return_index=True)[1]
        leaders = leaders[np.argsort(self.groups[0][first[leaders]], kind="stable")]
        _, starts, sizes = np.unique(self.groups[0][first[leaders]], return_index=True, return_counts=True)
        following = np.arange(1, len(leaders) + 1)
        following[starts + sizes - 1] = starts
        return np.setdiff1d(first[leaders] * self.shape[1] + second[leaders[following]], self.plan.pairs)

    def _transport(self) -> None:
        gains = self.cost_matrix()
        np.negative(gains, out=gains)
        nearest = np.arange(self.shape[0]) * self.shape[1] + gains.argmax(axis=1)
        self.plan: Plan = best_plan(self.weights, gains, np.concatenate([self._staircase(), nearest]), 0.0)
        self.distance = abs(float(self.plan.masses @ gains.reshape(-1)[self.plan.pairs]))
        first, second = self.plan.potentials
        self.detours = np.subtract(first[:, None], gains, out=gains)
        self.detours += second
        noise = 2 * max(np.abs(self.detours.reshape(-1)[self.plan.pairs]).max(), -self.detours.min())
        self.detours[self.detours <= max(noise, 1e-13 * self.distance)] = 0.0

    def _staircase(self) -> Indices:
        """The pairs of a plan that pours one centre into the other, group by group."""
        orders = [np.argsort(groups, kind="stable") for groups in self.groups]
        ends = [np.cumsum(weights[order]) for weights, order in zip(self.weights, orders, strict=True)]
        found = []
        for side in (0, 1):  # each row meets the other centre's row at the level where it starts
            own, other = orders[side], orders[1 - side]
            groups, other_groups = self.groups[side][own], self.groups[1 - side][other]
            met = np.searchsorted(ends[1 - side], np.append(0.0, ends[side][:-1]), "right")
            met = np.clip(
                met, np.searchsorted(other_groups, groups), np.searchsorted(other_groups, groups, "right") - 1
            )
            found.append(other[met] * self.shape[1] + own if side else own * self.shape[1] + other[met])
        return np.concatenate(found)

    def _group(self) -> tuple[list[Indices], str | None]:
        """Rows that agree in all that never changes, and the reason if the centres weigh such groups differently."""
        fixed, (first, second) = {}, self.samples
        if self.labels is not None and self.costs.label == math.inf:
            fixed["the classes"] = np.concatenate(self.labels)
        for k in np.flatnonzero(self.costs.features == math.inf):
            fixed[f"the column {first.columns[k]!r}"] = np.concatenate([X[:, k] for X in self.features])
        if first.coded is not None and second.coded is not None:
            for k in np.flatnonzero(self.costs.categories == math.inf):
                codes = np.concatenate([first.coded.codes[:, k], second.coded.codes[:, k]])
                fixed[f"the categorical column {first.category_columns[k]!r}"] = codes
        signed, joint = np.concatenate([first.weights, -second.weights]), np.zeros(sum(self.shape), np.intp)

        def differs(groups: Indices) -> bool:
            return bool((np.abs(np.bincount(groups, signed)) > ROUNDING * np.bincount(groups, np.abs(signed))).any())

        for name, values in fixed.items():
            codes = np.unique(values, return_inverse=True)[1]
            if differs(codes):
                cure = "Use a finite cost"
                cure += ", or reweight one with match_classes(second, like=first)." if name == "the classes" else "."
                return [], f"they differ in the distribution of {name}, whose cost is infinite. {cure}"
            joint = np.unique(joint * len(codes) + codes, return_inverse=True)[1]
        if differs(joint):
            return [], f"they differ in the joint distribution of {' and '.join(fixed)}, whose costs are infinite."
        return np.split(joint, [len(first)]), None
