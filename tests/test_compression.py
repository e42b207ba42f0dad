"""Changes to a model, against what they must leave unchanged, brute force and other libraries."""

from itertools import product
from random import Random

import numpy as np
import pytest
import torch
from safetensors.torch import load
from samples import (
    assert_all_forms_agree,
    assert_close,
    lively_module,
    random_network,
    slow_except,
    varied_images,
)

from evaluators.compression import names
from evaluators.compression.allocation import Knob, Move, allocate
from evaluators.compression.channels import with_copies
from evaluators.compression.cutting import Pruner, cut_of, decomposed
from evaluators.compression.decomposition import Decomposer, vbmf_rank
from evaluators.compression.growing import deeper, wider
from evaluators.compression.masks import Packer, importances
from evaluators.compression.observation import CalibrationStats
from evaluators.compression.packing import pack, unpack
from evaluators.compression.shrinkage import SHRINKAGE
from evaluators.model import Model
from search_spaces.blocks.heads import dense_classifier, pooled_classifier
from search_spaces.blocks.layers import conv, conv_norm
from search_spaces.graph import ops
from search_spaces.graph.builder import start
from search_spaces.graph.costs import costs
from search_spaces.references import REFERENCES
from search_spaces.scaling.strides import adapted
from search_spaces.scaling.width import Widths
from search_spaces.spaces.catalogue import SPACES
from search_spaces.spaces.space import TaskShape
from search_spaces.surgery import layers
from search_spaces.surgery.cuts import Cut
from search_spaces.surgery.dependencies import DependencyGraph, is_reader
from search_spaces.surgery.factors import DECOMPOSITIONS, Factoring, full_ranks

SMALL = [TaskShape((3, 16, 16), 5), TaskShape((1, 20, 12), 3)]
# These cover grouped layers, both shuffles, padded shortcuts, branch softmaxes and dense heads.
PUBLISHED = [
    "shufflenet_v1",
    "shufflenet_v2_x0_5",
    "resnet20",
    "resnext50_32x4d",
    "sknet50",
    "lenet5",
]


def alive(network):
    return Model(network, lively_module(network).state_dict())


def small_model(name, seed):
    if name in SPACES:
        drawn = (random_network(2 * n + seed, 0.5, name, SMALL) for n in range(6))
        return alive(min(drawn, key=lambda network: costs(network).params))
    network = REFERENCES[name].build(REFERENCES[name].task._replace(classes=5))
    network = network if network.input[1] <= 32 else adapted(network, SMALL[0].input)
    return alive(Widths(network).scaled(0.25 if costs(network).params > 3e6 else 1))


@pytest.fixture(
    scope="module",
    params=[*product([*SPACES, *PUBLISHED], [0]), *slow_except(product(SPACES, [1]), [])],
    ids=str,
)
def model(request):
    return small_model(*request.param)


@torch.no_grad()
def assert_same_outputs(changed, original):
    images = varied_images(3, original.network.input)
    assert_close(changed.module()(images), original.module()(images))


def silenced(model, graph, dead):
    """No layer reads these units any more."""
    weights = dict(model.weights)
    for node in model.network.nodes[1:]:
        if is_reader(model.network, node):
            weight = weights[f"{node.name}.weight"] = weights[f"{node.name}.weight"].clone()
            units = graph.units[node.inputs[0]][: weight.shape[1]]
            weight[:, [unit in dead for unit in units]] = 0
    return model._replace(weights=weights)


def test_pruning_dead_channels_changes_no_output(model):
    graph, rng = DependencyGraph(model.network), Random(0)
    dead = {u for group in graph.bundles for u in rng.sample(group.units, len(group.units) // 3)}
    model = silenced(model, graph, dead)
    pruned = with_copies(model, graph, dict.fromkeys(dead, 0))
    assert costs(pruned.network).params < 0.95 * costs(model.network).params
    assert_same_outputs(pruned, model)


def test_growing_changes_no_output(model):
    limit = 2.5 * costs(model.network).macs
    for grow in (wider, deeper):
        grown = grow(model, lambda network: costs(network).macs <= limit)
        assert costs(model.network).macs < costs(grown.network).macs <= limit
        assert_same_outputs(grown, model)
    assert_all_forms_agree(grown.module())


def test_factors_of_full_rank_change_no_output(model):
    stats, network = CalibrationStats(model, varied_images(8, model.network.input)), model.network
    for method in ("svd", "tucker", "spatial"):
        sizes = {at: network.source_shape(network.nodes[at])[0] for at in stats.kernels[:7]}
        factorings = {
            network.nodes[at].name: Factoring(method, ranks)
            for at, inputs in sizes.items()
            if (ranks := full_ranks(method, network.nodes[at].op, inputs))
        }
        changed = decomposed(stats, factorings)
        assert len(changed.network.nodes) > len(network.nodes)
        assert_same_outputs(changed, model)


def test_any_mixture_of_cuts_exports(model):
    pruner, rng = Pruner(model, varied_images(8, model.network.input), "fisher"), Random(1)
    knobs = pruner.knobs(["layers", "channels", "svd", "spatial"])
    moves = {
        key: knob.moves[0]
        for key, knob in knobs.items()
        if rng.random() < (0.8 if isinstance(key, int) else 0.25)
    }
    cut = pruner.apply(cut_of(moves))
    assert cut.network == cut_of(moves).network(pruner.ties) != model.network
    assert_all_forms_agree(cut.module(), tolerance=3e-4)


def chain_of_three(width=16):
    x = conv_norm(start((3, 8, 8)), "first", width, 3, activation="relu")
    x = conv_norm(x, "second", width, 3, activation="relu")
    return alive(pooled_classifier(conv_norm(x, "third", 16, 3, activation="relu"), 4).finish())


@pytest.mark.parametrize("criterion", names.CRITERIA)
def test_every_criterion_finds_the_dead_channels(criterion):
    model, dead = chain_of_three(), [1, 2, 3, 5, 8, 11, 12, 13]
    for key in ("first.conv.weight", "first.norm.weight", "first.norm.bias"):
        model.weights[key][dead] = 0
    model.weights["second.conv.weight"][:, dead] *= 0.01
    pruner = Pruner(model, varied_images(32, (3, 8, 8)), criterion)
    assert pruner.knobs(["channels"])[0].moves[0].sensitivity < 1e-9
    assert_same_outputs(pruner.apply(Cut({0: 8}, [], {})), model)


def test_a_copied_channel_is_pruned_almost_for_free():
    narrow = chain_of_three(8)
    graph = DependencyGraph(narrow.network)
    model = with_copies(narrow, graph, dict.fromkeys(graph.bundles[0].units, 2))
    images = varied_images(128, (3, 8, 8))
    pruned = Pruner(model, images).apply(Cut({0: 8}, [], {}))
    with torch.no_grad():
        assert_close(pruned.module()(images), model.module()(images), tolerance=0.02)


def test_estimated_sensitivity_follows_the_measured_divergence():
    model, images = chain_of_three(32), varied_images(256, (3, 8, 8))
    pruner = Pruner(model, images)
    estimated, measured = [], []
    with torch.no_grad():
        whole = (model.module()(images) / 2).log_softmax(1)
        for number, knob in pruner.knobs(["channels"]).items():
            for move in knob.moves:
                part = pruner.apply(Cut({number: move.setting}, [], {})).module()(images)
                measured.append(
                    float((whole.exp() * (whole - (part / 2).log_softmax(1))).sum(1).mean())
                )
                estimated.append(move.sensitivity)
    assert np.corrcoef(np.log(estimated), np.log(measured))[0, 1] > 0.8


def test_branches_gates_and_plain_layers_can_each_go():
    def kinds(name):
        reference = REFERENCES[name]
        return [removal.kind for removal in layers.removals(reference.build(reference.task))]

    assert kinds("resnet20").count("branch") == 9
    assert kinds("mobilenet_v3_small").count("gate") == 9
    assert kinds("vgg16").count("plain") == 13  # The two beside its 25,088 flat features stay.


def test_removing_a_layer_does_not_excuse_the_removal_before_it():
    knobs = Pruner(chain_of_three(), varied_images(8, (3, 8, 8))).knobs(["layers"])
    assert [knob.layers[-1] for knob in knobs.values()] == ["classifier"] * 3


def test_widths_are_rounded_to_what_runs_fast():
    pruner = Pruner(chain_of_three(44), varied_images(8, (3, 8, 8)))
    assert [move.setting for move in pruner.knobs(["channels"])[0].moves] == [40, 32, 24, 16, 8, 4]


def test_allocation_comes_close_to_brute_force():
    def build(moves):
        x = start((3, 4, 4))
        for at in range(4):
            x = conv(x, f"conv{at}", moves[at].setting if at in moves else 40, 1 + 2 * (at % 2))
        return pooled_classifier(x, 2).finish()

    limit = costs(build({})).macs / 3
    for seed in range(5):
        rng, knobs = Random(seed), {}
        for at in range(4):
            scale = rng.uniform(0.2, 2)
            knobs[at] = Knob(["input"], [Move(n, scale * (40 - n) ** 2) for n in (32, 24, 16, 8)])
        allocated = allocate(knobs, build, lambda network: [costs(network).macs / limit], {})
        every = product(*([Move(40, 0), *knob.moves] for knob in knobs.values()))
        fitting = (moves for moves in every if costs(build(dict(enumerate(moves)))).macs <= limit)
        least = min(sum(move.sensitivity for move in moves) for moves in fitting)
        assert costs(build(allocated)).macs <= limit
        assert sum(move.sensitivity for move in allocated.values()) <= 1.25 * least


@pytest.mark.parametrize("method", DECOMPOSITIONS)
def test_factors_compute_their_kernel_and_recover_a_low_rank_one(method):
    x = conv(conv(start((3, 13, 11)), "first", 12), "odd", 16, (3, 5), 2, dilation=2, bias=True)
    model = alive(dense_classifier(x, [], 3).finish())
    terms = [torch.randn(size, 2) for size in (16, 12, 3, 5)]
    model.weights["odd.weight"] = torch.einsum("or,ir,hr,wr->oihw", *terms) / 10
    stats = CalibrationStats(model, varied_images(16, (3, 13, 11)))
    decomposer, count = Decomposer(stats, 2), 1 + (method == "tucker")
    low, enough = Factoring(method, (1,) * count), Factoring(method, (4,) * count)
    assert decomposer.error(enough).norm() < 0.1 * model.weights["odd.weight"].norm()
    left = model.weights | {"odd.weight": model.weights["odd.weight"] - decomposer.error(low)}
    assert_same_outputs(decomposed(stats, {"odd": low}), model._replace(weights=left))


@pytest.mark.parametrize("rank", [0, 3, 12])
def test_vbmf_finds_the_rank_under_noise(rank):
    torch.manual_seed(rank)
    matrix = torch.randn(48, rank) @ torch.randn(rank, 200) + 0.5 * torch.randn(48, 200)
    assert vbmf_rank(torch.linalg.svdvals(matrix), matrix.shape) == rank


@pytest.mark.parametrize(
    ("methods", "criterion", "share"),
    [
        (["weights", "share"], None, 0.07),
        (["kernels", "share"], "obd", 0.07),
        (["weights"], "taylor", 0.4),
        (["weights"], "fisher", 0.4),
        (["share"], None, 0.2),
    ],
)
def test_a_packed_file_fits_and_loses_nothing(methods, criterion, share):
    model = chain_of_three(48)
    stats = CalibrationStats(model, varied_images(8, (3, 8, 8)))
    limit, module = share * costs(model.network).weight_bytes, model.module()
    packer = Packer(methods, limit, True, criterion and importances(stats, criterion))
    for progress in np.linspace(0, 1, 9):
        for weight in module.parameters():
            weight.data += 1e-3 * torch.randn_like(weight)
        packer(module, progress, 1)
    weights = module.state_dict()
    assert 0.85 * limit < len(file := pack(weights)) <= limit
    assert all(torch.equal(v, weights[k].float()) for k, v in unpack(load(file), weights).items())
    kept = weights["second.conv.weight"] != 0
    assert kept.all() == (methods == ["share"])
    assert torch.equal(kept.any((2, 3)), kept.all((2, 3))) == ("weights" not in methods)


def test_a_pruned_weight_that_is_pushed_hard_grows_back():
    module = chain_of_three(48).module()
    kernel = module.get_parameter("second.conv.weight").data
    packer = Packer(["weights"], 0.3 * costs(module.network).weight_bytes)
    packer(module, 0.1, 1)
    pruned = tuple((kernel == 0).nonzero()[0])
    kernel[pruned] = 1e-4
    packer(module, 0.1, 1)
    assert kernel[pruned] == 0
    kernel[pruned] = 1e-4  # This is far smaller than any weight that stays by its size.
    packer(module, 0.2, 1)
    assert kernel[pruned] == 1e-4


@pytest.mark.parametrize(("criterion", "key"), [("bn-scale", "norm"), ("group-lasso", "conv")])
def test_sparsity_training_takes_the_weak_channel_to_zero(criterion, key):
    module = chain_of_three().module()
    weight = module.get_parameter(f"first.{key}.weight").data
    weight[3] *= 0.05
    for _ in range(40):
        SHRINKAGE[criterion](module, 0, 1)
    assert [bool(channel.any()) for channel in weight] == [at != 3 for at in range(16)]


def test_channels_that_a_layer_norm_mixes_stay():
    x = conv(start((3, 4, 4)), "stream", 16).apply("norm", ops.LayerNorm())
    network = pooled_classifier(x + conv(conv(x, "up", 64), "down", 16), 2).finish()
    assert [len(group.units) for group in DependencyGraph(network).bundles] == [64]
