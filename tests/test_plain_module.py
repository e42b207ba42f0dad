"""The module that users get: an ordinary one, built from the export's source."""

import copy
import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save
from samples import TASKS, assert_close, lively_module, named_space, random_network, varied_images
from torch import nn
from torch.nn import functional as F

from evaluators.compression.packing import pack
from nas import blocks, ops
from nas.exports.module import model_source, plain_module
from search_spaces.backends.custom_layers import AdaptivePool
from search_spaces.errors import InputError
from search_spaces.graph.builder import block, start
from search_spaces.graph.serialization import from_json, to_json
from search_spaces.importing.models import own_model
from search_spaces.references import REFERENCES
from search_spaces.spaces.catalogue import SPACES
from search_spaces.spaces.space import TaskShape

TASK = TaskShape((3, 32, 32), 4)


def small(space, **choices):
    pinned = {"resolution": 32, "width": 0.25} | choices
    return named_space(space, TASK).narrowed(pinned).build({}).network


MOBILE = small("mobile")
# It has a head of three inputs, random joins, and a thin strided 1×1 shortcut.
UNUSUAL = small(
    "residual",
    **{"head.type": "multiscale", "stage1.type": "fractal", "stage[234].type": "basic"},
    stochastic_depth=0.3,
)
NETWORKS = {name: random_network(1, 0.25, name, [TASK]) for name in SPACES} | {
    "unusual": UNUSUAL,
    "response norm": small("plain", **{"stage*.norm": "response", "head.type": "dense"}),
    "lenet5": REFERENCES["lenet5"].build(TASKS[0]),
}


def trained(network, classes=None):
    return plain_module(network, lively_module(network).state_dict(), classes)


def exported(folder, network, weights, classes=None, packed=False):
    source = model_source(network, classes, has_weights=True, packed=packed)
    (folder / "model.py").write_text(source, encoding="utf-8")
    (folder / "model.safetensors").write_bytes((pack if packed else save)(weights))
    return runpy.run_path(str(folder / "model.py"))["load"]


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_it_can_be_copied_traced_converted_and_imported_again(name):
    network = NETWORKS[name]
    reference, images = lively_module(network), varied_images(3, network.input)
    module, expected = plain_module(network, reference.state_dict()), reference(images)
    assert module.network is network and not module.training
    imported = own_model(lambda: module, "module").imported()
    for form in (module, copy.deepcopy(module), torch.fx.symbolic_trace(module), imported):
        torch.testing.assert_close(form(images), expected, atol=1e-4, rtol=1e-3)
    assert module.half()(images[:1].half()).dtype == torch.float16


@pytest.mark.parametrize("name", NETWORKS)
def test_a_fresh_module_gives_every_parameter_a_gradient(name):
    torch.manual_seed(0)
    module = plain_module(NETWORKS[name], None).train()
    logits = module(varied_images(4, module.network.input))
    F.cross_entropy(logits, torch.arange(4)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_a_deep_network_without_norms_learns_in_a_users_loop():
    x = start((3, 8, 8))
    for number in range(16):
        x = blocks.conv_bias(x, f"layer{number}", 16, 3, activation="relu")
    torch.manual_seed(0)
    module = plain_module(blocks.dense_classifier(x, [], 4).finish(), None).train()
    images, labels = torch.randn(8, 3, 8, 8), torch.arange(8) % 4
    optimizer = torch.optim.SGD(module.parameters(), 0.003, momentum=0.9)
    for _ in range(60):
        optimizer.zero_grad()
        loss = F.cross_entropy(module(images), labels)
        loss.backward()
        optimizer.step()
    assert loss < 0.3


@pytest.mark.parametrize("training", [False, True])
def test_torch_export_takes_any_batch_size(training):
    module, images = trained(UNUSUAL).train(training), varied_images(5, TASK.input)
    batch = {0: torch.export.Dim("batch", max=1024)}
    program = torch.export.export(module, (images[:2],), dynamic_shapes=[batch]).module()
    logits = []
    for form in (program, module):
        torch.manual_seed(0)
        logits.append(form(images).detach())
    assert_close(*logits)


@pytest.mark.parametrize("packed", [False, True])
def test_it_equals_the_exports_module_and_neither_draws_random_numbers(tmp_path, packed):
    weights, names = lively_module(MOBILE).state_dict(), ["a", "b", "c", "d"]
    load = exported(tmp_path, MOBILE, weights, names, packed)
    state = torch.get_rng_state()
    ours, theirs = plain_module(MOBILE, weights, names), copy.deepcopy(load())
    assert torch.equal(torch.get_rng_state(), state)
    assert repr(ours) == repr(theirs) and ours.classes == theirs.classes == names
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)
    assert load(num_classes=2).classes == ["0", "1"]
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    for module in (ours, theirs):
        image = module.preprocess(Image.fromarray(pixels))
        assert torch.equal(image, torch.from_numpy(pixels).permute(2, 0, 1) / 255)


def test_stages_can_be_called_hooked_and_replaced():
    module, images, seen = trained(MOBILE), varied_images(2, TASK.input), []
    maps = module.feature_maps(images)
    assert torch.equal(module.stem(module.normalize(images)), maps["stem"])
    module.stage2.register_forward_hook(lambda layer, inputs, output: seen.append(output))
    module.head = nn.Identity()
    assert torch.equal(module(images), maps["stage4"]) and torch.equal(seen[0], maps["stage2"])


def test_a_head_that_reads_three_stages_can_be_replaced_too():
    module, images = trained(UNUSUAL), varied_images(2, TASK.input)
    module.head = nn.Identity()
    torch.testing.assert_close(module(images), [*module.feature_maps(images).values()][-3:])


def test_only_the_classifier_may_lack_weights():
    weights = lively_module(MOBILE).state_dict()
    del weights["head.classifier.weight"], weights["head.classifier.bias"]
    module = plain_module(MOBILE, weights)
    assert torch.equal(module.stem.conv.weight, weights.pop("stem.conv.weight"))
    with pytest.raises(InputError, match=r"stem\.conv\.weight"):
        plain_module(MOBILE, weights)


def test_a_saved_module_loads_in_another_process(tmp_path):
    module, images = trained(MOBILE, ["a", "b", "c", "d"]), varied_images(2, TASK.input)
    module.head.classifier = nn.Linear(module.head.classifier.in_features, 2)
    torch.save((module, images, module(images).detach()), tmp_path / "module.pt")
    code = """
import torch
module, images, logits = torch.load("module.pt", weights_only=False)
torch.testing.assert_close(module(images), logits)
print(*module.classes)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"a", b"b", b"c", b"d"], done.stderr


@torch.no_grad()
def test_importing_it_again_gives_the_same_network_and_follows_edits():
    module, images = trained(MOBILE), varied_images(2, TASK.input)
    imported = own_model(lambda: module, "module").imported()
    assert imported.network.fingerprint == MOBILE.fingerprint
    torch.testing.assert_close(imported.state_dict()["normalize.std"], module.normalize.std)
    module.head.classifier = nn.Linear(module.head.classifier.in_features, 7)
    for normalize in (module.normalize, nn.Identity()):
        module.normalize = normalize
        imported = own_model(lambda: module, "module").imported()
        assert imported.network.classes == 7
        assert_close(imported(images), module(images))


def test_a_thin_strided_layer_never_trains_in_channels_last_order():
    x = start((4, 16, 16)).apply("thin", ops.Conv(8, stride=(2, 2)))
    module = plain_module(blocks.pooled_classifier(x, 2).finish(), None)
    images = torch.rand(8, 16, 16, 4).permute(0, 3, 1, 2)
    output = module.to(memory_format=torch.channels_last).thin(images)
    assert output.is_contiguous()
    torch.testing.assert_close(output, F.conv2d(images, module.thin.weight, stride=2))


@pytest.mark.parametrize("sides", [(14, 17), (3, 5), (1, 8)])
@pytest.mark.parametrize("size", [(4, 5), (7, 2)])
def test_the_pooling_for_apples_gpus_equals_pytorchs(sides, size):
    x = torch.rand(2, 3, *sides)
    expected = F.adaptive_avg_pool2d(x, size)
    torch.testing.assert_close(AdaptivePool(*size).by_matrix_products(x), expected)


@pytest.mark.parametrize("text", ["x = print(1) #", "a\nb", "a b", "import", "__class__", "é", ""])
@pytest.mark.parametrize("place", ["name", "scope", "kind", "function"])
def test_a_network_file_cannot_put_text_into_the_source(text, place):
    document = json.loads(to_json(MOBILE))
    activation = next(node for node in document["nodes"] if node["op"] == "Activation")
    if place == "kind":
        document["blocks"]["stem"] = text or " "
    elif place == "scope":
        activation["name"] = f"stem.{text}.activation"
    else:
        activation[place] = text
    with pytest.raises(InputError):
        from_json(json.dumps(document))


def test_class_names_and_preprocessing_stay_literals():
    names = ['"""; raise SystemExit #\\', "{{ 1 / 0 }}", "a\u2028b\0\ud800" + " word" * 40, "None"]
    assert plain_module(MOBILE, None, names).classes == names
    preprocessing = {"x=1 / 0, y": names[0], "range": [0, 4095.5]}
    scope = {"__file__": "model.py"}
    exec(model_source(MOBILE, None, has_weights=False, preprocessing=preprocessing), scope)
    assert scope["PREPROCESSING"] == preprocessing


def test_layers_may_have_the_names_that_the_source_uses():
    @block
    def load(x, with_extra):
        x = blocks.conv_norm(x, "self", 4)
        for name in ("ConvNorm", "If", "Nn") if with_extra else ():
            x = blocks.conv_norm(x, name, 4)
        return x

    x = load(load(start(TASK.input), "preprocess", True), "classes", False)
    network = blocks.pooled_classifier(x, 4).finish()
    reference, images = lively_module(network), varied_images(2, TASK.input)
    module = plain_module(network, reference.state_dict())
    assert torch.equal(module(images), reference(images))
    imported = own_model(lambda: module, "module").imported()
    assert plain_module(imported.network, None).classes == ["0", "1", "2", "3"]
