"""Folders on SFTP and HTTPS servers. They can be read, and a file on an SFTP server can be replaced."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from dataraft_core.definition.address import HEADER, redact
from dataraft_core.errors import choices
from dataraft_core.storage.folder import Folder

_OPTIONS = {
    "sftp": ("username", "password", "key_file", "passphrase", "known_hosts"),
    "https": ("username", "password", "token", "ca_file", "max_bytes", f"{HEADER}<name>"),
}


class RemoteFolder(Folder):
    def __init__(self, address: str, options: Mapping[str, str] | None = None) -> None:
        self.address, self.options, self.local = address.rstrip("/"), dict(options or {}), False

    @functools.cached_property
    def _store(self) -> Any:
        if is_web(self.address):
            from dataraft_core.storage.web import Web

            return Web(self.options)
        from dataraft_core.storage.sftp import Sftp

        return Sftp(self.options)


def is_remote(address: str) -> bool:
    return address.partition("://")[0] in _OPTIONS and "://" in address


def is_web(address: str) -> bool:
    return address.startswith("https://")


def source_folder(address: str, options: Mapping[str, str] | None) -> Folder:
    """Return a folder to read from, wherever it is."""
    return RemoteFolder(address, options) if is_remote(address) else Folder(address, options)


def remote_problems(address: str, options: Mapping[str, str] | None) -> Iterator[str]:
    if address.startswith(("http://", "ftp://")):
        yield f"{redact(address)} could be changed on its way. Use https:// or sftp://."
    if not is_remote(address):
        return
    known = _OPTIONS[address.partition("://")[0]]
    options = options or {}
    if not str(options.get("max_bytes", 0)).isdecimal():
        yield "The storage option max_bytes takes a whole number."
    named = [name for name in options if not (is_web(address) and name.startswith(HEADER))]
    if unknown := [name for name in named if name not in known]:
        yield f"The storage options of {redact(address)} are {choices(known)}, and not {choices(unknown)}."
    if urlsplit(address).password:
        yield f"Give the password of {redact(address)} in storage_options, since an address is shown and stored."
    if is_web(address) and "*" in redact(address):
        yield f"A web server lists no files, so {redact(address)} must name one."
