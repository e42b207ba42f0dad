"""Blocks that no library's network checks, against their papers' formulas."""

import pytest
import torch
from samples import lively_module
from torch.nn import functional as F

import nas
from evaluators.training.learner import Learner
from nas import blocks, ops
from search_spaces.backends.custom_layers import DropPath, Join
from search_spaces.backends.module import NetworkModule
from search_spaces.graph.builder import start
from search_spaces.graph.costs import costs
from search_spaces.references import REFERENCES
from search_spaces.spaces.space import TaskShape

SHAPE = (8, 6, 6)


def applied(block, *arguments):
    """The block's layers, an input, and the block's output."""
    y = block(start(SHAPE), "it", *arguments)
    module, x = lively_module(y.apply("flat", ops.Flatten()).finish()), torch.randn(2, *SHAPE)
    return module.it, x, module(x).view(2, *y.shape)


def normed(layer, x):
    return layer.norm(layer.conv(x))


def test_highway():
    it, x, y = applied(blocks.highway)
    gate = (normed(it.gate, x) - 2).sigmoid()
    torch.testing.assert_close(y, normed(it.transform, x).relu() * gate + x * (1 - gate))


def test_maxout():
    it, x, y = applied(blocks.maxout, 4, 3)
    torch.testing.assert_close(y, normed(it.pieces, x).view(2, 2, 4, 6, 6).amax(1))


def test_multi_residual():
    it, x, y = applied(blocks.multi_residual, blocks.Residual(8), 3)
    entries = [it.entry, it.entry_2, it.entry_3]
    for number, entry in enumerate(entries, start=1):
        first, second = (getattr(it, f"conv{at}_{number}") for at in (1, 2))
        y = y - second(normed(first, entry.norm(x).relu()).relu())
    torch.testing.assert_close(y, x)


def test_resnet_in_resnet_has_a_residual_and_a_transient_stream():
    it, x, y = applied(blocks.resnet_in_resnet, blocks.Residual(8))

    def generalised(layer, x):
        (rr, tr), (rt, tt) = (rows.chunk(2, 1) for rows in layer.conv.weight.chunk(2))
        r, t = x.chunk(2, 1)
        residual = F.conv2d(r, rr, padding=1) + F.conv2d(t, tr, padding=1) + r
        transient = F.conv2d(r, rt, padding=1) + F.conv2d(t, tt, padding=1)
        return layer.norm(torch.cat([residual, transient], 1))

    expected = (generalised(it.layer2, generalised(it.layer1, x).relu()) + x).relu()
    torch.testing.assert_close(y, expected)


@pytest.mark.parametrize("columns", [2, 3, 4])
def test_fractal_follows_the_recursion(columns):
    it, x, y = applied(blocks.fractal, 8, columns)
    used = dict.fromkeys(range(1, columns + 1), 0)

    def paths(x, column):
        """f(C+1) joins f(C) twice over with one layer, and adjacent joins are one."""
        used[column] += 1
        alone = normed(getattr(it, f"column{column}_{used[column]}"), x).relu()
        if column == columns:
            return [alone]
        return [alone, *paths(torch.stack(paths(x, column + 1)).mean(0), column + 1)]

    torch.testing.assert_close(y, torch.stack(paths(x, 1)).mean(0))


def test_effnet_pools_between_its_depthwise_layers():
    it, x, y = applied(blocks.effnet, 16)
    assert [one.conv.kernel_size for one in (it.across, it.down, it.expand)] == [
        (1, 3),
        (3, 1),
        (2, 1),
    ]
    x = F.max_pool2d(normed(it.across, normed(it.reduce, x).relu()).relu(), (1, 2))
    torch.testing.assert_close(y, normed(it.expand, normed(it.down, x).relu()).relu())


def test_multi_level_shortcuts_all_end_in_the_last_sum():
    wanted = {"stage*.type": "basic", "stage*.depth": 2, "depth": 1, "*shortcut": True}
    network = nas.open_space("residual", decisions=wanted).build({}).network
    last = next(node for node in network.nodes if node.name == "stage4.block2.residual")
    sources = [network.nodes[network.nodes[at].inputs[0]].name for at in last.inputs[2:]]
    assert sources == ["stem.activation", "stage3.block2.activation"]


def test_stochastic_depth_rises_linearly_and_keeps_the_mean():
    wanted = {"stage*.type": "basic", "stochastic_depth": 0.3}
    network = nas.open_space("residual", decisions=wanted).build({}).network
    rates = [node.op.rate for node in network.nodes if isinstance(node.op, ops.DropPath)]
    assert rates == [0.075, 0.15, 0.225, 0.3]
    torch.manual_seed(0)
    dropped = DropPath(0.25)(torch.ones(4000, 2, 2, 2)).flatten(1)
    assert torch.equal(dropped.amin(1), dropped.amax(1))
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert dropped.mean() == pytest.approx(1, abs=0.04)


def test_drop_path_averages_those_left_and_never_drops_all():
    torch.manual_seed(0)
    seen = {Join(0.7)(torch.tensor(1.0), torch.tensor(3.0)).item() for _ in range(200)}
    assert seen == {1, 2, 3}


def test_auxiliary_classifiers_train_and_are_in_no_cost_or_export():
    def network(auxiliary):
        wanted = {"*.auxiliary": auxiliary, "width": 0.25}
        return nas.open_space("inception", input="3x32x32", classes=4, decisions=wanted).build({})[
            0
        ]

    plain, helped = network(False), network(True)
    assert costs(plain) == costs(helped) and plain.fingerprint != helped.fingerprint
    images, labels, stems = torch.rand(8, *plain.input), torch.arange(8) % 4, []
    for one in (plain, helped):
        learner = Learner(one, 255 * images, torch.device("cpu"), seed=0)
        losses = [learner.step(images, labels, 1.0).item() for _ in range(3)]
        assert learner.weights().keys() == NetworkModule(plain).state_dict().keys()
        stems.append((losses[0], learner.weights()["stem.conv.weight"]))
    assert stems[1][0] == pytest.approx(1.3 * stems[0][0], rel=0.03)
    assert not torch.equal(stems[0][1], stems[1][1])
    assert len(REFERENCES["googlenet"].build(TaskShape((3, 64, 64), 5)).auxiliaries) == 2
