"""Divergence penalties, and the step from sampled losses to their risk and worst-case weights.

For the losses ``l`` of one data point under K perturbations with base probabilities ``p``::

    risk = max over distributions q of  q . l - sum_k p_k (eta f)(q_k / p_k)
         = min over mu of               mu + sum_k p_k (eta f)*(l_k - mu)

The code uses the array API, so it runs on NumPy arrays, and on PyTorch tensors on their own device.
A strength or a tail may be a mutable Pyomo Param, whose value is read at each use.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj, is_torch_array

from pyomo_dro.maths import numbers

__all__ = ["KL", "AbsoluteValue", "CVaR", "ChiSquared", "Divergence", "Hinge", "WorstCase"]

Array: TypeAlias = Any  # a NumPy array or a PyTorch tensor


class WorstCase(NamedTuple):
    """The risk, shape (N,), and the distributions that attain it, shape (N, K) with rows that sum to 1."""

    risk: Array
    weights: Array


class Divergence(ABC):
    """An f-divergence times its strength ``eta``, given by the conjugate of ``eta f`` on ``[0, inf)``.

    A subclass defines `conjugate` and `density`, and `limit` if the conjugate is not finite everywhere.
    Both methods get arrays of the caller's kind: ``array_api_compat.array_namespace(t)`` serves them all.
    """

    @abstractmethod
    def conjugate(self, t: Array) -> Array:
        """Return ``(eta f)*(t) = sup over x >= 0 of t x - eta f(x)``, elementwise, for ``t <= limit``."""

    @abstractmethod
    def density(self, t: Array) -> Array:
        """Return the conjugate's slope, elementwise, for ``t <= limit``; at a kink, that of either side."""

    @property
    def limit(self) -> float:
        """The end of the conjugate's domain: the price of a unit of mass where the base law has none."""
        return math.inf

    @property
    def curvature(self) -> float | None:
        """``eta f''(1)``, or None where that is not a positive number."""
        return None

    def worst_case(self, losses: Array, probabilities: Array | None = None) -> WorstCase:
        """Return each row's risk and worst-case weights.

        Parameters
        ----------
        losses : array or tensor, shape (N, K)
            The losses of N points under K draws. Any leading shape may stand for N.
        probabilities : array, shape (K,), optional
            The draws' base probabilities, scaled here to sum to 1; uniform by default. A draw of probability 0
            can receive weight only if `limit` is finite, as it is for `AbsoluteValue` and `Hinge`.

        Returns
        -------
        WorstCase
            Of the losses' kind and device. The weights are the risk's gradient in the losses, and PyTorch's
            autograd sees them as such.
        """
        losses = as_floats(losses, "losses")
        if losses.ndim == 0 or losses.shape[-1] == 0:
            raise ValueError(f"losses must have shape (N, K) with at least one draw, not {tuple(losses.shape)}")
        xp = array_namespace(losses)
        values = losses.detach() if is_torch_array(losses) else losses
        base = _base_probabilities(probabilities, values)
        reachable = values if math.isfinite(self.limit) else xp.where(base > 0, values, -math.inf)
        top = xp.max(reachable, axis=-1, keepdims=True)
        # Measured from the worst reachable loss, nothing overflows and a small strength is not rounded away.
        risk, weights = self.solve(xp.where(values < top, values - top, 0.0), base)
        risk = risk + top[..., 0]
        if values is not losses:
            risk = risk + xp.sum(weights * (losses - values), axis=-1)  # zero, but it carries the gradient
        return WorstCase(risk, weights)

    def solve(self, gaps: Array, base: Array) -> WorstCase:
        """Do the work of `worst_case` for checked losses whose largest is 0 in each row.

        This version bisects on ``mu`` in double precision. Override it where a closed form is known.
        """
        xp = array_namespace(gaps)
        dtype = gaps.dtype
        gaps, base = xp.astype(gaps, xp.float64), xp.astype(base, xp.float64)
        base = base / xp.sum(base)

        def masses(mu: Array) -> Array:
            return xp.where(base > 0, base * self.density(gaps - mu), 0.0)

        with np.errstate(all="ignore"):  # a trial mu may well make the density infinite
            low, high = self._bracket(masses, xp.ones_like(gaps[..., :1]))
            for _ in range(128):
                middle = (low + high) / 2
                if xp.all((middle == low) | (middle == high)):
                    break
                heavy = _total(masses(middle)) > 1
                low, high = xp.where(heavy, middle, low), xp.where(heavy, high, middle)
            weights = masses(high)
            jump = masses(low) - weights
            risk = high + _total(xp.where(base > 0, base * self.conjugate(gaps - high), 0.0))
        # What mass is missing is an atom: on a jump of the density, or else, at the limit, on the worst draw.
        missing = _positive_part(1 - _total(weights))
        on_jump = xp.isfinite(_total(jump)) & (_total(jump) > missing / 2)
        worst = xp.astype(gaps == 0, xp.float64) * (1.0 if math.isfinite(self.limit) else base)
        atom = xp.where(on_jump, jump, worst)
        weights = weights + missing * atom / _total(atom)
        if not (xp.all(xp.isfinite(risk)) and xp.all(weights >= 0)):
            raise ValueError(f"{type(self).__name__} needs a finite conjugate and a non-negative density below `limit`")
        return WorstCase(xp.astype(risk[..., 0], dtype), xp.astype(weights, dtype))

    def _bracket(self, masses: Callable[[Array], Array], ones: Array) -> tuple[Array, Array]:
        """Return values of mu with mass at least 1 (or at the limit), and with mass at most 1."""
        xp = array_namespace(ones)
        low, high = -min(1.0, self.limit) * ones, max(1.0, 1 - self.limit) * ones
        for _ in range(256):
            light = ~(_total(masses(low)) >= 1 - 1e-13) & (low > -self.limit)
            heavy = ~(_total(masses(high)) <= 1 + 1e-13)
            if not xp.any(light | heavy):
                return low, high
            low = xp.where(light, xp.clip(16 * low, min=-self.limit), low)
            high = xp.where(heavy, 16 * high, high)
        raise ValueError(f"the density of {type(self).__name__} must rise from at most 1 to at least 1")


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

    def solve(self, gaps: Array, base: Array) -> WorstCase:
        xp = array_namespace(gaps)
        masses = base * self.density(gaps)
        total = _total(masses)
        # A large strength puts the total so near 1 that only its distance from 1 holds any digits.
        shortfall = _total(base * xp.expm1(gaps / self.strength))
        near_one = shortfall > -0.5
        log_total = xp.where(near_one, xp.log1p(xp.where(near_one, shortfall, 0.0)), xp.log(total))
        return WorstCase(self.strength * log_total[..., 0], masses / total)


class ChiSquared(_Scaled):
    """Chi-squared: ``f(x) = (x^2 - 1) / 2``. The worst-case density is linear in the loss, cut off at 0."""

    def conjugate(self, t: Array) -> Array:
        return _positive_part(t) ** 2 / (2 * self.strength) + self.strength / 2

    def density(self, t: Array) -> Array:
        return _positive_part(t) / self.strength

    @property
    def curvature(self) -> float:
        return self.strength

    def solve(self, gaps: Array, base: Array) -> WorstCase:
        xp = array_namespace(gaps)
        ordered, mass_before = _descending(gaps, base)
        # E max(loss - mu, 0) with mu at each loss, as a sum of non-negative terms so that nothing cancels.
        steps = mass_before[..., 1:] * (ordered[..., :-1] - ordered[..., 1:])
        excess = xp.cumulative_sum(steps, axis=-1, include_initial=True)
        cutoff = xp.min(xp.where(excess < self.strength, ordered, 0.0), axis=-1, keepdims=True)
        active = xp.where(gaps >= cutoff, base, 0.0)
        slope = active * (gaps - cutoff) / self.strength
        weights = slope + _positive_part(1 - _total(slope)) * (active / _total(active))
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
        return _positive_part(t) / self.tail

    def density(self, t: Array) -> Array:
        return array_namespace(t).astype(t > 0, t.dtype) / self.tail

    def solve(self, gaps: Array, base: Array) -> WorstCase:
        xp = array_namespace(gaps)
        ordered, mass_before = _descending(gaps, base)
        quantile = xp.min(xp.where(mass_before < self.tail, ordered, 0.0), axis=-1, keepdims=True)
        above = base * self.density(gaps - quantile)
        tied = xp.where(gaps == quantile, base, 0.0)
        weights = above + _positive_part(1 - _total(above)) * (tied / _total(tied))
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

    def solve(self, gaps: Array, base: Array) -> WorstCase:
        xp = array_namespace(gaps)
        moves = gaps < -self.price
        worst = xp.astype(gaps == 0, gaps.dtype)
        weights = xp.where(moves, 0.0, base) + _total(xp.where(moves, base, 0.0)) * worst / _total(worst)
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


def finite_positive(number: Any, name: str) -> float:
    """Return the number's value now, or raise an error that names it."""
    value = numbers.current(number, name)
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be finite and positive, not {value}")
    return value


def as_floats(values: Any, name: str) -> Array:
    """Return finite floats of at least single precision: a tensor for a tensor, otherwise a NumPy array."""
    if not is_array_api_obj(values) or isinstance(values, np.ndarray):
        values = np.asarray(values)
    xp = array_namespace(values)
    if xp.isdtype(values.dtype, "complex floating"):
        raise TypeError(f"{name} must be real, not {values.dtype}")
    if not xp.isdtype(values.dtype, "real floating"):
        values = xp.astype(values, xp.float64)
    elif xp.finfo(values.dtype).bits < 32:
        values = xp.astype(values, xp.float32)
    if not xp.all(xp.isfinite(values)):
        raise ValueError(f"{name} must be finite, but some are NaN or infinite")
    return values


def _share(tail: Any) -> float:
    value = finite_positive(tail, "tail")
    if value > 1:
        raise ValueError(f"tail is a share of the draws and must be at most 1, not {value}")
    return value


def _base_probabilities(probabilities: Array | None, losses: Array) -> Array:
    xp, draws = array_namespace(losses), losses.shape[-1]
    if probabilities is None:
        return xp.full((draws,), 1 / draws, dtype=losses.dtype, device=device(losses))
    base = as_floats(probabilities, "probabilities")
    if tuple(base.shape) != (draws,):
        raise ValueError(f"probabilities must have shape ({draws},), one for each draw, not {tuple(base.shape)}")
    if base.min() < 0 or base.max() == 0:
        raise ValueError("probabilities must be non-negative, and not all 0")
    base = xp.asarray(base / base.max(), dtype=losses.dtype, device=device(losses))
    return base / xp.sum(base)


def _descending(gaps: Array, base: Array) -> tuple[Array, Array]:
    """Return each row from its largest value down, and the base probability that precedes each place."""
    xp = array_namespace(gaps)
    order = xp.argsort(-gaps, axis=-1, stable=False)
    mass_before = xp.cumulative_sum(base[order[..., :-1]], axis=-1, include_initial=True)
    return xp.take_along_axis(gaps, order, axis=-1), mass_before


def _total(values: Array) -> Array:
    return array_namespace(values).sum(values, axis=-1, keepdims=True)


def _positive_part(values: Array) -> Array:
    return array_namespace(values).where(values > 0, values, 0.0)
