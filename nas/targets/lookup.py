"""Finding the target that a name means."""

import os
from pathlib import Path

from evaluators.hardware.profile import Profile
from evaluators.hardware.target import Target
from search_spaces.errors import InputError

TargetName = str | os.PathLike[str] | Profile | None


def find_target(name: TargetName) -> tuple[Target, Profile | None]:
    """A profile or its file, or else words that say how this machine will run the network."""
    if not isinstance(name, Profile) and name is not None and names_file(name):
        if not Path(name).is_file():
            raise InputError(f"there is no profile at {name}; `nas profile --out FILE` writes one")
        name = Profile.read(Path(name))
    return (
        (name.target, name) if isinstance(name, Profile) else (Target.parse(str(name or "")), None)
    )


def names_file(name: str | os.PathLike[str], folder: Path = Path()) -> bool:
    return not isinstance(name, str) or bool(Path(name).suffix) or (folder / name).is_file()
