"""A candidate is a network and its origin. Each of its trainings is an evaluation."""

from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from evaluators.compression.names import PACKING
from evaluators.hardware.measurement import Measurement
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.graph.serialization import from_json, input_of
from search_spaces.spaces.space import Choices

RUNNING, COMPLETE, FAILED, UNTRAINED = "running", "complete", "failed", "untrained"
TRIAL, PROMOTION, FINAL = "trial", "promotion", "final"
INHERITED = "inherited"  # This phase trains nothing. It validates the starting weights.


@dataclass(frozen=True)
class Origin:
    source: str = ""  # the source that entered it; none has, if it was only designed or sampled
    model: str = ""  # the name of the trained model that it was made from
    method: str = ""  # how it was made from that, as in "channels+weights"
    spec: str = ""  # what was asked for, which the source will not ask for again
    credit: str = ""  # whose weights those are
    weights: str | None = None  # the file that it starts from, relative to the run's folder
    transfer: bool = False  # whether they were learned on another task
    rate: float | None = None  # its share of the usual learning rates, if its source fixed one

    @property
    def is_packed(self) -> bool:
        """Whether its weights are stored pruned or shared, and its size is that of their file."""
        return bool(self.packing)

    @property
    def packing(self) -> tuple[str, ...]:
        return tuple(method for method in self.method.split("+") if method in PACKING)


@dataclass(frozen=True)
class Evaluation:
    """One training of one candidate."""

    id: int
    candidate: int
    phase: str
    planned_images: int
    allowed_seconds: float
    seed: int
    recipe: str
    state: str = RUNNING
    images: int = 0  # seen in all, including earlier trainings that this one continued
    seconds: float = 0.0
    seconds_per_image: float | None = None  # without set-up and validation
    device: str | None = None
    ended: float | None = None  # on the run's clock
    failure: str | None = None
    val_score: float = -inf  # the objective on validation, negated if lower is better
    # These hold the task's metrics. Under int8 they are the quantised file's, but for the last.
    val: dict[str, float] = field(default_factory=dict)
    test: dict[str, float] = field(default_factory=dict)
    float_test: dict[str, float] = field(default_factory=dict)
    test_images: int = 0
    temperature: float | None = None  # Its weights were calibrated with this, if at all.

    @property
    def detail_name(self) -> str:
        """The candidate's detail of this name holds the learning curve and the confusion matrix."""
        return f"training {self.id}"


@dataclass(frozen=True, eq=False)
class Candidate:
    id: int
    fingerprint: str
    network_json: str
    origin: Origin
    choices: Choices
    expected: Costs  # Its latency and energy are predicted.
    scores: list[float]  # These are training-free.
    measurement: Measurement | None
    evaluations: list[Evaluation] = field(default_factory=list)

    @property
    def costs(self) -> Costs:
        """The best that is known: measured, or else predicted."""
        return self.measurement.applied_to(self.expected) if self.measurement else self.expected

    @property
    def score(self) -> float | None:
        """The training-free score."""
        return sum(self.scores) if self.scores else None

    def is_predicted(self, metric: str) -> bool:
        return metric in Measurement._fields and not getattr(self.measurement, metric, None)

    @cached_property
    def network(self) -> Network:
        return from_json(self.network_json)

    @property
    def input(self) -> Shape:
        """The network's input, without the time that reading the whole network takes."""
        return input_of(self.network_json)

    @property
    def finished(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if evaluation.state == COMPLETE]

    @property
    def trial(self) -> Evaluation | None:
        """The first, short training, which is as long for every candidate of a source."""
        return next((done for done in self.finished if done.phase == TRIAL), None)

    @property
    def rungs(self) -> list[Evaluation]:
        """The trial, and the longer trainings that it earned before the finalists were chosen."""
        return [done for done in self.finished if done.phase in (TRIAL, PROMOTION)]

    @property
    def result(self) -> Evaluation | None:
        """The training whose weights stand for this candidate: the best on validation."""
        return max(self.finished, key=lambda done: (done.val_score, done.id), default=None)

    @property
    def val_score(self) -> float:
        """Higher is better, and an untrained candidate comes last."""
        return self.result.val_score if self.result else -inf

    @property
    def state(self) -> str:
        if self.result:
            return COMPLETE
        return self.evaluations[-1].state if self.evaluations else UNTRAINED
