import copy
from collections import OrderedDict

import onnx
import pytest
import torch
from samples import TASKS, lively_module, random_network
from torch import nn

from evaluators.hardware.runtime import open_session
from search_spaces.backends.module import Normalize
from search_spaces.backends.onnx import to_onnx
from search_spaces.backends.source import to_source
from search_spaces.blocks.layers import conv_norm, pooled_classifier
from search_spaces.graph import ops
from search_spaces.graph.builder import start
from search_spaces.references.mobilenet import mobilenet_v2


def source_model(network):
    names = {"OrderedDict": OrderedDict, "Tensor": torch.Tensor, "nn": nn, "Normalize": Normalize}
    exec(to_source(network), names)
    return names["Model"]


def tangled():
    """Scopes with two results and two inputs, and an oblong kernel."""
    x = start((3, 9, 9))
    with x.scope("fork"):
        a = x.apply("left", ops.Conv(4, (1, 3), padding=(0, 1), bias=True))
        b = conv_norm(x, "right", 4, 3, activation="sigmoid")
    with x.scope("join"):
        x = a.apply("product", ops.Multiply(), b).apply("sum", ops.Add(), a)
    return pooled_classifier(x, 5, dropout=0.5).finish()


NETWORKS = [*(random_network(seed, 0.5) for seed in range(40)), mobilenet_v2(TASKS[1], 0.35, 3)]


@pytest.mark.parametrize("network", [*NETWORKS, tangled()])
@torch.no_grad()
def test_module_source_and_onnx_agree(network):
    module, images = lively_module(network), torch.rand(3, *network.input)
    expected = module(images)
    assert (expected[0] - expected[1]).abs().max() > 1e-3

    written = source_model(network)().eval()
    written.load_state_dict(module.state_dict())
    assert torch.equal(written(images), expected)

    model = to_onnx(network, module.state_dict())
    onnx.checker.check_model(model, full_check=True)
    (logits,) = open_session(model).run(None, {"input": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), expected, atol=1e-4, rtol=0)


def test_source_has_one_class_per_kind_of_block_and_short_lines():
    for seed in range(200):
        network = random_network(seed)
        lines = to_source(network).splitlines()
        classes = [line for line in lines if line.startswith("class ")]
        assert len(classes) == len(set(network.blocks.values())) + 1, seed
        assert max(map(len, lines)) <= 100


def test_source_gives_feature_maps_and_other_class_counts():
    model = source_model(mobilenet_v2(TASKS[-1]))(num_classes=7).eval()
    images = torch.rand(1, 3, 64, 64)
    assert model(images).shape == (1, 7)
    shapes = {name: tuple(value.shape[1:3]) for name, value in model.feature_maps(images).items()}
    assert shapes == {
        "stem": (32, 32),
        "stage1": (16, 32),
        "stage2": (24, 16),
        "stage3": (32, 8),
        "stage4": (96, 4),
        "stage5": (320, 2),
    }


def test_module_can_be_copied_edited_and_traced():
    module = lively_module(NETWORKS[0])
    images = torch.rand(2, *NETWORKS[0].input)
    edited = copy.deepcopy(module)
    edited.head.classifier = nn.Linear(module.head.classifier.in_features, 3)
    assert (edited(images).shape, module(images).shape) == ((2, 3), (2, 10))
    assert torch.equal(torch.fx.symbolic_trace(module)(images), module(images))
