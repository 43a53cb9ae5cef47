"""Reading a user's perturbations, and drawing our own."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from pyomo_dro.arrays import Vector, to_dense
from pyomo_dro.blocks.columns import Columns
from pyomo_dro.maths import tables
from pyomo_dro.maths.balls import whole_number
from pyomo_dro.maths.sample import Sample

MOST_PAIRS = 10_000_000
"""Of a point and a draw. A solve takes some 800 bytes for each."""


class Perturbations:
    """A private copy of an array of shape (K, n) or (N, K, n), or of a frame of K rows."""

    def __init__(self, given: Any) -> None:
        shape = getattr(given, "shape", None) or np.asarray(given, dtype=object).shape
        if len(shape) not in (2, 3) or 0 in shape:
            raise ValueError(f"perturbations must have the shape (K, n) or (N, K, n), but have the shape {shape}.")
        try:
            flat, self.names = tables.read_numbers(
                given if len(shape) == 2 else np.asanyarray(given).reshape(-1, shape[2])
            )
        except (TypeError, ValueError) as error:
            raise type(error)(f"perturbations are read like the X of a Sample: {error}") from None
        self.values = to_dense(flat).reshape(shape)

    def __repr__(self) -> str:
        return f"array of shape {self.values.shape}"

    def for_sample(self, center: Sample, columns: Columns) -> Vector:
        """The values in the order of the centre's columns."""
        values, names = self.values, self.names
        if values.ndim == 3 and len(values) != len(center):
            raise ValueError(f"perturbations are for {len(values)} points, but the centre has {len(center)}.")
        check_pairs(center, values.shape[-2])
        known = center.columns if center.named or columns.keys is None else tuple(columns.keys)
        if names is not None and set(names) == set(known):
            place = {name: number for number, name in enumerate(names)}
            return values[:, [place[name] for name in known]]
        if names is not None and center.named and names != tuple(range(len(names))):
            name = next(name for name in (*names, *known) if (name in names) != (name in known))
            if name in center.category_columns:
                raise ValueError(f"perturbations have the categorical column {name!r}, but only numbers can be moved.")
            raise ValueError(f"perturbations {'have the unknown' if name in names else 'lack the'} column {name!r}.")
        if values.shape[-1] != len(known):
            raise ValueError(f"perturbations have {values.shape[-1]} columns, but the data has {len(known)}.")
        if columns.ordered and columns.order != sorted(columns.order):
            raise ValueError(
                "perturbations have no column names, and coef and the data list their columns in different orders. "
                "Pass a frame, or put both in the same order."
            )
        return values


def check_pairs(center: Sample, draws: int) -> None:
    if len(center) * draws > MOST_PAIRS:
        raise ValueError(
            f"{len(center):,} points with {draws:,} draws each are past the limit of {MOST_PAIRS:,} in all."
        )


def mirrored_draws(
    draw: Callable[[tuple[int, int], np.random.Generator], Vector], count: Any, seed: Any, center: Sample, scale: Vector
) -> Vector:
    """`count` draws in pairs of opposite sign, times `scale`, over the columns whose scale is not 0.

    The pairs keep the sample's mean from acting as an intercept. Columns are served in the order of their names, so
    that a frame's column order changes nothing.
    """
    count, seed = whole_number(count, "draws", 1), whole_number(seed, "seed", 0)
    check_pairs(center, count)
    names = [(0, name) if isinstance(name, Real) else (1, str(name)) for name in center.columns]
    touched = sorted(np.flatnonzero(scale), key=names.__getitem__)
    draws = np.zeros((count, len(scale)))
    if touched:
        half = draw(((count + 1) // 2, len(touched)), np.random.default_rng(seed))
        draws[:, touched] = np.vstack([half, -half])[:count]
    return draws * scale
