"""A machine's training speed as first measured, so that equal commands make equal plans."""

import json
from contextlib import suppress

from evaluators.cache import cache_folder, short_digest
from evaluators.training.speed import Speed
from nas.files import write_atomically

_TOLERANCE = 2.0  # past this factor the machine has changed, or was busy


def steadied(measured: Speed, machine: str) -> Speed:
    file = cache_folder() / f"speed-{short_digest(machine)}.json"
    with suppress(OSError, ValueError, TypeError):
        known = Speed(*json.loads(file.read_bytes()))
        if 1 / _TOLERANCE < known.typical / measured.typical < _TOLERANCE:
            return known
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, json.dumps(measured).encode())
    return measured
