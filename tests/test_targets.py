"""Searches under measured budgets, on simulated devices and through kits."""

import csv
import json
import shutil
import subprocess
import sys

import onnx
import pytest
import torch
from samples import simulated_ms, val_accuracy

import nas
from evaluators.data.dataset import load_dataset
from evaluators.hardware.measurement import Measurement
from evaluators.hardware.timings import read_timings
from evaluators.runtimes import RUNTIMES
from nas.cli.main import main
from nas.runs.results import Results
from nas.targets import kit
from search_spaces.graph.serialization import from_json


def search(photos, out, **options):
    return nas.search(**{"data": photos, "time": "14s", "trials": 3, "out": out} | options)


def test_a_latency_budget_profiles_once_and_holds_when_predictions_are_low(
    machine, photos, tmp_path, capsys
):
    machine.slowness = 1.3
    run = search(photos, tmp_path / "run", budget="4000fps", minimize="latency,params")
    assert "Profiling" not in capsys.readouterr().err
    frame = run.candidates
    assert (frame.latency_ms <= 0.95 * 0.25).all() and frame.predicted_latency_ms.notna().all()
    assert Results(run).row(Results(run).pick("at-budget"))["latency_ms"] > 0.8 * 0.25
    assert Results(run).pick("0.25ms").id == run.best

    # Measured again on a slower machine, picks that are now over the budget give way.
    machine.slowness *= 0.25 / frame.latency_ms.max() * 1.001
    again = nas.verify(run)
    over = set(again.candidates.query("over_budget").id)
    assert over and not over & {again.best, again.at_budget, *again.front.id}
    machine.slowness = 100
    with pytest.raises(nas.InputError, match="within its budget"):
        Results(nas.verify(run)).pick()


def test_a_design_fills_its_budget_when_predictions_are_high(machine, tmp_path):
    machine.slowness = 0.7
    run = nas.search(budget="1ms", input="3x64x64", classes=10, trials=2, time="15s", out=tmp_path)
    assert 0.84 < Results(run).pick().measurement.latency_ms <= 0.95


def test_unreachable_latency_and_unreadable_energy_are_refused(machine, photos, tmp_path):
    for budget, reason in (("1us", r"reachable range is [\d.]+ ms"), ("2mJ", "energy_mj column")):
        with pytest.raises(nas.InputError, match=reason):
            search(photos, tmp_path / "run", budget=budget)
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def small_kit(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kit, "_SMALL", (60, 3e6, 1e5))
        patch.setattr(kit, "_LARGE", (4, 2e7, 3e5))
        return nas.write_kit(tmp_path_factory.mktemp("kit"), quiet=True)


def time_on_a_board(folder, slowness=10):
    """As another runtime's script would: in microseconds, with repeats and a power meter."""
    with (folder / "board.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["Model", "Latency (us)", "energy_mj"])
        for path in folder.glob("networks/*.json"):
            ms = slowness * simulated_ms(from_json(path.read_bytes()))
            table.writerows(
                [f"{path.stem}.tflite", 1000 * ms * jitter, 2 * ms] for jitter in (0.99, 1, 1.01)
            )
    return folder / "board.csv"


def test_the_runner_needs_only_onnxruntime_and_numpy(small_kit, tmp_path, capsys):
    folder = shutil.copytree(small_kit, tmp_path / "kit")
    next(folder.glob("networks/*.onnx")).write_bytes(b"broken")
    blocked = "nas=None, search_spaces=None, evaluators=None, torch=None, onnx=None"
    code = f"import runpy, sys; sys.modules.update({blocked})\n"
    code += "runpy.run_path('run.py', run_name='__main__')"
    subprocess.run([sys.executable, "-c", code, "--device", "my board"], cwd=folder, check=True)
    assert (
        main(
            [
                "profile",
                "--timings",
                str(folder / "timings.csv"),
                "--out",
                str(tmp_path / "p.json"),
                "--json",
            ]
        )
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert found["hardware"].startswith("my board") and found["latency_errors"]["networks"] == 63
    with pytest.raises(nas.InputError, match="is not a profile"):
        nas.profile(timings=folder / "timings.csv", out=folder / "run.py")


def test_another_device_is_predicted_until_its_timings_come_back(
    small_kit, photos, tmp_path, capsys
):
    profile = nas.profile(timings=time_on_a_board(small_kit), out=tmp_path / "board.json")
    assert profile.noise == pytest.approx(0.01)
    options = {"budget": ["2ms", "5mJ"], "minimize": "energy", "target": tmp_path / "board.json"}
    run = search(photos, tmp_path / "run", **options)
    frame = run.candidates
    assert frame.latency_ms.isna().all() and frame.energy_mj.isna().all()
    assert (frame.predicted_latency_ms < 2).all() and (frame.predicted_energy_mj < 5).all()
    assert main(["show", str(run.path)]) == 0
    assert "mJ (predicted)" in capsys.readouterr().out
    assert "**predicted**" in (run.export(tmp_path / "e") / "README.md").read_text("utf-8")
    with pytest.raises(nas.InputError, match="for another device"):
        nas.verify(run)
    with pytest.raises(nas.InputError, match="not in the run"):
        nas.verify(run, small_kit / "board.csv")

    assert main(["profile", str(run.path), "--kit", str(tmp_path / "finalists")]) == 0
    assert (
        main(["profile", str(run.path), "--timings", str(time_on_a_board(tmp_path / "finalists"))])
        == 0
    )
    verified = nas.open_run(run.path)
    for one in Results(verified).front:
        assert Results(verified).row(one)["latency_ms"] == pytest.approx(
            10 * simulated_ms(one.network)
        )
    assert "mJ (predicted)" not in capsys.readouterr().out

    copy = shutil.copytree(run.path, tmp_path / "copy")
    nas.verify(copy, time_on_a_board(tmp_path / "finalists", 11), out=tmp_path / "corrected.json")
    corrected, network = nas.profile(tmp_path / "corrected.json"), verified.network()
    assert profile.latency(network) < corrected.latency(network) < 11.1 * simulated_ms(network)

    longer = nas.train(verified, epochs=1, out=tmp_path / "longer", quiet=True)
    assert Results(longer).budget == Results(run).budget
    assert Results(longer).pick().measurement == Results(verified).pick().measurement
    other = next(one for one in Results(verified).candidates if one.id != verified.best)
    best = verified.network()
    rows = f"file,latency_ms\nnet-{best.fingerprint},\nnet-{other.fingerprint}_f32.bin,9"
    (tmp_path / "bad.csv").write_text(rows)
    failed = nas.verify(verified, tmp_path / "bad.csv")
    assert not {failed.best, failed.at_budget} & {verified.best, other.id}
    assert "over its run's budget" in (
        failed.export(tmp_path / "o", other.id) / "README.md"
    ).read_text("utf-8")


CLEAN = "file,latency_ms,energy_mj\nnet-a.onnx,1.5,2\nnet-b.onnx,12,30.25\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Timings of Tuesday;;\n\nFile;Latency (ms);Energy [mJ]\n"
        "net-a.onnx;1,5;2\n;;\nNET-B.ONNX;12;30,25\n",
        "model,time_s,noise,file,latency_ms,energy_mj\npi,9,2%,net-a,1.5,2\npi,9,,net-b,12,30.25",
        "sep=;\nfile;latency_ms;energy_mj;\nnet-a;1.5;2;\nnet-b;12;30.25;\nnet-c;;;\n",
        "note\tenergy_j\tmodel\tmedian µs\nx\t0.002\tC:\\kit\\net-a.onnx\t1500\n"
        "\t0.03025\tkit/net-b.rknn\t1.2e4\n",
        'file, latency_ms, energy_mj\n"net-a.onnx", "1,5", 2\n'
        "file, latency_ms, energy_mj\nnet-b.onnx , 12 , 30.25",
    ],
)
def test_timings_as_people_save_them(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())
    found = read_timings(tmp_path / "t.csv").by_name
    assert found == {
        "net-a": Measurement(1.5, energy_mj=2),
        "net-b": Measurement(12, energy_mj=30.25),
    }


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (CLEAN.replace("latency_ms", "latency").encode(), "latency_ms"),
        (CLEAN.replace("energy_mj", "energy").encode(), "needs its unit"),
        (CLEAN.replace("1.5", "1,5").encode(), "line 2: more cells"),
        (CLEAN.replace("12", '"1,200"').encode(), "decimals or thousands"),
        (CLEAN.replace("12", "failed").encode(), "line 3.*not a number"),
        (CLEAN.replace("12", "0").encode(), "more than zero"),
        (CLEAN.replace("12", "nan").encode(), "more than zero"),
        (b"file;latency_us\nnet-a;1.234", "decimals or thousands"),
        (b"file,latency_ms,device\na,1,pi\na,9,jetson", "several devices"),
        (b"\x81\x8d\x90", "as a CSV file"),
    ],
)
def test_unclear_timings_are_refused_with_the_cause(content, reason, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(nas.InputError, match=reason):
        read_timings(tmp_path / "t.csv")


def onnx_accuracy(model, pixels, labels):
    return int((RUNTIMES["onnxruntime"].outputs(model, pixels).argmax(1) == labels).sum()) / len(
        labels
    )


def assert_int8_export_has_its_accuracy(folder, run, photos):
    facts, model = (
        json.loads((folder / "model.json").read_bytes()),
        (folder / "model.onnx").read_bytes(),
    )
    kinds = {
        one.data_type
        for one in onnx.load_from_string(model).graph.initializer
        if len(one.dims) == 4
    }
    assert kinds == {onnx.TensorProto.INT8} and facts["precision"] == "int8"
    test = load_dataset(photos, earlier=Results(run).folder.read_split()).test
    assert facts["test_accuracy"] == onnx_accuracy(model, *test.exact(tuple(facts["input"]))) > 0.8
    assert (folder / "model.fp32.onnx").exists()


def test_an_int8_target_is_judged_by_its_quantised_files(photos, dataset, tmp_path):
    run = search(photos, tmp_path / "run", budget="20KB", target="int8", trials=2)
    file, pixels = Results(run).quantized(Results(run).pick()), dataset.val.at(run.network().input)
    assert val_accuracy(run) == onnx_accuracy(file, pixels, dataset.val.labels)
    design = Results(run).pick("at-budget")
    assert design.costs.weight_bytes <= 20e3 and 4 * design.costs.params > 30e3
    assert_int8_export_has_its_accuracy(run.export(tmp_path / "e"), run, photos)
    assert "int8" in run.evaluate(photos)["notes"][-1]
    assert Results(nas.train(run, epochs=1, out=tmp_path / "longer")).target == Results(run).target


def test_a_float_run_can_be_exported_in_int8(run, photos, tmp_path):
    assert main(["export", str(run.path), "--precision", "int8", "--out", str(tmp_path / "e")]) == 0
    assert_int8_export_has_its_accuracy(tmp_path / "e", run, photos)
    assert json.loads((tmp_path / "e/model.json").read_bytes())["latency_ms"] is None
    with pytest.raises(nas.InputError, match="these differ"):
        run.export(
            tmp_path / "f",
            precision="int8",
            data=[(torch.rand(3, 8, 8), at % 3) for at in range(30)],
        )
