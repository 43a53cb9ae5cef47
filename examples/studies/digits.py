"""A convolutional network with ELU on digits, tested under random and adversarial noise.

The data are scikit-learn's 8 x 8 digits, or with --mnist the file mnist.npz as Keras stores it (arrays x_train,
y_train, x_test and y_test). Every method trains for the same number of steps.
"""

import math
from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from reporting import command_line, mean_and_error, print_table, save
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from pyomo_dro.divergences import KL
from pyomo_dro.stochastic import FixedLevel, Multilevel
from pyomo_dro.stochastic.torch import (
    RegularizedAdversarialLoss,
    fast_gradient,
    iterated_fast_gradient,
    penalized_wasserstein,
)

LOSS = nn.CrossEntropyLoss(reduction="none")
PIXELS = (0, 1)
# The largest test radius of each kind of noise. A random direction does far less harm than a chosen one.
NOISES = {("random", 2): 4.0, ("random", math.inf): 0.8, ("adversarial", 2): 1.0, ("adversarial", math.inf): 0.2}
SHARES = np.linspace(0, 1, 5)


def attacked(attack, **settings):
    return lambda model: lambda X, y: LOSS(model(attack(model, LOSS, X, y, bounds=PIXELS, **settings)), y).mean()


def regularized(strength, radius, estimator):
    return partial(
        RegularizedAdversarialLoss,
        loss=LOSS,
        divergence=KL(strength),
        radius=radius,
        estimator=estimator,
        bounds=PIXELS,
    )


METHODS = {
    "Plain": lambda model: lambda X, y: LOSS(model(X), y).mean(),
    "FGM": attacked(fast_gradient, radius=0.5),
    "Iterated FGM": attacked(iterated_fast_gradient, radius=0.5, steps=5),
    "Penalised Wasserstein": attacked(penalized_wasserstein, penalty=2, steps=5),
    "Noise": regularized(1e6, 2, FixedLevel(3)),
    "KL, fixed level": regularized(0.3, 2, FixedLevel(3)),
    "KL, multilevel": regularized(0.3, 2, Multilevel(3)),
}


def load(mnist):
    """Return the training and test sets, with images of shape (N, 1, side, side) from 0 to 1."""
    if mnist:
        with np.load(mnist) as data:
            parts = data["x_train"] / 255, data["x_test"] / 255, data["y_train"], data["y_test"]
    else:
        data = load_digits()
        parts = train_test_split(data.images / 16, data.target, test_size=500, stratify=data.target, random_state=0)
    images = [torch.tensor(part[:, None], dtype=torch.float32) for part in parts[:2]]
    return zip(images, (torch.tensor(part, dtype=torch.long) for part in parts[2:]), strict=True)


def train(method, X, y, steps):
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ELU(), nn.Conv2d(16, 32, 4, stride=2, padding=1), nn.ELU()),
        *(nn.Flatten(), nn.Linear(32 * (X.shape[-1] // 2) ** 2, 10)),
    )
    criterion = method(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for batch in torch.randint(len(X), (steps, 64)):
        optimizer.zero_grad()
        criterion(X[batch], y[batch]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def error(model, X, y, kind, norm, radius, steps):
    """Return the percentage misclassified. Random noise has exactly the given norm before clipping."""
    if radius and kind == "adversarial":
        step_size = 2.5 * radius / steps
        X = iterated_fast_gradient(
            model, LOSS, X, y, radius=radius, norm=norm, steps=steps, step_size=step_size, bounds=PIXELS
        )
    elif radius:
        noise = torch.randn(X.shape, generator=torch.Generator().manual_seed(0))
        noise = nn.functional.normalize(noise, dim=(1, 2, 3)) if norm == 2 else noise.sign()
        X = (X + radius * noise).clamp(*PIXELS)
    return 100 * (model(X).argmax(dim=1) != y).float().mean().item()


def main():
    parser = command_line(__doc__, seeds=5)
    parser.add_argument("--mnist", type=Path, help="path of mnist.npz")
    parser.add_argument("--steps", type=int, default=300, help="training steps, on 64 images each")
    options = parser.parse_args()
    (X, y), test = load(options.mnist)
    seeds, steps, attack_steps = options.seeds, options.steps, 20
    if options.short:
        seeds, steps, attack_steps, test = seeds[:1], 8, 1, [part[:50] for part in test]

    errors = np.empty((len(METHODS), len(NOISES), len(SHARES), len(seeds)))
    for i, method in enumerate(METHODS.values()):
        for k, seed in enumerate(seeds):
            torch.manual_seed(seed)
            model = train(method, X, y, steps)
            for j, (noise, radius) in enumerate(NOISES.items()):
                errors[i, j, :, k] = [error(model, *test, *noise, share * radius, attack_steps) for share in SHARES]

    print(f"Test error in percent, seeds {list(seeds)}")
    print_table(
        ["Training", "Clean", *(f"{kind}, {norm}-norm {radius / 2}" for (kind, norm), radius in NOISES.items())],
        [
            [name, *(mean_and_error(values, 1) for values in (found[0, 0], *found[:, len(SHARES) // 2]))]
            for name, found in zip(METHODS, errors, strict=True)
        ],
    )
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for j, (axes, ((kind, norm), radius)) in enumerate(zip(figure.subplots(1, 4), NOISES.items(), strict=True)):
        lines = axes.plot(SHARES * radius, errors[:, j].mean(axis=-1).T, marker=".")
        axes.set(title=f"{kind}, {norm}-norm", xlabel="radius")
    figure.supylabel("test error (%)")
    figure.legend(lines, METHODS, loc="outside lower center", ncols=len(METHODS), fontsize="small")
    save(figure, options.output / "digits.png")


if __name__ == "__main__":
    main()
