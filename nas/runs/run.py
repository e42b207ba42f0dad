"""Reading a run. Heavy libraries are imported by the methods that need them."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators.compression.names import PACKING
from evaluators.hardware.profile import Profile
from evaluators.hardware.target import Target
from nas.budgets.budget import Budget
from nas.budgets.units import COUNTED, ENERGY, LATENCY
from nas.runs.agreement import Agreement, agreements
from nas.runs.folder import RunFolder
from nas.runs.pareto import FILLS_BUDGET, best_filling, front_of, most_accurate
from nas.runs.record import Candidate, Record, designed
from nas.runs.uncertainty import confidence_interval, ties
from search_spaces.errors import InputError
from search_spaces.graph.network import Network

if TYPE_CHECKING:
    import optuna
    import pandas as pd
    import plotly.graph_objects as go

    from nas.exploration.exploration import Exploration
    from search_spaces.backends.module import NetworkModule

Pick = str | int | None
PLAIN_ACCURACY, BALANCED = "accuracy", "balanced-accuracy"

COLUMNS = (
    "id",
    "fingerprint",
    "state",
    *COUNTED,
    "resolution",
    "latency_ms",
    "p95_ms",
    "predicted_latency_ms",
    "energy_mj",
    "predicted_energy_mj",
    "score",
    "epochs",
    "val_accuracy",
    "test_accuracy",
    "val_balanced_accuracy",
    "test_balanced_accuracy",
    "on_front",
    "over_budget",
    "failure",
)


def open_run(path: str | os.PathLike[str]) -> "Run":
    """The run as it stands now. A search may still be writing it."""
    return Run(Path(path))


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = RunFolder(path)
        self.settings = self.folder.read_settings()
        try:
            with (
                closing(Record(self.folder.record_file, write=False)) as record,
                record.transaction(),
            ):
                self.records, self.facts = record.candidates(), record.facts()
        except (sqlite3.Error, LookupError) as error:
            raise InputError(f"cannot read {self.folder.record_file}: {error}") from None
        self.metrics: list[str] = self.settings["minimize"]
        self.budget = Budget(self.settings["budget"])
        self.target = Target.parse(self.settings["target"])
        self.is_balanced: bool = self.settings.get("objective") == BALANCED
        self.objective = "balanced accuracy" if self.is_balanced else "accuracy"
        self.shows_balanced: bool = self.is_balanced or self.settings.get("uneven", False)
        # The number of images that `merit` is as certain as.
        counts = self.settings.get("balanced_images" if self.is_balanced else "images", {})
        self.judged_images: int = counts.get("val", 1)
        self.hardware: str | None = self.facts.get("hardware")  # that latencies are for
        self.is_remote: bool = self.facts.get("remote", False)
        failed = self.facts.get("failed_on_device", [])
        self.failed_on_device = [one for one in self.records if one.id in failed]
        self.usable = [one for one in self.records if one.id not in failed]
        self.front_records = front_of(self.usable, self.metrics, self.budget)
        self._on_front = set(self.front_records)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {len(self.records)} candidates, best {self.best}>"

    @cached_property
    def profile(self) -> Profile | None:
        """The target's, if the run needed one."""
        return self.folder.read_profile()

    def details(
        self, candidates: Sequence[int] | None = None, names: Sequence[str] | None = None
    ) -> dict[int, dict[str, Any]]:
        with closing(Record(self.folder.record_file, write=False)) as record:
            return record.details(candidates, names)

    @cached_property
    def exploration(self) -> "Exploration | None":
        """What it found, if `explore` wrote it."""
        if self.settings["command"] != "explore":
            return None
        from nas.exploration.exploration import Exploration

        return Exploration(self)

    @cached_property
    def best(self) -> int | None:
        """The id of the trained network with the highest validation accuracy."""
        best = most_accurate(self.front_records)
        return best.id if best else None

    @cached_property
    def at_budget(self) -> int | None:
        """The id of the architecture expected to be best in the budget, once fully trained."""
        if "design" not in self.facts or self.limit == "budget":
            return self.best
        design = designed(self.records, self.facts)
        if self.is_over_budget(design) or design in self.failed_on_device:
            return self.best
        # Where networks of its size could be trained, results decide among them.
        return (best_filling(self.usable, design, self.metrics, self.budget) or design).id

    @property
    def limit(self) -> str | None:
        """What held `best` back: "budget", "time", or "neither" if a larger one did no better."""
        best = most_accurate(self.front_records)
        if best is None or "design" not in self.facts:
            return None
        if self.budget.usage(best.costs) > FILLS_BUDGET:
            return "budget"
        design = designed(self.records, self.facts)
        proven = design.result or best_filling(self.usable, design, self.metrics, self.budget)
        return "neither" if proven else "time"

    def is_over_budget(self, candidate: Candidate) -> bool:
        """Only a measurement can have shown it to be."""
        return self.budget.usage(candidate.costs) > 1

    def pick(self, pick: Pick = None) -> Candidate:
        """`best`, `at-budget`, an id, or a budget. By default `best`, if anything was trained."""
        name = str(pick).strip().lower().replace("_", "-").removeprefix("#")
        by_id = {candidate.id: candidate for candidate in self.records}
        named = {"best": self.best, "at-budget": self.at_budget}
        if pick is None or name in named:
            chosen = named[name] if pick is not None else self.best or self.at_budget
            if chosen is None:
                remedy = "use --pick at-budget" if self.at_budget else "let its search go on"
                if not self.at_budget and any(map(self.is_over_budget, self.records)):
                    remedy = f"`nas show {self.path}` says what was measured, and what to do"
                raise InputError(f"{self.path} has no trained network within its budget; {remedy}")
            return by_id[chosen]
        if name.isdecimal():
            if int(name) not in by_id:
                raise InputError(f"{self.path} has no candidate {name}; `nas show` lists them")
            return by_id[int(name)]
        if not name[:1].isdigit():
            raise InputError(f"cannot pick {pick!r}; use best, at-budget, an id or a budget")
        budget = Budget.parse(str(pick), self.target.batch)
        known = [
            one for one in self.usable if all(getattr(one.costs, key) for key in budget.limits)
        ]
        within = [one for one in known if not self.is_over_budget(one)]
        if (found := most_accurate(front_of(within, self.metrics, budget))) is None:
            raise InputError(f"no trained network of {self.path} fits {budget}; see `nas show`")
        return found

    def row(self, candidate: Candidate) -> dict[str, Any]:
        result = candidate.result
        failures = [one.failure for one in candidate.evaluations if one.failure]
        failures += ["failed on the device"] * (candidate in self.failed_on_device)
        values = (
            candidate.id,
            candidate.fingerprint,
            candidate.state,
            *candidate.costs.counted().values(),
            candidate.choices.get("resolution") or max(candidate.input[1:]),
            getattr(candidate.measurement, LATENCY, None),
            getattr(candidate.measurement, "p95_ms", None),
            candidate.expected.latency_ms,
            getattr(candidate.measurement, ENERGY, None),
            candidate.expected.energy_mj,
            candidate.score,
            (result.images or 0) / self.settings["images"]["train"] if result else None,
            candidate.val_accuracy,
            result.test_accuracy if result else None,
            result.val_balanced_accuracy if result else None,
            result.test_balanced_accuracy if result else None,
            candidate in self._on_front,
            self.is_over_budget(candidate),
            failures[-1] if failures else None,
        )
        return dict(zip(COLUMNS, values, strict=True))

    def origin(self, candidate: Candidate) -> dict[str, Any] | None:
        """What is known of the trained model that a candidate was made from, if it was."""
        sources = self.facts.get("sources")
        return sources[candidate.choices["source"]] if sources else None

    def method(self, candidate: Candidate) -> str:
        """How it was made from that model, as in "channels+weights"; empty if it was not."""
        return str(candidate.choices["method"]) if self.origin(candidate) else ""

    def is_packed(self, candidate: Candidate) -> bool:
        """Whether its weights are stored pruned or shared, and its size is that of their file."""
        return not {*self.method(candidate).split("+")}.isdisjoint(PACKING)

    def credit(self, candidate: Candidate) -> str:
        """Whose weights it started from; empty if from none."""
        return str((self.origin(candidate) or self.settings).get("credit") or "")

    def test_interval(self, candidate: Candidate) -> tuple[float, float] | None:
        if candidate.result is None or candidate.result.test_accuracy is None:
            return None
        return confidence_interval(candidate.result.test_accuracy, self.settings["images"]["test"])

    def cheapest_tie(self) -> Candidate | None:
        """The cheapest network whose validation accuracy cannot be told from that of `best`."""
        best = max((one.merit or 0 for one in self.front_records), default=0)
        tied = (one for one in self.front_records if ties(one.merit or 0, best, self.judged_images))
        return next(tied, None)

    @cached_property
    def agreement(self) -> list[Agreement]:
        """How well the cheap estimates foretold the trained results."""
        return agreements(self.records, self.judged_images)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        tie = self.cheapest_tie()
        return {
            "run": str(self.path),
            "finished": self.facts.get("finished", False),
            "seconds": self.facts.get("elapsed"),
            "budget": self.settings["budget"],
            "target": str(self.target),
            "hardware": self.hardware,
            "remote": self.is_remote,
            "objective": self.settings.get("objective"),
            "data_notes": self.settings.get("data_notes", []),
            "best": self.best,
            "at_budget": self.at_budget,
            "cheapest_tie": tie.id if tie else None,
            "limit": self.limit,
            "test_interval": self.test_interval(self.pick()) if self.best else None,
            "evaluator": self.facts.get("evaluator"),
            "agreement": [one._asdict() for one in self.agreement],
            "reference": self.facts.get("reference"),
            "start": self.settings.get("start"),
            "sources": self.facts.get("sources"),
            "exploration": self.exploration and self.exploration.to_dict(),
            "candidates": [self.row(one) | {"choices": one.choices} for one in self.records],
        }

    @property
    def candidates(self) -> "pd.DataFrame":
        return self._frame(self.records)

    @property
    def front(self) -> "pd.DataFrame":
        """The trained candidates that no other beats in both accuracy and cost, cheapest first."""
        return self._frame(self.front_records)

    @property
    def study(self) -> "optuna.Study":
        from nas.samplers.optuna_study import results_study

        return results_study(self.records, self.facts.get("decisions", {}), self.metrics)

    def plot(self) -> "go.Figure":
        from nas.dashboard.figure import front_figure

        return front_figure(self)

    def network(self, pick: Pick = None) -> Network:
        return self.pick(pick).network

    def module(self, pick: Pick = None, *, weights: bool = True) -> "NetworkModule":
        """In eval mode, on the CPU. It takes images in [0, 1]."""
        from safetensors.torch import load_file

        from evaluators.training.inference import trained_module
        from search_spaces.backends.module import NetworkModule

        candidate = self.pick(pick)
        if not weights:
            return NetworkModule(candidate.network).eval()
        return trained_module(
            candidate.network, load_file(self._result_file(candidate, self.folder.weights_file))
        )

    def int8_model(self, candidate: Candidate) -> bytes:
        return self._result_file(candidate, self.folder.int8_file).read_bytes()

    def _result_file(self, candidate: Candidate, file_of: Callable[[int], Path]) -> Path:
        if candidate.result is None:
            raise InputError(
                f"#{candidate.id} is not trained; run `nas train {self.path} --pick {candidate.id}`"
                " or, in Python, ask for it with weights=False"
            )
        file = file_of(candidate.result.id)
        if not file.exists():
            raise InputError(f"{file} is missing; copy the whole run folder")
        return file

    def export(
        self,
        out: str | os.PathLike[str],
        pick: Pick = None,
        precision: str | None = None,
        data: Any = None,
    ) -> Path:
        """Writes the module's source, weights, ONNX file and model card into a new folder.

        The ONNX file has the target's precision by default. To quantise a float run, its `data` is
        read again.
        """
        from nas.exports.writing import export_pick

        return export_pick(self, self.pick(pick), Path(out), precision, data)

    def evaluate(self, data: Any, pick: Pick = None, device: str = "auto") -> dict[str, Any]:
        """Accuracy on the data's test split if it has one, or else on all of it."""
        from nas.reports.evaluation import evaluate

        return evaluate(self, self.pick(pick), data, device)

    def _frame(self, candidates: list[Candidate]) -> "pd.DataFrame":
        import pandas as pd

        measured = COLUMNS[COLUMNS.index(LATENCY) : COLUMNS.index("on_front")]
        frame = pd.DataFrame([self.row(one) for one in candidates], columns=list(COLUMNS))
        return frame.astype(dict.fromkeys(measured, float))
