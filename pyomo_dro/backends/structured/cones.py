"""Second-order cones under Nesterov-Todd scaling ``W``. Each has a run of columns of `state`, with its head first."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends.structured.compiled import Positions, Table, kernel
from pyomo_dro.backends.structured.rows import (
    DUAL,
    DUAL_STEP,
    LEAST_SHARE,
    SCRATCH,
    SHARE,
    SLACK,
    SLACK_STEP,
    VALUE,
    starting_dual,
)
from pyomo_dro.program import SecondOrder

AXIS, SCALED, WORK = range(3)
"""The lines of `scaling`: ``W^-2 = ratio * (2 axis axis' - mirror)``, and ``scaled = W^-1 slack``."""


class Cones:
    def __init__(self, families: Sequence[SecondOrder], spans: Sequence[slice], state: Vector) -> None:
        self.placed, self.state = list(zip(families, spans, strict=True)), state
        heads = [np.arange(span.start, span.stop, family.dimension + 1) for family, span in self.placed]
        starts = np.concatenate([*heads, [state.shape[1]]]).astype(np.uint32)
        self.parts = state, starts, np.empty((3, state.shape[1] - starts[0])), np.empty((len(starts) - 1, 2))

    def start(self) -> None:
        for family, span in self.placed:
            value, slack, dual, share = self.state[:4, span].reshape(4, family.size, -1)
            slack[:] = -value
            length = np.sqrt(np.vecdot(slack[:, 1:], slack[:, 1:]))
            slack[:, 0] = np.where(slack[:, 0] > 1.1 * length, slack[:, 0], 2 * length + 1)
            dual[:, 0] = starting_dual(family.weight, slack[:, 0])
            share[:, 0] = slack[:, 0] * dual[:, 0]

    def weigh(self, weights: Vector) -> None:
        if self.placed:
            _weigh(*self.parts, weights)

    def begin_step(self, target: float, trust: float) -> None:
        if self.placed:
            _begin_step(*self.parts, target, trust)

    def extend_step(self) -> float:
        """Add what the slopes do, and return one over the longest step that stays inside."""
        return _extend_step(*self.parts) if self.placed else 0.0

    def lift(self, total_share: float) -> None:
        """Raise the heads of the cones that came too close to their boundary, where they would block the next step."""
        if self.placed:
            _lift(*self.parts[:2], LEAST_SHARE * float(self.state[SLACK] @ self.state[DUAL]) / total_share)


@kernel
def _tail_product(first: Vector, second: Vector) -> float:
    total = 0.0
    for entry in range(1, len(first)):
        total += first[entry] * second[entry]
    return total


@kernel
def _divide(axis: Vector, ratio: float, point: Vector) -> None:
    """``point = W^-1 point``."""
    root, along = math.sqrt(ratio), point[0] + _tail_product(axis, point) / (axis[0] + 1)
    point[0] = root * (along * (axis[0] + 1) - point[0])
    for entry in range(1, len(axis)):
        point[entry] = root * (along * axis[entry] + point[entry])


@kernel
def _add_stiffness(axis: Vector, ratio: float, point: Vector, total: Vector) -> None:
    """``total += W^-2 point``."""
    along = 2 * (axis[0] * point[0] + _tail_product(axis, point))
    for entry in range(len(axis)):
        total[entry] += ratio * (along * axis[entry] + (point[entry] if entry else -point[entry]))


@kernel
def _weigh(state: Table, starts: Positions, scaling: Table, sizes: Table, weights: Table) -> None:
    for cone in range(len(sizes)):
        first, end = starts[cone], starts[cone + 1]
        slack, dual, own = state[SLACK, first:end], state[DUAL, first:end], slice(first - starts[0], end - starts[0])
        axis, scaled = scaling[AXIS, own], scaling[SCALED, own]
        for side in range(2):
            point = dual if side else slack
            length = math.sqrt(_tail_product(point, point))
            sizes[cone, side] = math.sqrt((point[0] - length) * (point[0] + length))
        slack_size, dual_size = sizes[cone, 0], sizes[cone, 1]
        ratio, product = dual_size / slack_size, slack[0] * dual[0] + _tail_product(slack, dual)
        unit = 1 / math.sqrt(2 + 2 * product / (slack_size * dual_size))
        for entry in range(len(axis)):
            mirror = -1.0 if entry else 1.0
            axis[entry], scaled[entry] = (
                unit * (dual[entry] / dual_size + mirror * slack[entry] / slack_size),
                slack[entry],
            )
            weights[first + entry, 0], weights[first + entry, 1] = -mirror * ratio, axis[entry]
        weights[first, 2] = -0.5 / ratio
        _divide(axis, ratio, scaled)


@kernel
def _begin_step(state: Table, starts: Positions, scaling: Table, sizes: Table, target: float, trust: float) -> None:
    for cone in range(len(sizes)):
        first, end, ratio = starts[cone], starts[cone + 1], sizes[cone, 1] / sizes[cone, 0]
        slack_step, pull = state[SLACK_STEP, first:end], state[DUAL_STEP, first:end]
        own = slice(first - starts[0], end - starts[0])
        axis, scaled, work = scaling[AXIS, own], scaling[SCALED, own], scaling[WORK, own]
        if trust:  # solve scaled o pull = target - (the predictor's scaled steps multiplied), in the Jordan algebra
            _divide(axis, ratio, slack_step)
            for entry in range(len(axis)):
                work[entry] = trust * (scaled[entry] + slack_step[entry])
                pull[entry] = slack_step[0] * work[entry] + work[0] * slack_step[entry]
            head = target * state[SHARE, first] + slack_step[0] * work[0] + _tail_product(slack_step, work)
            pull[0] = (scaled[0] * head - _tail_product(scaled, pull)) / (sizes[cone, 0] * sizes[cone, 1])
            for entry in range(1, len(axis)):
                pull[entry] = (pull[entry] - pull[0] * scaled[entry]) / scaled[0]
            _divide(axis, ratio, pull)
        for entry in range(len(axis)):
            work[entry] = state[VALUE, first + entry] + state[SLACK, first + entry]
            slack_step[entry], pull[entry] = -work[entry], (pull[entry] if trust else 0.0) - state[DUAL, first + entry]
        _add_stiffness(axis, ratio, work, pull)


@kernel
def _extend_step(state: Table, starts: Positions, scaling: Table, sizes: Table) -> float:
    fastest = 0.0
    for cone in range(len(sizes)):
        first, end, ratio = starts[cone], starts[cone + 1], sizes[cone, 1] / sizes[cone, 0]
        for row in range(first, end):
            state[SLACK_STEP, row] -= state[SCRATCH, row]
        axis = scaling[AXIS, first - starts[0] : end - starts[0]]
        _add_stiffness(axis, ratio, state[SCRATCH, first:end], state[DUAL_STEP, first:end])
        for side in range(2):
            point, step, size = state[SLACK + side, first:end], state[SLACK_STEP + side, first:end], sizes[cone, side]
            along = (point[0] * step[0] - _tail_product(point, step)) / size
            lever, across = (along + step[0]) / (point[0] + size), 0.0
            for entry in range(1, len(point)):
                across += (step[entry] - lever * point[entry]) ** 2
            fastest = max(fastest, (math.sqrt(across) - along) / size)
    return fastest


@kernel
def _lift(state: Table, starts: Positions, least: float) -> None:
    for cone in range(len(starts) - 1):
        first, end = starts[cone], starts[cone + 1]
        slack, dual, product = state[SLACK, first:end], state[DUAL, first:end], least * state[SHARE, first]
        slack_length, dual_length = math.sqrt(_tail_product(slack, slack)), math.sqrt(_tail_product(dual, dual))
        slack[0] = max(slack[0], slack_length + product / (dual[0] + dual_length))
        dual[0] = max(dual[0], dual_length + product / (slack[0] + slack_length))
