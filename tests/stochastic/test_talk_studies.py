import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

from pyomo_dro.divergences import KL

STUDIES = Path(__file__).parents[2] / "examples" / "studies"
NEEDS = {"digits": "torch", "cartpole": "gymnasium"}


@pytest.fixture
def study(monkeypatch):
    def load(name):
        pytest.importorskip(NEEDS.get(name, "matplotlib"))
        monkeypatch.syspath_prepend(STUDIES)
        return importlib.import_module(name)

    return load


@pytest.mark.parametrize(
    ("name", "row", "plots"),
    [
        ("worst_case_densities", "Hinge(0.03)", ["worst_case_densities.png"]),
        ("digits", "KL, multilevel", ["digits.png"]),
        ("cartpole", "Strong gravity", []),
        ("pricing", "KL(0.1)", ["pricing.png"]),
    ],
)
def test_short_mode(study, name, row, plots, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--short", "--output", str(tmp_path / "plots")])
    study(name).main()
    printed = capsys.readouterr().out
    assert f"| {row} |" in printed
    assert "| nan" not in printed
    assert [path.name for path in tmp_path.rglob("*.*")] == plots


def test_digits_reads_an_mnist_file(study, tmp_path):
    digits = study("digits")
    images, labels = np.full((6, 28, 28), 255, dtype=np.uint8), np.arange(6, dtype=np.uint8)
    np.savez(tmp_path / "mnist.npz", x_train=images, y_train=labels, x_test=images[:2], y_test=labels[:2])
    train, (X, y) = digits.load(tmp_path / "mnist.npz")
    assert (X.max(), y.tolist()) == (1, [0, 1])
    assert digits.train(digits.METHODS["FGM"], *train, steps=1)(X).shape == (2, 10)


def test_each_change_to_the_cart_takes_effect(study):
    cartpole = study("cartpole")
    ends = set()
    for physics, _ in cartpole.TESTS.values():
        env = cartpole.environment(1, **physics)
        env.reset(seed=0)
        ends.add(env.step(np.array([1]))[0].tobytes())
    assert len(ends) == 4


def test_pricing_with_noise_is_ridge_regression(study):
    pricing, rng = study("pricing"), np.random.default_rng(0)
    X, slope, intercept = pricing.market(100, rng)
    design = pricing.with_constant(X)
    ridge = np.diag([pricing.RADIUS**2 / (pricing.FEATURES + 2)] * pricing.FEATURES + [0])
    exact = np.linalg.solve(-2 * ((design.T * slope) @ design + slope.sum() * ridge), design.T @ intercept)
    np.testing.assert_allclose(pricing.fit(KL(1e6), X, slope, intercept, 200, rng), exact, atol=0.01)
