import copy
from random import Random

import pytest
import torch
from samples import (
    TASKS,
    assert_all_forms_agree,
    assert_costs_equal_torchs,
    lively_module,
    random_network,
    source_model,
    varied_images,
)
from torch import nn

from evaluators.runtimes import RUNTIMES
from search_spaces.backends.module import NetworkModule
from search_spaces.backends.source import to_source
from search_spaces.blocks.heads import pooled_classifier
from search_spaces.blocks.layers import conv_norm
from search_spaces.errors import Unbuildable
from search_spaces.graph import ops
from search_spaces.graph.builder import start
from search_spaces.graph.ops.pointwise import ACTIVATIONS
from search_spaces.references import REFERENCES
from search_spaces.references.mobile import mobilenet_v2


def tangled():
    """Scopes with two results and two inputs, and an oblong kernel."""
    x = start((3, 9, 9))
    with x.scope("fork"):
        a = x.apply("left", ops.Conv(4, (1, 3), padding=(0, 1), bias=True))
        b = conv_norm(x, "right", 4, 3, activation="sigmoid")
    with x.scope("join"):
        x = a.apply("product", ops.Multiply(), b).apply("sum", ops.Add(), a)
    return pooled_classifier(x, 5, dropout=0.5).finish()


NETWORKS = [random_network(seed, 0.5) for seed in range(24)]

ON_MAPS = [
    *map(ops.Activation, ACTIVATIONS),
    *(ops.LeakyReLU(0.2), ops.ELU(0.5), ops.Affine(2, -1), ops.Power(2), ops.Clamp(high=0.1)),
    *(ops.Conv(6, (3, 2), (2, 1), (2, 0), 2, True, (2, 1)), ops.Normalize(), ops.BatchNorm(1e-3)),
    *(ops.LayerNorm(), ops.GroupNorm(3), ops.Mask(), ops.Dropout(0.5, True), ops.DropPath(0.5)),
    *(ops.ResponseNorm(5, 0.5, 0.6, 2), ops.ResponseNorm(4, 0.5)),
    *(kind(shared) for kind in (ops.Gain, ops.Bias, ops.PReLU) for shared in (False, True)),
    *(ops.GlobalPool("max"), ops.AdaptivePool((2, 5)), ops.AdaptivePool((4, 13))),
    *(ops.Resize((9, 25)), ops.Resize((4, 13), True), ops.Resize((9, 5), True, True)),
    *(ops.Pad((1, -2), (0, 3), value=2), ops.Pad((1, 2), (0, 3), "reflect")),
    *(ops.Pad((1, 2), (3, 0), "replicate"), ops.SpaceToDepth(2), ops.Slice(2, 7), ops.Shuffle(3)),
    *(ops.Widen(15), ops.ChannelPool(), ops.ChannelPool("max", 4), ops.Softmax()),
    ops.Softmax(3, log=True),
]
ON_VECTORS = [
    *(ops.BatchNorm(), ops.LayerNorm(), ops.Gain(), ops.Bias(), ops.PReLU(), ops.Slice(1, 5)),
    *(ops.Softmax(log=True), ops.ChannelPool(groups=2), ops.Linear(7, bias=False)),
]
JOINS = [
    ops.Add(),
    ops.Subtract(),
    ops.Multiply(),
    ops.Divide(),
    ops.Maximum(),
    ops.Concat(),
    ops.Join(0.5),
]


def features():
    return start((3, 6, 10)).apply("stem", ops.Conv(12, bias=True))


def check_up_to(x, in_int8=True):
    flat = x.apply("flatten", ops.Flatten()) if len(x.shape) == 3 else x
    network = flat.apply("classifier", ops.Linear(4)).finish()
    assert_costs_equal_torchs(network)
    assert_all_forms_agree(module := lively_module(network))
    if in_int8:
        pixels, runtime = (255 * varied_images(8, network.input)).byte(), RUNTIMES["onnxruntime"]
        logits = runtime.outputs(
            runtime.convert(network, module.state_dict(), "int8", pixels), pixels
        )
        expected = module(pixels / 255).detach()
        assert (logits - expected).abs().max() < 0.15 * expected.abs().max()


@pytest.mark.parametrize("network", [*NETWORKS, tangled()])
def test_module_source_and_onnx_agree(network):
    assert_all_forms_agree(lively_module(network))


@pytest.mark.parametrize("op", ON_MAPS, ids=str)
def test_every_primitive_on_a_map(op):
    check_up_to(features().apply("tested", op))


@pytest.mark.parametrize("op", ON_VECTORS, ids=str)
def test_every_primitive_on_a_vector(op):
    x = features().apply("flat", ops.Flatten()).apply("dense", ops.Linear(8)).apply("tested", op)
    check_up_to(x.apply("map", ops.Unflatten()).apply("along", ops.ChannelConv(3, bias=True)))


@pytest.mark.parametrize("op", JOINS, ids=str)
def test_every_join(op):
    x = features()
    y = x.apply("other", ops.Conv(12)).apply("positive", ops.Activation("sigmoid"))
    check_up_to(x.apply("tested", op, y, *[x] * (op.arity is None)))


def test_no_primitive_goes_untested():
    others = {ops.Pool, ops.Flatten, ops.Unflatten, ops.ChannelConv}
    assert {*map(type, ON_MAPS + ON_VECTORS + JOINS)} | others == set(ops.OPS.values())


@pytest.mark.parametrize("seed", range(120))
def test_pools_of_any_geometry(seed):
    rng = Random(seed)
    kernel, stride = ((rng.randint(1, 4), rng.randint(1, 4)) for _ in range(2))
    padding = tuple(rng.randint(0, side // 2) for side in kernel)
    kind, ceil, counted = rng.choice(["max", "average"]), rng.random() < 0.6, rng.random() < 0.5
    x = start((2, rng.randint(1, 8), rng.randint(2, 8)))
    try:
        x = x.apply("pool", ops.Pool(kind, kernel, stride, padding, ceil, counted))
    except Unbuildable:
        with pytest.raises(RuntimeError):
            nn.MaxPool2d(kernel, stride, padding, ceil_mode=ceil)(torch.zeros(1, *x.shape))
    else:
        check_up_to(x, in_int8=seed < 40)


@pytest.mark.parametrize("name", REFERENCES)
def test_the_source_of_every_reference_has_its_weights_and_shapes(name):
    network = REFERENCES[name].build(REFERENCES[name].task)
    with torch.device("meta"):
        ours, written = NetworkModule(network), source_model(network)(num_classes=network.classes)
    shapes = [
        {key: value.shape for key, value in one.state_dict().items()} for one in (ours, written)
    ]
    assert shapes[0] == shapes[1]


def test_source_has_one_class_per_kind_of_block_and_short_lines():
    for seed in range(200):
        network = random_network(seed)
        lines = to_source(network).splitlines()
        classes = [line for line in lines if line.startswith("class ")]
        assert len(classes) == len(set(network.blocks.values())) + 2, seed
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


def test_a_convolutional_classifier_takes_other_class_counts_too():
    model = source_model(REFERENCES["nin"].build(TASKS[1]))(num_classes=7)
    assert model(torch.rand(2, 3, 32, 32)).shape == (2, 7)


def test_module_can_be_copied_edited_and_traced():
    module = lively_module(NETWORKS[0])
    images = torch.rand(2, *NETWORKS[0].input)
    edited = copy.deepcopy(module)
    edited.head.classifier = nn.Linear(module.head.classifier.in_features, 3)
    assert (edited(images).shape, module(images).shape) == ((2, 3), (2, 10))
    assert torch.equal(torch.fx.symbolic_trace(module)(images), module(images))
