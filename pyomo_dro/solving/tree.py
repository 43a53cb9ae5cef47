"""Branch and bound on continuous relaxations, each solved by the loop."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends import Status
from pyomo_dro.solving.integers import IntegerLoop

NODES_PER_ROUND = 50
FRACTIONAL = 1e-6
MOST_TRIALS = 20
"""How many variables that were never branched on are tried at one node."""


@dataclass(order=True)
class Node:
    bound: float
    lower: Vector = field(compare=False)
    upper: Vector = field(compare=False)
    point: Vector = field(compare=False)


class Tree:
    """It takes the node of least bound, once it has an incumbent, and branches by pseudo-costs."""

    def __init__(self, search: IntegerLoop) -> None:
        self.search, self.core = search, search.problem.core
        self.open: list[Node] = []
        self.closed = math.inf
        """The least bound of the nodes that are done."""
        self.gains, self.counts = np.zeros((2, self.core.size, 2))
        self.nodes = self.iterations = 0
        self.backend, self.unbounded = "", False

    def run(self, most_rounds: int) -> Status:
        search, solution = self.search, self.search.solution
        root = Node(-math.inf, self.core.lower, self.core.upper, self.core.start)
        self.open = [node for node in [self._solve(root, root.lower, root.upper)] if node]
        if self.unbounded:
            return Status.UNBOUNDED
        for _ in range(most_rounds):
            self.nodes = 0
            while self.open and self.nodes < NODES_PER_ROUND and not search.run.is_over:
                self._step()
            least = min([self.closed, solution.upper_bound, *(node.bound for node in self.open)])
            solution.lower_bound = max(solution.lower_bound, least)
            search.record(self.backend or search.backends[0].name, search.master.program(), self.iterations)
            self.iterations = 0
            if solution.gap <= search.run.options.gap:
                return Status.OPTIMAL
            if least == math.inf:
                return Status.INFEASIBLE
            if search.run.is_over:
                return Status.TIME_LIMIT
            if not self.open:
                return Status.STALLED
        return Status.ROUND_LIMIT

    def _step(self) -> None:
        search = self.search
        diving = search.solution.values is None  # so that a time limit leaves a solution
        node = self.open.pop(-1 if diving else int(np.argmin([node.bound for node in self.open])))
        free = np.flatnonzero(self.core.integer & (node.lower < node.upper))
        distances = np.abs(node.point[free] - np.round(node.point[free]))
        if node.bound < search.cutoff and (distances <= FRACTIONAL).all():
            search.fix_integers(node.point)
        if node.bound >= search.cutoff or not len(free):
            self.closed = min(self.closed, node.bound)
            return
        order = np.argsort(-distances)
        self.open += sorted(self._branch(node, free[order[: max(1, (distances > FRACTIONAL).sum())]]), reverse=True)

    def _branch(self, node: Node, candidates: np.ndarray) -> list[Node]:
        """The children of the variable that promises to raise the bound most."""
        trials = {}
        for column in candidates[self.counts[candidates, 0] == 0][:MOST_TRIALS]:
            trials[column] = self._children(node, column)
            if len(trials[column]) < 2:
                return trials[column]
        below = node.point[candidates] - np.floor(node.point[candidates])
        rates = self.gains[candidates] / np.maximum(self.counts[candidates], 1)
        expected = np.maximum(rates * np.column_stack([below, 1 - below]), self._least_gain(node))
        column = candidates[expected.prod(axis=1).argmax()]
        return trials[column] if column in trials else self._children(node, column)

    def _children(self, node: Node, column: int) -> list[Node]:
        value = node.point[column]
        split = np.clip(np.floor(value), node.lower[column], node.upper[column] - 1)
        lower, upper = node.lower.copy(), node.upper.copy()
        upper[column], lower[column] = split, split + 1
        children = [self._solve(node, node.lower, upper), self._solve(node, lower, node.upper)]
        for side, child in enumerate(children):
            if child is not None and node.bound > -math.inf:
                self.gains[column, side] += (child.bound - node.bound) / max(abs(split + side - value), 1e-3)
        self.counts[column] += 1
        return [child for child in children if child is not None]

    def _least_gain(self, node: Node) -> float:
        return 10 * self.search.run.options.gap * (max(1.0, abs(node.bound)) if node.bound > -math.inf else 1.0)

    def _solve(self, parent: Node, lower: Vector, upper: Vector) -> Node | None:
        loop = self.search.relaxation(lower, upper)
        self.nodes += 1
        if loop is None:
            return None
        found, core = loop.solution, loop.problem.core
        self.backend, self.unbounded = found.report.backend, found.status == Status.UNBOUNDED
        self.iterations += sum(entry.iterations for entry in found.report.history)
        point = np.clip((parent.point if loop.values is None else loop.values)[: core.size], core.lower, core.upper)
        return Node(max(parent.bound, found.lower_bound), core.lower, core.upper, point)
