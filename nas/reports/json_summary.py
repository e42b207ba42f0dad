"""A run as the one JSON object that `--json` prints."""

from dataclasses import asdict
from typing import Any

from nas.runs.results import Results
from nas.runs.state import Original


def json_summary(run: Results) -> dict[str, Any]:
    settings, state, exploration = run.settings, run.state, None
    if state.exploration:
        from nas.exploration.exploration import Exploration

        exploration = Exploration(run).to_dict()
    picks = {"best": run.best, "at_budget": run.at_budget, "cheapest_tie": run.cheapest_tie}
    return {
        "run": str(run.path),
        "finished": state.finished,
        "seconds": run.elapsed,
        "budget": settings.budget,
        "target": str(run.target),
        "hardware": state.hardware,
        "remote": state.remote,
        "task": settings.task,
        "objective": settings.objective,
        "metric": run.objective.name,
        "classes": settings.class_counts or dict.fromkeys(settings.class_names),
        "columns": settings.columns,
        "data_notes": settings.data_notes,
        "caveats": settings.caveats,
        **{name: pick.id if pick else None for name, pick in picks.items()},
        "limit": run.limit,
        "test_interval": run.test_interval(run.best.result) if run.best else None,
        "evaluator": state.evaluator._asdict() if state.evaluator else None,
        "agreement": [agreement._asdict() for agreement in run.agreement],
        "reference": state.design.reference if state.design else None,
        "start": settings.start,
        "sources": {name: original_row(run, each) for name, each in state.originals.items()}
        or None,
        "comparison": asdict(state.comparison) if state.comparison else None,
        "exploration": exploration,
        "candidates": [
            run.row(candidate) | {"source": candidate.origin.source, "choices": candidate.choices}
            for candidate in run.candidates
        ],
    }


def original_row(run: Results, original: Original) -> dict[str, Any]:
    return {
        "credit": original.credit,
        "fine_tuned": original.fine_tuned,
        "input": original.input,
        **original.costs,
        "latency_ms": original.latency_ms,
        "predicted_latency_ms": original.predicted_latency_ms,
        "hardware": original.hardware,
        **run.metric_columns(original.val, original.test),
    }
