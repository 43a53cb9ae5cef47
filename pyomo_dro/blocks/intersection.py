"""The intersection of two Wasserstein balls."""

from __future__ import annotations

from typing import Any

from pyomo_dro.arrays import Vector
from pyomo_dro.blocks.ambiguity import AmbiguityBlockData, require
from pyomo_dro.blocks.declaration import declare_block
from pyomo_dro.blocks.loss import loss_block
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.formulations.intersection import MarginIntersection
from pyomo_dro.maths import numbers
from pyomo_dro.maths.metric import Metric, is_mapping, snapshot
from pyomo_dro.maths.polyhedron import paired
from pyomo_dro.maths.rules import Rule, check_approximation
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import RowGenerator


class IntersectionBallBlockData(AmbiguityBlockData):
    """The worst expected loss over all distributions that lie in both of two Wasserstein balls.

    `worst_case` is a variable for an objective to minimise, or for the small side of a constraint.

    Parameters
    ----------
    loss
        A loss block of the same model.
    centers
        Two `Sample` objects, such as real and synthetic data. Named columns are matched by name.
    radii
        One for each centre. They must sum to at least the `wasserstein_distance` between the centres.
    metric
        The transport cost of both balls. Its norm is 1, 2 or ``math.inf``.
    support
        A `Polyhedron` that holds every distribution; for max-affine losses only.
    approximation
        "exact", or one of the upper bounds "affine" and the looser "static". `evaluate` is exact in any case.
    segments
        For "affine": the number of equal parts of the loss's slopes that get a rule of their own.
    """

    vectors = ("centers", "radii")

    def build(
        self,
        *,
        loss: Any,
        centers: Any,
        radii: Any,
        metric: Any = Metric(),
        support: Any = None,
        approximation: Any = "exact",
        segments: Any = 1,
    ) -> None:
        super().build()

    def generator(self, inputs: Inputs) -> RowGenerator:
        approximation, segments = self.arguments["approximation"], self.arguments["segments"]
        check_approximation(approximation, segments)
        generator = self._generator(inputs, approximation)
        if isinstance(generator, MarginIntersection):  # for any other, every approximation is exact
            generator.rule = Rule(generator.loss, approximation, segments)
        return generator

    def evaluate(self) -> float:
        """The exact worst-case expected loss at the variables' current values, whatever the approximation."""
        return super().evaluate()

    def at_current_values(self) -> tuple[Any, Vector]:
        inputs = Inputs()
        return self._generator(inputs, "exact"), inputs.values()

    def set_center(self, center: Sample, position: int = 0) -> None:
        """Swap the centre at `position`, 0 or 1. A centre that does not fit leaves the block as it was."""
        if position not in (0, 1):
            raise ValueError(f"position must be 0 or 1, not {position!r}.")
        centers = self._two("centers")
        centers[position] = center
        self.set_centers(centers)

    def set_centers(self, centers: Any, radii: Any = None) -> None:
        """Swap both centres, and with them the radii if given."""
        old, centers = self._two("centers")[0], snapshot(centers)
        if isinstance(centers, dict):
            centers = {key: require(center, Sample, "each centre").ordered_like(old) for key, center in centers.items()}
        elif isinstance(centers, tuple):
            centers = tuple(require(center, Sample, "each centre").ordered_like(old) for center in centers)
        kept = self.arguments["radii"] if isinstance(centers, dict) else tuple(self._radii())
        self.replace_arguments(centers=centers, radii=kept if radii is None else snapshot(radii))

    def _radii(self) -> list[Any]:
        """In the order of the centres: by key where both have keys."""
        self._two("radii")
        return [
            radius for _, _, radius in paired(self.arguments["centers"], self.arguments["radii"], ("centers", "radii"))
        ]

    def _generator(self, inputs: Inputs, approximation: str) -> RowGenerator:
        given = self.arguments
        centers = [require(center, Sample, "each centre") for center in self._two("centers")]
        radii = [numbers.nonnegative(radius, "each radius") for radius in self._radii()]
        metric = require(given["metric"], Metric, "metric")
        return loss_block(given["loss"]).on_intersection(
            inputs, centers, radii, metric, given["support"], approximation
        )

    def _two(self, name: str) -> list[Any]:
        given = self.arguments[name]
        members = [given[key] for key in given.keys()] if is_mapping(given) else given  # noqa: SIM118
        if not isinstance(members, list | tuple) or len(members) != 2:
            raise ValueError(f"{name} must be a sequence of two entries, one for each ball.")
        return list(members)


IntersectionBallBlock = declare_block(IntersectionBallBlockData)
