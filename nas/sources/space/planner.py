"""Choosing the sizes of a space's networks, and dividing the time among trials and finalists."""

from itertools import islice
from math import floor, inf, log2, sqrt
from random import Random

from nas.budgets.units import format_cost, format_duration
from nas.execution.halving import HALVING
from nas.execution.throughput import MIN_SECONDS, Throughput
from nas.runs.state import Schedule, SpacePlan, Tier
from nas.samplers.budget_fitting import Usage
from nas.samplers.context import SearchContext
from nas.samplers.screening import most_promising, styled
from nas.sources.base import Window
from nas.sources.space.evaluators import EVALUATORS, PROXY, SUPERNET, TRAIN
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network

MAX_EPOCHS = 100

# Every number in this file was chosen by hand, on searches of the demo and of CIFAR-10 that took
# minutes on one or two cores. studies/search_race.py shows the effect of a change.
_ENOUGH_EPOCHS = 60  # Past this, more time buys a larger network only.
_IMAGES_PER_ROOT_SECOND = 19_000  # More time buys a larger network and more images in equal parts.
_TRIALS_PER_FINALIST = 30  # in images seen
_MIN_TRIALS_PER_TIER = 4  # if they can be made that short
_MIN_TRIAL_BATCHES = 12
_MAX_TRIALS, _MAX_TRIALS_PER_WORKER = 500, 50
_SECONDS_FOR_FOUR_TIERS = 100
_TIER_RATIO = 2.5  # of the costs of neighbouring tiers, at most
_TIER_HEADROOM = 1.15  # Networks fall short of their tier's cost, so it is set a little higher.
_TIME_EXPONENT = 0.6  # A network of a tenth the cost trains in about a quarter of the time.
_WIDENING, _MAX_WIDENINGS = 1.3, 6
_USUALLY_LEFT = 0.92  # of the time, after starting
_MARGIN = 0.8  # Predicted times are often too short, so a plan fills only this share.


def tier_usage(context: SearchContext, throughput: Throughput, tier: Tier) -> Usage:
    def usage(network: Network, costs: Costs) -> float:
        cost: float = getattr(costs, context.metrics[0])
        slowness = throughput.per_image(network) / tier.per_image
        return max(context.budget.usage(costs), cost / tier.cost, slowness)

    return usage


def make_plan(
    context: SearchContext,
    throughput: Throughput,
    evaluator: str,
    window: Window,
    earlier: SpacePlan | None = None,
) -> tuple[SpacePlan, Schedule]:
    """A plan that extends a run keeps the `earlier` one's trials, so that they stay comparable."""
    shares, slots, trials = EVALUATORS[evaluator], window.slots, window.length.trials
    left = max(window.seconds, MIN_SECONDS)
    # A number of trials is to give the same networks again, however long the start took. So the
    # time that is left is then rounded to the whole time over a power of two.
    rounded = _USUALLY_LEFT * window.end / 2 ** max(0, floor(log2(1.2 * window.end / left)))
    sized_for = max(rounded if trials else left, earlier.sized_for if earlier else 1.0)
    longest = shares.largest_share(slots) * sized_for
    final_images = _images_worth(throughput, longest)
    per_image = longest / final_images
    if evaluator == SUPERNET:  # Its subnets are trained already, however large they are.
        largest = {name: options[-1] for name, options in context.space.decisions.items()}
        per_image = throughput.per_image(context.space.build(largest).network)
    count = 4 if sized_for > _SECONDS_FOR_FOUR_TIERS and evaluator != PROXY else 3
    tiers, typical, sample = _tiers(context, throughput, per_image, count)
    if window.is_heat:
        tiers, typical = tiers[:1], typical[:1]

    working = max(left - throughput.closing(sample, typical), left / 2)
    mean, growth = sum(typical) / len(typical), 1.0
    trial_images = float(throughput.batch_size)  # A subnet needs only its batch norms' statistics.
    if evaluator == TRAIN:
        # On small data the finalists cannot use all of their time, so the trials' share grows.
        finals = 1.3 * max(typical[0], sum(typical) / slots) * MAX_EPOCHS * throughput.train_images
        whole = rounded if trials else working
        growth = max(1, (1 - finals / whole) / (shares.trials + shares.promotions))
        rounds = max(1, (trials or _MIN_TRIALS_PER_TIER * len(tiers)) / slots)
        seconds = _MARGIN * growth * shares.trials * whole / rounds - throughput.validation(mean)
        trial_images = min(final_images / _TRIALS_PER_FINALIST, seconds / mean)
        trial_images = max(trial_images, _MIN_TRIAL_BATCHES * throughput.batch_size)
    trial_images = earlier.trial_images if earlier else trial_images
    between_trials = trial_images * mean / slots  # The driver has this long to screen proposals.
    wanted = round(min(96, max(12, 16 * between_trials)))
    screened = context.affordable(wanted, max(1, between_trials / 2))
    return SpacePlan(tiers, sized_for, round(trial_images), screened), Schedule(
        deadline=window.start + working,
        final_images=MAX_EPOCHS * throughput.train_images,
        trial_images=0 if evaluator == PROXY else round(trial_images),
        trials_until=window.start + working * (_MARGIN if trials else growth * shares.trials),
        min_trials=len(tiers) if evaluator == PROXY else 1,
        max_trials=trials or max(_MAX_TRIALS, _MAX_TRIALS_PER_WORKER * slots),
        promotion_seconds=growth * shares.promotions * working,
        max_promoted_images=round(final_images / HALVING) if shares.promotions else 0,
        scores_trials=True,
    )


def largest_tier(
    context: SearchContext, throughput: Throughput, seconds: float
) -> tuple[Tier, float]:
    """Returns the tier of one network that is to train for this long, and the epochs it gets."""
    tiers, typical, _ = _tiers(context, throughput, seconds / _images_worth(throughput, seconds), 2)
    return tiers[0], seconds / typical[0] / throughput.train_images


def _images_worth(throughput: Throughput, seconds: float) -> float:
    """Returns the images that a network should see, to be as accurate as this time allows."""
    images = _IMAGES_PER_ROOT_SECOND * sqrt(seconds / throughput.speed.arithmetic)
    return min(images, _ENOUGH_EPOCHS * throughput.train_images)


def _tiers(
    context: SearchContext, throughput: Throughput, per_image: float, count: int
) -> tuple[list[Tier], list[float], Network]:
    """Returns the tiers, their typical training seconds per image, and a network of the first."""
    metric, rng = context.metrics[0], Random(context.seed)
    least_cost = getattr(context.smallest.costs, metric)
    least_time = 1.2 * throughput.per_image(context.smallest.network)
    top, drawn = Tier(inf, max(per_image, least_time)), context.affordable(24, seconds=3)
    # Where even the cheapest network is slow, the limit gives way until there is a choice.
    for _ in range(_MAX_WIDENINGS):
        pool = islice(styled(context, rng), drawn)
        proposals = most_promising(context, pool, tier_usage(context, throughput, top), rng)
        is_binding = any(throughput.per_image(p.network) > top.per_image / 2 for p in proposals)
        if len({p.costs.macs for p in proposals}) >= min(3, drawn) or not is_binding:
            break
        top = Tier(inf, _WIDENING * top.per_image)
    best = proposals[:4]
    ceiling = max(getattr(proposal.costs, metric) for proposal in best)
    ratio = min(_TIER_RATIO, max(1, ceiling / (1.5 * least_cost)) ** (1 / (count - 1)))
    sample = max((proposal.network for proposal in best), key=throughput.per_image)
    tiers, typical = [], []
    for step in range(count):
        time_share = ratio ** (-step * _TIME_EXPONENT)
        cost = _TIER_HEADROOM * ceiling * ratio**-step
        tiers.append(Tier(cost, max(top.per_image * time_share, least_time)))
        typical.append(max(throughput.per_image(sample) * time_share, least_time))
    return tiers, typical, sample


def describe_plan(
    context: SearchContext,
    throughput: Throughput,
    evaluator: str,
    window: Window,
    plan: SpacePlan,
    schedule: Schedule,
) -> list[str]:
    metric = context.metrics[0]
    limit = context.budget.limits.get(metric, inf)
    sizes = ", ".join(format_cost(metric, min(tier.cost, limit)) for tier in reversed(plan.tiers))
    epochs = plan.trial_images / throughput.train_images
    count = f"{window.length.trials} " if window.length.trials else ""
    trials = {
        PROXY: f"ranking {count}candidates without training them",
        SUPERNET: f"validating {count}subnets with the supernet's weights",
        TRAIN: f"{count}short trials, of {epochs:.2g} epochs each",
    }
    length = format_duration(max(window.seconds, MIN_SECONDS))
    lines = [
        f"Plan for the next {length}: networks of up to {sizes}.",
        f"  Up to {format_duration(schedule.trials_until - window.start)} of {trials[evaluator]}.",
    ]
    promoting = schedule.time_to_promote(schedule.trials_until)
    if promoting > 1:
        lines.append(f"  Up to {format_duration(promoting)} of longer trials for the best third.")
    rest = format_duration(schedule.deadline - schedule.trials_until - promoting)
    lines.append(f"  The best network of each size then trains for the rest, at least {rest}.")
    if window.is_heat:
        return [f"Plan for the next {length}: train one network of up to {sizes} from scratch."]
    if plan.tiers[0].cost < 0.7 * limit < inf:
        lines.append("  Larger networks fit the budget, but would need more --time to train well.")
    if window.seconds < MIN_SECONDS:
        lines.append(
            f"  Starting took {format_duration(window.start)}, which leaves next to no time to "
            "train. Run again with a larger --time."
        )
    return lines
