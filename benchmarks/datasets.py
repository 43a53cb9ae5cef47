"""The UCI data sets, from a folder of CSV files or else from the UCI repository."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

UCI_IDS = {
    "absenteeism": 445,
    "adult": 2,
    "annealing": 3,
    "audiology": 8,
    "bank-marketing": 222,
    "breast-cancer-wisconsin": 15,
    "car": 19,
    "contraceptive": 30,
    "dermatology": 33,
    "ecoli": 39,
    "german-credit": 144,
    "house-votes-84": 105,
    "ionosphere": 52,
    "kr-vs-kp": 22,
    "mushroom": 73,
    "primary-tumor": 83,
    "sonar": 151,
    "spambase": 94,
    "spect": 95,
    "tic-tac-toe": 101,
    "wine-quality-red": 186,
}
NAMES = list(UCI_IDS)


def load(name, folder=None):
    """The features as a frame, with categorical columns as text, and whether each row has the most frequent class.

    `folder` holds ``<name>.csv`` with the class in the last column, and ``datasets.json``, which lists each set's
    "categorical" columns. A missing number becomes its column's median; a missing category stays missing.
    """
    if folder is None:
        features, classes = _download(name)
    else:
        categorical = json.loads(Path(folder, "datasets.json").read_text())[name]["categorical"]
        table = pd.read_csv(
            Path(folder, f"{name}.csv"), dtype=dict.fromkeys(categorical, str), keep_default_na=False, na_values=[""]
        )
        features, classes = table.iloc[:, :-1], table.iloc[:, -1]
    return features.fillna(features.median(numeric_only=True)), (classes == classes.mode()[0]).to_numpy()


def one_hot(features, standardise=False):
    """An array with a column for each level, a missing one included."""
    text = features.columns.difference(features.select_dtypes("number").columns)
    X = pd.get_dummies(features.fillna(dict.fromkeys(text, "missing")), columns=list(text)).to_numpy(float)
    spread = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1) if standardise else X


def _download(name):
    from ucimlrepo import fetch_ucirepo

    found = fetch_ucirepo(id=UCI_IDS[name])
    kinds = found.variables.set_index("name")["type"]
    features, classes = found.data.features, found.data.targets.iloc[:, 0].astype(str).str.rstrip(".")
    features = features.astype({column: "string" for column in features if kinds[column] in ("Categorical", "Binary")})
    rows = found.data.original["color"] == "red" if name == "wine-quality-red" else classes.notna()
    return features[rows], classes[rows]
