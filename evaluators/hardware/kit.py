"""A kit: networks and a script that times them, for a device that cannot run this project."""

import gzip
import json
from collections.abc import Callable, Iterable, Iterator
from inspect import getsource
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader

from evaluators.hardware import stopwatch
from evaluators.hardware.latency import drift_reference
from evaluators.hardware.target import Target
from evaluators.hardware.timings import RUNNER_HEADER
from evaluators.runtimes import ConversionError, runtime_of
from search_spaces.errors import InputError
from search_spaces.graph.network import Network
from search_spaces.graph.serialization import to_json

FORMAT = 2  # Format 1 had no compressed files.
INDEX = "kit.json"
_MAX_PLAIN_BYTES = 100_000  # A larger network is compressed; chosen by hand.


class Kit(NamedTuple):
    folder: Path
    target: Target

    @classmethod
    def open(cls, folder: Path) -> "Kit":
        try:
            index = json.loads((folder / INDEX).read_bytes())
            version = index["format"]
            target = Target.parse(index["target"])
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"{folder} is not a kit; give --kit the folder that `nas profile --kit` wrote"
            ) from None
        if version not in range(1, FORMAT + 1):
            raise InputError(f"{folder} has kit format {version!r}; upgrade nas to open it")
        return cls(folder, target)

    def networks(self) -> dict[str, Path]:
        """Returns each network's JSON file, by the network's name."""
        return {file.stem: file for file in self.folder.glob("networks/[!.]*.json")}


def kit_files(
    target: Target,
    networks: Iterable[Network],
    show_status: Callable[[str], None],
    show_note: Callable[[str], None],
) -> Iterator[tuple[str, bytes]]:
    """Yields each file's name and content. Networks have random weights, never trained ones."""
    runtime = runtime_of(target)
    yield INDEX, json.dumps({"format": FORMAT, "target": str(target)}).encode()
    if runtime.can_time:  # Otherwise the device runs no Python, and is timed by its own firmware.
        yield "run.py", _runner_source(target).encode()
        reference = runtime.random_weight_file(drift_reference(), target.precision)
        yield f"reference{runtime.suffix}.gz", gzip.compress(reference, mtime=0)
    for number, network in enumerate(networks, start=1):
        show_status(f"Writing network {number}")
        name = f"net-{network.fingerprint}"
        try:
            file = runtime.random_weight_file(network, target.precision)
        except ConversionError as error:
            show_note(f"The kit leaves out {name}: {error}.")
            continue
        yield f"networks/{name}.json", to_json(network).encode()
        if runtime.can_time and len(file) > _MAX_PLAIN_BYTES:  # `run.py` decompresses it.
            yield f"networks/{name}{runtime.suffix}.gz", gzip.compress(file, mtime=0)
        else:
            yield f"networks/{name}{runtime.suffix}", file


def _runner_source(target: Target) -> str:
    runtime = runtime_of(target)
    loader = runtime.kit_loader()
    if loader is None:
        raise InputError(f"{runtime.name} has no kits; run `nas profile` on that machine")
    templates = Environment(loader=PackageLoader(__package__, "."), keep_trailing_newline=True)
    return templates.get_template("kit_runner.py.jinja").render(
        target=target,
        package=runtime.package,
        suffix=runtime.suffix,
        stopwatch=getsource(stopwatch).partition('"""\n')[2],  # without its docstring
        loader=loader,
        header=RUNNER_HEADER,
    )
