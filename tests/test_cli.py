import csv
import json
import signal
import subprocess
import sys

import pytest
from samples import cli

from nas.cli.commands import COMMANDS
from nas.cli.main import main
from nas.options.resolution import resolve
from nas.options.study_file import with_study_file
from nas.progress import printable

SEARCH = ["search", "--budget", "1M-MACs"]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "required"),
        (["search"], "needs a budget"),
        (["search", "--budget", "300M"], "needs a unit"),
        (["search", "--budget", "1K-MACs"], "reachable range is"),
        ([*SEARCH, "--space", "nope"], "choose from: mobile"),
        ([*SEARCH, "--sampler", "nope"], "choose from: front"),
        ([*SEARCH, "--evaluator", "nope"], "choose from: auto"),
        ([*SEARCH, "--minimize", "joy"], "choose from: macs"),
        ([*SEARCH, "--data", "nope"], "no data at"),
        ([*SEARCH, "--time", "5"], "give it a unit"),
        ([*SEARCH, "--trials", "0"], "--trials must be"),
        ([*SEARCH, "--seed", "-1"], "--seed must be"),
        ([*SEARCH, "--device", "abacus"], "cannot use the device"),
        ([*SEARCH, "--classes", "5"], "both --input and --classes"),
        ([*SEARCH, "--minimize", "macs,params,size,latency"], "up to 3 costs"),
        ([*SEARCH, "--target", "pixel3"], "'pixel3' is none of"),
        ([*SEARCH, "--target", "nope.json"], "no profile at"),
        ([*SEARCH, "--target", "torch,int8"], "exclude torch"),
        ([*SEARCH, "--target", "threads=0"], "must be from 1"),
        (["profile", "--timings", "t.csv"], "give --out"),
        (["profile", "--timings", "t.csv", "--out", "p.json"], "is not a kit"),
        (["profile", "--kit", "kit", "--target", "torch"], "torch has no kits"),
        (["export", "resnet20", "--precision", "int8", "--out", "e"], "only a run"),
        (["search", "nope.toml"], "cannot read the study file"),
        (["show", "."], "is not a run"),
        (["export", "."], "--out"),
        (["inspect", "mobilenetv2"], "did you mean mobilenet_v2"),
        (["inspect", "inception_v3", "--input", "3x28x28"], "cannot take 3x28x28 images"),
        (["inspect", "timm:nope"], "timm has no model"),
        (["inspect", "nope.py:model"], "no Python file"),
        (["inspect", "nope.py"], "nope.py:NAME"),
        ([*SEARCH, "--space", "scale:nope"], "is no run"),
        ([*SEARCH, "--decision", "width"], "cannot read --decision"),
        ([*SEARCH, "--decision", "widht=1"], "did you mean 'width'"),
        ([*SEARCH, "--decision", "resolution=29"], "choose from 16 to 28"),
        (["train", "mobilenet_v2", "--time", "1m", "--epochs", "1"], "not both"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(arguments, reason, capsys, tmp_path):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert reason in err.splitlines()[-1]
    assert list(tmp_path.iterdir()) == []


def test_quick_commands_import_nothing_heavy(run):
    code = (
        "import sys; from nas.cli.main import main\n"
        "for line in (['inspect', 'mobilenet_v2'], ['spaces'], ['show', sys.argv[1]]):\n"
        "    assert main(line) == 0\n"
        "assert not {'torch', 'pandas', 'optuna', 'plotly', 'numpy'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code, run.path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_inspect_gives_the_published_figures(capsys):
    assert main(["inspect", "mobilenet_v2", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["macs"], found["params"]) == (300_774_272, 3_504_872)


def test_a_dry_run_names_the_demo_first_and_writes_nothing(tmp_path):
    result = cli("search", "--space", "mobile", "--budget", "0.6 GFLOPs", "--dry-run")
    assert result.returncode == 0
    assert "demo data" in result.stderr.splitlines()[0] and "--data" in result.stderr
    for phrase in ("1 MAC = 2 FLOPs", "Plan for the next 4m", "mobile-demo-300M-MACs"):
        assert phrase in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_show_in_every_form(run, capsys):
    def printed(*options):
        assert main(["show", str(run.path), *options]) == 0
        return capsys.readouterr().out

    found = json.loads(printed("--json"))
    assert (found["best"], found["at_budget"]) == (run.best, run.at_budget)
    keys = "id fingerprint state macs params latency_ms val_accuracy test_accuracy on_front"
    assert all(set(keys.split()) <= set(candidate) for candidate in found["candidates"])
    rows = list(csv.DictReader(printed("--csv").splitlines()))
    assert [int(row["macs"]) for row in rows] == [one["macs"] for one in found["candidates"]]
    text = printed()
    for phrase in ("95% interval", "Time was the limit", "nas export", "--pick at-budget"):
        assert phrase in text


def test_export_train_and_evaluate_in_turn(run, photos, capsys):
    assert main(["export", str(run.path), "--out", "model"]) == 0
    assert main(["train", "model/network.json", "--data", str(photos), "--epochs", "20"]) == 0
    assert main(["evaluate", "runs/network-photos", "--data", str(photos)]) == 0
    assert "accuracy (95% interval" in capsys.readouterr().out.split("Report:")[1]


def test_study_files(tmp_path, capsys):
    file = tmp_path / "studies/a.toml"
    file.parent.mkdir()
    text = 'budget = ["3M-MACs", "1MB"]\r\ndata = "photos"\r\n[decisions]\r\nstage1.depth = [1, 2]'
    file.write_bytes(text.encode("utf-8-sig"))
    settings = resolve("search", with_study_file(file, {}, ["budget", "data", "decisions"]))
    assert settings.budget.limits == {"macs": 3e6, "weight_bytes": 1e6}
    assert settings.data == file.parent / "photos"
    assert settings.decisions == {"stage1.depth": [1, 2]}
    file.write_text('bugdet = "3M-MACs"')
    assert main(["search", str(file)]) == 2
    assert "did you mean 'budget'" in capsys.readouterr().err


def test_control_codes_do_not_reach_the_terminal():
    assert printable("röd\x1b[2J\n") == "röd\\x1b[2J\\n"


def test_ctrl_c_is_an_interruption_even_if_a_library_makes_an_error_of_it(monkeypatch, capsys):
    def like_torch(**_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ValueError("could not determine the shape") from None

    monkeypatch.setitem(COMMANDS, "spaces", COMMANDS["spaces"]._replace(takes=(like_torch,)))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert main(["spaces"]) == 130
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert capsys.readouterr().err == "nas: interrupted; the same command resumes a run\n"
