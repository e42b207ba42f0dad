import json
import re
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
import torch
from numpy.random import RandomState
from samples import assert_all_forms_agree, lively_module, slow_except, torch_counts

import nas
from nas import blocks, ops
from nas.cli.main import main
from nas.runs.results import Results
from search_spaces.graph.costs import costs
from search_spaces.importing.nni_spaces import hub_space
from search_spaces.spaces.random_choices import draw

GUIDE = (Path(__file__).parents[1] / "docs/own.md").read_text("utf-8")
EXAMPLE = re.search(r"```python\n(# my\.py.*?)```", GUIDE, re.S)[1]


def test_the_guides_space_searches_resumes_and_notices_a_change(photos, tmp_path, capsys):
    (tmp_path / "my.py").write_text(EXAMPLE)
    study = tmp_path / "study.toml"
    study.write_text('space = "my.py:space"\nbudget = "1M-MACs"\nout = "run"\ndecisions.depth = 1')
    command = ["search", str(study), "--data", str(photos), "--time", "8s", "--trials", "3"]
    command += ["--decision", "stage*.kernel=3", "--json"]
    assert main(command) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["best"] and all(one["macs"] <= 1e6 for one in found["candidates"])
    for one in Results(nas.open_run(tmp_path / "run")).candidates:
        assert (one.choices["depth"], one.choices["stage2.kernel"]) == (1, 3)
        assert_all_forms_agree(lively_module(one.network))
    assert main(command) == 0
    (tmp_path / "my.py").write_text(EXAMPLE.replace('"relu"', '"silu"'))
    assert main(command) == 2
    assert "space's decisions or networks have changed" in capsys.readouterr().err


def test_decisions_behind_other_choices_are_found():
    @nas.space
    def deep(x, choose, classes):
        for index in range(choose("layers", range(1, 31))):
            if choose(f"kind{index}", ["conv", "skip", "other"]) == "conv":
                x = blocks.conv_norm(x, f"layer{index}", choose(f"width{index}", [16, 8]))
        return blocks.pooled_classifier(x, classes)

    decisions = nas.open_space(deep).decisions
    assert len(decisions) == 62 and decisions["width29"] == (8, 16)


def test_choices_that_make_no_network_are_passed_over(photos, tmp_path):
    @nas.space
    def pools(x, choose, classes):
        for index in range(choose("pools", [2, 4, 6, 8])):
            x = blocks.conv_norm(
                x, f"conv{index}", choose("width", [8, 16, 24]), 3, activation="relu"
            )
            x = x.apply(f"pool{index}", blocks.pooling("max", 2, 2))
        return blocks.pooled_classifier(x, classes)

    run = nas.search(
        space=pools, budget="1M-MACs", data=photos, time="8s", trials=4, out=tmp_path / "r"
    )
    assert run.best and {one.choices["pools"] for one in Results(run).candidates} <= {2, 4}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x, choose: x.nope, r"AttributeError.*test_own_spaces\.py, line \d+"),
        (lambda x, choose: choose("a", [1]) + choose("a", [2]), "other options"),
        (lambda x, choose: choose("a", [blocks.fire]), "choose their names"),
        (lambda x, choose: choose("a", range(10**12)), "1 to 1,000 options"),
        (lambda x, choose: blocks.conv(x, "a", 8.0), "whole number, not 8.0.*line"),
        (lambda x, choose: x.apply("a", ops.Conv(8, 3)), "needs pairs"),
        (lambda x, choose: x.apply("a", ops.Conv(8, bias=2)), "wrong type"),
        (lambda x, choose: x.apply("a", torch.nn.ReLU()), "from nas.ops"),
        (lambda x, choose: choose(1, [1]), "must be text"),
        (lambda x, choose: blocks.conv(x, "a b", 8), "cannot name a layer"),
        (lambda x, choose: x * x + blocks.conv(x, "a", 8), "sum1: cannot add"),
    ],
)
def test_mistakes_in_a_space_are_named(body, message):
    space = nas.space(lambda x, choose, classes: blocks.pooled_classifier(body(x, choose), classes))
    with pytest.raises(nas.InputError, match=message):
        nas.open_space(space)


def test_a_space_must_be_one_and_end_in_logits():
    with pytest.raises(nas.InputError, match="one logit for each"):
        nas.open_space(nas.space(lambda x, choose, classes: x))
    with pytest.raises(nas.InputError, match=r"@nas\.space"):
        nas.open_space(lambda x, choose, classes: x)
    with pytest.raises(nas.InputError, match="scale:"):
        nas.open_space(torch.nn.ReLU())


@pytest.mark.parametrize(
    "name",
    slow_except(
        ["MobileNetV3Space", "ShuffleNetSpace", "NasBench201", "NasBench101"], ["NasBench201"]
    ),
)
def test_hub_spaces_build_what_nni_freezes(name):
    theirs = hub_space(name)()
    space = nas.open_space(f"nni:{name}", input="3x32x32", classes=10 if "Bench" in name else 1000)
    sample = {}
    frozen = theirs.random(memo=sample, random_state=RandomState(1))
    spelt = {
        k: "+".join(map(str, v)) or "none" if isinstance(v, list) else v for k, v in sample.items()
    }
    counted = costs(space.build(spelt).network)
    assert counted.macs == torch_counts(frozen, (3, 32, 32))[0]


@pytest.mark.slow
def test_a_search_of_mobilenet_v3_space_keeps_its_budget_and_exports_without_nni(photos, tmp_path):
    options = {"budget": "3M-MACs", "data": photos, "time": "20s", "trials": 2}
    run = nas.search(space="nni:MobileNetV3Space", out=tmp_path / "run", **options)
    assert run.best and run.candidates.macs.max() <= 3e6
    code = (
        "import sys; sys.modules.update(nni=None, nas=None, search_spaces=None)\n"
        "import torch, model; print(model.load()(torch.rand(1, *model.INPUT)).shape[1])"
    )
    out = run.export(tmp_path / "export")
    assert subprocess.check_output([sys.executable, "-c", code], cwd=out, text=True) == "3\n"


NNI_FILE = """
import nni
import nni.nas.nn.pytorch as nas_nn
from torch import nn

class Space(nas_nn.ModelSpace):
    def __init__(self):
        super().__init__()
        width = nni.choice("width", [16, 8])
        self.conv = nas_nn.MutableConv2d(1, width, 3)
        self.act = nas_nn.LayerChoice([nn.ReLU(), nn.Tanh(), SECOND], label="act")
        self.drop = nas_nn.MutableDropout(nni.uniform("rate", 0.1, 0.5))
        self.fc = nas_nn.MutableLinear(width * 26 * 26, 10)

    def forward(self, x):
        return self.fc(self.drop(self.act(self.conv(x))).flatten(1)).log_softmax(1)
"""


def test_a_users_nni_space(tmp_path):
    file = tmp_path / "theirs.py"
    file.write_text(NNI_FILE.replace("SECOND", "nn.GELU()"))
    space = nas.open_space(f"{file}:Space", input="3x28x28", classes=4)
    assert (space.decisions["width"], space.decisions["resolution"]) == ((8, 16), (28,))
    network = space.build(draw(space, Random(0))).network
    assert (network.input, network.classes) == ((3, 28, 28), 4)
    file.write_text(NNI_FILE.replace("SECOND", "nn.Softsign()"))
    with pytest.raises(nas.InputError, match="`softsign`, in act"):
        nas.open_space(f"{file}:Space", input="1x28x28")
