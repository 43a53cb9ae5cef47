"""When the interior-point method stops, and with what claim."""

import math
from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from pyomo_dro.backends.base import LARGEST_ERROR, Outcome, Request, Status, dual_bound
from pyomo_dro.backends.structured.elimination import FillError
from pyomo_dro.backends.structured.iterate import Iterate
from pyomo_dro.backends.structured.layout import Layout
from pyomo_dro.backends.structured.restart import resume, save
from pyomo_dro.backends.structured.substitution import Substitution
from pyomo_dro.backends.structured.threads import own_threads

WARM_ITERATIONS = 60
MAX_ITERATIONS = 200
PATIENCE = 15
"""Iterations near the end with neither a better certificate nor a much smaller gap, before the method gives up."""
NEAR = 1e-3


class Method:
    """One program, laid out once for any number of requests."""

    def __init__(self, reduced: Substitution, choosy: bool) -> None:
        self.reduced, kept = reduced, set[Hashable]()
        while True:
            layout = Layout(reduced.program, kept, choosy)
            try:
                self.point = Iterate(layout, reduced.cost, reduced.scale)
                return
            except FillError as error:
                kept.add(layout.pivots.group_at(error.node))

    def minimise(self, request: Request) -> Outcome:
        nodes = self.point.layout.nodes
        threads = own_threads() if any(product.strips for product in nodes.products) else nullcontext(map)
        with threads as nodes.map, np.errstate(all="ignore"):  # the method notices a step that is not finite
            outcome = _warm_or_cold(self.point, request)
        self.reduced.restore(outcome)
        return outcome


def _warm_or_cold(point: Iterate, request: Request) -> Outcome:
    restart, wasted = request.restart, 0
    if restart is not None and (saved := restart.take()) is not None and resume(point, saved):
        outcome = converge(point, request, warm=True)
        if outcome.status in (Status.OPTIMAL, Status.TIME_LIMIT):
            return outcome
        wasted = outcome.iterations
        restart.give_up()
    point.start()
    outcome = converge(point, request)
    return replace(outcome, iterations=wasted + outcome.iterations)


def converge(point: Iterate, request: Request, warm: bool = False) -> Outcome:
    offset = float(point.program.objective.constants()[0])
    best, best_error, last_gain = Outcome(Status.STALLED), math.inf, 0
    drift, restart, best_point, last_gap = 0.0, request.restart, None, math.inf
    if request.verbose:
        print(f"{'iteration':>12} {'objective':>16} {'lower bound':>16} {'infeasibility':>14}")
    for iteration in range(WARM_ITERATIONS if warm else MAX_ITERATIONS):
        if request.seconds_left == 0:
            best.status = Status.TIME_LIMIT
            break
        # Neither a large constant nor a tiny factor in the objective may make the tolerance meaningless.
        size = min(abs(point.objective), abs(point.objective + offset / point.scale))
        unit = max(min(1.0, 1 / point.scale), size)
        # The gap waits for a lagging dual residual, but even a rough solve has to get far enough for a bound.
        least_gap = max(0.05 * min(request.gap, LARGEST_ERROR) * unit, min(0.03 * drift, 0.5 * point.gap))
        if warm and iteration == 0 and restart is not None:  # else each restart would be nearer to the boundary
            least_gap = max(least_gap, restart.finest / 2 * unit)
        direction = point.advance(least_gap)
        error, drift, lower = (point.gap + point.infeasibility) / unit, 0.0, -math.inf
        if not math.isfinite(error + point.objective):
            break
        if restart is not None and restart.wants(error):
            restart.points.append((error, save(point)))
        if error < max(NEAR, request.gap):
            drift = float(np.abs(point.gradient()) @ point.reach(direction))
            lower = offset + point.scale * dual_bound(point.objective + point.penalty, drift)
            error = max(error + drift / unit, point.violation() / 2)
        if request.verbose:
            objective = offset + point.scale * point.objective
            print(f"{iteration + 1:>12} {objective:>16.9g} {lower:>16.9g} {point.infeasibility:>14.2e}")
        if error < best_error or best_error > NEAR:
            last_gain = iteration if error < 0.9 * best_error or best_error > NEAR else last_gain
            best_error, best_point, best.lower_bound = error, (point.x, point.dual.copy()), lower
        if point.gap < 0.1 * last_gap:  # the dual residual may lag behind until the last few steps
            last_gain, last_gap = iteration, point.gap
        best.iterations = iteration + 1
        if error <= request.gap and lower > -math.inf:
            best.status = Status.OPTIMAL
            break
        if (verdict := _diverged(point)) is not None:
            return Outcome(verdict, iterations=iteration + 1)
        if iteration - last_gain >= PATIENCE:
            break
    if best_point is not None:
        best.values, best.duals = best_point[0][point.variables], point.duals(*best_point)
    return best


def _diverged(point: Iterate) -> Status | None:
    if point.penalty > 1e6 * (1 + abs(point.objective)):
        # Farkas: the multipliers combine the rows into one that no point within a million times the data can satisfy.
        reach = np.abs(point.gradient() - point.lagrangian.cost[point.variables]) @ (
            point.extent + np.abs(point.values())
        )
        if reach < 1e-6 * point.penalty:
            return Status.INFEASIBLE
    return Status.UNBOUNDED if point.objective < -1e15 and point.violation() < 1e-6 else None
