"""Choosing a kit's networks, and writing its folder."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from evaluators.hardware.kit import kit_files
from evaluators.hardware.sample_networks import sample_networks
from evaluators.hardware.target import Target
from evaluators.runtimes import runtime_of
from nas.files import write_folder
from nas.progress import Progress
from search_spaces.graph.network import Network

# Each is a count of networks, then the limits that `sample_networks` takes. They were chosen by
# hand. Large networks are few, because their weights make up most of a kit's size.
_SMALL = (350, 2e8, 4e5)
_LARGE = (50, 8e8, 6e6, 1e8)
_TINY = (60, 2e7, 1e5)  # for a microcontroller, to which each has to be flashed


def profiling_networks(target: Target) -> Iterator[Network]:
    sizes = (_SMALL, _LARGE) if runtime_of(target).can_time else (_TINY,)
    for seed, (count, *limits) in enumerate(sizes):
        yield from islice(sample_networks(seed, *limits), int(count))


def write_kit(
    folder: Path, target: Target, networks: Iterable[Network], progress: Progress
) -> None:
    write_folder(folder, kit_files(target, networks, progress.status, progress.note))
