"""One ball, end to end, beside CVXPY and a plain scikit-learn fit."""

import math

import pytest

from benchmarks.common import synthetic, with_blocks, with_cvxpy, with_sklearn


@pytest.fixture
def time_route(benchmark, time_peer):
    def run(route, X, y, cap=None, **settings):
        rounds = 25 if X.size <= 3000 else 7 if X.size <= 1e6 else 3
        if route == "sklearn":
            benchmark.pedantic(with_sklearn, (X, y), rounds=rounds, warmup_rounds=rounds > 1)
        elif route == "dro":
            benchmark.pedantic(with_blocks, (X, y), settings, rounds=rounds, warmup_rounds=rounds > 1)
        else:
            if X.size <= 50_000:
                value = benchmark.pedantic(with_cvxpy, (X, y, route), settings, rounds=rounds, warmup_rounds=1)
            else:
                value = time_peer(with_cvxpy, X, y, route, cap=cap, **settings)
            assert value is None or value == pytest.approx(with_blocks(X, y, **settings), abs=1e-5)

    return run


@pytest.mark.parametrize("route", ["dro", "CLARABEL", "ECOS", "sklearn"])
@pytest.mark.parametrize("shape", [(100, 30), (1000, 50), (10_000, 100)], ids=str)
def test_log_loss(benchmark, time_route, shape, route):
    benchmark.group = f"log loss {shape}"
    time_route(route, *synthetic(*shape, seed=7))


@pytest.mark.parametrize("route", ["dro", "sklearn"])
@pytest.mark.parametrize("shape", [(10_000, 1000), (1_000_000, 50)], ids=str)
def test_beyond_the_general_route(benchmark, time_route, shape, route):
    benchmark.group = f"log loss {shape}"
    time_route(route, *synthetic(*shape, seed=7))


@pytest.mark.parametrize("route", ["dro", "CLARABEL", "ECOS", "HIGHS"])
@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_svm(benchmark, time_route, norm, route):
    if (route, norm) == ("HIGHS", 2):
        pytest.skip("HiGHS has no second-order cones")
    benchmark.group = f"hinge (10000, 100), norm {norm}"
    time_route(route, *synthetic(10_000, 100, seed=7), cap=20, loss="hinge", norm=norm)
