"""Describing a network."""

from dataclasses import asdict
from typing import Any

from nas.budgets.units import parse_shape
from nas.naming.networks import find_source
from nas.runs.run import Pick
from nas.study.settings import MOST_CLASSES, check_range
from search_spaces.graph.costs import costs, stage_costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.references import REFERENCES


def inspect(
    network: Any, *, pick: Pick = None, input: str | Shape | None = None, classes: int | None = None
) -> dict[str, Any]:
    """The network's costs, in all and by stage."""
    check_range("classes", classes, 1, MOST_CLASSES)
    shape = None if input is None else parse_shape(input)
    return describe(find_source(network, pick).sized_for(shape).with_classes(classes).network)


def describe(network: Network) -> dict[str, Any]:
    return {
        "input": list(network.input),
        "classes": network.classes,
        "fingerprint": network.fingerprint,
        **costs(network)._asdict(),
        "stages": [asdict(stage) for stage in stage_costs(network) if stage.macs or stage.params],
    }


def describe_references() -> list[dict[str, Any]]:
    """Each as published."""
    return [
        {"name": name, "input": task.input, "classes": task.classes, **costs(build(task))._asdict()}
        for name, (build, task) in REFERENCES.items()
    ]
