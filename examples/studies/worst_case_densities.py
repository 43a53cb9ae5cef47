"""Worst-case distributions on the loss landscape of a small network, for each divergence.

The loss is the squared output of a random three-layer network with one input. The data point is 0, and the ball is
the interval from -5 to 5.
"""

import numpy as np
from matplotlib.figure import Figure
from reporting import command_line, print_table, save

from pyomo_dro.divergences import KL, AbsoluteValue, ChiSquared, CVaR, Hinge

RADIUS = 5
SETTINGS = {
    KL: (1, 0.3, 0.15),
    ChiSquared: (1, 0.2, 0.03),
    CVaR: (0.8, 0.4, 0.1),
    AbsoluteValue: (0.4, 0.2, 0.03),
    Hinge: (0.4, 0.2, 0.03),
}


def landscape(inputs, width=32):
    rng = np.random.default_rng(0)
    hidden = np.tanh(rng.normal(size=width) * (inputs[:, None] - rng.uniform(-RADIUS, RADIUS, width)))
    hidden = np.tanh(hidden @ rng.normal(scale=2 / width**0.5, size=(width, width)))
    losses = (hidden @ rng.normal(size=width)) ** 2
    return losses / losses.max()


def main():
    options = command_line(__doc__).parse_args()
    inputs, spacing = np.linspace(-RADIUS, RADIUS, 501 if options.short else 4001, retstep=True)
    losses = landscape(inputs)
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    first, *panels = figure.subplots(2, 3, sharex=True).flat
    first.plot(inputs, losses, "black")
    first.set(title="Loss")
    rows = []
    for axes, (kind, values) in zip(panels, SETTINGS.items(), strict=True):
        for value in values:
            divergence = kind(value)
            risk, weights = divergence.worst_case(losses)
            rows.append([f"{kind.__name__}({value})", f"{risk:.3f}", f"{weights @ losses:.3f}"])
            label = f"{'tail' if kind is CVaR else 'strength'} {value}"
            if np.isfinite(divergence.limit):  # the mass that moved is an atom, which has no density
                atom = weights.max() - 1 / len(inputs)
                weights = np.minimum(weights, 1 / len(inputs))
                label += f", atom {atom:.2f}"
                axes.axvline(inputs[losses.argmax()], color="black", linestyle=":")
                axes.set_ylim(0, 0.17)
            (line,) = axes.plot(inputs, weights / spacing, label=label)
            axes.fill_between(inputs, weights / spacing, color=line.get_color(), alpha=0.15)
        axes.set(title=kind.__name__, ylabel="density")
        axes.legend(fontsize="small")
    figure.supxlabel("perturbation")
    print(f"mean loss {losses.mean():.3f}, worst loss {losses.max():.3f}")
    print_table(["Divergence", "Risk", "Mean loss in the worst case"], rows)
    save(figure, options.output / "worst_case_densities.png")


if __name__ == "__main__":
    main()
