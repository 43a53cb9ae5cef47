"""The multipliers that state a max-affine piece's best move exactly, for any support and norm."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.formulations.pieces import Pieces
from pyomo_dro.formulations.sites import Space, by_blocks, check_multipliers
from pyomo_dro.maths.norms import bound_norm, dual_order
from pyomo_dro.maths.transport import row_chunks
from pyomo_dro.program import Affine, Program


class Multipliers:
    """For the pieces `chosen`, each at a site with its own `room` and perhaps a gap to a second centre::

        gains = g . room + z . gap,   dual norm(slope - faces' g - z) <= prices[0],   dual norm(z) <= prices[1]

    with ``g >= 0``. The least gain is the most that a move earns, net of transport. All is in multiples of `unit`.
    """

    def __init__(
        self,
        program: Program,
        pieces: Pieces,
        space: Space,
        unit: float,
        chosen: Indices,
        room: Vector,
        gaps: Vector | None = None,
    ) -> None:
        (count, faces), self.chosen, self.order = room.shape, chosen, dual_order(space.order)
        slopes = pieces.entries.premultiplied(pieces.scatter(space.movable, 1 / (unit * space.costs)))
        residuals = slopes[(chosen[:, None] * space.width + np.arange(space.width)).ravel()]
        self.length = unit / pieces.slope_unit(space.all_costs)
        self.gains, self.of_faces, shares = Affine(count), Affine(0), []
        if faces:
            start = 1 / (faces * (room + (room.mean() or self.length)))
            self.of_faces = program.variables(room.size, start=start.ravel(), lower=0)
            self.gains += self.of_faces.premultiplied(by_blocks(room))
            residuals -= self.of_faces.premultiplied(sp.kron(sp.eye_array(count), space.faces.T, format="csr"))
        if gaps is not None:
            shares = [program.variables(gaps.size)]
            self.gains += shares[0].premultiplied(by_blocks(gaps))
            residuals -= shares[0]
        self.vectors = [residuals, *shares]

    def limit(self, program: Program, prices: tuple[Affine, ...], weight: float) -> None:
        """Add the norms' rows, multiplied by the length of a typical move so that they are of size 1."""
        count, length = len(self.chosen), self.length
        for vector, price in zip(self.vectors, prices, strict=True):
            bound_norm(program, vector * length, self.order, price.broadcast(count) * length, weight / (count * length))

    def least_prices(self, values: Vector) -> list[float]:
        vectors = (vector(values).reshape(len(self.chosen), -1) for vector in self.vectors)
        return [float(np.linalg.norm(vector, self.order, axis=1).max()) for vector in vectors]


class Pool:
    """The multipliers made so far. Their constraints hold no data, so each set also bounds every other site's gain."""

    def __init__(self, program: Program, pieces: Pieces, space: Space, unit: float) -> None:
        self.program, self.pieces, self.space, self.unit = program, pieces, space, unit
        self.batches: list[Multipliers] = []

    def add(self, chosen: Indices, room: Vector, gaps: Vector | None = None) -> Multipliers:
        check_multipliers(len(chosen) + sum(len(batch.chosen) for batch in self.batches), self.space)
        self.batches.append(Multipliers(self.program, self.pieces, self.space, self.unit, chosen, room, gaps))
        return self.batches[-1]

    def least_prices(self, values: Vector) -> Vector:
        return np.asarray(np.max([batch.least_prices(values) for batch in self.batches], axis=0))

    def cheapest(self, values: Vector, piece: int, room: Vector) -> Vector:
        """For each row of `room`, the piece's `g` that makes ``g . room`` least."""
        found = np.vstack(
            [batch.of_faces(values).reshape(len(batch.chosen), -1)[batch.chosen == piece] for batch in self.batches]
        )
        best = [(room[rows] @ found.T).argmin(axis=1) for rows in row_chunks(len(room), len(found), 1_000_000)]
        return np.asarray(found[np.concatenate(best)])


def most_violated(excess: Vector, tolerance: float) -> Indices:
    """The entries above `tolerance`, and half as many again of the next highest, which tend to follow."""
    count = int((excess > tolerance).sum())
    order = np.argsort(-excess, kind="stable")[: count + (count + 1) // 2]
    return np.sort(order[excess[order] > -np.inf])


def common_room(room: Vector, weights: Vector) -> tuple[Vector, Vector]:
    """One room for all points, and for each the largest multiple of it that its own room holds."""
    common, fit = weights @ room, np.zeros(len(room))
    for candidate in (common, room[room.sum(axis=1).argmax()]):
        if candidate.any() and not fit.any():
            common, fit = candidate, (room[:, candidate > 0] / candidate[candidate > 0]).min(axis=1)
    return common, fit
