"""Affine expressions compiled for repeated use, so that a matrix shared by many is multiplied once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pyomo_dro.arrays import Indices, Matrix, Vector

NOTHING = 0.0
"""The constant that needs no addition; it is recognised by identity."""


class Source:
    """The vector ``matrix @ x[columns]``. `group` is the eliminated group that holds the columns, if any."""

    __slots__ = ("columns", "group", "matrix", "selector", "size")

    def __init__(self, columns: Indices, matrix: Matrix | None = None, group: int | None = None) -> None:
        self.columns, self.matrix, self.group = columns, matrix, group
        self.size: int = len(columns) if matrix is None else matrix.shape[0]
        self.selector = as_slice(columns)


class Read(NamedTuple):
    """``scale * source[index]``. No index keeps the order, or repeats a source of size 1."""

    source: Source
    index: Indices | None  # type: ignore[assignment]
    scale: Any


class Values(dict[Source, Vector]):
    """The sources' values at `x`, each computed when first needed."""

    def __init__(self, x: Vector) -> None:
        self.x = x

    def __missing__(self, source: Source) -> Vector:
        chosen = self.x[source.selector]
        value = self[source] = chosen if source.matrix is None else source.matrix @ chosen
        return value

    def apply(self, reads: Iterable[Read], size: int, constant: Vector | float = NOTHING) -> Vector:
        """The sum of `reads`. The result may be a source's own array, so it must not be changed."""
        total: Any = constant
        for source, index, scale in reads:
            value = self[source] if index is None else self[source][index]
            value = value if scale is ONE else scale * value
            total = value if total is NOTHING else total + value
        if isinstance(total, np.ndarray) and len(total) == size:
            return total
        return np.full(size, total)


class Sums(dict[Source, Any]):
    """A gradient, held per source until `flush` carries it through the matrices."""

    def add(self, reads: Iterable[Read], weights: Vector) -> None:
        """Add the transpose of `reads` times `weights`."""
        for source, index, scale in reads:
            if source.size == 1:
                part = weights.dot(scale) if isinstance(scale, np.ndarray) else np.add.reduce(weights) * scale
            else:
                part = weights if scale is ONE else weights * scale
                if index is not None:
                    part = np.bincount(index, part, source.size)
            self[source] = self[source] + part if source in self else part

    def flush(self, total: Vector, sources: Iterable[Source]) -> Vector:
        for source in list(sources):
            part = self.pop(source)
            if source.matrix is not None:
                part = np.atleast_1d(part) @ source.matrix
            total[source.selector] += part
        return total


ONE = 1.0
"""The scale that needs no multiplication; it is recognised by identity."""


def simplest(scale: Vector | float) -> Any:
    if isinstance(scale, np.ndarray):
        if scale[0] != scale[-1] or (scale != scale[0]).any():
            return scale
        scale = scale[0]
    return ONE if scale == 1 else float(scale)


def as_slice(positions: Indices) -> Indices | slice:
    """The same selection, as a slice where it is a run: slices give views."""
    count = len(positions)
    is_run = count and positions[-1] - positions[0] == count - 1 and (count < 3 or (np.diff(positions) == 1).all())
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_run else positions
