"""Count the certified fits on the UCI sets: ``python -m benchmarks.certify [--data FOLDER] [--categorical]``."""

import argparse
import math
import time

import pyomo.environ as pyo

import pyomo_dro as dro
from benchmarks.common import ball_model
from benchmarks.datasets import NAMES, load, one_hot


def one_hot_models(features, labels):
    for standardise in (False, True):
        center = dro.Sample(one_hot(features, standardise), labels)
        for radius in (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 10):
            for attack in (0.0, 0.05):
                yield f"{standardise=} {radius=} {attack=}", ball_model(center, radius, attack)


def categorical_models(features, labels):
    center = dro.Sample.from_frame(features.assign(label=labels), "label")
    for radius, label_cost in ((0.01, 1), (0.05, 10), (0.001, math.inf)) if center.levels else ():
        yield f"{radius=} {label_cost=}", ball_model(center, radius, label_cost=label_cost)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--data")
    parser.add_argument("--categorical", action="store_true")
    options = parser.parse_args()
    models, outcomes = categorical_models if options.categorical else one_hot_models, []
    for name in options.names:
        for setting, model in models(*load(name, options.data)):
            started = time.perf_counter()
            results = pyo.SolverFactory("dro").solve(model, timelimit=120)
            outcomes.append(pyo.check_optimal_termination(results))
            iterations = [entry.iterations for entry in results.dro.history]
            ending = f"{results.solver.termination_condition} {results.dro.backend} {results.problem.upper_bound:.7f}"
            print(name, setting, ending, iterations, f"{time.perf_counter() - started:.2f} s", flush=True)
    print(f"{sum(outcomes)} of {len(outcomes)} certified")


if __name__ == "__main__":
    main()
