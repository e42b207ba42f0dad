"""A listing's decoded images, which are kept on disk for as long as its files stay the same."""

import json
import os
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import PIL

from evaluators.cache import cached, is_writable
from evaluators.data.decoding import Decoded, decode, value_range_of
from evaluators.data.examples import Listing, Report
from evaluators.data.near_duplicates import Links, find_copies
from evaluators.data.resizing import ValueRange
from search_spaces.graph.ops import Shape

_VERSION = 4  # it changes with decoding, with digests and with the search for copies
_RETRIED = 50  # of the images that could not be read
_WORTH_KEEPING = 300  # images


class Store(NamedTuple):
    decoded: Decoded  # in the listing's order
    links: Links


def open_store(listing: Listing, shape: Shape, value_range: ValueRange, report: Report) -> Store:
    """Returns the images from the cache, where they are put first if they are missing or damaged.

    Without a `value_range`, images of more than 8 bits are scaled by one that suits them.
    """
    examples = listing.examples

    def build(file: Path | None = None) -> Store:
        scale = value_range or value_range_of(examples)
        decoded = decode(examples, shape, scale, exact=False, file=file, report=report)
        report("Looking for near-identical images")
        return Store(decoded, find_copies(decoded.thumbnails))

    if listing.stamp is None or len(examples) < _WORTH_KEEPING or not is_writable():
        return build()
    is_new = False

    def fill(folder: Path) -> None:
        nonlocal is_new
        is_new = True
        _write_index(build(folder / "pixels.npy"), folder)

    subject = f"{listing.subject} {shape}"
    version = f"{_VERSION} {PIL.__version__} {listing.stamp} {len(examples)} {value_range}"
    folder = cached("images", subject, version, fill)
    if is_new:
        return _read(folder)
    try:
        store = _read(folder)
    except (OSError, ValueError, EOFError, KeyError, BadZipFile):
        pass
    else:
        # A fault of the disk may have passed, or a plugin for their format been installed.
        unread = [examples[row] for row in store.decoded.faults]
        if not any(decode(unread[:: 1 + len(unread) // _RETRIED], shape, exact=False).digests):
            return store
    return _read(cached("images", subject, version, fill, refill=True))


def _write_index(store: Store, folder: Path) -> None:
    decoded = store.decoded
    details = {"faults": list(decoded.faults.items()), "value_range": decoded.value_range}
    with (folder / "index.npz").open("wb") as file:
        np.savez(
            file,
            digests=np.array(decoded.digests, "S16"),
            thumbnails=decoded.thumbnails,
            details=np.array(json.dumps(details), "S"),
            pairs=store.links.pairs,
            distances=store.links.distances,
        )
        file.flush()
        os.fsync(file.fileno())


def _read(folder: Path) -> Store:
    with (folder / "index.npz").open("rb") as file, np.load(file) as index:
        details = json.loads(index["details"].item())
        decoded = Decoded(
            np.load(folder / "pixels.npy", mmap_mode="r"),
            index["digests"].astype(str).tolist(),
            index["thumbnails"],
            dict(details["faults"]),
            tuple(details["value_range"]) if details["value_range"] else None,
        )
        return Store(decoded, Links(index["pairs"], index["distances"]))
