# ruff: noqa: F811
import json
import re
import tomllib
from math import log
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest
from browser import browser, click_point, page  # noqa: F401
from playwright.sync_api import expect

import nas
from nas import blocks
from nas.cli.main import main
from nas.exploration.distributions import curves, matching_weights
from nas.exploration.factors import factors_of
from nas.exploration.importance import importances
from nas.exploration.scaling import exponents
from nas.exploration.slowness import slowness
from nas.runs.results import Results
from search_spaces.graph.anatomy import Block

TASK = {"input": "3x16x16", "classes": 4, "quiet": True}
STUDIES = Path(__file__).parents[1] / "studies"


@nas.space
def planted(x, choose, classes):
    x = blocks.conv_norm(x, "stem", choose("channels", range(8, 33, 2)), 3, activation="relu")
    x = blocks.conv_norm(x, "key", x.channels, choose("key", [1, 3]), activation="relu")
    for number in range(choose("ballast", [0, 1, 2, 3])):
        x = blocks.conv_norm(x, f"ballast{number}", x.channels, 3, activation="relu")
    x = blocks.conv_norm(x, "last", 8, activation=choose("idle", ["relu", "silu"]))
    return blocks.pooled_classifier(x, classes)


@pytest.mark.parametrize("gain_from_cost", [0, 0.02])
def test_the_planted_decision_is_found_and_the_costly_one_is_not(tmp_path, gain_from_cost):
    def accuracy(network, choices):
        size = gain_from_cost * log(nas.inspect(network)["macs"] / 1e5)
        return (
            0.7 + 0.08 * (choices["key"] == 3) + size + Random(network.fingerprint).gauss(0, 0.01)
        )

    exploration = nas.explore(
        space=planted, budget="20M-MACs", evaluator=accuracy, trials=100, out=tmp_path, **TASK
    )
    decisions = exploration.decisions.set_index("decision")
    assert list(decisions.index[decisions.matters]) == ["key"]
    assert decisions.best["key"] == [3]
    assert decisions.low["key"] > 0.6 > 0.05 > decisions.high["ballast"]
    effects = exploration.options[exploration.options.decision == "key"].effect
    assert effects.max() - effects.min() == pytest.approx(0.08, abs=0.015)
    assert tomllib.loads(exploration.study())["decisions"] == {"key": [3]}


def test_an_impossible_budget_is_refused_before_the_images_are_read(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("evaluators.data.dataset.open_store", None)
    with pytest.raises(nas.InputError, match="reachable range"):
        nas.explore(space="mobile", budget="1K-MACs", data=photos, out=tmp_path)


@pytest.mark.slow
def test_a_scaled_networks_narrowed_study_is_one_that_search_accepts(tmp_path):
    def accuracy(network, choices):
        return min(0.9, 0.3 + 0.1 * choices.get("depth", 1.5))

    options = {"budget": "30M-MACs", "evaluator": accuracy, "trials": 40, "out": tmp_path}
    exploration = nas.explore(space="scale:resnet20", **options, **TASK)
    assert "depth" in set(exploration.decisions.decision[exploration.decisions.matters])
    assert "Search the narrowed space" in (tmp_path / "report.html").read_text("utf-8")
    decisions = tomllib.loads(exploration.study())["decisions"]
    assert (
        nas.open_space("scale:resnet20", input="3x16x16", classes=4, decisions=decisions).size > 1
    )


def test_decisions_without_any_effect_seldom_matter():
    decisions, alarms = dict.fromkeys("abcdef", (0, 1, 2)), 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        drawn = rng.integers(3, size=(60, 6))
        costs, choices = (
            1.0 + drawn.sum(1),
            [dict(zip(decisions, row, strict=True)) for row in drawn],
        )
        rows = importances(factors_of(decisions), choices, costs, rng.normal(-np.log(costs), 0.1))
        alarms += next(rows)["matters"]
    assert alarms <= 3


def test_the_exponents_are_those_of_a_planted_optimum():
    depth, resolution, cost = np.random.default_rng(0).uniform(-1, 1, (3, 400))
    width = (cost - depth - 2 * resolution) / 2
    losses = (depth - 0.3 * cost) ** 2 + (resolution - 0.1 * cost) ** 2 - cost
    shapes = np.exp(np.column_stack([depth, width, resolution]))
    fitted = [row["exponent"] for row in exponents(shapes, np.exp(cost), losses)]
    assert fitted == pytest.approx([0.3, 0.25, 0.1], abs=0.06)


def test_a_space_gains_nothing_from_having_been_sampled_at_higher_costs():
    rng = np.random.default_rng(0)
    costs = np.exp([*rng.triangular(0, 0, 2, 2000), *rng.triangular(0, 2, 2, 2000)])
    samples = pd.DataFrame(
        {"space": ["a"] * 2000 + ["b"] * 2000, "cost": costs, "result": 1 / costs}
    )
    gaps = []
    for weight in (1.0, matching_weights(samples)):
        rows = curves(samples.assign(weight=weight), 1)
        assert (rows.low <= rows.share + 1e-9).all() and (rows.share <= rows.high + 1e-9).all()
        gaps.append(rows.groupby("result").share.agg(np.ptp).mean())
    assert gaps[1] < 0.04 < 0.25 < gaps[0]


def test_a_block_that_takes_three_times_as_long_for_each_mac_is_said_to():
    quick, slow = Block("a", "quick", (), macs=300), Block("b", "slow", (), macs=100)
    quick.latency_share = slow.latency_share = 0.5
    ratios = {row["block"]: row["slowness"] for row in slowness([([quick, slow], 2.0)] * 4)}
    assert ratios == pytest.approx({"slow": 2, "quick": 2 / 3})


def test_trained_families_are_matched_resume_and_narrow_to_a_search(
    photos, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("nas.sources.samples._MAX_EPOCHS", 4)
    out = tmp_path / "run"
    command = ["explore", "--space", "plain", "--space", "mobile", "--budget", "600K-MACs"]
    command += ["--data", str(photos), "--decision", "*.se=false", "--out", str(out), "--json"]
    assert main([*command, "--trials", "2"]) == 0
    first = json.loads(capsys.readouterr().out)
    assert main([*command, "--trials", "3"]) == 0
    assert (
        json.loads(capsys.readouterr().out)["candidates"][3]["epochs"]
        == first["candidates"][3]["epochs"]
    )
    run = nas.open_run(out)
    costs = run.exploration.samples.groupby("space").cost.agg(list)
    assert costs["plain"] == pytest.approx(costs["mobile"], rel=0.25)
    assert [len(c.finished) for c in Results(run).candidates] == [1] * 6
    assert len({c.result.images for c in Results(run).candidates}) == 1
    assert len(run.exploration.blocks) > 0
    study = run.exploration.write_study(tmp_path / "next.toml", "mobile")
    monkeypatch.chdir(tmp_path)
    assert nas.plan(study, quiet=True)["decisions"]["stage1.block1.se"] == [False]


@pytest.fixture(scope="module")
def by_supernet(photos, tmp_path_factory):
    options = {"budget": "1M-MACs", "data": photos, "trials": 3, "time": 9, "quiet": True}
    out = tmp_path_factory.mktemp("supernet")
    return nas.explore(space="mobile", evaluator="supernet", out=out, **options)


def test_a_supernet_judges_its_subnets(by_supernet):
    assert by_supernet.samples.result.median() < 0.3
    assert by_supernet.run.candidates.epochs.max() < 0.5


def test_explorations_by_supernet_and_by_latency_share_a_page(
    page, by_supernet, tmp_path, monkeypatch
):
    monkeypatch.setattr("nas.sources.samples._TIMED", 1)
    options = {"budget": "1M-MACs", "trials": 2, "out": tmp_path / "timed", **TASK}
    timed = nas.explore(space="plain", evaluator="latency", **options)
    page.goto(nas.write_dashboard([timed.run, by_supernet.run], tmp_path / "page.html").as_uri())
    name = by_supernet.run.path.name
    headings = ["timed: What", "timed: Inside plain", f"{name}: What", f"{name}: Inside mobile"]
    expect(page.locator("#explorations h2")).to_contain_text(headings)
    expect(page.locator("#explorations")).to_contain_text("with a supernet's weights")
    sample = timed.samples.iloc[1]
    click_point(page, page.get_by_label("Every sample").first, float(sample.cost), sample.result)
    heading = page.locator("#details h3")
    expect(heading).to_contain_text(f"timed #{sample.id} From the plain space")
    expect(heading).to_be_in_viewport()
    expect(page.locator("#details dd").first).to_contain_text(f"{sample.result:.4g}")


def test_an_exploration_by_a_function_is_drawn_and_says_that_time_ran_out(
    page, tmp_path, monkeypatch
):
    def accuracy(network, choices):
        judged.append(network)
        if len(judged) == 50:
            monkeypatch.setattr("nas.sources.samples._JUDGING_SHARE", 0)
        return 0.5 + 0.3 * (choices["downsampling"] == "late")

    judged = []
    monkeypatch.setattr("nas.sources.samples._TIMED", 3)
    monkeypatch.setattr("nas.exploration.statistics.RESAMPLES", 20)
    options = {"budget": "5M-MACs", "trials": 30, "out": tmp_path, **TASK, "input": "3x32x32"}
    nas.explore(space=["plain", "mobile"], evaluator=accuracy, **options)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#status")).to_contain_text("ran out with 50 of 60 networks judged")
    page.get_by_role("button", name="mobile", exact=True).click()
    expect(page.locator("#explorations pre")).to_contain_text('"downsampling" = ["late"]')
    late = page.locator("#explorations tr", has_text="downsampling: late")
    expect(late).to_have_text(re.compile(r"late-\d+\.\d.*✓"))
    expect(page.locator("#explorations .js-plotly-plot")).to_have_count(5)


@pytest.mark.parametrize("name", ["families", "compound_scaling", "shufflenet_guidelines"])
def test_the_example_studies_run(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("nas.sources.samples._TIMED", 1)
    quickly = ["--trials", "2", "--evaluator", "latency" if "guide" in name else "proxy"]
    assert main(["explore", str(STUDIES / f"{name}.toml"), *quickly, "--out", str(tmp_path)]) == 0
    assert "at matched cost" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"space": ["plain", "plain"]}, "one name"),
        ({"sampler": "tpe"}, "has no option 'sampler'"),
        ({"evaluator": "train"}, "needs images"),
        ({"evaluator": lambda network, choices: 91.5}, "from 0 to 1"),
        ({"decisions": {"kernal": 3}}, "no decision 'kernal'"),
    ],
)
def test_bad_explorations_are_refused(options, reason, tmp_path):
    with pytest.raises(nas.InputError, match=reason):
        nas.explore(
            **{"space": "plain", "trials": 2} | options, budget="1M-MACs", out=tmp_path, **TASK
        )
