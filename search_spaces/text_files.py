"""Text and tables as editors and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

Rows = Iterator[tuple[int, list[str]]]  # each with its line's number

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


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
