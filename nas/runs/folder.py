"""The files of a run, and taking one over as its only writer."""

import errno
import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from evaluators.hardware.profile import Profile
from nas.files import PARTIAL, write_atomically
from nas.runs.record import Candidate, Record
from search_spaces.errors import InputError

FORMAT = 1
_LOCK = ".lock"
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
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def narrowed_file(self) -> Path:
        """The study file that an exploration ends with."""
        return self.path / "narrowed.toml"

    @property
    def inherited_file(self) -> Path:
        """The trained weights that a fine-tuning started from."""
        return self.path / "inherited.safetensors"

    @property
    def supernet_file(self) -> Path:
        return self.path / "supernet.safetensors"

    @property
    def profile_file(self) -> Path:
        return self.path / "profile.json"

    def read_profile(self) -> Profile | None:
        return Profile.read(self.profile_file) if self.profile_file.exists() else None

    def model_file(self, name: str) -> Path:
        """A network with its weights: what a candidate starts from, or a step on the way to it."""
        return self.path / "starts" / f"{name}.safetensors"

    def int8_file(self, evaluation: int) -> Path:
        return self.path / "weights" / f"{evaluation}.int8.onnx"

    def weights_file(self, evaluation: int) -> Path:
        return self.path / "weights" / f"{evaluation}.safetensors"

    def checkpoint_file(self, evaluation: int) -> Path:
        """The state just before the training's decay, from which a longer one continues."""
        return self.path / "checkpoints" / f"{evaluation}.safetensors"

    def progress_file(self, training: int | str) -> Path:
        """The latest state of a training under way."""
        return self.path / "checkpoints" / f"{training}.progress.safetensors"

    def checkpoint_files(self, candidate: Candidate) -> list[Path]:
        """Those that exist, latest first."""
        files = (self.checkpoint_file(done.id) for done in reversed(candidate.evaluations))
        return [file for file in files if file.exists()]

    def read_settings(self) -> dict[str, Any]:
        try:
            settings: dict[str, Any] = json.loads(self.settings_file.read_bytes())
            version = settings["format"]
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(
                f"{self.path} is not a run: it has no readable settings.json. "
                "Give the folder that `nas search` or `nas train` wrote"
            ) from None
        if version != FORMAT:
            raise InputError(f"{self.path} has run format {version!r}; upgrade nas to open it")
        return settings

    def write_split(self, split: Mapping[str, Mapping[str, str]]) -> None:
        """For each part, every image's name and digest."""
        write_atomically(self.split_file, json.dumps(split, indent=0).encode())

    def read_split(self) -> dict[str, dict[str, str]]:
        """Empty for a run without data."""
        return dict(json.loads(self.split_file.read_bytes())) if self.split_file.exists() else {}

    def check_available(self, fixed: Mapping[str, Any]) -> None:
        """Refuses now what `writing` would, before time is spent on reading the data."""
        self._check_resumable(fixed)
        if self.settings_file.exists():
            with self._locked():
                pass

    def _check_resumable(self, fixed: Mapping[str, Any]) -> None:
        """Refuses a folder that holds anything but a run with these `fixed` settings."""
        if self.settings_file.exists():
            stored = self.read_settings()
            for name, value in json.loads(json.dumps(fixed)).items():
                if stored.get(name) != value:
                    raise InputError(_difference(self.path, name, stored.get(name), value))
        elif self.path.is_file() or any(
            entry.name != _LOCK and entry.suffix != PARTIAL for entry in self.path.glob("*")
        ):
            raise InputError(f"{self.path} exists and is not a run; choose another --out")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The system frees the lock when its process dies, however that happens."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"another process is writing {self.path}; wait for it, or choose another --out"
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

    @contextmanager
    def writing(self, fixed: Mapping[str, Any], free: Mapping[str, Any]) -> Iterator[Record]:
        """Starts the run or resumes it. Only the `free` settings may differ from last time."""
        self._check_resumable(fixed)
        with self._locked():
            self._check_resumable(fixed)  # another writer may have come and gone
            settings = {"format": FORMAT, **fixed, **free}
            write_atomically(self.settings_file, json.dumps(settings, indent=2).encode())
            with closing(Record(self.record_file, write=True)) as record:
                yield record

    @contextmanager
    def amending(self) -> Iterator[Record]:
        """For adding to the record of a run that exists."""
        with self._locked(), closing(Record(self.record_file, write=True)) as record:
            yield record


def _difference(path: Path, name: str, old: Any, new: Any) -> str:
    change = _CHANGES.get(name, f"{name} was {json.dumps(old)} and is now {json.dumps(new)}")
    return f"cannot resume {path}: {change}. Restore it, or start a new run with another --out"
