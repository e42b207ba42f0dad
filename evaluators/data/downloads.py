"""The named sets: each is downloaded once, when it is asked for, and checked."""

import hashlib
import os
import time
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from ssl import SSLEOFError
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from evaluators.cache import cache_folder, exclusively
from evaluators.data.examples import Report, stamp_of
from search_spaces.errors import InputError

MIRROR = "NAS_DATA_MIRROR"  # a URL that has the same files, as MIRROR/SET/FILE

_TIMEOUT = 30.0
_RETRY_WAITS = (1, 3, 9)  # seconds, chosen by hand; they start over whenever more has arrived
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


def is_fetched(name: str) -> bool:
    """Whether the set is in the cache, so that `fetched` would download nothing."""
    return all((cache_folder() / "downloads" / name / file).exists() for file in SETS[name].files)


def fetched(name: str, report: Report) -> Path:
    """Returns the set's one file, or the folder of its files. Downloads what is missing."""
    download, folder = SETS[name], cache_folder() / "downloads" / name
    mirror = os.environ.get(MIRROR)
    base = f"{mirror.rstrip('/')}/{name}" if mirror else download.url
    folder.mkdir(parents=True, exist_ok=True)
    report(f"Looking for {name} in {folder}")  # Another process may be downloading it.
    with exclusively(f"download-{name}.lock"):
        for file, digest in download.files.items():
            _ensure(f"{base}/{file}", folder / file, digest, report)
    return folder if len(download.files) > 1 else folder / next(iter(download.files))


def _ensure(url: str, file: Path, digest: str, report: Report) -> None:
    """Checks the file once for each time that it changes, whoever put it there."""
    checked = file.with_name(f".{file.name}.checked")
    if checked.exists() and checked.read_bytes() == stamp_of([file]).encode():
        return
    if not file.exists() or _md5(file) != digest:
        if file.exists() and not checked.exists():  # It was never right, so it is not ours.
            raise InputError(f"{file} is not the published file: its checksum is wrong; remove it")
        _download(url, file, digest, report)
    with suppress(OSError):  # A shared cache may be read-only.
        checked.write_text(stamp_of([file]))


def _download(url: str, file: Path, digest: str, report: Report) -> None:
    """Keeps what has arrived when a connection fails, and asks only for the rest."""
    partial = file.with_name(f".{file.name}.partial")
    partial.touch()
    waits, furthest = list(_RETRY_WAITS), partial.stat().st_size
    while True:
        is_resumed = partial.stat().st_size > 0
        try:
            _append(url, partial, report)
            if _md5(partial) == digest:
                partial.replace(file)
                return
            partial.write_bytes(b"")
            reason, may_pass = "its checksum is wrong", is_resumed
        except (OSError, ValueError, HTTPException) as error:
            reason, may_pass = str(error), _may_pass(error)
        if partial.stat().st_size > furthest:
            waits, furthest = list(_RETRY_WAITS), partial.stat().st_size
        if not (may_pass and waits):
            raise OSError(
                f"cannot download {url} ({reason}); run the command again to go on from where it "
                f"stopped, or put the file in {file.parent}"
            )
        report(f"Downloading {url}: trying again ({reason})")
        time.sleep(waits.pop(0))


def _append(url: str, partial: Path, report: Report) -> None:
    start = partial.stat().st_size
    request = Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        response = urlopen(request, timeout=_TIMEOUT)
    except HTTPError as error:
        if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing is left to send.
        raise
    # A server that does not know ranges sends the whole file.
    is_rest = response.status == HTTPStatus.PARTIAL_CONTENT
    with response, partial.open("ab" if is_rest else "wb") as sink:
        size = sink.tell() + int(response.headers.get("Content-Length", 0))
        while sink.tell() < _MAX_BYTES and (block := response.read1(1 << 18)):
            sink.write(block)
            total = f" of {size / 1e6:.0f}" if size >= sink.tell() else ""
            report(f"Downloading {url}: {sink.tell() / 1e6:.0f}{total} MB")
        if sink.tell() < min(size, _MAX_BYTES):
            raise ConnectionError("the connection closed early")


def _may_pass(error: Exception) -> bool:
    """Says whether trying again could help."""
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code == HTTPStatus.TOO_MANY_REQUESTS
    cause = error.reason if isinstance(error, URLError) else error
    return isinstance(cause, ConnectionError | TimeoutError | SSLEOFError | HTTPException)


def _md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
