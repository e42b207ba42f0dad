import numpy as np
import pytest
import torch
import torchvision
from published import COSTS_ONLY, DOCS, PAPERS, oracle, table
from samples import TASKS, assert_close, enlivened, slow_except, torch_counts, varied_images

import nas
from search_spaces.backends.module import NetworkModule
from search_spaces.graph.costs import costs
from search_spaces.references import REFERENCES
from search_spaces.references.mobile import mobilenet_v2

WITH_ORACLE = [name for name in REFERENCES if oracle(name)[0]]
SMALL = [name for name in WITH_ORACLE if nas.inspect(name)["macs"] < 2e9]


def weighted_layers(module, images):
    """In the order that they run; and the outputs."""
    order = []
    hooks = [
        layer.register_forward_pre_hook(lambda layer, _: order.append(layer))
        for layer in module.modules()
        if list(layer.parameters(recurse=False))
    ]
    outputs = module(images)
    for hook in hooks:
        hook.remove()
    return order, outputs


def filled(module):
    """With weights cut from one pool of noise, which is far quicker than drawing them all."""
    rng = np.random.default_rng(0)
    pool = rng.standard_normal(1_000_003, np.float32)
    for name, value in module.to_empty(device="cpu").state_dict().items():
        if value.ndim > 1:
            noise = np.resize(np.roll(pool, rng.integers(len(pool))), value.shape)
            torch.mul(torch.from_numpy(noise), (2 / value[0].numel()) ** 0.5, out=value)
        else:
            value.fill_(name.endswith("running_var"))
    return module


def copy_weights(waiting, ours, images):
    """Each layer takes the next of its kind and size: shortcuts may run earlier or later."""
    for layer in weighted_layers(ours, images.to("meta"))[0]:
        shapes = {key: value.shape for key, value in layer.state_dict().items()}
        match = next(
            one for one in waiting if one.weight.squeeze().shape == layer.weight.squeeze().shape
        )
        waiting.remove(match)
        weights = {key: value.view(shapes[key]) for key, value in match.state_dict().items()}
        layer.load_state_dict(weights, assign=True)
    assert not waiting
    ours.normalize = torch.nn.Identity()


def test_every_reference_is_checked_against_something():
    assert {*WITH_ORACLE, *PAPERS} == set(REFERENCES)


@pytest.mark.parametrize("name", slow_except(WITH_ORACLE, SMALL))
@torch.no_grad()
def test_costs_and_outputs_equal_the_librarys(name):
    with torch.device("cpu" if "regnet" in name else "meta"):  # its widths come from tensors
        (build, task), theirs = REFERENCES[name], oracle(name)[1]()
    assert costs(build(task))[:2] == torch_counts(theirs, task.input)[:2]
    if name not in COSTS_ONLY:
        # These weights serve any size. Odd sides try every pool's rounding.
        is_fixed = oracle(name)[0] == "pytorchcv"
        shape = task.input if is_fixed else (3, 83, 107)
        images = varied_images(2, shape)
        with torch.device("meta"):
            ours = NetworkModule(build(task._replace(input=shape))).eval()
        layers, expected = weighted_layers(enlivened(filled(theirs), shape, count=4), images)
        copy_weights(layers, ours, images)
        assert_close(ours(images), expected)


@pytest.mark.parametrize("name", PAPERS)
def test_figures_are_the_papers(name):
    measure, value, tolerance = PAPERS[name]
    assert nas.inspect(name)[measure] == pytest.approx(value, rel=tolerance)


def test_lenet5_differs_from_its_paper_by_what_the_docs_say():
    full_c3, fixed_subsampling, linear_output = 36 * 25, -2 * (6 + 16), 85 * 10
    assert nas.inspect("lenet5")["params"] == 60_000 + full_c3 + fixed_subsampling + linear_output


@pytest.mark.parametrize("width", [0.35, 0.5, 0.75, 1.4])
def test_mobilenet_v2_at_other_widths(width):
    with torch.device("meta"):
        theirs = torchvision.models.mobilenet_v2(width_mult=width)
    assert costs(mobilenet_v2(TASKS[-1], width))[:2] == torch_counts(theirs, (3, 224, 224))[:2]


def test_the_docs_table_is_current():
    assert table() in DOCS.read_text("utf-8"), "run: python tests/published.py"
