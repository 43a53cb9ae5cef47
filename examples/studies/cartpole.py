"""Robust Q-learning on CartPole, tested with a heavy pole, a short pole and strong gravity.

The Q-table is over a grid of states. The robust update replaces the value of the next state by its regularised
worst case over a ball of next states. All agents train on the unchanged environment.
"""

import math

import gymnasium
import numpy as np
from reporting import command_line, mean_and_error, print_table

from pyomo_dro.divergences import KL
from pyomo_dro.stochastic import uniform_ball

LIMITS = np.array([2.4, 3.0, 0.21, 2.0])  # position, velocity, angle, angular velocity
BINS = np.array([6, 6, 12, 12])
DISCOUNT, RADIUS, DRAWS, CARTS = 0.99, 0.05, 8, 256
AGENTS = {"Regular": None, "Noise": KL(1e6), "Robust": KL(10)}
# The changed physics, and the talk's returns for its regular and robust agents.
TESTS = {
    "Original": ({}, "469 → 487"),
    "Heavy pole": ({"masspole": 1.0}, "188 → 394"),
    "Short pole": ({"length": 0.125}, "356 → 443"),
    "Strong gravity": ({"gravity": 49.0}, "271 → 418"),
}


def environment(carts, **physics):
    env = gymnasium.make_vec("CartPole-v1", carts, vectorization_mode="vector_entry_point")
    for name, value in physics.items():
        setattr(env, name, value)
    # The environment derives these two once, when it is made.
    env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
    return env


def cell(states):
    index = ((states / LIMITS + 1) / 2 * BINS).astype(int)
    return np.ravel_multi_index(np.moveaxis(index, -1, 0), BINS, mode="clip")


def train(divergence, steps, seed):
    rng, env = np.random.default_rng(seed), environment(CARTS)
    table = np.zeros((BINS.prod(), 2))
    states, _ = env.reset(seed=seed)
    restarting = np.zeros(CARTS, dtype=bool)  # the step after an episode's end only resets that cart
    for progress in np.linspace(0, 1, steps):
        cells = cell(states)
        explore = rng.random(CARTS) < max(0.1, 1 - 2 * progress)
        actions = np.where(explore, rng.integers(2, size=CARTS), table[cells].argmax(axis=1))
        states, rewards, fallen, timed_out, _ = env.step(actions)
        values = np.maximum(*table.T)
        if divergence is None:
            future = values[cell(states)]
        else:
            nearby = states[:, None] + LIMITS * uniform_ball((CARTS, DRAWS, 4), RADIUS, math.inf, rng)
            future = -divergence.worst_case(-values[cell(nearby)]).risk
        targets = rewards + DISCOUNT * ~fallen * future
        # Carts that share an entry of the table move it by their mean error.
        entries, errors = (2 * cells + actions)[~restarting], (targets - table[cells, actions])[~restarting]
        totals, visits = (np.bincount(entries, weights, table.size).reshape(table.shape) for weights in (errors, None))
        table += 0.5 * 0.05**progress * totals / np.maximum(visits, 1)
        restarting = fallen | timed_out
    return table


def mean_return(table, physics, episodes, seed):
    env = environment(episodes, **physics)
    states, _ = env.reset(seed=seed)
    running, returns = np.ones(episodes, dtype=bool), np.zeros(episodes)
    while running.any():
        states, rewards, fallen, timed_out, _ = env.step(table[cell(states)].argmax(axis=1))
        returns += running * rewards
        running &= ~(fallen | timed_out)
    return returns.mean()


def main():
    options = command_line(__doc__, seeds=20).parse_args()
    seeds, steps, episodes = (options.seeds[:1], 100, 5) if options.short else (options.seeds, 6000, 100)
    tables = [[train(divergence, steps, seed) for seed in seeds] for divergence in AGENTS.values()]
    rows = []
    for name, (physics, reported) in TESTS.items():
        returns = [[mean_return(table, physics, episodes, seed=10**6) for table in agent] for agent in tables]
        rows.append([name, *(mean_and_error(values, 0) for values in returns), reported])
    print(f"Mean return of {episodes} episodes (at most 500), seeds {list(seeds)}")
    print_table(["Environment", *AGENTS, "Talk: regular → robust"], rows)


if __name__ == "__main__":
    main()
