"""The attention blocks that are common in CNNs import, from PyTorch and ONNX, and are pruned."""

from functools import partial

import pytest
import torch
from samples import assert_all_forms_agree, assert_close, enlivened, varied_images
from timm.layers import get_attn
from torch import nn
from torch.nn import functional as F

import nas
from evaluators.compression.cutting import Pruner, cut_of
from evaluators.compression.growing import wider
from evaluators.model import Model
from search_spaces.graph.costs import costs

SHAPE, WIDTH = (3, 12, 16), 32


class Coordinates(nn.Module):
    """Coordinate attention (Hou et al., 2021), in the two ways that it is usually written."""

    def __init__(self, channels, expands=False):
        super().__init__()
        self.shared = nn.Sequential(nn.Conv2d(channels, 8, 1), nn.BatchNorm2d(8), nn.ReLU6(True))
        self.rows, self.columns = nn.Conv2d(8, channels, 1), nn.Conv2d(8, channels, 1)
        self.expands = expands

    def forward(self, x):
        height, width = x.shape[2:]
        rows = F.adaptive_avg_pool2d(x, (int(height), 1))
        columns = x.mean(2, keepdim=True).permute(0, 1, 3, 2)
        y = self.shared(torch.cat([rows, columns], dim=2))
        rows, columns = torch.split(y * (y + 3) / 6, [height, width], dim=2)
        rows, columns = self.rows(rows).sigmoid(), self.columns(columns.transpose(2, 3)).sigmoid()
        return x * rows.expand_as(x) * columns.expand_as(x) if self.expands else x * columns * rows


class SimAM(nn.Module):
    def __init__(self, _):
        super().__init__()

    def forward(self, x):
        squares = (x - x.mean(dim=[2, 3], keepdim=True)).pow(2)
        variance = squares.sum(dim=[2, 3], keepdim=True) / (x.shape[2] * x.shape[3] - 1)
        return x * torch.sigmoid(squares / (4 * (variance + 1e-4)) + 0.5)


class SpatialAndChannel(nn.Module):
    """Concurrent spatial and channel squeeze and excitation (Roy et al., 2018)."""

    def __init__(self, channels):
        super().__init__()
        self.pixels = nn.Conv2d(channels, 1, 1)
        self.channels = nn.Sequential(nn.Linear(channels, 8), nn.ReLU(), nn.Linear(8, channels))

    def forward(self, x):
        gate = self.channels(x.flatten(2).mean(2)).sigmoid().view(*x.shape[:2], 1, 1)
        return x * gate.expand_as(x) + x * self.pixels(x).sigmoid()


BLOCKS = {
    "SE": get_attn("se"),
    "scSE": SpatialAndChannel,
    "ECA": get_attn("eca"),
    "CBAM": get_attn("cbam"),
    "light CBAM": get_attn("lcbam"),
    "coordinate": Coordinates,
    "coordinate, expanded": partial(Coordinates, expands=True),
    "global context": get_attn("gc"),
    "strip": get_attn("strip"),
    "selective kernel": get_attn("sk"),
    "split": get_attn("splat"),
    "SimAM": SimAM,
}


def with_block(name):
    torch.manual_seed(0)
    parts = [nn.Conv2d(3, WIDTH, 3, 2, 1), nn.BatchNorm2d(WIDTH), nn.ReLU(), BLOCKS[name](WIDTH)]
    parts += [nn.Conv2d(WIDTH, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)]
    return enlivened(nn.Sequential(*parts), SHAPE)


@pytest.mark.parametrize("name", BLOCKS)
def test_the_channels_that_a_block_gates_are_pruned_and_grown(name):
    theirs, images = with_block(name), varied_images(8, SHAPE)
    ours = nas.load(theirs, input=SHAPE)
    model = Model(ours.network, ours.state_dict())
    grown = wider(model, lambda network: costs(network).macs < 2 * costs(model.network).macs)
    with torch.no_grad():
        assert_close(ours(images), theirs(images))
        assert_close(grown.module()(images), theirs(images))

    pruner = Pruner(model, images)
    moves = {key: knob.moves[-1] for key, knob in pruner.knobs(["channels"]).items()}
    cut = pruner.apply(cut_of(moves))
    assert cut.network.nodes[2].shape[0] <= WIDTH // 2
    assert_all_forms_agree(cut.module())


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@torch.no_grad()
def test_a_block_imports_from_onnx(name, tmp_path):
    theirs, images = with_block(name), varied_images(2, SHAPE)
    torch.onnx.export(theirs, (images,), tmp_path / "net.onnx", dynamo=False)
    assert_close(nas.load(tmp_path / "net.onnx")(images), theirs(images))
