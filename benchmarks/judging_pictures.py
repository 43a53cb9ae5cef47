"""Draw the pictures of docs/choosing.md: ``python -m benchmarks.judging_pictures``."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from pyomo_dro import Sample, plots
from pyomo_dro.estimators import RobustClassifier, RobustClassifierCV

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def save(ax, name, title):
    ax.set_title(title, fontsize=11)
    ax.figure.savefig(IMAGES / f"{name}.png", dpi=90)


def main():
    X, y = load_breast_cancer(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    scaler = StandardScaler().fit(X)
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    attack = {"attack_radius": 0.3, "attack_norm": np.inf}
    search = RobustClassifierCV(radii=np.geomspace(1e-4, 0.3, 12), progress=False, **attack).fit(X, y)
    models = {"LogisticRegression": LogisticRegression().fit(X, y), "RobustClassifierCV, trained for 0.3": search}
    ax = plots.plot_attack_curve(models, X_test, y_test, np.linspace(0, 0.6, 25), attack_norm=np.inf)
    ax.set_xlabel("Largest change of each feature, in standard deviations")
    save(ax, "attack_curve", "Breast cancer diagnosis: test error under the worst attack")
    save(plots.plot_validation_curve(search), "validation_curve", "Accuracy under attack, 5 folds")

    rng = np.random.default_rng(3)
    y = rng.choice(["paid", "default"], 120)
    X = rng.normal(size=(120, 2)) + np.outer(np.where(y == "paid", 1, -1), [1.1, -0.7])
    X = pd.DataFrame([50, 20] + X * [9, 4], columns=["income", "debt"])
    two = RobustClassifier(radius=0.02, label_cost=2).fit(X, y, auxiliary=np.arange(120) >= 40)
    save(plots.plot_bounds(two.results_), "bounds", "Two balls, 40 real and 80 auxiliary rows")
    one = RobustClassifier(radius=0.08, label_cost=1).fit(X[:70], y[:70])
    center = Sample(X[:70], y[:70], positive="paid")
    ax = plots.plot_worst_case(center, one.worst_case_distribution(), coef=one.coef_, intercept=one.intercept_)
    save(ax, "worst_case", "Nature relabels the rows that the model is surest of")


if __name__ == "__main__":
    main()
