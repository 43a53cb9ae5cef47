"""Stochastic estimators of the regularised adversarial risk and of its gradient.

With ``U(A)`` the risk over the draws ``A``, level ``l`` is the expectation of ``U`` over ``2^l`` draws. It rises
with ``l`` to the true risk. Both estimators are unbiased for one level.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, device
from numpy.typing import ArrayLike, NDArray

from pyomo_dro.divergences import Divergence
from pyomo_dro.maths.balls import Seed, uniform_ball, whole_number
from pyomo_dro.maths.tensors import Array, as_floats

MAX_LEVEL = 20  # a million draws for one point

Rows = NDArray[np.intp]


class Estimate(NamedTuple):
    """Each point's estimated risk, shape (N,), and a weight for each of the M loss evaluations, shape (M,).

    The gradient of ``risk.sum()`` is the sum of the losses' gradients times their weights, which may be negative.
    """

    risk: Array
    weights: Array


class Estimator(ABC):
    """A rule for how many draws each point gets, and for how their losses combine."""

    @abstractmethod
    def levels(self, size: int, rng: np.random.Generator) -> Rows:
        """Return a level for each of ``size`` points."""

    @abstractmethod
    def combine(self, divergence: Divergence, losses: Array, level: int) -> tuple[Array, Array]:
        """Return the estimates, shape (N,), and their gradients in the losses, shape (N, 2^level)."""

    def estimate(
        self, divergence: Divergence, sample_losses: Callable[[Rows], Array], size: int, seed: Seed = None
    ) -> Estimate:
        """Estimate the risk of each of ``size`` points.

        ``sample_losses(rows)`` is called once, with M indices of points. For each it returns the loss under a new,
        independent perturbation: an array or tensor of shape (M,).
        """
        check_divergence(divergence)
        levels = self.levels(whole_number(size, "the number of points", 1), np.random.default_rng(seed))
        order = np.argsort(levels, kind="stable")
        rows = np.repeat(order, 2 ** levels[order])
        losses = as_floats(sample_losses(rows), "losses")
        if tuple(losses.shape) != rows.shape:
            raise ValueError(f"expected one loss for each perturbed point, {rows.shape}, not {tuple(losses.shape)}")
        xp = array_namespace(losses)
        risks, weights, start = [], [], 0
        for level, count in zip(*np.unique_counts(levels), strict=True):
            stop = start + int(count * 2**level)
            risk, weight = self.combine(divergence, xp.reshape(losses[start:stop], (int(count), -1)), int(level))
            risks.append(risk)
            weights.append(xp.reshape(weight, (-1,)))
            start = stop
        return Estimate(xp.concat(risks)[xp.asarray(np.argsort(order), device=device(losses))], xp.concat(weights))


@dataclass(frozen=True)
class FixedLevel(Estimator):
    """The plain estimator: ``U`` over ``2^level`` draws for every point."""

    level: int

    def __post_init__(self) -> None:
        whole_number(self.level, "level (each point gets 2**level draws)", 0, MAX_LEVEL)

    @property
    def mean_draws(self) -> float:
        """Loss evaluations per point."""
        return 2.0**self.level

    def levels(self, size: int, rng: np.random.Generator) -> Rows:
        return np.full(size, self.level, dtype=np.intp)

    def combine(self, divergence: Divergence, losses: Array, level: int) -> tuple[Array, Array]:
        return divergence.worst_case(losses)


@dataclass(frozen=True)
class Multilevel(Estimator):
    """The randomised multilevel estimator: unbiased for ``top_level``, at about ``(top_level + 1) / 2`` draws a point.

    Each point draws its own level ``l`` with probability proportional to ``2^-l``. With its ``2^l`` draws in halves
    ``A`` and ``B``, the estimate is ``U(A + B) - (U(A) + U(B)) / 2`` (at level 0, just ``U``) over that probability.
    """

    top_level: int

    def __post_init__(self) -> None:
        whole_number(self.top_level, "top_level (a point gets up to 2**top_level draws)", 0, MAX_LEVEL)

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """The probability of each level from 0 to ``top_level``."""
        odds = 0.5 ** np.arange(self.top_level + 1)
        return np.asarray(odds / odds.sum())

    @property
    def mean_draws(self) -> float:
        """Expected loss evaluations per point."""
        return float((self.top_level + 1) * self.probabilities[0])

    def levels(self, size: int, rng: np.random.Generator) -> Rows:
        return rng.choice(self.top_level + 1, size=size, p=self.probabilities)

    def combine(self, divergence: Divergence, losses: Array, level: int) -> tuple[Array, Array]:
        xp = array_namespace(losses)
        risk, weights = divergence.worst_case(losses)
        if level > 0:
            halves = divergence.worst_case(xp.reshape(losses, (losses.shape[0], 2, -1)))
            risk = risk - xp.mean(halves.risk, axis=1)
            weights = weights - xp.reshape(halves.weights, losses.shape) / 2
        probability = float(self.probabilities[level])
        return risk / probability, weights / probability


DEFAULT_ESTIMATOR = FixedLevel(3)


class RiskGradient(NamedTuple):
    """Estimates of the points' mean risk and of its gradient in the parameters, and the loss evaluations spent."""

    risk: float
    gradient: NDArray[np.float64]
    evaluations: int


def risk_gradient(
    loss: Callable[[NDArray[np.float64], Rows], tuple[ArrayLike, ArrayLike]],
    X: ArrayLike,
    divergence: Divergence,
    *,
    radius: float,
    norm: float = 2,
    estimator: Estimator = DEFAULT_ESTIMATOR,
    seed: Seed = None,
) -> RiskGradient:
    """Estimate the mean risk of a batch and its gradient, for a model written in NumPy.

    Parameters
    ----------
    loss : callable
        ``loss(points, rows)`` gets perturbed points, shape (M, n), and the row of ``X`` that each came from. It
        returns their losses, shape (M,), and the losses' gradients in the parameters, shape (M, ...).
    X : array, shape (N, n)
    divergence : Divergence
    radius, norm
        The ball of perturbations; ``norm`` is 1, 2 or ``math.inf``.
    estimator : FixedLevel or Multilevel
    seed : int or numpy.random.Generator, optional
        In a training loop pass one Generator, so that each step gets new draws.
    """
    centers = as_floats(np.asarray(X), "X")
    if centers.ndim != 2:
        raise ValueError(f"X must have shape (N, n), not {centers.shape}")
    check_estimator(estimator)
    rng = np.random.default_rng(seed)
    gradients = np.empty(0)

    def sample_losses(rows: Rows) -> ArrayLike:
        nonlocal gradients
        result = loss(centers[rows] + uniform_ball((len(rows), centers.shape[1]), radius, norm, rng), rows)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("loss must return a pair: the losses, and their gradients in the parameters")
        gradients = as_floats(result[1], "gradients")
        if gradients.shape[:1] != rows.shape:
            raise ValueError(f"expected one gradient for each of {len(rows)} points, not shape {gradients.shape}")
        return result[0]

    risk, weights = estimator.estimate(divergence, sample_losses, len(centers), rng)
    return RiskGradient(float(risk.mean()), np.tensordot(weights, gradients, 1) / len(centers), len(weights))


def check_divergence(divergence: object) -> None:
    """Refuse a name or a class where an instance is needed."""
    if not isinstance(divergence, Divergence):
        raise TypeError(f"divergence must be a Divergence such as KL(0.1), not {divergence!r}")


def check_estimator(estimator: object) -> None:
    """Refuse a name or a count of draws where an estimator is needed."""
    if not isinstance(estimator, Estimator):
        raise TypeError(f"estimator must be like FixedLevel(3) or Multilevel(7), not {estimator!r}")
