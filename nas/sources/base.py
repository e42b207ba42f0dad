"""The interface between the study's pipeline and whatever proposes its candidates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from math import nan
from typing import Any, NamedTuple

from evaluators.hardware.measurement import Measurement
from evaluators.training.trainer import Job
from nas.execution.executor import Executor
from nas.execution.halving import Entry, leading
from nas.execution.inputs import Inputs
from nas.execution.open_run import OpenRun
from nas.execution.throughput import Throughput
from nas.models.loader import LoadedModel
from nas.runs.candidate import Candidate, Origin
from nas.runs.state import Finalist, Length, Schedule
from nas.samplers.history import Outcome, graph_features
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.spaces.space import Choices, TaskShape


class NewCandidate(NamedTuple):
    network: Network
    costs: Costs  # as `Deployment.costs` gives them
    choices: Choices
    origin: Origin = Origin()  # The pipeline fills in the source's name.
    scores: Sequence[float] = ()  # training-free
    measurement: Measurement | None = None
    # Its starting weights count as a result, so that training can never leave it worse.
    has_floor: bool = False


class Window(NamedTuple):
    """The part of a run's time that one source has. Moments are in seconds on the run's clock."""

    start: float
    end: float
    length: Length  # of the whole run
    slots: int  # trainings at once
    is_heat: bool = False  # If so, it is to show quickly the best that it can do.

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Preview(NamedTuple):
    lines: list[str]
    plan: dict[str, Any] | None = None


class CandidateSource(ABC):
    """Answers "what could we try next, and from which weights?".

    The pipeline calls the methods in the order in which they stand here. A run can be killed at any
    moment and resumed by a new object, so whatever a source decides must go into the run's state.
    A subclass sets `name`, and implements `plan` and either `required` or `propose`.
    """

    name: str

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    def title(self) -> str:
        """Says in a few words what is searched, for the heading of the summary."""
        return f"the {self.name} source"

    def resume_key(self) -> dict[str, Any]:
        """Returns what must not have changed for a run to resume, beside its options and data."""
        return {}

    def notes(self) -> list[str]:
        """Returns lines to print before the run starts."""
        return []

    def caveats(self) -> list[str]:
        """Returns the reasons why results on this data may be too good."""
        return []

    def preview(self, throughput: Throughput | None, window: Window) -> Preview:
        """Describes the plan for a dry run. Without data, there is no throughput."""
        return Preview([])

    def survey(self, run: OpenRun) -> None:  # noqa: B027
        """Does whatever needs no workers, before they start and disturb its timings."""

    def trains(self, run: OpenRun) -> bool:
        """If not, `conclude` is the only method that is still called."""
        return self.inputs.dataset is not None

    def speedup(self, executor: Executor, window: Window, slots: int) -> float:
        """Returns how much sooner this many workers would be done than one of the same speed."""
        return 1

    def prepare(self, executor: Executor, window: Window) -> None:  # noqa: B027
        """Trains the models that candidates are made from, unless they are stored already."""

    @abstractmethod
    def plan(self, executor: Executor, window: Window) -> Schedule:
        """Divides the window's time. It is called again when the run is extended."""

    def required(self, executor: Executor) -> Iterator[NewCandidate]:
        """Yields the candidates that are tried however late it is. Known ones are passed over."""
        return iter(())

    def propose(self, executor: Executor, entries: Sequence[Entry]) -> NewCandidate | None:
        """Returns a further candidate in the light of those so far, or None if none is left."""
        return None

    def describe(self, run: OpenRun, candidate: Candidate) -> Outcome:
        """Returns the candidate's tier, its features, and the prior that ranks it untrained."""
        features = graph_features(candidate.network, candidate.costs)
        return Outcome(candidate.choices, candidate.costs, 0, features, 0, 0, nan)

    def configure(self, executor: Executor, candidate: Candidate, job: Job) -> Job:
        """Sets the learning rates, the teacher or a constraint for one of a candidate's jobs."""
        return job

    def finalists(
        self, executor: Executor, schedule: Schedule, entries: Sequence[Entry]
    ) -> list[Finalist]:
        """Returns the places in the final trainings, in the order in which they are to start."""
        tiers = sorted({entry.outcome.tier for entry in entries})
        return [Finalist([e.candidate.id for e in leading(entries, tier)], 1) for tier in tiers]

    def conclude(self, run: OpenRun) -> None:  # noqa: B027
        """Adds measurements or files of its own, once every choice of the run has been made."""


class SourceRequest(NamedTuple):
    """What a source needs of the data. `open` makes the source once that has been read."""

    open: Callable[[Inputs], CandidateSource]
    # This may refuse the task before time is spent on decoding, or ask for another image size.
    input_for: Callable[[TaskShape], Shape] = lambda task: task.input
    models: Sequence[LoadedModel] = ()  # No image that these have learned is held out.


def seconds_per_image(throughput: Throughput, candidate: Candidate) -> float:
    """Returns the pace of its trial if that was long enough to tell, or else a prediction."""
    trial = candidate.trial
    if trial and trial.seconds_per_image and trial.images >= 1000:
        return trial.seconds_per_image
    return throughput.per_image(candidate.network)
