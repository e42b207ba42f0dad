"""Describing a network."""

from dataclasses import asdict
from typing import Any

from evaluators.hardware.measurement import Measurement
from nas.budgets.units import parse_shape
from nas.models.networks import find_source
from nas.progress import Progress
from nas.runs.run import Pick
from nas.study.settings import MAX_CLASSES, check_range
from nas.targets.lookup import TargetName, find_target
from search_spaces.graph.costs import costs, stage_costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.references import REFERENCES


def inspect(
    network: Any,
    *,
    pick: Pick = None,
    input: str | Shape | None = None,
    classes: int | None = None,
    target: TargetName = None,
) -> dict[str, Any]:
    """The network's costs, in all and by stage.

    With a `target`, also its latency: predicted by a profile, and measured if that is this machine.
    """
    check_range("classes", classes, 1, MAX_CLASSES)
    shape = None if input is None else parse_shape(input)
    found = find_source(network, pick).sized_for(shape).with_classes(classes).network
    if target is None:
        return describe(found)
    from nas.targets.deployment import open_deployment

    with Progress() as progress:
        deployment = open_deployment(*find_target(target), set(), 0, progress)
        progress.status("Measuring latency")
        expected, (measured,) = deployment.costs(found), deployment.measure([found])
    return describe(found) | {
        **expected.counted(),
        "target": str(deployment.target),
        **deployment.describe(),
        **(measured._asdict() if measured else dict.fromkeys(Measurement._fields)),
        "predicted_latency_ms": expected.latency_ms,
        "predicted_energy_mj": expected.energy_mj,
    }


def describe(network: Network) -> dict[str, Any]:
    return {
        "input": list(network.input),
        "classes": network.classes,
        "fingerprint": network.fingerprint,
        **costs(network).counted(),
        "stages": [asdict(stage) for stage in stage_costs(network) if stage.macs or stage.params],
    }


def describe_references() -> list[dict[str, Any]]:
    """Each as published."""
    return [
        {"name": name, "input": task.input, "classes": task.classes, **costs(build(task)).counted()}
        for name, (build, task) in REFERENCES.items()
    ]
