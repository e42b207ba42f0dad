"""Reading a CSV of timings, from a kit's runner or from any other runtime."""

import csv
import re
from collections import defaultdict
from math import isfinite
from pathlib import Path, PureWindowsPath
from statistics import median
from typing import NamedTuple

from evaluators.data.text_files import read_text, readings
from evaluators.hardware.measurement import Measurement
from search_spaces.errors import InputError

RUNNER_HEADER = ["file", "latency_ms", "p95_ms", "noise", "drift", "threads", "device"]

_MAX_FILE_BYTES = 16_000_000
_TIMES = {"ms": 1.0, "us": 1e-3, "s": 1e3, "ns": 1e-6}
_ENERGIES = {"mj": 1.0, "uj": 1e-3, "j": 1e3}
# Each field maps its normalised headings, in order of preference, to the factor for their unit.
_HEADINGS: dict[str, dict[str, float]] = {
    "file": dict.fromkeys(("file", "filename", "network", "model", "name"), 1),
    "latency_ms": {
        word + unit: size for word in ("latency", "median", "time") for unit, size in _TIMES.items()
    },
    "p95_ms": {f"p95{unit}": size for unit, size in _TIMES.items()},
    "energy_mj": {f"energy{unit}": size for unit, size in _ENERGIES.items()},
    "device": {"device": 1},
}
_RUNNER_HEADINGS = _HEADINGS | {name: {name: 1.0} for name in ("noise", "drift", "threads")}


class Timings(NamedTuple):
    by_name: dict[str, Measurement]
    failed: set[str]  # listed without a latency
    device: str | None
    threads: int | None


class _Column(NamedTuple):
    position: int
    heading: str
    unit: float


def read_timings(path: Path) -> Timings:
    """Reads the table. Several rows for one network are repeats, and are merged."""
    header, rows, delimiter = _table(path)
    columns = _columns(header)
    energy_headings = [heading for heading in header if _normalised(heading).startswith("energy")]
    if energy_headings and "energy_mj" not in columns:
        raise InputError(f"{path}: the column {energy_headings[0]!r} needs its unit as mj, uj or j")
    repeats: dict[str, list[dict[str, float]]] = defaultdict(list)
    listed = set()
    devices = set()
    for line, row in rows:
        place = f"{path}, line {line}"
        if any(row[len(header) :]):
            raise InputError(f"{place}: more cells than headings; is a decimal comma unquoted?")
        padded = row + [""] * len(header)
        cells = {field: padded[column.position] for field, column in columns.items()}
        name = _network_name(cells.pop("file"))
        device = cells.pop("device", "")
        listed |= {name} - {""}
        if cells["latency_ms"]:
            devices |= {device} - {""}
            numbers = {
                key: _number(text, columns[key], delimiter, place)
                for key, text in cells.items()
                if text
            }
            repeats[name].append(numbers)
    threads = {
        int(repeat["threads"])
        for group in repeats.values()
        for repeat in group
        if "threads" in repeat
    }
    if len(threads) > 1 or len(devices) > 1:
        raise InputError(f"{path} mixes timings of several devices or thread counts; keep one")
    by_name = {name: _merged(group) for name, group in repeats.items()}
    return Timings(
        by_name, listed - {*by_name}, min(devices, default=None), min(threads, default=None)
    )


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]], str]:
    """Returns the header, the numbered rows below it, and the separator."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is over 16 MB, too large for a table of timings")
        for delimiter, reading in readings(read_text(path)):
            rows = list(reading)
            for index, (_, header) in enumerate(rows):
                if len(header) > 1 and {"file", "latency_ms"} <= _columns(header).keys():
                    body = [(line, row) for line, row in rows[index + 1 :] if row != header]
                    return header, body, delimiter
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read {path} as a CSV file: {error}") from None
    raise InputError(f"{path} needs a header with the columns file and latency_ms (or _us, or _s)")


def _normalised(heading: str) -> str:
    return re.sub("[^a-z0-9]", "", re.sub("[µμ]", "u", heading.lower()))


def _columns(header: list[str]) -> dict[str, _Column]:
    words = [_normalised(heading) for heading in header]
    # In any table but the kit runner's, a heading such as "noise" may mean anything.
    is_from_runner = {*map(_normalised, RUNNER_HEADER)} <= {*words}
    columns = {}
    for field, headings in (_RUNNER_HEADINGS if is_from_runner else _HEADINGS).items():
        present = [word for word in headings if word in words]
        if present:
            position = words.index(present[0])
            columns[field] = _Column(position, header[position], headings[present[0]])
    return columns


def _network_name(file: str) -> str:
    """Removes the folders, suffixes and extensions that converters add to a network's name."""
    name = PureWindowsPath(file).name.lower()
    match = re.search("net[-_]([0-9a-f]{16})", name)
    return f"net-{match[1]}" if match else name.partition(".")[0]


def _number(text: str, column: _Column, delimiter: str, line: str) -> float:
    place = f"{line}: {column.heading} is {text!r}"
    # Where semicolons separate cells, commas mark decimals and a point may mark thousands. That
    # is likely only in a small unit, such as microseconds.
    doubtful_mark = "," if delimiter != ";" else "." if column.unit < 1 else None
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,.])\d{3}", text)
    if grouped and grouped[1] == doubtful_mark:
        raise InputError(f"{place}, whose mark may be for decimals or thousands")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{place}, not a number; leave a failed one empty") from None
    minimum = {"noise": 0, "drift": -1, "threads": 1}.get(_normalised(column.heading), 1e-12)
    if not isfinite(number) or number < minimum:
        raise InputError(f"{place}, and must be more than zero")
    return number * column.unit


def _merged(repeats: list[dict[str, float]]) -> Measurement:
    columns = {
        field: [repeat[field] for repeat in repeats if field in repeat]
        for field in Measurement._fields
    }
    merged = {field: median(values) for field, values in columns.items() if values}
    if len(repeats) > 1:
        spread = sum(abs(ms / merged["latency_ms"] - 1) for ms in columns["latency_ms"])
        merged["noise"] = spread / (len(repeats) - 1)
    return Measurement(**merged)
