"""Dividing the time among trials and finalists, by this machine's training speed."""

from dataclasses import asdict, dataclass, replace
from itertools import islice
from math import floor, inf, log2, sqrt
from random import Random
from typing import Any, NamedTuple

from evaluators.data.dataset import Dataset
from evaluators.training.distillation import Distillation
from evaluators.training.onnx_inference import onnx_seconds
from evaluators.training.speed import Speed
from evaluators.training.trainer import usual_batch_size
from nas.budgets.units import format_cost, format_duration
from nas.samplers.budget_fitting import Usage
from nas.samplers.context import SearchContext
from nas.samplers.screening import most_promising, styled
from nas.study.evaluating import PROXY, SUPERNET, TRAIN, Evaluator
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network

FULL_EPOCHS = 40  # what "fully trained" means in estimates
MAX_EPOCHS = 100
HALVING = 3  # one in this many is promoted, to this many times the images
MIN_SECONDS = 4.0  # for training and closing, even if reading the data took all the time

_ENOUGH_EPOCHS = 60  # past this, more time buys a larger network only
_IMAGES_PER_ROOT_SECOND = 19_000  # more time buys a larger network and more images in equal parts
_TRIALS_PER_FINALIST = 30  # in images seen
_TRIALS_PER_TIER = 4  # at least, if they can be made that short
_TIER_RATIO = 2.5
_TIME_EXPONENT = 0.6  # a network of a tenth the cost trains in about a quarter of the time
_INFERENCE_SHARE = 0.22  # of a training step
_WIDENING, _MAX_WIDENINGS = 1.3, 6
_MAX_TRIALS, _MAX_TRIALS_EACH = 500, 50  # in all, or for each worker if that is more
_USUALLY_LEFT = 0.92  # of the time, after starting
_FIXED_RESERVE = 2.0  # seconds: latency, the report, and exit


class Throughput(NamedTuple):
    """Predicted seconds, for this data on this device."""

    speed: Speed
    train_images: int
    val_images: int
    teacher: float = 0.0  # for each image

    @classmethod
    def of(
        cls, speed: Speed, data: Dataset, distillation: Distillation | None = None
    ) -> "Throughput":
        alone = cls(speed, len(data.train), len(data.val))
        step = alone.per_image(distillation.teacher.network) if distillation else 0
        return alone._replace(teacher=_INFERENCE_SHARE * step)

    def per_image(self, network: Network) -> float:
        batch = usual_batch_size(self.train_images)
        return self.speed.seconds_per_image(network, batch) + self.teacher

    def validation(self, per_image: float) -> float:
        return per_image * _INFERENCE_SHARE * self.val_images

    def images_worth(self, seconds: float) -> float:
        """Those that a network should see, if it is to be as accurate as this time allows."""
        images = _IMAGES_PER_ROOT_SECOND * sqrt(seconds / self.speed.arithmetic)
        return min(images, _ENOUGH_EPOCHS * self.train_images)


class Tier(NamedTuple):
    """One stretch of the front, which gets one finalist."""

    cost: float  # at most, in the first minimised metric
    per_image: float  # training seconds, at most


@dataclass(frozen=True)
class Plan:
    evaluator: str
    seconds: float  # the run's whole time
    sized_for: float  # the seconds that set the tiers' sizes
    trials: int | None  # as the user asked
    slots: int
    tiers: list[Tier]  # largest first
    trial_images: int
    most_promoted_images: int
    screened: int  # proposals looked at for each trial
    trials_until: float  # on the run's clock, like the next
    finalists_until: float
    promotion_seconds: float

    @property
    def most_trials(self) -> int:
        return self.trials or max(_MAX_TRIALS, _MAX_TRIALS_EACH * self.slots)

    def time_to_promote(self, now: float) -> float:
        """Finalists keep at least half of what is left."""
        return min(self.promotion_seconds, (self.finalists_until - now) / 2)

    def to_fact(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_fact(cls, fact: dict[str, Any]) -> "Plan":
        return replace(cls(**fact), tiers=[Tier(*tier) for tier in fact["tiers"]])


def tier_usage(context: SearchContext, throughput: Throughput, tier: Tier) -> Usage:
    def usage(network: Network, costs: Costs) -> float:
        cost: float = getattr(costs, context.metrics[0])
        slowness = throughput.per_image(network) / tier.per_image
        return max(context.budget.usage(costs), cost / tier.cost, slowness)

    return usage


def make_plan(
    context: SearchContext,
    throughput: Throughput,
    data: Dataset,
    evaluator: Evaluator,
    seconds: float,
    elapsed: float,
    trials: int | None,
    slots: int,
    earlier: Plan | None = None,
) -> Plan:
    """A plan for the rest of `seconds`. One that extends a run keeps its trials comparable."""
    left = max(seconds - elapsed, MIN_SECONDS)
    # A number of trials is to give the same networks again, however long the start took.
    roughly = _USUALLY_LEFT * seconds / 2 ** max(0, floor(log2(1.2 * seconds / left)))
    sized_for = max(roughly if trials else left, earlier.sized_for if earlier else 1.0)
    longest = evaluator.largest_share(slots) * sized_for
    final_images = throughput.images_worth(longest)
    per_image = longest / final_images
    if evaluator is SUPERNET:  # its subnets are trained already, however large they are
        largest = {name: options[-1] for name, options in context.space.decisions.items()}
        per_image = throughput.per_image(context.space.build(largest).network)
    count = 4 if sized_for > 100 and evaluator is not PROXY else 3
    tiers, typical, sample = _tiers(context, throughput, per_image, count)

    working = max(left - closing_seconds(data, throughput, sample, typical), left / 2)
    trial_seconds, promotion_seconds = evaluator.trials * working, evaluator.promotions * working
    batch, mean = usual_batch_size(throughput.train_images), sum(typical) / len(typical)
    trial_images = float(batch)  # a subnet needs no more than its batch norms' statistics
    if evaluator is TRAIN:
        # Time that the finalists cannot use, on small data, goes to more trials.
        finals = 1.3 * max(typical[0], sum(typical) / slots) * MAX_EPOCHS * throughput.train_images
        whole = roughly if trials else working
        growth = max(1, (1 - finals / whole) / (evaluator.trials + evaluator.promotions))
        trial_seconds, promotion_seconds = growth * trial_seconds, growth * promotion_seconds
        rounds = max(1, (trials or _TRIALS_PER_TIER * len(tiers)) / slots)
        each = growth * evaluator.trials * whole / rounds
        trial_images = min(
            final_images / _TRIALS_PER_FINALIST, (0.8 * each - throughput.validation(mean)) / mean
        )
        trial_images = max(trial_images, 12 * batch)
    trial_images = earlier.trial_images if earlier else trial_images
    one_trial = trial_images * mean / slots  # the time that the driver has for each
    return Plan(
        evaluator=evaluator.name,
        seconds=seconds,
        sized_for=sized_for,
        trials=trials,
        slots=slots,
        tiers=tiers,
        trial_images=round(trial_images),
        most_promoted_images=round(final_images / HALVING) if evaluator.promotions else 0,
        screened=context.affordable(round(min(96, max(12, 16 * one_trial))), max(1, one_trial / 2)),
        trials_until=elapsed + (0.8 * working if trials else trial_seconds),
        promotion_seconds=promotion_seconds,
        finalists_until=elapsed + working,
    )


def largest_tier(
    context: SearchContext, throughput: Throughput, seconds: float
) -> tuple[Tier, float]:
    """For one network that is to train for this long, and the epochs that it would get."""
    (tier, _), (per_image, _), _ = _tiers(
        context, throughput, seconds / throughput.images_worth(seconds), 2
    )
    return tier, seconds / per_image / throughput.train_images


def _tiers(
    context: SearchContext, throughput: Throughput, per_image: float, count: int
) -> tuple[list[Tier], list[float], Network]:
    """The tiers, each one's typical training seconds per image, and a network of the first."""
    metric, rng = context.metrics[0], Random(context.seed)
    least_cost = getattr(context.smallest.costs, metric)
    least_time = 1.2 * throughput.per_image(context.smallest.network)
    top, drawn = Tier(inf, max(per_image, least_time)), context.affordable(24, seconds=3)
    # Where even the cheapest network is slow, the limit gives way until there is a choice.
    for _ in range(_MAX_WIDENINGS):
        pool = islice(styled(context, rng), drawn)
        found = most_promising(context, pool, tier_usage(context, throughput, top), rng)
        is_binding = any(throughput.per_image(one.network) > 0.5 * top.per_image for one in found)
        if len({one.costs.macs for one in found}) >= min(3, drawn) or not is_binding:
            break
        top = Tier(inf, _WIDENING * top.per_image)
    best = found[:4]
    ceiling = max(getattr(one.costs, metric) for one in best)
    ratio = min(_TIER_RATIO, max(1, ceiling / (1.5 * least_cost)) ** (1 / (count - 1)))
    shares = [ratio**-step for step in range(count)]
    tiers = [
        Tier(1.15 * ceiling * share, max(top.per_image * share**_TIME_EXPONENT, least_time))
        for share in shares
    ]
    usual = throughput.per_image(
        sample := max((one.network for one in best), key=throughput.per_image)
    )
    return tiers, [max(usual * share**_TIME_EXPONENT, least_time) for share in shares], sample


def closing_seconds(
    data: Dataset, throughput: Throughput, sample: Network, per_image: list[float]
) -> float:
    """To test networks of these training speeds, on the original images, and write the report."""
    decoding = data.test.decoding_seconds(data.task.input) * (len(per_image) + 1) / 2  # sizes recur
    # Testing is on the CPU, even where training is on a GPU.
    share = max(_INFERENCE_SHARE, onnx_seconds(sample) / throughput.per_image(sample))
    inference = 1.25 * share * sum(per_image)  # some trials are on the front too
    return _FIXED_RESERVE + decoding + inference * len(data.test)


def describe_plan(
    plan: Plan, context: SearchContext, throughput: Throughput, elapsed: float
) -> list[str]:
    metric = context.metrics[0]
    limit = context.budget.limits.get(metric, inf)
    sizes = ", ".join(format_cost(metric, min(tier.cost, limit)) for tier in reversed(plan.tiers))
    count, spent = f"{plan.trials} " if plan.trials else "", plan.trials_until - elapsed
    trying = {
        PROXY.name: f"ranking {count}candidates by their graphs and training-free scores",
        SUPERNET.name: f"validating {count}subnets, with the weights that they inherit",
        TRAIN.name: f"{count}trials, {plan.trial_images / throughput.train_images:.2g} epochs "
        f"each, each screened from {plan.screened} proposals by its graph and training-free score",
    }
    lines = [
        f"Plan for {format_duration(plan.seconds)}: networks of up to {sizes}.",
        f"  Up to {format_duration(spent)} of {trying[plan.evaluator]}.",
    ]
    rest = plan.finalists_until - plan.trials_until
    if (promoting := plan.time_to_promote(plan.trials_until)) > 1:
        lines.append(f"  Up to {format_duration(promoting)} of longer trials for the best third.")
    lines.append(
        f"  For {format_duration(rest - promoting)} or more, the best of each size trains."
    )
    if plan.tiers[0].cost < 0.7 * limit < inf:
        lines.append("  Larger networks would not train far enough in this time: see --time.")
    if plan.seconds - elapsed < MIN_SECONDS:
        lines.append(
            f"  Starting took {format_duration(elapsed)}, which leaves next to no time to train. "
            "Run again with a larger --time."
        )
    return lines
