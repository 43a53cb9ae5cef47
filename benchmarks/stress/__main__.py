"""Solve random awkward models, recompute each answer, and count: ``python -m benchmarks.stress [--count 2000]``."""

import argparse
import logging
import math
import warnings
from collections import Counter

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo

from benchmarks.stress.cases import blocks, random_case
from benchmarks.stress.literal import Literal


def outcomes(seed):
    """What became of one case here and in CVXPY + Clarabel, judged by the recomputed values of both points."""

    case = random_case(seed)
    literal, model = Literal(case), blocks(case)
    results = pyo.SolverFactory("dro").solve(model, timelimit=20)
    ours = math.inf
    if model.b.value is not None:
        literal.w.value, literal.b.value = np.array([w.value for w in model.w.values()]), model.b.value
        literal.g.value = np.array([g.value for g in model.g.values()] or np.zeros(6))
        ours = literal.true_value()
    problem, theirs = literal.problem(), math.inf
    try:
        problem.solve(solver="CLARABEL", time_limit=20)
    except cp.SolverError:
        claimed = None
    else:
        claimed = problem.value if problem.status == "optimal" else None
        theirs = math.inf if literal.w.value is None else literal.true_value()
    best = np.nanmin([ours, theirs, math.inf])

    def verdict(value, true):
        allowed = 2e-6 * max(1, abs(value))
        if math.isnan(true):
            return "not checkable"
        return "right" if abs(value - true) <= allowed and value <= best + allowed else "wrong"

    if pyo.check_optimal_termination(results):
        here = verdict(results.problem.upper_bound, ours)
    elif "no minimiser" in results.solver.termination_message:
        possible = case.loss == "log" and (case.radius == 0 or case.label_cost == math.inf or case.kind != "ball")
        here = "no minimiser" if possible and verdict(results.problem.upper_bound, ours) == "right" else "wrong"
    else:  # every case is feasible and bounded
        here = "wrong" if str(results.solver.termination_condition) in ("infeasible", "unbounded") else "gave up"
    note = f"{seed}: {here} on {results.dro.backend}, [{results.problem.lower_bound}, {results.problem.upper_bound}], "
    note += f"true {ours}, peer {theirs}: {case.kind} {case.loss} {case.quirks} {case.side} radius {case.radius:.1e}"
    return case.kind, here, "gave up" if claimed is None else verdict(claimed, theirs), results.dro.backend, note


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    options = parser.parse_args()
    logging.getLogger("pyomo_dro").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    seeds, here, there, kinds, backends = (
        range(options.first, options.first + options.count),
        *(Counter() for _ in range(4)),
    )
    for kind, ours, theirs, backend, note in map(outcomes, seeds):
        for counter, key in ((here, ours), (there, theirs), (kinds, kind), (backends, backend)):
            counter[key] += 1
        if ours not in ("right", "no minimiser"):
            print(note, flush=True)
    for title, counter in (
        ("models", kinds),
        ("pyomo_dro", here),
        ("back ends", backends),
        ("CVXPY + Clarabel", there),
    ):
        print(f"{title}: {dict(counter.most_common())}")


if __name__ == "__main__":
    main()
