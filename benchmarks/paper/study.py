"""What the studies of test errors share: their options, the loop over trials, and the summaries."""

import argparse
import logging
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.paper.methods import Trial, under_attack


def options(description, repeats):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--cache", type=Path, default=Path(".benchmarks/paper"), help="where fits are kept")
    return parser


def validation_options(description, repeats):
    parser = options(description, repeats)
    parser.add_argument(
        "--reaches",
        type=float,
        nargs="*",
        default=[0.03, 0.1],
        help="the intersections' first radii, over the distance",
    )
    parser.add_argument("--thinned", type=int, default=100, help="synthetic rows in an intersection's validation")
    parser.add_argument("--csv", type=Path, help="write the error and setting of each repeat and method")
    return parser


def run(draws, attacks, arguments):
    """A row for each attack, method and draw of (set, repeat, real, synthetic, test), with the error in percent."""
    logging.getLogger("pyomo_dro").setLevel(logging.ERROR)  # uncertified fits are counted instead
    records, statuses, ignored = [], Counter(), []
    for name, repeat, real, synthetic, test in draws:
        trial = Trial(real, synthetic, arguments.cache, arguments.thinned)
        for attack in attacks:
            case = {"set": name, "repeat": repeat, "attack": attack}
            majority = 1 if real.y.sum() >= 0 else -1
            records.append(case | {"method": "Majority", "error": 100 * np.mean(test.y != majority)})
            choices = trial.choices(attack, arguments.reaches)
            for method, setting in choices.items():
                error = 100 * under_attack(trial.fitted(setting), test, attack)[0].mean()
                records.append(setting._asdict() | case | {"method": method, "error": error})
            ignored.append(trial.ignores_second_ball(choices["Adv+DRO"]))
            trial.save()
        statuses.update((_kind(setting), model.status) for (setting, _), model in trial.used.items())
        print(f"{name}, repeat {repeat + 1} of {arguments.repeats}", file=sys.stderr)
    records = pd.DataFrame(records)
    if arguments.csv:
        records.to_csv(arguments.csv, index=False)
    print("Fits by status:", markdown(pd.Series(statuses).unstack(fill_value=0).rename_axis("Set")), sep="\n\n")
    print(f"At the chosen radius, the static bound ignored the second ball in {sum(ignored)} of {len(ignored)} cases.")
    for method, count in records.groupby("method")["approximation"].count()[["Adv+DRO+Syn", "Exact"]].items():
        print(f"{method}: validation preferred the intersection to the single ball in {count}.")
    return records


def by_method(records):
    """The errors, with a column for each method."""
    return records.pivot(index=["set", "attack", "repeat"], columns="method", values="error")[records.method.unique()]


def summary(errors, by, digits=1):
    """Each group's mean, and its standard error over the repeats."""
    groups = errors.groupby([*by, "repeat"]).mean().groupby(by)
    text = f"{{:.{digits}f}}".format
    return groups.mean().map(text) + " ± " + groups.sem().map(text)


def against_one_ball(errors, by):
    """Paired differences, whose standard errors are free of the luck of the split."""
    return summary(errors.sub(errors["Adv+DRO"], axis=0).drop(columns="Adv+DRO"), by, digits=2)


def markdown(table):
    table = table.rename_axis(index=str.capitalize).reset_index()
    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _kind(setting):
    return setting.approximation or ("one ball" if setting.radius else "radius 0")
