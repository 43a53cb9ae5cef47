"""Losses that are maxima of affine functions of the uncertain vector, their sums and their CVaR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyomo_dro.blocks.ambiguity import require
from pyomo_dro.blocks.declaration import DeclaredBlockData, declare_block
from pyomo_dro.blocks.loss import LossBlockData, loss_block
from pyomo_dro.blocks.slopes import Piece, keyed_pieces, read_pieces
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.max_affine_ball import max_affine_ball
from pyomo_dro.formulations.max_affine_pairs import max_affine_intersection
from pyomo_dro.formulations.pieces import Pieces
from pyomo_dro.maths import numbers
from pyomo_dro.maths.alignment import aligned
from pyomo_dro.maths.metric import Metric, is_mapping
from pyomo_dro.maths.polyhedron import Polyhedron, Region, table_rows
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import RowGenerator


class PiecewiseLossBlockData(LossBlockData):
    """A loss that comes down to `Pieces`."""

    kind = "max-affine"

    def pieces(self, inputs: Inputs, sample: Sample) -> Pieces:
        raise NotImplementedError

    def on_ball(self, inputs: Inputs, center: Sample, radius: float, metric: Metric, support: Any) -> RowGenerator:
        region = self._region([center], support)
        return max_affine_ball(self.pieces(inputs, center), center, radius, metric.resolved(center.columns), region)

    def on_intersection(
        self,
        inputs: Inputs,
        centers: Sequence[Sample],
        radii: Sequence[float],
        metric: Metric,
        support: Any,
        approximation: str,
    ) -> RowGenerator:
        if any(center.y is not None for center in centers):
            raise self.refusal("labels on two balls: it is paid on X alone, so leave y out")
        both = aligned(*centers)
        region, pieces = self._region(both, support), self.pieces(inputs, both[0])
        return max_affine_intersection(pieces, centers, radii, metric.resolved(both[0].columns), region)

    def _region(self, centers: Sequence[Sample], support: Any) -> Region:
        if any(center.coded is not None for center in centers):
            raise self.refusal("categories")
        support = Polyhedron() if support is None else require(support, Polyhedron, "support")
        return support.resolved(centers)  # type: ignore[no-any-return]


class SlopesBlockData(DeclaredBlockData):
    """A block whose argument `slopes` is a table with a row for each piece."""

    def _resolve(self, name: str, value: Any, index: tuple[Any, ...]) -> Any:
        value = super()._resolve(name, value, index)
        return table_rows(value) if name == "slopes" else value


class MaxAffineLossBlockData(SlopesBlockData, PiecewiseLossBlockData):
    """The loss ``max over k of slopes[k] . xi + offsets[k]``, where `xi` is a row of the sample's `X`.

    Parameters
    ----------
    slopes
        A row for each piece: a sequence or mapping of rows, a matrix, a frame, or a Var indexed by (piece, column).
        A row is a sequence in column order, or an indexed Var or mapping by column name; columns that a mapping
        leaves out have the slope 0.
    offsets
        An entry for each piece.

    Every entry is a number, a Param, or an expression that is linear in the model's variables.
    """

    vectors = ("slopes", "offsets")

    def build(self, *, slopes: Any, offsets: Any) -> None:
        self.term()

    def term(self) -> list[Piece]:
        found = keyed_pieces(self.arguments["slopes"], self.arguments["offsets"])
        return [Piece(f"{self.name}.slopes[{key!r}]", slope, offset) for key, slope, offset in found]

    def pieces(self, inputs: Inputs, sample: Sample) -> Pieces:
        return read_pieces(inputs, [self.term()], sample)


class SumLossBlockData(PiecewiseLossBlockData):
    """The sum of max-affine losses that use separate columns, such as one newsvendor cost per product.

    One ball, and so one radius, covers all terms, and the model grows with the pieces, not their combinations.
    That is exact with no support, or with lower and upper bounds and ``Metric(norm=1)``; other cases are refused.

    Parameters
    ----------
    terms
        An indexed `MaxAffineLossBlock`, or a sequence of them.
    """

    kind = "summed max-affine"
    vectors = ("terms",)

    def build(self, *, terms: Any) -> None:
        self._terms()

    def _terms(self) -> list[MaxAffineLossBlockData]:
        given, found = self.arguments["terms"], list[Any]()
        for entry in given if isinstance(given, tuple) else [given]:
            found += entry.values() if is_mapping(entry) else [entry]
        if not found:
            raise ValueError("terms is empty. Add the terms to the model before their sum.")
        return [_max_affine(term, "A sum") for term in found]

    def pieces(self, inputs: Inputs, sample: Sample) -> Pieces:
        return read_pieces(inputs, [term.term() for term in self._terms()], sample)


class CVaRLossBlockData(PiecewiseLossBlockData):
    """Makes a set's `worst_case` the largest ``weight * CVaR(loss) + mean_weight * E[loss]`` over the set.

    The CVaR is the mean of the loss over its worst `tail` of the probability. Its threshold is the block's own
    business: `evaluate` and `worst_case_distribution` are those of the CVaR itself.

    Parameters
    ----------
    loss
        A `MaxAffineLossBlock`.
    tail
        Above 0 and at most 1: 0.05 for the worst 5%.
    weight, mean_weight
        Not negative.
    """

    def build(self, *, loss: Any, tail: Any, weight: Any = 1.0, mean_weight: Any = 0.0) -> None:
        _max_affine(loss, "A CVaR")
        self._numbers()

    def _numbers(self) -> tuple[float, float, float]:
        tail = numbers.positive(self.arguments["tail"], "tail")
        if tail > 1:
            raise ValueError(f"tail is a probability, such as 0.05 for the worst 5%, but is {tail}.")
        weight, mean_weight = (numbers.nonnegative(self.arguments[name], name) for name in ("weight", "mean_weight"))
        return tail, weight, mean_weight

    def pieces(self, inputs: Inputs, sample: Sample) -> Pieces:
        return _max_affine(self.arguments["loss"], "A CVaR").pieces(inputs, sample).conditional(*self._numbers())


def _max_affine(given: Any, user: str) -> MaxAffineLossBlockData:
    loss = loss_block(given)
    if not isinstance(loss, MaxAffineLossBlockData):
        raise UnsupportedModelError(f"{user} takes only a MaxAffineLossBlock, and {loss.name!r} is not one.")
    return loss


MaxAffineLossBlock = declare_block(MaxAffineLossBlockData)
SumLossBlock = declare_block(SumLossBlockData)
CVaRLossBlock = declare_block(CVaRLossBlockData)
