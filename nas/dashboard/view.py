"""One run as the page names and describes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from evaluators.hardware.measurement import Measurement
from nas.budgets.units import METRICS, format_quantity
from nas.runs.activity import LIVE, UNKNOWN
from nas.runs.candidate import (
    COMPLETE,
    FINAL,
    INHERITED,
    RUNNING,
    Candidate,
    Evaluation,
    Origin,
)
from nas.runs.pareto import front_of
from nas.runs.results import Results
from search_spaces.errors import InputError
from search_spaces.graph.costs import Costs

if TYPE_CHECKING:
    from nas.exploration.exploration import Exploration

FULLY_TRAINED, BRIEFLY_TRAINED = "Finished", "Briefly trained"
MISSING = "missing"  # This is the activity of a run that could be read before, but not now.


def run_names(paths: Sequence[Path]) -> list[str]:
    """Returns the folders' names, with as many of their parents' as it takes to tell them apart."""
    parts = [path.resolve().parts for path in paths]
    if len(set(parts)) < len(parts):
        raise InputError("one run is given twice")
    length = 1
    while len({names[-length:] for names in parts}) < len(parts):
        length += 1
    return ["/".join(names[-length:]) for names in parts]


@dataclass(frozen=True, eq=False)
class RunView:
    run: Results
    activity: str
    name: str
    number: int = 0  # This is its place among the page's runs, which sets its colour.
    is_overlaid: bool = False  # The page has other runs too.

    def key(self, candidate: Candidate) -> str:
        """Returns what the page and its address call the candidate."""
        return f"{self.number}/{candidate.id}"

    def label(self, candidate: Candidate) -> str:
        name = f"#{candidate.id}" if candidate.id > 0 else f"Original ({candidate.origin.model})"
        return f"{self.name} {name}" if self.is_overlaid else name

    def titled(self, title: str) -> str:
        return f"{self.name}: {title}" if self.is_overlaid else title

    def value(self, evaluation: Evaluation) -> float:
        """Returns the objective on validation."""
        return evaluation.val[self.run.objective.name]

    def training(self, candidate: Candidate) -> str:
        """Says how far the candidate's training has come."""
        if any(evaluation.state == RUNNING for evaluation in candidate.evaluations):
            return "Training" if self.activity in (LIVE, UNKNOWN) else "Interrupted"
        if not candidate.result:
            return candidate.state.capitalize()
        finals = (done for done in candidate.finished if done.phase == FINAL)
        is_long = any(self.run.epochs(done) >= 1 or candidate.origin.weights for done in finals)
        return FULLY_TRAINED if is_long else BRIEFLY_TRAINED

    def epochs(self, evaluation: Evaluation) -> str:
        return format_quantity(round(self.run.epochs(evaluation), 2), "epoch")

    def remarks(self, candidate: Candidate) -> list[str]:
        run, origin = self.run, candidate.origin
        remarks = {
            "best": candidate is run.best,
            "at-budget": candidate is run.at_budget,
            "front": candidate in run.front,
            f"{origin.method} of {origin.model}": bool(origin.method),
            "over budget": run.is_over_budget(candidate),
        }
        return [remark for remark, applies in remarks.items() if applies]

    @cached_property
    def fronts(self) -> dict[str, list[Candidate]]:
        """The front in each cost by itself, cheapest first."""
        return {cost: front_of(self.contenders[cost], [cost], self.run.budget) for cost in METRICS}

    @cached_property
    def contenders(self) -> dict[str, list[Candidate]]:
        """For each cost, the candidates that cost no more than any better one does, best first."""
        contenders: dict[str, list[Candidate]] = {cost: [] for cost in METRICS}
        least = dict.fromkeys(METRICS, inf)
        for candidate in self.ranked:
            for cost, amount in candidate.costs._asdict().items():
                if amount and amount <= least[cost]:
                    least[cost] = amount
                    contenders[cost].append(candidate)
        return contenders

    @cached_property
    def ranked(self) -> list[Candidate]:
        """The candidates that may be picked, best first. Of equals, a pick is the cheapest."""
        run = self.run
        trained = (c for c in run.candidates if c.result and run.is_eligible(c))
        return sorted(trained, key=lambda c: (-c.val_score, attrgetter(*run.minimize)(c.costs)))

    @cached_property
    def originals(self) -> dict[str, Candidate]:
        """The measured models that the run started from, as candidates with negative ids."""
        run, originals = self.run, {}
        for number, (name, original) in enumerate(run.state.originals.items(), start=1):
            if not original.val:
                continue
            result = Evaluation(
                *(0, -number, INHERITED, 0, 0, 0, "", COMPLETE),
                val_score=run.objective.score(original.val[run.objective.name]),
                val=original.val,
                test=original.test,
                test_images=run.settings.images["test"],
            )
            latency = original.latency_ms if original.hardware == run.state.hardware else None
            originals[name] = Candidate(
                id=-number,
                fingerprint="",
                network_json=original.network,
                origin=Origin(model=name, credit=original.credit),
                choices={},
                expected=Costs(**original.costs, latency_ms=original.predicted_latency_ms),
                scores=[],
                measurement=Measurement(latency) if latency else None,
                evaluations=[result],
            )
        return originals

    @cached_property
    def exploration(self) -> "Exploration | None":
        if not self.run.state.exploration:
            return None
        from nas.exploration.exploration import Exploration  # It is slow to import.

        return Exploration(self.run)

    @cached_property
    def samples(self) -> dict[int, tuple[str, float]]:
        """The space and the result of each network that an exploration has judged, by its id."""
        rows = self.exploration.samples.itertuples() if self.exploration else ()
        return {row.id: (row.space, row.result) for row in rows}
