"""What each reference network is checked against. Run this file to rewrite the docs' table."""

import re
from pathlib import Path

import timm
import torch
import torchvision
from pytorchcv.model_provider import get_model

from nas.budgets.units import format_shape
from nas.reports.inspection import describe_references

DOCS = Path(__file__).parents[1] / "docs/references.md"

TIMM = {
    **{name: name for name in ("inception_v4", "inception_resnet_v2", "resnetv2_50", "senet154")},
    **{name: name for name in ("seresnet50", "seresnext50_32x4d")},
    "xception": "legacy_xception",
    "mobilenet_v1": "mobilenetv1_100",
    "sknet50": "skresnext50_32x4d",
}
PYTORCHCV = {
    "zfnet": "zfnet",
    "nin": "nin_cifar10",
    "inception_v2": "bninception",
    "wrn_28_10": "wrn28_10_cifar10",
    "wrn_40_8": "wrn40_8_cifar10",
    "pyramidnet110": "pyramidnet110_a48_cifar10",
    "shufflenet_v1": "shufflenet_g3_w1",
}
# Figures from the papers: the measure, its value, and how far ours may lie from it.
PAPERS = {
    "lenet5": ("params", 60_000, 0.03),
    "alexnet_2012": ("params", 60e6, 0.02),
    "resnet20": ("params", 0.27e6, 0.01),
    "resnet32": ("params", 0.46e6, 0.01),
    "resnet56": ("params", 0.85e6, 0.01),
    "resnet110": ("params", 1.7e6, 0.02),
    "wrn_28_10": ("params", 36.5e6, 0.01),
    "pyramidnet110": ("params", 1.7e6, 0.05),
    "effnet": ("macs", 11.4e6 / 2, 0.02),
    "shufflenet_v1": ("macs", 137e6, 0.01),
}
COSTS_ONLY = {"zfnet", "inception_v2"}  # pytorchcv pads or normalises these in other places


def oracle(name):
    """The library that has this network, and a function that makes it there."""
    if name in torchvision.models.list_models():
        has_auxiliary = name in ("googlenet", "inception_v3")
        options = {"aux_logits": False, "init_weights": False} if has_auxiliary else {}
        return "torchvision", lambda: torchvision.models.get_model(name, **options)
    if name in TIMM:
        return f"timm `{TIMM[name]}`", lambda: timm.create_model(TIMM[name])
    if name in PYTORCHCV:
        return "pytorchcv", lambda: from_pytorchcv(name)
    return None, None


def from_pytorchcv(name):
    model = get_model(PYTORCHCV[name])
    if name == "inception_v2":  # the paper has no bias before a batch norm
        for layer in model.features.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.bias = None
    return model


def table():
    lines = ["| Name | Input | MACs | Parameters | Equals | Paper |", "|---|---|--:|--:|---|---|"]
    for one in describe_references():
        name = one["name"]
        equals = (oracle(name)[0] or "") + (" (costs)" if name in COSTS_ONLY else "")
        measure, value, _ = PAPERS.get(name, (None, 0, 0))
        paper = f"{value / 1e6:g}M {measure.replace('macs', 'MACs')}" if measure else ""
        sizes = f"{format_shape(one['input'])} | {one['macs']:,} | {one['params']:,}"
        lines.append(f"| `{name}` | {sizes} | {equals} | {paper} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    text = re.sub(r"^\| Name \|.*\n(\|.*\n)*", table(), DOCS.read_text("utf-8"), flags=re.M)
    DOCS.write_text(text, "utf-8")
