"""MNIST's IDX files, and CIFAR's binary batches."""

import gzip
import re
import struct
import zlib
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evaluators.data import DataSource
from evaluators.data.columns import heading_called
from evaluators.data.examples import TEST, TRAIN, Listing
from evaluators.data.layouts.arrays import Part, list_arrays
from evaluators.data.limits import check_unpacked
from evaluators.data.names import split_named_in
from evaluators.data.text_files import read_text
from search_spaces.errors import InputError

IDX = re.compile(r"images[-._]idx[34]([-._]ubyte)?(\.gz)?$", re.IGNORECASE)
CIFAR = re.compile(r"(^|/)(data_batch_\d+|test_batch|train|test)\.bin$", re.IGNORECASE)

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CIFAR_IMAGE = (3, 32, 32)


def list_idx(root: Path, files: list[Path], options: DataSource) -> Listing:
    parts = {}
    for file in sorted(files, reverse=True):  # torchvision keeps each both packed and not
        start = IDX.split(file.name)[0].lower()
        labels = [
            other
            for other in sorted(file.parent.iterdir())
            if other.name.lower().startswith(f"{start}labels")
        ]
        if not labels:
            raise InputError(f"{file} has no labels beside it, as in {start}labels-idx1-ubyte")
        split = TEST if "t10k" in start else split_named_in(start)
        parts[file.parent, start] = file, labels[0], split
    arrays = [
        Part(file.relative_to(root).as_posix(), _idx(file), {"labels": _idx(labels)}, split)
        for file, labels, split in parts.values()
    ]
    read = [file.relative_to(root).as_posix() for part in parts.values() for file in part[:2]]
    return list_arrays(arrays, options)._replace(tables=read)


def _idx(file: Path) -> NDArray[Any]:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            _, kind, axes = struct.unpack(">HBB", stream.read(4))
            shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
            dtype = np.dtype(_IDX_TYPES[kind])
            if file.suffix.lower() != ".gz":
                return np.memmap(file, dtype, "r", stream.tell(), shape)
            size = prod(shape) * dtype.itemsize
            check_unpacked(file, size)
            return np.frombuffer(stream.read(size), dtype).reshape(shape)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, struct.error, zlib.error) as error:
        raise InputError(f"{file} is not a whole IDX file ({error})") from None


def list_cifar(root: Path, files: list[Path], options: DataSource) -> Listing:
    """CIFAR-100's records have a coarse label before the fine one, and --label may choose it."""
    parts, names, read = [], [], list(files)
    for file in files:
        keys = ["label"] if "batch" in file.name.lower() else ["coarse_label", "fine_label"]
        width, size = len(keys) + prod(_CIFAR_IMAGE), file.stat().st_size
        if not size or size % width:
            raise InputError(f"{file} is not a whole batch of CIFAR's {width:,}-byte records")
        records = np.memmap(file, np.uint8, "r").reshape(-1, width)
        images = records[:, len(keys) :].reshape(-1, *_CIFAR_IMAGE)
        columns = {key: records[:, index] for index, key in enumerate(keys)}
        split = split_named_in(file.name) or TRAIN
        parts.append(Part(file.relative_to(root).as_posix(), images, columns, split))
        key = heading_called(options.label[0], keys) if options.label else keys[-1]
        text = file.with_name("batches.meta.txt" if key == "label" else f"{key}_names.txt")
        if text.exists() and text not in read:
            names = [line.strip() for line in read_text(text).splitlines() if line.strip()]
            read.append(text)
    tables = [file.relative_to(root).as_posix() for file in read]
    return list_arrays(parts, options, names)._replace(tables=tables)
