"""A run's supernet: taken from a run beside it or else trained, and its subnets as a space."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from random import Random
from typing import Any

from safetensors.torch import save

from evaluators.training.sandwich import STEP_COST
from evaluators.training.trainer import RECIPE, Job, Trained
from evaluators.training.weight_sharing import is_subnet
from nas.budgets.budget import Budget
from nas.budgets.units import format_cost, format_duration
from nas.files import write_atomically
from nas.runs.folder import RunFolder
from nas.runs.run import Run, open_run
from nas.samplers.budget_fitting import Proposal, budget_usage, built, fit
from nas.samplers.context import SearchContext
from nas.samplers.extremes import smallest_within
from nas.samplers.random_choices import completed, draw
from nas.samplers.screening import best_scored, most_promising, styled
from nas.study.planning import MAX_EPOCHS, Throughput, largest_tier, tier_usage
from nas.study.workbench import Workbench
from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.network import Network
from search_spaces.spaces.space import Choices, Choose, Space, TaskShape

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

    def assemble(choose: Choose, task: TaskShape) -> Network:
        if not is_subnet(network := space.assemble(choose, task), parent):
            raise Unbuildable("they need a layer that the supernet lacks")
        return network

    return replace(space, decisions=decisions, assemble=assemble, styles=())


def _within(context: SearchContext, largest: Choices) -> SearchContext:
    space = family(context.space, largest)
    return replace(context, space=space, smallest=smallest_within(space, context.budget))


def family_of(context: SearchContext, choices: Choices) -> tuple[SearchContext, Proposal]:
    """The context of a supernet's subnets, and the supernet."""
    within = _within(context, choices)
    return within, built(within.space, choices, budget_usage(context.budget))


def largest_choices(context: SearchContext, throughput: Throughput, seconds: float) -> Choices:
    return completed(context.space, _largest(context, throughput, seconds).used, Random(0))


def _largest(context: SearchContext, throughput: Throughput, seconds: float) -> Proposal:
    """Of a supernet that would train well in this time."""
    rng, space = Random(f"{context.seed} supernet"), context.space
    usage = tier_usage(
        context, throughput, largest_tier(context, throughput, seconds / STEP_COST)[0]
    )
    wide = replace(space, styles=tuple({**one, **_ELASTIC_KERNELS} for one in space.styles or [{}]))
    ideas = islice(styled(replace(context, space=wide), rng), context.affordable(48, seconds=2))
    return best_scored(most_promising(context, ideas, usage, rng)).proposal


def find_supernet(
    context: SearchContext,
    throughput: Throughput,
    seconds: float,
    folder: RunFolder,
    settings: Mapping[str, Any],
) -> Run | None:
    """The run beside this one whose supernet suits it, and has had the most training."""
    stored = sorted(_siblings(folder, settings), key=lambda run: -run.facts["supernet"]["seconds"])
    least = (
        _LARGE_ENOUGH * _largest(context, throughput, SHARE * seconds).costs.macs if stored else 0
    )
    for run in stored:
        with suppress(InputError):  # none of its subnets fits the budget
            _within(context, run.facts["supernet"]["choices"])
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
    context: SearchContext, throughput: Throughput, bench: Workbench, source: Run | None
) -> tuple[SearchContext, Proposal | None]:
    """The context for a search of its subnets, and the largest if that is within the budget."""
    record, file = bench.record, bench.folder.supernet_file
    if "supernet" not in record.facts():
        if source:
            write_atomically(file, source.folder.supernet_file.read_bytes())
            record.set_fact("supernet", source.facts["supernet"] | {"from": source.path.name})
            bench.progress.note(f"Reusing the supernet of {source.path}, without training it.")
        else:
            file.unlink(missing_ok=True)  # from a copying that was stopped
            seconds = SHARE * max(bench.clock.left, 1)
            choices = largest_choices(context, throughput, seconds)
            macs = family_of(context, choices)[1].costs.macs
            fact = {"choices": choices, "macs": macs, "seconds": seconds}
            record.set_fact("supernet", fact | {"recipe": RECIPE})
    within, largest = family_of(context, record.facts()["supernet"]["choices"])
    if not file.exists():
        _train(within, largest, bench)
    return within, largest if largest.usage <= 1 else None


def _train(within: SearchContext, largest: Proposal, bench: Workbench) -> None:
    fact = bench.record.facts()["supernet"]
    title = f"Supernet of up to {format_cost('macs', largest.costs.macs)}"
    bench.progress.note(f"{title}: training for up to {format_duration(fact['seconds'])}.")
    images, parts = MAX_EPOCHS * len(bench.data.train), subnets(within, largest)

    def store(trained: Trained) -> None:
        done = {"images": trained.images, "seconds": trained.seconds}
        bench.record.set_fact("supernet", fact | done)
        write_atomically(bench.folder.supernet_file, save(trained.weights))

    job = Job(
        largest.network, images, fact["seconds"], subnets=parts, distillation=bench.distillation
    )
    bench.prepare("supernet", title, job, store)


def subnets(within: SearchContext, largest: Proposal) -> list[Network]:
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
