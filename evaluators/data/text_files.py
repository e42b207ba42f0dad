"""Text and tables as editors and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = tuple[int, list[str]]  # the cells, with the number of the line where they start
Rows = Iterator[Row]

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Another script's text, read as Windows-1252, gives runs of accents and symbols. Western text
# does not, though it may have two accented letters in a row, as "größe" does.
_GARBLED = re.compile(
    r"[^\x00-\x7f\xa0]{3}|(?![À-ÖØ-öø-ÿ]{2}|.[“”»]|[„“«].)[^\x00-\x7f\xa0]{2}|[a-z][ŠŽŸˆ‡]"
)
_MAX_CELL = 2**31 - 1  # characters


def read_text(path: Path) -> str:
    return decoded(path.read_bytes())


def decoded(content: bytes) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if match is None or (match.encoding == "cp1252" and _GARBLED.search(str(match))):
        raise UnicodeError("its encoding is not UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(match)


def readings(text: str) -> Iterator[tuple[str, Rows]]:
    """Yields each usual separator with the rows that it gives. A header tells which is meant."""
    return ((delimiter, rows_of(text, delimiter)) for delimiter in ",;\t|")


def rows_of(text: str, delimiter: str) -> Rows:
    """Yields the rows that are not empty."""
    csv.field_size_limit(_MAX_CELL)  # A column that we do not use may hold whole masks.
    lines = [*io.StringIO(text, newline=""), "\n"]  # Only an open quote takes in this last line.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        is_open = reader.line_num == len(lines)
        if reader.line_num > line and (is_open or _swallows_rows(row, delimiter)):
            raise csv.Error(f"line {line} opens a quote that takes in the rows below; remove it")
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield line, cells
        line = reader.line_num + 1


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Tells an open quote from a note of several lines, in which a space follows each comma."""
    needed = max(1, len(row) - 1)
    lines = [line for cell in row for line in cell.splitlines()[1:]]
    if re.search(rf"(?i)\.(jpe?g|png|tiff?|bmp){re.escape(delimiter)}", "\n".join(lines)):
        return True
    rows = [line for line in lines if line.count(delimiter) >= needed]
    is_prose = all(f"{delimiter} " in line for line in rows)
    return len(rows) > 2 or (bool(rows) and (delimiter == "\t" or not is_prose))


def records(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the objects of JSON lines, each with the number of its line."""
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            record = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise ValueError(f"line {number} is not a JSON object")
        if record:
            yield number, record
