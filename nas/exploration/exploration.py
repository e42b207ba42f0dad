"""What an exploration found, as DataFrames. `low` and `high` bound 95% intervals."""

import json
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nas.exploration import ERROR, SCORE, distributions
from nas.exploration.factors import WIDTHS, factors_of
from nas.exploration.importance import MIN_SAMPLES, importances
from nas.exploration.narrowing import narrowed_study, write_study
from nas.exploration.scaling import DIMENSIONS, exponents
from nas.exploration.slowness import slowness
from nas.exploration.statistics import Array
from nas.runs.candidate import FAILED, Candidate
from nas.runs.record import ACCURACY, LATENCY_SHARES, SAMPLES
from nas.runs.results import Results
from search_spaces.errors import InputError
from search_spaces.graph.anatomy import blocks_of

if TYPE_CHECKING:
    from nas.api.run import Run

TABLES = ("spaces", "distributions", "decisions", "options", "scaling", "blocks", "samples")

_MIN_ERROR = 0.01  # This is added before the logarithm, as a small set can have no errors at all.
_BOUNDS = ["low", "high"]


class Exploration:
    def __init__(self, results: Results) -> None:
        assert results.state.exploration
        self.results, self.plan = results, results.state.exploration
        self.outcome = self.plan.outcome
        self._details = results.details(names=(SAMPLES, ACCURACY, LATENCY_SHARES))
        self._sign = -1 if self.outcome == SCORE else 1

    def __repr__(self) -> str:
        return f"<Exploration {self.results.path}: {len(self.samples)} samples>"

    @property
    def run(self) -> "Run":
        """The run that holds the exploration."""
        from nas.api.run import Run

        return Run(self.results.path)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """`result` is the error as a fraction, the score, or the latency in milliseconds."""
        metric = self.results.minimize[0]
        rows = [
            {"space": space, "id": candidate.id, "cost": getattr(candidate.costs, metric)}
            | {"result": result, **sample}
            for space in self.plan.spaces
            for candidate in self.results.candidates
            if (sample := self._details.get(candidate.id, {}).get(SAMPLES, {}).get(space))
            and (result := self._result(candidate)) is not None
        ]
        frame = pd.DataFrame(
            rows, columns=["space", "id", "cost", "result", *DIMENSIONS, "choices"]
        )
        return frame.assign(weight=distributions.matching_weights(frame) if rows else 1.0)

    def _result(self, candidate: Candidate) -> float | None:
        if self.outcome != ERROR:
            return candidate.score if self.outcome == SCORE else self._latency(candidate)
        if candidate.state == FAILED:  # A space must not be judged by its survivors alone.
            return 1 - 1 / candidate.network.classes
        if candidate.result:  # A score is an accuracy, or else the negative of an error.
            return int(self.results.objective.higher_is_better) - candidate.val_score
        accuracy = self._details[candidate.id].get(ACCURACY)
        return None if accuracy is None else 1 - accuracy

    def _latency(self, candidate: Candidate) -> float | None:
        is_known = candidate.measurement or self.results.state.remote
        return candidate.costs.latency_ms if is_known else None

    @cached_property
    def spaces(self) -> pd.DataFrame:
        """Each space's median result at matched cost, best first."""
        return distributions.standings(self.samples, self._sign)

    @cached_property
    def distributions(self) -> pd.DataFrame:
        """The share of each space's networks that are at least as good as each result."""
        if self.samples.empty:
            return pd.DataFrame(columns=["space", "result", "share", *_BOUNDS])
        return distributions.curves(self.samples, self._sign)

    @cached_property
    def decisions(self) -> pd.DataFrame:
        """`importance` is a share of the variance among networks of equal cost."""
        columns = ["space", "decision", "importance", *_BOUNDS, "matters", "best"]
        return pd.DataFrame(self._importances, columns=columns)

    @cached_property
    def options(self) -> pd.DataFrame:
        """`effect` is the change in the result, against the average network of equal cost."""
        rows = []
        for decision in self._importances:
            usual = self.samples.result[self.samples.space == decision["space"]].median()
            for level in decision["effects"]:
                changes = [self._change(level[key], usual) for key in ("effect", *_BOUNDS)]
                bounds = dict(zip(_BOUNDS, sorted(changes[1:]), strict=True))
                rows.append(decision | level | bounds | {"effect": changes[0]})
        return pd.DataFrame(
            rows, columns=["space", "decision", "options", "effect", *_BOUNDS, "best"]
        )

    @cached_property
    def scaling(self) -> pd.DataFrame:
        """The best network's depth, width and resolution grow as cost to these exponents."""
        rows = [
            {"space": space, **row}
            for space, own, losses in self._by_space()
            # Without a global width, no shape can be had at another cost.
            if self.plan.spaces[space].scale in WIDTHS
            for row in exponents(own[list(DIMENSIONS)].to_numpy(float), own.cost.to_numpy(), losses)
        ]
        return pd.DataFrame(
            rows, columns=["space", "dimension", "exponent", *_BOUNDS, "per_doubling", "settled"]
        )

    @cached_property
    def blocks(self) -> pd.DataFrame:
        """`slowness` is a block's time for each MAC on the target, over the average block's."""
        timed = [
            (blocks_of(candidate.network, timing["shares"]), timing["ms"])
            for candidate in self.results.candidates
            if (timing := self._details.get(candidate.id, {}).get(LATENCY_SHARES))
        ]
        return pd.DataFrame(slowness(timed), columns=["block", "networks", "slowness", *_BOUNDS])

    def study(self, space: str | None = None) -> str:
        """Returns a study file for the space, by default the best, with only its best options."""
        known = list(self.spaces.space)
        if not known or space not in (None, *known):
            raise InputError(
                f"{self.results.path} has results for: {', '.join(known) or 'no space'}"
            )
        space = space or known[0]
        own = self.decisions[(self.decisions.space == space) & self.decisions.matters]
        best = dict(zip(own.decision, own.best, strict=True))
        return narrowed_study(self.plan, space, best)

    def write_study(self, path: str | os.PathLike[str], space: str | None = None) -> Path:
        """Writes `study` to a file. It replaces only a file that it wrote itself."""
        write_study(Path(path), self.study(space))
        return Path(path)

    def to_dict(self) -> dict[str, Any]:
        """Returns every table as a list of rows."""
        frames = {name: getattr(self, name) for name in TABLES}
        frames["samples"] = self.samples.drop(columns="choices")
        tables = {name: json.loads(frames[name].to_json(orient="records")) for name in TABLES}
        return {
            "outcome": self.outcome,
            "judge": self.plan.judge,
            "predicted": self.predicted,
            **tables,
        }

    @cached_property
    def predicted(self) -> list[str]:
        """Those of "cost", "result" and "blocks" that are not all measured."""
        run = self.results
        timings = (details.get(LATENCY_SHARES) for details in self._details.values())
        is_predicted = {
            "cost": any(candidate.is_predicted(run.minimize[0]) for candidate in run.candidates),
            "result": self.outcome == SCORE or (self.outcome != ERROR and run.state.remote),
            "blocks": any(not timing["measured"] for timing in timings if timing),
        }
        return [name for name in is_predicted if is_predicted[name]]

    @cached_property
    def _importances(self) -> list[dict[str, Any]]:
        return [
            {"space": space, **row}
            for space, own, losses in self._by_space()
            for row in importances(
                factors_of(self.plan.spaces[space].decisions),
                list(own.choices),
                own.cost.to_numpy(float),
                losses,
            )
        ]

    def _by_space(self) -> Iterator[tuple[str, pd.DataFrame, Array]]:
        """Errors and latencies are analysed as logarithms, since causes multiply them."""
        for space, own in self.samples.groupby("space", sort=False):
            if len(own) >= MIN_SAMPLES:
                results = own.result.to_numpy(float)
                losses = -results if self.outcome == SCORE else np.log(results + self._floor)
                yield str(space), own, losses

    @property
    def _floor(self) -> float:
        return _MIN_ERROR if self.outcome == ERROR else 0

    def _change(self, loss: float, usual: float) -> float:
        if self.outcome == SCORE:
            return -loss
        return float((usual + self._floor) * np.expm1(min(loss, 5)))
