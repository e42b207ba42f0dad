"""The named sets: each is downloaded once, when it is asked for, and checked."""

import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from filelock import FileLock

from evaluators.cache import cache_folder
from evaluators.data.examples import Report

MIRROR = "NAS_DATA_MIRROR"  # a URL that has the same files, as MIRROR/SET/FILE

_TIMEOUT = 30.0
_MAX_BYTES = 500_000_000  # of a file


class Download(NamedTuple):
    credit: str
    url: str
    files: dict[str, str]  # with the MD5 digests that their publishers and torchvision give
    names: dict[str, str] = {}  # noqa: RUF012  of the classes, where the files have only codes


def _idx_files(*digests: str) -> dict[str, str]:
    kinds = ("images-idx3", "labels-idx1")
    names = (f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in kinds)
    return dict(zip(names, digests, strict=True))


_CLOTHES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
SETS = {
    "mnist": Download(
        "LeCun, Cortes and Burges",
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        _idx_files(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Download(
        "Zalando Research",
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        _idx_files(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        {str(number): name for number, name in enumerate(_CLOTHES.split(","))},
    ),
    "cifar10": Download(
        "Alex Krizhevsky",
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
    ),
    "cifar100": Download(
        "Alex Krizhevsky",
        "https://www.cs.toronto.edu/~kriz",
        {"cifar-100-binary.tar.gz": "03b5dce01913d631647c71ecec9e9cb8"},
    ),
    "imagenette": Download(
        "fast.ai, from ImageNet",
        "https://s3.amazonaws.com/fast-ai-imageclas",
        {"imagenette2-320.tgz": "3df6f0d01a2c9592104656642f5e78a3"},
        {
            "n01440764": "tench",
            "n02102040": "English springer",
            "n02979186": "cassette player",
            "n03000684": "chain saw",
            "n03028079": "church",
            "n03394916": "French horn",
            "n03417042": "garbage truck",
            "n03425413": "gas pump",
            "n03445777": "golf ball",
            "n03888257": "parachute",
        },
    ),
}


def fetched(name: str, report: Report) -> Path:
    """The set's one file, or the folder of its files."""
    download, folder = SETS[name], cache_folder() / "downloads" / name
    base = f"{mirror.rstrip('/')}/{name}" if (mirror := os.environ.get(MIRROR)) else download.url
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        for file, digest in download.files.items():
            if not (folder / file).exists():
                _download(f"{base}/{file}", folder / file, digest, report)
    return folder if len(download.files) > 1 else folder / next(iter(download.files))


def _download(url: str, file: Path, wanted: str, report: Report) -> None:
    partial, digest = file.with_name(".partial"), hashlib.md5(usedforsecurity=False)
    try:
        with urlopen(url, timeout=_TIMEOUT) as response, partial.open("wb") as sink:
            whole = f" of {response.length / 1e6:.0f}" if response.length else ""
            while sink.tell() < _MAX_BYTES and (block := response.read(1 << 18)):
                digest.update(block)
                sink.write(block)
                report(f"Downloading {url}: {sink.tell() / 1e6:.0f}{whole} MB")
        if digest.hexdigest() != wanted:
            raise OSError("its checksum is wrong")
        partial.replace(file)
    except (OSError, ValueError, HTTPException) as error:
        raise OSError(
            f"cannot download {url} ({error}); try again, or put it in {file.parent}"
        ) from None
    finally:
        partial.unlink(missing_ok=True)
