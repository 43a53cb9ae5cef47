"""Settings and results of "Can synthetic data reduce conservatism of distributionally robust adversarial training?"."""

import pandas as pd

ATTACKS = (0.05, 0.2)
ARTIFICIAL_ATTACKS = (0.0, 0.1, 0.25, 0.5)
METHODS = ("Naive", "Adv", "Adv+Syn", "Adv+DRO", "Adv+DRO+Syn")
SIZES = {
    "absenteeism": (111, 333, 296),
    "annealing": (134, 404, 360),
    "audiology": (33, 102, 91),
    "breast-cancer-wisconsin": (102, 307, 274),
    "contraceptive": (220, 663, 590),
    "dermatology": (53, 161, 144),
    "ecoli": (50, 151, 135),
    "primary-tumor": (50, 153, 136),
    "spambase": (690, 2070, 1841),
    "spect": (24, 72, 64),
}
"""The numbers of real, synthetic and test rows."""
ERRORS = {
    "absenteeism": ((44.02, 38.82, 35.95, 34.22, 32.64), (73.65, 51.49, 49.56, 45.61, 44.90)),
    "annealing": ((18.08, 16.61, 14.97, 13.50, 12.78), (37.31, 23.08, 21.30, 20.70, 19.53)),
    "audiology": ((21.43, 21.54, 17.03, 11.76, 9.01), (37.91, 29.34, 20.44, 20.00, 17.91)),
    "breast-cancer-wisconsin": ((4.74, 4.93, 3.87, 3.06, 2.52), (9.93, 8.14, 6.09, 5.04, 4.67)),
    "contraceptive": ((44.14, 42.86, 40.98, 40.00, 39.65), (66.19, 43.49, 42.71, 42.71, 42.71)),
    "dermatology": ((15.97, 16.46, 13.47, 12.78, 10.84), (30.07, 28.54, 21.53, 22.64, 20.21)),
    "ecoli": ((16.30, 14.67, 13.26, 11.11, 9.78), (51.41, 42.67, 41.85, 39.70, 38.89)),
    "primary-tumor": ((21.84, 20.81, 17.35, 16.18, 14.78), (34.19, 25.37, 21.62, 21.84, 19.63)),
    "spambase": ((11.35, 10.23, 10.16, 9.83, 9.81), (27.32, 15.83, 15.70, 15.67, 15.50)),
    "spect": ((33.75, 29.69, 25.78, 25.47, 21.56), (54.22, 37.50, 35.16, 33.75, 30.16)),
}
"""Mean test errors in percent, by attack and method."""


def published_errors():
    rows = {(attack, name): row for name, both in ERRORS.items() for attack, row in zip(ATTACKS, both, strict=True)}
    return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["attack", "set"]), METHODS)
