"""The live page, on loopback. It reads its runs, and no path from a request reaches a file."""

import json
import re
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from threading import Lock
from time import time
from typing import Any

from nas.dashboard.content import candidate_details, run_content, run_names
from nas.dashboard.page import open_runs, render
from nas.files import PathLike
from nas.options.declaration import parsed
from nas.runs.results import Results
from search_spaces.errors import InputError

_LOOPBACK = "127.0.0.1"
# Any port, so that it can be forwarded. A site that rebinds its name to loopback sends that name.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_SETTLING_SECONDS = 3  # a write shows in the file before it does to readers
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Watched:
    """A run, read again when its record has changed."""

    def __init__(self, run: Results, name: str) -> None:
        self.run, self._name, self.stamp = run, name, 0
        self.content = run_content(run, name)

    def refresh(self) -> None:
        # While it is being moved or closed, the page keeps what it has.
        with suppress(InputError, OSError, sqlite3.Error):
            files = sorted(self.run.path.glob(f"{self.run.folder.record_file.name}*"))
            written = [one.stat() for one in files if not one.name.endswith("-shm")]
            marks = [(one.st_mtime_ns, one.st_size) for one in written if one.st_size]
            is_settled = all(time() - one.st_mtime > _SETTLING_SECONDS for one in written)
            stamp = hash((*marks, is_settled))
            if stamp != self.stamp:
                run = Results(self.run.path)
                self.run, self.content, self.stamp = run, run_content(run, self._name), stamp


class Server(ThreadingHTTPServer):
    def __init__(self, runs: Sequence[Results], port: int) -> None:
        self.watched = [*map(_Watched, runs, run_names([one.path for one in runs]))]
        self._reading = Lock()
        super().__init__((_LOOPBACK, port), _Handler)
        self.url = f"http://{_LOOPBACK}:{self.server_address[1]}/"

    def server_bind(self) -> None:
        """`HTTPServer`'s asks the name service what this machine is called."""
        TCPServer.server_bind(self)

    def state(self) -> dict[str, Any]:
        with self._reading:
            for one in self.watched:
                one.refresh()
            version = str(hash(tuple(one.stamp for one in self.watched)))
            return {"runs": [one.content for one in self.watched], "version": version}


def open_server(runs: Sequence[PathLike], port: int) -> Server:
    port = parsed("port", port)
    opened = open_runs(runs)
    try:
        return Server(opened, port)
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

    def _detail(self, path: str) -> dict[str, Any] | None:
        if asked := re.fullmatch(r"/runs/([0-9]{1,3})/([0-9]{1,9})", path):
            number, candidate = map(int, asked.groups())
            with suppress(IndexError, InputError, sqlite3.Error):
                return candidate_details(self.server.watched[number].run, [candidate]).get(
                    candidate
                )
        return None

    def _send_json(self, document: object) -> None:
        self._send(json.dumps(document, separators=(",", ":")).encode(), "application/json")

    def _send(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):  # the tab was closed
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *_: Any) -> None:
        """The page asks every two seconds."""
