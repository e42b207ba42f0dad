"""What a run has found, as it stands on disk: its front, its picks and their figures."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from evaluators.hardware.profile import Profile
from evaluators.hardware.target import Target
from evaluators.model import Model, read_weights
from evaluators.tasks import TASKS, Metric
from nas.budgets.budget import Budget
from nas.budgets.units import COUNTED, ENERGY, LATENCY, METRICS
from nas.files import PathLike
from nas.runs.agreement import Agreement, agreements
from nas.runs.candidate import Candidate, Evaluation
from nas.runs.folder import RunFolder
from nas.runs.pareto import FILLS_BUDGET, best_filling, best_of, front_of
from nas.runs.record import Record
from search_spaces.errors import InputError

Pick = str | int | None


class Results:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.folder = RunFolder(self.path)
        self.settings = self.folder.read_settings()
        with closing(Record(self.folder.record_file, write=False)) as record:
            self.candidates = record.candidates()
            self.state = record.state
            self.elapsed = record.elapsed
        if self.settings.task not in TASKS:
            raise InputError(f"{path} is for the task {self.settings.task!r}, which nas lacks")
        self.task = TASKS[self.settings.task]
        self.objective = self.task.metric(self.settings.objective)
        self.minimize = self.settings.minimize
        self.budget = Budget(self.settings.budget)
        self.target = Target.parse(self.settings.target)
        self.usable = [c for c in self.candidates if c.id not in self.state.failed_on_device]
        self.front = front_of(self.usable, self.minimize, self.budget)
        self.best = best_of(self.front)
        self._by_id = {candidate.id: candidate for candidate in self.candidates}
        self._on_front = set(self.front)

    @cached_property
    def profile(self) -> Profile | None:
        """The target's profile, if the run needed one."""
        return self.folder.read_profile()

    def details(
        self, candidates: Sequence[int] | None = None, names: Sequence[str] | None = None
    ) -> dict[int, dict[str, Any]]:
        with closing(Record(self.folder.record_file, write=False)) as record:
            return record.details(candidates, names)

    @property
    def design(self) -> Candidate | None:
        """The candidate that was designed to fill the budget."""
        return self._by_id[self.state.design.candidate] if self.state.design else None

    @cached_property
    def at_budget(self) -> Candidate | None:
        """The architecture that is expected to be best in the budget, once fully trained."""
        design = self.design
        is_pretrained = self.best is not None and bool(self.best.origin.model)
        if (
            design is None
            or is_pretrained
            or self.limit == "budget"
            or not self.is_eligible(design)
        ):
            return self.best
        # Where networks of its size could be trained, results decide among them.
        return best_filling(self.usable, design, self.minimize, self.budget) or design

    @property
    def limit(self) -> str | None:
        """What held `best` back: "budget", "time", or "neither" if a larger one did no better."""
        if self.best is None or self.design is None or self.best.origin.model:
            return None
        if self.budget.usage(self.best.costs) > FILLS_BUDGET:
            return "budget"
        filling = best_filling(self.usable, self.design, self.minimize, self.budget)
        return "neither" if self.design.result or filling else "time"

    def is_over_budget(self, candidate: Candidate) -> bool:
        """Only a measurement can have shown it to be."""
        return self.budget.usage(candidate.costs) > 1

    def is_eligible(self, candidate: Candidate) -> bool:
        return not (self.is_over_budget(candidate) or candidate.id in self.state.failed_on_device)

    def pick(self, pick: Pick = None) -> Candidate:
        """Finds `best`, `at-budget`, an id, or the best within a budget."""
        name = str(pick).strip().lower().replace("_", "-").removeprefix("#")
        named = {"best": self.best, "at-budget": self.at_budget}
        if pick is None or name in named:
            if chosen := named[name] if pick is not None else self.best or self.at_budget:
                return chosen
            remedy = "use --pick at-budget" if self.at_budget else "let its search go on"
            if not self.at_budget and any(map(self.is_over_budget, self.candidates)):
                remedy = f"`nas show {self.path}` says what was measured, and what to do"
            raise InputError(f"{self.path} has no trained network within its budget; {remedy}")
        if name.isdecimal():
            if int(name) not in self._by_id:
                raise InputError(f"{self.path} has no candidate {name}; `nas show` lists them")
            return self._by_id[int(name)]
        if not name[:1].isdigit():
            raise InputError(f"cannot pick {pick!r}; use best, at-budget, an id or a budget")
        budget = Budget.parse(str(pick), self.target.batch)
        eligible = filter(self.is_eligible, self.candidates)
        known = [c for c in eligible if all(getattr(c.costs, key) for key in budget.limits)]
        if chosen := best_of(front_of(known, self.minimize, budget)):
            return chosen
        raise InputError(f"no trained network of {self.path} fits {budget}; see `nas show`")

    def result_of(self, candidate: Candidate) -> Evaluation:
        if candidate.result is None:
            raise InputError(
                f"#{candidate.id} is not trained; run `nas train {self.path} --pick {candidate.id}`"
                " or, in Python, ask for it with weights=False"
            )
        return candidate.result

    def model(self, candidate: Candidate) -> Model:
        file = self.folder.weights_file(self.result_of(candidate).id)
        return Model(candidate.network, read_weights(file))

    def quantized(self, candidate: Candidate) -> bytes:
        """Returns the file that a run for an int8 target made of the candidate."""
        file = self.folder.quantized_file(self.result_of(candidate).id, self.target)
        if not file.exists():
            raise InputError(f"{file} is missing; copy the whole run again")
        return file.read_bytes()

    def epochs(self, evaluation: Evaluation) -> float:
        return evaluation.images / self.settings.images["train"]

    def val_interval(self, evaluation: Evaluation) -> tuple[float, float]:
        """Returns the 95% interval of the objective on validation."""
        name, settings = self.objective.name, self.settings
        counts = settings.balanced_images if "balanced" in name else settings.independent_images
        return self.task.interval(name, evaluation.val[name], counts["val"])

    def test_interval(self, result: Evaluation | None) -> tuple[float, float] | None:
        """Returns the 95% interval of the task's first metric on the test images."""
        name = self.task.metrics[0].name
        if result is None or not result.test:
            return None
        images = min(result.test_images, self.settings.independent_images["test"])
        return self.task.interval(name, result.test[name], images)

    def is_tie(self, worse: Evaluation, better: Evaluation) -> bool:
        """Whether the worse result lies within the better one's interval."""
        return worse.val_score >= min(map(self.objective.score, self.val_interval(better)))

    @property
    def cheapest_tie(self) -> Candidate | None:
        """The cheapest network whose validation result cannot be told from that of `best`."""
        if self.best is None:
            return None
        best = self.result_of(self.best)
        return next(c for c in self.front if self.is_tie(self.result_of(c), best))

    @cached_property
    def agreement(self) -> list[Agreement]:
        return agreements(self.candidates, self.is_tie)

    def metric_columns(
        self, val: Mapping[str, float], test: Mapping[str, float]
    ) -> dict[str, float | None]:
        """Returns the task's metrics under keys such as "val_accuracy"."""
        return {
            f"{part}_{metric.name}": values.get(metric.name)
            for metric in self.task.metrics
            for part, values in (("val", val), ("test", test))
        }

    @property
    def shown_metrics(self) -> list[Metric]:
        """Reports show the first metric and the objective, or all if the classes are uneven."""
        first = self.task.metrics[0]
        return [
            m for m in self.task.metrics if self.settings.uneven or m in (first, self.objective)
        ]

    @property
    def shown_costs(self) -> list[str]:
        asked = {"macs", LATENCY, *self.minimize, *self.budget.limits}
        return [cost for cost in METRICS if cost in asked]

    @property
    def columns(self) -> list[str]:
        """The keys of a `row`."""
        timings = [LATENCY, "p95_ms", "predicted_latency_ms", ENERGY, "predicted_energy_mj"]
        results = ["score", "epochs", *self.metric_columns({}, {})]
        verdicts = ["on_front", "over_budget", "failure", "val_score", "test_score"]
        return ["id", "fingerprint", "state", *COUNTED, "resolution", *timings, *results, *verdicts]

    def row(self, candidate: Candidate) -> dict[str, Any]:
        """Returns the candidate's figures, as the JSON, the CSV and the DataFrames give them."""
        result, measured = candidate.result, candidate.measurement
        val, test = (result.val, result.test) if result else ({}, {})
        failures = [done.failure for done in candidate.evaluations if done.failure]
        if candidate.id in self.state.failed_on_device:
            failures.append("failed on the device")
        return {
            "id": candidate.id,
            "fingerprint": candidate.fingerprint,
            "state": candidate.state,
            **candidate.costs.counted(),
            "resolution": candidate.choices.get("resolution") or max(candidate.input[1:]),
            LATENCY: measured and measured.latency_ms,
            "p95_ms": measured and measured.p95_ms,
            "predicted_latency_ms": candidate.expected.latency_ms,
            ENERGY: measured and measured.energy_mj,
            "predicted_energy_mj": candidate.expected.energy_mj,
            "score": candidate.score,
            "epochs": self.epochs(result) if result else None,
            **self.metric_columns(val, test),
            "on_front": candidate in self._on_front,
            "over_budget": self.is_over_budget(candidate),
            "failure": failures[-1] if failures else None,
            "val_score": val.get(self.objective.name),
            "test_score": test.get(self.objective.name),
        }
