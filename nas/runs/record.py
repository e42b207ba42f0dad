"""The run's SQLite file: its candidates, their evaluations, and its state."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil

from evaluators.hardware.measurement import Measurement
from nas.runs import format1
from nas.runs.candidate import RUNNING, Candidate, Evaluation, Origin
from nas.runs.settings import converter
from nas.runs.state import RunState
from search_spaces.errors import InputError
from search_spaces.graph.costs import Costs
from search_spaces.graph.network import Network
from search_spaces.graph.serialization import to_json
from search_spaces.spaces.space import Choices

FORMAT = 2

# A candidate's details are read only when they are asked for. These are the names of some.
LATENCY_SHARES = "latency shares"
SAMPLES = "samples"  # the explored spaces that drew it
ACCURACY = "accuracy"  # what the user's own function gave it, in an exploration

_TABLES = (
    """candidates (id INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL, model TEXT NOT NULL,
    network TEXT NOT NULL, origin TEXT NOT NULL, choices TEXT NOT NULL, costs TEXT NOT NULL,
    scores TEXT NOT NULL, measurement TEXT, UNIQUE (fingerprint, model))""",
    """evaluations (id INTEGER PRIMARY KEY, candidate INTEGER NOT NULL, state TEXT NOT NULL,
    value TEXT NOT NULL)""",
    """details (candidate INTEGER NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (candidate, name))""",
    "state (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
)
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "fuse.sshfs")


class Record:
    """Each change is one transaction, unless several are made inside `transaction()`.

    `state` may be changed in place. `save_state` then stores it.
    """

    def __init__(self, path: Path, *, write: bool) -> None:
        self._write = write
        # There is one writer, so a candidate needs reading again only once this has changed it.
        self._candidates: dict[int, Candidate] = {}
        self._changed: set[int] | None = None  # None stands for all of them.
        try:
            self._db = _connect(path, write)
            self._upgrade(path.parent)
            stored = dict(self._db.execute("SELECT * FROM state"))
            self.state = converter.loads(stored.get("state", "{}"), RunState)
            self.elapsed = float(stored["elapsed"]) if "elapsed" in stored else None
            self._catch_up()
        except (sqlite3.DatabaseError, ValueError, LookupError, TypeError) as error:
            if write and isinstance(error, sqlite3.OperationalError):
                raise  # The disk is full, which the folder explains.
            raise InputError(f"cannot read {path} ({error}); copy the whole run again") from None

    def _upgrade(self, folder: Path) -> None:
        """Creates the tables, and fills them from those of an earlier format if there are any."""
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise InputError(f"{folder} has run format {version}; upgrade nas to open it")
        if version == FORMAT:
            return
        if not self._write:  # A reader upgrades a copy in memory, and leaves the file as it is.
            on_disk, self._db = self._db, sqlite3.connect(":memory:", isolation_level=None)
            on_disk.backup(self._db)
            on_disk.close()
        with self.transaction():
            earlier = format1.take_tables(self._db, folder)
            for table in _TABLES:
                self._db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            self._db.execute(f"PRAGMA user_version = {FORMAT}")
            for candidate in earlier.candidates:
                self.save_candidate(candidate)
            for evaluation in earlier.evaluations:
                self.save_evaluation(evaluation)
            self.state = earlier.state
            self.save_state()
            if earlier.elapsed is not None:
                self.save_elapsed(earlier.elapsed)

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
        return list(self._candidates.values())

    def candidate(self, number: int) -> Candidate:
        self._catch_up()
        return self._candidates[number]

    def find(self, network: Network, model: str = "") -> Candidate | None:
        """One network is two candidates only if it starts from two trained models."""
        query = "SELECT id FROM candidates WHERE fingerprint = ? AND model = ?"
        row = self._db.execute(query, [network.fingerprint, model]).fetchone()
        return self.candidate(row[0]) if row else None

    def evaluation(self, number: int) -> Evaluation:
        return self._evaluations(f"id = {number}")[0]

    def unfinished(self) -> list[Evaluation]:
        return self._evaluations(f"state = '{RUNNING}'")

    def details(
        self, candidates: Sequence[int] | None = None, names: Sequence[str] | None = None
    ) -> dict[int, dict[str, Any]]:
        details: dict[int, dict[str, Any]] = {}
        query = """SELECT * FROM details
            WHERE (:ids = 'null' OR candidate IN (SELECT value FROM json_each(:ids)))
            AND (:names = 'null' OR name IN (SELECT value FROM json_each(:names)))"""
        wanted = {"ids": json.dumps(candidates), "names": json.dumps(names)}
        for candidate, name, value in self._db.execute(query, wanted):
            details.setdefault(candidate, {})[name] = json.loads(value)
        return details

    def next_id(self, table: str) -> int:
        return int(self._db.execute(f"SELECT coalesce(max(id), 0) + 1 FROM {table}").fetchone()[0])

    def add_candidate(
        self,
        network: Network,
        costs: Costs,
        choices: Choices,
        origin: Origin,
        scores: Sequence[float] = (),
        measurement: Measurement | None = None,
    ) -> Candidate:
        """A candidate that is there already keeps its id and evaluations, and what it knows."""
        known = self.find(network, origin.model)
        candidate = Candidate(
            id=known.id if known else self.next_id("candidates"),
            fingerprint=network.fingerprint,
            network_json=to_json(network),
            origin=origin,
            choices=choices,
            expected=costs,
            scores=list(scores or (known.scores if known else ())),
            measurement=measurement or (known.measurement if known else None),
        )
        self.save_candidate(candidate)
        return self.candidate(candidate.id)

    def save_candidate(self, candidate: Candidate) -> None:
        row = [
            candidate.id,
            candidate.fingerprint,
            candidate.origin.model,
            candidate.network_json,
            converter.dumps(candidate.origin),
            json.dumps(candidate.choices),
            json.dumps(candidate.expected._asdict()),
            json.dumps(candidate.scores),
            json.dumps(candidate.measurement._asdict()) if candidate.measurement else None,
        ]
        self._db.execute("REPLACE INTO candidates VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        self._touch(candidate.id)

    def save_measurement(self, candidate: int, measurement: Measurement | None) -> None:
        if measurement:
            self.save_candidate(replace(self.candidate(candidate), measurement=measurement))

    def save_evaluation(self, evaluation: Evaluation) -> None:
        row = [evaluation.id, evaluation.candidate, evaluation.state, converter.dumps(evaluation)]
        self._db.execute("REPLACE INTO evaluations VALUES (?, ?, ?, ?)", row)
        self._touch(evaluation.candidate)

    def save_detail(self, candidate: int, name: str, value: Any) -> None:
        query = "REPLACE INTO details VALUES (?, ?, ?)"
        self._db.execute(query, [candidate, name, json.dumps(value)])

    def delete_details(self, name: str) -> None:
        self._db.execute("DELETE FROM details WHERE name = ?", [name])

    def save_state(self) -> None:
        self._db.execute("REPLACE INTO state VALUES ('state', ?)", [converter.dumps(self.state)])

    def save_elapsed(self, seconds: float) -> None:
        self._db.execute("REPLACE INTO state VALUES ('elapsed', ?)", [repr(seconds)])

    def _touch(self, candidate: int) -> None:
        if self._changed is not None:
            self._changed.add(candidate)

    def _catch_up(self) -> None:
        if self._changed is None:
            self._candidates = self._select("> 0")
        elif self._changed:
            self._candidates |= self._select(f"IN ({', '.join(map(str, self._changed))})")
        self._changed = set()

    def _select(self, condition: str) -> dict[int, Candidate]:
        rows = self._db.execute(f"SELECT * FROM candidates WHERE id {condition} ORDER BY id")
        candidates = {
            number: Candidate(
                number,
                fingerprint,
                network,
                converter.loads(origin, Origin),
                json.loads(choices),
                Costs(**json.loads(costs)),
                json.loads(scores),
                Measurement(**json.loads(measured)) if measured else None,
            )
            for number, fingerprint, _, network, origin, choices, costs, scores, measured in rows
        }
        for evaluation in self._evaluations(f"candidate {condition}"):
            candidates[evaluation.candidate].evaluations.append(evaluation)
        return candidates

    def _evaluations(self, condition: str) -> list[Evaluation]:
        rows = self._db.execute(f"SELECT value FROM evaluations WHERE {condition} ORDER BY id")
        return [converter.loads(value, Evaluation) for (value,) in rows]


def _connect(path: Path, write: bool) -> sqlite3.Connection:
    # `as_uri` would give a Windows share a host part, which SQLite refuses.
    location = quote(os.fsencode("/" + path.resolve().as_posix().removeprefix("/")), safe="/:")
    # A rollback journal that a killed writer left behind must be played back before reading.
    mode = "rwc" if write else "rw" if Path(f"{path}-journal").exists() else "ro"
    uri = f"file://{location}?mode={mode}"
    database = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=30)
    if not write:
        database.execute("BEGIN")  # A reader sees one moment of a run that is being written.
    elif not _is_on_network_drive(path):
        # With a write-ahead log readers never block the writer, but all must be on one host.
        database.execute("PRAGMA journal_mode=WAL")
    return database


def _is_on_network_drive(path: Path) -> bool:
    folder = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    if not mounts:  # It is a Windows share without a drive letter.
        return True
    mount = max(mounts, key=lambda mount: len(mount.mountpoint))
    return mount.fstype.startswith(_NETWORK_FILE_SYSTEMS) or "remote" in mount.opts.split(",")
