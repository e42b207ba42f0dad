"""The run's SQLite file: every candidate, every evaluation, and the search's own notes."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from evaluators.hardware.measurement import Measurement
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.graph.serialization import from_json, input_of, to_json
from search_spaces.spaces.space import Choices

RUNNING, COMPLETE, FAILED, UNTRAINED = "running", "complete", "failed", "untrained"
TRIAL, PROMOTION, FINAL = "trial", "promotion", "final"
INHERITED = "inherited"  # no training: the weights that a candidate starts with, validated

# Details of a candidate, which are read only when they are asked for.
LATENCY_SHARES = "latency shares"
SAMPLES, ACCURACY = "samples", "accuracy"  # in an exploration; the latter from the user's function

_SCHEMA = """
CREATE TABLE IF NOT EXISTS candidates (
    id INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL UNIQUE, network TEXT NOT NULL,
    choices TEXT NOT NULL, costs TEXT NOT NULL, scores TEXT NOT NULL, measurement TEXT
);
CREATE TABLE IF NOT EXISTS evaluations (
    id INTEGER PRIMARY KEY, candidate INTEGER NOT NULL REFERENCES candidates,
    phase TEXT NOT NULL, planned_images INTEGER NOT NULL, allowed_seconds REAL NOT NULL,
    seed INTEGER NOT NULL, recipe TEXT NOT NULL, state TEXT NOT NULL,
    images INTEGER, seconds REAL, device TEXT, val_accuracy REAL, test_accuracy REAL,
    float_test_accuracy REAL, failure TEXT, ended REAL, merit REAL,
    val_balanced_accuracy REAL, test_balanced_accuracy REAL
);
CREATE TABLE IF NOT EXISTS details (
    candidate INTEGER NOT NULL REFERENCES candidates, name TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (candidate, name)
);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
"""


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
    state: str
    images: int | None  # seen in all, earlier trainings that this one continued included
    seconds: float | None
    device: str | None
    val_accuracy: float | None
    test_accuracy: float | None  # like the last, of the quantised file if the target is int8
    float_test_accuracy: float | None  # only then
    failure: str | None
    ended: float | None  # on the run's clock
    merit: float | None  # the validation accuracy, plain or balanced, that the run ranks by
    val_balanced_accuracy: float | None
    test_balanced_accuracy: float | None


def learning_of(evaluation: Evaluation) -> str:
    """The name of the detail that holds its learning curve and confusion matrix."""
    return f"training {evaluation.id}"


@dataclass(frozen=True, eq=False)
class Candidate:
    id: int
    fingerprint: str
    network_json: str
    choices: Choices
    expected: Costs  # latency and energy are predicted
    scores: list[float]  # training-free; none, outside a search
    measurement: Measurement | None  # on the target
    evaluations: list[Evaluation] = field(default_factory=list)

    @property
    def costs(self) -> Costs:
        """The best that is known: measured, or else predicted."""
        return self.measurement.applied_to(self.expected) if self.measurement else self.expected

    @property
    def score(self) -> float | None:
        return sum(self.scores) if self.scores else None

    def is_predicted(self, metric: str) -> bool:
        return metric in Measurement._fields and not getattr(self.measurement, metric, None)

    @cached_property
    def network(self) -> Network:
        return from_json(self.network_json)

    @property
    def input(self) -> Shape:
        """Without the time that reading the whole network takes."""
        return input_of(self.network_json)

    @property
    def finished(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if evaluation.state == COMPLETE]

    @property
    def trial(self) -> Evaluation | None:
        """The first, short training, which is as long for every candidate of a run."""
        return next((done for done in self.finished if done.phase == TRIAL), None)

    @property
    def rungs(self) -> list[Evaluation]:
        """The trial, and the longer trainings that it earned before the finalists were chosen."""
        return [done for done in self.finished if done.phase != FINAL]

    @property
    def result(self) -> Evaluation | None:
        """The training whose weights stand for this candidate: the best on validation."""
        return max(self.finished, key=lambda done: (done.merit, done.id), default=None)

    @property
    def val_accuracy(self) -> float | None:
        return self.result.val_accuracy if self.result else None

    @property
    def merit(self) -> float | None:
        return self.result.merit if self.result else None

    @property
    def state(self) -> str:
        if self.result:
            return COMPLETE
        return self.evaluations[-1].state if self.evaluations else UNTRAINED


def designed(candidates: list[Candidate], facts: dict[str, Any]) -> Candidate:
    """The candidate that was designed to fill the budget."""
    return next(one for one in candidates if one.id == facts["design"]["id"])


class Record:
    """Each change is one transaction, unless several are made inside `transaction()`."""

    def __init__(self, path: Path, *, write: bool) -> None:
        self._write = write
        # There is one writer, so a candidate needs reading again only once this has changed it.
        self._read: dict[int, Candidate] = {}
        self._changed: set[int] | None = None  # all
        # Not `as_uri`: it gives a Windows share a host part, which SQLite refuses.
        location = quote("/" + path.resolve().as_posix().removeprefix("/"), safe="/:")
        uri = f"file://{location}?mode={'rwc' if write else 'ro'}"
        self._db = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=30)
        self._db.row_factory = sqlite3.Row
        if write:
            self._db.execute("PRAGMA journal_mode=WAL")  # readers then never block the writer
            self._db.executescript(f"BEGIN; {_SCHEMA} COMMIT;")

    def close(self) -> None:
        if self._write:
            # At rest the record is one plain file, which also opens on read-only storage.
            self._db.execute("PRAGMA busy_timeout=0")
            with suppress(sqlite3.OperationalError):
                self._db.execute("PRAGMA journal_mode=DELETE")
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN")
        try:
            with self._db:
                yield
        except BaseException:
            self._changed = None
            raise

    def candidates(self) -> list[Candidate]:
        self._catch_up()
        return list(self._read.values())

    def candidate(self, number: int) -> Candidate:
        self._catch_up()
        return self._read[number]

    def _catch_up(self) -> None:
        if self._changed is None:
            self._read = self._select("> 0")
        elif self._changed:
            self._read |= self._select(f"IN ({', '.join(map(str, self._changed))})")
        self._changed = set() if self._write else None

    def _touch(self, candidate: int) -> None:
        if self._changed is not None:
            self._changed.add(candidate)

    def _select(self, condition: str) -> dict[int, Candidate]:
        found = {
            row["id"]: Candidate(
                row["id"],
                row["fingerprint"],
                row["network"],
                json.loads(row["choices"]),
                Costs(**json.loads(row["costs"])),
                json.loads(row["scores"]),
                Measurement(**json.loads(row["measurement"])) if row["measurement"] else None,
            )
            for row in self._db.execute(
                f"SELECT * FROM candidates WHERE id {condition} ORDER BY id"
            )
        }
        for evaluation in self.evaluations(f"candidate {condition}"):
            found[evaluation.candidate].evaluations.append(evaluation)
        return found

    def evaluations(self, where: str = "TRUE") -> list[Evaluation]:
        rows = self._db.execute(f"SELECT * FROM evaluations WHERE {where} ORDER BY id")
        return [Evaluation(**row) for row in rows]

    def unfinished(self) -> list[Evaluation]:
        return self.evaluations(f"state = '{RUNNING}'")

    def details(
        self, candidates: Sequence[int] | None = None, names: Sequence[str] | None = None
    ) -> dict[int, dict[str, Any]]:
        found: dict[int, dict[str, Any]] = {}
        query = """SELECT * FROM details
            WHERE (:ids = 'null' OR candidate IN (SELECT value FROM json_each(:ids)))
            AND (:names = 'null' OR name IN (SELECT value FROM json_each(:names)))"""
        wanted = {"ids": json.dumps(candidates), "names": json.dumps(names)}
        for candidate, name, value in self._db.execute(query, wanted):
            found.setdefault(candidate, {})[name] = json.loads(value)
        return found

    def set_detail(self, candidate: int, name: str, value: Any) -> None:
        query = "REPLACE INTO details VALUES (?, ?, ?)"
        self._db.execute(query, [candidate, name, json.dumps(value)])

    def facts(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._db.execute("SELECT * FROM facts")}

    def add_candidate(
        self, network: Network, costs: Costs, choices: Choices, scores: Sequence[float]
    ) -> int:
        """The new candidate's id, or that of the one with the same fingerprint."""
        query = "SELECT id FROM candidates WHERE fingerprint = ?"
        if known := self._db.execute(query, [network.fingerprint]).fetchone():
            return int(known["id"])
        added = self._insert(
            "candidates",
            fingerprint=network.fingerprint,
            network=to_json(network),
            choices=json.dumps(choices),
            costs=json.dumps(costs._asdict()),
            scores=json.dumps(scores),
        )
        self._touch(added)
        return added

    def add_evaluation(self, **columns: Any) -> int:
        self._touch(columns["candidate"])
        return self._insert("evaluations", state=RUNNING, **columns)

    def update_evaluation(self, evaluation: int, **columns: Any) -> None:
        assignments = ", ".join(f"{column} = ?" for column in columns)
        self._db.execute(
            f"UPDATE evaluations SET {assignments} WHERE id = ?", [*columns.values(), evaluation]
        )
        self._touch(self.evaluations(f"id = {evaluation}")[0].candidate)

    def set_measurement(self, candidate: int, measurement: Measurement | None) -> None:
        if measurement:
            self._amend(candidate, "measurement", measurement._asdict())

    def set_costs(self, candidate: int, costs: Costs) -> None:
        self._amend(candidate, "costs", costs._asdict())

    def set_scores(self, candidate: int, scores: Sequence[float]) -> None:
        self._amend(candidate, "scores", scores)

    def _amend(self, candidate: int, column: str, value: object) -> None:
        query = f"UPDATE candidates SET {column} = ? WHERE id = ?"
        self._db.execute(query, [json.dumps(value), candidate])
        self._touch(candidate)

    def set_hardware(self, hardware: str, remote: bool) -> None:
        """Measurements of other hardware are dropped, since a run compares its networks on one."""
        with self.transaction():
            if self.facts().get("hardware") != hardware:
                self._db.execute("UPDATE candidates SET measurement = NULL")
                self._db.execute("DELETE FROM details WHERE name = ?", [LATENCY_SHARES])
                self._changed = None
            self.set_fact("hardware", hardware)
            self.set_fact("remote", remote)

    def set_fact(self, name: str, value: Any) -> None:
        self._db.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    def _insert(self, table: str, **columns: Any) -> int:
        marks = ", ".join("?" * len(columns))
        cursor = self._db.execute(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", [*columns.values()]
        )
        return int(cursor.lastrowid or 0)
