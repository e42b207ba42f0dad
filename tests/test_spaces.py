import csv
from pathlib import Path
from random import Random

import pytest
import torch
from samples import (
    TASKS,
    assert_all_forms_agree,
    assert_costs_equal_torchs,
    lively_module,
    named_space,
    random_network,
    varied_images,
)

import nas
from evaluators.training.learner import Learner
from nas.budgets.budget import Budget
from nas.samplers.budget_fitting import budget_usage, built, fit
from nas.samplers.extremes import reachable, smallest_within
from nas.samplers.proportions import heuristic_prior
from search_spaces.graph.costs import costs, stage_costs
from search_spaces.spaces.catalogue import SPACES
from search_spaces.spaces.random_choices import draw
from search_spaces.spaces.space import TaskShape

TABLES = Path(__file__).parents[2] / "shared/data/tables"
SMALL = [TASKS[0], TaskShape((3, 45, 29), 5), TaskShape((1, 28, 70), 3)]
ODD = [*TASKS, *SMALL, TaskShape((3, 28, 224), 2), TaskShape((1, 151, 97), 40)]
NAMES = [*SPACES, "scale:resnet18", "scale:mobilenet_v3_small"]


def drawn(name, seed, count):
    """Small networks that together hold every option of every role."""
    space, rng = named_space(name, SMALL[seed % len(SMALL)]), Random(seed)
    space = space.near({"width": 0.25, "coefficient": -8, "resolution": (28, 29, 32, 45)})
    offsets = {decision: rng.randrange(60) for decision in space.decisions}
    choices = {
        key: options[(seed + offsets[key] * (seed >= count / 2)) % len(options)]
        for key, options in space.decisions.items()
    }
    return space.build(choices).network


@pytest.mark.parametrize("name", NAMES)
def test_any_choices_build_for_any_task(name):
    for seed in range(120):
        network = random_network(seed, name=name, tasks=ODD)
        assert network.classes == ODD[seed % len(ODD)].classes


@pytest.mark.parametrize(
    ("name", "seed", "count"),
    [
        (name, seed, count)
        for name in NAMES[1:]
        for count in [{"residual": 22, "hybrid": 24, "inception": 10}.get(name, 6)]
        for seed in range(count)
    ],
)
def test_random_networks_cost_what_torch_counts_train_and_agree(name, seed, count):
    network = drawn(name, seed, count)
    assert_costs_equal_torchs(network)
    images, labels = varied_images(6, network.input), torch.arange(6) % 3
    learner = Learner(network, 255 * images, torch.device("cpu"), seed)
    before = learner.weights()
    assert all(learner.step(images, labels, 0.3).isfinite() for _ in range(2))
    stem = next(key for key, value in before.items() if value.ndim == 4)
    if name != "nb201":  # a cell may be all zeros
        assert not torch.equal(before[stem], learner.weights()[stem])
        assert_all_forms_agree(lively_module(network))


@pytest.mark.parametrize("edges", [(3, 2, 4, 1, 0, 3), (0, 3, 3, 4, 2, 1)])
def test_nb201_cells_agree(edges):
    choices = {f"x{at}": choice for at, choice in enumerate(edges)}
    assert_all_forms_agree(lively_module(named_space("nb201", SMALL[1]).build(choices).network))


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize("metric", ["macs", "params", "weight_bytes", "peak_memory_bytes"])
def test_every_kind_of_budget_is_kept(name, metric):
    space, rng = named_space(name, TASKS[2]), Random(0)
    least, most = reachable(space, metric)
    budget = Budget({metric: round((least * most) ** 0.5)})
    smallest = smallest_within(space, budget).choices
    found = [fit(space, draw(space, rng), budget_usage(budget), smallest, rng) for _ in range(12)]
    assert all(budget.usage(costs(space.build(one.used).network)) <= 1 for one in found)
    assert max(one.usage for one in found) > 0.6
    # Compound scaling has one network at each cost, so half of a `scale:` space's draws are alike.
    assert len({one.network.fingerprint for one in found}) > (3 if "scale" in name else 5)


@pytest.mark.parametrize("name", SPACES)
def test_random_networks_lie_in_the_range_that_is_shown(name):
    space, rng = named_space(name, TASKS[1]), Random(0)
    least, most = reachable(space, "macs")
    for corner in ({"width": 0.125, "depth": 0.125, "resolution": 16}, {"width": 2.828}):
        for _ in range(60):
            assert least <= costs(space.build(draw(space.near(corner), rng)).network).macs <= most


def test_regnet_always_has_four_widening_stages():
    for seed in range(50):
        widths = [
            one.output[0] for one in stage_costs(random_network(seed, name="regnet")) if one.blocks
        ]
        assert len(widths) == 4 and widths == sorted(widths)


def table_costs(name, choices):
    space = nas.open_space(name, input="3x32x32", classes=10)
    return costs(space.build({f"x{at}": int(one) for at, one in enumerate(choices)}).network)


@pytest.mark.parametrize(
    ("name", "choices", "macs", "params"),
    [
        ("macro", "00000000", 7_713_280, 387_882),
        ("macro", "00000001", 14_115_328, 791_594),
        ("nb201", "421211", 15_647_360, 129_306),
        ("nb201", "334131", 113_951_360, 802_426),
    ],
)
def test_a_few_published_rows(name, choices, macs, params):
    assert table_costs(name, choices)[:2] == (macs, params)


@pytest.mark.skipif(not TABLES.exists(), reason="the benchmarks' tables are not here")
@pytest.mark.parametrize(
    ("name", "file", "count"),
    [("macro", "nas-bench-macro.csv", 6561), ("nb201", "nas-bench-201.csv", 15625)],
)
@pytest.mark.slow
def test_every_row_of_the_benchmarks(name, file, count):
    space = nas.open_space(name, input="3x32x32", classes=10)
    rows = list(csv.DictReader((TABLES / file).read_text().splitlines()))
    assert len(rows) == count == space.size
    for row in rows:
        network = space.build({key: int(row[key]) for key in row if key[0] == "x"}).network
        assert costs(network)[:2] == (int(row["macs"]), int(row["params"]))


def test_cells_that_ignore_the_image_are_not_worth_a_trial():
    space, usage = named_space("nb201", TASKS[0]), lambda network, cost: 0
    blind, skip = built(space, {"x0": 3, "x2": 3}, usage), built(space, {"x3": 1}, usage)
    assert (
        blind.costs.macs > skip.costs.macs
        and heuristic_prior(blind.network) < heuristic_prior(skip.network) - 20
    )
