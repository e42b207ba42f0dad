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

_LARGEST_FILE = 16_000_000
_NAMES = {"file", "filename", "name", "network", "model"}
_UNITS = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
_ENERGY_UNITS = {"j": 1e3, "mj": 1.0, "uj": 1e-3}
# A column's heading -> the field of `Measurement`, and what one unit is in that field's.
_COLUMNS = {
    **{
        word + unit: (field, factor)
        for words, field, units in (
            (("latency", "median", "time"), "latency_ms", _UNITS),
            (("p95",), "p95_ms", _UNITS),
            (("energy",), "energy_mj", _ENERGY_UNITS),
        )
        for word in words
        for unit, factor in units.items()
    },
    "noise": ("noise", 1.0),
    "drift": ("drift", 1.0),
    "threads": ("threads", 1.0),
}
_HEADER = "a header with the columns file and latency_ms (or latency_us, latency_s)"


class Timings(NamedTuple):
    by_name: dict[str, Measurement]  # file names, without folder or extension
    device: str | None
    threads: int | None


def read_timings(path: Path) -> Timings:
    """Rows of one file are repeats. One without a latency, as for a failed network, is skipped."""
    header, rows, delimiter = _table(path)
    if "energy" in header:
        raise InputError(f"{path}: the energy column needs its unit, as in energy_mj")
    repeats: dict[str, list[dict[str, float]]] = defaultdict(list)
    device = None
    for line, row in rows:
        cells = dict(reversed([*zip(header, map(str.strip, row), strict=False)]))
        name = PureWindowsPath(next((cells[key] for key in header if key in _NAMES & {*cells}), ""))
        if any(map(str.strip, row[len(header) :])):
            raise InputError(
                f"{path}, line {line}: more cells than the header has; is a decimal comma unquoted?"
            )
        numbers = {}
        for heading in reversed(header):
            if heading in _COLUMNS and cells.get(heading):
                field, factor = _COLUMNS[heading]
                place = f"{path}, line {line}: {heading}"
                numbers[field] = factor * _number(cells[heading], field, delimiter, place)
        if "latency_ms" in numbers:
            repeats[name.name.partition(".")[0].lower()].append(numbers)
            device = device or cells.get("device")
    threads = {
        int(one["threads"]) for group in repeats.values() for one in group if "threads" in one
    }
    if len(threads) > 1:
        raise InputError(f"{path} mixes timings on different numbers of threads; keep one")
    by_name = {name: _merged(group) for name, group in repeats.items()}
    return Timings(by_name, device or None, min(threads, default=None))


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]], str]:
    """The headings as plain words, the numbered rows below them, and the separator."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError(f"{path} is over 16 MB, too large for a table of timings")
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        for delimiter in ",;\t|":
            rows = list(enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1))
            for at, (_, row) in enumerate(rows):
                header = [re.sub("[^a-z0-9]", "", re.sub("[µμ]", "u", one.lower())) for one in row]
                fields = {_COLUMNS[one][0] for one in header if one in _COLUMNS}
                if _NAMES & {*header} and "latency_ms" in fields:
                    return header, [one for one in rows[at + 1 :] if one[1] != row], delimiter
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read {path} as UTF-8 CSV: {error}") from None
    raise InputError(f"{path} needs {_HEADER}")


def _number(text: str, field: str, delimiter: str, place: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) and delimiter != ";":
        raise InputError(f"{place} is {text!r}, whose comma may mark decimals or thousands")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{place} is {text!r}, not a number; leave a failed one empty") from None
    if not isfinite(number) or (number <= 0 and field not in ("noise", "drift")):
        raise InputError(f"{place} is {text!r}, and must be more than zero")
    return number


def _merged(repeats: list[dict[str, float]]) -> Measurement:
    columns = {
        field: [one[field] for one in repeats if field in one] for field in Measurement._fields
    }
    merged = {field: median(values) for field, values in columns.items() if values}
    if len(repeats) > 1:
        spread = sum(abs(one / merged["latency_ms"] - 1) for one in columns["latency_ms"])
        merged["noise"] = spread / (len(repeats) - 1)
    return Measurement(**merged)
