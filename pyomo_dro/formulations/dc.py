"""``sup over x of loss(omega.x + offset) - sum_k weights[k] * norm(x - anchors[k])`` for one or two anchors."""

from __future__ import annotations

import math

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.pair_expansion import inner_bounds
from pyomo_dro.formulations.pair_oracle import way_through
from pyomo_dro.maths.inner import Batch, NormInner, Prices, inner_for
from pyomo_dro.maths.norms import bound_norm, dual_order, norm
from pyomo_dro.maths.rules import Found, Rule
from pyomo_dro.program import Affine, LossRows, NonNegative, Program, RowGenerator, Separation

FEASIBILITY = 2e-7
"""How far, relatively, the weights may fall short of the loss's steepness before the supremum counts as infinite."""
EXTRA_SLOPES = np.linspace(0, 1, 17)


class OneAnchor(RowGenerator):
    """The supremum is at the anchor if the weight is at least the steepness, and infinite otherwise."""

    lazy = False

    def __init__(
        self, rule: Rule, omega: Affine, offset: Affine, anchors: Vector, weights: Affine, order: float
    ) -> None:
        self.rule, self.loss, self.omega, self.weights, self.order = rule, rule.loss, omega, weights, order
        self.anchors, self.argument = anchors, offset + anchors[0] @ omega
        self.is_fixed = not (omega.terms or weights.terms)

    def first_rows(self, program: Program) -> Affine:
        bound = self._bound(program)
        program.add(LossRows(self.loss, self.argument, bound))
        return bound

    def _bound(self, program: Program) -> Affine:
        """A variable for the value, and the rows that keep it finite."""
        if not self.is_fixed:
            limit = self.weights.sum() * (1 / self.loss.lipschitz)
            bound_norm(program, self.omega, dual_order(self.order), limit, 0.1)
        return program.variables(start=self.loss.value(self.argument(program.start)) + 1)

    def shortfall(self, values: Vector) -> float:
        """By how much the weights' sum falls short of the steepness; infinite if by more than rounding."""
        weights, steepness = (
            self.weights(values),
            self.loss.lipschitz * norm(self.omega(values), dual_order(self.order)),
        )
        short = max(steepness - weights.sum(), -2 * weights.min(), 0.0)
        return float(short) if short <= FEASIBILITY * max(1.0, steepness) else math.inf

    def separate(self, values: Vector, tolerance: float) -> Separation:
        return Separation(self.tight_value(values))

    def tight_value(self, values: Vector) -> float:
        return math.inf if self.shortfall(values) == math.inf else float(self.loss.value(self.argument(values))[0])


class TwoAnchors(OneAnchor):
    """A decision rule is stated in full. The exact value has a row for each maximiser found."""

    def __init__(
        self, rule: Rule, omega: Affine, offset: Affine, anchors: Vector, weights: Affine, order: float
    ) -> None:
        super().__init__(rule, omega, offset, anchors, weights, order)
        self.inner, self.step = inner_for(order), anchors[1] - anchors[0]
        self.length = norm(self.step, order)
        self.lazy = not rule.is_finite

    def first_rows(self, program: Program) -> Affine:
        if self.rule.is_finite:
            return self.all_rows(program)
        bound = self.bound = self._bound(program)
        self.sideways = None
        if not self.is_fixed:
            program.add(NonNegative(self.weights, weight=0.1))
            if self.order == 2:  # rows in the size of omega across the step hold for every direction at once
                self.sideways, unit = program.variables(start=1.0), self.step / (self.length or 1.0)
                bound_norm(program, self.omega - (unit @ self.omega) * unit, 2, self.sideways, 0.1)
        program.add(self._rows(np.array([0 * self.step, self.step])))
        return bound

    def all_rows(self, program: Program) -> Affine:
        if not self.rule.is_finite:
            raise UnsupportedModelError(
                "the exact constraint has no finite form for a smooth loss. Solve the model with "
                "SolverFactory('dro'), or choose approximation='affine' (with segments=, as tight as you like)."
            )
        bound, knots = program.variables(start=self.loss.value(self.argument(program.start)) + 1), self.rule.knots
        if self.is_fixed:
            inner = self._inner(program.start, 0.0)
            move = inner.best(np.zeros(len(knots), np.intp), knots)
            values = knots * move.gain - inner.prices.of(move) - inner.prices.toll * self.length
            bounds = [
                Affine.of(value if knot or not self.rule.is_static else 0.0)
                for knot, value in zip(knots, values, strict=True)
            ]
        else:
            prices = self.weights[0], self.weights[1]
            bounds = inner_bounds(program, self.rule, self.omega, self.step[None], prices, self.order)
        heights = [self.argument * knot + inner_bound for knot, inner_bound in zip(knots.tolist(), bounds, strict=True)]
        for family in self.rule.finite_rows(heights, bound):
            program.add(family)
        return bound

    def _rows(self, shifts: Vector) -> LossRows:
        costs, detours = way_through(shifts, self.step, np.array(self.length), self.order)
        prices = self.weights.premultiplied(np.column_stack([costs, self.length + detours - costs]))
        gains = self.omega.premultiplied(shifts)
        if self.sideways is not None:
            along = shifts @ self.step / (self.length**2 or 1.0)
            across = np.linalg.norm(shifts - np.outer(along, self.step), axis=1)
            gains = (self.step @ self.omega) * along + self.sideways * across
        return LossRows(self.loss, self.argument + gains, self.bound + prices, weight=1 / len(shifts))

    def _inner(self, values: Vector, raised: float) -> NormInner:
        """With both weights raised by this part of their sum, and just enough to make the supremum attained."""
        lam, lam_hat = self.weights(values).tolist()
        toll = lam_hat + self.shortfall(values) / 2 + (raised + 4e-16) * abs(lam + lam_hat)
        zero = np.zeros(1, np.intp)
        batch = Batch(zero, zero, np.ones(1), np.array([self.length]))
        return self.inner(self.omega(values), Prices(lam - lam_hat, toll), (self.anchors[:1], self.anchors[1:]), batch)

    def _search(self, inner: NormInner, values: Vector, tolerance: float) -> Found:
        return self.rule.search(inner, self.argument(values), inner.batch.lengths, np.full(1, -np.inf), tolerance)

    def tight_value(self, values: Vector) -> float:
        if self.shortfall(values) == math.inf:
            return math.inf
        inner = self._inner(values, 0.0)
        return float(self._search(inner, values, 1e-10).bound[0]) - inner.prices.toll * self.length

    def separate(self, values: Vector, tolerance: float) -> Separation:
        bound = self.tight_value(values)
        if not self.lazy or bound == math.inf:
            return Separation(bound)
        inner = self._inner(values, 0.0 if self.is_fixed else tolerance**2)
        slopes = np.append(self.loss.lipschitz * EXTRA_SLOPES, self._search(inner, values, tolerance / 10).slopes)
        shifts = np.unique(inner.shifts(np.zeros(len(slopes), np.intp), slopes), axis=0)
        violated = self._rows(shifts).violation(values) > tolerance
        return Separation(bound, [self._rows(shifts[violated])] if violated.any() else [])
