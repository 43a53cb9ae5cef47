"""The paper's experiments run from end to end, on small made-up data."""

import json

import numpy as np
import pandas as pd
import pytest

import pyomo_dro as dro

pytest.importorskip("statsmodels")

from benchmarks.paper import artificial, copula, methods, runtime, table2
from benchmarks.paper.methods import Setting


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    size = rng.normal(size=200)
    positive = size + 0.3 * rng.normal(size=200) > -0.2
    colour = np.where(positive, rng.choice(["red", "blue"], 200), rng.choice(["green", None], 200))
    return pd.DataFrame({"size": 50 * size, "colour": colour, "side": rng.choice(["l", "r"], 200)}), positive


@pytest.fixture
def small_grids(monkeypatch):
    for name, value in {"FOLDS": 2, "RADII": (0.02, 0.1), "SHARES": (0.5,)}.items():
        monkeypatch.setattr(methods, name, value)


def test_copula_keeps_values_and_dependence(table):
    features, positive = table
    made, classes = copula.synthesise(features, positive, np.random.default_rng(1))
    assert made["size"].isin(features["size"]).all()
    assert classes.mean() == pytest.approx(positive.mean(), abs=0.1)
    assert np.corrcoef(made["size"], classes)[0, 1] > 0.4
    assert np.corrcoef(made["colour"].isin(["red", "blue"]), classes)[0, 1] > 0.3


def test_synthetic_rows_owe_nothing_to_real_or_test_rows(table):
    features, positive = table
    _, _, real, synthetic, test = table2.draw("spect", 0, features, positive)
    assert (len(real), len(synthetic), len(test), real.X.shape[1]) == (24, 72, 64, 1 + 4 + 1)
    numbered = pd.DataFrame({"row": np.arange(200.0)})
    _, _, *parts = table2.draw("spect", 0, numbered, positive)
    real, synthetic, test = (set(part.X[:, 0]) for part in parts)
    assert not (real & test or real & synthetic or test & synthetic)


@pytest.mark.parametrize(("radius", "ignored"), [(0.05, True), (0.9, False)])
def test_static_slack_agrees_with_the_static_model(radius, ignored):
    rng = np.random.default_rng(0)
    y = np.tile([-1, 1], 8)
    real, synthetic = (dro.Sample(rng.normal(size=(16, 2)) + (3 + shift) * y[:, None], y) for shift in (0, 1))
    ball = Setting(0.05, radius)
    alone = methods.fit(ball, real, synthetic, 1e-5)
    static = methods.fit(ball._replace(approximation="static"), real, synthetic, 1e-5)
    assert (methods.static_slack(alone, ball, real, synthetic) > 0) == ignored
    assert (static.lower > alone.upper - 1e-4) == ignored


def test_table_runs_and_resumes(table, small_grids, tmp_path, monkeypatch, capsys):
    features, positive = table
    features.assign(label=positive).to_csv(tmp_path / "spect.csv", index=False)
    (tmp_path / "datasets.json").write_text(json.dumps({"spect": {"categorical": ["colour", "side"]}}))
    monkeypatch.chdir(tmp_path)
    arguments = [
        "--data",
        ".",
        "--sets",
        "spect",
        "--repeats",
        "1",
        "--reaches",
        "0.1",
        "--thinned",
        "20",
        "--csv",
        "errors.csv",
    ]
    table2.main(arguments)
    first = capsys.readouterr().out
    errors = pd.read_csv("errors.csv").pivot(index="attack", columns="method", values="error")
    assert errors.shape == (2, 9)
    assert (errors.loc[0.05].drop("Majority") < errors.loc[0.05, "Majority"]).all()
    assert "(21.6)" in first
    monkeypatch.delattr(methods, "fit")
    table2.main(arguments)
    assert capsys.readouterr().out == first


def test_figures_are_drawn(small_grids, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime, "FIXED_ROWS", 10)
    monkeypatch.setattr(runtime, "FIXED_COLUMNS", 2)
    artificial.main(["--repeats", "1", "--columns", "2", "--attacks", "0.1", "--image", "errors.png", "--reaches"])
    runtime.main(["--repeats", "1", "--columns", "2", "--rows", "10", "--image", "runtime.png"])
    assert capsys.readouterr().out.count("Not certified: {}") == 2
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["errors.png", "runtime.png"]
