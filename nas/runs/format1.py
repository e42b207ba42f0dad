"""Reading a run of format 1 as one of today's format.

Format 1 kept a run's state as untyped "facts", whose shapes depended on the command. Its schedule
is not carried over: a resumed run plans anew for the time that it has left.
"""

import json
import sqlite3
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from evaluators.hardware.measurement import Measurement
from nas.runs.candidate import Candidate, Evaluation, Origin
from nas.runs.settings import converter
from nas.runs.state import Length, RunState
from search_spaces.graph.costs import Costs

Json = dict[str, Any]
_METRICS = ("accuracy", "balanced_accuracy")


class Tables(NamedTuple):
    candidates: list[Candidate]
    evaluations: list[Evaluation]
    state: RunState
    elapsed: float | None


def upgrade_settings(old: Json) -> Json:
    new = old | {"task": "classify", "space": old.get("space")}
    new["independent_images"] = old.get("images", {})
    new["data_name"] = old["data_name"] or f"{'x'.join(map(str, old['input']))} images"
    if old["command"] == "train":
        new["title"] = "One network, trained"
        del new["weights_digest"]  # It was computed in another way.
    elif old["command"] == "explore":
        spaces = old["spaces"]
        new["title"] = f"Exploring {', '.join(spaces)}"
        new["space"] = spaces if len(spaces) > 1 else spaces[0]
    elif "from" in old:
        new |= {"title": f"From {' and '.join(old['from'])}", "method": old["methods"]}
    else:
        new |= {"title": f"The {old['space']} space", "from": []}
    return new


def take_tables(database: sqlite3.Connection, folder: Path) -> Tables:
    """Reads the tables that have changed, and drops them. A new record has none."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'facts'").fetchone():
        return Tables([], [], RunState(), None)
    rows = {}
    for table in ("candidates", "evaluations", "facts"):
        cursor = database.execute(f"SELECT * FROM {table}")
        columns = [column[0] for column in cursor.description]
        rows[table] = [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]
        database.execute(f"DROP TABLE {table}")
    settings = json.loads((folder / "settings.json").read_bytes())
    facts = {row["name"]: json.loads(row["value"]) for row in rows["facts"]}
    trained = {row["candidate"] for row in rows["evaluations"]}
    candidates = [
        Candidate(
            row["id"],
            row["fingerprint"],
            row["network"],
            _origin(row, row["id"] in trained, settings, facts, folder),
            json.loads(row["choices"]),
            Costs(**json.loads(row["costs"])),
            json.loads(row["scores"]),
            Measurement(**json.loads(row["measurement"])) if row["measurement"] else None,
        )
        for row in rows["candidates"]
    ]
    if settings["command"] == "explore" and "supernets" in facts.get("exploration", {}):
        _assign_supernets(database, candidates, settings["spaces"])
    evaluations = [_evaluation(row, settings) for row in rows["evaluations"]]
    return Tables(candidates, evaluations, _state(facts, settings), facts.get("elapsed"))


def _origin(row: Json, is_trained: bool, settings: Json, facts: Json, folder: Path) -> Origin:
    if settings["command"] == "explore":
        return Origin("samples" if is_trained else "")
    if settings["command"] == "train":
        if not (folder / "inherited.safetensors").exists():
            return Origin("fixed")
        credit, transfer = settings["credit"], settings["transfer"]
        return Origin("fixed", credit, "", credit, "inherited.safetensors", transfer)
    if "from" in settings:
        choices = json.loads(row["choices"])
        source = facts["sources"][choices["source"]]
        return Origin(
            source="pretrained",
            model=choices["source"],
            method=choices["method"],
            credit=source["credit"],
            weights=f"starts/{row['fingerprint']}.safetensors",
            transfer=source.get("fine_tuned", False),
        )
    if row["id"] == facts["design"]["id"] and not is_trained:
        return Origin()
    return Origin("space", weights="supernet.safetensors" if "supernet" in facts else None)


def _assign_supernets(
    database: sqlite3.Connection, candidates: list[Candidate], spaces: list[str]
) -> None:
    """An exploration's sample starts from the supernet of the first space that drew it."""
    drawn = dict(database.execute("SELECT candidate, value FROM details WHERE name = 'samples'"))
    for index, candidate in enumerate(candidates):
        number = 1 + spaces.index(next(iter(json.loads(drawn[candidate.id]))))
        origin = Origin(candidate.origin.source, weights=f"starts/supernet-{number}.safetensors")
        candidates[index] = replace(candidate, origin=origin)


def _evaluation(row: Json, settings: Json) -> Evaluation:
    known = {column: value for column, value in row.items() if value is not None}
    known |= {part: _metrics(known, part) for part in ("val", "test", "float_test")}
    known["val_score"] = known.get("merit", -inf)
    known["test_images"] = settings["images"]["test"] if known["test"] else 0
    return converter.structure(known, Evaluation)


def _metrics(values: Json, part: str) -> dict[str, float]:
    return {name: values[f"{part}_{name}"] for name in _METRICS if f"{part}_{name}" in values}


def _state(facts: Json, settings: Json) -> RunState:
    """Most facts have the name and shape of a field. The others are converted here."""
    state = facts | {"length": _length(facts.get("length"), settings)}
    if "design" in facts:
        state["design"] = {
            "candidate": facts["design"]["id"],
            "reference": facts["reference"],
            "full_training_seconds": facts.get("full_training", {}).get("seconds"),
        }
    if "evaluator" in facts:
        state["evaluator"] = [facts["evaluator"]["name"], facts["evaluator"]["reason"]]
    if "supernet" in facts:
        state["supernet"] = facts["supernet"] | {"copied_from": facts["supernet"].get("from")}
    state["pretrained_plan" if "from" in settings else "space_plan"] = facts.get("plan")
    state["originals"] = {
        name: source
        | {"costs": {key: source[key] for key in Costs._fields[:4] if key in source}}
        | {part: _metrics(source, part) for part in ("val", "test")}
        for name, source in facts.get("sources", {}).items()
    }
    if "trials" in facts.get("plan", {}) and "from" not in settings:  # An extension changed these.
        state["length"] = Length(facts["plan"]["seconds"], None, facts["plan"]["trials"])
    return converter.structure(state, RunState)


def _length(length: Any, settings: Json) -> Length | None:
    if length is None:
        return None
    if settings["command"] == "explore":
        return Length(length)
    if settings["command"] == "train":
        return Length(length[1] or inf, length[0])
    return Length(*length) if "from" in settings else Length(length[0], None, length[1])
