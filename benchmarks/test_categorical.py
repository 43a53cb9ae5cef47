"""Categorical features: the same loop with our masters and with CVXPY + Clarabel masters."""

import math

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from benchmarks.common import ball_model, certified
from benchmarks.datasets import load
from pyomo_dro.backends import BACKENDS, Backend, Outcome, Status
from pyomo_dro.program import Equal, LossRows, NonNegative, SecondOrder

SETTINGS = [(0.01, 1), (0.05, 10), (0.001, math.inf)]
CONSTRAINTS = {
    Equal: lambda expression: expression == 0,
    NonNegative: lambda expression: expression >= 0,
    SecondOrder: lambda head, tail: cp.norm(tail) <= head,
    LossRows: lambda argument, bound: cp.logistic(argument) <= bound,
}


class CvxpyBackend(Backend):
    name = "cvxpy"

    def solve(self, program, request):
        x = cp.Variable(program.size)

        def expression(part):
            return part.to_sparse(program.size) @ x + np.array(part.constants())

        families = program.constraints + program.bound_rows()
        constraints = [CONSTRAINTS[type(family)](*map(expression, family.parts)) for family in families]
        problem = cp.Problem(cp.Minimize(cp.sum(expression(program.objective))), constraints)
        try:
            problem.solve(solver="CLARABEL", tol_gap_abs=request.gap, tol_gap_rel=request.gap, tol_feas=request.gap)
        except cp.SolverError:
            problem.solve(solver="CLARABEL", max_step_fraction=0.8)
        return Outcome(Status.OPTIMAL, x.value, problem.value - request.gap)


def fit(frame, radius, label_cost, backend):
    """The value, or NaN if the loop stalls on CVXPY's masters."""
    BACKENDS["cvxpy"] = CvxpyBackend
    model = ball_model(dro.Sample.from_frame(frame, "label"), radius, label_cost=label_cost)
    if backend == "auto":
        return certified(model)
    results = pyo.SolverFactory("dro").solve(model, options={"backend": backend})
    return results.problem.upper_bound if pyo.check_optimal_termination(results) else math.nan


@pytest.mark.parametrize("backend", ["auto", "cvxpy"])
@pytest.mark.parametrize("setting", SETTINGS, ids=str)
@pytest.mark.parametrize("name", ["house-votes-84", "german-credit", "kr-vs-kp"])
def test_against_cvxpy_masters(benchmark, time_peer, data_folder, name, setting, backend):
    features, labels = load(name, data_folder)
    benchmark.group, frame = f"{name} {setting}", features.assign(label=labels)
    if backend == "auto":
        benchmark.pedantic(fit, (frame, *setting, backend), rounds=3)
        return
    value = time_peer(fit, frame, *setting, backend)
    if value is not None and math.isnan(value):
        benchmark.extra_info["stalled"] = True
        return
    assert value is None or value == pytest.approx(fit(frame, *setting, "auto"), abs=1e-5)


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
@pytest.mark.parametrize("name", ["mushroom", "adult"])
def test_large_tables(benchmark, data_folder, name, setting):
    features, labels = load(name, data_folder)
    benchmark.group = "log loss (10000, 100)"  # the yardstick is CVXPY on one ball, in test_ball.py
    benchmark.pedantic(fit, (features.assign(label=labels), *setting, "auto"), rounds=1)
