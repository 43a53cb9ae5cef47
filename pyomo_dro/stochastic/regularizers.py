"""What the regularised adversarial risk adds to the loss when the radius is small.

Each function takes the losses' gradients in the *inputs*, shape (N, ...), as an array or a tensor, and returns one
penalty per point, shape (N,). Tensors stay differentiable. Below, ``g`` is one point's gradient, ``delta`` is uniform
on the ball, and ``eta`` is the divergence's strength.
"""

import math

import numpy as np
from array_api_compat import array_namespace, device

from pyomo_dro.divergences import KL, Divergence
from pyomo_dro.maths.balls import Ball, Seed, ball_quadrature, uniform_ball, whole_number
from pyomo_dro.maths.tensors import Array, as_floats
from pyomo_dro.stochastic.gradients import check_divergence


def gradient_norm(gradients: Array, *, radius: float, norm: float = 2) -> Array:
    """Return ``radius * dual_norm(g)``: the limit as ``radius / eta`` grows, for every divergence but CVaR."""
    return Ball(radius, norm).support(_flat(gradients))


def gradient_variance(gradients: Array, divergence: Divergence, *, radius: float, norm: float = 2) -> Array:
    """Return ``Var(g . delta) / (2 eta f''(1))``: the limit as both ``eta`` and ``radius / eta`` go to 0.

    It exists for `KL`, `ChiSquared`, and any other divergence with a ``curvature``.
    """
    check_divergence(divergence)
    if divergence.curvature is None:
        raise ValueError(f"the variance regulariser needs f''(1) > 0, which {type(divergence).__name__} does not give")
    flat = _flat(gradients)
    variance = Ball(radius, norm).variance(flat.shape[1]) * array_namespace(flat).sum(flat**2, axis=1)
    return variance / (2 * divergence.curvature)


def certainty_equivalent(
    gradients: Array, divergence: Divergence, *, radius: float, norm: float = 2, draws: int = 2048, seed: Seed = 0
) -> Array:
    """Return ``min over mu of mu + E (eta f)*(g . delta - mu)``: the limit when ``radius / eta`` stays constant.

    On the 2-norm ball the expectation is a quadrature rule with about ``draws`` nodes, in double precision. On the
    others it is over that many seeded draws in opposite pairs, which understates the value if ``eta`` is so small
    that only rare draws matter. On every ball, `AbsoluteValue` and `Hinge` reach the true worst point.
    """
    check_divergence(divergence)
    flat, ball, pairs = _flat(gradients), Ball(radius, norm), whole_number(draws, "draws", 2) // 2
    xp, dimension = array_namespace(flat), flat.shape[1]
    worst = ball.support(flat)[:, None]
    if norm == 2:
        nodes, probabilities = ball_quadrature(dimension, 2 * pairs + 1)
        changes = worst * xp.asarray(nodes, device=device(flat))  # the outer nodes' probabilities need float64
        if isinstance(divergence, KL):
            # In high dimension the nodes that matter underflow. KL lets a factor of probability move into the loss.
            logs = dimension / 2 * np.log1p(-(nodes[1:-1] ** 2))
            moved = np.minimum(logs + 600, 0)
            changes = changes[:, 1:-1] + xp.asarray(divergence.strength * moved, device=device(flat))
            probabilities = np.exp(logs - moved)
    else:
        deltas = uniform_ball((pairs, dimension), radius, norm, seed)
        half = flat @ xp.asarray(deltas.T, dtype=flat.dtype, device=device(flat))
        changes, probabilities = xp.concat([half, -half, worst], axis=1), np.append(np.ones(2 * pairs), 0)
    return xp.astype(divergence.worst_case(changes, probabilities).risk, flat.dtype)


def _flat(gradients: Array) -> Array:
    gradients = as_floats(gradients, "gradients")
    if gradients.ndim < 2 or 0 in gradients.shape[1:]:
        raise ValueError(f"gradients must have shape (N, n), one row for each point, not {tuple(gradients.shape)}")
    return array_namespace(gradients).reshape(gradients, (gradients.shape[0], math.prod(gradients.shape[1:])))
