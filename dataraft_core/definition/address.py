"""Paths and URLs as text, and showing them without their secrets. What is redacted is never compared or hashed."""

import math
import os
import re
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator

from dataraft_core.definition.frozen import Text

Address = Annotated[Text, BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)]

HEADER = "header."
"""A storage option of an HTTPS address is sent as a header if its name starts with this."""

_URL = re.compile(r"([A-Za-z][\w+.-]*://)([^/].*@)?([^?#]*).*", re.DOTALL)
_PLAIN_OBJECT = re.compile(r"(s3|gs|az)://[\w.-]+/[^?#]*")
"""A bucket and a key, in which an `@` ends no password."""
_SECRET = r"pass(?!e[dsn])|pwd|secret|token|credential|auth(?!or(?!i[sz]))|(?:api|access|private|account)[_-]?key"
_SECRET_KEY = re.compile(_SECRET, re.IGNORECASE)
_SECRET_SETTING = re.compile(
    rf"""((?<![^\s;])\w*?(?:{_SECRET})\w*=)('[^']*'|"[^"]*"|{{[^}}]*}}|[^\s;]+)""", re.IGNORECASE
)
"""As in the connection string `host=db password=x`."""
_URL_IN_TEXT = re.compile(r"[A-Za-z][\w+.-]*://\S+")


def is_url(address: str) -> bool:
    return _URL.match(address) is not None


def redact(address: str) -> str:
    """The address without its user, password, query and fragment."""
    if not (match := _URL.match(address)) or _PLAIN_OBJECT.fullmatch(address):
        return address
    scheme, user, place = match.groups("")
    # With a '?' before the last '@', either side of it could be the secret.
    return scheme + ("***" if "?" in user else place)


def canonical(address: str | os.PathLike[str]) -> str:
    """An absolute spelling of the address, for opening it from any working directory."""
    text = os.fspath(address).removeprefix("file://")
    if text.startswith("https://") and "?" in text:
        return text
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111


def scrub(value: Any) -> Any:
    """What an adapter said of itself as JSON-ready data, without anything that looks like a secret."""
    if isinstance(value, Mapping):
        return {str(key): "***" if _SECRET_KEY.search(str(key)) else scrub(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrub(item) for item in value]
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, date):
        return value.isoformat()
    text = _URL_IN_TEXT.sub(lambda url: redact(url[0]), str(value))
    return _SECRET_SETTING.sub(r"\1***", text)
