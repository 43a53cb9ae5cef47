"""Pictures for judging a model. They need matplotlib. Each draws on `ax`, or on a new figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.spatial import KDTree

from pyomo_dro.arrays import Vector, to_dense
from pyomo_dro.maths.alignment import aligned
from pyomo_dro.maths.sample import Sample
from pyomo_dro.scoring import attacked_error

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""A user's text may hold dollar signs."""


def plot_attack_curve(
    estimators: Any, X: Any, y: Any, attack_radii: Sequence[float], *, ax: Axes | None = None, **attack: Any
) -> Axes:
    """`attacked_error` against the attack's radius, for one fitted classifier or a mapping from names to several.

    `attack` is passed on. Give `attack_norm` and `attack_scale` there if the classifiers' own differ.
    """
    named = estimators if isinstance(estimators, Mapping) else {type(estimators).__name__: estimators}
    radii = sorted(attack_radii)
    curves = [[attacked_error(model, X, y, attack_radius=r, **attack) for r in radii] for model in named.values()]
    ax = _axes(ax, "Attack radius", "Error under attack")
    _legend(ax, [ax.plot(radii, errors, linewidth=2)[0] for errors in curves], list(named))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(bottom=0)
    return ax


def plot_validation_curve(search: Any, *, ax: Axes | None = None) -> Axes:
    """A fitted `RobustClassifierCV`'s mean validation score against the radius, with one standard error over folds."""
    if not hasattr(search, "label_cost_"):
        raise TypeError("search must be a fitted RobustClassifierCV.")
    table, ax = search.cv_results_, _axes(ax, "Radius", "Validation score")
    radii, costs, shares = (table[f"param_{name}"] for name in ("radius", "label_cost", "auxiliary_share"))
    folds = sum(name.startswith("split") for name in table)
    means, errors = table["mean_test_score"], table["std_test_score"] / np.sqrt(max(folds - 1, 1))
    lines, names = [], []
    for cost, share in dict.fromkeys(zip(costs, shares, strict=True)):
        own = (costs == cost) & (shares == share)
        lines += ax.plot(radii[own], means[own], marker=".")
        ax.fill_between(
            radii[own], (means - errors)[own], (means + errors)[own], color=lines[-1].get_color(), alpha=0.15, lw=0
        )
        names.append(f"label cost {cost:g}" + f", auxiliary share {share:g}" * bool(shares.any()))
    lines += ax.plot(search.radius_, search.best_score_, "k*", markersize=12)
    if radii.all():
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=radii[radii > 0].min(initial=1.0))
    _legend(ax, lines, [*names, "chosen"])
    return ax


def plot_bounds(results: Any, *, ax: Axes | None = None) -> Axes:
    """The lower and upper bound after each round, from what ``SolverFactory("dro").solve`` returned."""
    if not hasattr(results, "dro"):
        raise TypeError("results must come from SolverFactory('dro'), as an estimator's results_ does.")
    history, ax = results.dro.history, _axes(ax, "Round", "Objective")
    rounds = np.arange(1, len(history) + 1)
    bounds = np.array([(each.upper_bound, each.lower_bound) for each in history]).reshape(-1, 2)
    bounds[np.isinf(bounds)] = np.nan
    ax.fill_between(rounds, *bounds.T, color="0.92")
    _legend(ax, ax.plot(rounds, bounds, marker="o"), ["upper bound", "lower bound"])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def plot_worst_case(
    center: Sample, worst: Sample, *, coef: Any = None, intercept: float = 0.0, ax: Axes | None = None
) -> Axes:
    """The data as dots, and as rings whatever mass the worst case puts elsewhere or under another label.

    Both samples have two numeric columns. A ring's area shows its mass. Mass far outside the data is a triangle on
    the frame. With `coef`, the line ``coef . x + intercept = 0`` is drawn too.
    """
    center, worst = aligned(center, worst)
    if len(center.columns) != 2:
        raise ValueError(f"The picture needs two numeric columns, but the data has {len(center.columns)}.")
    ax, data, points = _axes(ax, *map(str, center.columns)), to_dense(center.X), to_dense(worst.X)
    middle, reach = (data.max(axis=0) + data.min(axis=0)) / 2, np.ptp(data, axis=0) * 0.65
    reach[reach == 0] = 1.0
    beyond = np.abs((points - middle) / reach).max(axis=1)
    shown = middle + (points - middle) / np.maximum(beyond / 0.97, 1)[:, None]
    areas = np.clip(130 * worst.weights * len(center), 25, 500)
    marks, names = [], []
    for number, (label, own, theirs) in enumerate(_classes(center, worst)):
        colour = f"C{number}"
        marks.append(ax.scatter(data[own, 0], data[own, 1], s=14, color=colour))
        names.append(label)
        moved = theirs & _is_new(points / reach, data[own] / reach)
        rings, far = moved & (beyond <= 1), moved & (beyond > 1)
        ax.scatter(
            shown[rings, 0], shown[rings, 1], s=areas[rings], facecolors="none", edgecolors=colour, linewidths=1.5
        )
        ax.scatter(shown[far, 0], shown[far, 1], s=60, marker="^", color=colour)
    keys: list[Any] = [Line2D([], [], ls="", marker="o", ms=9, color="0.3", mfc="none")]
    names.append("worst case")
    if (beyond > 1).any():
        keys.append(Line2D([], [], ls="", marker="^", color="0.3"))
        names.append(f"mass {worst.weights[beyond > 1].sum():.1g}, far out")
    if coef is not None and (slope := np.ravel(coef) * reach).any():
        foot = -(np.ravel(coef) @ middle + np.ravel(intercept)[0]) * slope / (slope @ slope)
        along = np.array([-slope[1], slope[0]]) / np.abs(slope).max()
        keys.append(ax.axline(tuple(middle + reach * foot), tuple(middle + reach * (foot + along)), color="0.3", lw=1))
        names.append("boundary")
    ax.set(xlim=middle[0] + reach[0] * np.array([-1, 1]), ylim=middle[1] + reach[1] * np.array([-1, 1]))
    _legend(ax, marks + keys, names, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _classes(center: Sample, worst: Sample) -> list[tuple[Any, Any, Any]]:
    """Each class's name, and its rows in both samples. Without two classes, all rows are one group."""
    if center.y is not None and worst.y is not None:
        labels = sorted({*center.y.tolist(), *worst.y.tolist()}, key=str)
        if len(labels) <= 2:
            return [(label, center.y == label, worst.y == label) for label in labels]
    return [("data", np.ones(len(center), bool), np.ones(len(worst), bool))]


def _is_new(points: Vector, data: Vector) -> Any:
    return KDTree(data).query(points)[0] > 1e-6


def _axes(ax: Axes | None, horizontal: str, vertical: str) -> Axes:
    ax = plt.subplots(figsize=(6.4, 4), layout="constrained")[1] if ax is None else ax
    ax.set_xlabel(horizontal, **PLAIN)
    ax.set_ylabel(vertical, **PLAIN)
    return ax


def _legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any], **placement: Any) -> None:
    """The names go in afterwards, since matplotlib may drop one that starts with an underscore."""
    legend = ax.legend(handles, [" "] * len(handles), frameon=False, **placement)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=str(name), **PLAIN)
