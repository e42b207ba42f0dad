from itertools import pairwise
from random import Random
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from samples import val_accuracy
from scipy.stats import kendalltau

import nas
from evaluators.scores.proxy import effective_rank, training_free_scores
from evaluators.training import TrainingError
from evaluators.training.trainer import Job, train
from evaluators.training.weight_sharing import inherit, is_subnet
from nas.execution import executor
from nas.execution.halving import Entry, leading, promoted, rank_score
from nas.runs.agreement import agreements
from nas.runs.candidate import COMPLETE, FINAL, PROMOTION, TRIAL, Candidate, Evaluation, Origin
from nas.runs.results import Results
from nas.samplers.history import Outcome
from nas.sources.space import supernet
from nas.sources.space.evaluators import choose_evaluator
from search_spaces.backends.module import NetworkModule
from search_spaces.errors import Unbuildable
from search_spaces.graph.costs import Costs
from search_spaces.spaces.catalogue import SPACES
from search_spaces.spaces.random_choices import draw

CPU = torch.device("cpu")


def cell(*edges):
    space = nas.open_space("nb201", input="3x32x32", classes=10)
    return space.network({f"x{at}": edge for at, edge in enumerate(edges)})


def test_effective_rank_counts_independent_channels():
    sources = torch.randn(8, 5, 12, 12, generator=torch.Generator().manual_seed(0))
    copies = torch.cat([sources, -3 * sources, sources + 7], 1)
    assert effective_rank(copies, whiten=True) == pytest.approx(5, rel=0.02)
    values = np.linalg.eigvalsh(np.cov(copies.movedim(1, 0).flatten(1)))
    expected = values.sum() ** 2 / np.square(values).sum()
    assert effective_rank(copies, whiten=False) == pytest.approx(expected, rel=1e-3)


def test_scores_order_cells_as_the_published_table_does():
    before = torch.get_rng_state()
    # 94.4%, convolutions without a shortcut, only shortcuts, and a cell that passes nothing on.
    cells = [(3, 3, 3, 1, 3, 2), (3, 0, 3, 0, 0, 3), (1, 1, 1, 1, 1, 1), (3, 3, 3, 0, 0, 0)]
    scores = [training_free_scores(cell(*edges)) for edges in cells]
    assert all(a.combined > b.combined for a, b in pairwise(scores))
    assert scores[1].trainability < 0 == scores[0].trainability
    assert torch.equal(before, torch.get_rng_state())


def test_layers_that_the_image_does_not_reach_add_nothing():
    dead_end, unfed = cell(3, 0, 0, 3, 0, 0), cell(0, 0, 0, 3, 3, 0)
    plain = training_free_scores(cell(0, 0, 0, 3, 0, 0))
    for network in (dead_end, unfed):
        assert training_free_scores(network) == pytest.approx(plain, abs=0.1)


def candidate(number, *accuracies, score=0, macs=1, last=PROMOTION):
    phases = [TRIAL, *[last] * (len(accuracies) - 1)]
    done = [
        Evaluation(at, number, phase, 3**at, 1, 0, "", COMPLETE, 1, val_score=accuracy)
        for at, (phase, accuracy) in enumerate(zip(phases, accuracies, strict=True))
    ]
    return Candidate(number, "", "", Origin(), {}, Costs(macs, 1, 1, 1), [score], None, done)


def entry(number, tier, *accuracies, score=0):
    outcome = Outcome({}, None, tier, [], 0, 0, 0)
    return Entry(
        candidate(number, *accuracies, score=score),
        outcome,
        len(accuracies),
        rank_score(accuracies, score),
    )


def test_each_tier_promotes_its_own_best_third():
    large = [entry(at, 0, 0.8 + at / 100) for at in range(9)]
    small = [entry(10 + at, 1, 0.5 + at / 100) for at in range(3)]
    assert [one.id for one in promoted(large + small, 0, 1)] == [8, 7, 6]
    assert [one.id for one in promoted(large + small, 1, 1)] == [12, 11]
    large[8] = entry(8, 0, 0.88, 0.6)
    assert [one.id for one in promoted(large, 0, 1)] == [7, 6]  # as after a resume
    assert promoted(large, 0, 2) == []


def test_slow_learners_are_not_ranked_by_their_early_accuracy_alone():
    quick, promising = entry(1, 0, 0.61), entry(2, 0, 0.60, score=1)
    assert leading([quick, promising], 0)[0] is promising
    level, rising = entry(1, 0, 0.69, 0.71), entry(2, 0, 0.55, 0.70)
    assert leading([level, rising], 0)[0] is rising


def test_agreement_is_kendalls_count_without_the_ties():
    rng = np.random.default_rng(0)
    accuracies = rng.permutation(12) / 20 + 0.2
    scores = accuracies + rng.normal(0, 0.15, 12)
    trained = [candidate(at, accuracies[at], score=scores[at], macs=at) for at in range(12)]
    (found,) = agreements(trained, lambda worse, better: False)
    assert (found.agreed - found.disagreed) / 66 == pytest.approx(kendalltau(scores, accuracies)[0])
    assert found.macs_agreed / 33 - 1 == pytest.approx(kendalltau(range(12), accuracies)[0])
    close = [candidate(1, 0.5, 0.901, last=FINAL), candidate(2, 0.6, 0.9, last=FINAL, score=1)]
    found = [one[:4] for one in agreements(close, lambda a, b: b.val_score - a.val_score < 0.02)]
    assert found == [("score", 1, 0, 0), ("trial", 0, 0, 1)]


@pytest.mark.parametrize(
    ("facts", "name"),
    [
        ((4, None, 150, 0), "proxy"),
        ((40, None, 150, 0), "train"),
        ((4, 10, 150, 0), "train"),
        ((4, None, 150, 3600), "supernet"),
    ],
)
def test_auto(facts, name):
    assert choose_evaluator(*facts).name == name


def test_proxy_trains_finalists_only_and_replaces_one_that_fails(photos, tmp_path, monkeypatch):
    calls = []

    def first_fails(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            raise TrainingError("diverged")
        return train(*arguments)

    monkeypatch.setattr(executor, "train", first_fails)
    options = {"evaluator": "proxy", "trials": 12, "time": 16, "out": tmp_path, "quiet": True}
    run = nas.search(budget="1M-MACs", data=photos, **options)
    assert run.candidates.score.notna().sum() >= 12
    assert {done.phase for one in Results(run).candidates for done in one.evaluations} == {FINAL}
    assert run.candidates.state.value_counts()[["failed", "complete"]].tolist() == [1, 3]
    assert val_accuracy(run) > 0.9


def test_train_promotes_from_checkpoints_and_reports_agreement(photos, tmp_path, monkeypatch):
    jobs = []
    monkeypatch.setattr(executor, "train", lambda job, *rest: jobs.append(job) or train(job, *rest))
    monkeypatch.setattr("nas.sources.space.planner.MAX_EPOCHS", 20)
    run = nas.search(budget="300K-MACs", data=photos, time=90, trials=9, out=tmp_path, quiet=True)
    longer = [job for job in jobs if job.images == 3 * jobs[0].images]
    assert len(longer) >= 2
    assert all(job.start.images > 0 and job.start.state for job in longer)
    assert run.summary()["evaluator"]["name"] == "train"
    assert "score" in {row["estimate"] for row in run.summary()["agreement"]}


@pytest.mark.parametrize("name", SPACES)
def test_subnets_of_every_space_train_in_a_sandwich_and_inherit(name, dataset):
    space, rng = SPACES[name](dataset.task).near({"width": [0.125, 0.25], "depth": 0.25}), Random(0)
    networks = []
    while len(networks) < 2:
        try:
            if not networks:
                largest = draw(space, rng) | {"resolution": space.decisions["resolution"][0]}
                networks, family = [space.build(largest).network], supernet.family(space, largest)
            networks.append(family.build(draw(family, rng)).network)
        except Unbuildable:
            continue
    parent, subnet = networks
    weights = train(Job(parent, 32, subnets=[subnet]), dataset, CPU).weights
    module, fresh = NetworkModule(subnet), NetworkModule(subnet)
    inherit(module, weights)
    name, inherited = next((k, v) for k, v in module.state_dict().items() if v.ndim == 4)
    trained = train(Job(subnet, 32, inherited=weights), dataset, CPU).weights[name]
    # One short step leaves the weights far nearer to the supernet's than a fresh start is.
    assert (trained - inherited).norm() < 0.2 * (fresh.state_dict()[name] - inherited).norm()


def test_a_subnet_takes_the_first_channels_and_the_central_taps():
    space = nas.open_space("mobile", input="3x32x32", classes=3)
    large, small = (
        space.network({"width": width, "depth": 1.0, "*.kernel": kernel, "stage2.depth": depth})
        for width, kernel, depth in ((0.5, 5, 2), (0.25, 3, 1))
    )
    assert is_subnet(small, large) and not is_subnet(large, small)
    whole, part = NetworkModule(large), NetworkModule(small)
    inherit(part, whole.state_dict())
    ours, theirs = (one.stage2.block1.depthwise.conv.weight for one in (part, whole))
    assert torch.equal(ours, theirs[: len(ours), :, 1:4, 1:4])


class SupernetTrained(Exception):
    pass


def test_a_supernet_serves_a_new_budget_without_training_again(photos, tmp_path, monkeypatch):
    options = {"data": photos, "evaluator": "supernet", "trials": 5, "quiet": True}
    first = nas.search(budget="1M-MACs", time=25, out=tmp_path / "first", **options)
    assert np.median([one.trial.val_score for one in Results(first).candidates if one.trial]) > 0.8
    monkeypatch.setattr(supernet, "train_supernet", Mock(side_effect=SupernetTrained))
    limit = Results(first).state.supernet.macs * 2 // 3
    second = nas.search(budget=f"{limit} MACs", time=10, out=tmp_path / "second", **options)
    assert Results(second).state.supernet.copied_from == "first"
    assert second.candidates.macs.max() <= limit
    assert val_accuracy(second) > 0.8
    with pytest.raises(SupernetTrained):  # The first has seen the test images of another split.
        nas.search(budget="1M-MACs", time=10, seed=1, out=tmp_path / "third", **options)
