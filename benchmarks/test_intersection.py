"""Two balls, against the literal static model and against one ball in CVXPY."""

import math

import numpy as np
import pytest

import pyomo_dro as dro
from benchmarks.datasets import load, one_hot
from benchmarks.two_balls import radii_of, synthetic_pair, with_intersection, with_literal_static

CAP = 60
LARGE = "log loss (10000, 100)"  # the yardstick is CVXPY on one ball, in test_ball.py
norms = pytest.mark.parametrize("norm", [1, 2, math.inf])


@norms
@pytest.mark.parametrize("approximation", ["exact", "affine", "static"])
def test_small(benchmark, norm, approximation):
    benchmark.group = f"two balls, 50 and 150 rows x 10, norm {norm}"
    pair = synthetic_pair(50, 150, 10)
    value = benchmark.pedantic(with_intersection, (pair, norm, approximation), rounds=5, warmup_rounds=1)
    assert value >= with_intersection(pair, norm) - 2e-6


@norms
def test_small_literal_static(benchmark, time_peer, norm):
    """A failure counts as the cap, whatever time the table shows."""
    benchmark.group = f"two balls, 50 and 150 rows x 10, norm {norm}"
    pair = synthetic_pair(50, 150, 10)
    radii = radii_of([dro.Sample(*arrays) for arrays in pair], norm)
    value = time_peer(with_literal_static, pair, radii, norm, CAP, cap=CAP)
    if value is None:
        benchmark.extra_info["failed, and counts as seconds"] = CAP
    else:
        assert value == pytest.approx(with_intersection(pair, norm, "static"), abs=1e-5)


@norms
@pytest.mark.parametrize("data", ["1,000 and 1,000 x 100", "spambase, 690 and 2,070"])
def test_large(benchmark, data_folder, data, norm):
    benchmark.group, pair = LARGE, synthetic_pair(1000, 1000, 100)
    if data.startswith("spambase"):
        features, y = load("spambase", data_folder)
        X, order = one_hot(features, standardise=True), np.random.default_rng(0).permutation(len(y))
        pair = [(X[rows], y[rows]) for rows in (order[:690], order[690:2760])]
    assert benchmark.pedantic(with_intersection, (pair, norm), {"gap": 1e-5}, rounds=1) <= math.log(2) + 1e-5
