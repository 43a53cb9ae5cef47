"""Distributionally robust chance constraints."""

from __future__ import annotations

from typing import Any

import pyomo.environ as pyo

from pyomo_dro.blocks.ball import WassersteinBallBlock
from pyomo_dro.blocks.declaration import declare_block
from pyomo_dro.blocks.intersection import IntersectionBallBlock
from pyomo_dro.blocks.max_affine import CVaRLossBlock, MaxAffineLossBlock, SlopesBlockData
from pyomo_dro.blocks.slopes import keyed_pieces
from pyomo_dro.maths import numbers
from pyomo_dro.maths.metric import Metric

JOINT = "joint"


class ChanceConstraintBlockData(SlopesBlockData):
    """The rows ``slopes[k] . xi + offsets[k] <= 0`` fail with probability at most `tail`, under every distribution
    of one ball or of the intersection of two.

    The block requires that the worst-case CVaR of the rows' excess is not positive. That is a safe inner
    approximation: every solution meets the chance constraint, but some that meet it are excluded.

    Parameters
    ----------
    slopes, offsets
        As for `MaxAffineLossBlock`, with one piece for each row.
    tail
        The probability of failure that is allowed, such as 0.05.
    joint
        True: all rows hold together, by one CVaR of their maximum, so give the rows comparable units.
        False: each row has its own `tail`.
    center, radius
        For one ball.
    centers, radii
        For two.
    metric, support
        As for `WassersteinBallBlock`.

    Attributes
    ----------
    risk, limit
        The set blocks, and the constraints ``risk[k].worst_case <= 0``. Their index is "joint", or the rows' keys.
    """

    vectors = ("slopes", "offsets", "centers", "radii")

    def build(
        self,
        *,
        slopes: Any,
        offsets: Any,
        tail: Any,
        joint: Any = True,
        center: Any = None,
        radius: Any = None,
        centers: Any = None,
        radii: Any = None,
        metric: Any = Metric(),
        support: Any = None,
    ) -> None:
        one, two = {"center": center, "radius": radius}, {"centers": centers, "radii": radii}
        named = {name for name, given in (one | two).items() if given is not None}
        if named not in (one.keys(), two.keys()):
            raise TypeError("Give center and radius for one ball, or centers and radii for two.")
        if joint not in (True, False):
            raise TypeError(f"joint must be True or False, not {joint!r}.")
        if numbers.positive(tail, "tail") >= 1:
            raise ValueError(f"tail is the probability of failure, such as 0.05, but is {pyo.value(tail)}.")
        rows = keyed_pieces(slopes, offsets)
        groups = {JOINT: rows} if joint else {row[0]: [row] for row in rows}
        self.groups = pyo.Set(initialize=list(groups), dimen=None)

        def by_group(part: int) -> Any:
            return {name: {row[0]: row[part] for row in group} for name, group in groups.items()}

        self.excess = MaxAffineLossBlock(self.groups, slopes=by_group(1), offsets=by_group(2))
        self.cvar = CVaRLossBlock(self.groups, loss=self.excess, tail=tail)
        kind, balls = (WassersteinBallBlock, one) if "center" in named else (IntersectionBallBlock, two)
        self.risk = kind(self.groups, loss=self.cvar, metric=metric, support=support, **balls)
        self.limit = pyo.Constraint(self.groups, rule={name: self.risk[name].worst_case <= 0 for name in groups})

    def evaluate(self) -> float:
        """The largest worst-case CVaR at the variables' current values. The constraint holds if it is not positive."""
        return float(max(risk.evaluate() for risk in self.risk.values()))

    def set_center(self, *arguments: Any, **keywords: Any) -> None:
        """Swap the data of every set block; the arguments are those of its `set_center`."""
        for risk in self.risk.values():
            risk.set_center(*arguments, **keywords)
            self.arguments |= {name: risk.arguments[name] for name in ("center", "centers") if name in risk.arguments}


ChanceConstraintBlock = declare_block(ChanceConstraintBlockData)
