"""Families of constraints. Each holds many rows of one kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from copy import copy
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from scipy.special import xlogy

from pyomo_dro.arrays import Vector
from pyomo_dro.program.affine import Affine, AffineLike, stack

if TYPE_CHECKING:
    from pyomo_dro.program.program import Program


class ConvexFunction(Protocol):
    """What a program needs to know of a loss."""

    @property
    def pieces(self) -> Sequence[tuple[float, float]] | None: ...
    def value(self, t: Vector) -> Vector: ...
    def expansion(self, t: Vector) -> tuple[Vector, Vector, Vector]: ...
    def epigraph(self, program: Program, argument: Affine, bound: Affine) -> None: ...


class Constraint(ABC):
    """Rows of one kind over the expressions in `parts`.

    `weight` estimates each row's dual value, such as the probability of its scenario. It changes no answer,
    but the structured back end starts there and needs fewer iterations when it is about right.
    """

    def __init__(self, *parts: AffineLike, weight: Vector | float = 1.0) -> None:
        expressions = [Affine.of(part) for part in parts]
        self.size = next((part.size for part in expressions if part.size != 1), 1)
        self.parts = tuple(part.broadcast(self.size) for part in expressions)
        self.weight = weight

    @abstractmethod
    def violation(self, values: Vector) -> Vector:
        """By how much each row is violated; not positive where it holds."""

    @property
    def kind(self) -> Hashable:
        """Families of equal kind can be joined."""
        return type(self)

    def with_parts(self, parts: Sequence[Affine]) -> Self:
        changed = copy(self)
        changed.parts, changed.size = tuple(parts), parts[0].size
        return changed


def join(families: Sequence[Constraint]) -> list[Constraint]:
    """The same rows in one family per kind."""
    by_kind: dict[Hashable, list[Constraint]] = {}
    for family in families:
        by_kind.setdefault(family.kind, []).append(family)
    joined = []
    for alike in by_kind.values():
        whole = alike[0].with_parts([stack(parts) for parts in zip(*(family.parts for family in alike), strict=True)])
        whole.weight = np.concatenate([np.broadcast_to(family.weight, family.size) for family in alike])
        joined.append(whole)
    return joined


class Equal(Constraint):
    """``Equal(expression)``: ``expression == 0``."""

    def violation(self, values: Vector) -> Vector:
        return np.abs(self.parts[0](values))


class NonNegative(Constraint):
    """``NonNegative(expression)``: ``expression >= 0``."""

    def violation(self, values: Vector) -> Vector:
        return -self.parts[0](values)


class SecondOrder(Constraint):
    """``norm(tail[k*d : (k+1)*d]) <= head[k]`` for each row k of `head`."""

    def __init__(self, head: AffineLike, tail: Affine, *, weight: Vector | float = 1.0) -> None:
        super().__init__(head, weight=weight)
        self.parts = (self.parts[0], tail)
        self.dimension = tail.size // self.size

    @property
    def kind(self) -> Hashable:
        return (SecondOrder, self.dimension)

    def violation(self, values: Vector) -> Vector:
        head, tail = (part(values) for part in self.parts)
        return np.asarray(np.linalg.norm(tail.reshape(self.size, -1), axis=1) - head)


class Exponential(Constraint):
    """``Exponential(x, y, z)``: ``y * exp(x / y) <= z`` with ``y >= 0``."""

    def violation(self, values: Vector) -> Vector:
        x, y, z = (part(values) for part in self.parts)
        mass = np.maximum(y, 1e-300)
        # Either form may be the sharp one, and a small change in x or in z repairs the row.
        in_x = x + xlogy(mass, mass) - xlogy(mass, np.maximum(z, 0))
        with np.errstate(over="ignore"):
            in_z = mass * np.exp(x / mass) - z
        return np.asarray(np.maximum(np.minimum(in_x, in_z), -np.minimum(y, z)))


class Power(Constraint):
    """``abs(z) <= x**exponent * y**(1 - exponent)`` with ``x, y >= 0``."""

    def __init__(
        self, x: AffineLike, y: AffineLike, z: AffineLike, exponent: float, *, weight: Vector | float = 1.0
    ) -> None:
        super().__init__(x, y, z, weight=weight)
        self.exponent = exponent

    @property
    def kind(self) -> Hashable:
        return (Power, self.exponent)

    def violation(self, values: Vector) -> Vector:
        x, y, z = (part(values) for part in self.parts)
        mean = np.maximum(x, 0) ** self.exponent * np.maximum(y, 0) ** (1 - self.exponent)
        return np.asarray(np.maximum(np.abs(z) - mean, -np.minimum(x, y)))


class Semidefinite(Constraint):
    """``Semidefinite(entries, order)``: each run of ``order**2`` entries, row by row, is positive semidefinite.

    Only the lower triangles are read. The one part holds them row by row, times ``sqrt(2)`` off the diagonal.
    """

    def __init__(self, entries: Affine, order: int, *, weight: Vector | float = 1.0) -> None:
        self.order, self.size, self.weight = order, entries.size // order**2, weight
        rows, columns = np.tril_indices(order)
        picked = (order**2 * np.arange(self.size)[:, None] + order * rows + columns).ravel()
        self.parts = (entries[picked] * np.tile(np.where(rows == columns, 1.0, np.sqrt(2)), self.size),)

    @property
    def kind(self) -> Hashable:
        return (Semidefinite, self.order)

    def with_parts(self, parts: Sequence[Affine]) -> Self:
        changed = super().with_parts(parts)
        changed.size //= self.order * (self.order + 1) // 2
        return changed

    def matrices(self, triangles: Vector) -> Vector:
        """The values of the part, or its dual values, as symmetric matrices: shape (size, order, order)."""
        rows, columns = np.tril_indices(self.order)
        full = np.empty((self.size, self.order, self.order))
        entries = triangles.reshape(self.size, -1) / np.where(rows == columns, 1.0, np.sqrt(2))
        full[:, rows, columns] = full[:, columns, rows] = entries
        return full

    def violation(self, values: Vector) -> Vector:
        return np.asarray(-np.linalg.eigvalsh(self.matrices(self.parts[0](values)))[:, 0])


class SumOfExponentials(Constraint):
    """``SumOfExponentials(a, b, ...)``: ``exp(a) + exp(b) + ... <= 1``. Nonlinear solvers take it as it stands."""

    @property
    def kind(self) -> Hashable:
        return (SumOfExponentials, len(self.parts))

    def violation(self, values: Vector) -> Vector:
        return np.asarray(np.logaddexp.reduce([part(values) for part in self.parts]))


class LossRows(Constraint):
    """``loss(argument) <= bound``: one row per scenario."""

    def __init__(
        self, loss: ConvexFunction, argument: AffineLike, bound: AffineLike, *, weight: Vector | float = 1.0
    ) -> None:
        super().__init__(argument, bound, weight=weight)
        self.loss = loss

    @property
    def kind(self) -> Hashable:
        return (LossRows, id(self.loss))

    def violation(self, values: Vector) -> Vector:
        argument, bound = (part(values) for part in self.parts)
        return self.loss.value(argument) - bound
