"""The regularised adversarial risk as a PyTorch loss."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from pyomo_dro.divergences import Divergence
from pyomo_dro.maths.balls import Ball
from pyomo_dro.stochastic.gradients import DEFAULT_ESTIMATOR, Estimator, Rows, check_divergence, check_estimator
from pyomo_dro.stochastic.torch.pointwise import Bounds, Loss, Model, check_batch, clip, point_losses


class RegularizedAdversarialLoss(torch.nn.Module):
    """Estimate ``min over mu of mu + E (eta f)*(loss(model(x + delta), y) - mu)``, ``delta`` uniform on a ball.

    Call it as ``criterion(inputs, *targets)``, with inputs of shape (N, ...). All perturbed points pass through the
    model in one batch. They are drawn on the inputs' device, and ``torch.manual_seed`` fixes them.

    Parameters
    ----------
    model : callable
    loss : callable
        ``loss(outputs, *targets)``, with ``reduction="none"``. Axes after the first are averaged.
    divergence : Divergence
    radius, norm
        The ball, over all of one input's coordinates; ``norm`` is 1, 2 or ``math.inf``.
    estimator : FixedLevel or Multilevel
    bounds : (low, high), optional
        Perturbed inputs are clipped to this range, such as (0, 1) for pixels.
    reduction : {"mean", "sum", "none"}
    """

    def __init__(
        self,
        model: Model,
        loss: Loss,
        divergence: Divergence,
        *,
        radius: float,
        norm: float = 2,
        estimator: Estimator = DEFAULT_ESTIMATOR,
        bounds: Bounds = None,
        reduction: Literal["mean", "sum", "none"] = "mean",
    ) -> None:
        super().__init__()
        check_divergence(divergence)
        check_estimator(estimator)
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
        Ball(radius, norm)  # refuse a bad ball now; it is rebuilt at each call so that a schedule can set the radius
        self.model, self.loss, self.divergence, self.estimator = model, loss, divergence, estimator
        self.radius, self.norm, self.bounds, self.reduction = radius, norm, bounds, reduction

    def forward(self, inputs: Tensor, *targets: Tensor) -> Tensor:
        check_batch(inputs, targets, self.bounds)
        dtype = torch.promote_types(inputs.dtype, torch.float32)  # half precision is too coarse to draw in
        uniform, normal = (partial(source, dtype=dtype, device=inputs.device) for source in (torch.rand, torch.randn))

        def sample_losses(rows: Rows) -> Tensor:
            points, *labels = (part[torch.as_tensor(rows, device=part.device)] for part in (inputs, *targets))
            deltas = Ball(self.radius, self.norm).draw((len(rows), inputs[0].numel()), uniform, normal)
            perturbed = (points + deltas.reshape(points.shape)).to(inputs.dtype)
            return point_losses(self.model, self.loss, clip(perturbed, self.bounds), labels)

        seed = int(torch.randint(2**62, (), device="cpu"))
        risk: Tensor = self.estimator.estimate(self.divergence, sample_losses, len(inputs), seed).risk
        if self.reduction == "none":
            return risk
        return risk.mean() if self.reduction == "mean" else risk.sum()
