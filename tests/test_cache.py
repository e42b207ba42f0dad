"""The cache removes only its own unused entries, mends damaged ones, and resumes downloads."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from filelock import FileLock

from evaluators.cache import cached
from evaluators.data import downloads, examples
from search_spaces.errors import InputError

CONTENT = bytes(range(256)) * 40
HOLDER = """
from evaluators.cache import cached
print(cached("images", "photos", "1", lambda folder: (folder / "a").touch()), flush=True)
input()
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NAS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fill(folder):
    (folder / "inner").mkdir()
    (folder / "inner/a").write_bytes(CONTENT)


@pytest.mark.parametrize(("subject", "is_old"), [("photos", False), ("others", True)])
def test_an_entry_is_removed_only_once_its_process_has_ended(subject, is_old):
    command = [sys.executable, "-c", HOLDER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        entry = Path(holder.stdout.readline().decode().strip())
        if is_old:
            os.utime(entry, (0, 0))
        cached("images", subject, "2", fill)
        assert (entry / "a").exists()
        holder.kill()
    cached("images", subject, "2", fill)
    assert not entry.exists()


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(CONTENT[:9])])
@pytest.mark.parametrize("name", ["inner/a", ".nas-entry.json"])
def test_a_damaged_entry_is_filled_again(damage, name):
    entry = cached("archives", "a.zip", "1", fill)
    damage(entry / name)
    assert (cached("archives", "a.zip", "1", fill) / "inner/a").read_bytes() == CONTENT
    assert cached("archives", "a.zip", "1", pytest.fail) == entry
    assert list(entry.parent.iterdir()) == [entry]


def refuse(*_):
    raise PermissionError


def test_a_blocked_rename_loses_nothing(monkeypatch):
    monkeypatch.setattr("evaluators.cache._RENAME_WAITS", (0, 0))
    monkeypatch.setattr(Path, "rename", refuse)
    assert (cached("images", "photos", "1", fill) / "inner/a").read_bytes() == CONTENT


def test_without_locks_the_cache_works_and_removes_nothing(monkeypatch):
    monkeypatch.setattr(FileLock, "_acquire", refuse)
    entries = [cached("images", "photos", version, fill) for version in "12"]
    assert all((entry / "inner/a").exists() for entry in entries)


def test_a_stamp_sees_new_content_where_no_time_does(tmp_path, monkeypatch):
    file = tmp_path / "a.bmp"
    file.write_bytes(CONTENT)
    status = file.stat()
    with monkeypatch.context() as patch:
        patch.setattr(examples, "_HAS_CHANGE_TIME", False)
        patch.setattr(os, "stat", lambda *_, **__: status)
        stamps = [examples.stamp_of([file]), examples.stamp_of([file])]
        file.write_bytes(CONTENT[::-1])
        stamps.append(examples.stamp_of([file]))
    assert stamps[0] == stamps[1] != stamps[2]


class Flaky(BaseHTTPRequestHandler):
    """Follows the server's script: for each request, a status and how many bytes get through."""

    def do_GET(self):
        status, count = self.server.script.pop(0)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        body = CONTENT[start:] if status == 206 else CONTENT
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:count])

    def log_message(self, *_):
        pass


@pytest.fixture
def tiny_set(monkeypatch):
    files = {"a.bin": hashlib.md5(CONTENT).hexdigest()}
    monkeypatch.setitem(downloads.SETS, "tiny", downloads.Download("us", "", files))
    monkeypatch.setattr(downloads, "_RETRY_WAITS", (0,))
    return lambda: downloads.fetched("tiny", examples.silent)


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Flaky) as server:
        server.starts = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv(downloads.MIRROR, f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def test_a_download_goes_on_from_where_it_stopped(server, tiny_set):
    server.script = [(200, 1000), (206, 500), (503, 0), (206, None)]
    with pytest.raises(OSError, match="503"):
        tiny_set()
    assert tiny_set().read_bytes() == CONTENT
    assert server.starts == [0, 1000, 1500, 1500]


def test_a_server_without_ranges_and_a_damaged_download(server, tiny_set):
    server.script = [(200, 1000), (200, None), (200, None)]
    tiny_set().write_bytes(CONTENT[:5])
    assert tiny_set().read_bytes() == CONTENT
    assert not server.script


def test_a_local_mirror_works_and_a_file_put_there_by_hand_is_checked(
    tiny_set, cache, tmp_path, monkeypatch
):
    monkeypatch.setenv(downloads.MIRROR, tmp_path.as_uri())
    for folder, content in ((tmp_path / "tiny", CONTENT), (cache / "downloads/tiny", b"mine")):
        folder.mkdir(parents=True)
        (folder / "a.bin").write_bytes(content)
    with pytest.raises(InputError, match="checksum is wrong"):
        tiny_set()
    assert (folder / "a.bin").read_bytes() == b"mine"
    (folder / "a.bin").unlink()
    assert tiny_set().read_bytes() == CONTENT
