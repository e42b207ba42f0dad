"""Samplers as a search uses them: on a list of options, and on a search space."""

import logging
import subprocess
import sys
from importlib.util import find_spec
from itertools import product
from math import nan
from random import Random

import numpy as np
import pytest

import nas
from nas.budgets.budget import Budget
from nas.samplers import SAMPLERS, open_sampler
from nas.samplers.base import ListDomain, SpaceDomain
from nas.samplers.budget_fitting import budget_usage
from nas.samplers.context import SearchContext
from nas.samplers.extremes import smallest_within
from nas.samplers.history import Outcome, graph_features
from nas.samplers.suggesting import START_UP, LibrarySampler
from search_spaces.graph.costs import Costs

DECISIONS = {f"x{layer}": ("none", "wide", "dense") for layer in range(5)}
EXTRAS = {"ray:hyperopt": "hyperopt", "ray:bayesopt": "bayes_opt"}
EXTRAS |= {"nni-tpe": "nni", "nni-evolution": "nni"}
INSTALLED = [name for name in SAMPLERS if find_spec(EXTRAS.get(name, "nas"))]


def option(row):
    """A wide layer costs MACs, a dense one costs parameters too, and is a little more accurate."""
    macs = sum(10 + layer for layer, choice in enumerate(row) if choice != "none")
    params = sum({"none": 0, "wide": 1, "dense": 9}[choice] for choice in row)
    choices = dict(zip(DECISIONS, row, strict=True))
    return Outcome(choices, Costs(1 + macs, 1 + params, 0, 0), 0, [], 0, nan, nan)


def accuracy(outcome):
    worth = {"none": 0, "wide": 1, "dense": 1.3}
    return sum(worth[choice] * (1 + at / 9) for at, choice in enumerate(outcome.choices.values()))


OPTIONS = [option(row) for row in product(*DECISIONS.values())]


def searched(name, trials, metrics=("macs",), seed=0, options=OPTIONS):
    """Returns the history and the untried options."""
    history, untried = [], Random(seed).sample(options, len(options))
    for number in range(trials):
        domain = ListDomain(DECISIONS, metrics, untried)
        chosen = untried.pop(open_sampler(name).choose(domain, history, Random(f"{seed} {number}")))
        history.append(chosen._replace(value=accuracy(chosen)))
    return history, untried


def test_a_second_cost_changes_the_proposals_and_improves_its_front():
    def front(history):
        return np.mean(
            [
                max((trial.value for trial in history if trial.costs.params <= ceiling), default=0)
                for ceiling in range(3, 30)
            ]
        )

    for seed in range(3):
        alone, _ = searched("front", 14, ("macs",), seed)
        both, _ = searched("front", 14, ("macs", "params"), seed)
        assert front(both) > front(alone) + 0.3


def test_the_front_sampler_learns_which_options_are_best_under_up_to_three_costs():
    history, _ = searched("front", 12)
    assert max(trial.value for trial in history) == max(map(accuracy, OPTIONS))
    history, _ = searched("front", 6, ("macs", "params", "weight_bytes"))
    assert len(history) == 6


@pytest.mark.parametrize("name", INSTALLED)
def test_a_list_starts_with_its_first_option_and_ends_with_none(name):
    sampler, failed = open_sampler(name), [OPTIONS[-1]] * START_UP
    domain = ListDomain(DECISIONS, ["macs"], OPTIONS[:-1])
    starts = {sampler.choose(domain, failed, Random(seed)) for seed in range(5)}
    assert len(starts) > 1 if name == "random" else starts == {0}
    history, _ = searched("random", START_UP)
    for known in ([], history):
        if name != "gp":  # Its eight suggestions would take seconds.
            assert sampler.choose(ListDomain(DECISIONS, ["macs"], []), known, Random(0)) is None


@pytest.mark.parametrize("name", [name for name in INSTALLED if name not in ("front", "random")])
def test_after_start_up_the_librarys_own_suggestion_is_chosen(name, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "nas.samplers")
    history, _ = searched("random", START_UP)
    sampler, suggested = open_sampler(name), []
    suggest = sampler.suggest

    def spy(problem, rng):
        for positions in suggest(problem, rng):
            suggested.append({key: DECISIONS[key][at] for key, at in positions.items()})
            yield positions

    monkeypatch.setattr(sampler, "suggest", spy)
    domain = ListDomain(DECISIONS, ["macs", "params"], OPTIONS)
    chosen = sampler.choose(domain, history, Random(0))
    assert [OPTIONS[chosen].choices] == suggested
    assert "repeats itself" not in caplog.text
    # A resumed run has a new sampler, and must propose the same.
    assert open_sampler(name).choose(domain, history, Random(0)) == chosen


@pytest.fixture(scope="module")
def macro():
    space = nas.open_space("macro", input="3x32x32", classes=10, decisions={"resolution": 32})
    budget = Budget({"macs": 30e6})
    return SearchContext(space, budget, None, ("macs",), smallest_within(space, budget), 0, 0.001)


def space_search(context, sampler, trials):
    history, tried = [], []
    for number in range(trials):
        domain = SpaceDomain(context, budget_usage(context.budget), 0, 1, tried, 3, lambda _: 1)
        proposal = sampler.choose(domain, history, Random(number)).proposal
        features = graph_features(proposal.network, proposal.costs)
        value = np.log(proposal.costs.params)
        history.append(Outcome(proposal.used, proposal.costs, 0, features, 0, nan, value))
        tried.append(proposal.network.fingerprint)
    assert len(set(tried)) == trials
    assert max(trial.costs.macs for trial in history) <= 30e6
    return history


def test_a_shortlist_is_scored_even_if_earlier_trials_have_no_scores(macro):
    history = space_search(macro, open_sampler("front"), 3)
    domain = SpaceDomain(macro, budget_usage(macro.budget), 0, 1, (), 8, lambda _: 1)
    assert np.isfinite(open_sampler("front").choose(domain, history, Random(0)).scores).sum() == 5


def test_a_sampler_from_outside_is_obeyed_until_it_repeats_itself(macro, monkeypatch, caplog):
    class Cheapest(LibrarySampler):
        def suggest(self, problem, rng):
            while True:
                yield dict.fromkeys(problem.decisions, 0)

    caplog.set_level(logging.INFO, "nas.samplers")
    monkeypatch.setitem(SAMPLERS, "cheapest", Cheapest)
    history = space_search(macro, open_sampler("cheapest"), START_UP + 2)
    assert history[START_UP].costs == macro.smallest.costs
    assert caplog.text.count("repeats itself") == 1


def test_an_unknown_name_or_a_missing_library_is_refused_at_once(monkeypatch):
    with pytest.raises(nas.InputError, match="choose from: front, tpe"):
        open_sampler("best")
    monkeypatch.setitem(sys.modules, "nni.algorithms.hpo", None)
    with pytest.raises(nas.InputError, match=r"\[nni\]"):
        open_sampler("nni-tpe")


def test_reading_the_names_imports_no_heavy_library():
    code = "import sys, nas.samplers; assert not {'torch', 'optuna', 'numpy'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
