"""The live page, on loopback. It reads its runs, and no path from a request reaches a file."""

import json
import re
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from threading import Lock
from time import time
from typing import Any

from nas.dashboard.charts import panel
from nas.dashboard.content import page_content, statuses
from nas.dashboard.details import candidate_details
from nas.dashboard.page import render, run_paths
from nas.dashboard.view import MISSING, RunView, run_names
from nas.files import PathLike, is_empty
from nas.options.declaration import parsed
from nas.runs.activity import FINISHED, LIVE, writer_activity
from nas.runs.folder import LOCK, RunFolder
from nas.runs.results import Results
from search_spaces.errors import InputError

_LOOPBACK = "127.0.0.1"
# Any port will do, so that it can be forwarded. A site that points its own name at loopback sends
# that name, and is refused.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_SETTLING_SECONDS = 3  # A write shows in the file before it does to readers.
_READ_ERRORS = (InputError, OSError, sqlite3.Error)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Watched:
    """A run's folder, which is read again when its record or its writer has changed."""

    def __init__(self, path: Path, name: str, number: int, is_overlaid: bool) -> None:
        self.path, self.name, self._place = path, name, (number, is_overlaid)
        self.view: RunView | None = None  # There is none until a search has started there.
        self.stamp: object = None
        self.refresh()
        # A search reads its data before it writes anything, so an empty folder is waited for.
        if not (self.view or is_empty(path, but_for=LOCK) or writer_activity(path) == LIVE):
            Results(path)  # This says what is wrong with it.

    def refresh(self) -> None:
        try:
            writer, record = writer_activity(self.path), RunFolder(self.path).record_file
            files = [record, *self.path.glob(f"{record.name}-wal")]
            written = [file.stat() for file in files]
            marks = [(stat.st_mtime_ns, stat.st_size) for stat in written if stat.st_size]
            is_settled = all(time() - stat.st_mtime > _SETTLING_SECONDS for stat in written)
            if (stamp := (*marks, is_settled, writer)) != self.stamp:
                run = Results(self.path)
                activity = FINISHED if run.state.finished else writer
                self.view, self.stamp = RunView(run, activity, self.name, *self._place), stamp
        except _READ_ERRORS:
            self.view, self.stamp = self.view and replace(self.view, activity=MISSING), None


class Server(ThreadingHTTPServer):
    def __init__(self, watched: Sequence[_Watched], port: int) -> None:
        self.watched = watched
        self._reading, self._evaluating = Lock(), Lock()
        self._state: dict[str, Any] = {"version": None}
        super().__init__((_LOOPBACK, port), _Handler)
        self.url = f"http://{_LOOPBACK}:{self.server_address[1]}/"

    def server_bind(self) -> None:
        """`HTTPServer`'s own would ask the name service what this machine is called."""
        TCPServer.server_bind(self)

    @property
    def awaited(self) -> list[str]:
        """The folders in which no search has started yet."""
        return [str(folder.path) for folder in self.watched if folder.view is None]

    def state(self) -> dict[str, Any]:
        with self._reading:
            for folder in self.watched:
                folder.refresh()
            version = str(hash(tuple(folder.stamp for folder in self.watched)))
            if version != self._state["version"]:
                views = [folder.view for folder in self.watched if folder.view]
                try:
                    content = page_content(views, self.awaited)
                except _READ_ERRORS:  # An exploration is read again, and its folder may be gone.
                    content = self._state | {"status": statuses(views)}
                self._state = content | {"version": version}
            return self._state

    def photos(self, run: Results, candidate: int) -> list[dict[str, Any]]:
        """Evaluates one network at a time, since each holds the data's images in memory."""
        from nas.dashboard.photos import photo_panels  # This imports PyTorch.

        with self._evaluating:
            try:
                return photo_panels(run, candidate)
            except _READ_ERRORS as error:
                return [panel("Mistakes", f"They cannot be shown: {error}.")]


def open_server(runs: Sequence[PathLike], port: int) -> Server:
    port, paths = parsed("port", port), run_paths(runs)
    watched = [
        _Watched(paths[number], name, number, len(paths) > 1)
        for number, name in enumerate(run_names(paths))
    ]
    try:
        return Server(watched, port)
    except OSError as error:
        raise InputError(f"cannot listen on port {port} ({error}); give another --port") from None


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "This page is served to localhost only")
        elif path == "/":
            self._send(render(self.server.state()), "text/html; charset=utf-8")
        elif path == "/state":
            state = self.server.state()
            self._send_json(None if state["version"] == query else state)
        elif (detail := self._detail(path)) is not None:
            self._send_json(detail)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _detail(self, path: str) -> object:
        if asked := re.fullmatch(r"/runs/([0-9]{1,3})/(-?[0-9]{1,9})(/photos)?", path):
            number, candidate = int(asked[1]), int(asked[2])
            with suppress(IndexError, *_READ_ERRORS):
                if view := self.server.watched[number].view:
                    if asked[3]:
                        return self.server.photos(view.run, candidate)
                    return candidate_details(view, [candidate]).get(f"{number}/{candidate}")
        return None

    def _send_json(self, document: object) -> None:
        self._send(json.dumps(document, separators=(",", ":")).encode(), "application/json")

    def _send(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):  # The tab was closed.
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *_: Any) -> None:
        """Nothing is logged, because the page asks every second."""
