"""What a run has decided so far. With its candidates, this is all that resuming needs."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import Choices, Decisions

HEAT_SHARE = 0.07  # of a run's time, for each source's heat; chosen by hand
FULL_EPOCHS = 40  # Estimates of a design's training time are for this many.


class Length(NamedTuple):
    """How long the user has asked the run to be."""

    seconds: float  # infinite if epochs are given
    epochs: int | None = None
    trials: int | None = None


@dataclass(frozen=True)
class Schedule:
    """How one source's time is divided. Moments are in seconds on the run's clock."""

    deadline: float  # every training ends by then
    final_images: int = 0  # the most that a finalist sees
    trial_images: int = 0  # zero if candidates are ranked without training
    trials_until: float = inf  # proposing ends then, once something has worked
    min_trials: int = 1
    max_trials: int = 0
    promotion_seconds: float = 0.0
    max_promoted_images: int = 0
    scores_trials: bool = False  # whether workers add the training-free scores

    def time_to_promote(self, now: float) -> float:
        """Finalists keep at least half of what is left."""
        return min(self.promotion_seconds, (self.deadline - now) / 2)


@dataclass
class Finalist:
    """One place in the final trainings."""

    candidates: list[int]  # best first; if one fails, the next takes its place
    weight: float  # its share of the time is in proportion to this
    evaluation: int | None = None  # the training that was started for it


@dataclass
class Lane:
    """One source's way through the pipeline."""

    end: float  # its share of the run's time ends then
    is_heat: bool = False  # A heat is a short turn, which decides who gets the rest of the time.
    schedule: Schedule | None = None
    finalists: list[Finalist] | None = None
    finished: bool = False


@dataclass
class Design:
    """The untrained architecture that fills the budget."""

    candidate: int
    reference: dict[str, Any]  # the costs of a MobileNetV2 of its size
    full_training_seconds: float | None = None  # an estimate


class Tier(NamedTuple):
    """One stretch of the front, which gets one finalist."""

    cost: float  # the most, in the first minimised metric
    per_image: float  # the most training seconds


@dataclass(frozen=True)
class SpacePlan:
    tiers: list[Tier]  # largest first
    sized_for: float  # the seconds that set the tiers' sizes
    trial_images: int
    screened: int  # the proposals that are looked at for each trial


class EvaluatorChoice(NamedTuple):
    name: str
    reason: str


@dataclass
class Supernet:
    choices: Choices
    macs: int
    seconds: float  # allowed for its training, and afterwards those that it took
    recipe: str
    images: int = 0
    copied_from: str | None = None  # the name of the run that trained it, if another did


@dataclass
class PretrainedPlan:
    resolutions: dict[str, int]  # that each model is worked on at
    trial_images: int
    seconds: float  # for all training
    deadline: float = 0.0
    length: Length = field(default_factory=lambda: Length(0))  # that the plan was made for


@dataclass
class Original:
    """A trained model that candidates are made from. It is measured last."""

    credit: str
    fine_tuned: bool = False
    input: Shape | None = None
    network: str = ""  # as JSON; runs of format 1 did not keep it
    costs: dict[str, int] = field(default_factory=dict)
    latency_ms: float | None = None
    predicted_latency_ms: float | None = None
    hardware: str | None = None
    val: dict[str, float] = field(default_factory=dict)
    test: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ComparedPart:
    """Two models' values of the task's first metric, on one part of the test images."""

    part: str
    images: int
    before: float
    after: float


@dataclass(frozen=True)
class Comparison:
    """A retrained network beside the model that it started from."""

    model: str
    parts: list[ComparedPart]


@dataclass
class ExploredSpace:
    source: str | None  # what a study file calls it; None for a Python object
    pinned: list[str]  # the decisions that the user narrowed
    scale: str | None  # the decision that moves a network onto a cost
    decisions: Decisions
    implied: dict[str, list[str]]  # Narrowing a decision pins these others.


@dataclass
class ExplorationPlan:
    evaluator: str
    outcome: str  # what the samples' results are: errors, scores or latencies
    judge: str = ""  # the same, in words
    images: int = 0  # that every sample trains on
    supernets: list[Choices] = field(default_factory=list)
    spaces: dict[str, ExploredSpace] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # to search with


@dataclass
class RunState:
    length: Length | None = None
    finished: bool = False
    lanes: dict[str, Lane] = field(default_factory=dict)  # by the source's name
    decisions: Decisions = field(default_factory=dict)  # every option that a candidate may have

    # These are kept by the kind of worker, so that a resumed run plans as it did before.
    speeds: dict[str, tuple[float, float]] = field(default_factory=dict)
    worker_counts: dict[str, int] = field(default_factory=dict)

    hardware: str | None = None  # that the latencies are for
    remote: bool = False  # whether that is another device
    timed_on: str | None = None  # the device that a kit's timings named
    failed_on_device: list[int] = field(default_factory=list)

    design: Design | None = None
    evaluator: EvaluatorChoice | None = None
    space_plan: SpacePlan | None = None
    supernet: Supernet | None = None
    pretrained_plan: PretrainedPlan | None = None
    originals: dict[str, Original] = field(default_factory=dict)  # by the model's name
    exploration: ExplorationPlan | None = None
    comparison: Comparison | None = None

    def add_decisions(self, decisions: Decisions) -> None:
        for name, options in decisions.items():
            self.decisions[name] = tuple(dict.fromkeys([*self.decisions.get(name, ()), *options]))
