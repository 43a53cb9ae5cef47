"""The rows of two centres as a linear model sees them, and the scenarios that nature may choose between them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.formulations.levels import indicators
from pyomo_dro.formulations.linear_model import LinearModel
from pyomo_dro.maths.centers import Centers
from pyomo_dro.maths.inner import SIGNS, inner_for
from pyomo_dro.program import Affine, Term

BLEND = np.dtype([("along", float), ("reach", float), ("heading", object)])
"""The point ``first end + along * (second end - first end) + reach * heading``. All of one round share a heading."""

WIDE = 64
"""From this many columns, a scenario in the 2-norm is a `BLEND`, so that the master's matrices do not grow with it."""


class Scenarios(NamedTuple):
    """Points that nature may choose for pairs. Each has the label ``-signs``, so that its omega is ``signs * coef``."""

    pairs: Indices
    signs: Vector
    X: Any
    """The numeric columns: a row of numbers each, or a `BLEND`."""
    levels: Indices
    costs: Vector
    """Of features and categories, from the pair's first end."""
    detours: Vector
    spreads: Vector
    """The half-widths of a box around `X` whose points all cost no more. Without columns, there is no box."""

    def rows(self, chosen: Any) -> Scenarios:
        return Scenarios(*(field[chosen] for field in self))

    @staticmethod
    def joined(parts: list[Scenarios]) -> Scenarios:
        return Scenarios(*map(np.concatenate, zip(*parts, strict=True)))


class Ends:
    """The rows of both centres as a model sees them."""

    def __init__(self, model: LinearModel, centers: Centers) -> None:
        self.model, self.centers, self.costs, levels = model, centers, centers.costs, model.levels
        self.inner = inner_for(self.costs.norm)
        self.signs = [sample.signs for sample in centers.samples]
        self.numbers = [levels.numbers(s) if levels else np.empty((len(s), 0), np.intp) for s in centers.samples]
        self.changeable = levels.changeable(self.costs) if levels else np.empty(0, np.intp)
        self.blends = self.costs.norm == 2 and len(centers.movable) >= WIDE

    def items(self, pairs: Indices) -> tuple[Indices, Vector]:
        """For each pair and each label that it can have: the pair's position, and the sign."""
        positions = np.arange(len(pairs))
        if self.costs.label == math.inf:
            return positions, -self.signs[0][self.centers.split(pairs)[0]]
        return np.repeat(positions, 2), np.tile(SIGNS, len(pairs))

    def relabelling(self, pairs: Indices, signs: Vector) -> tuple[Vector, Vector]:
        """The cost and the detour of the label."""
        first, second = (own[rows] == signs for own, rows in zip(self.signs, self.centers.split(pairs), strict=True))
        return np.where(first, self.costs.label, 0.0), np.where(first & second, 2 * self.costs.label, 0.0)

    def spending(self, scenarios: Scenarios) -> Vector:
        """The whole cost and the whole detour of each scenario: shape (2, scenarios)."""
        costs, detours = self.relabelling(scenarios.pairs, scenarios.signs)
        own = self.centers.detours.reshape(-1)[scenarios.pairs]
        return np.array([costs + scenarios.costs, detours + scenarios.detours + own])

    def at_end(self, pairs: Indices, side: int) -> Scenarios:
        """Each pair's first or second end itself."""
        ends = self.centers.split(pairs)
        rows, origins = ends[side], self.numbers[0][ends[0]]
        levels = self.numbers[side][rows]
        costs = side * self.centers.lengths[ends] + self.switching(origins, levels)
        X = blend(np.full(len(pairs), side), 0.0, None) if self.blends else self.centers.features[side][rows]
        signs, nothing = -self.signs[side][rows], np.zeros(len(pairs))
        return Scenarios(pairs, signs, X, levels, costs, nothing, np.empty((len(pairs), 0)))

    def features(self, scenarios: Scenarios) -> Vector:
        X = scenarios.X
        if self.blends:
            first, second = map(np.ndarray.__getitem__, self.centers.features, self.centers.split(scenarios.pairs))
            X = first + X["along"][:, None] * (second - first)
            if (found := _headings(scenarios.X)) is not None:
                X += scenarios.X["reach"][:, None] * found[0][found[1]]
        return np.asarray(X)

    def arguments(self, scenarios: Scenarios, sizes: Affine) -> Affine:
        """Of the loss, without the attack. `sizes` bound the absolute coefficients, for the boxes."""
        model, X, signs, levels = self.model, scenarios.X, scenarios.signs, self.model.levels
        if self.blends:
            scores, shares = model.intercept, (1 - X["along"], X["along"])
            for sample, rows, share in zip(
                self.centers.samples, self.centers.split(scenarios.pairs), shares, strict=True
            ):
                scores += model.coef.premultiplied(sample.X)[rows] * share
            if (found := _headings(X)) is not None:
                scores += model.coef.premultiplied(found[0])[found[1]] * X["reach"]
            arguments = scores * signs
        else:
            parts = [(model.coef, X * signs[:, None])]
            parts += [(model.intercept, signs[:, None])] if model.intercept.terms else []
            parts += [(sizes, scenarios.spreads)] if scenarios.spreads.size else []
            columns = np.concatenate([variables.terms[0].columns for variables, _ in parts])
            arguments = Affine(len(signs), [Term(columns, np.hstack([matrix for _, matrix in parts]))])
        if levels is not None:
            arguments += levels.coef.premultiplied(indicators(scenarios.levels, levels.coef.size)) * signs
        return arguments

    def switching(self, old: Indices, new: Indices) -> Vector:
        return np.asarray((old != new)[:, self.changeable] @ self.costs.categories[self.changeable])


def blend(along: Vector, reach: Vector | float, heading: Vector | None) -> Any:
    blends = np.empty(len(along), BLEND)
    blends["along"], blends["reach"] = along, reach
    blends["heading"].fill(heading)
    return blends


def _headings(blends: Any) -> tuple[Vector, Indices] | None:
    """The distinct headings that any blend moves along, and which of them each has."""
    distinct = {id(heading): heading for heading in blends["heading"][blends["reach"] != 0]}
    number = {key: position for position, key in enumerate(distinct)}
    chosen = np.array([number.get(id(heading), 0) for heading in blends["heading"]], np.intp)
    return (np.array(list(distinct.values())), chosen) if distinct else None
