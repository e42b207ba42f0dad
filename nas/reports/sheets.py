"""Contact sheets of a data set: each class, the copies, and the images with conflicting labels."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from PIL import Image, ImageDraw

from evaluators.data.dataset import Dataset
from evaluators.data.decoding import decode_exactly
from evaluators.data.examples import Example
from evaluators.data.resizing import ValueRange

# These were chosen by hand, so that a sheet fits a screen's width.
SIDE = 128
_COLUMNS, _MAX_ROWS = 10, 10
_GAP, _CAPTION = 4, 26  # pixels


def thumbnails(examples: Sequence[Example], value_range: ValueRange) -> list[Image.Image]:
    """Each is squeezed into a square, and one that cannot be read is black."""
    pixels, _ = decode_exactly(examples, (3, SIDE, SIDE), value_range)
    return [Image.fromarray(array) for array in pixels]


def as_jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "jpeg", quality=85)
    return file.getvalue()


def data_sheets(data: Dataset) -> Iterator[tuple[str, bytes]]:
    """Yields each sheet's name and content. A sheet of copies or of conflicts has a set per row."""
    by_class, by_group = defaultdict(list), defaultdict(list)
    for part in data.parts.values():
        for example, group in zip(part.examples, part.groups, strict=True):
            by_class[example.label].append(example)
            by_group[group].append(example)
    for number, name in enumerate(data.classes):
        shown = by_class[name][: _COLUMNS * _MAX_ROWS]
        rows = [shown[first : first + _COLUMNS] for first in range(0, len(shown), _COLUMNS)]
        plain_name = re.sub(r"\W+", "-", name)[:40].strip("-")
        yield f"class-{number}-{plain_name}.jpg", _sheet(rows, data.value_range)
    copies = sorted((group for group in by_group.values() if len(group) > 1), key=len, reverse=True)
    for name, sets in (("copies", copies), ("conflicts", data.conflicts)):
        if rows := [list(members[:_COLUMNS]) for members in sets[: 5 * _MAX_ROWS]]:
            yield f"{name}.jpg", _sheet(rows, data.value_range)


def _sheet(rows: Sequence[Sequence[Example]], value_range: ValueRange) -> bytes:
    width, height = SIDE + _GAP, SIDE + _CAPTION + _GAP
    sheet = Image.new("RGB", (width * max(map(len, rows)), height * len(rows)), "white")
    for row, examples in enumerate(rows):
        for column, picture in enumerate(thumbnails(examples, value_range)):
            example, tile = examples[column], Image.new("RGB", (SIDE, SIDE + _CAPTION), "white")
            tile.paste(picture)
            lines = (example.label, example.name.rpartition("/")[2][-22:])
            caption = "\n".join(ascii(line)[1:-1] for line in lines)  # The font has only ASCII.
            ImageDraw.Draw(tile).text((0, SIDE), caption, "black", spacing=2)
            sheet.paste(tile, (column * width, row * height))
    return as_jpeg(sheet)
