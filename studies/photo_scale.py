"""Preparing 10,000 and 100,000 photos, beside Pillow decoding them and keeping nothing.

    python studies/photo_scale.py PHOTOS OUT

OUT gets that many different 320×240 JPEGs, each a collage of four of the PHOTOS, and their cache:
about 17 GB. The bare decoder is a process on each core that opens, decodes and resizes. Both
read from the disk: the system would otherwise keep the small set in memory, and not the large.
"""

import os
import resource
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from random import Random
from time import perf_counter

from PIL import Image

COUNTS, CLASSES, SIZE, HELD = (10_000, 100_000), 10, (320, 240), (224, 168)


def write_photos(photos, out):
    if (out / str(COUNTS[-1])).exists():
        return
    tiles = [Image.open(file).resize((160, 120)) for file in sorted(photos.glob("*/*"))]
    for number in range(COUNTS[-1]):
        image = Image.new("RGB", SIZE)
        for at, tile in enumerate(Random(number).sample(tiles, 4)):
            image.paste(tile, (160 * (at % 2), 120 * (at // 2)))
        names = [out / f"{n}/{number % CLASSES}/{number}.jpg" for n in COUNTS if number < n]
        for name in names:
            name.parent.mkdir(parents=True, exist_ok=True)
            image.save(name, quality=90)


def forget(folder):
    os.sync()
    for file in folder.glob("*/*"):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def decode_only(file):
    with Image.open(file) as image:
        image.draft(None, HELD)
        image.convert("RGB").resize(HELD, Image.Resampling.BILINEAR)


def bare(folder):
    began = perf_counter()
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(decode_only, map(str, folder.glob("*/*")), chunksize=64))
    return perf_counter() - began


def loaded(folder):
    """Seconds, and the process's greatest memory in GB."""
    from evaluators.data.dataset import load_dataset

    began = perf_counter()
    data = load_dataset(folder)
    assert data.digest and data.task.input == (3, *HELD[::-1])
    return perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def in_new_process(folder):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(loaded, folder).result()


def main(photos, out):
    write_photos(Path(photos), out := Path(out))
    os.environ["NAS_CACHE"] = str(out / "cache")
    for count in COUNTS:
        folder = out / str(count)
        forget(folder)
        decoding = bare(folder)
        forget(folder)
        (first, memory), (again, _) = in_new_process(folder), in_new_process(folder)
        print(
            f"| {count:,} | {decoding:.1f} s | {first:.1f} s | {decoding / first:.0%} | "
            f"{memory:.2f} GB | {again:.2f} s |",
            flush=True,
        )
        shutil.rmtree(out / "cache")


if __name__ == "__main__":
    main(*sys.argv[1:])
