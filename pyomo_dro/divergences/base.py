"""What a divergence defines, and the worst case of any divergence by bisection."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, device, is_torch_array

from pyomo_dro.arrays import Vector
from pyomo_dro.maths.tensors import Array, as_floats, positive_part, row_sums
from pyomo_dro.program import Affine, Program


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

    def conjugate_rows(self, program: Program, excess: Affine, weight: Vector) -> Affine | None:
        """Add cones to `program`, and return an expression that they keep at or above ``conjugate(excess)``.

        Defining this is optional: with None, the blocks generate tangents instead. The rows must also state
        `limit`. They may keep `excess` from falling where the conjugate is flat, and may use
        ``conjugate(excess + a) - a`` for any constant ``a``. `weight` is each row's probability.
        """
        return None

    @property
    def has_accurate_rows(self) -> bool:
        """False where a conic solver would lose the answer's digits in `conjugate_rows`, so tangents are better."""
        return True

    def worst_case(self, losses: Array, probabilities: Array | None = None) -> WorstCase:
        """Return each row's risk and worst-case weights.

        Parameters
        ----------
        losses : array or tensor, shape (N, K)
            The losses of N points under K draws. Any leading shape may stand for N.
        probabilities : array, shape (K,) or (N, K), optional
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

    def worst_case_from_logs(self, losses: Vector, log_probabilities: Vector) -> WorstCase:
        """`worst_case` for NumPy arrays of one shape, with probabilities that may be too small for a float."""
        return self.worst_case(losses, np.exp(log_probabilities))

    def solve(self, gaps: Array, base: Array) -> WorstCase:
        """Do the work of `worst_case` for checked losses whose largest is 0 in each row.

        This version bisects on ``mu`` in double precision. Override it where a closed form is known.
        """
        xp = array_namespace(gaps)
        dtype = gaps.dtype
        gaps, base = xp.astype(gaps, xp.float64), xp.astype(base, xp.float64)
        base = base / row_sums(base)

        with np.errstate(all="ignore"):  # a trial mu may well make the density infinite
            low, high = self.threshold(gaps, base)
            weights = self._masses(gaps - high, base)
            jump = self._masses(gaps - low, base) - weights
            risk = high + row_sums(xp.where(base > 0, base * self.conjugate(gaps - high), 0.0))
        # What mass is missing is an atom: on a jump of the density, or else, at the limit, on the worst draw.
        missing = positive_part(1 - row_sums(weights))
        on_jump = xp.isfinite(row_sums(jump)) & (row_sums(jump) > missing / 2)
        worst = xp.astype(gaps == 0, xp.float64) * (1.0 if math.isfinite(self.limit) else base)
        atom = xp.where(on_jump, jump, worst)
        weights = weights + missing * atom / row_sums(atom)
        if not (xp.all(xp.isfinite(risk)) and xp.all(weights >= 0)):
            raise ValueError(f"{type(self).__name__} needs a finite conjugate and a non-negative density below `limit`")
        return WorstCase(xp.astype(risk[..., 0], dtype), xp.astype(weights, dtype))

    def threshold(self, gaps: Array, base: Array) -> tuple[Array, Array]:
        """Return the best ``mu`` for the arguments of `solve`, as a tight bracket. Each end has shape (N, 1)."""
        xp = array_namespace(gaps)
        with np.errstate(all="ignore"):
            low, high = self._bracket(lambda mu: self._masses(gaps - mu, base), xp.ones_like(gaps[..., :1]))
            for _ in range(128):
                middle = (low + high) / 2
                if xp.all((middle == low) | (middle == high)):
                    break
                heavy = row_sums(self._masses(gaps - middle, base)) > 1
                low, high = xp.where(heavy, middle, low), xp.where(heavy, high, middle)
        return low, high

    def _masses(self, excess: Array, base: Array) -> Array:
        return array_namespace(excess).where(base > 0, base * self.density(excess), 0.0)

    def _bracket(self, masses: Callable[[Array], Array], ones: Array) -> tuple[Array, Array]:
        """Return values of mu with mass at least 1 (or at the limit), and with mass at most 1."""
        xp = array_namespace(ones)
        low, high = -min(1.0, self.limit) * ones, max(1.0, 1 - self.limit) * ones
        for _ in range(256):
            light = ~(row_sums(masses(low)) >= 1 - 1e-13) & (low > -self.limit)
            heavy = ~(row_sums(masses(high)) <= 1 + 1e-13)
            if not xp.any(light | heavy):
                return low, high
            low = xp.where(light, xp.clip(16 * low, min=-self.limit), low)
            high = xp.where(heavy, 16 * high, high)
        raise ValueError(f"the density of {type(self).__name__} must rise from at most 1 to at least 1")


def _base_probabilities(probabilities: Array | None, losses: Array) -> Array:
    xp, draws = array_namespace(losses), losses.shape[-1]
    if probabilities is None:
        return xp.full((draws,), 1 / draws, dtype=losses.dtype, device=device(losses))
    base = as_floats(probabilities, "probabilities")
    if tuple(base.shape) not in ((draws,), tuple(losses.shape)):
        raise ValueError(f"probabilities must have shape ({draws},) or that of the losses, not {tuple(base.shape)}")
    largest = array_namespace(base).max(base, axis=-1, keepdims=True)
    if base.min() < 0 or largest.min() == 0:
        raise ValueError("probabilities must be non-negative, and not all 0")
    base = xp.asarray(base / largest, dtype=losses.dtype, device=device(losses))
    return base / row_sums(base)
