import pickle
from itertools import product

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy.stats import multivariate_normal

import nas
from nas.samplers.front import gain, surrogate

SPACE = {f"x{at}": CategoricalDistribution(["none", "small", "large"]) for at in range(6)}
COSTS, WORTH = {"none": 0, "small": 1, "large": 3}, {"none": 0, "small": 1.5, "large": 2}
QUANTILES = np.linspace(0.1, 1, 10)


def cost(params):
    return 1 + sum(COSTS[choice] * (1 + at / 7) for at, choice in enumerate(params.values()))


def accuracy(params):
    return 100 - 50 / (1 + sum(WORTH[op] * (6 - at) / 6 for at, op in enumerate(params.values())))


def everything():
    return [dict(zip(SPACE, row, strict=True)) for row in product(COSTS, repeat=len(SPACE))]


def studied(sampler, trials, space=SPACE, score=accuracy, price=cost, directions=None):
    study = optuna.create_study(directions=directions or ["maximize", "minimize"], sampler=sampler)
    for _ in range(trials):
        trial = study.ask(space)
        study.tell(trial, [score(trial.params), price(trial.params)][: len(study.directions)])
    return study


def rows(study):
    return [tuple(trial.params.values()) for trial in study.trials]


def regret(tried, budget):
    def best(among, ceiling):
        return max((accuracy(params) for params in among if cost(params) <= ceiling), default=50)

    ceilings = np.quantile(
        [cost(params) for params in everything() if cost(params) <= budget], QUANTILES
    )
    return np.mean([best(everything(), ceiling) - best(tried, ceiling) for ceiling in ceilings])


def test_it_finds_the_front_sooner_than_chance_with_three_times_the_trials():
    within, ours, chance = [params for params in everything() if cost(params) <= 11], [], []
    for seed in range(4):
        study = studied(nas.FrontSampler(SPACE, cost, 11, seed), 25)
        assert len(set(rows(study))) == 25
        assert max(trial.values[1] for trial in study.trials) <= 11
        ours.append(regret([trial.params for trial in study.trials], 11))
        chance.append(regret(np.random.default_rng(seed).permutation(within)[:75], 11))
    assert np.mean(ours) < np.mean(chance) / 2


def test_a_seed_gives_one_sequence_whichever_the_direction():
    def sequence(seed, sign, direction):
        sampler, directions = nas.FrontSampler(SPACE, cost, 11, seed), [direction, "minimize"]
        return rows(studied(sampler, 8, score=lambda p: sign * accuracy(p), directions=directions))

    assert sequence(0, 1, "maximize") == sequence(0, -1, "minimize") != sequence(1, 1, "maximize")


def test_running_failed_and_enqueued_trials_are_not_repeated_even_by_another_worker():
    storage, first = optuna.storages.InMemoryStorage(), dict.fromkeys(SPACE, "none")
    options = {"storage": storage, "study_name": "a", "load_if_exists": True}
    workers = [
        optuna.create_study(
            directions=["maximize", "minimize"],
            sampler=nas.FrontSampler(SPACE, cost, 6, 0),
            **options,
        )
        for _ in range(2)
    ]
    workers[0].enqueue_trial(first)
    count = sum(cost(params) <= 6 for params in everything())
    for number in range(count):
        trial = (study := workers[number % 2]).ask(SPACE)
        if number % 3 == 0:
            study.tell(trial, [accuracy(trial.params), cost(trial.params)])
        elif number % 7 == 0:
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
    assert set(rows(study)) == {
        tuple(params.values()) for params in everything() if cost(params) <= 6
    }
    with pytest.raises(nas.InputError, match="has been tried"):
        study.ask(SPACE)


def test_optimize_ends_with_a_conditional_space_and_leaves_other_params_to_chance():
    space = {"deep": CategoricalDistribution([False, True]), "extra": IntDistribution(1, 4)}

    def objective(trial):
        trial.suggest_float("rate", 0, 1)
        deep = trial.suggest_categorical("deep", [False, True])
        return trial.suggest_int("extra", 1, 4) if deep else 0

    sampler = nas.FrontSampler(space, lambda params: params["deep"] * params["extra"], 3, seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, n_trials=20)
    assert sorted(trial.value for trial in study.trials) == [0, 1, 2, 3]


def test_a_huge_space_with_a_tight_budget():
    space = {f"w{at}": IntDistribution(8, 128, step=8) for at in range(30)}
    space["rate"] = FloatDistribution(1e-4, 1, log=True)

    def price(params):
        return sum(params[f"w{at}"] for at in range(30))

    def score(params):
        return np.log(params["w0"] * params["w1"]) - abs(np.log10(params["rate"]) + 2)

    best_values = []
    for seed in range(3):
        sampler = nas.FrontSampler(space, price, 600, seed)  # a random draw costs 2,040
        study = studied(sampler, 60, space, score, price, ["maximize"])
        assert len(set(rows(study))) == 60
        assert max(price(trial.params) for trial in study.trials) <= 600
        best_values.append(study.best_value)
    assert (
        np.median(best_values) > np.log(128 * 128) - 1.3
    )  # an even split of the budget is 3.7 short


def test_a_prior_features_and_training_times_all_steer():
    table = dict(zip(product(COSTS, repeat=6), np.random.default_rng(0).random(3**6), strict=True))

    def hidden(params):  # nothing in the choices foretells it
        return table[tuple(params.values())]

    def mean(of, **options):
        sampler = nas.FrontSampler(SPACE, cost, 30, 0, **options)
        study = studied(sampler, 20, score=hidden, directions=["maximize"])
        return np.mean([of(trial.params) for trial in study.trials[5:]])

    def is_slow(params):
        return params["x0"] != "small"

    assert mean(hidden, prior=hidden) > 0.8 > 0.7 > mean(hidden)
    assert mean(hidden, features=lambda params: [hidden(params)]) > 0.8
    assert mean(is_slow, seconds=lambda params: 1 + 999 * is_slow(params)) == 0


def test_hyperband_pruning_half_enqueued_trials_and_pickling():
    def objective(trial):
        params = {name: trial.suggest_categorical(name, list(COSTS)) for name in SPACE}
        trial.report(accuracy(params), 1)
        if trial.should_prune():
            raise optuna.TrialPruned
        return accuracy(params)

    pruner = optuna.pruners.HyperbandPruner(max_resource=27)
    sampler = nas.FrontSampler(SPACE, cost, 8, 0, prior=accuracy)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    for _ in range(2):
        study.enqueue_trial({"x5": "large"})
    study.optimize(objective, n_trials=15)
    study.sampler = pickle.loads(pickle.dumps(sampler))
    study.optimize(objective, n_trials=15)
    assert len(set(rows(study))) == 30
    assert max(cost(trial.params) for trial in study.trials) <= 8


def test_params_that_a_wrapper_fixes_count_towards_the_budget_from_the_first_trial():
    with pytest.warns(optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.PartialFixedSampler(
            {"x5": "large"}, nas.FrontSampler(SPACE, cost, 9, 0)
        )
    study = studied(sampler, 12)
    assert len(set(rows(study))) == 12
    assert all(trial.params["x5"] == "large" and trial.values[1] <= 9 for trial in study.trials)


def test_a_reused_sampler_reads_a_new_study_of_the_same_name_afresh():
    def sequence(sampler, sign):
        study = optuna.create_study(study_name="same", direction="maximize", sampler=sampler)
        for _ in range(10):
            trial = study.ask(SPACE)
            study.tell(trial, sign * accuracy(trial.params))
        return rows(study)

    reused = nas.FrontSampler(SPACE, cost, 11, 0)
    assert sequence(reused, -1) != sequence(nas.FrontSampler(SPACE, cost, 11, 0), 1)
    assert sequence(reused, 1) == sequence(nas.FrontSampler(SPACE, cost, 11, 0), 1)


def test_bad_input_is_refused():
    with pytest.raises(nas.InputError, match=r"cost at most 0\.5"):
        studied(nas.FrontSampler(SPACE, cost, 0.5), 1)
    with pytest.raises(nas.InputError, match="Optuna distribution"):
        nas.FrontSampler({"x": [1, 2]}, cost, 5)


def test_expected_improvement_equals_a_simulation():
    warped = np.random.default_rng(0).normal(0.3, 0.8, 400_000)
    expected = gain._improvement(np.array([0.3]), np.array([0.8]), gap=0.6)
    assert expected[0] == pytest.approx(np.maximum(0.6 - np.exp(-warped), 0).mean(), rel=0.01)


def test_fitted_weights_are_the_most_probable_nearby(monkeypatch):
    monkeypatch.setattr(surrogate, "_FITTING_STEPS", 100)
    rng = np.random.default_rng(0)
    views = rng.normal(size=(2, 30, 3))
    stack = np.array([*(view @ view.T for view in views), np.eye(30)])
    values, prior_mean = views[0] @ rng.normal(size=3) + rng.normal(size=30) / 4, np.full(3, -1.0)

    def probability(weights):
        likelihood = multivariate_normal(cov=np.tensordot(weights, stack, 1) + 1).logpdf(values)
        return (
            likelihood
            - np.square((np.log(weights) - prior_mean) / surrogate._PRIOR_SIGMA).sum() / 2
        )

    best = surrogate._fitted(stack, values, prior_mean)
    assert best[0] > 5 * best[1]
    assert all(probability(best) > probability(best * rng.lognormal(0, 0.2, 3)) for _ in range(20))
