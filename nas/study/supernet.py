"""A run's supernet: taken from a run beside it or else trained, and its subnets as a space."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from random import Random
from typing import Any

from safetensors.torch import save

from evaluators.training.sandwich import STEP_COST
from evaluators.training.sharing import is_subnet
from evaluators.training.trainer import RECIPE, Job, Trained
from nas.budgets.budget import Budget
from nas.budgets.units import format_cost, format_duration
from nas.runs.folder import RunFolder, write_atomically
from nas.runs.run import Run, open_run
from nas.sampling.drawing import completed, draw
from nas.sampling.extremes import smallest_within
from nas.sampling.fitting import Proposal, budget_usage, built, fit
from nas.sampling.ground import Ground
from nas.sampling.screening import best_scored, most_promising, styled
from nas.study.planning import MOST_EPOCHS, Pace, largest_tier, tier_usage
from nas.study.workbench import Workbench
from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.network import Network
from search_spaces.spaces.space import Choices, Choose, Space, Task

SHARE = 0.65  # of the time, for training one

_ELASTIC_KERNELS = {"stage*.block1.kernel": 5}  # where maps shrink, and a wide kernel helps most
_SHARED_SETTINGS = ("space_digest", "data_digest", "teacher_digest", "objective")
_RESOLUTIONS = 3
_SUBNETS = 48  # that training draws from
_RANGE = 16  # the largest network's MACs, over those of the smallest that is trained
_LARGE_ENOUGH = 0.5  # of the MACs of the supernet that this run would train


def family(space: Space, largest: Choices) -> Space:
    """The networks that can take all their weights from the largest: its numbers, or lower ones."""
    parent, decisions = space.build(largest).network, {}
    for name, options in space.decisions.items():
        own = options.index(largest[name])
        first = own if isinstance(largest[name], str | bool) else 0
        first = max(first, own + 1 - _RESOLUTIONS) if name == "resolution" else first
        decisions[name] = options[first : own + 1]

    def assemble(choose: Choose, task: Task) -> Network:
        if not is_subnet(network := space.assemble(choose, task), parent):
            raise Unbuildable("they need a layer that the supernet lacks")
        return network

    return replace(space, decisions=decisions, assemble=assemble, styles=())


def _within(ground: Ground, largest: Choices) -> Ground:
    space = family(ground.space, largest)
    return replace(ground, space=space, smallest=smallest_within(space, ground.budget))


def family_of(ground: Ground, choices: Choices) -> tuple[Ground, Proposal]:
    """The ground of a supernet's subnets, and the supernet."""
    within = _within(ground, choices)
    return within, built(within.space, choices, budget_usage(ground.budget))


def largest_choices(ground: Ground, pace: Pace, seconds: float) -> Choices:
    return completed(ground.space, _largest(ground, pace, seconds).used, Random(0))


def _largest(ground: Ground, pace: Pace, seconds: float) -> Proposal:
    """Of a supernet that would train well in this time."""
    rng, space = Random(f"{ground.seed} supernet"), ground.space
    usage = tier_usage(ground, pace, largest_tier(ground, pace, seconds / STEP_COST)[0])
    wide = replace(space, styles=tuple({**one, **_ELASTIC_KERNELS} for one in space.styles or [{}]))
    ideas = islice(styled(replace(ground, space=wide), rng), ground.affordable(48, seconds=2))
    return best_scored(most_promising(ground, ideas, usage, rng)).proposal


def find_supernet(
    ground: Ground, pace: Pace, seconds: float, folder: RunFolder, settings: Mapping[str, Any]
) -> Run | None:
    """The run beside this one whose supernet suits it, and has had the most training."""
    stored = sorted(_siblings(folder, settings), key=lambda run: -run.facts["supernet"]["seconds"])
    least = _LARGE_ENOUGH * _largest(ground, pace, SHARE * seconds).costs.macs if stored else 0
    for run in stored:
        with suppress(InputError):  # none of its subnets fits the budget
            _within(ground, run.facts["supernet"]["choices"])
            if run.facts["supernet"]["macs"] >= least:
                return run
    return None


def _siblings(folder: RunFolder, settings: Mapping[str, Any]) -> Iterator[Run]:
    """The data's digest covers the split, so their supernets have not seen our test images."""
    for file in sorted(folder.path.resolve().parent.glob(f"*/{folder.supernet_file.name}")):
        with suppress(InputError):
            run = open_run(file.parent)
            alike = all(run.settings.get(key) == settings.get(key) for key in _SHARED_SETTINGS)
            if alike and run.facts.get("supernet", {}).get("recipe") == RECIPE:
                yield run


def open_supernet(
    ground: Ground, pace: Pace, bench: Workbench, source: Run | None
) -> tuple[Ground, Proposal | None]:
    """The ground for a search of its subnets, and the largest if that is within the budget."""
    record, file = bench.record, bench.folder.supernet_file
    if "supernet" not in record.facts():
        if source:
            write_atomically(file, source.folder.supernet_file.read_bytes())
            record.set_fact("supernet", source.facts["supernet"] | {"from": source.path.name})
            bench.progress.note(f"Reusing the supernet of {source.path}, without training it.")
        else:
            file.unlink(missing_ok=True)  # from a copying that was stopped
            seconds = SHARE * max(bench.clock.left, 1)
            choices = largest_choices(ground, pace, seconds)
            macs = family_of(ground, choices)[1].costs.macs
            fact = {"choices": choices, "macs": macs, "seconds": seconds}
            record.set_fact("supernet", fact | {"recipe": RECIPE})
    within, largest = family_of(ground, record.facts()["supernet"]["choices"])
    if not file.exists():
        _train(within, largest, bench)
    return within, largest if largest.usage <= 1 else None


def _train(within: Ground, largest: Proposal, bench: Workbench) -> None:
    fact = bench.record.facts()["supernet"]
    title = f"Supernet of up to {format_cost('macs', largest.costs.macs)}"
    bench.progress.note(f"{title}: training for up to {format_duration(fact['seconds'])}.")
    images, parts = MOST_EPOCHS * len(bench.data.train), subnets(within, largest)

    def store(trained: Trained) -> None:
        done = {"images": trained.images, "seconds": trained.seconds}
        bench.record.set_fact("supernet", fact | done)
        write_atomically(bench.folder.supernet_file, save(trained.weights))

    job = Job(largest.network, images, fact["seconds"], subnets=parts, teaching=bench.teaching)
    bench.prepare("supernet", title, job, store)


def subnets(within: Ground, largest: Proposal) -> list[Network]:
    """Smallest first, and evenly spread in the logarithm of their MACs."""
    rng, space, count = (
        Random(f"{within.seed} subnets"),
        within.space,
        within.affordable(_SUBNETS, 2),
    )
    found = {}
    for step in range(count):
        macs = largest.costs.macs * _RANGE ** (step / count - 1)
        usage = budget_usage(Budget({"macs": max(macs, within.smallest.costs.macs)}))
        # The larger a subnet, the more of its choices are the largest's.
        kept = {name: one for name, one in largest.choices.items() if rng.random() < step / count}
        proposal = fit(space, draw(space, rng) | kept, usage, within.smallest.choices, rng)
        found[proposal.network.fingerprint] = proposal
    return [one.network for one in sorted(found.values(), key=lambda one: one.costs.macs)]
