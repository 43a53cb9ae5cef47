"""Gradient attacks. Each returns detached, perturbed inputs; training on those is the baseline of the same name.

``loss(model(inputs), *targets)`` must give one value per point, and ``bounds=(low, high)`` clips the result.
"""

import math

import torch
from torch import Tensor

from pyomo_dro.maths.balls import Ball, whole_number
from pyomo_dro.maths.tensors import finite_positive
from pyomo_dro.stochastic.torch.pointwise import Bounds, Loss, Model, check_batch, clip, input_gradients


def fast_gradient(
    model: Model, loss: Loss, inputs: Tensor, *targets: Tensor, radius: float, norm: float = 2, bounds: Bounds = None
) -> Tensor:
    """FGM (Goodfellow et al., 2015): the point of the ball that maximises the linearised loss."""
    return iterated_fast_gradient(model, loss, inputs, *targets, radius=radius, norm=norm, steps=1, bounds=bounds)


def iterated_fast_gradient(
    model: Model,
    loss: Loss,
    inputs: Tensor,
    *targets: Tensor,
    radius: float,
    norm: float = 2,
    steps: int = 10,
    step_size: float | None = None,
    bounds: Bounds = None,
) -> Tensor:
    """Iterated FGM: ``steps`` steps of FGM, each of length ``step_size``, by default ``radius / steps``.

    A step that leaves the ball is brought back, so with a longer step, such as ``2.5 * radius / steps``, this is
    projected gradient ascent on the 2- and inf-norm balls. On the 1-norm ball the way back is radial.
    """
    check_batch(inputs, targets, bounds)
    ball, steps = Ball(radius, norm), whole_number(steps, "steps", 1)
    length = ball.radius / steps if step_size is None else finite_positive(step_size, "step_size")
    points = start = inputs.detach()
    for _ in range(steps):
        gradients = input_gradients(model, loss, points, *targets)
        if bounds is not None:  # spend no part of the step on coordinates that cannot move
            gradients = gradients * torch.where(gradients > 0, points < bounds[1], points > bounds[0])
        direction = _steepest(gradients.reshape(len(start), -1), ball.norm)
        deltas = (points - start).reshape(direction.shape) + length * direction
        points = clip(start + _into(ball, deltas).reshape(start.shape), bounds)
    return points


def penalized_wasserstein(
    model: Model, loss: Loss, inputs: Tensor, *targets: Tensor, penalty: float, steps: int = 15, bounds: Bounds = None
) -> Tensor:
    """The method of Sinha et al. (2018): gradient ascent on ``loss(z) - penalty * norm(z - x, 2)^2``.

    Step ``k`` has size ``1 / (2 penalty sqrt(k))``. The problem is concave when the loss's curvature in the inputs
    is below ``2 * penalty``; with a smaller penalty it may have no maximum.
    """
    check_batch(inputs, targets, bounds)
    penalty = finite_positive(penalty, "penalty")
    points = start = inputs.detach()
    for step in range(1, whole_number(steps, "steps", 1) + 1):
        ascent = input_gradients(model, loss, points, *targets) / (2 * penalty) - (points - start)
        points = clip(points + ascent / math.sqrt(step), bounds)
    return points


def _steepest(gradients: Tensor, norm: float) -> Tensor:
    """Return each row's direction of steepest ascent, of norm 1, or 0 where the gradient is 0."""
    if norm == math.inf:
        return gradients.sign()
    largest = gradients.abs().amax(dim=1, keepdim=True)
    scaled = gradients / torch.where(largest > 0, largest, 1)  # the squares of a confident model's gradients underflow
    direction = scaled if norm == 2 else scaled * (scaled.abs() == 1)
    return torch.nn.functional.normalize(direction, p=norm, dim=1, eps=0.5)  # the default eps is 0 in half precision


def _into(ball: Ball, deltas: Tensor) -> Tensor:
    if ball.norm == math.inf:
        return deltas.clamp(-ball.radius, ball.radius)
    return deltas.renorm(p=ball.norm, dim=0, maxnorm=ball.radius)
