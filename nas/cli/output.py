"""Printing results as plain text or JSON."""

import json
import shutil
import sys
import textwrap
from collections.abc import Mapping
from typing import Any

from nas.progress import printable
from nas.reports.summary import Summary
from nas.reports.tables import Table


def print_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_text(text: str) -> None:
    text = printable(text)
    if sys.stdout.isatty():
        width = min(100, shutil.get_terminal_size().columns)
        text = textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False)
    print(text)


def print_table(table: Table) -> None:
    """The first and last columns hold words; those between hold numbers."""
    rows = [[printable(cell) for cell in row] for row in [table.header, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{printable(table.title)}")
    for first, *numbers, last in rows:
        middle = (cell.rjust(width) for cell, width in zip(numbers, widths[1:], strict=False))
        print("  ".join(["", first.ljust(widths[0]), *middle, last]).rstrip())


def print_summary(summary: Summary) -> None:
    print()
    print_text(summary.title)
    for table in summary.tables:
        print_table(table)
    print()
    for finding in summary.findings:
        print_text(finding)
    for purpose, command in summary.next_steps:
        print(f"\n{purpose}:\n  {printable(command)}")
