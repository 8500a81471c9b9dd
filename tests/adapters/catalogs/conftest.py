"""Real HTTP servers on loopback that stand in for the catalogs."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest


class Server(ThreadingHTTPServer):
    """Keeps every request. `fault` is None, "slow", "drip", or a status to answer with."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.tokens, self.entities = [], set(), {}
        self.fault, self.ending = None, threading.Event()

    def bodies(self, path):
        return [body for _, to, body in self.requests if to.endswith(path) and body]

    @property
    def events(self):
        return self.bodies("/api/v1/lineage")

    def answer(self, method, path, body):
        """OpenMetadata's way: an entity has an id and a full name, and its parent must exist."""
        collection, _, name = path.removeprefix("/api/v1/").partition("/name/")
        if method == "GET":
            entity = self.entities.get((collection, unquote(name)))
            return (200, entity) if entity else (404, {})
        if collection.endswith("lineage"):
            return 200, None
        links = {"service": "services/databaseServices", "database": "databases", "databaseSchema": "databaseSchemas"}
        parents = [(links[key], body[key]) for key in links if key in body]
        if any(parent not in self.entities for parent in parents):
            return 404, {}
        full = ".".join([*(name for _, name in parents), quoted(body["name"])])
        columns = [one | {"fullyQualifiedName": f"{full}.{quoted(one['name'])}"} for one in body.get("columns", ())]
        identity = {"id": str(uuid.uuid5(uuid.NAMESPACE_URL, full)), "fullyQualifiedName": full}
        self.entities[collection, full] = body | identity | {"columns": columns}
        return 200, self.entities[collection, full]


def quoted(name):
    return f'"{name}"' if "." in name else name


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        server, text = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault, token = server.fault, self.headers.get("Authorization")
        if fault in ("slow", "drip"):
            while not server.ending.wait(0.05):
                self.wfile.write(b"H" * (fault == "drip"))
            return
        status, answer = fault, {"message": f"refused {token}"}
        if not fault:
            body = json.loads(text) if text else None
            server.requests.append((self.command, self.path, body))
            server.tokens.add(token)
            status, answer = server.answer(self.command, self.path, body)
        content = b"" if answer is None else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Location", f"{server.url}/login")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = serve

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with Server() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.ending.set()
        running.shutdown()
