"""One loss per point from a user's model and loss function, and its gradient in the inputs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

Model: TypeAlias = Callable[[Tensor], Any]
Loss: TypeAlias = Callable[..., Tensor]
Bounds: TypeAlias = tuple[float, float] | None


def check_batch(inputs: Tensor, targets: Sequence[Tensor], bounds: Bounds = None) -> None:
    """Refuse a batch that cannot be perturbed, or whose parts do not line up."""
    if not all(isinstance(part, Tensor) for part in (inputs, *targets)):
        raise TypeError("inputs and targets must be tensors")
    if not inputs.is_floating_point():
        raise TypeError(f"inputs must be floating point to be perturbed, not {inputs.dtype}")
    if inputs.ndim == 0 or inputs.numel() == 0:
        raise ValueError(f"inputs must be a non-empty batch of shape (N, ...), not {tuple(inputs.shape)}")
    for target in targets:
        if target.shape[:1] != inputs.shape[:1]:
            raise ValueError(f"there are {len(inputs)} inputs, but targets of shape {tuple(target.shape)}")
    # Clipping a point that starts outside would move it by more than the radius.
    if bounds is not None and not torch.equal(clip(inputs, bounds), inputs):
        raise ValueError(f"inputs must lie within bounds={bounds}")


def clip(points: Tensor, bounds: Bounds) -> Tensor:
    """Return the points with every coordinate inside ``(low, high)``."""
    return points if bounds is None else points.clamp(*bounds)


def point_losses(model: Model, loss: Loss, inputs: Tensor, targets: Sequence[Tensor]) -> Tensor:
    """Return ``loss(model(inputs), *targets)``, averaged over all but the first axis: shape (N,)."""
    losses = loss(model(inputs), *targets)
    if losses.shape[:1] != inputs.shape[:1]:
        raise ValueError(
            f"loss must give a value for each of the {len(inputs)} points, not shape {tuple(losses.shape)}: "
            'create it with reduction="none"'
        )
    return losses.reshape(len(inputs), -1).mean(dim=1)


def input_gradients(model: Model, loss: Loss, inputs: Tensor, *targets: Tensor, create_graph: bool = False) -> Tensor:
    """Return the gradient of each point's loss in that point, with the shape of ``inputs``.

    The parameters' ``.grad`` is left alone. Pass ``create_graph=True`` to train on a function of the result.
    """
    check_batch(inputs, targets)
    with torch.inference_mode(False), torch.enable_grad():
        points, *labels = (part.detach().clone() for part in (inputs, *targets))  # autograd refuses inference tensors
        points.requires_grad_()
        total = point_losses(model, loss, points.clone(), labels).sum()  # a first layer may work in place
        return torch.autograd.grad(total, points, create_graph=create_graph)[0]
