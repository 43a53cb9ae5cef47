"""The law of a score's change under noise that looks the same in every direction: ``w . delta = norm(w) * T``."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import eigh_tridiagonal

from pyomo_dro.arrays import Vector


class Law(ABC):
    """A symmetric law of ``T``, described in a variable ``u`` whose density is smooth and has no ends."""

    end: float
    """The largest value of ``T``."""
    width: float
    """The density of ``u`` is nowhere sharper than a normal one of this standard deviation."""

    @abstractmethod
    def position(self, u: Vector) -> Vector:
        """``T`` at `u`."""

    @abstractmethod
    def log_density(self, u: Vector) -> Vector:
        """Of `u`, less its value at 0."""

    @abstractmethod
    def at_depth(self, deviations: Vector) -> Vector:
        """The ``u >= 0`` where the density has fallen as far as a standard normal one has at `deviations`."""

    @abstractmethod
    def peak(self, slope: float) -> float:
        """The mode of ``u`` once its density is multiplied by ``exp(slope * T)``."""

    @abstractmethod
    def recurrence(self, degrees: Vector) -> Vector:
        """The squared off-diagonal of the Jacobi matrix of the law's orthogonal polynomials."""

    def gauss_rule(self, size: int) -> tuple[Vector, Vector]:
        """Nodes and probabilities that are exact for polynomials of degree below ``2 * size``."""
        nodes, vectors = eigh_tridiagonal(np.zeros(size), np.sqrt(self.recurrence(np.arange(1.0, size))))
        probabilities = vectors[0] ** 2
        return (nodes - nodes[::-1]) / 2, (probabilities + probabilities[::-1]) / 2


class BallLaw(Law):
    """One coordinate of a uniform point of the unit 2-norm ball: ``T = tanh(u)``."""

    end = 1.0
    LAST = 18.0
    """Beyond this ``u``, a float cannot tell ``T`` from 1."""

    def __init__(self, dimension: int) -> None:
        self.power = dimension + 1
        self.width = self.power**-0.5

    def position(self, u: Vector) -> Vector:
        return np.tanh(u)

    def log_density(self, u: Vector) -> Vector:
        return np.asarray(-self.power / 2 * np.log1p(np.sinh(u) ** 2))

    def at_depth(self, deviations: Vector) -> Vector:
        return np.asarray(np.arcsinh(np.sqrt(np.expm1(np.minimum(deviations**2 / self.power, 2 * self.LAST)))))

    def peak(self, slope: float) -> float:
        return min(math.asinh(2 * slope / self.power) / 2, self.LAST)

    def recurrence(self, degrees: Vector) -> Vector:
        doubled = 2 * degrees + self.power
        return degrees * (degrees + self.power - 2) / ((doubled - 1) * (doubled - 3))


class NormalLaw(Law):
    """The standard normal law: ``T = u``."""

    end = math.inf
    width = 1.0

    def position(self, u: Vector) -> Vector:
        return u

    def log_density(self, u: Vector) -> Vector:
        return -(u**2) / 2

    def at_depth(self, deviations: Vector) -> Vector:
        return deviations

    def peak(self, slope: float) -> float:
        return slope

    def recurrence(self, degrees: Vector) -> Vector:
        return degrees
