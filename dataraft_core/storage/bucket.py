"""Objects in S3, Azure Blob Storage or Google Cloud Storage. A request that did not succeed always raises."""

import contextlib
import errno
import functools
import io
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import obstore
import pyarrow as pa
from obstore import exceptions

from dataraft_core.errors import DefinitionError, StorageError
from dataraft_core.storage import disk
from dataraft_core.storage.clients import listed_by_botocore, new_store
from dataraft_core.storage.entry import Entry
from dataraft_core.storage.failures import store_error
from dataraft_core.storage.settings import StoreSettings

PART_BYTES = 8 << 20
SINGLE_PUT_BYTES = 64 << 20
"""A larger file is uploaded in parts."""
_ATTEMPTS = 5
_PROBE = ".conditions"
_NO_VERSION = {"e_tag": '"0"', "version": "1"}

Version = dict[str, str]
"""Names one state of an object, for a write that must not replace any other."""


class ChangedError(StorageError):
    """A conditional request found the object in another state."""


class UnnamableError(StorageError):
    """A folder has a key that the client cannot name."""


@functools.lru_cache(maxsize=32)
def bucket_at(root: str, settings: StoreSettings, process: int) -> "Bucket":
    """The client of `scheme://bucket`. A process cannot use the connections of the one that it was forked from."""
    return Bucket(root, settings)


class Bucket:
    """One bucket or container, with the methods of `Disk` and conditional ones for leases. Each takes an address."""

    def __init__(self, root: str, settings: StoreSettings) -> None:
        self._root = root
        self._settings = settings
        self._store = new_store(root, settings, settings.retries)
        self._known_to_exist = False
        self._obeyed: set[str] = set()

    def info(self, address: str) -> Entry | None:
        """Describe an object, if it exists. A store has no folders: there, one is only the start of some names."""
        if address == self._root:
            return None
        try:
            return _entry(address.rpartition("/")[2], self._request(obstore.head, address))
        except FileNotFoundError:
            return None

    def names(self, address: str) -> list[str]:
        return [entry.name for entry in self.entries(address, recursive=False)]

    def entries(self, address: str, recursive: bool) -> Iterator[Entry]:
        start = f"{self._key(address)}/".lstrip("/")
        try:
            files, folders = self._listing(address, recursive)
        except UnnamableError:
            if not self._root.startswith("s3:"):
                raise
            files, folders = self._listing_by_botocore(address, start, recursive)
        if recursive:
            paths = [item["path"] for item in files]
            folders = {path[:end] for path in paths for end, letter in enumerate(path) if letter == "/"}
            # Some programs mark a folder by an empty object, whose closing slash the client drops.
            files = [item for item in files if item["size"] or "." in item["path"].rpartition("/")[2]]
        for item in files:
            if item["path"].startswith(start) and (item["size"] or item["path"] not in folders):
                yield _entry(item["path"].removeprefix(start), item)
        for path in folders:
            if path.startswith(start) and path != start:
                yield Entry(path.removeprefix(start), is_file=False)

    def files_after(self, address: str, name: str) -> Iterator[Entry]:
        def listed(store: Any, key: str) -> Sequence[Any]:
            return obstore.list(store, key, offset=f"{key}/{name}" if name else None, chunk_size=1000).collect()

        start = f"{self._key(address)}/"
        for item in self._request(listed, address):
            if item["path"].startswith(start):
                yield _entry(item["path"].removeprefix(start), item)

    def open(self, address: str) -> pa.NativeFile:
        found = self._request(obstore.head, address)
        fetch = functools.partial(self._range, address, found["e_tag"])
        return pa.PythonFile(_ObjectFile(fetch, found["size"]), mode="r")

    def read(self, address: str) -> bytes:
        return self.get(address)[0]

    def write(self, address: str, content: bytes, confirm: Callable[[], None] | None) -> None:
        """Store an object. With `confirm`, nothing that someone else wrote after its last call is replaced."""
        if confirm is None:
            self._request(obstore.put, address, content, use_multipart=False)
            return
        for _ in range(_ATTEMPTS):
            condition = self._as_it_stands(address)
            confirm()
            # It may have been changed by this very write, if a reply was lost and the client sent it again.
            with contextlib.suppress(ChangedError):
                self.put_if(address, content, condition)
                return
        raise StorageError(f"{address} is being written by another program.")

    @contextlib.contextmanager
    def writing(self, address: str, confirm: Callable[[], None] | None) -> Iterator[Path]:
        temporary = Path(tempfile.gettempdir())
        disk.remove_abandoned_drafts(temporary)
        with disk.draft(temporary, private=True) as written:
            yield written
            with pa.OSFile(str(written)) as file:
                self.upload(address, file, confirm)

    def upload(self, address: str, file: pa.NativeFile, confirm: Callable[[], None] | None) -> None:
        """Store an open file's bytes. An upload in parts has no condition, so `confirm` is its last step but one."""
        if file.size() <= SINGLE_PUT_BYTES:
            self.write(address, file.read(), confirm)
            return
        with self._explained(address):
            writer = obstore.open_writer(self._store, self._key(address), buffer_size=PART_BYTES, max_concurrency=4)
        while part := file.read(PART_BYTES):
            with self._explained(address):
                writer.write(part)
        if confirm:
            confirm()
        with self._explained(address):
            writer.close()
        stored = self.info(address)
        if stored is None or stored.size != file.size():
            raise StorageError(f"{address}: the store did not keep the whole upload. Try again.")

    def delete(self, address: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._request(obstore.delete, address)

    def delete_once(self, address: str) -> None:
        """Delete an object with one request. If its reply were lost, a second could meet another writer's object."""
        with contextlib.suppress(FileNotFoundError), self._explained(address):
            obstore.delete(self._store_without_retries, self._key(address))

    def write_once(self, address: str, content: bytes) -> None:
        """Store an object with one request, so that a store which is too busy for it holds nothing up."""
        with self._explained(address):
            obstore.put(self._store_without_retries, self._key(address), content, use_multipart=False)

    def require_conditions(self, folder: str, kinds: Sequence[str]) -> None:
        """Raise unless the store refuses to `create` an object twice, or to `update` one that has changed.

        Each is tried once, on an empty object that stays in the folder.
        """
        for kind in kinds:
            if kind not in self._obeyed and not self._refuses(f"{folder}/{_PROBE}", kind):
                raise StorageError(
                    f"{self._root}: the store ignores the conditions of a write, so two runs could overwrite each "
                    "other's releases. Keep lakes and workdirs in a store that obeys If-None-Match and If-Match."
                )
            self._obeyed.add(kind)

    def _refuses(self, probe: str, kind: str) -> bool:
        try:
            # The first write may be the one that makes the object.
            for _ in range(2):
                self.put_if(probe, b"", "create" if kind == "create" else _NO_VERSION)
        except (ChangedError, FileNotFoundError):
            return True
        return False

    def get(self, address: str) -> tuple[bytes, Version, float]:
        """An object's bytes, their version, and when the store took them, in seconds by its own clock."""

        def fetch(store: Any, key: str) -> tuple[bytes, Version, float]:
            answer = obstore.get(store, key)
            found = answer.meta
            return bytes(answer.bytes()), _version(found), found["last_modified"].timestamp()

        return self._request(fetch, address)

    def put_if(self, address: str, content: bytes, condition: Version | str) -> Version:
        """Write over that version or, given "create", where there is no object. Raises `ChangedError` otherwise."""
        return _version(self._request(obstore.put, address, content, mode=condition, use_multipart=False))

    def create(self, address: str, content: bytes) -> bool:
        """Write an object unless there is one. Returns whether it was written."""
        for attempt in range(_ATTEMPTS):
            with contextlib.suppress(ChangedError):
                self.put_if(address, content, "create")
                return True
            # The client repeats a request whose answer was lost, and then meets its own object.
            with contextlib.suppress(FileNotFoundError):
                return self.read(address) == content
            # S3 also refuses a write while another to that key is under way, which may then fail.
            time.sleep(0.05 * 2**attempt)
        raise StorageError(f"{address} is being written by another program.")

    @functools.cached_property
    def _store_without_retries(self) -> Any:
        return new_store(self._root, self._settings, 0)

    def _listing(self, address: str, recursive: bool) -> tuple[list[Any], set[str]]:
        """Return the objects in a folder and, unless those further down are listed too, its folders."""
        if recursive:
            return self._request(lambda store, key: obstore.list(store, key, chunk_size=1000).collect(), address), set()
        listing = self._request(obstore.list_with_delimiter, address)
        return listing["objects"], set(listing["common_prefixes"])

    def _listing_by_botocore(self, address: str, start: str, recursive: bool) -> tuple[list[Any], set[str]]:
        """Return the same for a folder on S3 that obstore cannot list."""
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            pages = list(listed_by_botocore(self._root, self._settings, start, recursive))
        except (BotoCoreError, ClientError) as error:
            raise store_error(address, error) from None
        files = [
            {"path": item["Key"].removesuffix("/"), "size": item["Size"], "last_modified": item["LastModified"]}
            for page in pages
            for item in page.get("Contents", ())
        ]
        return files, {item["Prefix"].removesuffix("/") for page in pages for item in page.get("CommonPrefixes", ())}

    def _as_it_stands(self, address: str) -> Version | str:
        try:
            return _version(self._request(obstore.head, address))
        except FileNotFoundError:
            return "create"
        except _DeniedError:
            # A partner's bucket may take files and show none.
            return "overwrite"

    def _range(self, address: str, e_tag: str | None, start: int, end: int) -> bytes:
        options: Any = {"range": (start, end), "if_match": e_tag}
        return self._request(lambda store, key: bytes(obstore.get(store, key, options=options).bytes()), address)

    def _request(self, call: Callable[..., Any], address: str, *arguments: Any, **options: Any) -> Any:
        """Make a request about an object. Its absence is believed only of a bucket that exists."""
        try:
            with self._explained(address):
                answer = call(self._store, self._key(address), *arguments, **options)
        except FileNotFoundError:
            if not self._known_to_exist:
                with contextlib.suppress(_DeniedError, UnnamableError), self._explained(self._root):
                    obstore.list_with_delimiter(self._store, self._key(address))
                self._known_to_exist = True
            raise
        self._known_to_exist = True
        return answer

    @contextlib.contextmanager
    def _explained(self, address: str) -> Iterator[None]:
        failure: Exception
        try:
            yield
            return
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            failure = ChangedError(f"{address} changed while it was in use.")
        except FileNotFoundError as error:
            failure = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), address)
            if "NoSuchUpload" in str(error) or "NoSuchBucket" in str(error):
                failure = store_error(address, error)
        except (exceptions.BaseError, OSError) as error:
            failure = store_error(address, error)
            if "403 Forbidden" in str(error):
                failure = store_error(address, error, _DeniedError)
            elif "empty path segment" in str(error) or "illegal character" in str(error):
                failure = UnnamableError(f"{address} has a key with an empty part, as in a//b. Rename or remove it.")
        except ValueError:
            failure = DefinitionError(f"{address} is not a valid address: it has an empty part, or one of only dots.")
        # Raised out here, so that the client's own exception is not kept as its context.
        raise failure

    def _key(self, address: str) -> str:
        return address.removeprefix(self._root).removeprefix("/")


class _DeniedError(StorageError):
    """The credentials do not permit the request."""


class _ObjectFile(io.RawIOBase):
    """One version of an object, as a file that is fetched range by range."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        # In parts, since each request has a time limit.
        content = b"".join(self._fetch(at, min(at + PART_BYTES, end)) for at in range(start, end, PART_BYTES))
        self._position += len(content)
        return content


def _entry(name: str, found: Any) -> Entry:
    # A listing may have milliseconds where the object's own headers do not.
    return Entry(name, True, found["size"], int(found["last_modified"].timestamp()) * 10**9)


def _version(found: Any) -> Version:
    return {name: found[name] for name in ("e_tag", "version") if found[name]}
