"""Reading a CSV, a list or JSON lines: the separator, the header and the column of images."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, takewhile, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from evaluators.data import limits
from evaluators.data.examples import some_of
from evaluators.data.files import has_image_suffix
from evaluators.data.labels import cell_text
from evaluators.data.layouts.finder import Finder
from evaluators.data.names import LABEL_WORDS, PATH_WORDS, names_a_group, plain, words_of
from evaluators.data.text_files import Row, decoded, records, rows_of
from search_spaces.errors import InputError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt")
UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".json", ".parquet", ".mat", ".npy", ".pkl")

# How sure it is that a column names images.
_HEADED_SO, _LOOKS_SO, _FOUND = 1, 2, 3

_IMAGE_HEADINGS = (*PATH_WORDS, "imageid", "id", "name")
_TOTALS = ("total", "totals", "grand total")  # as a spreadsheet's last row begins
_HEAD_BYTES = 1 << 20
_TITLE_ROWS = 30
_SAMPLED_ROWS = 20
_MIN_PIXEL_COLUMNS = 64


class TableFile(NamedTuple):
    file: Path
    image: str  # the heading of the column that names the images
    columns: dict[str, Sequence[Any]]
    lines: list[int]
    names_images: bool  # whether its cells, and not only its heading, say that it is about images


class _Header(NamedTuple):
    rank: tuple[int, ...]
    delimiter: str
    line: int  # the last one before the data
    headings: list[str]
    image: str


def read_table(file: Path, finder: Finder, head_only: bool = False) -> TableFile:
    """The head alone shows what a table is about, however large or damaged the rest is."""
    try:
        text = _text(file, head_only)
        if file.suffix.lower() == ".jsonl":
            return _read_records(file, text, finder, head_only)
        return _read_rows(file, text, finder, head_only)
    except InputError:
        raise
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"cannot read {file} as a table: {error}") from None


def _text(file: Path, head_only: bool) -> str:
    if not head_only and file.stat().st_size > limits.MAX_TABLE_BYTES:
        raise InputError(f"{file} is over {limits.MAX_TABLE_BYTES // 10**6} MB; give a part of it")
    with file.open("rb") as stream:
        content = stream.read(_HEAD_BYTES if head_only else -1)
    limits.check_count(content.count(b"\n") - 1)
    try:
        return decoded(content)
    except UnicodeError:
        if not head_only:
            raise
        return content.decode(errors="replace")


def _read_records(file: Path, text: str, finder: Finder, head_only: bool) -> TableFile:
    rows = _head(records(text)) if head_only else list(records(text))
    keys = list(dict.fromkeys(key for _, record in rows for key in record))
    _check_cells(file, len(keys), len(rows))
    columns: dict[str, Sequence[Any]] = {
        key: [record.get(key) for _, record in rows] for key in keys
    }
    samples = {key: list(map(str, values[:_SAMPLED_ROWS])) for key, values in columns.items()}
    certainty, image = _image_column(samples, file, finder)
    if not certainty:
        raise _no_images(file, keys)
    columns[image] = ["" if value is None else str(value).strip() for value in columns[image]]
    return TableFile(file, image, columns, [line for line, _ in rows], certainty > _HEADED_SO)


def _read_rows(file: Path, text: str, finder: Finder, head_only: bool) -> TableFile:
    start = text[:_HEAD_BYTES]
    delimiters = ",;\t| " if file.suffix.lower() == ".txt" else ",;\t|"
    heads = {delimiter: _head(rows_of(start, delimiter)) for delimiter in delimiters}
    # A separator that never occurs is tried only if none does.
    heads = {
        delimiter: rows
        for delimiter, rows in heads.items()
        if sum(len(cells) > 1 for _, cells in rows) > len(rows) / 2
    } or {",": heads[","]}
    first_rows = [cells for rows in heads.values() for _, cells in rows[:1]]
    widest: list[str] = max(first_rows, key=len, default=[])
    headers = [
        header
        for delimiter in heads
        for header in _headers(heads[delimiter], delimiter, file, finder)
    ]
    header = max(headers, key=lambda header: header.rank, default=None)
    if header is None or header.rank[0] == _HEADED_SO:
        if len(widest) > _MIN_PIXEL_COLUMNS or "pixels" in map(plain, widest):
            raise InputError(
                f"{file} is a table of pixels, which nas does not read; save them as an .npz file "
                "with the arrays images (N×H×W) and labels"
            )
        if header is None:
            list(islice(rows_of(start, ","), _TITLE_ROWS))  # An open quote may be the cause.
            raise _no_images(file, widest)

    if not head_only:
        _check_cells(file, len(header.headings), text.count("\n"))
    every = heads[header.delimiter] if head_only else list(rows_of(text, header.delimiter))
    repeated = [cells for line, cells in every[:_TITLE_ROWS] if line == header.line]
    rows = [(line, cells) for line, cells in every if line > header.line and cells not in repeated]
    last = rows[-1][1] if rows else [""]
    if last[0].lower().rstrip(":") in _TOTALS and not any(map(has_image_suffix, last)):
        rows.pop()
    if not head_only:
        _check_widths(file, header, rows)
    columns: dict[str, Sequence[Any]] = {
        heading: cells
        for heading, cells in _columns(header.headings, rows).items()
        if any(cells) or heading == header.image or not heading.startswith("Unnamed: ")
    }
    lines = [line for line, _ in rows]
    return TableFile(file, header.image, columns, lines, header.rank[0] > _HEADED_SO)


def _head(rows: Iterable[Any]) -> list[Any]:
    """Returns the first rows, up to any fault. Reading the whole file will report that."""
    head: list[Any] = []
    with suppress(ValueError, csv.Error):
        for row in islice(rows, _TITLE_ROWS + _SAMPLED_ROWS):
            head.append(row)
    return head


def _headers(rows: list[Row], delimiter: str, file: Path, finder: Finder) -> Iterator[_Header]:
    """Yields each row that could be the header, and the reading without one."""
    titles = list(takewhile(lambda row: not any(map(has_image_suffix, row[1])), rows))
    candidates = [(line, _distinct(cells)) for line, cells in titles[:_TITLE_ROWS]]
    if len(titles) < len(rows):
        line, cells = rows[len(titles)]
        cells = cells[: max(index for index, cell in enumerate(cells) if cell) + 1]
        other = "label" if len(cells) == 2 else "column {}"
        bare = [
            "path" if has_image_suffix(cell) else other.format(n) for n, cell in enumerate(cells, 1)
        ]
        candidates.append((line - 1, _distinct(bare)))
    elif file.suffix.lower() == ".txt":  # Lists of a split's images often leave out the suffix.
        candidates.append((0, ["name"]))
    for index, (line, headings) in enumerate(candidates):
        below = [row for row in rows if row[0] > line][:_SAMPLED_ROWS]
        certainty, image = _image_column(_columns(headings, below), file, finder)
        written = [heading for heading in headings if not heading.startswith("Unnamed: ")]
        filled = max((sum(map(bool, cells)) for _, cells in below), default=0)
        is_written = index < min(len(titles), _TITLE_ROWS)
        known = [name for name in written if plain(name) in (*_IMAGE_HEADINGS, *LABEL_WORDS)]
        fits = len(written) >= max(min(2, filled), filled - 1)
        if certainty:
            is_title = not is_written or len(written) < min(2, filled)
            rank = (certainty, 0 if is_title else min(2, len(known)), fits, is_written, line)
            yield _Header(rank, delimiter, line, headings, image)


def _distinct(cells: list[str]) -> list[str]:
    """Names the empty and the repeated headings as pandas does."""
    headings: dict[str, None] = {}
    for index, cell in enumerate(cells):
        heading = " ".join(cell.split()) or f"Unnamed: {index}"
        headings[f"{heading}.{index}" if heading in headings else heading] = None
    return list(headings)


def _columns(headings: list[str], rows: Sequence[Row]) -> dict[str, Sequence[str]]:
    table = zip_longest(headings, *(cells[: len(headings)] for _, cells in rows), fillvalue="")
    return {column[0]: column[1:] for column in table}


def _image_column(
    samples: Mapping[str, Sequence[str]], file: Path, finder: Finder
) -> tuple[int, str]:
    """Returns how sure it is that a column names images, and that column's heading."""
    usual = [name for word in _IMAGE_HEADINGS for name in samples if plain(name) == word]
    with_suffix = [name for name in (*usual, *samples) if any(map(has_image_suffix, samples[name]))]
    worded = [
        name
        for name in samples
        if {*words_of(name)} & {*_IMAGE_HEADINGS}
        and not (names_a_group(name) or plain(name) in LABEL_WORDS)
    ]
    for heading in dict.fromkeys((*with_suffix, *usual, *worded)):
        if any(finder.matches(cell, file) for cell in samples[heading] if cell_text(cell)):
            return _FOUND, heading
    if with_suffix:
        return _LOOKS_SO, with_suffix[0]
    return (_HEADED_SO, usual[0]) if usual else (0, "")


def _check_widths(file: Path, header: _Header, rows: Sequence[Row]) -> None:
    """Refuses a separator within a cell, even if it only pushes text into an empty last column."""
    width = len(header.headings)
    fitting = [cells for _, cells in rows if len(cells) == width]
    first_spare = width - 1 if fitting and not any(cells[-1] for cells in fitting) else width
    for line, cells in rows:
        if len(cells) > width and any(cells[first_spare:]):
            raise InputError(
                f"{file}, line {line} has more cells than the table has headings; put quotes "
                f"round any cell that holds {header.delimiter!r}"
            )


def _check_cells(file: Path, columns: int, rows: int) -> None:
    if columns * rows > limits.MAX_TABLE_CELLS:
        raise InputError(
            f"{file} has over {limits.MAX_TABLE_CELLS:,} cells; keep only the columns of paths, "
            "labels, groups and splits"
        )


def _no_images(file: Path, headings: list[str]) -> InputError:
    if not headings:
        return InputError(f"{file} is empty")
    return InputError(
        f"{file} needs the columns path and label, and none of its columns "
        f"({some_of(headings):.300}) names images"
    )
