"""The files of a run, and taking one over as its only writer."""

import errno
import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from evaluators.hardware.profile import Profile
from evaluators.hardware.target import Target
from evaluators.runtimes import runtime_of
from nas.files import is_empty, write_atomically
from nas.runs import format1
from nas.runs.candidate import Candidate
from nas.runs.record import FORMAT, Record
from nas.runs.settings import Settings, converter
from search_spaces.errors import InputError

# The settings that must be the same for a run to resume, as JSON.
ResumeKey = Mapping[str, Any]

LOCK = ".lock"
_LOCK_WAIT = 0.2  # A reader holds the lock for an instant, to see whether a writer has it.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CHANGES = {
    "data_digest": "the data (its images, labels or split) has changed",
    "space_digest": "the space's decisions or networks have changed",
    "profile_digest": "the target's profile has changed",
    "teacher_digest": "the teacher has changed",
    "unlabelled_digest": "the unlabelled images have changed",
    "weights_digest": "the weights to start from have changed",
}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def record_file(self) -> Path:
        return self.path / "record.sqlite"

    @property
    def split_file(self) -> Path:
        return self.path / "split.json"

    @property
    def provenance_file(self) -> Path:
        """Hashes of the images that the run's weights, and those they started from, have seen."""
        return self.path / "provenance.bin"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def supernet_file(self) -> Path:
        return self.path / "supernet.safetensors"

    @property
    def profile_file(self) -> Path:
        return self.path / "profile.json"

    def start_file(self, name: str) -> Path:
        """A network with its weights: what a candidate starts from, or a step on the way to it."""
        return self.path / "starts" / f"{name}.safetensors"

    def weights_file(self, evaluation: int) -> Path:
        return self.path / "weights" / f"{evaluation}.safetensors"

    def quantized_file(self, evaluation: int, target: Target) -> Path:
        return self.path / "weights" / f"{evaluation}.{target.precision}{runtime_of(target).suffix}"

    def checkpoint_file(self, evaluation: int) -> Path:
        """The state just before the training's decay, from which a longer one continues."""
        return self.path / "checkpoints" / f"{evaluation}.safetensors"

    def progress_file(self, training: int | str) -> Path:
        """The latest state of a training under way."""
        return self.path / "checkpoints" / f"{training}.progress.safetensors"

    def checkpoint_files(self, candidate: Candidate) -> list[Path]:
        """Returns those that exist, latest first."""
        files = (self.checkpoint_file(done.id) for done in reversed(candidate.evaluations))
        return [file for file in files if file.exists()]

    def read_profile(self) -> Profile | None:
        return Profile.read(self.profile_file) if self.profile_file.exists() else None

    def read_settings(self) -> Settings:
        try:
            return converter.structure(self.read_stored(), Settings)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{self.settings_file} is damaged ({error}); restore it") from None

    def read_stored(self) -> dict[str, Any]:
        """Returns the settings together with the resume key, in today's format."""
        try:
            stored: dict[str, Any] = json.loads(self.settings_file.read_bytes())
            if stored["format"] == 1:
                return format1.upgrade_settings(stored)
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(
                f"{self.path} is not a run: it has no readable settings.json. "
                "Give the folder that `nas search` or `nas train` wrote"
            ) from None
        if stored["format"] != FORMAT:
            raise InputError(f"{self.path} has run format {stored['format']!r}; upgrade nas")
        return stored

    def read_split(self) -> dict[str, dict[str, str]]:
        """Returns every image's name and digest, by split."""
        try:
            return dict(json.loads(self.split_file.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            raise InputError(
                f"{self.split_file} is missing or cut short; copy the whole run again"
            ) from None

    def read_tested(self) -> frozenset[str]:
        """Returns the digests of the images that are in the test split alone."""
        split = self.read_split()
        return frozenset(split["test"].values()) - {
            *split["train"].values(),
            *split["val"].values(),
        }

    def check_available(self, key: ResumeKey) -> None:
        """Refuses now what `writing` would, before time is spent on reading the data."""
        self._check_resumable(key)
        if self.settings_file.exists():
            with self._locked():
                pass

    @contextmanager
    def writing(self, key: ResumeKey, settings: Settings) -> Iterator[Record]:
        """Starts the run, or resumes it if it has the same key."""
        self._check_resumable(key)
        with self._locked():
            self._check_resumable(key)  # Another writer may have come and gone.
            stored = {"format": FORMAT, **key, **converter.unstructure(settings)}
            if self.record_file.exists():  # Its upgrade reads the settings that it was made with.
                Record(self.record_file, write=True).close()
            write_atomically(self.settings_file, json.dumps(stored, indent=2).encode())
            with closing(Record(self.record_file, write=True)) as record:
                yield record

    @contextmanager
    def amending(self) -> Iterator[Record]:
        """Opens the record of a run that exists, to add to it."""
        with self._locked(), closing(Record(self.record_file, write=True)) as record:
            stored = self.read_stored() | {"format": FORMAT}
            write_atomically(self.settings_file, json.dumps(stored, indent=2).encode())
            yield record

    def _check_resumable(self, key: ResumeKey) -> None:
        if not self.settings_file.exists():
            if not is_empty(self.path, but_for=LOCK):
                raise InputError(f"{self.path} exists and is not a run; choose another --out")
            return
        stored = self.read_stored()
        for name, new in json.loads(json.dumps(key)).items():
            old = stored.get(name, new)  # An option that is newer than the run cannot differ.
            if old != new:
                change = f"{name} was {json.dumps(old)} and is now {json.dumps(new)}"
                raise InputError(
                    f"cannot resume {self.path}: {_CHANGES.get(name, change)}. "
                    "Restore it, or start a new run with another --out"
                )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The system frees the lock when its process dies, however that happens."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / LOCK).acquire(timeout=_LOCK_WAIT)
        except (Timeout, NotImplementedError):
            raise InputError(
                f"another process is writing {self.path}; wait for it, or choose another --out"
                if self._has_locks()
                else f"the drive of {self.path} cannot lock files; choose an --out on a local disk"
            ) from None
        try:
            with held:
                yield
        except (OSError, sqlite3.OperationalError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_ROOM:
                raise
            raise OSError(
                f"cannot write {self.path} or its temporary files ({error}). Finished trainings "
                "are kept: make room or move the folder, and the same command resumes"
            ) from None

    def _has_locks(self) -> bool:
        """Some network drives refuse every lock, which looks like another writer."""
        try:
            with TemporaryDirectory(dir=self.path) as new, FileLock(Path(new, LOCK), timeout=0):
                return True
        except (Timeout, NotImplementedError):
            return False
