"""Categorical features, beside the loop with CVXPY + Clarabel masters: on our rows, and on one row per scenario."""

import math
from contextlib import suppress

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from benchmarks.common import ATTACK, ball_model, certified
from benchmarks.datasets import load
from pyomo_dro.backends import BACKENDS, Backend, Outcome, Status
from pyomo_dro.formulations.levels import indicators
from pyomo_dro.program import Equal, LossRows, NonNegative, SecondOrder

SETTINGS = [(0.01, 1), (0.05, 10), (0.001, math.inf)]
CONSTRAINTS = {
    Equal: lambda expression: expression == 0,
    NonNegative: lambda expression: expression >= 0,
    SecondOrder: lambda head, tail: cp.norm(tail) <= head,
    LossRows: lambda argument, bound: cp.logistic(argument) <= bound,
}


class CvxpyBackend(Backend):
    """Each master is solved once, at Clarabel's own tolerances. At looser ones its value is no lower bound."""

    name, program = "cvxpy", None

    def solve(self, program, request):
        if self.program is None or not program.is_copy_of(self.program):
            self.program, self.outcome = program, self.minimise(program)
        return self.outcome

    def minimise(self, program):
        x = cp.Variable(program.size)

        def expression(part):
            return part.to_sparse(program.size) @ x + np.array(part.constants())

        families = program.constraints + program.bound_rows()
        constraints = [CONSTRAINTS[type(family)](*map(expression, family.parts)) for family in families]
        problem = cp.Problem(cp.Minimize(cp.sum(expression(program.objective))), constraints)
        value = solved(problem)
        return Outcome(Status.OPTIMAL, x.value, value)


def by_scenarios(frame, radius, label_cost):
    """The loop as a CVXPY user would write it: each round adds every point's worst scenario, if that is violated."""
    center = dro.Sample.from_frame(frame, "label")
    X, signs, count, everyone = center.X, center.signs, len(center), np.arange(len(center))
    column_of = np.array([center.category_columns.index(column) for column, _ in center.levels])
    number = {level: k for k, level in enumerate(center.levels)}
    own = np.array(
        [[number[pair] for pair in zip(center.category_columns, row, strict=True)] for row in center.categories]
    )
    flips = [(1, 0.0), (-1, label_cost)][: 1 + (label_cost < math.inf)]
    rows = [(everyone, flip * signs, own, np.full(count, cost)) for flip, cost in flips]
    for _ in range(200):
        points, labels, levels, costs = map(np.concatenate, zip(*rows, strict=True))
        g, b, price, potentials = cp.Variable(len(number)), cp.Variable(), cp.Variable(nonneg=True), cp.Variable(count)
        w, size = (cp.Variable(X.shape[1]), cp.Variable()) if X.size else (cp.Constant(0), cp.Constant(0))
        scores = indicators(levels, len(number)) @ g + b + (X[points] @ w if X.size else 0)
        constraints = [cp.logistic(ATTACK * size - cp.multiply(labels, scores)) <= potentials[points] + price * costs]
        constraints += [cp.norm(w) <= size, size <= price] if X.size else []
        lower = solved(cp.Problem(cp.Minimize(radius * price + cp.sum(potentials) / count), constraints))
        base = g.value[own].sum(axis=1) + b.value + (X @ w.value if X.size else 0)
        order = np.lexsort((g.value, column_of))
        ends = order[np.searchsorted(column_of, range(own.shape[1]))], order[np.cumsum(np.bincount(column_of)) - 1]
        worst = potentials.value.copy()
        for flip, cost in flips:
            labels = flip * signs
            targets = np.where(labels[:, None] > 0, *ends)
            gains = labels[:, None] * (g.value[own] - g.value[targets])
            arguments = (ATTACK * size.value - labels * base)[:, None] - np.sort(-gains).cumsum(axis=1)
            values = np.logaddexp(0, arguments) - price.value * (cost + 1 + np.arange(own.shape[1]))
            changes, new = values.argmax(axis=1) + 1, values.max(axis=1) > worst + 1e-7
            changed = np.where(np.argsort(np.argsort(-gains)) < changes[:, None], targets, own)
            rows.append((everyone[new], labels[new], changed[new], cost + changes[new]))
            worst = np.maximum(worst, values.max(axis=1))
        if (worst - potentials.value).mean() <= 1e-6:
            return lower
    return math.nan


def solved(problem):
    try:
        return problem.solve(solver="CLARABEL")
    except cp.SolverError:
        return problem.solve(solver="CLARABEL", max_step_fraction=0.8)


def fit(frame, radius, label_cost, backend):
    """The value, or NaN if the loop stalls on CVXPY's masters."""
    if backend == "scenarios":
        with suppress(cp.SolverError):
            return by_scenarios(frame, radius, label_cost)
        return math.nan
    BACKENDS["cvxpy"] = CvxpyBackend
    model = ball_model(dro.Sample.from_frame(frame, "label"), radius, label_cost=label_cost)
    if backend == "auto":
        return certified(model)
    results = pyo.SolverFactory("dro").solve(model, options={"backend": backend})
    return results.problem.upper_bound if pyo.check_optimal_termination(results) else math.nan


@pytest.mark.parametrize("backend", ["auto", "cvxpy", "scenarios"])
@pytest.mark.parametrize("setting", SETTINGS, ids=str)
@pytest.mark.parametrize("name", ["house-votes-84", "german-credit", "kr-vs-kp"])
def test_against_cvxpy_masters(benchmark, time_peer, request, data_folder, name, setting, backend):
    features, labels = load(name, data_folder)
    benchmark.group, frame = f"{name} {setting}", features.assign(label=labels)
    if backend == "auto":
        benchmark.pedantic(fit, (frame, *setting, backend), rounds=7, warmup_rounds=1)
        return
    value = time_peer(fit, frame, *setting, backend, warm_up=(frame[::20], 0.01, 1, backend))
    if value is not None and math.isnan(value):
        benchmark.extra_info["stalled"] = True
        return
    if (name, setting, backend) == ("kr-vs-kp", (0.05, 10), "scenarios"):
        request.applymarker(pytest.mark.xfail(reason="Clarabel's minimum is 1.1e-5 above a value that is attained."))
    assert value is None or value == pytest.approx(fit(frame, *setting, "auto"), abs=1e-5)


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
@pytest.mark.parametrize("name", ["mushroom", "adult"])
def test_large_tables(benchmark, data_folder, name, setting):
    features, labels = load(name, data_folder)
    benchmark.group = "log loss (10000, 100)"  # the yardstick is CVXPY on one ball, in test_ball.py
    benchmark.pedantic(fit, (features.assign(label=labels), *setting, "auto"), rounds=1)
