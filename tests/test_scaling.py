import pytest
import torch
import torchvision
from samples import TASKS, assert_all_forms_agree, lively_module, random_network, torch_counts

import nas
from search_spaces.graph.costs import costs, stage_costs
from search_spaces.graph.serialization import to_json
from search_spaces.references import REFERENCES
from search_spaces.references.mobile import efficientnet
from search_spaces.scaling.depth import deepened
from search_spaces.scaling.strides import adapted
from search_spaces.scaling.width import Widths
from search_spaces.spaces.catalogue import SPACES

FAMILIES = [
    *("lenet5", "alexnet", "alexnet_2012", "zfnet", "vgg11_bn", "nin", "googlenet", "inception_v2"),
    *("inception_v3", "inception_v4", "inception_resnet_v2", "xception", "resnet18", "resnet20"),
    *("resnetv2_50", "wrn_28_10", "pyramidnet110", "resnext50_32x4d", "senet154", "sknet50"),
    *("regnet_y_400mf", "densenet121", "squeezenet1_1", "mobilenet_v1", "mobilenet_v3_large"),
    *("effnet", "shufflenet_v1", "shufflenet_v2_x1_0", "efficientnet_b0"),
]


def published(name):
    return REFERENCES[name].build(REFERENCES[name].task)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_scales_in_each_direction(name):
    network = published(name)
    macs, widths = costs(network).macs, Widths(network)
    assert widths.scaled(1) == deepened(network, 1) == network
    assert 0.2 < costs(widths.scaled(0.5)).macs / macs < 0.52
    assert 1.9 < costs(widths.scaled(2)).macs / macs < 4.3
    assert costs(deepened(network, 0.5)).macs <= macs
    assert costs(deepened(network, 2)).macs > 1.2 * macs or name == "lenet5"


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("input", ["1x28x28", "3x37x90", "3x150x150"])
def test_every_family_is_a_space_for_any_images(name, input):
    space = nas.open_space(f"scale:{name}", input=input, classes=7)
    for choices in ({}, {"scaling": "compound", "coefficient": -3}, {"width": 1.26, "depth": 1.5}):
        assert space.build(choices).network.classes == 7


def test_scaling_gives_the_published_relatives():
    with torch.device("meta"):
        half, deep = (
            torchvision.models.mobilenet_v2(width_mult=2.0),
            torchvision.models.resnet.ResNet,
        )
        deep = deep(torchvision.models.resnet.BasicBlock, [3, 3, 3, 3])
    assert (
        costs(Widths(published("mobilenet_v2")).scaled(2))[:2]
        == torch_counts(half, (3, 224, 224))[:2]
    )
    assert costs(deepened(published("resnet18"), 1.5))[:2] == torch_counts(deep, (3, 224, 224))[:2]
    assert deepened(published("resnet20"), 3).fingerprint == published("resnet56").fingerprint
    b1 = efficientnet(TASKS[-1], 1.0, 1.1, 0.2, 1e-5)
    assert costs(deepened(published("efficientnet_b0"), 1.1)) == costs(b1)


def test_a_step_of_the_compound_coefficient_about_doubles_the_macs():
    space = nas.open_space("scale:resnet101", input="3x600x600", decisions={"scaling": "compound"})
    networks = [space.build({"coefficient": phi}).network for phi in (0, 1, 2, 3)]
    assert networks[0] == published("resnet101")
    assert [network.input[1] for network in networks] == [224, 256, 296, 340]
    assert costs(networks[3]).macs / costs(networks[0]).macs == pytest.approx(8, rel=0.25)


def test_pinning_a_scale_rules_out_the_other_way_of_scaling():
    pinned = nas.open_space("scale:mobilenet_v2", decisions={"width": 0.75}).decisions
    assert (pinned["scaling"], pinned["width"]) == (("separate",), (0.75,))
    with pytest.raises(nas.InputError, match="only when scaling is"):
        nas.open_space("scale:resnet18", decisions={"scaling": "compound", "resolution": 64})
    assert nas.open_space("scale:lenet5").decisions["depth"] == (1.0,)


def test_small_images_lose_the_first_strides():
    stages = stage_costs(adapted(published("resnet18"), (3, 32, 32)))
    assert [stage.output[1] for stage in stages if stage.blocks] == [32, 32, 16, 8, 4]


@pytest.mark.parametrize("name", SPACES)
def test_found_networks_scale(name, tmp_path):
    for seed in range(12):
        network = random_network(seed, 1.0, name, TASKS[:3])
        larger = Widths(deepened(network, 2)).scaled(1.7)
        assert costs(larger).macs > 1.6 * costs(network).macs
        assert costs(Widths(deepened(network, 0.5)).scaled(0.6)).macs <= costs(network).macs
    (tmp_path / "found.json").write_text(to_json(network))
    space = nas.open_space(
        f"scale:{tmp_path / 'found.json'}", input=network.input, classes=network.classes
    )
    assert (
        space.build({"width": 1.0, "depth": 1.0, "resolution": max(network.input[1:])})[0]
        == network
    )
    assert_all_forms_agree(lively_module(space.build({"width": 0.5, "depth": 1.5}).network), 1e-3)
