"""The constraint on a convex loss less a sum of distances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyomo.environ as pyo
from pyomo.core.expr.numvalue import is_fixed

from pyomo_dro.blocks.base import GeneratorBlockData
from pyomo_dro.blocks.columns import Columns, entries
from pyomo_dro.blocks.declaration import declare_block
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.formulations.dc import OneAnchor, TwoAnchors
from pyomo_dro.maths import numbers, tables
from pyomo_dro.maths.losses import margin_loss
from pyomo_dro.maths.metric import by_column, is_mapping, snapshot
from pyomo_dro.maths.polyhedron import paired
from pyomo_dro.maths.rules import Rule
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, RowGenerator


class DCNormConstraintBlockData(GeneratorBlockData):
    """``sup over x of loss(omega . x + offset) - sum_k weights[k] * norm(x - anchors[k]) <= bound``.

    The constraint is convex in `omega`, `offset`, `weights` and `bound`. It implies that the weights sum to at
    least the loss's Lipschitz constant times the dual norm of `omega`, and it keeps each weight from being negative.

    Parameters
    ----------
    loss
        A `MarginLoss`, or "log", "hinge" or "smooth_hinge".
    omega
        An indexed Var, or a sequence of n numbers or linear expressions.
    anchors
        One or two points: shape (1, n) or (2, n). A frame's columns, or a mapping's keys, are matched by name.
    weights
        A number or a linear expression for each anchor.
    bound, offset
        Each a number or a linear expression.
    norm
        1, 2 or ``math.inf``; with one anchor, any order.
    approximation
        "exact", or one of the stricter constraints "affine" and the still stricter "static".
    segments
        For "affine": the number of equal parts of the loss's slopes that get a rule of their own.
    """

    meaning = "supremum_of"
    vectors = ("omega", "weights")

    def build(
        self,
        *,
        loss: Any,
        omega: Any,
        anchors: Any,
        weights: Any,
        bound: Any,
        offset: Any = 0,
        norm: Any = 2,
        approximation: Any = "exact",
        segments: Any = 1,
    ) -> None:
        self.arguments["anchors"] = anchors if tables.is_frame(anchors) else tuple(map(snapshot, _rows(anchors)))
        entries([bound], "bound")
        self.add_rows()

    def _resolve(self, name: str, value: Any, index: tuple[Any, ...]) -> Any:
        """A pandas frame looks like a mapping by index, but is a whole value."""
        return value if name == "anchors" and tables.is_frame(value) else super()._resolve(name, value, index)

    def output(self) -> Any:
        return self.arguments["bound"]

    def evaluate(self) -> float:
        """The exact supremum at the variables' current values, whatever the approximation. It may be infinite."""
        with self.named_errors():
            inputs = Inputs()
            return self._generator(inputs, "exact", 1).tight_value(inputs.values())

    def generator(self, inputs: Inputs) -> RowGenerator:
        generator = self._generator(inputs, self.arguments["approximation"], self.arguments["segments"])
        if generator.is_fixed and generator.shortfall(np.empty(0)) == math.inf:
            raise ValueError(
                "The supremum is infinite: the weights must sum to at least the loss's Lipschitz constant "
                "times the dual norm of omega."
            )
        return generator

    def _generator(self, inputs: Inputs, approximation: Any, segments: Any) -> OneAnchor:
        given = self.arguments
        anchors, weights = self._anchors(), entries(given["weights"], "weights")
        if len(anchors) > 2 or len(weights) != len(anchors):
            raise ValueError(
                f"There must be one or two anchors and a weight for each, not {len(anchors)} and {len(weights)}."
            )
        if hasattr(given["anchors"], "iloc") and is_mapping(given["weights"]):
            rows = dict.fromkeys(given["anchors"].index)
            weights = [weight for _, _, weight in paired(rows, given["weights"], ("anchors", "weights"))]
        for weight in filter(is_fixed, weights):
            numbers.nonnegative(pyo.value(weight), "each weight")
        return (OneAnchor if len(anchors) == 1 else TwoAnchors)(
            Rule(margin_loss(given["loss"]), approximation, segments),
            _vector(inputs, Columns(given["omega"], anchors, "omega").coef, "omega"),
            _vector(inputs, entries([given["offset"]], "offset"), "offset"),
            anchors.X,
            _vector(inputs, weights, "weights"),
            numbers.norm_order(given["norm"], "norm"),
        )

    def _anchors(self) -> Sample:
        given = self.arguments["anchors"]
        if tables.is_frame(given):
            return Sample(given)
        names = tuple(given[0].keys()) if is_mapping(given[0]) else tuple(range(len(given[0])))
        sample = Sample([by_column(row, names, "an anchor", _finite) for row in given])
        sample._set(columns=names, named=is_mapping(given[0]))
        return sample


def _rows(anchors: Any) -> list[Any]:
    rows = list(anchors) if isinstance(anchors, list | tuple | np.ndarray) else []
    if not rows or not all(is_mapping(row) or np.ndim(row) == 1 for row in rows):
        raise ValueError("anchors must be a sequence of one or two points, such as [[0, 0], [1, 2]].")
    return rows


def _finite(number: Any, name: str) -> float:
    value = numbers.current(number, name)
    if math.isinf(value):
        raise ValueError(f"{name} is {value}.")
    return value


def _vector(inputs: Inputs, members: list[Any], name: str) -> Affine:
    """Numbers stay numbers: where the supremum is barely finite, a solver's tolerance on them would show."""
    if all(map(is_fixed, members)):
        return Affine.of(np.array([_finite(pyo.value(member), name) for member in members]))
    return inputs.vector(members, name)


DCNormConstraintBlock = declare_block(DCNormConstraintBlockData)
