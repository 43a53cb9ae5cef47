"""What every loss on two balls shares: the prices of transport, the potentials, and the search over pairs.

With the prices ``lam`` and ``lam_hat`` of the two radii, a scenario at the costs ``a`` and ``b`` from a pair's
ends has the row ``loss <= s_i + s_hat_j + lam*a + lam_hat*b``. Both prices grow without limit as the balls come
to touch, so the rows are written in ``tilt = lam - lam_hat`` and ``toll = lam_hat``::

    min  radius*tilt + overlap*toll + E[s] + E[s_hat]
    s.t. loss <= s_i + s_hat_j + tilt*a + toll*detour

`overlap` is the radii's sum less the centres' distance, and `detour` is ``a + b`` less the pair's potentials in the
cheapest plan. Only the detours, which are 0 where it matters, then meet a large number.
"""

from __future__ import annotations

import numpy as np

from pyomo_dro.arrays import Indices, Vector
from pyomo_dro.maths.centers import Centers
from pyomo_dro.program import Affine, NonNegative, Program


class PairDual:
    """The variables of the program above. `total` is its objective, and `prices` are ``lam`` and ``lam_hat``."""

    def __init__(self, program: Program, centers: Centers, radii: tuple[float, float], start: float) -> None:
        """`start` is above the loss at the program's starting point."""
        self.centers, overlap = centers, centers.overlap(radii)
        self.tilt = program.variables()
        start_toll = 1 / max(overlap, 0.1 * centers.distance)
        self.toll = program.variables(start=start_toll)
        self.prices = (self.tilt + self.toll, self.toll)
        program.add(NonNegative(self.toll + self.tilt * np.array([1.0, 0.0]), weight=0.1 / start_toll))
        # A constant can move between the two sides within each group, so one row of each has no potential.
        small = int(centers.shape[1] < centers.shape[0])
        free = np.ones(centers.shape[small], bool)
        free[np.unique(centers.groups[small], return_index=True)[1]] = False
        large = program.variables(centers.shape[1 - small], start=start, local=True)
        rest = Affine(len(free))
        self.total = radii[0] * self.tilt + overlap * self.toll + centers.weights[1 - small] @ large
        if free.any():
            variables = program.variables(int(free.sum()))
            rest = variables[np.maximum(np.cumsum(free) - 1, 0)] * free.astype(float)
            self.total += centers.weights[small][free] @ variables
        self.potentials = (large, rest) if small else (rest, large)

    def allowance(self, pairs: Indices, costs: Vector, detours: Vector) -> Affine:
        """The right side of the rows of scenarios.

        `costs` is the cost from the pair's first end, and `detours` how much more the way through the scenario
        costs than the pair itself.
        """
        first, second = self.centers.split(pairs)
        whole = detours + self.centers.detours.reshape(-1)[pairs]
        return self.potentials[0][first] + self.potentials[1][second] + self.tilt * costs + self.toll * whole
