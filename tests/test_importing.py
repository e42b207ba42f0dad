import json
import sys

import pytest
import timm
import torch
from samples import (
    assert_all_forms_agree,
    assert_close,
    enlivened,
    slow_except,
    torch_counts,
    val_accuracy,
    varied_images,
)
from torch import nn
from torch.nn import functional as F

import nas
from nas.cli.main import main
from nas.runs.results import Results
from search_spaces.graph.costs import costs

# One from each of timm's files of CNNs, and more where a file holds several designs.
TIMM = [
    *("convmixer_768_32", "convnext_atto", "convnextv2_atto", "cs3darknet_focus_s", "cspnext_tiny"),
    *("densenet121", "dla46x_c", "dpn48b", "tf_efficientnet_lite0", "mixnet_s", "mnasnet_small"),
    *("fasternet_t0", "focalnet_tiny_srf", "ghostnetv2_100", "hardcorenas_a", "hgnetv2_b0"),
    *("hrnet_w18_small", "inception_next_atto", "inception_v3", "lcnetv2_base", "mambaout_femto"),
    *("poolformer_s12", "mobilenetv3_small_050", "mobilenetv4_conv_small", "mobileone_s1"),
    *(
        "nasnetalarge",
        "nf_regnet_b0",
        "rdnet_tiny",
        "regnety_002",
        "repghostnet_050",
        "repvit_m0_9",
    ),
    *(
        "repvgg_a0",
        "res2net50_48w_2s",
        "resnest14d",
        "resnetblur18",
        "ecaresnet26t",
        "gcresnext26ts",
    ),
    *("resnetv2_50x1_bit", "regnetz_b16_evos", "rexnet_100", "selecsls42", "legacy_seresnet18"),
    *("skresnet18", "starnet_s050", "tresnet_m", "ese_vovnet19b_dw", "xception41p", "fastvit_t8"),
]
SHAPE = (3, 8, 12)


@pytest.mark.parametrize("name", slow_except(TIMM, TIMM[1::4]))
@torch.no_grad()
def test_timm_models_import_with_equal_outputs(name):
    shape = (3, 96, 96) if "inception_v" in name else (3, 64, 64)
    torch.manual_seed(0)
    thinner = {"stem_size": 32, "num_features": 768} if name == "nasnetalarge" else {}
    theirs = timm.create_model(name, **thinner)
    if "convmixer" in name:
        del theirs.blocks[6:]  # 32 random blocks amplify rounding a thousandfold
    theirs, images = enlivened(theirs, shape), varied_images(2, shape)
    ours = nas.load(theirs, input=shape)
    assert_close(ours(images), theirs(images))
    assert_all_forms_agree(ours)


def test_a_timm_name_gives_timms_costs_and_stages_without_a_download(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    found = nas.inspect("timm:efficientnet_b0")
    theirs = timm.create_model("efficientnet_b0").to("meta")
    assert (found["macs"], found["params"]) == torch_counts(theirs, (3, 224, 224))[:2]
    stages = {stage["name"]: stage["blocks"] for stage in found["stages"]}
    assert stages["blocks3"] == ["inverted_residual"] * 3
    assert nas.inspect("timm:resnet18")["fingerprint"] == nas.inspect("resnet18")["fingerprint"]


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(nas.InputError, match=r'pip install "\.\[timm\]"'):
        nas.inspect("timm:resnet18")


class Around(nn.Module):
    """A convolution, then `middle`, then a classifier."""

    def __init__(self, middle):
        super().__init__()
        self.conv, self.middle, self.fc = nn.Conv2d(3, 8, 3, padding=1), middle, nn.LazyLinear(4)
        self.gain = nn.Parameter(torch.rand(8, 1, 1))

    def forward(self, x):
        return self.fc(self.middle(self.conv(x) * self.gain).flatten(1))


def around(middle):
    torch.manual_seed(0)
    model = Around(middle).eval()
    model(torch.rand(1, *SHAPE))
    return model


def written_in_place(x):
    x = x.clone()
    x[:, :3] += x[:, 5:].tanh()
    return x


def layer_norm_by_hand(x):
    return (x - x.mean(1, keepdim=True)) / torch.sqrt(x.var(1, keepdim=True) + 1e-3)


def deinterleaved(x):
    odd, even = x.reshape(len(x) * 4, 2, -1).permute(1, 0, 2).reshape(2, len(x), 4, 8, 12)
    return odd.relu() - even


IDIOMS = {
    "shuffle": lambda x: x.view(len(x), 2, 4, 8, 12).transpose(1, 2).reshape(x.shape),
    "deinterleave": deinterleaved,
    "write in place": written_in_place,
    "norm by hand": layer_norm_by_hand,
    "two means": lambda x: x.mean(3).mean(2),
    "flatten channels last": lambda x: x.permute(0, 2, 3, 1),
    "max over pixels": lambda x: x.flatten(2).max(2)[0],
    "spatial attention": lambda x: x * torch.max(x, dim=1, keepdim=True).values.sigmoid(),
    "expanded gate": lambda x: x * F.adaptive_avg_pool2d(x, 1).expand_as(x),
    "crop and subsample": lambda x: x[:, 1:7, 1:, ::2],
    "option A": lambda x: F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 2, 3)),
    "stack and sum": lambda x: torch.stack([x, x.tanh(), 1 - x]).sum(0) + sum([x, x / 2]),
    "hard swish by hand": lambda x: x * F.relu6(x + 3) / 6,
    "dropout beside a reader": lambda x: F.dropout(x, 0.5, training=False) * x,
    "same, even kernel": nn.Conv2d(8, 4, (2, 4), padding="same"),
    "reflect": nn.Conv2d(8, 4, 3, padding=1, padding_mode="reflect"),
    "instance norm": nn.InstanceNorm2d(8, affine=True),
    "unshuffle": nn.PixelUnshuffle(2),
    "built-in shuffle": nn.ChannelShuffle(4),
    "pools": nn.Sequential(
        nn.AvgPool2d(3, 2, 1, True), nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveMaxPool2d((2, 1))
    ),
    "upsample": nn.Upsample(scale_factor=2, mode="bilinear"),
    "activations": nn.Sequential(
        nn.PReLU(8), nn.ELU(), nn.Hardtanh(-0.2, 0.3), nn.GELU("tanh"), nn.GLU(1)
    ),
    "vector layers": nn.Sequential(
        nn.Flatten(), nn.Linear(768, 9), nn.BatchNorm1d(9), nn.LayerNorm(9)
    ),
    "response norm": nn.LocalResponseNorm(3, alpha=2),
    "squeeze": lambda x: F.adaptive_avg_pool2d(x, 1).squeeze().view(-1, 8),
    "sum onto zeros": lambda x: torch.zeros(x.shape).add_(x),
    "endless clamp": lambda x: x.clamp(0.1, float("inf")).mean(1, keepdims=True),
    "unit length": lambda x: F.normalize(x.flatten(1)),
}


@pytest.mark.parametrize("idiom", IDIOMS)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@torch.no_grad()
def test_common_idioms_import(idiom):
    theirs, images = around(IDIOMS[idiom]), varied_images(2, SHAPE)
    ours = nas.load(theirs, input=SHAPE)
    assert_close(ours(images), theirs(images))
    macs, params, _ = torch_counts(theirs, SHAPE)
    constants = 8 if idiom == "sum onto zeros" else 0  # they become weights
    assert costs(ours.network)[:2] == (macs, params + constants)
    assert_all_forms_agree(ours)


def through_a_view(x):
    x[:, :4].mul_(1.0001)
    return x


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (
            nn.Sequential(nn.ReLU(), nn.ConvTranspose2d(8, 8, 2)),
            r"`conv_transpose2d`, in middle\.1",
        ),
        (lambda x: x.cumsum(1), r"`cumsum`, in forward at test_importing\.py, line \d+"),
        (lambda x: x if x.abs().mean() > 0 else -x, "`gt`"),
        (lambda x: x * x.mean().item(), "`item`"),
        (lambda x: x * x.max(1, keepdim=True)[1], "indices of a maximum"),
        (lambda x: F.conv2d(x, x[:1, :, :3, :3]), "weights or indices that depend on the image"),
        (lambda x: x + torch.arange(12.0), "differs from pixel to pixel"),
        (lambda x: F.max_pool2d(x.transpose(2, 3), 2), "pixels in another order"),
        (lambda x: x + torch.randn(8, 1, 1), "gives other outputs"),
        (lambda x: x - x.mean(0, keepdim=True), "gives other outputs"),
        (through_a_view, "`flatten` of a tensor that was changed in place"),
        (lambda x: F.dropout(x, 0.5), "`dropout` that is active in eval mode"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_name_and_place(middle, message):
    with pytest.raises(nas.InputError, match=message):
        nas.load(around(middle), input=SHAPE)


def test_importing_leaves_the_users_module_alone():
    theirs = around(nn.BatchNorm2d(8)).train()
    ours = nas.load(theirs, input=SHAPE)
    ours.conv.weight.data.zero_()
    assert theirs.training and theirs.conv.weight.any() and not theirs.conv._forward_hooks


TUTORIAL = """
import torch
from torch import nn
from torch.nn import functional as F

print("loading")

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.drop, self.fc = nn.Conv2d(3, 8, 3), nn.Dropout(0.1), nn.Linear(1800, 10)

    def forward(self, x):
        x = self.drop(F.max_pool2d(F.relu(self.conv(x)), 2))
        return F.log_softmax(self.fc(x.view(-1, 8 * 15 * 15)), dim=1)

def broken():
    return 1 / 0
"""


def test_a_users_file_from_the_command_line(tmp_path, photos, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.py").write_text(TUTORIAL)
    assert main(["inspect", "my.py:Net", "--input", "3x32x32", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["params"] == 8 * 28 + 10 * 1801
    for name, reason in [("Net", "give another --input"), ("broken", "line 18"), ("no", "it has:")]:
        assert main(["inspect", f"my.py:{name}"]) == 2
        assert reason in capsys.readouterr().err

    assert main(["export", "my.py:Net", "--input", "3x32x32", "--out", "exported"]) == 0
    original, exported = {}, {"__file__": "exported/model.py"}
    exec(TUTORIAL, original)
    exec((tmp_path / "exported/model.py").read_text("utf-8"), exported)
    images = varied_images(2, (3, 32, 32))
    torch.manual_seed(0)
    assert_close(original["Net"]().eval()(images), exported["load"]()(images))
    assert not json.loads((tmp_path / "exported/model.json").read_bytes())["trained"]

    nas.train("my.py:Net", data=photos, epochs=1, quiet=True)
    run = nas.train("my.py:Net", data=photos, epochs=10, quiet=True)
    assert Results(run).pick().origin.weights is None
    assert (run.network().input, run.network().classes) == ((3, 32, 32), 3)
    assert val_accuracy(run) > 0.9


def test_training_starts_from_a_models_trained_weights(run, photos, tmp_path):
    def similarity(trained):
        kernels = (
            next(w for w in one.parameters() if w.ndim == 4).flatten()
            for one in (trained.module(), theirs)
        )
        return F.cosine_similarity(*kernels, dim=0)

    theirs, options = run.module(), {"data": photos, "epochs": 2, "seed": 5, "quiet": True}
    tuned = nas.train(theirs, out=tmp_path / "tuned", **options)
    assert similarity(tuned) > 0.98
    assert similarity(nas.train(tuned, out=tmp_path / "longer", **options | {"epochs": 4})) > 0.95
    assert similarity(nas.train(theirs, out=tmp_path / "anew", scratch=True, **options)) < 0.5
    assert "Fine-tuned from" in (tuned.export(tmp_path / "e") / "README.md").read_text("utf-8")
