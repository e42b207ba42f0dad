"""Simulate the proposals of `nas search` on NAS-Bench-Macro, with accuracies from its table.

    python studies/search_sampler_race.py TABLES_FOLDER [--sampler front] [--minimize macs,params]

Three tiers take turns, as in a search. Nothing is trained. Each regret is the accuracy that is
missed against the table's best network: under each tier's limit, or under 46 ceilings of one cost.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

import nas
from nas.budgets.budget import Budget
from nas.samplers import open_sampler
from nas.samplers.base import SpaceDomain
from nas.samplers.context import Scored, SearchContext
from nas.samplers.extremes import smallest_within
from nas.samplers.history import Outcome, graph_features
from nas.samplers.proportions import heuristic_prior
from nas.samplers.screening import prior
from search_spaces.graph.costs import costs

TIERS = (80e6, 50e6, 30e6)  # MACs
LAYERS = [f"x{layer}" for layer in range(8)]


def macro_context(metrics):
    space = nas.open_space("macro", input="3x32x32", classes=10, decisions={"resolution": 32})
    space = replace(space, price=cache(costs))
    budget = Budget({"macs": TIERS[0]})
    return SearchContext(space, budget, None, metrics, smallest_within(space, budget), 0, 0.001)


def propose(args, context, usage, tier, history, tried, rng):
    domain = SpaceDomain(context, usage, tier, len(TIERS), tried, args.pool, lambda network: 1)
    return open_sampler(args.sampler).choose(domain, history, rng)


def simulate(args, context, table, seed):
    """Returns the table's rows for the networks that were proposed."""
    history, tried, rows = [], set(), []
    for number in range(args.trials):
        tier = number % len(TIERS)

        def usage(network, cost, limit=TIERS[tier]):
            return cost.macs / limit

        chosen = propose(args, context, usage, tier, history, tried, Random(f"{seed} {number}"))
        if chosen is None:
            continue
        proposal, scores = chosen
        network = proposal.network
        row = table.loc[tuple(proposal.choices[layer] for layer in LAYERS)]
        history.append(
            Outcome(
                proposal.used,
                proposal.costs,
                tier,
                graph_features(network, proposal.costs),
                heuristic_prior(network),
                prior(network, scores or Scored.of(proposal).scores),
                row.acc,
            )
        )
        tried.add(network.fingerprint)
        rows.append(row)
    return pd.DataFrame(rows)


def regret(table, proposed, cost, ceilings):
    """A ceiling with nothing under it scores the tenth percentile of the networks that it has."""
    missed = []
    for ceiling in ceilings:
        possible = table.acc[table[cost] <= ceiling]
        reached = max([possible.quantile(0.1), *proposed.acc[proposed[cost] <= ceiling]])
        missed.append(possible.max() - reached)
    return np.mean(missed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--sampler", default="front")
    parser.add_argument("--minimize", default="macs")
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--pool", type=int, default=12, help="proposals screened for each trial")
    parser.add_argument("--seeds", type=int, default=20)
    args = parser.parse_args()
    table = pd.read_csv(args.tables / "nas-bench-macro.csv").set_index(LAYERS)
    within = table[table.macs <= TIERS[0]]
    context = macro_context(tuple(args.minimize.split(",")))
    regrets = []
    for seed in range(args.seeds):
        proposed = simulate(args, context, table, seed)
        regrets.append({"tiers": regret(within, proposed, "macs", TIERS)})
        for cost in ("macs", "params"):
            ceilings = within[cost].quantile(np.linspace(0.1, 1, 46))
            regrets[-1][f"front of {cost}"] = regret(within, proposed, cost, ceilings)
    print(pd.DataFrame(regrets).agg(["mean", "sem"]).round(3).to_string())


if __name__ == "__main__":
    main()
