"""Personalised pricing under a shift in the side information. Needs NumPy only.

A customer with side information x buys z1 * price + z2, where z1 < 0 and z2 depend on x. The price is linear in x,
and is fitted to a small sample. At test time the seller sees a shifted x, while demand follows the true one.
"""

import numpy as np
from matplotlib.figure import Figure
from reporting import command_line, mean_and_error, print_table, save

from pyomo_dro.divergences import KL
from pyomo_dro.stochastic import FixedLevel, risk_gradient

FEATURES, CUSTOMERS, RADIUS = 10, 100, 2.0
SHIFTS = np.linspace(0, 3, 7)
POLICIES = {"Nominal": None, "Noise": KL(1e6), "KL(1)": KL(1), "KL(0.1)": KL(0.1)}


def market(size, rng):
    """Return side information (size, FEATURES), and the demand's slope z1 and intercept z2, each (size,)."""
    X = rng.normal(size=(size, FEATURES))
    slope = -np.exp(0.2 * X[:, 0] + 0.1 * rng.normal(size=size))
    intercept = 10 + X[:, 1:4] @ [2.0, 1.0, -1.0] + rng.normal(size=size)
    return X, slope, intercept


def revenue(prices, slope, intercept):
    return prices * (slope * prices + intercept)


def with_constant(X):
    return np.column_stack([X, np.ones(len(X))])


def fit(divergence, X, slope, intercept, steps, rng):
    """Return the price's coefficients, the constant last."""
    design = with_constant(X)
    coef = np.linalg.solve(-2 * (design.T * slope) @ design, design.T @ intercept)
    if divergence is None:
        return coef

    def loss(points, rows):
        features = with_constant(points)
        prices = features @ coef
        marginal = 2 * slope[rows] * prices + intercept[rows]
        return -revenue(prices, slope[rows], intercept[rows]), -marginal[:, None] * features

    for step in range(steps):
        estimate = risk_gradient(loss, X, divergence, radius=RADIUS, estimator=FixedLevel(5), seed=rng)
        coef -= estimate.gradient / (10 + step)
    return coef


def score(coef, X, slope, intercept, direction):
    """Return the mean revenue at each shift: along one direction for all, and along each customer's worst."""
    prices, moves = with_constant(X) @ coef, SHIFTS[:, None]
    common = revenue(prices + moves * (direction @ coef[:-1]), slope, intercept)
    reach = moves * np.linalg.norm(coef[:-1])  # revenue is concave in the price, so an end is worst
    worst = np.minimum(revenue(prices - reach, slope, intercept), revenue(prices + reach, slope, intercept))
    return common.mean(axis=1), worst.mean(axis=1)


def main():
    options = command_line(__doc__, seeds=20).parse_args()
    seeds, steps = (options.seeds[:2], 20) if options.short else (options.seeds, 200)
    found = np.empty((len(POLICIES), 2, len(SHIFTS), len(seeds)))
    for k, seed in enumerate(seeds):
        rng = np.random.default_rng(seed)
        train, test, direction = market(CUSTOMERS, rng), market(20_000, rng), rng.normal(size=FEATURES)
        for i, divergence in enumerate(POLICIES.values()):
            found[i, ..., k] = score(fit(divergence, *train, steps, rng), *test, direction / np.linalg.norm(direction))

    columns = {"No shift": (0, 0), "Common shift of 2": (0, 4), "Worst shift of 1": (1, 2), "Worst shift of 2": (1, 4)}
    print(f"Revenue per customer, seeds {list(seeds)}; below the first row, the gain over it on the same seed")
    shown = np.concatenate([found[:1], found[1:] - found[0]])
    print_table(
        ["Policy", *columns],
        [[name, *(mean_and_error(shown[i][at], 2) for at in columns.values())] for i, name in enumerate(POLICIES)],
    )
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    titles = ("One random direction for all", "Each customer's worst direction")
    for j, (axes, title) in enumerate(zip(figure.subplots(1, 2), titles, strict=True)):
        axes.plot(SHIFTS, found[:, j].mean(axis=-1).T, marker=".", label=list(POLICIES))
        axes.set(title=title, xlabel="length of the shift", ylabel="revenue per customer")
    axes.legend()
    save(figure, options.output / "pricing.png")


if __name__ == "__main__":
    main()
