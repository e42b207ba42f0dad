import json

import pytest
import torch
from samples import TASKS, assert_costs_equal_torchs, named_space, random_network

from nas import InputError
from nas.samplers.extremes import reachable
from search_spaces.graph import ops
from search_spaces.graph.builder import start
from search_spaces.graph.costs import costs, stage_costs
from search_spaces.graph.names import is_reserved
from search_spaces.graph.rewriting import retargeted
from search_spaces.graph.serialization import from_json, to_json
from search_spaces.references import REFERENCES
from search_spaces.references.mobile import mobilenet_v2
from search_spaces.spaces.space import TaskShape


@pytest.mark.parametrize("seed", range(200))
def test_costs_equal_torchs_counts(seed):
    network = random_network(seed)
    assert_costs_equal_torchs(network)
    assert sum(stage.macs for stage in stage_costs(network)) == costs(network).macs


def test_no_layer_can_hide_an_attribute_of_its_module():
    public = [name for name in dir(torch.nn.Sequential()) if not name.startswith("_")]
    assert [name for name in public if not is_reserved(name)] == []


def test_peak_memory_counts_the_waiting_shortcut():
    x = start((2, 4, 4)).apply("a", ops.Conv(4))
    y = x.apply("b", ops.Conv(16)).apply("relu", ops.Activation("relu")).apply("c", ops.Conv(4))
    network = y.apply("add", ops.Add(), x).apply("flat", ops.Flatten()).finish()
    assert costs(network).peak_memory_bytes == (4 + 16 + 4) * 16 * 4


def test_mobilenet_v2_peaks_at_its_first_expansion():
    assert costs(mobilenet_v2(TASKS[-1])).peak_memory_bytes == 4 * 96 * (112**2 + 56**2)


def branches(names, swapped=False, dead=False, side=4):
    x = start((1, side, side))
    made = {}
    for kernel in (3, 1) if swapped else (1, 3):
        conv = ops.Conv(2, (kernel, kernel), padding=(kernel // 2,) * 2)
        made[kernel] = x.apply(f"{names}{kernel}", conv)
    if dead:
        x.apply("unused", ops.Conv(9))
    return made[1].apply("add", ops.Add(), made[3]).apply("flat", ops.Flatten()).finish()


def test_fingerprint_ignores_names_order_and_dead_nodes():
    plain, other = branches("a"), branches("b", swapped=True, dead=True)
    assert plain.fingerprint == other.fingerprint != branches("a", side=5).fingerprint
    assert costs(plain) == costs(other)


def test_json_round_trip():
    networks = [random_network(seed) for seed in range(20)]
    assert [from_json(to_json(network)) for network in networks] == networks
    assert len({network.fingerprint for network in networks}) == 20


@pytest.mark.parametrize("name", ["mobilenet_v2", "googlenet", "squeezenet1_1", "vgg11"])
def test_retargeting_equals_building_for_the_task(name):
    task, (build, published) = TaskShape((1, 96, 64), 7), REFERENCES[name]
    assert retargeted(build(published), *task) == build(task)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "x; import os"},
        {"name": "a." * 50 + "b"},
        {"name": "normalize"},
        {"name": "forward"},
        {"op": "Eval"},
        {"inputs": [99]},
        {"inputs": [0, 1]},
        {"channels": "8)"},
        {"channels": -1},
        {"groups": 7},
        {"kernel": [3]},
        {"colour": 3},
    ],
)
def test_bad_network_files_are_refused(change):
    document = json.loads(to_json(random_network(0)))
    document["nodes"][1] |= change
    with pytest.raises(InputError):
        from_json(json.dumps(document))


def test_shape_errors_name_the_layer():
    x = start((3, 8, 8))
    with x.scope("stage1"), pytest.raises(InputError, match=r"stage1\.join: cannot add"):
        x.apply("conv", ops.Conv(4)).apply("join", ops.Add(), x)


@pytest.mark.parametrize("task", TASKS)
def test_mobile_spans_its_range_and_suits_its_input(task):
    space = named_space("mobile", task)
    least, most = reachable(space, "macs")
    assert least < 1e6 < 600e6 < most
    for resolution in space.decisions["resolution"]:
        for downsampling in space.decisions["downsampling"]:
            network = space.build({"resolution": resolution, "downsampling": downsampling}).network
            assert 3 <= max(stage_costs(network)[-2].output[1:]) <= 7


def test_unused_decisions_are_not_reported_and_change_nothing():
    space = named_space("mobile", TASKS[0])
    network, used = space.build({})
    others = {name: options[-1] for name, options in space.decisions.items() if name not in used}
    assert "stage1.block2.type" in others
    assert space.build(others).network == network


def test_narrowing():
    space = named_space("mobile", TASKS[-1])
    narrow = space.narrowed({"resolution": [128, 96], "*.kernel": 5})
    assert narrow.decisions["resolution"] == (96, 128)
    assert narrow.decisions["stage3.block7.kernel"] == (5,)
    spelt = space.narrowed({"width": ["1"], "*.se": "TRUE", "stage*.depth": ["3", "4"]}).decisions
    assert (spelt["width"], spelt["stage1.block1.se"]) == ((1.0,), (True,))
    assert (spelt["stage1.depth"], spelt["stage2.depth"]) == ((3,), (3, 4))
    with pytest.raises(InputError, match="did you mean 'resolution'"):
        space.narrowed({"resoluton": 96})
    with pytest.raises(InputError, match="choose from"):
        space.narrowed({"resolution": 225})
    for wrong in ({"stem.width": 0.8}, {"resolution": 96.5}, {"stem.widht": 1}):
        with pytest.raises(InputError):
            space.network(wrong)
    assert space.network({"resolution": "100", "width": 0.35}).input == (3, 100, 100)
