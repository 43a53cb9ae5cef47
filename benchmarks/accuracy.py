"""Test errors of the default estimators beside scikit-learn's, on the UCI sets: ``python -m benchmarks.accuracy``.

Each finished split is a line of the results file, and a second run goes on from there.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import NAMES, load, one_hot
from pyomo_dro.estimators import RobustClassifier, RobustClassifierCV
from pyomo_dro.scoring import attacked_error

ATTACKS = (0.05, 0.2)
MOST_TRAINING_ROWS = 2000
COMPARISONS = ["one fit", "clean", *(f"attack {radius}" for radius in ATTACKS)]


def one_split(features, y, seed):
    """Each comparison's test error, ours and then scikit-learn's."""
    size = min(int(0.6 * len(y)), MOST_TRAINING_ROWS)
    train, test = train_test_split(np.arange(len(y)), train_size=size, stratify=y, random_state=seed)
    X, numeric = one_hot(features), features.select_dtypes("number").shape[1]
    if numeric:  # they come first; the attack is in their standard deviations, and in the dummies' own units
        X[:, :numeric] = StandardScaler().fit(X[train, :numeric]).transform(X[:, :numeric])
    plain = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(X[train], y[train])
    searched = LogisticRegressionCV(max_iter=1000, l1_ratios=(0,), scoring="accuracy", use_legacy_attributes=False)
    tuned = make_pipeline(StandardScaler(), searched).fit(X[train], y[train])
    single = RobustClassifier().fit(features.iloc[train], y[train])
    errors = [[1 - single.score(features.iloc[test], y[test]), 1 - plain.score(X[test], y[test])]]
    left_out = 0
    for radius in (0.0, *ATTACKS):
        ours = RobustClassifierCV(attack_radius=radius, progress=False).fit(X[train], y[train])
        left_out += int(np.isnan(ours.cv_results_["mean_test_score"]).sum())
        theirs = attacked_error(tuned, X[test], y[test], attack_radius=radius, attack_scale=1 / tuned[0].scale_)
        errors.append([attacked_error(ours, X[test], y[test]), theirs])
    majority = float(np.mean(y[test] != (y[train].mean() > 0.5)))
    return {"majority": majority, "left out": left_out, **dict(zip(COMPARISONS, errors, strict=True))}


def report(records):
    table = pd.DataFrame(records)
    print("| Data set | Majority | " + " | ".join(name.capitalize() for name in COMPARISONS) + " |")
    print("|---" * (2 + len(COMPARISONS)) + "|")
    for name, own in [*table.groupby("name"), ("**Mean**", table)]:
        cells = ["{:.1f} / {:.1f}".format(*100 * np.mean(own[kind].tolist(), axis=0)) for kind in COMPARISONS]
        print(f"| {name} | {100 * own['majority'].mean():.1f} | " + " | ".join(cells) + " |")
    print()
    for kind in COMPARISONS:
        excess = table[kind].map(lambda pair: 100 * (pair[0] - pair[1]))
        by_set = excess.groupby(table["name"]).mean().round(9)
        print(
            f"{kind}: ours minus theirs is {by_set.mean():+.2f} points (standard error over sets {by_set.sem():.2f}); "
            f"lower on {(by_set < 0).sum()}, equal on {(by_set == 0).sum()}, higher on {(by_set > 0).sum()}"
        )
    print(f"Candidates left out as not certified: {table['left out'].sum()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="A folder with the sets as CSV files; without it they are downloaded.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--results", type=Path, default=Path(".benchmarks/accuracy.jsonl"))
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    records = [json.loads(line) for line in options.results.read_text().splitlines()]
    done = {(record["name"], record["seed"]) for record in records}
    warnings.simplefilter("once")
    for seed in range(options.repeats):
        for name in NAMES:
            if (name, seed) not in done:
                records.append({"name": name, "seed": seed, **one_split(*load(name, options.data), seed)})
                with options.results.open("a") as file:
                    print(json.dumps(records[-1]), file=file)
    report([record for record in records if record["seed"] < options.repeats])


if __name__ == "__main__":
    main()
