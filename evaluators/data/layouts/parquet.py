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

from evaluators.data.examples import (
    GROUP_WORDS,
    LABEL_WORDS,
    Example,
    Listing,
    heading_among,
    split_named_in,
)
from evaluators.data.layouts.arrays import group_text, label_text, listed
from evaluators.data.limits import check_count
from search_spaces.errors import InputError

_WITHHELD = -1  # how the Hub marks the labels of a test set that it keeps secret
_HELD_GROUPS = 3


def list_parquet(root: Path, files: list[Path]) -> Listing:
    examples: list[Example] = []
    read, names = _reader(), list[str]()
    for file in files:
        name = file.relative_to(root).as_posix()
        split = split_named_in(name)
        try:
            with pq.ParquetFile(file) as opened:
                check_count(len(examples) + opened.metadata.num_rows)
                images, labels, names = _columns(file, opened.schema_arrow)
                extra = [*filter(None, [heading_among(opened.schema_arrow.names, GROUP_WORDS)])]
                table = opened.read([labels, *extra])
                sizes = [
                    opened.metadata.row_group(at).num_rows for at in range(opened.num_row_groups)
                ]
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file} is not a readable Parquet file: {error}") from None
        places = ((group, at) for group, size in enumerate(sizes) for at in range(size))
        groups = table[extra[0]].to_pylist() if extra else [None] * len(table)
        texts: dict[str, str] = {}
        for row, (value, place, group) in enumerate(
            zip(table[labels].to_pylist(), places, groups, strict=True)
        ):
            if value is None or (names and value == _WITHHELD):
                continue
            try:
                text = texts.get(repr(value)) or texts.setdefault(
                    repr(value), label_text(value, names)
                )
            except ValueError as error:
                raise InputError(f"{file}, row {row}: {error}") from None
            source = partial(read, file, images, *place)
            examples.append(Example(f"{name}:{row}", source, text, split, group_text(group)))
    if len({example.split is None for example in examples}) > 1:
        raise InputError(f"only some Parquet files in {root} are named train, validation or test")
    return listed(examples, names)


def _reader() -> Callable[[Path, str, int, int], bytes]:
    """It holds a few groups of rows at a time, so the files may be larger than memory."""
    lock = Lock()

    @lru_cache(_HELD_GROUPS)
    def images(file: Path, column: str, group: int) -> Any:
        with pq.ParquetFile(file) as opened:
            found = opened.read_row_group(group, [column])[column]
        return pc.struct_field(found, "bytes") if pa.types.is_struct(found.type) else found

    def read(file: Path, column: str, group: int, row: int) -> bytes:
        with lock:
            return images(file, column, group)[row].as_py() or b""

    return read


def _columns(file: Path, schema: pa.Schema) -> tuple[str, str, list[str]]:
    """The image column, the label column, and the class names if the file has them."""
    description = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = description.get("info", {}).get("features", {})
    named = {key: kind["names"] for key, kind in features.items() if "names" in kind}
    images = [
        field.name
        for field in schema
        if field.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    labels = [*filter(None, [heading_among(schema.names, LABEL_WORDS)])] or list(named)
    for role, found in (("image", images), ("label", labels)):
        if len(found) != 1:
            raise InputError(
                f"{file} needs exactly one {role} column (name it {role!r}), "
                f"but has the columns {', '.join(schema.names)}"
            )
    return images[0], labels[0], named.get(labels[0], [])
