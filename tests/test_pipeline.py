"""The one pipeline: its three interfaces, several sources in one run, and its entry points."""

import inspect
import json

import numpy as np
import pytest
from samples import macs, residual_network, text_of, val_accuracy
from test_runtimes import Toy
from test_tasks import OneHot

import nas
from evaluators.data.dataset import load_dataset
from evaluators.runtimes import RUNTIMES
from evaluators.tasks import TASKS
from evaluators.training import TrainingError
from nas.cli.main import main
from nas.execution import executor
from nas.options.declaration import OPTIONS
from nas.runs.results import Results
from nas.runs.state import Schedule
from nas.sources.base import CandidateSource, NewCandidate, SourceRequest


class Widths(CandidateSource):
    """Proposes one network at three widths."""

    name = "widths"

    def plan(self, executor, window):
        return Schedule(window.end, final_images=840, trial_images=168, max_trials=3)

    def propose(self, executor, entries):
        width = 4 + 4 * len(entries)
        network = residual_network(width, self.inputs.shape.input)
        return NewCandidate(network, self.inputs.deployment.costs(network), {"width": width})


def test_a_source_a_task_and_a_runtime_from_outside_the_package(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("nas.study.opening.SOURCES", [lambda setup: SourceRequest(Widths)])
    monkeypatch.setitem(TASKS, "one-hot", OneHot())
    monkeypatch.setitem(RUNTIMES, "toy", Toy())
    options = {"task": "one-hot", "target": "toy", "out": tmp_path / "run", "quiet": True}
    run = nas.search(space="mobile", budget="1G-MACs", data=photos, **options)
    summary, frame = run.summary(), run.candidates
    assert [row["choices"]["width"] for row in summary["candidates"]] == [4, 8, 12]
    assert summary["metric"] == "mse" and summary["hardware"].endswith("toy 1.0")
    best = frame.set_index("id").loc[run.best]
    assert best.val_mse == frame.val_mse.min() and best.latency_ms > 0
    assert best.test_mse < OneHot().chance("mse", load_dataset(photos).test.labels) / 2
    assert "test squared error" in text_of(run)
    card = json.loads((run.export(tmp_path / "model") / "model.json").read_bytes())
    assert card["test_mse"] == best.test_mse


def test_a_space_and_a_trained_model_share_one_front(trained, tmp_path):
    options = {"space": "mobile", "from_": trained, "budget": macs(trained, 0.5), "trials": 3}
    run = nas.search(time="16s", out=tmp_path, quiet=True, **options)
    rows = [row for row in run.summary()["candidates"] if row["val_accuracy"]]
    assert {row["source"] for row in rows} == {"space", "pretrained"}
    for row in rows:
        ours = (row["macs"], -row["val_accuracy"])
        rivals = [(other["macs"], -other["val_accuracy"]) for other in rows]
        is_beaten = any(r != ours and r[0] <= ours[0] and r[1] <= ours[1] for r in rivals)
        assert row["on_front"] != is_beaten
    assert val_accuracy(run) > 0.85


def test_two_models_of_one_architecture_are_two_candidates(trained, stripes, tmp_path):
    options = {"data": stripes, "seed": 3, "quiet": True}
    other = nas.train(trained.network(), epochs=2, out=tmp_path / "other", **options)
    options |= {"budget": macs(trained, 1.01), "method": "resolution", "trials": 2}
    run = nas.search(from_=[other, trained], time="30s", out=tmp_path / "run", **options)
    whole = [c for c in Results(run).candidates if c.network == trained.network()]
    starts = {candidate.origin.model: candidate.finished[0].val_score for candidate in whole}
    assert starts == {"other": val_accuracy(other), "trained": val_accuracy(trained)}


def test_a_cut_whose_final_training_fails_gives_way_to_the_next(trained, tmp_path, monkeypatch):
    jobs, train = [], executor.train

    def first_final_fails(job, *arguments):
        jobs.append(job)
        finals = [other for other in jobs if other.images > jobs[0].images]
        if finals and finals[0] is job:
            raise TrainingError("diverged")
        return train(job, *arguments)

    monkeypatch.setattr(executor, "train", first_final_fails)
    run = nas.compress(
        trained, budget=macs(trained, 0.5), epochs=6, trials=2, out=tmp_path, quiet=True
    )
    finals = [e for c in Results(run).candidates for e in c.evaluations if e.phase == "final"]
    assert sorted(final.state for final in finals) == ["complete", "failed"]


def test_the_colour_of_the_striped_images_says_nothing_of_their_class(stripes, trained):
    data = load_dataset(stripes, seed=3)
    colours = data.train.pixels[:].float().mean((2, 3)).numpy()
    labels = data.train.labels.numpy()
    means = np.stack([colours[labels == label].mean(0) for label in range(3)])
    nearest = ((colours[:, None] - means) ** 2).sum(2).argmin(1)
    assert (nearest == labels).mean() < 0.55 < 0.9 < val_accuracy(trained)


@pytest.mark.parametrize("name", nas.__all__)
def test_every_entry_point_is_documented_and_has_a_real_signature(name):
    entry = getattr(nas, name)
    assert inspect.getdoc(entry)
    if inspect.isfunction(entry):
        kinds = {parameter.kind for parameter in inspect.signature(entry).parameters.values()}
        assert name == "local_ray" or inspect.Parameter.VAR_KEYWORD not in kinds


@pytest.mark.parametrize("function", ["search", "plan", "explore", "train", "compress"])
def test_a_keyword_is_a_declared_option_or_is_refused_with_a_hint(function):
    keywords = inspect.signature(getattr(nas, function)).parameters.keys()
    assert keywords - {"study", "source"} <= OPTIONS.keys()
    with pytest.raises(nas.InputError, match="has no option 'bugdet'; did you mean 'budget'"):
        getattr(nas, function)("x", bugdet="1M-MACs")


def test_a_run_shows_only_its_public_members(run):
    public = {name for name in dir(run) if not name.startswith("_")}
    expected = "at_budget best candidates classes evaluate exploration export front module network"
    assert public == {*expected.split(), "path", "plot", "predict", "study", "summary"}


def test_help_is_grouped_and_the_version_is_given(capsys):
    for arguments in (["search", "--help"], ["--version"]):
        with pytest.raises(SystemExit):
            main(arguments)
    printed = capsys.readouterr().out
    assert "budget and device:" in printed and "(default: 5m)" in " ".join(printed.split())
    assert printed.endswith(f"nas {nas.__version__}\n")
