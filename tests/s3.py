"""An S3 emulator on loopback, which shows each request to a test and fails those that the test chooses."""

import contextlib
import logging
import threading
from urllib.parse import unquote

import boto3
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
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

    def snapshot(self, address):
        """Gives a function that puts the bucket back as it now is."""
        backend, name = s3_backends[DEFAULT_ACCOUNT_ID]["aws"], address.split("/")[2]
        objects = {key: backend.get_object(name, key).value for key in self.keys(address)}

        def restore():
            backend.get_bucket(name).keys.clear()
            for key, content in objects.items():
                backend.put_object(name, key, content)

        return restore

    def end_leases(self, address):
        """Do what a minute's wait would do to the locks that nobody renews."""
        for key in self.keys(address):
            if key.endswith(".lease"):
                self.client.delete_object(Bucket=address.split("/")[2], Key=key)

    def _serve(self, environ, start_response):
        request = Request(environ, populate_request=False)
        is_google = request.headers.get("Authorization", "Bearer").startswith("Bearer")
        if is_google:
            _as_s3(environ)
        fault = self.fault
        answer = fault(request) if fault else None
        if answer is None or answer == "lost":
            with self._one_at_a_time:
                served = Response.from_app(self._moto, environ, buffered=True)
            if is_google and "ETag" in served.headers:
                served.headers["x-goog-generation"] = served.headers["ETag"]
            answer = served if answer is None else refusal(503, "SlowDown")
        else:
            request.get_data()
        return answer(environ, start_response)


def _as_s3(environ):
    """Google Cloud Storage's XML API is S3's, but for its credentials and its preconditions."""
    environ["HTTP_AUTHORIZATION"] = "AWS4-HMAC-SHA256 Credential=test/20260504/us-east-1/s3/aws4_request"
    generation = environ.pop("HTTP_X_GOOG_IF_GENERATION_MATCH", None)
    if generation == "0":
        environ["HTTP_IF_NONE_MATCH"] = "*"
    elif generation:
        environ["HTTP_IF_MATCH"] = generation
    for name in ("RAW_URI", "REQUEST_URI"):
        environ[name] = unquote(environ[name])
