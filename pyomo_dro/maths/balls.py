"""The uniform law on 1-, 2- and inf-norm balls."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import TypeAlias

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from pyomo_dro.maths import numbers
from pyomo_dro.maths.norms import dual_order
from pyomo_dro.maths.tensors import Array

Seed: TypeAlias = int | np.random.Generator | None
Source: TypeAlias = Callable[[tuple[int, ...]], Array]


class Ball:
    """The set ``norm(delta) <= radius``, in any dimension."""

    def __init__(self, radius: float, norm: float) -> None:
        self.radius, self.norm = numbers.nonnegative(radius, "radius"), numbers.norm_order(norm, "norm")
        if self.norm not in (1, 2, math.inf):
            raise ValueError(f"norm must be 1, 2 or math.inf, not {self.norm!r}")

    def draw(self, shape: tuple[int, ...], uniform: Source, normal: Source) -> Array:
        """Return uniform points along the last axis, from sources of U[0, 1) and N(0, 1) arrays of a given shape."""
        if self.norm == math.inf:
            return self.radius * (2 * uniform(shape) - 1)
        # A density that depends on the norm alone gives the direction; the volume within r grows as r^n.
        points = normal(shape)
        xp = array_namespace(points)
        if self.norm == 1:
            points = xp.copysign(xp.log1p(-uniform(shape)), points)
        size = xp.linalg.vector_norm(points, ord=self.norm, axis=-1, keepdims=True)
        length = self.radius * uniform((*shape[:-1], 1)) ** (1 / shape[-1])
        return points * (length / xp.where(size > 0, size, 1.0))

    def support(self, directions: Array) -> Array:
        """Return the largest ``direction . delta`` over the ball, for directions along the last axis."""
        return self.radius * array_namespace(directions).linalg.vector_norm(
            directions, ord=dual_order(self.norm), axis=-1
        )

    def variance(self, dimension: int) -> float:
        """Return the variance of one coordinate under the uniform law. Coordinates are uncorrelated."""
        unit = {1: 2 / ((dimension + 1) * (dimension + 2)), 2: 1 / (dimension + 2), math.inf: 1 / 3}
        return self.radius**2 * unit[self.norm]


def uniform_ball(shape: Sequence[int], radius: float = 1.0, norm: float = 2, seed: Seed = None) -> NDArray[np.float64]:
    """Draw independent points uniformly from a ball around 0.

    Parameters
    ----------
    shape : sequence of int
        The result's shape, such as (K, n) or (N, K, n). Its last entry is the dimension.
    radius : float
    norm : {1, 2, math.inf}
    seed : int or numpy.random.Generator, optional
    """
    if np.ndim(shape) != 1 or len(shape) == 0 or shape[-1] < 1:
        raise ValueError(f"shape must be like (draws, dimension), with a dimension of at least 1, not {shape!r}")
    rng = np.random.default_rng(seed)
    return np.asarray(Ball(radius, norm).draw(tuple(shape), rng.random, rng.standard_normal))


def ball_quadrature(dimension: int, size: int = 2049) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return ``size`` nodes and probabilities for one coordinate ``T`` of a uniform point of the unit 2-norm ball.

    ``T`` has density proportional to ``(1 - t^2)^((dimension - 1) / 2)``, and ``w . delta`` has the law of
    ``norm(w) T``. This is the trapezoid rule in ``arcsin(T)``, which holds up in any dimension. Its nodes are
    symmetric and include -1 and 1, with probability 0.
    """
    dimension, size = whole_number(dimension, "dimension", 1), whole_number(size, "size", 3)
    angles = np.pi / 2 * np.arange(1 - size, size, 2) / (size - 1)
    heights = np.cos(angles)
    heights[[0, -1]] = 0
    probabilities = (heights / heights.max()) ** dimension
    return np.sin(angles), probabilities / probabilities.sum()


def whole_number(value: object, name: str, least: int, most: float = math.inf) -> int:
    """Return ``value`` as an int, or raise an error that names it."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = int(value)
    if not least <= number <= most:
        allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {allowed}, not {number}")
    return number
