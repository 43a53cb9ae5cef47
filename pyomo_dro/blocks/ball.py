"""One Wasserstein ball."""

from __future__ import annotations

from typing import Any

from pyomo_dro.blocks.ambiguity import AmbiguityBlockData, require
from pyomo_dro.blocks.declaration import declare_block
from pyomo_dro.blocks.loss import loss_block
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.maths import numbers
from pyomo_dro.maths.metric import Metric
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import RowGenerator


class WassersteinBallBlockData(AmbiguityBlockData):
    """The worst expected loss over all distributions within transport cost `radius` of `center`.

    `worst_case` is a variable for an objective to minimise, or for the small side of a constraint.

    Parameters
    ----------
    loss
        A loss block of the same model.
    center
        A `Sample`.
    radius
        Not negative. With 0, `worst_case` is the mean loss on the sample.
    metric
        The transport cost.
    support
        A `Polyhedron` that holds every distribution; for max-affine losses only.
    """

    def build(self, *, loss: Any, center: Any, radius: Any, metric: Any = Metric(), support: Any = None) -> None:
        super().build()

    def generator(self, inputs: Inputs) -> RowGenerator:
        given = self.arguments
        center, metric = require(given["center"], Sample, "center"), require(given["metric"], Metric, "metric")
        radius = numbers.nonnegative(given["radius"], "radius")
        return loss_block(given["loss"]).on_ball(inputs, center, radius, metric, given["support"])


WassersteinBallBlock = declare_block(WassersteinBallBlockData)
