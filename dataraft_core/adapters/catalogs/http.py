"""What the catalogs that speak HTTP share: an address, a token that stays secret, and errors that are safe to log."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, field, fields
from typing import Any

from pydantic import PositiveFloat

from dataraft_core.definition.frozen import Definition, Text, definition
from dataraft_core.errors import BackendError, DataRaftError, require

_SERVER = re.compile(r"https?://[^\s/?#@]+[^\s?#@]*")
_BUSY = (408, 429)


@definition
class HttpCatalog(Definition):
    """`timeout` is in seconds, for each request. Nothing is retried here, since a missed record is kept."""

    url: Text
    _: KW_ONLY
    token: str | None = field(default=None, repr=False)
    timeout: PositiveFloat = 3.0

    def problems(self) -> Iterator[str]:
        kind = type(self).__name__
        if not _SERVER.fullmatch(self.url):
            yield f"{kind} url: must be an http:// or https:// address with no user or query. A secret goes in token=."
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            yield f"{kind} token: must be ASCII text that is not empty and has no space or line break."

    def describe(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(self) if option.repr}

    @contextlib.contextmanager
    def _session(self) -> Iterator[Any]:
        """A session whose failures are a `BackendError` while the server is unavailable, so that resending pauses."""
        requests = require("requests", f"The catalog {type(self).__name__}", "catalogs")
        with requests.Session() as session:
            # A redirect can turn a write into a GET that succeeds and stores nothing.
            session.max_redirects, session.auth = 0, self._signed
            try:
                yield session
            except requests.TooManyRedirects as error:
                raise DataRaftError(f"{self.url} answered with a redirect. Give the final address.") from error
            except requests.HTTPError as error:
                status = error.response.status_code
                kind = BackendError if status >= 500 or status in _BUSY else DataRaftError
                advice = " Check the token." if status in (401, 403) else ""
                raise kind(f"{self.url} answered with HTTP status {status}.{advice}") from error
            except requests.Timeout as error:
                raise BackendError(f"{self.url} did not answer within {self.timeout:g} seconds.") from error
            except requests.JSONDecodeError as error:
                raise DataRaftError(f"{self.url} did not answer with JSON. Check the address.") from error
            except requests.RequestException as error:
                raise BackendError(f"no connection to {self.url} could be made or kept.") from error

    def _signed(self, request: Any) -> Any:
        if self.token:
            request.headers["Authorization"] = f"Bearer {self.token}"
        return request
