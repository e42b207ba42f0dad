"""Reading a CSV of timings, from a kit's runner or from any other runtime."""

import csv
import re
from collections import defaultdict
from math import isfinite
from pathlib import Path, PureWindowsPath
from statistics import median
from typing import NamedTuple

from evaluators.hardware.measurement import Measurement
from search_spaces.errors import InputError
from search_spaces.text_files import read_text, readings

RUNNER_HEADER = ["file", "latency_ms", "p95_ms", "noise", "drift", "threads", "device"]

_LARGEST_FILE = 16_000_000
_TIMES = {"ms": 1.0, "us": 1e-3, "s": 1e3, "ns": 1e-6}
_ENERGIES = {"mj": 1.0, "uj": 1e-3, "j": 1e3}
# For each field: its headings as plain words, best first, and their units in the field's own.
_HEADINGS: dict[str, dict[str, float]] = {
    "file": dict.fromkeys(("file", "filename", "network", "model", "name"), 1),
    "latency_ms": {
        w + u: size for w in ("latency", "median", "time") for u, size in _TIMES.items()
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
    """Rows of one file are repeats."""
    header, rows, delimiter = _table(path)
    columns = _columns(header)
    unread = [one for one in header if _plain(one).startswith("energy")]
    if unread and "energy_mj" not in columns:
        raise InputError(f"{path}: the column {unread[0]!r} needs its unit as mj, uj or j")
    repeats: dict[str, list[dict[str, float]]] = defaultdict(list)
    listed, devices = set(), set()
    for line, row in rows:
        place = f"{path}, line {line}"
        if any(row[len(header) :]):
            raise InputError(f"{place}: more cells than headings; is a decimal comma unquoted?")
        cells = {field: (row + [""] * len(header))[one.position] for field, one in columns.items()}
        name, device = _network_name(cells.pop("file")), cells.pop("device", "")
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
        int(one["threads"]) for group in repeats.values() for one in group if "threads" in one
    }
    if len(threads) > 1 or len(devices) > 1:
        raise InputError(f"{path} mixes timings of several devices or thread counts; keep one")
    by_name = {name: _merged(group) for name, group in repeats.items()}
    return Timings(
        by_name, listed - {*by_name}, min(devices, default=None), min(threads, default=None)
    )


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]], str]:
    """The header, the numbered rows below it, and the separator."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is over 16 MB, too large for a table of timings")
        for delimiter, reading in readings(read_text(path)):
            rows = list(reading)
            for at, (_, header) in enumerate(rows):
                if len(header) > 1 and {"file", "latency_ms"} <= _columns(header).keys():
                    return header, [one for one in rows[at + 1 :] if one[1] != header], delimiter
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read {path} as a CSV file: {error}") from None
    raise InputError(f"{path} needs a header with the columns file and latency_ms (or _us, or _s)")


def _plain(heading: str) -> str:
    return re.sub("[^a-z0-9]", "", re.sub("[µμ]", "u", heading.lower()))


def _columns(header: list[str]) -> dict[str, _Column]:
    words, found = [*map(_plain, header)], {}
    is_runners = {*map(_plain, RUNNER_HEADER)} <= {*words}  # or else those words may mean anything
    for field, headings in (_RUNNER_HEADINGS if is_runners else _HEADINGS).items():
        if word := next((word for word in headings if word in words), None):
            found[field] = _Column(words.index(word), header[words.index(word)], headings[word])
    return found


def _network_name(file: str) -> str:
    """Converters add folders, suffixes and extensions."""
    name = PureWindowsPath(file).name.lower()
    found = re.search("net[-_]([0-9a-f]{16})", name)
    return f"net-{found[1]}" if found else name.partition(".")[0]


def _number(text: str, column: _Column, delimiter: str, line: str) -> float:
    place = f"{line}: {column.heading} is {text!r}"
    # Where semicolons part the cells, a comma marks decimals; a point in microseconds may not.
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,.])\d{3}", text)
    if grouped and (
        delimiter != ";" if grouped[1] == "," else delimiter == ";" and column.unit < 1
    ):
        raise InputError(f"{place}, whose mark may be for decimals or thousands")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{place}, not a number; leave a failed one empty") from None
    least = {"noise": 0, "drift": -1, "threads": 1}.get(_plain(column.heading), 1e-12)
    if not isfinite(number) or number < least:
        raise InputError(f"{place}, and must be more than zero")
    return number * column.unit


def _merged(repeats: list[dict[str, float]]) -> Measurement:
    columns = {
        field: [one[field] for one in repeats if field in one] for field in Measurement._fields
    }
    merged = {field: median(values) for field, values in columns.items() if values}
    if len(repeats) > 1:
        spread = sum(abs(one / merged["latency_ms"] - 1) for one in columns["latency_ms"])
        merged["noise"] = spread / (len(repeats) - 1)
    return Measurement(**merged)
