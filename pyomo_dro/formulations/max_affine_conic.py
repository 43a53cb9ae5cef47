"""A max-affine loss with any support and norm: multipliers of its own for each site and piece."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from pyomo_dro.arrays import Vector, to_dense
from pyomo_dro.errors import UnsupportedModelError
from pyomo_dro.formulations.pieces import Pieces
from pyomo_dro.formulations.sites import Sites, Space, by_blocks, worst_atoms
from pyomo_dro.maths.metric import Costs
from pyomo_dro.maths.norms import bound_norm, dual_order
from pyomo_dro.maths.polyhedron import Region
from pyomo_dro.maths.sample import Sample
from pyomo_dro.program import Affine, NonNegative, Program, RowGenerator, Separation

MOST_MULTIPLIERS = 3_000_000


def check_multipliers(sites: int, pieces: int, per_site: int) -> None:
    if sites * pieces * per_site > MOST_MULTIPLIERS:
        raise UnsupportedModelError(
            f"This support and norm need {sites * pieces * per_site:,} multipliers, and the limit is "
            f"{MOST_MULTIPLIERS:,}. Use fewer rows, or only lower and upper bounds with Metric(norm=1)."
        )


class SiteRows:
    """For each piece and site, with ``g >= 0`` for the support's faces and `z` for a second ball, in `unit`s::

    scores = offset + slope . x + g . room + z . gap,    residuals = slope - faces' g - z
    """

    def __init__(self, program: Program, pieces: Pieces, space: Space, sites: Sites, unit: float) -> None:
        self.points, chosen = pieces.grid(len(sites.X))
        self.order, self.count = dual_order(space.order), len(chosen)
        threshold = pieces.new_threshold(program, unit)
        self.scores = pieces.scores(sites.X, self.points, chosen, threshold) * (1 / unit)
        slopes = pieces.entries.premultiplied(pieces.scatter(space.movable, 1 / (unit * space.costs)))
        self.residuals = slopes[(chosen[:, None] * space.width + np.arange(space.width)).ravel()]
        self.shares: list[Affine] = []
        if faces := space.faces.shape[0]:
            room = space.room(sites.X)[self.points]
            start = 1 / (faces * (room + (room.mean() or 1.0)))
            multipliers = program.variables(self.count * faces, start=start.ravel(), lower=0)
            self.scores += multipliers.premultiplied(by_blocks(room))
            self.residuals -= multipliers.premultiplied(sp.kron(sp.eye_array(self.count), space.faces.T, format="csr"))
        if sites.gaps is not None:
            self.shares = [program.variables(self.residuals.size)]
            self.scores += self.shares[0].premultiplied(by_blocks(sites.gaps[self.points]))
            self.residuals -= self.shares[0]

    def limit(self, program: Program, prices: tuple[Affine, ...], weight: float) -> None:
        """Bound the dual norm of the residuals by the first price, and that of `z` by the second."""
        for vector, price in zip([self.residuals, *self.shares], prices, strict=True):
            bound_norm(program, vector, self.order, price.broadcast(self.count), weight / self.count)

    def least_prices(self, values: Vector) -> list[float]:
        vectors = (vector(values).reshape(self.count, -1) for vector in [self.residuals, *self.shares])
        return [float(np.linalg.norm(vector, self.order, axis=1).max()) for vector in vectors]

    def highest(self, values: Vector) -> Vector:
        """Each site's highest score."""
        return np.asarray(self.scores(values).reshape(-1, self.points[-1] + 1).max(axis=0))


class ConicBall(RowGenerator):
    """``min radius*lam + sum_i p_i s_i`` with ``scores <= s_i`` and ``dual norm(residuals) <= lam``."""

    lazy = False

    def __init__(self, pieces: Pieces, center: Sample, radius: float, costs: Costs, region: Region) -> None:
        self.pieces, self.center, self.radius, self.space = pieces, center, radius, Space(costs, region)
        check_multipliers(len(center), pieces.count, self.space.faces.shape[0] + self.space.width)
        self.sites = Sites(to_dense(center.X), (np.arange(len(center)),))
        self.unit = pieces.unit(self.sites.X)

    def first_rows(self, program: Program) -> Affine:
        rows = self.rows = SiteRows(program, self.pieces, self.space, self.sites, self.unit)
        weights, pull = self.unit * self.center.weights, self.unit * self.radius
        price = program.variables(start=2 * rows.least_prices(program.start)[0] + 1)
        potentials = program.variables(len(weights), start=rows.highest(program.start) + 1, local=True)
        program.add(NonNegative(potentials[rows.points] - rows.scores, weight=weights[rows.points] / self.pieces.count))
        rows.limit(program, (price,), pull)
        return weights @ potentials + pull * price

    def separate(self, values: Vector, tolerance: float) -> Separation:
        mean = float(self.center.weights @ self.rows.highest(values))
        return Separation(self.unit * (mean + self.radius * self.rows.least_prices(values)[0]))

    def distribution(self, values: Vector, tolerance: float) -> Sample:
        loss, weights = self.pieces.at(values), (self.center.weights,)
        origins, masses, places = worst_atoms(loss, self.space, self.sites, weights, (self.radius,), tolerance)
        return self.center.moved(origins, masses, X=places)
