"""Files on an SFTP server. A server whose host key is not known is refused."""

import contextlib
import errno
import os
import posixpath
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from dataraft_core.definition.address import redact
from dataraft_core.errors import StorageError, require
from dataraft_core.storage.entry import Entry

_TIMEOUT = 120
_lock = threading.RLock()
_sessions: dict[tuple[Any, ...], Any] = {}
"""One for each process and login, since servers limit how often one may log in."""


@dataclass(frozen=True)
class Sftp:
    options: Mapping[str, str] = field(repr=False)

    def info(self, address: str) -> Entry | None:
        with contextlib.suppress(FileNotFoundError), self._session(address) as (session, path):
            return _entry(address.rpartition("/")[2], session.stat(path))
        return None

    def entries(self, address: str, recursive: bool) -> Iterator[Entry]:
        listed = []
        with contextlib.suppress(FileNotFoundError), self._session(address) as (session, path):
            listed = session.listdir_attr(path)
        for found in listed:
            name = found.filename
            if stat.S_ISLNK(found.st_mode):
                if (target := self.info(f"{address}/{name}")) and target.is_file:
                    yield target
                continue
            yield _entry(name, found)
            if recursive and stat.S_ISDIR(found.st_mode):
                yield from (
                    entry._replace(name=f"{name}/{entry.name}") for entry in self.entries(f"{address}/{name}", True)
                )

    def open(self, address: str) -> pa.NativeFile:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        with self._session(address) as (session, path):
            session.getfo(path, copy)
        copy.seek(0)
        return pa.PythonFile(copy, mode="r")

    @contextlib.contextmanager
    def writing(self, address: str, confirm: Callable[[], None] | None) -> Iterator[Path]:
        """Yield a local path. Its file is then sent under a hidden name, which is renamed once the file is whole."""
        with tempfile.TemporaryDirectory() as room:
            local = Path(room, address.rpartition("/")[2])
            yield local
            with self._session(address) as (session, path):
                folder, name = posixpath.split(path)
                # Writers of one file take turns, so the next one overwrites what a killed one has left.
                draft = posixpath.join(folder, f".{name}.part")
                _make_folder(session, folder)
                session.put(str(local), draft, confirm=True)
                if confirm:
                    confirm()
                try:
                    session.posix_rename(draft, path)
                except OSError:
                    # A server without that extension renames only onto a free name.
                    session.stat(draft)
                    with contextlib.suppress(FileNotFoundError):
                        session.remove(path)
                    session.rename(draft, path)

    @contextlib.contextmanager
    def _session(self, address: str) -> Iterator[tuple[Any, str]]:
        """Yield a session and the file's path, which after `/~/` starts in the user's home."""
        paramiko = require("paramiko", "An sftp:// address", "sftp")
        server, _, path = address.removeprefix("sftp://").partition("/")
        key = (os.getpid(), server, *sorted(self.options.items()))
        with _lock:
            try:
                if not _is_alive(_sessions.get(key)):
                    _sessions[key] = self._connected(paramiko, server)
                yield _sessions[key].sftp, f".{path[1:]}" if path.split("/")[0] == "~" else f"/{path}"
                return
            except (paramiko.BadHostKeyException, _UnknownHostError):
                reason = (
                    "its host key is unknown, or has changed. Check it, and add it to known_hosts. "
                    "An authority that is named there does not stand for it"
                )
            except paramiko.AuthenticationException:
                reason = "the login was refused. Check the user, and the password or key"
            except (paramiko.SSHException, EOFError, OSError) as error:
                if getattr(error, "errno", None) == errno.ENOENT and key in _sessions and _is_alive(_sessions[key]):
                    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), redact(address)) from None
                reason = "the connection failed. Check the address, the network and the files in storage_options"
                if getattr(error, "errno", None) == errno.EACCES:
                    reason = "access was denied"
                if broken := _sessions.pop(key, None):
                    broken.close()
        raise StorageError(f"{redact(address)}: {reason}.")

    def _connected(self, paramiko: Any, server: str) -> Any:
        options, parts, client = self.options, urlsplit(f"//{server}"), paramiko.SSHClient()
        _load_host_keys(paramiko, client.get_host_keys(), options.get("known_hosts"))
        client.set_missing_host_key_policy(_Refuse())
        has_login = "password" in options or "key_file" in options
        try:
            client.connect(
                parts.hostname,
                parts.port or 22,
                options.get("username") or (parts.username and unquote(parts.username)),
                options.get("password"),
                key_filename=options.get("key_file"),
                passphrase=options.get("passphrase"),
                allow_agent=not has_login,
                look_for_keys=not has_login,
                timeout=_TIMEOUT,
            )
            client.sftp = client.open_sftp()
        except BaseException:
            client.close()
            raise
        client.sftp.get_channel().settimeout(_TIMEOUT)
        return client


def _make_folder(session: Any, folder: str) -> None:
    try:
        session.stat(folder)
    except FileNotFoundError:
        _make_folder(session, posixpath.dirname(folder))
        session.mkdir(folder)


def _load_host_keys(paramiko: Any, known: Any, path: str | None) -> None:
    """Add the keys of a known_hosts file, other than revoked ones. paramiko fails on any line that has a marker."""
    file = Path(path or "~/.ssh/known_hosts").expanduser()
    lines = [line.split() for line in file.read_text().splitlines()] if path or file.exists() else []
    revoked = {fields[3] for fields in lines if len(fields) > 3 and fields[0] == "@revoked"}
    for fields in lines:
        if len(fields) < 3 or fields[0].startswith(("#", "@")) or fields[2] in revoked:
            continue
        with contextlib.suppress(paramiko.hostkeys.InvalidHostKey, paramiko.SSHException):
            entry = paramiko.hostkeys.HostKeyEntry.from_line(" ".join(fields))
            for name in entry.hostnames if entry else ():
                known.add(name, entry.key.get_name(), entry.key)


class _UnknownHostError(Exception):
    """No known_hosts file has the server."""


class _Refuse:
    def missing_host_key(self, *_: Any) -> None:
        raise _UnknownHostError


def _is_alive(client: Any) -> bool:
    return bool(client) and client.get_transport().is_active() and not client.sftp.get_channel().closed


def _entry(name: str, found: Any) -> Entry:
    return Entry(name, stat.S_ISREG(found.st_mode), found.st_size or 0, (found.st_mtime or 0) * 10**9)
