"""Finding the network that a name means, and describing it."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nas.budgets.units import parse_shape
from nas.runs.run import Pick, Run, open_run
from nas.study.settings import MOST_CLASSES, check_range
from search_spaces.errors import InputError
from search_spaces.graph.costs import costs, stage_costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.graph.serialization import from_json, retargeted
from search_spaces.references import REFERENCES
from search_spaces.spaces.space import Task

IMAGENET = Task((3, 224, 224), 1000)
_LARGEST_FILE = 16_000_000


def find_run(name: str | os.PathLike[str]) -> Run | None:
    return open_run(name) if name not in REFERENCES and Path(name).is_dir() else None


def find_network(name: str | os.PathLike[str], pick: Pick = None) -> Network:
    """A run's pick, a network's JSON file, or a reference network as published."""
    path = Path(name)
    if run := find_run(name):
        return run.network(pick)
    if pick is not None:
        raise InputError(f"--pick chooses from a run, and {name} is not one")
    if name in REFERENCES:
        return REFERENCES[str(name)](IMAGENET)
    if not path.is_file():
        raise InputError(
            f"{name} is no run, network file or reference network ({', '.join(REFERENCES)})"
        )
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{name} is over 16 MB, too large for a network's JSON file")
    try:
        return from_json(path.read_bytes())
    except InputError as error:
        raise InputError(f"{name}: {error}; give an export's network.json") from None


def inspect(
    network: str | os.PathLike[str],
    *,
    pick: Pick = None,
    input: str | Shape | None = None,
    classes: int | None = None,
) -> dict[str, Any]:
    """The network's costs, in all and by stage."""
    check_range("classes", classes, 1, MOST_CLASSES)
    shape = None if input is None else parse_shape(input)
    return describe(retargeted(find_network(network, pick), shape, classes))


def describe(network: Network) -> dict[str, Any]:
    return {
        "input": list(network.input),
        "classes": network.classes,
        "fingerprint": network.fingerprint,
        **costs(network)._asdict(),
        "stages": [asdict(stage) for stage in stage_costs(network) if stage.macs],
    }
