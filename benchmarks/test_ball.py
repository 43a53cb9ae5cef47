"""One ball, end to end, beside CVXPY and a plain scikit-learn fit."""

import math

import pytest

from benchmarks.common import synthetic, with_blocks, with_cvxpy, with_sklearn


def time_route(benchmark, route, X, y, **settings):
    rounds = 15 if X.size <= 3000 else 5 if X.size <= 50_000 or (route in ("dro", "sklearn") and X.size <= 1e6) else 1
    if route == "sklearn":
        benchmark.pedantic(with_sklearn, (X, y), rounds=rounds, warmup_rounds=rounds > 1)
    elif route == "dro":
        benchmark.pedantic(with_blocks, (X, y), settings, rounds=rounds, warmup_rounds=rounds > 1)
    else:
        value = benchmark.pedantic(with_cvxpy, (X, y, route), settings, rounds=rounds, warmup_rounds=rounds > 1)
        assert value == pytest.approx(with_blocks(X, y, **settings), abs=1e-5)


@pytest.mark.parametrize("route", ["dro", "CLARABEL", "ECOS", "sklearn"])
@pytest.mark.parametrize("shape", [(100, 30), (1000, 50), (10_000, 100)], ids=str)
def test_log_loss(benchmark, shape, route):
    benchmark.group = f"log loss {shape}"
    time_route(benchmark, route, *synthetic(*shape, seed=7))


@pytest.mark.parametrize("route", ["dro", "sklearn"])
@pytest.mark.parametrize("shape", [(10_000, 1000), (1_000_000, 50)], ids=str)
def test_beyond_the_general_route(benchmark, shape, route):
    benchmark.group = f"log loss {shape}"
    time_route(benchmark, route, *synthetic(*shape, seed=7))


@pytest.mark.parametrize("route", ["dro", "CLARABEL", "ECOS", "HIGHS"])
@pytest.mark.parametrize("norm", [1, 2, math.inf])
def test_svm(benchmark, norm, route):
    if (route, norm) == ("HIGHS", 2):
        pytest.skip("HiGHS has no second-order cones")
    benchmark.group = f"hinge (10000, 100), norm {norm}"
    time_route(benchmark, route, *synthetic(10_000, 100, seed=7), loss="hinge", norm=norm)
