import shutil

import numpy as np
import pytest
from samples import picture, slow_except, val_accuracy

import nas
from evaluators.data.dataset import Images
from evaluators.training import TrainingError, trainer
from nas.execution import executor
from nas.progress import Progress
from nas.runs.results import Results
from nas.study.scheduler import Scheduler


def test_a_search_gives_a_front_and_both_picks(run):
    frame, summary = run.candidates, run.summary()
    trained = frame[frame.state == "complete"]
    assert len(trained) == 4
    assert frame.fingerprint.is_unique
    assert (frame.macs <= 300e6).all()
    assert val_accuracy(run) == trained.val_accuracy.max() > 0.9
    assert list(run.front.id) == list(frame[frame.on_front].sort_values("macs").id)
    assert run.front[["test_accuracy", "latency_ms"]].notna().all(axis=None)
    assert summary["limit"] == "time"
    design = Results(run).row(Results(run).pick("at-budget"))
    assert (design["state"], design["val_accuracy"]) == ("untrained", None)
    assert design["macs"] > 270e6
    assert len(run.study.trials) == 4
    assert run.best in [trial.user_attrs["id"] for trial in run.study.best_trials]
    assert list(run.plot().data[1].x) == list(run.front.macs)


def test_picks(run):
    cheapest = Results(run).front[0]
    assert (
        Results(run).pick(f"{cheapest.costs.macs} MACs").id
        == Results(run).pick(f"#{cheapest.id}").id
    )
    for pick, reason in (("1K-MACs", "fits"), (99, "no candidate"), ("worst", "cannot pick")):
        with pytest.raises(nas.InputError, match=reason):
            Results(run).pick(pick)
    with pytest.raises(nas.InputError, match="not trained"):
        run.module("at-budget")


def test_a_moved_run_resumes_without_work_and_more_time_extends_it(run, photos, tmp_path):
    moved = shutil.copytree(run.path, tmp_path / "moved")
    options = {"budget": "0.6 GFLOPs", "data": photos, "out": moved, "quiet": True}
    assert nas.search(**options, time="20s", trials=4).candidates.equals(run.candidates)
    longer = nas.search(**options, time=Results(run).elapsed + 20, trials=5)
    assert (longer.candidates.state == "complete").sum() == 5
    assert list(longer.candidates.fingerprint[:5]) == list(run.candidates.fingerprint)
    assert Results(longer).elapsed > Results(run).elapsed


@pytest.mark.parametrize(
    "change", [{"budget": "2M-MACs"}, {"seed": 1}, {"sampler": "random"}, {"minimize": "params"}]
)
def test_changed_settings_are_refused_by_name(run, photos, change):
    before = Results(run).folder.settings_file.read_bytes()
    with pytest.raises(nas.InputError, match=f"{next(iter(change))} was"):
        nas.search(**{"budget": "300M-MACs", "data": photos, "out": run.path} | change)
    assert Results(run).folder.settings_file.read_bytes() == before


def test_changed_data_and_foreign_folders_are_refused(run, photos, tmp_path):
    changed = shutil.copytree(photos, tmp_path / "photos")
    picture(0, np.random.default_rng(9)).save(next(changed.glob("*/0.png")))
    with pytest.raises(nas.InputError, match=r"the data .* has changed"):
        nas.search(budget="300M-MACs", data=changed, out=run.path)
    with pytest.raises(nas.InputError, match="is not a run"):
        nas.search(budget="300M-MACs", data=photos, out=changed)
    assert len(list(changed.iterdir())) == 3


def test_a_failing_candidate_fails_alone_and_test_images_come_last(photos, tmp_path, monkeypatch):
    events, train, read_test = [], executor.train, Images.exact

    def first_fails(*arguments):
        events.append("train")
        if len(events) == 1:
            raise TrainingError("out of memory")
        return train(*arguments)

    monkeypatch.setattr(executor, "train", first_fails)
    monkeypatch.setattr(Images, "exact", lambda *a: events.append("z") or read_test(*a))
    budget = ["300K-MACs", "20K-params", "30KB-RAM"]
    run = nas.search(budget=budget, data=photos, time=15, trials=3, out=tmp_path, quiet=True)
    frame = run.candidates
    assert list(frame[frame.state == "failed"].failure) == ["out of memory"]
    assert (frame.state == "complete").sum() == 2
    assert (frame[["macs", "params", "peak_memory_bytes"]] <= [300e3, 20e3, 30e3]).all(axis=None)
    assert events == sorted(events) and events[-1] == "z"


@pytest.mark.parametrize(
    "sampler",
    slow_except(
        ["front", "tpe", "NSGA-II", "gp", "random", "nni-tpe", "NNI:evolution", "ray:optuna"],
        ["front", "tpe"],
    ),
)
def test_samplers_go_on_past_their_start_up(photos, tmp_path, sampler, monkeypatch):
    monkeypatch.setattr(Scheduler, "_run_promotions", lambda _: None)
    monkeypatch.setattr(Scheduler, "_run_finalists", lambda *_: None)
    run = nas.search(
        budget="400K-MACs",
        data=photos,
        time="60s",
        trials=10,
        sampler=sampler,
        minimize="macs,params",
        decisions={"*.se": False},
        out=tmp_path,
        quiet=True,
    )
    assert len(run.study.trials) == 10
    assert not any(
        v for one in Results(run).candidates for k, v in one.choices.items() if k.endswith(".se")
    )
    assert run.candidates.macs.max() <= 400e3


def test_a_space_of_one_network_ends_early_with_one_pick(photos, tmp_path):
    pins = {"resolution": 16, "width": 0.25, "depth": 0.125, "downsampling": "early"}
    pins |= {"*.width": 1.0, "*.type": "fused", "*.kernel": 3, "*.expansion": 1}
    pins |= {"*.se": False, "*.activation": "relu"}
    run = nas.search(budget="1G-MACs", data=photos, decisions=pins, out=tmp_path, quiet=True)
    assert list(run.candidates.state) == ["complete"]
    assert run.best == run.at_budget


def test_designing_without_data(tmp_path):
    options = {"input": "3x224x224", "classes": 1000, "trials": 4, "quiet": True}
    run = nas.search(budget="300M-MACs", out=tmp_path, **options)
    design, reference = Results(run).pick("at-budget"), run.summary()["reference"]
    assert run.best is None
    assert design.network.input == (3, 224, 224)
    assert 270e6 <= design.costs.macs <= 300e6
    assert (reference["name"], reference["macs"]) == ("MobileNetV2", 300_774_272)
    assert design.costs.peak_memory_bytes <= reference["peak_memory_bytes"]
    stages = [stage for stage in nas.inspect(tmp_path)["stages"] if "stage" in stage["name"]]
    assert all(0.08 < stage["macs"] / design.costs.macs < 0.42 for stage in stages)


def test_training_a_pick_keeps_the_split_and_resumes(run, tmp_path):
    trained = nas.train(run, epochs=3, seed=5, out=tmp_path, quiet=True)
    assert Results(trained).pick().fingerprint == Results(run).pick().fingerprint
    assert Results(trained).settings.data_digest == Results(run).settings.data_digest
    start, done = Results(trained).pick().finished
    assert (start.images, start.val_score) == (0, val_accuracy(run))
    assert done.images / 84 == pytest.approx(3, abs=0.5)
    again = nas.train(run, epochs=3, seed=5, out=tmp_path, quiet=True)
    assert Results(again).pick().evaluations == [start, done]
    longer = nas.train(run, epochs=6, seed=5, out=tmp_path, quiet=True)
    assert [round(done.images / 84) for done in Results(longer).pick().finished] == [0, 3, 6]


def test_an_interrupted_training_is_not_cut_off_by_a_shorter_one(run, tmp_path, monkeypatch):
    def interrupt_midway(self, activity, seconds_left=None):
        if activity.endswith(": 60%"):
            raise KeyboardInterrupt

    options = {"pick": Results(run).front[0].id, "out": tmp_path, "quiet": True}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "SNAPSHOT_SECONDS", 0)
        patch.setattr(Progress, "status", interrupt_midway)
        nas.train(run, epochs=40, **options)
    with pytest.raises(nas.InputError, match="epochs in"):
        nas.train(run, epochs=10, **options)
    with pytest.raises(nas.InputError, match="a run's total"):
        nas.train(run, time=0.1, **options)
    _, done = Results(nas.train(run, **options)).pick().evaluations
    assert round(done.images / 84) == 40


def test_evaluating_leaves_out_images_seen_before(run, photos):
    result = run.evaluate(photos)
    assert (result["images"], result["seen_before"]) == (18, 102)
    assert result["accuracy"] == pytest.approx(np.mean(list(result["recall"].values())))
    with pytest.raises(nas.InputError, match="does not know the class"):
        run.evaluate("demo")
