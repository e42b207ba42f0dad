"""Reads again some of the images that a run was trained, validated or tested on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evaluators.data import DOWNLOADS, named_set
from evaluators.data.decoding import decode
from evaluators.data.downloads import is_fetched
from evaluators.data.examples import TEST
from evaluators.data.pixels import Pixels, rows_of
from evaluators.data.sources import list_examples
from nas.runs.results import Results
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape


class Sample(NamedTuple):
    pixels: Pixels
    labels: Tensor


def sample_splits(
    run: Results, shape: Shape, limits: Mapping[str, int], location: Any = None
) -> dict[str, Sample]:
    """Returns up to so many images of each named split, without any that have changed.

    It downloads nothing, and raises InputError if the images are gone.
    """
    settings, split = run.settings, run.folder.read_split()
    source = settings.data_source(location)
    name = named_set(source.location)
    if source.location is None or (name in DOWNLOADS and not is_fetched(name)):
        raise InputError(f"the images of {run.path} are not at hand")
    numbers = {name: number for number, name in enumerate(settings.class_names)}
    listed = [example for example in list_examples(source).examples if example.label in numbers]
    samples = {}
    for side, limit in limits.items():
        # A split is in the order of its images' digests, so its first ones are a fair sample.
        digests = dict(list(split[side].items())[:limit])
        examples = [example for example in listed if example.name in digests]
        rows = []
        if examples:
            decoded = decode(
                examples, shape, exact=side == TEST, with_thumbnails=False, **settings.preprocessing
            )
            rows = [
                row for row, e in enumerate(examples) if decoded.digests[row] == digests[e.name]
            ]
            rows.sort(key=decoded.digests.__getitem__)
        if not rows:
            raise InputError(f"the {side} images of {run.path} have changed or gone")
        labels = torch.tensor([numbers[examples[row].label] for row in rows])
        samples[side] = Sample(rows_of(decoded.pixels, rows), labels)
    return samples
