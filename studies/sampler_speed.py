"""Seconds for one proposal after 1,000 trials: FrontSampler beside Optuna's TPE.

    python studies/sampler_speed.py

On `mobile`, the cost function builds each network, and that time is included.
"""

from random import Random
from statistics import median
from time import perf_counter

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution

import nas
from search_spaces.graph.costs import costs

PAST, TIMED = 1000, 10


def problems():
    cells = {f"x{at}": CategoricalDistribution(range(5)) for at in range(6)}
    yield "15,625 cells", cells, lambda params: 1 + sum(params.values()), 13
    space = nas.open_space("mobile", input="3x32x32", classes=10)
    mobile = {name: CategoricalDistribution(options) for name, options in space.decisions.items()}
    yield "mobile", mobile, lambda params: costs(space.build(params).network).macs, 30e6


def timings(sampler, space, cost):
    rng = Random(0)
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
    for _ in range(PAST):
        params = {name: rng.choice(space[name].choices) for name in space}
        values = [np.log(cost(params)) + rng.gauss(), cost(params)]
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=space, values=values)
        )
    for _ in range(TIMED + 1):
        began = perf_counter()
        trial = study.ask(space)
        asked = perf_counter() - began
        values = [np.log(cost(trial.params)) + rng.gauss(), cost(trial.params)]
        began = perf_counter()
        study.tell(trial, values)
        yield asked + perf_counter() - began


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name, space, cost, budget in problems():
        for sampler in (nas.FrontSampler(space, cost, budget, 0), optuna.samplers.TPESampler()):
            first, *later = timings(sampler, space, cost)
            print(
                f"{name}, {type(sampler).__name__}: first {first:.2f} s, then a median of "
                f"{median(later):.3f} s and at most {max(later):.3f} s"
            )


if __name__ == "__main__":
    main()
