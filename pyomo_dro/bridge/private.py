"""Everything that leans on Pyomo's internals. No other module does."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import IndexedConstraint
from pyomo.core.base.var import IndexedVar
from pyomo.core.expr.numeric_expr import NumericExpression
from pyomo.core.expr.symbol_map import SymbolMap

TRAVERSAL = ("pyomo.core.base.", "pyomo.common.", "pyomo.util.", __name__)


class OnDemand:
    """A component that its block fills in when one of Pyomo's solvers, writers or transformations iterates over it.

    A user's own loop, ``pprint`` and ``clone`` iterate in the same way, so only the caller tells them apart.
    """

    _data: dict[Any, Any]

    def keys(self, *arguments: Any, **keywords: Any) -> Any:
        self._fill()
        return super().keys(*arguments, **keywords)  # type: ignore[misc]

    def __len__(self) -> int:
        self._fill()
        return int(super().__len__())  # type: ignore[misc]

    def _fill(self) -> None:
        frame: Any = sys._getframe(1)
        while frame is not None and frame.f_globals.get("__name__", "").startswith(TRAVERSAL):
            frame = frame.f_back
        if frame is not None and frame.f_globals.get("__name__", "").startswith("pyomo."):
            self.parent_block().expand()  # type: ignore[attr-defined]

    def built(self) -> Iterable[Any]:
        return self._data.values()

    def discard(self) -> None:
        for member in self.built():
            member._component = None
        self._data.clear()  # in place: `values` binds the dict before it asks for the keys


class OnDemandConstraint(OnDemand, IndexedConstraint):
    pass


class OnDemandVar(OnDemand, IndexedVar):
    pass


class Supremum(NumericExpression):
    """A block's worst case as one opaque term. It prints and evaluates, but no solver or writer accepts it.

    So a solver that reaches a block without expanding it fails, and never solves part of the model.
    """

    __slots__ = ("_args_", "block")

    def __init__(self, args: tuple[Any, ...], block: Any = None) -> None:
        self._args_, self.block = args, block

    @property
    def args(self) -> tuple[Any, ...]:
        return self._args_

    def nargs(self) -> int:
        return len(self._args_)

    def create_node_with_local_data(self, args: tuple[Any, ...], classtype: Any = None) -> Supremum:
        return Supremum(args, self.block)

    def getname(self, *arguments: Any, **keywords: Any) -> str:
        return "worst case"

    def _apply_operation(self, result: Any) -> float:
        return float(self.block.tight_value())

    def _compute_polynomial_degree(self, result: Any) -> None:
        return None

    def _is_fixed(self, values: Any) -> bool:
        return False

    def _to_string(self, values: Any, verbose: bool, smap: Any) -> str:
        return f"{self.block.meaning}({self.block.name})"


class DescribedBlockData(BlockData):
    def description(self) -> list[str]:
        raise NotImplementedError

    def _pprint_blockdata_components(self, ostream: Any, *arguments: Any) -> None:
        ostream.write("".join(line + "\n" for line in self.description()))
        if self.component_map():
            super()._pprint_blockdata_components(ostream, *arguments)


def attach_symbol_map(results: Any, symbols: SymbolMap) -> None:
    """What ``model.solutions.load_from(results)`` looks for."""
    results._smap_id, results._smap = id(symbols), symbols


def attach_report(results: Any, report: Any) -> None:
    """A plain attribute: ``results.write()`` could not print it as a section."""
    vars(results)["dro"] = report
