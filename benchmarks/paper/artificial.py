"""The paper's Figure 2: test errors under attack on the artificial data of its Algorithm 1.

python -m benchmarks.paper.artificial --image docs/images/artificial.png
"""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

import pyomo_dro as dro
from benchmarks.paper import study
from benchmarks.paper.published import ARTIFICIAL_ATTACKS

DRAWN = {
    "Naive": "x:",
    "Adv": "+--",
    "Adv+Syn": "s-",
    "Adv+DRO": "o-",
    "Adv+DRO+Syn": ".:",
    "Exact": "^--",
    "Mixture ball": "v-",
}


def draw(seed, columns, rows=100, synthetic_rows=200, test_rows=10_000):
    """Real, synthetic and test rows from one logistic model. Noise is added to the synthetic rows' probabilities."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=columns)
    truth /= np.linalg.norm(truth)

    def sample(count, noise):
        X = rng.normal(size=(count, columns))
        probability = expit(X @ truth) + noise * rng.normal(size=count)
        return dro.Sample(X, np.where(probability >= rng.random(count), 1, -1))

    return sample(rows, 0), sample(synthetic_rows, 1), sample(test_rows, 0)


def picture(errors, path):
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes, groups = figure.subplots(), errors.groupby("attack")
    for method, style in DRAWN.items():
        mean = groups[method].mean()
        axes.errorbar(mean.index, mean, groups[method].sem(), fmt=style, markersize=5, capsize=2, label=method)
    axes.set(xlabel="attack radius", ylabel="test error under attack (%)", xticks=mean.index)
    axes.legend()
    figure.savefig(path, dpi=100)


def main(argv=None):
    parser = study.validation_options(__doc__, repeats=25)
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--attacks", type=float, nargs="+", default=ARTIFICIAL_ATTACKS)
    parser.add_argument("--image", help="write the figure to this file")
    arguments = parser.parse_args(argv)
    draws = (("artificial", repeat, *draw(repeat, arguments.columns)) for repeat in range(arguments.repeats))
    records = study.run(draws, arguments.attacks, arguments)
    errors = study.by_method(records)
    print(f"\nTest error in percent:\n\n{study.markdown(study.summary(errors, ['attack']))}")
    print(f"Points above Adv+DRO:\n\n{study.markdown(study.against_one_ball(errors, ['attack']))}")
    chosen = records.pivot_table(index="attack", columns="method", values=["share", "radius"])
    choices = (1 - chosen["share"][["Adv+Syn"]]).join(chosen["radius"]["Adv+DRO"]).round(3)
    print(f"Mean chosen weight of the synthetic rows, and radius:\n\n{study.markdown(choices)}")
    if arguments.image:
        picture(errors, arguments.image)


if __name__ == "__main__":
    main()
