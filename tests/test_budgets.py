from random import Random

import pytest
from samples import TASKS, named_space

from evaluators.tasks import CLASSIFY
from nas import InputError
from nas.budgets.budget import Budget
from nas.budgets.units import format_count, parse_cost, parse_duration, parse_shape
from nas.runs.pareto import non_dominated
from nas.samplers.budget_fitting import budget_usage, fit
from nas.samplers.extremes import reachable, smallest_within
from search_spaces.graph.costs import costs
from search_spaces.spaces.random_choices import draw


@pytest.mark.parametrize(
    ("text", "metric", "amount"),
    [
        ("300M-MACs", "macs", 300_000_000),
        ("300 m macs", "macs", 300_000_000),
        ("300MMAC", "macs", 300_000_000),
        ("0.6 GFLOPs", "macs", 300_000_000),
        ("3e8 MACs", "macs", 300_000_000),
        ("1,500,000 MACs", "macs", 1_500_000),
        ("250,000 params", "params", 250_000),
        ("1_500KB", "weight_bytes", 1_500_000),
        ("1,234.5us", "latency_ms", 1.2345),
        ("1.250ms", "latency_ms", 1.25),
        ("2M-params", "params", 2_000_000),
        ("4.1MB", "weight_bytes", 4_100_000),
        ("256KB-RAM", "peak_memory_bytes", 256_000),
        ("256 KiB ram", "peak_memory_bytes", 262_144),
        ("0.5 MS", "latency_ms", 0.5),
        ("250µs", "latency_ms", 0.25),
        ("20mJ", "energy_mj", 20),
        ("1.5-J", "energy_mj", 1500),
    ],
)
def test_budget_spellings(text, metric, amount):
    assert parse_cost(text) == (metric, amount)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("300M", "needs a unit"),
        ("300", "needs a unit"),
        ("0M-MACs", "more than zero"),
        ("0ms", "more than zero"),
        ("5 furlongs", "needs a unit"),
        *[
            (text, "is ambiguous")
            for text in ("0,250ms", "1,5ms", "1,500ms", "2,500MB", "0,125 params", "1.234,5us")
        ],
        *[(text, "whole number") for text in ("250.000 params", "1.5B", "1.500.000 MACs")],
        ("-3M-MACs", "cannot read"),
        ("1,5M-MACs", "cannot read"),
        ("1e-3G-MACs", "cannot read"),
        ("10-20M-MACs", "cannot read"),
        ("lots", "cannot read"),
    ],
)
def test_bad_budgets(text, reason):
    with pytest.raises(InputError, match=reason):
        parse_cost(text)


def test_a_number_in_any_countrys_style_is_read_rightly_or_refused():
    """The exception is a lone point, which always marks decimals where there can be any."""
    rng, read = Random(0), 0
    styles = [("", "."), ("", ","), (",", "."), (".", ","), (" ", ","), ("'", "."), ("_", ".")]
    for _ in range(2000):
        thousands, decimal = rng.choice(styles)
        places = rng.randrange(4)
        value = rng.randrange(1, 10 ** rng.randrange(1, 9)) / 10**places
        marks = str.maketrans({",": thousands, ".": decimal})
        text = f"{value:,.{places}f}".translate(marks)
        if thousands == "." and text.count(".") == 1 and not places:
            continue
        for parse, unit, factor in (
            (lambda text: parse_cost(text)[1], "ms", 1),
            (lambda text: parse_cost(text)[1], "KB", 1000),
            (parse_duration, " min", 60),
        ):
            try:
                assert parse(text + unit) == pytest.approx(value * factor), text
                read += 1
            except InputError as error:
                assert "is ambiguous" in str(error) and (thousands, decimal) != ("", ".")
    assert read > 2000


def test_a_throughput_is_a_latency_for_one_batch():
    assert Budget.parse(["500 fps", "20ms"], batch=8).limits == {"latency_ms": 16}


def test_durations_shapes_and_counts():
    assert [*map(parse_duration, ["90s", "2.5m", "1h30m", "5 mins", 7])] == [90, 150, 5400, 300, 7]
    assert parse_duration(" 1 h 30 min ") == 5400
    for bad in ("5", "5ms", "0s", "soon", -1, "1 5m", "1h 3 0m"):
        with pytest.raises(InputError):
            parse_duration(bad)
    assert parse_shape("3X224x128") == (3, 224, 128)
    with pytest.raises(InputError, match="did you mean 3x224x224"):
        parse_shape("224x224x3")
    assert [*map(format_count, [0, 999, 999_999, 3_504_872])] == ["0", "999", "1M", "3.5M"]


@pytest.mark.parametrize("task", [TASKS[0], TASKS[-1]])
@pytest.mark.parametrize(
    "texts", [["300M-MACs"], ["1M-MACs"], ["40KB-RAM"], ["20M-MACs", "150K-params", "100KB-RAM"]]
)
def test_every_proposal_fits_and_they_differ(task, texts):
    space, budget, rng = named_space("mobile", task), Budget.parse(texts), Random(0)
    smallest = smallest_within(space, budget).choices
    proposals = [
        fit(space, draw(space, rng), budget_usage(budget), smallest, rng) for _ in range(40)
    ]
    for proposal in proposals:
        cost = costs(space.build(proposal.used).network)
        assert all(getattr(cost, metric) <= limit for metric, limit in budget.limits.items())
    assert len({proposal.network.fingerprint for proposal in proposals}) >= 38
    assert sorted(proposal.usage for proposal in proposals)[20] > 0.75


def test_a_budget_just_above_the_floor_is_met_and_one_below_is_refused():
    space, rng = named_space("mobile", TASKS[1]), Random(0)
    least, most = reachable(space, "macs")
    tight = Budget({"macs": int(1.2 * least)})
    smallest = smallest_within(space, tight).choices
    proposals = [
        fit(space, draw(space, rng), budget_usage(tight), smallest, rng) for _ in range(30)
    ]
    assert max(proposal.costs.macs for proposal in proposals) <= 1.2 * least
    assert len({proposal.network.fingerprint for proposal in proposals}) >= 20
    with pytest.raises(InputError, match=f"{format_count(least)} MACs to {format_count(most)}"):
        smallest_within(space, Budget({"macs": least - 1}))


@pytest.mark.parametrize("metric", ["macs", "params", "peak_memory_bytes"])
def test_no_random_network_lies_outside_the_reachable_range(metric):
    space, rng = named_space("mobile", TASKS[0]), Random(1)
    least, most = reachable(space, metric)
    for corner in ({"width": 0.125, "depth": 0.125, "resolution": 16}, {"width": 2.828}):
        for _ in range(150):
            cost = costs(space.build(draw(space, rng) | corner).network)
            assert least <= getattr(cost, metric) <= most


@pytest.mark.parametrize("dimensions", [2, 3])
def test_front_equals_brute_force(dimensions):
    rng = Random(dimensions)
    for _ in range(50):
        points = [tuple(rng.randrange(6) for _ in range(dimensions)) for _ in range(30)]
        expected = [
            index
            for index, point in enumerate(points)
            if not any(other != point and all(map(int.__le__, other, point)) for other in points)
        ]
        assert sorted(non_dominated(points)) == expected


def test_interval_matches_newcombes_example():
    assert CLASSIFY.interval("accuracy", 81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
