"""The best 5 of 20 features for the log loss on 500 rows, as a big-M model. SCIP needs the package pyscipopt."""

import pyomo.environ as pyo
import pytest

import pyomo_dro as dro
from benchmarks.common import ball_model, certified, synthetic

pytestmark = pytest.mark.benchmark(group="best 5 of 20 features, 500 rows")


def subset_model(X, y):
    m = ball_model(dro.Sample(X, y))
    features = m.w.index_set()
    m.used = pyo.Var(features, domain=pyo.Binary)
    m.upper = pyo.Constraint(features, rule=lambda m, k: m.w[k] <= 10 * m.used[k])
    m.lower = pyo.Constraint(features, rule=lambda m, k: m.w[k] >= -10 * m.used[k])
    m.sparse = pyo.Constraint(expr=sum(m.used.values()) <= 5)
    return m


@pytest.fixture(scope="module")
def data():
    return synthetic(500, 20)


@pytest.fixture(scope="module")
def optimum(data):
    return certified(subset_model(*data))


def test_dro(benchmark, data, optimum):
    assert benchmark.pedantic(lambda: certified(subset_model(*data)), rounds=3) == pytest.approx(optimum, abs=2e-6)


@pytest.mark.parametrize(
    ("solver", "options"), [("dro", {"backend": "highs"}), ("scip_direct", {"limits/gap": 1e-6})], ids=["highs", "scip"]
)
def test_capped(benchmark, request, data, optimum, solver, options):
    if solver == "scip_direct":
        pytest.importorskip("pyscipopt")

    def run():
        return pyo.SolverFactory(solver).solve(
            subset_model(*data), timelimit=request.config.getoption("--cap"), options=options, load_solutions=False
        )

    results = benchmark.pedantic(run, rounds=1)
    lower, upper = results.problem.lower_bound, results.problem.upper_bound
    benchmark.extra_info.update(ending=str(results.solver.termination_condition), lower=lower, upper=upper)
    assert lower - 1e-5 <= optimum <= upper + 1e-5
