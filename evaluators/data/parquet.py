"""Hugging Face's Parquet layout: an image column of {bytes, path}, and a label column."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from evaluators.data.examples import SPLIT_NAMES, Example, Listing
from search_spaces.errors import InputError

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category", "target")
_WITHHELD = -1  # how the Hub marks the labels of a test set that it keeps secret


def list_parquet(root: Path, files: list[Path]) -> Listing:
    examples: list[Example] = []
    order: dict[str, int | str] = {}
    for file in files:
        name = file.relative_to(root).as_posix()
        try:
            table = pq.read_table(file)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file} is not a readable Parquet file: {error}") from None
        image_column, label_column, names = _columns(file, table.schema)
        split = _split(name)
        rows = zip(table[image_column].to_pylist(), table[label_column].to_pylist(), strict=True)
        for row, (image, value) in enumerate(rows):
            if value is None or (names and value == _WITHHELD):
                continue
            if names and value not in range(len(names)):
                raise InputError(f"{file}, row {row}: label {value!r} has no class name")
            label = names[value] if names else str(value)
            order[label] = value
            content = image["bytes"] if isinstance(image, dict) else image
            examples.append(Example(f"{name}:{row}", content or b"", label, split))
    if len({example.split is None for example in examples}) > 1:
        raise InputError(f"only some Parquet files in {root} are named train, validation or test")
    classes = sorted(order, key=lambda label: (isinstance(order[label], str), order[label]))
    return Listing(examples, classes)


def _split(name: str) -> str | None:
    words = re.findall("[a-z]+", name.lower())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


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
    labels = [name for name in schema.names if name.lower() in _LABEL_COLUMNS] or list(named)
    for role, found in (("image", images), ("label", labels)):
        if len(found) != 1:
            raise InputError(
                f"{file} needs exactly one {role} column (name it {role!r}), "
                f"but has the columns {', '.join(schema.names)}"
            )
    return images[0], labels[0], named.get(labels[0], [])
