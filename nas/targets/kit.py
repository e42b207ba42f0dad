"""A kit: ONNX files and a runner, for a device that cannot run this project."""

import json
from collections.abc import Iterable, Iterator
from inspect import getsource
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader

from evaluators.hardware import stopwatch
from evaluators.hardware.latency import drift_reference
from evaluators.hardware.target import Target
from evaluators.runtimes import runtime_of
from nas.files import write_folder
from nas.progress import Progress
from nas.targets.samples import sample_networks
from nas.targets.timings import RUNNER_HEADER
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.serialization import to_json

FORMAT = 1
INDEX = "kit.json"

_SMALL = (350, 2e8, 4e5)  # networks, and their most MACs and parameters
_LARGE = (50, 8e8, 6e6, 1e8)  # and their least MACs; few, since weights make up the kit's size


class Kit(NamedTuple):
    folder: Path
    target: Target

    @classmethod
    def open(cls, folder: Path) -> "Kit":
        try:
            index = json.loads((folder / INDEX).read_bytes())
            version, target = index["format"], Target.parse(index["target"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"{folder} is not a kit; give --kit the folder that `nas profile --kit` wrote"
            ) from None
        if version != FORMAT:
            raise InputError(f"{folder} has kit format {version!r}; upgrade nas to open it")
        return cls(folder, target)

    def networks(self) -> dict[str, Path]:
        """Each network's JSON file, by name."""
        return {file.stem: file for file in self.folder.glob("networks/[!.]*.json")}


def profiling_networks() -> Iterator[Network]:
    for seed, (count, *limits) in enumerate((_SMALL, _LARGE)):
        yield from (network for _, network in islice(sample_networks(seed, *limits), int(count)))


def write_kit(
    folder: Path, target: Target, networks: Iterable[Network], progress: Progress
) -> None:
    """Files are named by fingerprint, and hold stand-in weights."""
    runtime = runtime_of(target)
    loader = runtime.kit_loader()
    if loader is None:
        raise InputError(f"{runtime.name} has no kits; run `nas profile` on that machine")

    def files() -> Iterator[tuple[str, bytes]]:
        yield INDEX, json.dumps({"format": FORMAT, "target": str(target)}).encode()
        template = Environment(loader=PackageLoader("nas.targets", "."), keep_trailing_newline=True)
        timing = getsource(stopwatch).partition('"""\n')[2]
        runner = template.get_template("kit_runner.py.jinja").render(
            target=target,
            stopwatch=timing,
            header=RUNNER_HEADER,
            loader=loader,
            suffix=runtime.suffix,
        )
        yield "run.py", runner.encode()
        yield (
            f"reference{runtime.suffix}",
            runtime.random_weight_file(drift_reference(), target.precision),
        )
        for number, network in enumerate(networks, start=1):
            progress.status(f"Writing network {number}")
            name = f"networks/net-{network.fingerprint}"
            yield f"{name}.json", to_json(network).encode()
            yield f"{name}{runtime.suffix}", runtime.random_weight_file(network, target.precision)

    write_folder(folder, files())
