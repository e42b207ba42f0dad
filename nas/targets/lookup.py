"""Finding the target that a name means."""

import os
from pathlib import Path

from evaluators.hardware.profile import Profile
from evaluators.hardware.target import Target
from search_spaces.errors import InputError

TargetName = str | os.PathLike[str] | Profile | None


def find_target(name: TargetName) -> tuple[Target, Profile | None]:
    """Reads a profile, its file, or words that say how this machine will run the network."""
    if isinstance(name, Profile):
        return name.target, name
    if name is None or not names_file(name):
        return Target.parse(str(name or "")), None
    if not Path(name).is_file():
        raise InputError(f"there is no profile at {name}; `nas profile --out FILE` writes one")
    return find_target(Profile.read(Path(name)))


def names_file(name: str | os.PathLike[str], folder: Path = Path()) -> bool:
    return not isinstance(name, str) or bool(Path(name).suffix) or (folder / name).is_file()
