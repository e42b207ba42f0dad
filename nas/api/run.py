"""The public view of a run. Heavy libraries are imported by the methods that need them."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nas.api import entry_point
from nas.api.predictor import evaluate, predict
from nas.files import PathLike
from nas.options.declaration import parsed
from nas.reports.json_summary import json_summary
from nas.runs.candidate import Candidate
from nas.runs.results import Pick, Results
from search_spaces.graph.network import Network

if TYPE_CHECKING:
    import optuna
    import pandas as pd
    import plotly.graph_objects as go
    from torch import nn

    from nas.exploration.exploration import Exploration


class Run:
    """A run's candidates, picks, modules and exports. It can be given wherever its path can.

    A `pick` is "best", "at-budget", a candidate's id, or a budget such as "20M-MACs".
    """

    def __init__(self, path: PathLike) -> None:
        self._results = Results(path)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {len(self._results.candidates)} candidates, best {self.best}>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """A notebook shows the front."""
        from nas.dashboard.notebook import notebook_view

        return notebook_view(self._results)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._results.path

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of a network's outputs."""
        return list(self._results.settings.class_names)

    @property
    def best(self) -> int | None:
        """The id of the trained network that is best on validation."""
        return self._results.best.id if self._results.best else None

    @property
    def at_budget(self) -> int | None:
        """The id of the architecture that is expected to be best in the budget, fully trained."""
        return self._results.at_budget.id if self._results.at_budget else None

    @property
    def candidates(self) -> "pd.DataFrame":
        """Every candidate, with its costs and results."""
        return self._frame(self._results.candidates)

    @property
    def front(self) -> "pd.DataFrame":
        """The trained candidates that no other beats in both result and cost, cheapest first."""
        return self._frame(self._results.front)

    @property
    def study(self) -> "optuna.Study":
        """The trained candidates as an Optuna study. Those over the budget are infeasible."""
        from nas.reports.optuna_study import optuna_study

        return optuna_study(self._results)

    @cached_property
    def exploration(self) -> "Exploration | None":
        """What the run found, if `explore` wrote it."""
        from nas.exploration.exploration import Exploration

        return Exploration(self._results) if self._results.state.exploration else None

    def summary(self) -> dict[str, Any]:
        """Returns what `--json` prints."""
        return json_summary(self._results)

    def plot(self) -> "go.Figure":
        """Returns the front as a plotly figure."""
        from nas.dashboard.figure import front_figure

        return front_figure(self._results)

    @entry_point
    def network(self, pick: Pick = None) -> Network:
        """Returns the pick's architecture, without weights."""
        return self._results.pick(pick).network

    @entry_point
    def module(self, pick: Pick = None, *, weights: bool = True) -> "nn.Module":
        """Returns the pick as the module that its export loads, in eval mode, on the CPU.

        It takes images in [0, 1], and has `preprocess`, `feature_maps` and `classes`.
        """
        from nas.exports.module import plain_module

        results, candidate = self._results, self._results.pick(pick)
        trained = results.model(candidate).weights if weights else None
        settings = results.settings
        module = plain_module(
            candidate.network, trained, settings.class_names, settings.preprocessing
        )
        # Given back to nas, it is then known which images it has learned.
        vars(module)["loaded_from"] = (str(self.path.resolve()), candidate.id) if weights else None
        return module

    @entry_point
    def export(
        self,
        out: PathLike,
        pick: Pick = None,
        precision: str | None = None,
        data: Any = None,
        *,
        format: str | Sequence[str] | None = None,
        max_loss: int | None = None,
    ) -> Path:
        """Writes the pick's source, weights, device files and model card into a new folder.

        The device files are the target's and those of each `format`, in the target's precision by
        default. To quantise, the run's images are read again: from `data`, if they have moved. An
        int8 file that loses over `max_loss` points of test accuracy, 2 by default, is refused.
        """
        formats, limit = parsed("format", format) or (), parsed("max_loss", max_loss)
        from nas.exports.writing import export_pick

        results = self._results
        return export_pick(results, results.pick(pick), Path(out), precision, data, formats, limit)

    @entry_point
    def predict(
        self,
        images: Any,
        pick: Pick = None,
        *,
        threshold: float | None = None,
        unfamiliar: bool = False,
        device: str = "auto",
        quiet: bool = False,
    ) -> list[dict[str, Any]]:
        """Returns the pick's prediction for each image, as `nas.predict` does."""
        return predict(
            self.path,
            images,
            pick=self._results.pick(pick).id,
            threshold=threshold,
            unfamiliar=unfamiliar,
            device=device,
            quiet=quiet,
        )

    @entry_point
    def evaluate(
        self,
        data: Any = None,
        pick: Pick = None,
        device: str = "auto",
        *,
        label: str | None = None,
        group: str | None = None,
        split: str | None = None,
        brief: bool = False,
        quiet: bool = False,
    ) -> dict[str, Any]:
        """Measures the pick on data that it has not seen, as `nas.evaluate` does."""
        return evaluate(
            self.path,
            data,
            pick=self._results.pick(pick).id,
            device=device,
            label=label,
            group=group,
            split=split,
            brief=brief,
            quiet=quiet,
        )

    def _frame(self, candidates: list[Candidate]) -> "pd.DataFrame":
        import pandas as pd

        columns = self._results.columns
        frame = pd.DataFrame([*map(self._results.row, candidates)], columns=columns)
        figures = columns[columns.index("latency_ms") : columns.index("on_front")]
        return frame.astype(dict.fromkeys([*figures, "val_score", "test_score"], float))


@entry_point
def open_run(path: PathLike) -> Run:
    """Returns the run as it stands now. A search may still be writing it."""
    return Run(path)
