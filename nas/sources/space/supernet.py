"""A run's supernet: taken from a run beside it or else trained, and its subnets as a space."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random

from evaluators.model import weights_digest
from evaluators.training.sandwich import STEP_COST
from evaluators.training.trainer import RECIPE, Job
from evaluators.training.weight_sharing import is_subnet
from nas.budgets.budget import Budget
from nas.budgets.units import format_cost, format_duration
from nas.execution.executor import Executor
from nas.execution.inputs import Inputs
from nas.execution.throughput import MIN_SECONDS, Throughput
from nas.files import write_atomically
from nas.runs.results import Results
from nas.runs.state import Supernet
from nas.samplers.budget_fitting import Proposal, budget_usage, built, fit
from nas.samplers.context import SearchContext
from nas.samplers.extremes import smallest_within
from nas.samplers.screening import best_scored, most_promising, styled
from nas.sources.base import Window
from nas.sources.space.planner import MAX_EPOCHS, largest_tier, tier_usage
from nas.workers.messages import Finished
from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.network import Network
from search_spaces.spaces.random_choices import completed, draw
from search_spaces.spaces.space import Choices, Choose, Space, TaskShape

# The numbers in this file were chosen by hand.
SHARE = 0.65  # of the time, for training one

_ELASTIC_KERNELS = {"stage*.block1.kernel": 5}  # where maps shrink, and a wide kernel helps most
_RESOLUTIONS = 3
_SUBNETS = 48  # that training draws from
_RANGE = 16  # the largest network's MACs, over those of the smallest that is trained
_LARGE_ENOUGH = 0.5  # of the MACs of the supernet that this run would train


def family(space: Space, largest: Choices) -> Space:
    """Returns the space of the networks that can take all their weights from the largest."""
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


def family_of(context: SearchContext, choices: Choices) -> tuple[SearchContext, Proposal]:
    """Returns the context for searching a supernet's subnets, and the supernet itself."""
    space = family(context.space, choices)
    within = replace(context, space=space, smallest=smallest_within(space, context.budget))
    return within, built(space, choices, budget_usage(context.budget))


def largest_choices(context: SearchContext, throughput: Throughput, seconds: float) -> Choices:
    return completed(context.space, _largest(context, throughput, seconds).used, Random(0))


def _largest(context: SearchContext, throughput: Throughput, seconds: float) -> Proposal:
    """Returns a supernet that would train well in this time."""
    rng, space = Random(f"{context.seed} supernet"), context.space
    usage = tier_usage(
        context, throughput, largest_tier(context, throughput, seconds / STEP_COST)[0]
    )
    wide = replace(
        space, styles=tuple({**style, **_ELASTIC_KERNELS} for style in space.styles or [{}])
    )
    ideas = islice(styled(replace(context, space=wide), rng), context.affordable(48, seconds=2))
    return best_scored(most_promising(context, ideas, usage, rng)).proposal


def find_reusable(
    context: SearchContext, digest: str, throughput: Throughput, window: Window
) -> Results | None:
    """Returns the run beside this one whose supernet suits it, and has had the most training."""
    stored = sorted(_siblings(throughput.inputs, digest), key=lambda pair: -pair[1].seconds)
    if not stored:
        return None
    own = _largest(context, throughput, SHARE * max(window.seconds, MIN_SECONDS))
    for run, supernet in stored:
        with suppress(InputError):  # This is raised if none of its subnets fits the budget.
            family_of(context, supernet.choices)
            if supernet.macs >= _LARGE_ENOUGH * own.costs.macs:
                return run
    return None


def _siblings(inputs: Inputs, space_digest: str) -> Iterator[tuple[Results, Supernet]]:
    """The data's digest covers the split, so their supernets have not seen our test images."""
    folder, teacher = inputs.setup.folder, inputs.teaching.teacher
    shared = {
        "space_digest": space_digest,
        "data_digest": inputs.data.digest,
        "teacher_digest": teacher and weights_digest([teacher]),
        "task": inputs.options.task,
        "objective": inputs.options.objective,
    }
    for file in sorted(folder.path.resolve().parent.glob(f"*/{folder.supernet_file.name}")):
        with suppress(InputError):
            run = Results(file.parent)
            stored, supernet = run.folder.read_stored(), run.state.supernet
            if shared.items() <= stored.items() and supernet and supernet.recipe == RECIPE:
                yield run, supernet


def prepare(context: SearchContext, digest: str, executor: Executor, window: Window) -> None:
    """Gives the run its supernet file, by copying or by training, unless it has one."""
    run, file = executor.run, executor.run.folder.supernet_file
    if run.state.supernet is None:
        donor = find_reusable(context, digest, executor.throughput, window)
        if donor and donor.state.supernet:
            write_atomically(file, donor.folder.supernet_file.read_bytes())
            run.state.supernet = replace(donor.state.supernet, copied_from=donor.path.name)
            run.progress.note(f"Reusing the supernet of {donor.path}, without training it.")
        else:
            file.unlink(missing_ok=True)  # A copying may have been stopped.
            seconds = SHARE * max(window.seconds, 1)
            choices = largest_choices(context, executor.throughput, seconds)
            macs = family_of(context, choices)[1].costs.macs
            run.state.supernet = Supernet(choices, macs, seconds, RECIPE)
        run.record.save_state()
    supernet = run.state.supernet
    if not file.exists():
        done = train_supernet(context, supernet.choices, executor, supernet.seconds, file)
        supernet.images, supernet.seconds = done.images, done.seconds
        run.record.save_state()


def train_supernet(
    context: SearchContext, choices: Choices, executor: Executor, seconds: float, file: Path
) -> Finished:
    within, largest = family_of(context, choices)
    title = f"Supernet of {context.space.name}, up to {format_cost('macs', largest.costs.macs)}"
    executor.run.progress.note(f"{title}: training for up to {format_duration(seconds)}.")
    job = Job(
        largest.network,
        MAX_EPOCHS * executor.throughput.train_images,
        seconds,
        subnets=subnets(within, largest),
        distillation=executor.run.inputs.teaching.distillation(),
    )
    return executor.train_base(title, job, file)


def subnets(within: SearchContext, largest: Proposal) -> list[Network]:
    """Returns those to train, smallest first, evenly spread in the logarithm of their MACs."""
    rng, space = Random(f"{within.seed} subnets"), within.space
    count = within.affordable(_SUBNETS, 2)
    proposals = {}
    for step in range(count):
        macs = largest.costs.macs * _RANGE ** (step / count - 1)
        usage = budget_usage(Budget({"macs": max(macs, within.smallest.costs.macs)}))
        # The larger a subnet, the more of its choices are the largest's.
        kept = {name: own for name, own in largest.choices.items() if rng.random() < step / count}
        proposal = fit(space, draw(space, rng) | kept, usage, within.smallest.choices, rng)
        proposals[proposal.network.fingerprint] = proposal
    return [p.network for p in sorted(proposals.values(), key=lambda p: p.costs.macs)]
