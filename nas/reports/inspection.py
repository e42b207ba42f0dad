"""Describing a network."""

from dataclasses import asdict
from typing import Any

from search_spaces.graph.costs import costs, stage_costs
from search_spaces.graph.network import Network
from search_spaces.references import REFERENCES


def describe(network: Network) -> dict[str, Any]:
    return {
        "input": list(network.input),
        "classes": network.classes,
        "fingerprint": network.fingerprint,
        **costs(network).counted(),
        "stages": [asdict(stage) for stage in stage_costs(network) if stage.macs or stage.params],
    }


def describe_references() -> list[dict[str, Any]]:
    """Describes each reference network as it was published."""
    return [
        {"name": name, "input": task.input, "classes": task.classes, **costs(build(task)).counted()}
        for name, (build, task) in REFERENCES.items()
    ]
