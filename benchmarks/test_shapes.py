"""Wide, sparse and constrained problems, growth with the rows, and the cost of importing."""

import math
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp

import pyomo_dro as dro
from benchmarks.common import ball_model, certified, synthetic, with_blocks, with_cvxpy
from benchmarks.two_balls import synthetic_pair, with_intersection


def sparse_data():
    rng = np.random.default_rng(7)
    X = sp.random_array((50_000, 5000), density=0.005, format="csr", rng=rng, data_sampler=rng.standard_normal)
    return X, np.where(X @ rng.normal(size=5000) * 0.6 + rng.logistic(size=50_000) > 0, 1.0, -1.0)


def record_memory(benchmark, function, *arguments, **settings):
    tracemalloc.start()
    function(*arguments, **settings)
    benchmark.extra_info["peak MB"] = round(tracemalloc.get_traced_memory()[1] / 1e6)
    tracemalloc.stop()


@pytest.mark.parametrize("route", ["dro", "CLARABEL"])
@pytest.mark.parametrize("shape", ["wide", "sparse"])
def test_wide_and_sparse(benchmark, time_peer, shape, route):
    benchmark.group, (X, y) = shape, synthetic(200, 10_000, seed=7) if shape == "wide" else sparse_data()
    if route == "dro":
        benchmark.pedantic(with_blocks, (X, y), rounds=3 if shape == "wide" else 1)
    else:
        value = time_peer(with_cvxpy, X, y, route)
        assert value is None or value == pytest.approx(with_blocks(X, y), abs=1e-5)


def with_constraints(X, y):
    m, rows = ball_model(dro.Sample(X, y)), np.random.default_rng(0).normal(size=(100, X.shape[1])).tolist()
    m.own = pyo.Constraint(range(100), rule=lambda m, k: sum(a * m.w[j] for j, a in enumerate(rows[k])) <= 1)
    return certified(m)


@pytest.mark.parametrize("variant", [2, 1, math.inf, 3, "100 constraints"])
def test_norms_and_constraints(benchmark, variant):
    benchmark.group, data = "variants at 10,000 x 100", synthetic(10_000, 100, seed=7)
    function, settings = (with_constraints, {}) if isinstance(variant, str) else (with_blocks, {"norm": variant})
    benchmark.pedantic(function, data, settings, rounds=5, warmup_rounds=1)


@pytest.mark.parametrize("rows", [10_000, 100_000, 1_000_000])
def test_growth_on_one_ball(benchmark, rows):
    benchmark.group, data = "growth, one ball x 50", synthetic(rows, 50, seed=7)
    benchmark.pedantic(with_blocks, data, rounds=3)
    record_memory(benchmark, with_blocks, *data)


@pytest.mark.parametrize("rows", [500, 5000])
def test_growth_on_two_balls(benchmark, rows):
    benchmark.group, pair = "growth, two balls of 100 and N rows x 10", synthetic_pair(100, rows, 10)
    benchmark.pedantic(with_intersection, (pair, 2), rounds=1, warmup_rounds=rows < 1000)
    record_memory(benchmark, with_intersection, pair, 2)


STARTS = {
    "Pyomo and SciPy": "",
    "import": "import pyomo_dro",
    "first solve": "import pyomo_dro.backends.structured as s; s.load()",
    "first solve after installing": "import pyomo_dro.backends.structured as s; s.load()",
}


@pytest.mark.parametrize("start", STARTS)
def test_start(benchmark, start, tmp_path, monkeypatch):
    """With bytecode, as after ``pip install``."""
    benchmark.group = "a new process"
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path))
    command = [
        sys.executable,
        "-c",
        "import pyomo.environ, scipy.linalg, scipy.sparse, scipy.special\n" + STARTS[start],
    ]

    def forget_the_loops():
        monkeypatch.setenv("NUMBA_CACHE_DIR", tempfile.mkdtemp(dir=tmp_path))

    setup, rounds = (forget_the_loops, 1) if "installing" in start else (None, 11)
    benchmark.pedantic(subprocess.check_call, (command,), setup=setup, rounds=rounds, warmup_rounds=1)
