"""Finding which of an option's words a user means."""

import re
from collections.abc import Sequence

from search_spaces.errors import InputError

_SPELLINGS = {"nsgaii": "nsga2", "frontsampler": "front", "tucker2": "tucker", "fitnet": "hints"}
_SPELLINGS["balanced"] = "balancedaccuracy"


def named(kind: str, given: str, names: Sequence[str]) -> str:
    plain = re.sub("[-_: ]", "", str(given).lower())
    for name in names:
        if re.sub("[-:]", "", name) == _SPELLINGS.get(plain, plain):
            return name
    raise InputError(f"there is no {kind} {given!r}; choose from: {', '.join(names)}")
