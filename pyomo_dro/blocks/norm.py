"""A bound on a norm."""

from __future__ import annotations

from typing import Any

import pyomo.environ as pyo

from pyomo_dro.blocks.base import GeneratorBlockData
from pyomo_dro.blocks.columns import entries
from pyomo_dro.blocks.declaration import declare_block
from pyomo_dro.bridge.inputs import Inputs
from pyomo_dro.formulations.norm import NormBound
from pyomo_dro.maths import numbers
from pyomo_dro.program import RowGenerator


class NormBlockData(GeneratorBlockData):
    """The variable `bound`, which is at least ``norm(of, norm)``: for penalties and norm limits.

    Parameters
    ----------
    of
        An indexed Var, or a sequence of linear expressions.
    norm
        The order: any number from 1 to ``math.inf``.
    """

    meaning = "norm_of"
    vectors = ("of",)

    def build(self, *, of: Any, norm: Any) -> None:
        self.bound = pyo.Var()
        self.add_rows()

    def output(self) -> Any:
        return self.bound

    def generator(self, inputs: Inputs) -> RowGenerator:
        vector = inputs.vector(entries(self.arguments["of"], "of"), "of")
        return NormBound(vector, numbers.norm_order(self.arguments["norm"], "norm"))


NormBlock = declare_block(NormBlockData)
