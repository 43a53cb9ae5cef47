"""The paper's Table 2: test errors under attack on ten UCI data sets.

python -m benchmarks.paper.table2 --data FOLDER
"""

import zlib

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

import pyomo_dro as dro
from benchmarks.datasets import load
from benchmarks.paper import study
from benchmarks.paper.copula import synthesise
from benchmarks.paper.published import ATTACKS, SIZES, published_errors


def draw(name, repeat, features, positive):
    """Real, synthetic and test rows. The copula and the scaling see only the rows that the synthetic ones replace."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), repeat])
    real, source, test, _ = np.split(rng.permutation(len(features)), np.cumsum(SIZES[name]))
    made, made_positive = synthesise(features.iloc[source], positive[source], rng)
    X = encode(pd.concat([features, made], ignore_index=True), source)
    rows = dro.Sample(X, np.where(np.concatenate([positive, made_positive]), 1, -1))
    return name, repeat, rows[real], rows[len(features) :], rows[test]


def encode(features, source):
    """Numbers standardised as in the `source` rows, a 0/1 column for two levels, and one for each of more levels."""
    numbers = features.select_dtypes("number").to_numpy(float)
    parts = [StandardScaler().fit(numbers[source]).transform(numbers)] if numbers.size else []
    for _, column in features.select_dtypes(exclude="number").items():
        levels = pd.get_dummies(column.fillna("missing"))
        parts.append(levels.to_numpy(float)[:, int(levels.shape[1] <= 2) :])
    return np.hstack(parts)


def main(argv=None):
    parser = study.validation_options(__doc__, repeats=10)
    parser.add_argument("--data", help="a folder of CSV files; without it, they come from the UCI repository")
    parser.add_argument("--sets", nargs="+", choices=list(SIZES), default=list(SIZES))
    arguments = parser.parse_args(argv)
    tables = {name: load(name, arguments.data) for name in arguments.sets}
    draws = (draw(name, repeat, *tables[name]) for repeat in range(arguments.repeats) for name in tables)
    errors = study.by_method(study.run(draws, ATTACKS, arguments))
    ours = study.summary(errors, ["attack", "set"])
    theirs = published_errors().loc[ours.index]
    ours[theirs.columns] += theirs.map(" ({:.1f})".format)
    for attack in ATTACKS:
        print(f"\nTest error in percent at attack {attack} (the paper's):\n\n{study.markdown(ours.loc[attack])}")
    print(f"Mean over the sets:\n\n{study.markdown(study.summary(errors, ['attack']))}")
    print(f"The paper's:\n\n{study.markdown(theirs.groupby('attack').mean().round(1))}")
    for by in (["attack"], ["attack", "set"]):
        print(f"Points above Adv+DRO:\n\n{study.markdown(study.against_one_ball(errors, by))}")


if __name__ == "__main__":
    main()
