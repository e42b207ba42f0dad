"""Finding the trained model that a name means: one to start from, or to learn from."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file

from evaluators.compression.packing import unpack
from evaluators.data.dataset import Dataset, Split, load_dataset
from evaluators.data.examples import TEST, TRAIN, VAL, Report
from evaluators.training.inference import trained_module
from evaluators.training.model import Model
from nas.models.networks import NETWORK_FILE, Found, Source, find_run, find_source, label
from nas.runs.run import Pick, Run
from search_spaces.backends.module import NetworkModule
from search_spaces.errors import InputError
from search_spaces.graph.ops import Shape
from search_spaces.graph.rewriting import as_logits
from search_spaces.spaces.space import TaskShape


class Pretrained(NamedTuple):
    name: str
    source: Source
    stored: Found | None = None  # a run's or an export's, whose input is set
    classes: list[str] | None = None  # in the order of its logits, if it names them
    run: Run | None = None
    facts: Mapping[str, Any] = {}  # a run's settings, or an export's like them

    def caveats(self, data: Dataset) -> list[str]:
        """Why accuracies on this data may be too high, if they may."""
        is_known = self.facts.get("data_digest") == data.digest
        if self.run and not is_known:  # the same pictures, saved another way, are not recognised
            learned = {*self.run.folder.read_split().get(TRAIN, {}).values()}
            is_known = self.classes != data.classes or not learned.isdisjoint(data.train.digests)
        if is_known:
            return [*self.facts.get("caveats", ())]
        return [
            f"It is not known which images {self.name} has learned. If any are among those held "
            "out, these accuracies are too high; train, val and test folders keep your own split."
        ]

    def found_for(self, task: TaskShape, input: Shape | None = None) -> Found:
        """At its own size if it has one; or else at `input`, or as near the task's as it runs."""
        found = self.stored
        if found is None:
            found = self.source.sized_for(input) if input else self.source.nearest_to(task)
        if not (found.trained and found.weights):
            raise InputError(
                f"{self.name} has no trained weights; `nas train {self.source.name}` gives it some"
            )
        return found._replace(network=as_logits(found.network), credit=found.credit or self.name)


def find_pretrained(name: Any, pick: Pick = None) -> Pretrained:
    source = find_source(name, pick, weights=True)
    if run := find_run(name):
        module, credit = run.module(pick), run.credit(run.pick(pick))
        stored = Found(module.network, module.state_dict(), True, _credit("run", name, credit))
        return Pretrained(
            label(name), source, stored, run.settings["class_names"], run, run.settings
        )
    if isinstance(name, str | os.PathLike) and Path(name, NETWORK_FILE).exists():
        return _exported(Path(name), source)
    return Pretrained(label(name), source)


def _credit(kind: str, name: Any, earlier: str | None) -> str:
    return f"the {kind} {label(name)}" + (f", from {earlier}" if earlier else "")


def _exported(folder: Path, source: Source) -> Pretrained:
    network = source.sized_for(None).network
    try:
        facts = json.loads((folder / "model.json").read_bytes())
        weights = load_file(folder / "model.safetensors")
        if facts["packed"]:
            weights = unpack(weights, NetworkModule(network).state_dict())
        weights = trained_module(network, weights).state_dict()
        credit = _credit("export", folder, facts["weights_from"])
        stored = Found(network, weights, facts["trained"], credit)
        classes = [*map(str, facts["classes"])] if facts["data"] else None
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{folder} is not a whole export ({reason}); export it again") from None
    return Pretrained(label(folder), source, stored, classes, None, facts)


def weights_digest(models: Sequence[Found | Model]) -> str:
    digest = hashlib.sha256()
    for one in models:
        digest.update(one.network.fingerprint.encode())
        for _, weight in sorted((one.weights or {}).items()):
            digest.update(weight.contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


class History(NamedTuple):
    """What the weights that a run will use have already seen, as far as that is known."""

    seed: int  # of the split
    split: Split | None  # to keep, if it is of the same images
    learned: set[str]  # digests of images that cannot be held out

    @classmethod
    def of(cls, models: Sequence[Pretrained | Run | None], seed: int) -> "History":
        runs = [one.run if isinstance(one, Pretrained) else one for one in models]
        known = [run for run in runs if run]
        splits, learned = [run.folder.read_split() for run in known], set()
        for split in filter(None, splits):
            # A copy on both sides of a run's own split has been reported, and keeps its place.
            learned |= {*split[TRAIN].values()} - {*split[VAL].values(), *split[TEST].values()}
        if not known:
            seeds = (one.facts.get("split_seed") for one in models if isinstance(one, Pretrained))
            return cls(next((one for one in seeds if isinstance(one, int)), seed), None, learned)
        return cls(known[0].settings["split_seed"], splits[0], learned)

    def load(
        self, source: Any, shape: Shape | None, accept: Callable[[TaskShape], Shape], report: Report
    ) -> Dataset:
        """Split so that nothing which was learned is held out."""
        return load_dataset(source, self.seed, shape, self.split, accept, self.learned, report)
