"""Hugging Face's Parquet layout: an image column of {bytes, path}, and a label column."""

import json
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evaluators.data import DataSource
from evaluators.data.columns import Columns, heading_called, listing_of
from evaluators.data.examples import Example, Listing
from evaluators.data.labels import ONLY_CLASSIFIES
from evaluators.data.limits import check_count
from evaluators.data.names import LABEL_WORDS, plain, splits_named_in
from search_spaces.errors import InputError

_HELD_GROUPS = 3
_ANNOTATIONS = {"objects", "bbox", "bboxes", "boxes", "annotations", "segmentation"}


def list_parquet(root: Path, files: list[Path], options: DataSource) -> Listing:
    examples: list[Example] = []
    tables, unread = [], []
    read = _reader()
    names = [file.relative_to(root).as_posix() for file in files]
    splits = splits_named_in(names)
    for file, name in zip(files, names, strict=True):
        try:
            with pq.ParquetFile(file) as opened:
                metadata, schema = opened.metadata, opened.schema_arrow
                check_count(len(examples) + metadata.num_rows)
                image = _image_column(file, schema)
                others = [field for field in schema if field.name != image]
                wanted = [field.name for field in others if _is_wanted(field, options)]
                values = opened.read(wanted).to_pydict()
                sizes = [metadata.row_group(n).num_rows for n in range(opened.num_row_groups)]
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file} is not a readable Parquet file: {error}") from None
        unread += [field.name for field in others if field.name not in wanted]
        places = ((group, row) for group, size in enumerate(sizes) for row in range(size))
        images = [
            (f"{name}:{row}", partial(read, file, image, *place))
            for row, place in enumerate(places)
        ]
        table = Columns(str(file), image, values, options, _class_names(schema))
        if not table.label_columns and _ANNOTATIONS.intersection(map(plain, unread)):
            raise InputError(f"{file} is labelled with boxes or masks, and {ONLY_CLASSIFIES}")
        examples += table.examples(images, splits.get(name))
        tables.append(table)
    listing = listing_of(examples, tables, options)
    if len({example.split is None for example in listing.examples}) > 1 and splits:
        raise InputError(f"only some Parquet files in {root} are named train, validation or test")
    unused = list(dict.fromkeys([*listing.unused_columns, *unread]))
    return listing._replace(tables=names, unused_columns=unused)


def _reader() -> Callable[[Path, str, int, int], bytes]:
    """Returns a reader that holds only a few row groups, so that files may exceed memory."""
    lock = Lock()

    @lru_cache(_HELD_GROUPS)
    def images(file: Path, column: str, group: int) -> Any:
        with pq.ParquetFile(file) as opened:
            cells = opened.read_row_group(group, [column])[column]
        return pc.struct_field(cells, "bytes") if pa.types.is_struct(cells.type) else cells

    def read(file: Path, column: str, group: int, row: int) -> bytes:
        with lock:
            return images(file, column, group)[row].as_py() or b""

    return read


def _image_column(file: Path, schema: pa.Schema) -> str:
    images = [
        str(field.name)
        for field in schema
        if field.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    if len(images) != 1:
        remedy = ONLY_CLASSIFIES if images else "save a table of paths as CSV"
        raise InputError(
            f"{file} needs exactly one image column, and has {len(images)} among "
            f"{', '.join(schema.names)}; {remedy}"
        )
    return images[0]


def _is_wanted(field: pa.Field, options: DataSource) -> bool:
    """A nested column, such as an embedding, is large, so it is read only if it is the label."""
    is_chosen = any(heading_called(name, [field.name]) for name in options.label)
    return not pa.types.is_nested(field.type) or is_chosen or plain(field.name) in LABEL_WORDS


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Returns the names that Hugging Face stores for each column of class numbers."""
    description = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = description.get("info", {}).get("features", {})
    return {key: kind["names"] for key, kind in features.items() if "names" in kind}
