"""Deciding whether a search starts from pretrained backbones, and from which."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from torch.utils.data import Dataset

from evaluators.data.decoding import natural_shape
from evaluators.data.examples import Example, Report
from evaluators.data.provenance import is_imagenet_training_file
from evaluators.data.sources import list_examples
from evaluators.runtimes import ConversionError
from nas.budgets.units import ENERGY, LATENCY
from nas.models.loader import load_model
from nas.models.names import TIMM
from nas.options.declaration import AUTO, SEARCH, Options
from nas.options.resolution import resolve, space_names
from nas.progress import Progress
from nas.runs.folder import RunFolder
from nas.sources.backbones.catalogue import FAMILIES
from nas.sources.pretrained.sizes import MIN_PHOTO_SIDE
from nas.targets.deployment import Deployment
from search_spaces.errors import InputError
from search_spaces.importing.models import check_hub, downloaded

# Each of these options says how to search a space, and so keeps the search to it.
_SPACE_OPTIONS = ("sampler", "evaluator", "trials", "teacher")
_CUT_OPTIONS = {"method", "criterion", "ranks", "schedule"}

# Both were chosen by hand. At fewer pixels, cutting layers loses less than shrinking the image.
_USEFUL_INPUT = (3, 96, 96)
_PEEKED_PAIRS = 16

_RACING = "pretrained backbones beside the {} space, because these are photos (see --from none)"


def choose_start(options: Options, progress: Progress) -> Options:
    """Returns the options with their backbones, if any. A run goes on as it began."""
    if options.command != SEARCH or options.data is None:
        return options
    if options.from_ == (AUTO,) and not _CUT_OPTIONS & options.given.keys():
        stored = _stored(options)
        chosen = stored.get("backbones", ()) if stored else _within_budget(options, AUTO)
        return replace(options, backbones=tuple(chosen))
    if "from_" in options.given:
        return options
    stored = _stored(options)
    if not {"space", "evaluator"} & options.given.keys() and not options.decisions:
        # Release 0.1 could cut one pretrained model by default, and such a run goes on that way.
        cutting = resolve(SEARCH, {**options.given, "from_": AUTO})
        earlier = stored or _stored(cutting)
        if earlier.get("start") and earlier.get("from") and not earlier.get("backbones"):
            out, is_dry_run = options.out if stored else cutting.out, options.is_dry_run
            return replace(cutting, start=earlier["start"], out=out, is_dry_run=is_dry_run)
    if stored:
        return _starting(options, tuple(stored.get("backbones", ())), stored.get("start"))
    return _chosen(options, progress)


def _chosen(options: Options, progress: Progress) -> Options:
    (space,) = space_names(options)
    if isinstance(options.data, Iterator):
        reason = "an iterator cannot be looked at beforehand; --from auto adds pretrained models"
        return _starting(options, (), f"the {space} space from scratch, because {reason}")
    examples = _peeked(options, progress.status)
    shape = options.input or (natural_shape(examples) if examples else (1, 1, 1))
    backbones: tuple[str, ...] = ()
    if max(shape[1:]) < MIN_PHOTO_SIDE:
        reason = f"pretrained models are made for images of {MIN_PHOTO_SIDE} pixels and more"
    elif options.input and shape[0] != 3:
        reason = "pretrained models take colour images, and --input asks for grey"
    elif 2 * sum(is_imagenet_training_file(example.name) for example in examples) > len(examples):
        reason = "pretrained models have learned these images of ImageNet's, and cannot be tested"
    elif space not in FAMILIES:
        reason = "no pretrained model belongs to it; --from auto adds those of other families"
    elif options.decisions:
        reason = "decisions are pinned, which a pretrained model would not keep"
    elif given := [name for name in _SPACE_OPTIONS if name in options.given]:
        reason = f"--{given[0]} is for that"
    elif os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        reason = "HF_HUB_OFFLINE is set; --from auto uses weights that were downloaded before"
    elif not (backbones := _within_budget(options, space)):
        reason = "no pretrained model fits the budget whole; --from auto cuts one to fit"
    elif not options.is_dry_run and (failure := _download(backbones, progress)):
        backbones, reason = (), f"pretrained weights could not be had: {failure}"
    if backbones:
        return _starting(options, backbones, _RACING.format(space))
    return _starting(options, (), f"the {space} space from scratch, because {reason}")


def _starting(options: Options, backbones: tuple[str, ...], start: str | None) -> Options:
    from_ = (AUTO,) if backbones else ()
    return replace(options, from_=from_, backbones=backbones, start=start)


def _stored(options: Options) -> Mapping[str, Any]:
    folder = RunFolder(options.out)
    return folder.read_stored() if folder.settings_file.exists() else {}


def _within_budget(options: Options, family: str) -> tuple[str, ...]:
    """Returns the backbones that fit at a useful input. Nothing is downloaded to find that out."""
    deployment, fitting = Deployment(options.target, options.profile), []
    is_timed = options.budget.limits.keys() & {LATENCY, ENERGY}
    for name in FAMILIES[family]:
        network = load_model(TIMM + name).sized_for(_USEFUL_INPUT).with_classes(2).network
        with suppress(ConversionError):  # The target cannot run this one.
            deployment.runtime.check(network, options.target.precision)
            costs = deployment.costs(network)
            if is_timed and (measured := deployment.measure([network])[0]):
                costs = measured.applied_to(costs)
            limits = options.budget.limits.items()
            if all((getattr(costs, metric) or 0) <= limit for metric, limit in limits):
                fitting.append(name)
    return tuple(fitting)


def _download(backbones: tuple[str, ...], progress: Progress) -> InputError | None:
    """Fetches the weights that are not here yet, and returns the first failure."""
    if not (missing := [name for name in backbones if not downloaded(name)]):
        return None
    progress.note(f"Asking Hugging Face for pretrained backbones: {', '.join(missing)}.")
    try:
        with progress.paused():
            check_hub(missing[0])
        for name in missing:
            load_model(TIMM + name, weights=True, progress=progress)
    except InputError as error:
        return error
    return None


def _peeked(options: Options, report: Report) -> Sequence[Example]:
    """A Dataset's items are slow to read, so only its first ones are."""
    data = options.data
    if isinstance(data, Mapping):
        data = next(iter(data.values()), [])
    if isinstance(data, Dataset | list) and len(few := list(islice(iter(data), _PEEKED_PAIRS))) > 3:
        data = few
    return list_examples(replace(options.data_source, location=data), report).examples
