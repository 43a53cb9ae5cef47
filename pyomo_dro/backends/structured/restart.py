"""Starting from an iterate of an earlier program, which had the same rows or only the first of each family."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends.structured.iterate import Iterate
from pyomo_dro.backends.structured.rows import DUAL, SHARE, SLACK, VALUE


class Saved(NamedTuple):
    """An iterate without its program. Its duals are those of the scaled objective."""

    spans: dict[Hashable, slice]
    given: Vector
    twins: Vector
    multipliers: list[Vector]
    state: Vector


def save(point: Iterate) -> Saved:
    layout, values = point.layout, point.values()
    multipliers = [point.x[own] for own in layout.multipliers]
    given, twins = values[: layout.given], values[layout.given :]
    return Saved(layout.named_spans, given, twins, multipliers, point.state[: SHARE + 1].copy())


def resume(point: Iterate, saved: Saved) -> bool:
    """Move to the saved point, if the programs are alike."""
    layout, start = point.layout, point.program.start.copy()
    if layout.domains or len(saved.given) > layout.given or len(saved.twins) != len(start) - layout.given:
        return False
    start[: len(saved.given)], start[layout.given :] = saved.given, saved.twins
    point.place(start, saved.multipliers)
    if saved.spans == layout.named_spans:
        point.state[SLACK : SHARE + 1] = saved.state[SLACK:]
    elif not _add_rows(point, saved):
        return False
    point.settle()
    return True


def _add_rows(point: Iterate, saved: Saved) -> bool:
    """Keep the old rows, known by their unchanged values, and put the new ones as far along the central path."""
    layout, state = point.layout, point.state
    is_new = np.ones(state.shape[1], bool)
    for name, old in saved.spans.items():
        span = layout.named_spans.get(name, slice(0, 0))
        kept = slice(span.start, span.start + old.stop - old.start)
        if kept.stop > span.stop or not np.abs(state[VALUE, kept] - saved.state[VALUE, old]).max() < 1e-6:
            return False
        state[SLACK : SHARE + 1, kept], is_new[kept] = saved.state[SLACK:, old], False
    if is_new[point.scalars :].any():
        return False
    for row_set, span in zip(layout.row_sets, layout.spans, strict=True):
        np.copyto(state[SHARE, span], row_set.family.weight, where=is_new[span])
    new, depth = np.flatnonzero(is_new), 2 * saved.state[SLACK] @ saved.state[DUAL] / saved.state[SHARE].sum()
    state[SLACK, new] = np.maximum(-state[VALUE, new], depth)
    state[DUAL, new] = depth * state[SHARE, new] / state[SLACK, new]
    return True
