"""One request to an HTTPS server. Its certificate is always verified, and its answer must keep coming."""

import contextlib
import ssl
import time
from collections.abc import Iterator, Mapping
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from dataraft_core.definition.address import HEADER, redact
from dataraft_core.errors import StorageError

PATIENCE = 120.0
LEAST_BYTES = 64 << 10
"""A server that sends less than this in `PATIENCE` seconds is given up."""
_BUSY = (429, 502, 503, 504)
_ATTEMPTS = 4
_LONGEST_PAUSE = 10.0


@contextlib.contextmanager
def get(address: str, options: Mapping[str, str]) -> Iterator[requests.Response]:
    """Yield the answer, whose body is yet to be read. A busy server is asked again. Failures raise `StorageError`."""
    try:
        with _Session(options) as session, _answer(session, address) as response:
            yield response
        return
    except requests.exceptions.SSLError:
        reason = "its certificate could not be verified. For an authority of your own, give the option ca_file"
    except requests.exceptions.InvalidSchema:
        reason = "it redirects to an address that is not https://"
    except requests.exceptions.InvalidHeader:
        reason = "a header in storage_options has a line break, or a space at its start"
    except (requests.exceptions.ReadTimeout, urllib3.exceptions.ReadTimeoutError):
        reason = f"the server sent less than {LEAST_BYTES >> 10} KB in {PATIENCE:g} seconds. Try again"
    except urllib3.exceptions.SSLError:
        reason = (
            "the connection ended before the file did, or with no sign that the file was whole. Try again, or have "
            "the server state Content-Length"
        )
    except (requests.RequestException, urllib3.exceptions.HTTPError):
        reason = "the connection failed, or ended before the file did. Check the address and the network"
    # Raised out here, since the text of the client's own exception has the whole address.
    raise StorageError(f"{redact(address)}: {reason}.")


def _answer(session: "_Session", address: str) -> requests.Response:
    for attempt in range(1, _ATTEMPTS + 1):
        response = session.get(address, stream=True, timeout=PATIENCE, verify=session.authority)
        if response.status_code not in _BUSY or attempt == _ATTEMPTS:
            break
        response.close()
        asked = response.headers.get("Retry-After", "")
        time.sleep(min(int(asked) if asked.isdecimal() else 0.25 * 2**attempt, _LONGEST_PAUSE))
    return response


def _close_redirect(response: requests.Response, **_: Any) -> None:
    """Leave the body of a redirect unread. requests would load all of it, and fail if it is cut off."""
    if response.is_redirect:
        response.close()


class _Session(requests.Session):
    def __init__(self, options: Mapping[str, str]) -> None:
        super().__init__()
        self.authority = options.get("ca_file") or True
        self._own_headers = {name.removeprefix(HEADER): options[name] for name in options if name.startswith(HEADER)}
        if "token" in options:
            self._own_headers["Authorization"] = f"Bearer {options['token']}"
        self.headers.update({"Accept-Encoding": "identity", **self._own_headers})
        if "username" in options:
            self.auth = (options["username"], options.get("password", ""))
        elif "authorization" in map(str.lower, self._own_headers):
            # With no `auth`, requests would put a login from `.netrc` in the header's place.
            self.auth = lambda request: request
        self.hooks["response"].append(_close_redirect)
        # So a redirect cannot lead to a server that is not verified.
        del self.adapters["http://"]
        self.mount("https://", _StrictAdapter())

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """Keep the credentials when a redirect stays on the server, and give none of them to another."""
        if self.should_strip_auth(response.request.url, prepared_request.url):
            for name in (*self._own_headers, "Authorization"):
                prepared_request.headers.pop(name, None)
        if "Authorization" not in prepared_request.headers:
            super().rebuild_auth(prepared_request, response)


class _StrictAdapter(HTTPAdapter):
    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        context = urllib3.util.ssl_.create_urllib3_context()
        context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
        context.sslsocket_class = _StrictSocket
        return host, {**pool, "ssl_context": context}


class _StrictSocket(ssl.SSLSocket):
    """It raises if the server is too slow, or if the connection is cut and not closed.

    Where a body has no stated length, only that tells half a file from a whole one.
    """

    _since: float | None = None
    _received = 0

    def recv_into(self, buffer: Any, nbytes: int | None = None, flags: int = 0) -> int:
        self.suppress_ragged_eofs = False
        now = time.monotonic()
        if self._since is None or self._received >= LEAST_BYTES:
            self._since = now
            self._received = 0
        elif now - self._since > PATIENCE:
            raise TimeoutError
        count = super().recv_into(buffer, nbytes, flags)
        self._received += count
        return count
