"""An S3 emulator on loopback, which shows each request to a test and fails those that the test chooses."""

import contextlib
import logging
import threading

import boto3
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server


def refusal(status, code):
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status, mimetype="text/xml")


class Server:
    """`fault(request)` gives None to serve a request, a response to give instead, or "lost" to serve it and say 503."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.fault = None
        self._moto = create_backend_app("s3")
        # moto tests a precondition and writes in two steps, where S3 takes one.
        self._one_at_a_time = threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.options = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.server_port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=self.options["AWS_ENDPOINT_URL"],
            aws_access_key_id="test",
            aws_secret_access_key="test",
            region_name="us-east-1",
        )

    def stop(self):
        self._server.shutdown()

    @contextlib.contextmanager
    def failing(self, fault):
        self.fault = fault
        try:
            yield
        finally:
            self.fault = None

    def keys(self, address):
        """The keys of all objects in the bucket of an address."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=address.split("/")[2])
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def _serve(self, environ, start_response):
        request = Request(environ, populate_request=False)
        fault = self.fault
        answer = fault(request) if fault else None
        if answer is None or answer == "lost":
            with self._one_at_a_time:
                served = Response.from_app(self._moto, environ, buffered=True)
            answer = served if answer is None else refusal(503, "SlowDown")
        else:
            request.get_data()
        return answer(environ, start_response)
