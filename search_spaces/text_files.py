"""Text and tables as editors and spreadsheets save them."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path

Row = tuple[int, list[str]]  # with its line's number
Rows = Iterator[Row]

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MAX_KEYS = 100


def read_text(path: Path) -> str:
    from charset_normalizer import from_path

    if (found := from_path(path, cp_isolation=_ENCODINGS, threshold=1).best()) is None:
        raise UnicodeError("it is not UTF-8, UTF-16 or Windows text")
    return str(found)


def readings(text: str) -> Iterator[tuple[str, Rows]]:
    """The rows that are not empty, under each usual separator. A header tells which is meant."""

    def rows(delimiter: str) -> Rows:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        stripped = ([cell.strip() for cell in row] for row in reader)
        return ((reader.line_num, row) for row in stripped if any(row))

    return ((delimiter, rows(delimiter)) for delimiter in ",;\t|")


def records(text: str) -> tuple[list[str], list[Row]]:
    """The keys of JSON lines, and their rows. Only a text or a number makes a cell."""
    found = {}
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            pairs = json.loads(line).items() if line.strip() else ()
        except (ValueError, RecursionError, AttributeError):
            raise ValueError(f"line {number} is not a JSON object") from None
        if cells := {k: str(one).strip() for k, one in pairs if isinstance(one, str | int | float)}:
            found[number] = cells
    keys = list(dict.fromkeys(key for cells in found.values() for key in cells))[:_MAX_KEYS]
    return keys, [(at, [cells.get(key, "") for key in keys]) for at, cells in found.items()]
