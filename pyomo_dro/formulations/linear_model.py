"""A linear model under attack: what every margin and regression loss is paid on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyomo_dro.arrays import Vector, side_by_side
from pyomo_dro.formulations.levels import Levels, indicators
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.norms import bound_norm, dual_order, norm
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, Program, Term
from pyomo_dro.program.generator import FlatDirection

SMALL = 100_000
"""Up to this many entries, a copy of the data with a column of ones is quicker than a term for the intercept."""


@dataclass(frozen=True)
class WeightedNorm:
    """``norm(scale * coef, order)``."""

    scale: Vector
    order: float

    @staticmethod
    def dual_of(costs: Costs) -> WeightedNorm:
        """The score's steepest slope per unit of transport cost."""
        return WeightedNorm(1 / costs.features, dual_order(costs.norm))

    def __call__(self, coef: Vector) -> float:
        return norm(self.scale * coef, self.order)

    def same_as(self, other: WeightedNorm) -> bool:
        return self.order == other.order and np.array_equal(self.scale, other.scale)

    def bound(self, program: Program, coef: Affine, limit: Affine, weight: float) -> None:
        """Add ``self(coef) <= limit``. `weight` estimates its dual value."""
        scaled = coef if (self.scale == 1).all() else coef * self.scale
        counted = scaled if self.scale.all() else scaled[np.flatnonzero(self.scale)]
        bound_norm(program, counted, self.order, limit, weight)


@dataclass(frozen=True)
class LinearModel:
    """The score ``coef . x + intercept + level coefficients``.

    An attacker moves it by up to ``attack_radius * attack_norm(coef)``. The coefficients, the intercept and the
    level coefficients are plain vectors of variables, and no two share one.
    """

    coef: Affine
    intercept: Affine
    attack_radius: float
    attack_norm: WeightedNorm
    levels: Levels | None = None

    @property
    def is_attacked(self) -> bool:
        return self.attack_radius > 0 and bool(self.attack_norm.scale.any())

    def scores(self, sample: Sample) -> Affine:
        X, levels = sample.X, self.levels
        parts = [(self.coef, X), *([(self.intercept, np.ones((X.shape[0], 1)))] if self.intercept.terms else [])]
        if levels is not None:
            parts.append((levels.coef, indicators(levels.numbers(sample), levels.coef.size)))
        columns = np.concatenate([variables.terms[0].columns for variables, _ in parts])
        if X.shape[0] > len(columns) and (levels is not None or X.size <= SMALL):
            return Affine(X.shape[0], [Term(columns, side_by_side([matrix for _, matrix in parts]))])
        scores = self.coef.premultiplied(X) + self.intercept
        return scores if levels is None else scores + levels.coef.premultiplied(parts[-1][1])

    def parameters(self, values: Vector, costs: Costs | None) -> Vector:
        """`values` with zeros for all but this model's parameters; with `costs`, those of fixed features."""
        chosen = [term.columns for term in self.intercept.terms]
        chosen.append(self.coef.terms[0].columns[slice(None) if costs is None else np.isinf(costs.features)])
        if self.levels is not None:
            changing = np.isin(self.levels.column_of, () if costs is None else self.levels.changeable(costs))
            chosen.append(self.levels.coef.terms[0].columns[~changing])
        kept, columns = np.zeros(len(values)), np.concatenate(chosen)
        kept[columns] = values[columns]
        return kept

    def flat_directions(self, samples: Sequence[Sample], values: Vector, costs: Costs | None) -> list[FlatDirection]:
        """A column's level coefficients can all shift against the intercept, and an absent level has no effect.

        Preferred is an average of zero over the levels present, and that average for an absent level. Without an
        intercept the averages are made equal. `costs` is None when nature changes nothing.
        """
        if self.levels is None:
            return []
        levels, columns, coef = self.levels, self.levels.coef.terms[0].columns.tolist(), self.levels.coef(values)
        present = (
            np.bincount(np.vstack([levels.numbers(sample) for sample in samples]).ravel(), minlength=len(coef)) > 0
        )
        offered = set() if costs is None else set(levels.changeable(costs).tolist())
        shifts, absent = [], []
        for number, (first, choices) in enumerate(zip(levels.starts.tolist(), levels.choices, strict=True)):
            own = range(first, first + len(choices))
            seen = [level for level in own if present[level]]
            average = dict.fromkeys((columns[level] for level in seen), 1 / len(seen))
            shifts.append(FlatDirection(dict.fromkeys(columns[own.start : own.stop], 1.0), average))
            if len(seen) == len(own):
                continue
            low, high = (coef[seen].min(), coef[seen].max()) if number in offered else (-np.inf, np.inf)
            for level in (level for level in own if not present[level] and low - 1e-7 <= coef[level] <= high + 1e-7):
                move = {columns[level]: 1.0}
                absent.append(FlatDirection(move, _less(move, average), (low - coef[level], high - coef[level])))
        base = (
            FlatDirection({int(self.intercept.terms[0].columns[0]): 1.0}, {}) if self.intercept.terms else shifts.pop()
        )
        return [FlatDirection(_less(s.move, base.move), _less(s.residual, base.residual)) for s in shifts] + absent

    def attack_at(self, values: Vector) -> float:
        return self.attack_radius * self.attack_norm(self.coef(values))

    def attack(self, program: Program, radius: float = 0.0) -> Affine:
        """An expression that is at least what the attacker gains. A ball's `radius` only improves the start."""
        if not self.is_attacked:
            return Affine(1)
        size = program.variables(start=0.5 / (self.attack_radius + 2 * radius))
        self.attack_norm.bound(program, self.coef, size, self.attack_radius / 2 + radius)
        return self.attack_radius * size


def _less(first: dict[int, float], second: dict[int, float]) -> dict[int, float]:
    return first | {column: -value for column, value in second.items()}
