"""Models as people have them: checkpoints, packages, hooks, and their own outputs and classes."""

import argparse
import copy
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from samples import assert_close, enlivened, varied_images
from torch import nn
from torch.nn.utils import prune

import nas
from evaluators.data.dataset import load_dataset
from evaluators.tasks.classification import Classification
from nas.models.class_order import cross_reordered
from nas.models.compatibility import check_against, trained_model
from nas.models.loader import load_model
from nas.models.names import label, model_relative_to
from nas.progress import Progress

SHAPE = (3, 16, 16)
IMAGENET = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
SOURCE = """
from torch import nn

class Net(nn.Module):
    def __init__(self, classes=10):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU())
        self.fc = nn.Linear(8, classes)

    def forward(self, x):
        return self.fc(self.body(x).mean((2, 3)))
"""


class Net(nn.Module):
    """It is the same as the one in `SOURCE`, and can wrap its outputs."""

    def __init__(self, classes=4, pack=None):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU())
        self.fc, self.pack = nn.Linear(8, classes), pack

    def forward(self, x):
        features = self.body(x.to(self.fc.weight.dtype)).mean((2, 3))
        return self.pack(self.fc(features), features) if self.pack else self.fc(features)


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("my.py").write_text(SOURCE)
    return enlivened(Net(), SHAPE)


@torch.no_grad()
def assert_imports_as(name, expected, shape=SHAPE):
    images = varied_images(2, shape)
    ours = nas.load(name, input=shape)
    assert_close(ours(images), expected(images))
    return ours


def prefixed(prefix, module):
    return {prefix + key: value for key, value in module.state_dict().items()}


def pruned(net):
    prune.l1_unstructured(net.body[0], "weight", 0.5)
    return net.state_dict()


def with_dropout(net):
    net.fc = nn.Sequential(nn.Dropout(), net.fc)
    return net.state_dict()


CHECKPOINTS = {
    "state dict": lambda net: net.state_dict(),
    "whole model": lambda net: net,
    "half precision": lambda net: copy.deepcopy(net.half().float()).half().state_dict(),
    "parallel and compiled": lambda net: {"model": prefixed("module._orig_mod.", net)},
    "lightning": lambda net: {
        "state_dict": prefixed("net.", net) | {"loss.weight": torch.ones(4)},
        "args": argparse.Namespace(data=Path("photos")),
        "history": defaultdict(list, loss=[0.5]),
        "best": np.float64(0.9),
        "optimizer": torch.optim.Adam(net.parameters()).state_dict(),
    },
    "pruned": pruned,
    "new head": with_dropout,
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_checkpoints_load_into_a_named_architecture(kind, net):
    torch.save(CHECKPOINTS[kind](net), "last.ckpt")
    net.eval()
    assert_imports_as("my.py:Net,weights=last.ckpt", nn.Sequential(net.body, _Mean(), net.fc))


class _Mean(nn.Module):
    def forward(self, x):
        return x.mean((2, 3))


def test_a_checkpoints_code_is_never_run(net):
    class Touching:
        def __reduce__(self):
            return shutil.copy, ("my.py", "ran")

    torch.save({"model": net.state_dict(), "extra": Touching(), "classes": [*"dcba"]}, "x.pt")
    assert list(assert_imports_as("my.py:Net,weights=x.pt", net).classes) == [*"dcba"]
    assert not Path("ran").exists()


def test_one_of_several_sets_of_weights_must_be_chosen(net):
    torch.save({"model": Net().state_dict(), "ema": net.state_dict()}, "x.pt")
    with pytest.raises(nas.InputError, match="key=model or ,key=ema"):
        nas.inspect("my.py:Net,weights=x.pt")
    assert_imports_as("my.py:Net,weights=x.pt,key=ema", net)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("x.pt", {}, r"name their architecture.*FILE\.py:NAME"),
        ("resnet18,weights=x.pt", {}, "torchvision:resnet18 or timm:resnet18"),
        ("my.py:Net,weights=x.pt", {"body.3.weight": torch.ones(8)}, r"also has body\.3\.weight"),
        ("my.py:Net,weights=x.pt", {"fc.bias": None}, r"lacks fc\.bias"),
        ("my.py:Net,weights=x.pt", {"fc.weight": torch.ones(4, 9)}, r"the shape \(4, 9\)"),
        ("my.py:Net,weights=my.py", {}, "cannot read the tensors"),
        ("my.py:Net,weights=x.pt,classes=a,b,c", {}, "4 outputs, but 3 class names"),
        ("my.py:Net,weight=x.pt", {}, "no setting weight="),
        ("my.py:Net,mean=1,2", {}, "one number or three"),
        ("torchvision:resnet19", {}, "did you mean resnet18"),
    ],
)
def test_wrong_names_and_files_are_refused_with_the_cause(name, changes, message, net):
    torch.save(net.state_dict() | changes, "x.pt")
    with pytest.raises(nas.InputError, match=message):
        nas.inspect(name, input=SHAPE)


def test_a_library_architecture_takes_the_files_classes_and_channels(net):
    theirs = enlivened(timm.create_model("test_resnet", num_classes=3, in_chans=1), (1, 32, 32))
    save_file(theirs.state_dict(), "grey.safetensors")
    name = "timm:test_resnet,weights=grey.safetensors,mean=0.2,std=0.5"
    assert_imports_as(name, lambda images: theirs((images - 0.2) / 0.5), (1, 32, 32))
    assert load_model(name).input[0] == 1 and label(name) == "grey.safetensors"


def test_a_study_file_finds_the_files_in_a_name():
    name = model_relative_to(Path("study"), "timm:x,weights=w.pt,classes=a,b")
    assert name == f"timm:x,weights={Path('study/w.pt')},classes=a,b"


def test_torchvision_names_its_download_first_and_keeps_it(tmp_path, monkeypatch, capsys):
    theirs, said = enlivened(torchvision.models.squeezenet1_1(), (3, 32, 32)), []

    def unreachable(*_, **__):
        raise URLError("no network")

    def download(url, file, *_, **__):
        said.append(f"Downloading torchvision:squeezenet1_1 from {url}" in capsys.readouterr().err)
        torch.save(theirs.state_dict(), file)

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", unreachable)
    assert nas.inspect("torchvision:squeezenet1_1", input="3x32x32")["params"] == 1_235_496
    with pytest.raises(nas.InputError, match=r"no network.*timm:NAME"):
        load_model("torchvision:squeezenet1_1", weights=True)
    monkeypatch.setattr(torch.hub, "download_url_to_file", download)
    assert load_model("torchvision:squeezenet1_1", weights=True, progress=Progress()).provenance
    assert_imports_as("torchvision:squeezenet1_1", nn.Sequential(IMAGENET, theirs), (3, 32, 32))
    assert said == [True]


@pytest.mark.parametrize("has_init", [True, False])
@pytest.mark.parametrize("statement", ["from ..parts import Net", "from {}.parts import Net"])
def test_a_file_in_a_package_imports_its_neighbours(statement, has_init, net, tmp_path):
    package = tmp_path / f"package_{tmp_path.name}"
    (package / "nets").mkdir(parents=True)
    (package / "parts.py").write_text(SOURCE)
    (package / "nets/small.py").write_text(statement.format(package.name))
    for folder in (package, package / "nets") if has_init else ():
        (folder / "__init__.py").touch()
    assert nas.inspect(f"{package}/nets/small.py:Net", input=SHAPE)["params"] == 330


@pytest.mark.parametrize(
    "pack",
    [
        lambda logits, features: (logits.softmax(1), logits),
        lambda logits, features: [features, logits],
        lambda logits, features: {"embedding": features, "out": logits, "top": logits.argmax(1)},
        lambda logits, features: (logits[:, :, None, None], None, {"maps": [features]}),
    ],
)
def test_the_logits_are_found_among_several_outputs(pack, net):
    wrapped = copy.deepcopy(net)
    wrapped.pack = pack
    assert_imports_as(wrapped, net)


def test_two_heads_of_different_sizes_need_a_choice(net):
    Path("two.py").write_text(
        SOURCE.replace("self.fc =", "self.age = nn.Linear(8, 3)\n        self.fc =").replace(
            "return self.fc(self.body(x).mean((2, 3)))",
            "x = self.body(x).mean((2, 3)); return dict(kind=self.fc(x), age=self.age(x))",
        )
    )
    with pytest.raises(nas.InputError, match=r"kind \(10 numbers\), age \(3 numbers\)"):
        nas.load("two.py:Net", input=SHAPE)
    assert nas.load("two.py:Net,output=age", input=SHAPE).network.classes == 3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_training_hooks_are_left_as_they_are(dtype, net):
    prune.l1_unstructured(net.body[0], "weight", 0.5)
    net.to(dtype)
    expected, log = enlivened(Net(), SHAPE), []
    prune.identity(expected.body[0], "weight")
    expected.load_state_dict(net.state_dict())
    net.body.register_forward_hook(lambda _, __, y: log.append((y.std().item(), y.numpy())))
    net.body.register_forward_hook(lambda _, __, y: y.retain_grad())
    net.body.register_full_backward_hook(lambda *_: None)
    net.fc.register_forward_hook(lambda _, __, y: y * 2)
    assert_imports_as(nn.DataParallel(net), lambda images: 2 * expected(images))
    assert net.fc.weight.dtype == dtype and len(net.body._forward_hooks) == 2


def test_a_hook_that_changes_the_logits_in_an_unknown_way_is_refused(net):
    net.body.register_forward_hook(lambda _, __, y: y + y.cumsum(1))
    with pytest.raises(nas.InputError, match="`cumsum`"):
        nas.load(net, input=SHAPE)


def tinted(classes):
    rng, labels = np.random.default_rng(0), np.arange(40 * classes) % classes
    tints = 40 + 25 * np.arange(classes)[labels, None, None, None]
    return (rng.integers(0, 20, (len(labels), 16, 16, 3)) + tints).astype(np.uint8), labels


def fitted(images, targets, outputs):
    """It tells the classes apart by brightness, so that a wrong normalisation shows."""
    torch.manual_seed(0)
    net = Net(outputs)
    optimizer, y = torch.optim.Adam(net.parameters(), 0.05), torch.tensor(targets)
    for _ in range(60):
        optimizer.zero_grad()
        logits = net(images)
        logits = nn.functional.pad(logits, (1, 0)) if outputs == 1 else logits
        nn.functional.cross_entropy(logits, y).backward()
        optimizer.step()
    return net.eval()


def checked(name, data):
    loaded = load_model(name, weights=True)
    result = check_against(loaded, trained_model(loaded, data.task), data, Classification())
    with torch.no_grad():
        answers = result.model.module()(data.test.pixels / 255).argmax(1)
    return result, (answers == data.test.labels).float().mean()


def floats(pixels):
    return torch.tensor(pixels).permute(0, 3, 1, 2) / 255


def test_class_order_and_normalisation_are_found_or_given(net):
    pixels, labels = tinted(4)
    data, order = load_dataset((pixels, labels)), np.array([2, 0, 3, 1])
    theirs = fitted(IMAGENET(floats(pixels)), order[labels], 4)
    result, accuracy = checked(theirs, data)
    assert accuracy == 1 and "in the order 1, 3, 0, 2" in result.notes[1]
    assert "as for ImageNet" in result.notes[0]

    torch.save(theirs.state_dict(), "x.pt")
    Path("labels.txt").write_text("1\r\n3\r\n0\r\n2\r\n\r\n")
    name = "my.py:Net,weights=x.pt,mean=0.485,0.456,0.406,std=0.229,0.224,0.225,classes="
    result, accuracy = checked(f"{name}labels.txt", data)
    assert accuracy == 1 and not result.notes and not result.mismatch
    assert checked(f"{name}0,1,2,3", data)[0].mismatch  # What is given is not second-guessed.


@pytest.mark.parametrize("positive", [0, 1])
def test_one_logit_serves_two_classes(positive):
    pixels, labels = tinted(2)
    theirs = fitted(floats(pixels), (labels == positive).astype(int), 1)
    theirs.pack = lambda logit, _: logit.squeeze(1).sigmoid()
    result, accuracy = checked(theirs, load_dataset((pixels, labels)))
    assert accuracy == 1 and not result.mismatch
    with torch.no_grad():
        ours = result.model.module()(floats(pixels)).softmax(1)[:, positive]
        assert_close(ours, theirs(floats(pixels)))


def test_no_order_flatters_a_model_that_guesses():
    labels = torch.arange(100).repeat_interleave(4)
    outputs = 10 * torch.randn(400, 100, generator=torch.Generator().manual_seed(0))
    assert (cross_reordered(outputs, labels).argmax(1) == labels).float().mean() < 0.05
