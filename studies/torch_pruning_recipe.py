"""The peer of `compress`: Torch-Pruning's magnitude pruner, then SGD, as in its own examples."""

import copy
import math
import time
from dataclasses import replace

import torch
import torch_pruning as tp
from scoring import accuracy
from torch.nn import functional as F

from evaluators.training.batches import SHIFT_FROM_EPOCH, Batches
from search_spaces.backends.module import NetworkModule
from search_spaces.graph import ops
from search_spaces.graph.rewriting import rewritten

CPU = torch.device("cpu")
RATES, PROBE_SECONDS = (0.01, 0.04), 25


def prunable(module):
    """The same function with 1×1 convolutions for padded shortcuts, which it cannot prune."""
    nodes = module.network.nodes
    padded = [at for at, node in enumerate(nodes) if isinstance(node.op, ops.Widen)]
    network = rewritten(
        module.network, lambda at, _: ops.Conv(nodes[at].shape[0]) if at in padded else nodes[at].op
    )
    result = NetworkModule(network).eval()
    result.load_state_dict(module.state_dict(), strict=False)
    for at in padded:
        torch.nn.init.dirac_(result.get_parameter(f"{nodes[at].name}.weight"))
    return result


def pruned(module, ratio, scope):
    module = copy.deepcopy(module) if scope == "inner" else prunable(module)
    nodes, layers = module.network.nodes, dict(module.named_modules())
    streams = [one for name, one in layers.items() if name.endswith(("conv2.conv", "stem.conv"))]
    classifier = layers[nodes[module.network.classifier].name]
    tp.pruner.MagnitudePruner(
        module,
        torch.rand(1, *module.network.input),
        tp.importance.GroupMagnitudeImportance(p=2),
        pruning_ratio=ratio,
        global_pruning=scope == "global",
        ignored_layers=[
            classifier,
            *(streams if scope == "inner" else []),
        ],
        round_to=8,
    ).step()

    def change(at, _):
        name, op, *_ = nodes[at]
        return replace(op, channels=layers[name].out_channels) if isinstance(op, ops.Conv) else op

    result = NetworkModule(rewritten(module.network, change))
    result.load_state_dict(module.state_dict())
    return result


def fine_tuned(module, data, rate, seconds):
    module = copy.deepcopy(module).channels_last().train()
    optimizer = torch.optim.SGD(module.parameters(), rate, 0.9, weight_decay=5e-4, nesterov=True)
    batches = Batches(
        data.train.pixels, data.train.labels, data.mirrorable, 128, 0, torch.device("cpu")
    )
    began, step = time.monotonic(), SHIFT_FROM_EPOCH * batches.per_epoch
    while (done := (time.monotonic() - began) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * done)) / 2
        images, labels = batches[step := step + 1]
        F.cross_entropy(module(images / 255), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return module


def best_within(module, data, fits, seconds):
    """Its scope and learning rate are chosen on validation, in time that is not counted."""

    def score(one):
        return accuracy(one, data.val.pixels, data.val.labels, CPU)

    options = {}
    for scope in ("uniform", "global", "inner"):
        cuts = (pruned(module, percent / 100, scope) for percent in range(10, 80, 4))
        if found := next((one for one in cuts if fits(one.network)), None):
            options[scope] = found
    probes = {
        (s, RATES[0]): score(fine_tuned(one, data, RATES[0], PROBE_SECONDS))
        for s, one in options.items()
    }
    scope, _ = max(probes, key=probes.get)
    for rate in RATES[1:]:
        probes[scope, rate] = score(fine_tuned(options[scope], data, rate, PROBE_SECONDS))
    scope, rate = max(probes, key=probes.get)
    print(probes)
    return fine_tuned(options[scope], data, rate, seconds), f"{scope}, rate {rate}"
