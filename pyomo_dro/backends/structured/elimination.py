"""The sparse half of the Newton system: ``J' W J`` with the pivots eliminated, column by column.

Each pivot and each atom gets a column of its couplings to later nodes. What couples two dense nodes goes straight into
the dense matrix, of which ``half + half.T`` is the whole.
"""

from __future__ import annotations

import numpy as np

from pyomo_dro.arrays import Vector
from pyomo_dro.backends.structured.compiled import Flags, Links, Positions, Signs, Table, kernel
from pyomo_dro.backends.structured.jacobian import Jacobian

MOST_FILL = 32
"""Times the Jacobian's entries. More means that a group of pivots is not local after all."""
HARMLESS_FILL = 1_000_000


class FillError(Exception):
    def __init__(self, node: int) -> None:
        self.node = node


class Elimination:
    """`signs` has the sign of each pivot's diagonal entry. The first `sparse` nodes are the pivots, then the atoms."""

    def __init__(self, jacobian: Jacobian, signs: Signs, sparse: int, nodes: int, many_atoms: int) -> None:
        self.jacobian, self.signs = jacobian, signs
        self.starts, self.visit_starts = np.zeros((2, sparse + 1), np.uint32)
        self.long = np.zeros(len(signs), bool)
        """The pivots whose update of the dense matrix BLAS makes: those with a full column, or with `many_atoms`."""
        entries, vectors = len(jacobian.keys), len(jacobian.starts) + len(signs)
        room = 2 * entries + 1000
        while True:
            index, visits = np.empty(room, np.uint32), np.empty(2 * room, np.uint32)
            head, mark = np.full(sparse, -1, np.int32), np.full(nodes, -1, np.int32)
            link, cursor = np.empty((2, vectors), np.int32)
            found = self.starts, index, self.visit_starts, visits, self.long
            overflow = _analyse(*(jacobian.starts, jacobian.keys, *found, head, link, cursor, mark, many_atoms))
            if overflow < 0:
                break
            if room > max(MOST_FILL * entries, HARMLESS_FILL):
                raise FillError(overflow)
            room *= 4
        self.index, self.visits = index[: self.starts[-1]].copy(), visits[: 2 * self.visit_starts[-1]].copy()
        self.values, self.work = np.empty(len(self.index)), np.zeros(nodes)
        self.columns: tuple[Positions, Positions, Vector] = self.starts, self.index, self.values
        self.diagonal = np.empty(sparse)
        """For an atom its diagonal entry, and for a pivot the weight of its column's square: minus the inverse."""
        self.pivots = self.diagonal[: len(signs)]

    def assemble(self, weights: Vector, half: Vector) -> None:
        plan = self.visit_starts, self.visits, self.long, self.signs, self.diagonal, self.work
        _assemble(*(*self.jacobian, weights, *self.columns, *plan, half))

    def forward(self, right: Vector) -> None:
        _forward(*self.columns, self.pivots, right)

    def backward(self, right: Vector) -> None:
        _backward(*self.columns, self.pivots, right)


@kernel
def _analyse(
    row_starts: Positions,
    keys: Positions,
    starts: Positions,
    index: Positions,
    visit_starts: Positions,
    visits: Positions,
    long: Flags,
    head: Links,
    link: Links,
    cursor: Links,
    mark: Links,
    many_atoms: int,
) -> int:
    """Find each column's nodes, and the vectors that add to it: rows, then pivots' columns, each with its entry.

    A vector waits in the linked list of its next node. The result is the node at which room ran out, or -1.
    """
    rows, pivots, sparse, filled, seen = len(row_starts) - 1, len(long), len(head), 0, 0
    for row in range(rows - 1, -1, -1):
        if row_starts[row] < row_starts[row + 1] and keys[row_starts[row]] >> 2 < sparse:
            first = keys[row_starts[row]] >> 2
            cursor[row], link[row], head[first] = row_starts[row], head[first], row
    for node in range(sparse):
        mark[node], begin = node, filled
        while head[node] >= 0:
            vector = head[node]
            head[node], entry = link[vector], cursor[vector]
            if vector < rows:
                source, shift, end, reach = keys, 2, row_starts[vector + 1], sparse
            else:
                source, shift, end, reach = (
                    index,
                    0,
                    starts[vector - rows + 1],
                    pivots if long[vector - rows] else sparse,
                )
            if max(seen + 1, filled + end - entry) > len(index):
                return node
            visits[2 * seen], visits[2 * seen + 1] = vector, entry
            seen += 1
            for later in range(entry + 1, end):
                other = source[later] >> shift
                if mark[other] != node:
                    mark[other], index[filled] = node, other
                    filled += 1
            if entry + 1 < end and source[entry + 1] >> shift < reach:
                other = source[entry + 1] >> shift
                cursor[vector], link[vector], head[other] = entry + 1, head[other], vector
        starts[node + 1], visit_starts[node + 1] = filled, seen
        if node >= pivots:
            continue
        gap = filled - begin
        while gap > 1:  # Shell's sort, which compiles far sooner than NumPy's
            gap = (gap + 1) // 3
            for place in range(begin + gap, filled):
                hole = place
                while hole - gap >= begin and index[hole - gap] > index[hole]:
                    index[hole - gap], index[hole] = index[hole], index[hole - gap]
                    hole -= gap
        atoms, kept, dense = 0, 0, len(mark) - sparse
        for place in range(begin, filled):
            atoms += pivots <= index[place] < sparse
            kept += pivots <= index[place]
        long[node] = atoms >= many_atoms or (kept > 8 and 12 * kept * kept > dense * dense)
        reach = pivots if long[node] else sparse
        if filled > begin and index[begin] < reach:
            cursor[rows + node], link[rows + node], head[index[begin]] = begin, head[index[begin]], rows + node
    return -1


@kernel
def _assemble(
    row_starts: Positions,
    keys: Positions,
    coefficients: Vector,
    weights: Table,
    starts: Positions,
    index: Positions,
    values: Vector,
    visit_starts: Positions,
    visits: Positions,
    long: Flags,
    signs: Signs,
    diagonal: Vector,
    work: Vector,
    half: Table,
) -> None:
    """A row of `weights` is the triangle of W over that row's parts: 00, 01, 11 and perhaps 02, 12, 22."""
    rows, pivots, sparse = len(weights), len(long), len(diagonal)
    unsigned = np.uint32  # such an index needs no test for a negative number
    for row in range(rows):
        end = row_starts[row + 1]
        for entry in range(row_starts[row], end):
            if keys[entry] >> 2 >= sparse:
                place, part, factor = unsigned((keys[entry] >> 2) - sparse), keys[entry] & 3, coefficients[entry]
                half[place, place] += 0.5 * factor * factor * weights[row, 2 * part + (part >> 1)]
                for later in range(unsigned(entry + 1), end):
                    second = keys[later] & 3
                    weight = weights[row, part + second + ((part | second) >> 1)]
                    half[place, unsigned((keys[later] >> 2) - sparse)] += factor * coefficients[later] * weight
    for node in range(sparse):
        own, gross = 0.0, 0.0
        for visit in range(visit_starts[node], visit_starts[node + 1]):
            vector, first = visits[2 * visit], visits[2 * visit + 1]
            if vector < rows:
                part, factor = keys[first] & 3, coefficients[first]
                square = factor * factor * weights[vector, 2 * part + (part >> 1)]
                for later in range(unsigned(first + 1), row_starts[vector + 1]):
                    second = keys[later] & 3
                    weight = weights[vector, part + second + ((part | second) >> 1)]
                    work[keys[later] >> 2] += factor * coefficients[later] * weight
            else:
                factor = diagonal[vector - rows] * values[first]
                square = factor * values[first]
                for later in range(unsigned(first + 1), starts[vector - rows + 1]):
                    work[index[later]] += factor * values[later]
            own, gross = own + square, gross + abs(square)
        own, work[node] = own + 2 * work[node], 0.0
        for entry in range(starts[node], starts[node + 1]):
            values[entry], work[index[entry]] = work[index[entry]], 0.0
        if node >= pivots:
            diagonal[node] = own
            continue
        # Cancellation may leave nothing of a pivot, and a variable in no inequality has none.
        # The small excess outweighs the rounding in the next pivots, which may else come out as zero or negative.
        diagonal[node] = -signs[node] / (max(signs[node] * own + 2e-15 * gross, 1e-14 * gross) if gross else 1e-8)
        if not long[node]:
            for entry in range(starts[node], starts[node + 1]):
                if index[entry] >= sparse:
                    place, factor = unsigned(index[entry] - sparse), diagonal[node] * values[entry]
                    half[place, place] += 0.5 * factor * values[entry]
                    for later in range(unsigned(entry + 1), starts[node + 1]):
                        half[place, unsigned(index[later] - sparse)] += factor * values[later]


@kernel
def _forward(starts: Positions, index: Positions, values: Vector, pivots: Vector, right: Vector) -> None:
    for node in range(len(pivots)):
        factor = pivots[node] * right[node]
        for entry in range(starts[node], starts[node + 1]):
            right[index[entry]] += factor * values[entry]


@kernel
def _backward(starts: Positions, index: Positions, values: Vector, pivots: Vector, right: Vector) -> None:
    for node in range(len(pivots) - 1, -1, -1):
        total = -right[node]
        for entry in range(starts[node], starts[node + 1]):
            total += values[entry] * right[index[entry]]
        right[node] = pivots[node] * total
