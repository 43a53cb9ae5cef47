"""Margin losses: convex, increasing, Lipschitz functions of the negative margin."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, xlogy

from pyomo_dro.arrays import Vector
from pyomo_dro.program import Affine, NonNegative, Program, SumOfExponentials
from pyomo_dro.program.conic import squares_at_most


class MarginLoss(ABC):
    """A convex increasing loss ``phi(t)`` of ``t = -y * (w.x + b)``, whose slopes run from 0 to `lipschitz`.

    Every method works element by element on arrays of any shape.
    """

    lipschitz: float = 1.0
    """The least upper bound of the slopes."""
    pieces: Sequence[tuple[float, float]] | None = None
    """For a piecewise linear loss, the ``(slope, offset)`` of the lines whose maximum it is."""

    @abstractmethod
    def value(self, t: Vector) -> Vector:
        """``phi(t)``."""

    @abstractmethod
    def derivative(self, t: Vector) -> Vector:
        """``phi'(t)``; any subgradient at a kink."""

    @abstractmethod
    def second_derivative(self, t: Vector) -> Vector:
        """``phi''(t)``; either side's where it jumps."""

    @abstractmethod
    def conjugate(self, slope: Vector) -> Vector:
        """``sup over t of slope*t - phi(t)``, for slopes from 0 to `lipschitz`, both included."""

    @abstractmethod
    def epigraph(self, program: Program, argument: Affine, bound: Affine) -> None:
        """Add cones to `program` that say ``phi(argument) <= bound``, row by row."""

    def expansion(self, t: Vector) -> tuple[Vector, Vector, Vector]:
        """Value and both derivatives; override it where they share work."""
        return self.value(t), self.derivative(t), self.second_derivative(t)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class LogLoss(MarginLoss):
    """``log(1 + exp(t))``."""

    def value(self, t: Vector) -> Vector:
        return np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t)))

    def derivative(self, t: Vector) -> Vector:
        return np.asarray(expit(t))

    def second_derivative(self, t: Vector) -> Vector:
        return self.expansion(t)[2]

    def expansion(self, t: Vector) -> tuple[Vector, Vector, Vector]:
        small = np.exp(-np.abs(t))  # one exp and one log: they take most of the time, and log1p twice as long
        larger = 1 / (1 + small)
        smaller = small * larger
        return np.maximum(t, 0) - np.log(larger), np.where(t > 0, larger, smaller), smaller * larger

    def conjugate(self, slope: Vector) -> Vector:
        return np.asarray(xlogy(slope, slope) + xlogy(1 - slope, 1 - slope))

    def epigraph(self, program: Program, argument: Affine, bound: Affine) -> None:
        program.add(SumOfExponentials(-bound, argument - bound))


class HingeLoss(MarginLoss):
    """``max(0, 1 + t)``."""

    pieces = ((0.0, 0.0), (1.0, 1.0))

    def value(self, t: Vector) -> Vector:
        return np.maximum(1 + t, 0)

    def derivative(self, t: Vector) -> Vector:
        return np.where(t > -1, 1.0, 0.0)

    def second_derivative(self, t: Vector) -> Vector:
        return np.zeros_like(t)

    def conjugate(self, slope: Vector) -> Vector:
        return -slope

    def epigraph(self, program: Program, argument: Affine, bound: Affine) -> None:
        program.add(NonNegative(bound))
        program.add(NonNegative(bound - argument - 1))


class SmoothHingeLoss(MarginLoss):
    """``a**2 / 2`` for ``a = max(0, 1 + t)`` up to 1, then ``a - 1/2``."""

    def value(self, t: Vector) -> Vector:
        return self.derivative(t) ** 2 / 2 + np.maximum(t, 0)

    def derivative(self, t: Vector) -> Vector:
        return np.clip(1 + t, 0, 1)

    def second_derivative(self, t: Vector) -> Vector:
        return np.where((t >= -1) & (t <= 0), 1.0, 0.0)

    def conjugate(self, slope: Vector) -> Vector:
        return slope**2 / 2 - slope

    def epigraph(self, program: Program, argument: Affine, bound: Affine) -> None:
        curved, straight = program.variables(bound.size, local=True), program.variables(bound.size, lower=0, local=True)
        program.add(NonNegative(curved + straight - argument - 1))
        program.add(squares_at_most(curved, 2 * (bound - straight)))


def margin_loss(loss: str | MarginLoss) -> MarginLoss:
    """The loss itself, or the built-in one of that name."""
    named: dict[str, MarginLoss] = {"log": LogLoss(), "hinge": HingeLoss(), "smooth_hinge": SmoothHingeLoss()}
    if isinstance(loss, MarginLoss):
        return loss
    if isinstance(loss, str) and loss in named:
        return named[loss]
    raise ValueError(f"A margin loss is one of {list(named)} or an instance of a MarginLoss subclass, not {loss!r}.")
