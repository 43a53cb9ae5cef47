"""Random perturbations whose law nature may tilt: at a price, or within a Sinkhorn ball."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.blocks.ambiguity import AmbiguityBlockData, require
from pyomo_dro.blocks.columns import Columns
from pyomo_dro.blocks.declaration import declare_block
from pyomo_dro.blocks.loss import loss_block
from pyomo_dro.blocks.margin_loss import MarginLossBlockData
from pyomo_dro.blocks.perturbations import Perturbations, mirrored_draws
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.divergences import CVaR, Divergence
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.draws import SampledRisk
from pyomo_dro.formulations.isotropic import IsotropicRisk
from pyomo_dro.formulations.linear_model import LinearModel
from pyomo_dro.formulations.perturbed import Budget
from pyomo_dro.maths import numbers, tables
from pyomo_dro.maths.balls import Ball, whole_number
from pyomo_dro.maths.laws import BallLaw, NormalLaw
from pyomo_dro.maths.losses import MarginLoss
from pyomo_dro.maths.metric import Metric
from pyomo_dro.maths.sample import Sample
from pyomo_dro.maths.tensors import finite_positive
from pyomo_dro.program import RowGenerator

DRAWS = 64
MOST_NODES = 1024
COSTS = ("squared_euclidean", "manhattan")


class PerturbedBlockData(AmbiguityBlockData):
    """What both blocks share."""

    def perturbations(self) -> Vector | None:
        """The draws in use, with the centre's columns: shape (K, n) or (N, K, n). None where the block integrates."""
        with self.named_errors():
            generator = self.generator(Inputs())
        return generator.perturbations.copy() if isinstance(generator, SampledRisk) else None

    def _parts(self, inputs: Inputs, what: str) -> tuple[MarginLoss, LinearModel, Sample]:
        loss, center = loss_block(self.arguments["loss"]), require(self.arguments["center"], Sample, "center")
        if not isinstance(loss, MarginLossBlockData):
            raise loss.refusal(what)
        if not center.columns:
            raise UnsupportedModelError(f"the centre has only categories, and {what} moves only numeric columns.")
        return loss.function, loss.linear_model(inputs, center, Metric())[0], center

    def _draws_and_nodes(self, can_integrate: bool) -> tuple[Any, int | None]:
        """The number of draws, or None to integrate; and the size of a fixed rule."""
        draws, nodes = self.arguments["draws"], self.arguments["nodes"]
        if can_integrate and draws is None:
            return None, None if nodes is None else whole_number(nodes, "nodes", 1, MOST_NODES)
        if nodes is not None:
            raise ValueError("nodes sets a quadrature rule, but this block uses draws.")
        return DRAWS if draws is None else draws, None


class RegularizedAdversarialBlockData(PerturbedBlockData):
    """The mean over the points of ``max over q of E_q loss(x + delta) - divergence(q, base)``.

    The base law of ``delta`` is uniform on a ball, or on the given `perturbations`. The 2-norm ball is integrated, and
    the certificate is for the true integral. Otherwise it is for the sampled problem, whose draws `perturbations()`
    returns. Labels and categories never change. The expected loss under `worst_case_distribution()` is `evaluate()`
    plus the penalty that nature pays.

    Parameters
    ----------
    loss
        A margin loss block without an attack radius. Its `attack_scale` multiplies ``delta``, column by column.
    center
        A `Sample`.
    divergence
        One of `pyomo_dro.divergences`, or your own `Divergence`.
    radius, norm
        The ball. The norm is 1, 2 or ``math.inf``.
    perturbations
        In place of the ball: shape (K, n) for all points, or (N, K, n). A frame's columns are matched by name.
    draws, seed
        How many points of the ball to draw, in pairs of opposite sign; 64 by default. Given with the 2-norm, it
        samples that ball too.
    nodes
        Replace the integral by a Gauss rule of this size, which other solvers need.
    """

    def build(
        self,
        *,
        loss: Any,
        center: Any,
        divergence: Any,
        radius: Any = None,
        norm: Any = 2,
        perturbations: Any = None,
        draws: Any = None,
        seed: Any = 0,
        nodes: Any = None,
    ) -> None:
        if (radius is None) == (perturbations is None):
            raise ValueError("give either radius or perturbations, and not both.")
        if perturbations is not None:
            if draws is not None or nodes is not None:
                raise ValueError("draws and nodes are for a ball, and do not go with perturbations.")
            self.arguments["perturbations"] = Perturbations(perturbations)
        super().build()

    def _resolve(self, name: str, value: Any, index: tuple[Any, ...]) -> Any:
        """A frame has keys, but is no mapping by index."""
        return value if tables.is_frame(value) else super()._resolve(name, value, index)

    def generator(self, inputs: Inputs) -> RowGenerator:
        given = self.arguments
        function, model, center = self._parts(inputs, "a regularised attack")
        divergence, scale = require(given["divergence"], Divergence, "divergence"), model.attack_norm.scale
        if model.attack_radius > 0:
            raise UnsupportedModelError(
                f"this block is itself the attack, so {given['loss'].name!r} must have no attack_radius."
            )
        if given["perturbations"] is not None:
            shifts = given["perturbations"].for_sample(center, Columns(given["loss"].arguments["coef"], center))
            return SampledRisk(function, model, center, divergence, shifts if (scale == 1).all() else shifts * scale)
        ball = Ball(given["radius"], given["norm"])
        draws, nodes = self._draws_and_nodes(ball.norm == 2)
        if not (ball.radius and scale.any()):
            return SampledRisk(function, model, center, divergence, np.zeros((1, len(scale))))
        if draws is None:
            law = BallLaw(int(np.count_nonzero(scale)))
            return IsotropicRisk(function, model, center, divergence, law, ball.radius * scale, nodes)
        shifts = mirrored_draws(
            lambda shape, rng: ball.draw(shape, rng.random, rng.standard_normal), draws, given["seed"], center, scale
        )
        return SampledRisk(function, model, center, divergence, shifts)


class SinkhornBallBlockData(PerturbedBlockData):
    """The worst expected loss over all distributions within Sinkhorn distance `radius` of `center`.

    That distance is the least ``E cost(x, x') - regularization * entropy(x' given x)`` over all transport plans, with
    the differential entropy. Only numeric columns move. The squared Euclidean cost is integrated, and the certificate
    is for the true integral; with draws it is for the sampled problem.

    Parameters
    ----------
    loss
        A margin loss block, with or without an attack.
    center
        A `Sample`.
    radius
        At least ``-regularization * log(integral of exp(-cost / regularization))``, which may be of either sign.
    regularization
        Positive. As it falls to 0, the ball becomes a Wasserstein ball for the same cost.
    cost
        "squared_euclidean", whose kernel is normal, or "manhattan", whose kernel is Laplace's and is sampled.
    draws, seed, nodes
        As for `RegularizedAdversarialBlock`.
    """

    def build(
        self,
        *,
        loss: Any,
        center: Any,
        radius: Any,
        regularization: Any,
        cost: Any = "squared_euclidean",
        draws: Any = None,
        seed: Any = 0,
        nodes: Any = None,
    ) -> None:
        if cost not in COSTS:
            raise ValueError(f"cost is one of {list(COSTS)}, not {cost!r}.")
        super().build()

    def generator(self, inputs: Inputs) -> RowGenerator:
        given = self.arguments
        function, model, center = self._parts(inputs, "a Sinkhorn ball")
        epsilon, normal = finite_positive(given["regularization"], "regularization"), given["cost"] == COSTS[0]
        per_column = math.log(math.pi * epsilon) / 2 if normal else math.log(2 * epsilon)
        penalty = self._budget(epsilon, -epsilon * len(center.columns) * per_column)
        scale = np.full(len(center.columns), math.sqrt(epsilon / 2) if normal else epsilon)
        draws, nodes = self._draws_and_nodes(normal)
        if draws is None:
            return IsotropicRisk(function, model, center, penalty, NormalLaw(), scale, nodes)
        shifts = mirrored_draws(
            lambda shape, rng: (rng.normal if normal else rng.laplace)(size=shape), draws, given["seed"], center, scale
        )
        return SampledRisk(function, model, center, penalty, shifts)

    def _budget(self, epsilon: float, least: float) -> Budget | Divergence:
        """What the radius leaves for divergence from the kernel. The `least` radius holds only the kernel itself."""
        radius = numbers.current(self.arguments["radius"], "radius")
        if not math.isfinite(radius):
            raise ValueError(f"radius must be finite, but is {radius}.")
        if math.isclose(radius, least, rel_tol=1e-14):
            return CVaR(1.0)
        if radius < least:
            raise ValueError(
                f"the ball is empty: with regularization {epsilon} and these columns, no distribution is nearer than "
                f"{least!r}, and the radius is {radius}. Raise the radius, or change the regularization."
            )
        return Budget((radius - least) / epsilon)


RegularizedAdversarialBlock = declare_block(RegularizedAdversarialBlockData)
SinkhornBallBlock = declare_block(SinkhornBallBlockData)
