"""The five built-in divergences, each with its worst case in closed form and its cones."""

from abc import abstractmethod
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from pyomo_dro.arrays import Vector
from pyomo_dro.divergences.base import Divergence, WorstCase
from pyomo_dro.divergences.rows import exponential_rows, quadratic_rows
from pyomo_dro.maths.tensors import Array, finite_positive, positive_part, row_sums
from pyomo_dro.program import Affine, NonNegative, Program

LEAST_LOG = -600.0
"""The logarithm of a probability that is still far from underflow."""
STRONG = 100.0
"""Past this strength an exponential cone holds the losses only in digits that a conic solver does not resolve."""


class _Scaled(Divergence):
    def __init__(self, strength: Any) -> None:
        self._strength = strength if callable(strength) else finite_positive(strength, "strength")

    @property
    def strength(self) -> float:
        return finite_positive(self._strength, "strength")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._strength})"


class KL(_Scaled):
    """Kullback-Leibler: ``f(x) = x log x - x + 1``. The risk is ``strength * log E exp(loss / strength)``."""

    def conjugate(self, t: Array) -> Array:
        return self.strength * array_namespace(t).expm1(t / self.strength)

    def density(self, t: Array) -> Array:
        return array_namespace(t).exp(t / self.strength)

    @property
    def curvature(self) -> float:
        return self.strength

    def conjugate_rows(self, program: Program, excess: Affine, weight: Vector) -> Affine:
        return exponential_rows(program, excess, self.strength, weight)

    @property
    def has_accurate_rows(self) -> bool:
        return self.strength <= STRONG

    def worst_case_from_logs(self, losses: Vector, log_probabilities: Vector) -> WorstCase:
        held = np.maximum(log_probabilities, LEAST_LOG)  # the rest of a tiny probability is a lower loss
        return self.worst_case(losses + self.strength * (log_probabilities - held), np.exp(held))

    def solve(self, gaps: Array, base: Array) -> WorstCase:
        xp = array_namespace(gaps)
        masses = base * self.density(gaps)
        total = row_sums(masses)
        # A large strength puts the total so near 1 that only its distance from 1 holds any digits.
        shortfall = row_sums(base * xp.expm1(gaps / self.strength))
        near_one = shortfall > -0.5
        log_total = xp.where(near_one, xp.log1p(xp.where(near_one, shortfall, 0.0)), xp.log(total))
        return WorstCase(self.strength * log_total[..., 0], masses / total)


class ChiSquared(_Scaled):
    """Chi-squared: ``f(x) = (x^2 - 1) / 2``. The worst-case density is linear in the loss, cut off at 0."""

    def conjugate(self, t: Array) -> Array:
        return positive_part(t) ** 2 / (2 * self.strength) + self.strength / 2

    def density(self, t: Array) -> Array:
        return positive_part(t) / self.strength

    @property
    def curvature(self) -> float:
        return self.strength

    def conjugate_rows(self, program: Program, excess: Affine, weight: Vector) -> Affine:
        return quadratic_rows(program, excess, self.strength, weight)

    def solve(self, gaps: Array, base: Array) -> WorstCase:
        xp = array_namespace(gaps)
        ordered, mass_before = _descending(gaps, base)
        # E max(loss - mu, 0) with mu at each loss, as a sum of non-negative terms so that nothing cancels.
        steps = mass_before[..., 1:] * (ordered[..., :-1] - ordered[..., 1:])
        excess = xp.cumulative_sum(steps, axis=-1, include_initial=True)
        cutoff = xp.min(xp.where(excess < self.strength, ordered, 0.0), axis=-1, keepdims=True)
        active = xp.where(gaps >= cutoff, base, 0.0)
        slope = active * (gaps - cutoff) / self.strength
        weights = slope + positive_part(1 - row_sums(slope)) * (active / row_sums(active))
        penalty = self.strength / 2 * (weights - base) ** 2 / xp.where(base > 0, base, 1.0)
        return WorstCase(xp.sum(weights * gaps - penalty, axis=-1), weights)


class CVaR(Divergence):
    """``f(x) = 0`` up to ``1 / tail``, infinite beyond. The risk is the mean of the worst ``tail`` of the losses."""

    def __init__(self, tail: Any) -> None:
        self._tail = tail if callable(tail) else _share(tail)

    @property
    def tail(self) -> float:
        return _share(self._tail)

    def __repr__(self) -> str:
        return f"CVaR({self._tail})"

    def conjugate(self, t: Array) -> Array:
        return positive_part(t) / self.tail

    def density(self, t: Array) -> Array:
        return array_namespace(t).astype(t > 0, t.dtype) / self.tail

    def conjugate_rows(self, program: Program, excess: Affine, weight: Vector) -> Affine:
        program.add(NonNegative(excess, weight=weight / self.tail))
        return excess * (1 / self.tail)

    def solve(self, gaps: Array, base: Array) -> WorstCase:
        xp = array_namespace(gaps)
        ordered, mass_before = _descending(gaps, base)
        quantile = xp.min(xp.where(mass_before < self.tail, ordered, 0.0), axis=-1, keepdims=True)
        quantile = xp.maximum(quantile, xp.min(xp.where(base > 0, gaps, 0.0), axis=-1, keepdims=True))
        above = base * self.density(gaps - quantile)
        tied = xp.where(gaps == quantile, base, 0.0)
        weights = above + positive_part(1 - row_sums(above)) * (tied / row_sums(tied))
        return WorstCase(xp.sum(weights * gaps, axis=-1), weights)


class _Linear(_Scaled):
    """A penalty under which moving a unit of mass has a fixed price, so that mass moves only to the worst draw."""

    @property
    @abstractmethod
    def price(self) -> float:
        """The penalty for taking a unit of mass from one draw and giving it to another."""

    @property
    def limit(self) -> float:
        return self.strength

    def conjugate(self, t: Array) -> Array:
        return array_namespace(t).clip(t, min=self.limit - self.price)

    def density(self, t: Array) -> Array:
        return array_namespace(t).astype(t >= self.limit - self.price, t.dtype)

    def conjugate_rows(self, program: Program, excess: Affine, weight: Vector) -> Affine:
        # Bounding the excess itself on both sides would leave no interior at a small strength.
        bound = program.variables(excess.size, start=1.0, local=True)
        for room in (bound - excess, (bound + self.price) * (1 / max(self.price, 1.0)), -excess):
            program.add(NonNegative(room, weight=weight / 2))
        return bound

    def solve(self, gaps: Array, base: Array) -> WorstCase:
        xp = array_namespace(gaps)
        moves = gaps < -self.price
        worst = xp.astype(gaps == 0, gaps.dtype)
        weights = xp.where(moves, 0.0, base) + row_sums(xp.where(moves, base, 0.0)) * worst / row_sums(worst)
        return WorstCase(xp.sum(base * xp.where(moves, -self.price, gaps), axis=-1), weights)


class AbsoluteValue(_Linear):
    """``f(x) = |x - 1|``. Draws more than ``2 * strength`` below the worst give it their mass."""

    @property
    def price(self) -> float:
        return 2 * self.strength


class Hinge(_Linear):
    """``f(x) = max(x - 1, 0)``. Draws more than ``strength`` below the worst give it their mass."""

    @property
    def price(self) -> float:
        return self.strength


def _share(tail: Any) -> float:
    value = finite_positive(tail, "tail")
    if value > 1:
        raise ValueError(f"tail is a share of the draws and must be at most 1, not {value}")
    return value


def _descending(gaps: Array, base: Array) -> tuple[Array, Array]:
    """Return each row from its largest value down, and the base probability that precedes each place."""
    xp = array_namespace(gaps)
    order = xp.argsort(-gaps, axis=-1, stable=False)
    masses = xp.take_along_axis(xp.broadcast_to(base, gaps.shape), order[..., :-1], axis=-1)
    mass_before = xp.cumulative_sum(masses, axis=-1, include_initial=True)
    return xp.take_along_axis(gaps, order, axis=-1), mass_before
