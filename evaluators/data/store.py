"""A listing's decoded images, which are kept on disk for as long as its files stay the same."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL
from numpy.typing import NDArray

from evaluators.cache import cached, is_writable
from evaluators.data.decoding import decode
from evaluators.data.examples import Listing, Report
from evaluators.data.near_duplicates import alike_pairs
from search_spaces.graph.ops import Shape

_VERSION = 1  # of decoding, digests and likeness
_RETRIED = 50
_WORTH_KEEPING = 300  # images


class Store(NamedTuple):
    pixels: NDArray[np.uint8]  # N×H×W×C, in the listing's order
    digests: list[str]  # empty where an image could not be read
    alike: NDArray[np.int64]  # pairs of rows


def open_store(listing: Listing, subject: str, shape: Shape, report: Report) -> Store:
    """`subject` names the data, so that an outdated copy of it can be deleted."""

    def made(file: Path | None = None) -> Store:
        decoded = decode(listing.examples, shape, exact=False, file=file, report=report)
        report("Looking for near-identical images")
        return Store(decoded.pixels, decoded.digests, alike_pairs(decoded.thumbnails))

    is_new = False

    def fill(folder: Path) -> None:
        nonlocal is_new
        is_new = True
        store = made(folder / "pixels.npy")
        with (folder / "index.npz").open("wb") as file:
            np.savez(file, digests=np.array(store.digests, "S16"), alike=store.alike)
            os.fsync(file.fileno())

    if listing.stamp is None or len(listing.examples) < _WORTH_KEEPING or not is_writable():
        return made()
    version = f"{_VERSION} {PIL.__version__} {listing.stamp} {len(listing.examples)}"
    folder = cached("images", f"{subject} {shape}", version, fill)
    with np.load(folder / "index.npz") as index:
        digests, alike = index["digests"].astype(str).tolist(), index["alike"]
    # A fault of the disk may have passed, or a plugin for their format been installed.
    unread = [one for one, digest in zip(listing.examples, digests, strict=True) if not digest]
    if not is_new and any(
        decode(unread[:: 1 + len(unread) // _RETRIED], shape, exact=False).digests
    ):
        shutil.rmtree(folder)
        return open_store(listing, subject, shape, report)
    return Store(np.load(folder / "pixels.npy", mmap_mode="r"), digests, alike)
