"""Files on an HTTPS server, which can only be read. A file counts only once it is known to have come whole."""

import contextlib
import errno
import gzip
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import IO

import pyarrow as pa
import requests

from dataraft_core.definition.address import redact
from dataraft_core.errors import MissingSourceError, StorageError
from dataraft_core.storage import https
from dataraft_core.storage.entry import Entry
from dataraft_core.storage.growth import refuse_growth

MOST_BYTES = 4 << 30
"""The size of the largest file, unless the option `max_bytes` says otherwise."""
_BLOCK_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<!--.*?-->\s*|<\?xml[^>]*>\s*)*<(!doctype html|html|head|body)\b", re.I | re.S)


@dataclass(frozen=True)
class Web:
    options: Mapping[str, str] = field(repr=False)

    def info(self, address: str) -> Entry | None:
        """Describe a file, if it exists. The time also stands for its ETag or, if it has neither, for its bytes."""
        with contextlib.suppress(FileNotFoundError), self._get(address) as response:
            headers, seconds = response.headers, 0
            version = zlib.crc32(headers.get("ETag", "").encode())
            with contextlib.suppress(KeyError, ValueError):
                seconds = int(parsedate_to_datetime(headers["Last-Modified"]).timestamp())
            if not version and not seconds:
                for block in self._blocks(response, redact(address)):
                    version = zlib.crc32(block, version)
            return Entry("", True, _stated_size(response), seconds * 10**9 + version % 10**9)
        return None

    def open(self, address: str) -> pa.NativeFile:
        """Download a file in one request, so that all of it is of one version."""
        shown = redact(address)
        copy: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        with self._get(address) as response:
            copy.writelines(self._blocks(response, shown))
            encoding = response.headers.get("Content-Encoding", "identity").lower()
        if encoding != "identity":
            copy = _decoded(copy, encoding, shown)
        if _PAGE.match(_start_of(copy)):
            raise StorageError(f"{shown} is a web page, such as one for logging in. Check the address and credentials.")
        return pa.PythonFile(copy, mode="r")

    @contextlib.contextmanager
    def _get(self, address: str) -> Iterator[requests.Response]:
        with https.get(address, self.options) as response:
            _require_file(response, redact(address))
            yield response

    def _blocks(self, response: requests.Response, shown: str) -> Iterator[bytes]:
        """Yield a body as it was sent. Raises if it is too large, or ends early."""
        most, size = int(self.options.get("max_bytes", MOST_BYTES)), 0
        # urllib3 1.26 takes a body that ends early for a whole one, unless it is told not to.
        response.raw.enforce_content_length = True
        for block in response.raw.stream(_BLOCK_BYTES, decode_content=False):
            size += len(block)
            if max(size, _stated_size(response)) > most:
                raise StorageError(f"{shown} has over {most:,} bytes. If that is right, raise the option max_bytes.")
            yield block


def _stated_size(response: requests.Response) -> int:
    stated = response.headers.get("Content-Length", "")
    return int(stated) if stated.isdecimal() else 0


def _start_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(1024)
    file.seek(0)
    return start


def _decoded(sent: IO[bytes], encoding: str, shown: str) -> IO[bytes]:
    """Undo the compression that a server applied, although it was asked for none."""
    if encoding not in ("gzip", "x-gzip"):
        raise StorageError(f"{shown}: the server sent it in an encoding other than gzip, though none was asked for.")
    plain = tempfile.TemporaryFile()  # noqa: SIM115
    sent.seek(0)
    try:
        with gzip.GzipFile(fileobj=sent, mode="rb") as stream:
            while block := stream.read(_BLOCK_BYTES):
                plain.write(block)
                refuse_growth(shown, plain.tell(), sent.tell())
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise StorageError(f"{shown}: its gzip encoding ends before the file does, or is damaged. Try again.") from None
    # Many servers name the compression of a `.gz` file as its encoding.
    if shown.lower().endswith(".gz") and not _start_of(plain).startswith(_GZIP):
        return sent
    return plain


def _require_file(response: requests.Response, shown: str) -> None:
    status = response.status_code
    if status in (404, 410):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), shown)
    if status == 403 and _may_be_absent(response):
        raise MissingSourceError(
            f"There is no file at {shown}, or access to it was denied: S3 answers 403 to both. "
            "If the file is there, check the credentials."
        )
    if status in (401, 403):
        raise StorageError(f"{shown}: access was denied ({status}). Check the credentials.")
    if status != 200:
        raise StorageError(f"{shown}: the server answered with HTTP status {status}.")


def _may_be_absent(response: requests.Response) -> bool:
    """Return whether a refusal is the one that S3 gives for an absent key to anyone who may not list the bucket."""
    body = response.raw.read(4096, decode_content=False)
    return b"<Code>AccessDenied</Code>" in body and b"expired" not in body.lower()
