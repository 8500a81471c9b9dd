"""A small ticket system with an HTTP API on loopback, for `api_pull` to read."""

import contextlib
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

PAGE_SIZE = 100


class Tickets:
    """Each change gets the next revision. A ticket has only the fields that were given."""

    def __init__(self) -> None:
        self.by_id: dict[int, dict[str, Any]] = {}
        self.revision = 0

    def save(self, id: int, **fields: Any) -> None:
        self.revision += 1
        self.by_id[id] = {"id": id, "revision": self.revision, **fields}

    def page(self, after: int) -> list[dict[str, Any]]:
        later = (ticket for ticket in self.by_id.values() if ticket["revision"] > after)
        return sorted(later, key=lambda ticket: ticket["revision"])[:PAGE_SIZE]


@contextlib.contextmanager
def serving(tickets: Tickets) -> Iterator[str]:
    """Answer `GET /tickets?after=<revision>` while the block runs. Yields the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            [after] = parse_qs(urlsplit(self.path).query)["after"]
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(tickets.page(int(after))).encode())

        def log_message(self, *args: Any) -> None:
            """Stay quiet."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/tickets"
        finally:
            server.shutdown()
