"""Files on an HTTPS server, which can only be read. Certificates are always verified."""

import contextlib
import errno
import os
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime

import pyarrow as pa
import requests

from dataraft_core.definition.address import redact
from dataraft_core.errors import StorageError
from dataraft_core.storage.entry import Entry

_TIMEOUT = 120
_BLOCK_BYTES = 1 << 20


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
                for block in response.iter_content(_BLOCK_BYTES):
                    version = zlib.crc32(block, version)
            size = int(headers.get("Content-Length", 0))
            return Entry("", True, size, seconds * 10**9 + version % 10**9)
        return None

    def open(self, address: str) -> pa.NativeFile:
        """Download a file in one request, so that all of it is of one version."""
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        with self._get(address) as response:
            copy.writelines(response.iter_content(_BLOCK_BYTES))
        copy.seek(0)
        return pa.PythonFile(copy, mode="r")

    @contextlib.contextmanager
    def _get(self, address: str) -> Iterator[requests.Response]:
        options, headers = self.options, {"Accept-Encoding": "identity"}
        if "token" in options:
            headers["Authorization"] = f"Bearer {options['token']}"
        login = (options["username"], options.get("password", "")) if "username" in options else None
        try:
            with requests.Session() as session:
                # So a redirect cannot lead to a server that is not verified.
                del session.adapters["http://"]
                verify = options.get("ca_file") or True
                with session.get(
                    address, headers=headers, auth=login, verify=verify, stream=True, timeout=_TIMEOUT
                ) as got:
                    _require_file(got, redact(address))
                    yield got
            return
        except requests.exceptions.SSLError:
            reason = "its certificate could not be verified. For an authority of your own, give the option ca_file"
        except requests.exceptions.InvalidSchema:
            reason = "it redirects to an address that is not https://"
        except requests.RequestException:
            reason = "the connection failed, or ended before the file did. Check the address and the network"
        # Raised out here, since the text of the client's own exception has the whole address.
        raise StorageError(f"{redact(address)}: {reason}.")


def _require_file(response: requests.Response, shown: str) -> None:
    if response.status_code in (404, 410):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), shown)
    if response.status_code in (401, 403):
        raise StorageError(f"{shown}: access was denied ({response.status_code}). Check the credentials.")
    if response.status_code != 200:
        raise StorageError(f"{shown}: the server answered with HTTP status {response.status_code}.")
