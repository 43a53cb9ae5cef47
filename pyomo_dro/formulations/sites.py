"""Where nature's mass starts from, for a max-affine loss with any support and norm, and where it is best sent.

A site is a point of one centre, or a pair of points of two. Moves are in transport units: over the columns of
finite cost, times that cost.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.backends import Request
from pyomo_dro.backends.clarabel import ClarabelBackend
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.maths.max_affine import MaxAffine
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.norms import bound_norm
from pyomo_dro.maths.polyhedron import Region
from pyomo_dro.program import Affine, Equal, NonNegative, Program

MOST_MULTIPLIERS = 5_000_000


class Space:
    """The support, as ``faces @ move <= room(X)``."""

    def __init__(self, costs: Costs, region: Region) -> None:
        self.order, self.region, self.all_costs = costs.norm, region, costs.features
        self.movable = np.flatnonzero(np.isfinite(costs.features))
        self.costs, self.width = costs.features[self.movable], len(self.movable)
        matrix, limits = region.faces()
        faces = sp.csr_array(matrix[:, self.movable] / self.costs)
        lengths = np.sqrt((faces**2).sum(axis=1))
        kept = np.flatnonzero(lengths)
        scale = sp.diags_array(1 / lengths[kept])
        self.faces, self._matrix, self._limits = scale @ faces[kept], scale @ matrix[kept], scale @ limits[kept]

    def room(self, X: Vector) -> Vector:
        return np.asarray(np.maximum(self._limits - X @ self._matrix.T, 0))

    def moved(self, X: Vector, moves: Vector) -> Vector:
        """The points after their moves. A solver's rounding is projected away, by least-distance programming."""
        from scipy.optimize import nnls

        faces, moves = self.faces.toarray(), moves.copy()
        excess = moves @ faces.T - self.room(X)
        for row in np.flatnonzero((excess > 0).any(axis=1) & (not self.region.is_box)):
            size, goal = excess[row].max(), np.eye(self.width + 1)[-1]
            near = excess[row] > -1e6 * size
            system = np.vstack([-faces[near].T, excess[row, near] / size])
            residual = system @ nnls(system, goal)[0] - goal
            if residual[-1] < -1e-12:
                moves[row] -= size * residual[:-1] / residual[-1]
        places = X.copy()
        places[:, self.movable] += moves / self.costs
        return np.where(places == X, X, np.clip(places, self.region.lower, self.region.upper))


def check_multipliers(count: int, space: Space) -> None:
    """`count` is the number of combinations of a site and a piece."""
    if (needed := count * (space.faces.shape[0] + space.width)) > MOST_MULTIPLIERS:
        raise UnsupportedModelError(
            f"This support and norm need {needed:,} multipliers, and the limit is {MOST_MULTIPLIERS:,}. "
            "Use fewer rows, or only lower and upper bounds with Metric(norm=1)."
        )


@dataclass(frozen=True)
class Sites:
    """`X` has each site's point in the first centre, and `gaps` the move to its point in the second, if any.

    `rows` has, for each centre, each site's row in it. With `is_straight`, the two radii leave nothing to spare, and
    mass stays on the segment of its gap.
    """

    X: Vector
    rows: tuple[Indices, ...]
    gaps: Vector | None = None
    is_straight: bool = False


def in_block(table: Vector, blocks: Indices, count: int) -> sp.csr_array:
    """The matrix that multiplies row r of `table` with the block ``blocks[r]`` of a vector of `count` blocks."""
    height, width = table.shape
    columns = np.add.outer(blocks * width, np.arange(width)).ravel()
    return sp.csr_array((table.ravel(), columns, width * np.arange(height + 1)), (height, count * width))


def by_blocks(table: Vector) -> sp.csr_array:
    """`in_block` with a block of its own for each row."""
    return in_block(table, np.arange(len(table)), len(table))


def worst_atoms(
    loss: MaxAffine,
    space: Space,
    sites: Sites,
    weights: tuple[Vector, ...],
    radii: tuple[float, ...],
    tolerance: float,
) -> tuple[Indices, Vector, Vector]:
    """The sites, masses and places of a worst-case distribution's atoms.

    A piece may have no mass and yet a flow, when the supremum is not attained. It then gets a little of its site's
    mass, from the mean of the site's atoms: by convexity that is inside the support and costs no transport.
    """
    check_multipliers(len(loss.offsets) * len(sites.X), space)
    masses, flows = _best_flows(loss, space, sites, weights, radii)
    totals, count = masses.sum(axis=0), len(masses)
    empty = totals < 1e-7 * totals.max()
    flows[:, totals.argmax()] += flows[:, empty].sum(axis=1)
    masses[:, totals.argmax()] += masses[:, empty].sum(axis=1)
    used = np.flatnonzero(~empty)
    masses, flows, totals, X = masses[:, used], flows[:, used], totals[used], sites.X[used]

    def atoms(share: float) -> tuple[Indices, Vector, Vector]:
        mass = ((1 - share) * masses + share * masses.mean(axis=0)).ravel()
        flow = ((1 - share) * flows + share * flows.mean(axis=0)).reshape(len(mass), -1)
        return np.tile(used, count), mass, space.moved(np.tile(X, (count, 1)), flow / mass[:, None])

    claimed = float(np.vdot(masses.T, loss.scores(X)))
    claimed += float(np.vdot(flows.sum(axis=1), loss.slopes[:, space.movable] / space.costs))
    for share in 10.0 ** -np.arange(3, 13):
        origins, mass, places = atoms(share)
        if loss.risk(loss.scores(places), mass) >= claimed - tolerance / 2:
            break
    return origins, mass, places


def _best_flows(
    loss: MaxAffine, space: Space, sites: Sites, weights: tuple[Vector, ...], radii: tuple[float, ...]
) -> tuple[Vector, Vector]:
    """Nature's conic problem: for each piece and site, a mass, and a flow that is the mass times its move."""
    pieces, count, width, scale = len(loss.offsets), len(sites.X), space.width, len(weights[0])
    program, total = Program(), pieces * count
    masses = program.variables(total, lower=0)
    for rows, weight in zip(sites.rows, weights, strict=True):
        sums = sp.csr_array((np.ones(total), (np.tile(rows, pieces), np.arange(total))), (len(weight), total))
        program.add(Equal(masses.premultiplied(sums) - scale * weight))
    if loss.shifts.any():
        program.add(Equal(np.repeat(loss.shifts / np.ptp(loss.shifts), count) @ masses))
    flows = _flows(program, masses, space, sites, scale * np.array(radii), max(radii))
    slopes = np.repeat(loss.slopes[:, space.movable] / space.costs, count, axis=0)
    program.objective = -(loss.scores(sites.X).T.ravel() @ masses + slopes.ravel() @ flows)
    found = ClarabelBackend().solve(program, Request(1e-10)).values
    if found is None or max(family.violation(found).max() for family in program.constraints) > 1e-6 * scale:
        raise ArithmeticError("The search for the worst-case distribution stalled. Rescale the data.")
    mass = np.maximum(masses(found), 0).reshape(pieces, count)
    return mass / scale, flows(found).reshape(pieces, count, width) / scale


def _flows(program: Program, masses: Affine, space: Space, sites: Sites, budgets: Vector, length: float) -> Affine:
    """Flows within the budgets and the support. `length` is the size of a typical move."""
    copies = (masses.size // len(sites.X), 1)
    gaps = None if sites.gaps is None else np.tile(sites.gaps, copies)
    if gaps is not None and sites.is_straight:
        arrived = program.variables(masses.size, lower=0)
        program.add(NonNegative(masses - arrived))
        program.add(Equal((np.linalg.norm(gaps, space.order, axis=1) @ arrived - budgets[0]) * (1 / length)))
        return arrived.premultiplied(by_blocks(gaps).T)
    flows = length * program.variables(masses.size * space.width)
    ways = [flows] if gaps is None else [flows, masses.premultiplied(by_blocks(gaps).T) - flows]
    for way, budget in zip(ways, budgets, strict=True):
        lengths = program.variables(masses.size)
        bound_norm(program, way * (1 / length), space.order, lengths)
        program.add(NonNegative(budget / length - lengths.sum()))
    if space.faces.shape[0]:
        room = by_blocks(np.tile(space.room(sites.X), copies)).T
        reach = sp.kron(sp.eye_array(masses.size), space.faces, format="csr")
        program.add(NonNegative((masses.premultiplied(room) - flows.premultiplied(reach)) * (1 / length)))
    return flows
