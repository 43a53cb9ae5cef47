"""Testing the methods of a user's `MarginLoss` against each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from pyomo_dro.arrays import Vector
from pyomo_dro.backends import Request, Status
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.maths.losses import MarginLoss
from pyomo_dro.program import Program

EXACT = 1e-8
"""The relative error allowed between two formulas."""
NUMERICAL = 1e-5
"""The same, for a formula against a difference quotient or a solver."""
FAR = 10.0 ** np.arange(2, 9)


def check_margin_loss(loss: MarginLoss, reach: float = 20.0) -> None:
    """Raise a ValueError that names each method of `loss` that disagrees with its `value`, and where.

    It tests convexity, both derivatives, `expansion`, `lipschitz`, `conjugate`, `pieces` and `epigraph` on a grid
    of arguments from ``-reach`` to `reach`, and that nothing overflows up to 1e8.
    """
    if not isinstance(loss, MarginLoss):
        raise TypeError(f"loss must be an instance of a MarginLoss subclass, not {loss!r}.")
    if not 0 < reach < math.inf:
        raise ValueError(f"reach must be positive and finite, but is {reach}.")
    # An irrational offset keeps the grid off the kinks that a formula puts at round numbers.
    near = reach * np.sinh(5 * (np.linspace(-1, 1, 400) + 1e-3 / math.pi)) / math.sinh(5)
    with np.errstate(all="ignore"):
        faults = list(_usable(loss, near)) or list(_shape(loss, near))
        if not faults:
            faults = list(_derivatives(loss, near)) or list(_conjugate(loss))
            faults += [*_pieces(loss, near), *_epigraph(loss, near[::10])]
    if faults:
        raise ValueError(f"{loss!r} is inconsistent:\n" + "\n".join(f"- {fault}" for fault in faults))


def _first(wrong: NDArray[np.bool_], message: Callable[[int], str]) -> Iterator[str]:
    """The message for a wrong entry in the middle of the wrong ones, if there are any."""
    if len(found := np.flatnonzero(wrong)):
        yield message(int(found[len(found) // 2]))


def _compare(
    name: str, at: Vector, given: Vector, source: str, expected: Vector, error: Vector | float
) -> Iterator[str]:
    return _first(
        ~(np.abs(given - expected) <= error),
        lambda k: f"{name} gives {given[k]:.8g} at {at[k]:.6g}, but {source} {expected[k]:.8g}.",
    )


def _usable(loss: MarginLoss, near: Vector) -> Iterator[str]:
    if not 0 < loss.lipschitz < math.inf:
        yield f"lipschitz must be positive and finite, but is {loss.lipschitz}."
        return
    arguments, slopes = np.concatenate([-FAR, near, FAR]), np.linspace(0, loss.lipschitz, 20)
    for name in ("value", "derivative", "second_derivative", "conjugate"):
        at = slopes if name == "conjugate" else arguments
        table = at.reshape(2, -1).copy()
        found = getattr(loss, name)(table)
        if np.shape(found) != table.shape or not np.array_equal(table.ravel(), at):
            yield f"{name} must return a new array of its argument's shape, and leave the argument as it is."
        elif not np.isfinite(found).all():
            yield f"{name} is not finite at {at[np.isfinite(found).argmin()]:.6g}."


def _shape(loss: MarginLoss, near: Vector) -> Iterator[str]:
    """`value` and `lipschitz` alone."""
    beyond = near[-1] * FAR / 20
    at = np.concatenate([-beyond[::-1], near, beyond])
    values, error = loss.value(at), NUMERICAL * loss.lipschitz
    secants = np.diff(values) / np.diff(at)
    yield from _first(secants < -error, lambda k: f"value must not decrease, but does at {at[k]:.6g}.")
    yield from _first(np.diff(secants) < -error, lambda k: f"value is not convex at {at[k + 1]:.6g}.")
    if secants[0] > 100 * error:
        yield f"value must flatten to the left, but its slope tends to {secants[0]:.8g}."
    if not -100 * error <= secants[-1] - loss.lipschitz <= EXACT * loss.lipschitz:
        yield f"lipschitz is {loss.lipschitz:.8g}, but the slope of value tends to {secants[-1]:.8g}."


def _derivatives(loss: MarginLoss, near: Vector) -> Iterator[str]:
    """A derivative must lie between the difference quotients on its two sides, which also allows for kinks."""
    step, given = (
        1e-6 * np.abs(near).max() / 20,
        [loss.value(near), loss.derivative(near), loss.second_derivative(near)],
    )
    for name, order, lower in (("derivative", 1, loss.value), ("second_derivative", 2, loss.derivative)):
        left, right = ((lower(near + side) - given[order - 1]) / side for side in (-step, step))
        error = np.abs(right - left) + NUMERICAL * (np.abs(right) + loss.lipschitz)
        source = f"the slope of {lower.__name__} is"
        if faults := list(_compare(name, near, given[order], source, (left + right) / 2, error)):
            yield from faults
            return
    for found, expected in zip(loss.expansion(near), given, strict=True):
        yield from _compare("expansion", near, found, "the methods give", expected, EXACT * (1 + np.abs(expected)))
    if loss.pieces is None and not given[2].any():
        yield "pieces must list the lines of a piecewise linear loss."


def _conjugate(loss: MarginLoss) -> Iterator[str]:
    """Bisection finds where each slope is taken; the conjugate is ``slope * t - value(t)`` there."""
    slopes = np.linspace(0, loss.lipschitz, 41)
    low, high = np.full(len(slopes), -FAR[-2]), np.full(len(slopes), FAR[-2])
    for _ in range(80):
        middle = (low + high) / 2
        below = loss.derivative(middle) < slopes
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    expected = slopes * high - loss.value(high)
    error = NUMERICAL * (loss.lipschitz + np.abs(expected))
    return _compare("conjugate", slopes, loss.conjugate(slopes), "value implies", expected, error)


def _pieces(loss: MarginLoss, near: Vector) -> Iterator[str]:
    if loss.pieces is not None:
        lines, values = np.max([slope * near + offset for slope, offset in loss.pieces], axis=0), loss.value(near)
        yield from _compare("pieces", near, lines, "value gives", values, EXACT * (1 + np.abs(values)))


def _epigraph(loss: MarginLoss, at: Vector) -> Iterator[str]:
    """The least bound that the cones allow must be the value."""
    program = Program()
    argument, bound = program.variables(len(at), lower=at, upper=at), program.variables(len(at))
    loss.epigraph(program, argument, bound)
    program.objective, values = bound.sum(), loss.value(at)
    outcome = ClarabelBackend().solve(program, Request(1e-8))
    if outcome.values is None:
        fault = {Status.INFEASIBLE: "allows no bound for some argument", Status.UNBOUNDED: "allows any bound"}
        yield f"epigraph {fault.get(outcome.status, 'could not be solved')}."
    else:
        error = NUMERICAL * (1 + np.abs(values))
        yield from _compare("epigraph", at, bound(outcome.values), "value gives", values, error)
