"""A folder on a disk or on S3, whose files appear whole or not at all."""

import contextlib
import functools
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.fs as pafs

from dataraft_core.definition.address import canonical, is_url, redact
from dataraft_core.errors import DataRaftError, DefinitionError


class Folder:
    """Holds no connection and touches nothing until it is used. `options` are S3 settings, named as for deltalake."""

    def __init__(self, address: str | os.PathLike[str], options: Mapping[str, str] | None = None) -> None:
        self.address = canonical(address)
        self.options = dict(options or {})
        self.local = not is_url(self.address)
        if not self.local and not self.address.startswith("s3://"):
            raise DefinitionError(f"{redact(self.address)} is neither a local path nor an s3:// address.")

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.address.rstrip('/')}/{name}", self.options)

    def __repr__(self) -> str:
        return f"Folder({redact(self.address)!r})"

    @property
    def filesystem(self) -> pafs.FileSystem:
        return _LOCAL if self.local else _s3(tuple(sorted(s3_settings(self.options).items())))

    def path(self, name: str = "") -> str:
        """A file's path on `filesystem`."""
        return self.uri(name).removeprefix("s3://")

    def uri(self, name: str = "") -> str:
        return f"{self.address}/{name}" if name else self.address

    def exists(self, name: str = "") -> bool:
        return self.info(name).type != pafs.FileType.NotFound

    def info(self, name: str) -> pafs.FileInfo:
        return self.filesystem.get_file_info(self.path(name))

    def entries(self, recursive: bool = False) -> list[pafs.FileInfo]:
        selector = pafs.FileSelector(self.path(), allow_not_found=True, recursive=recursive)
        return sorted(self.filesystem.get_file_info(selector), key=lambda info: info.path)

    def names(self) -> list[str]:
        """The finished entries. Those being written start with a dot."""
        return [info.base_name for info in self.entries() if not info.base_name.startswith(".")]

    def open(self, name: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as path:
            path.write_bytes(content)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A local path to write. When the block ends, that file durably takes the place of `name`."""
        target = Path(self.path(name))
        home = target.parent if self.local else Path(tempfile.gettempdir())
        home.mkdir(parents=True, exist_ok=True)
        draft = home / f".{uuid.uuid4().hex}.tmp"
        try:
            yield draft
            if self.local:
                _sync(draft)
                draft.replace(target)
                _sync(home)
            else:
                # `copy_files` would discard the result of the upload.
                with draft.open("rb") as source, self.filesystem.open_output_stream(self.path(name), None) as sink:
                    shutil.copyfileobj(source, sink)
        finally:
            draft.unlink(missing_ok=True)

    def adopt(self, name: str, source: "Folder", source_name: str) -> None:
        """Store a file that nobody will change, as a hard link where the disk allows it."""
        with self.writing(name) as draft:
            if source.local:
                with contextlib.suppress(OSError):
                    draft.hardlink_to(source.path(source_name))
                    return
            pafs.copy_files(source.path(source_name), str(draft), source.filesystem, _LOCAL)

    def sync(self, name: str) -> None:
        """Make durable a file that a library wrote."""
        if self.local:
            _sync(Path(self.path(name)))
            _sync(Path(self.path(name)).parent)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    def remove(self) -> None:
        """Delete the folder with all that it holds."""
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self.address) if self.local else self.filesystem.delete_dir(self.path())

    def write_record(self, name: str, record: Mapping[str, Any], version: int) -> None:
        self.write(name, json.dumps({"format": version, **record}, default=str).encode())

    def read_record(self, name: str, version: int) -> dict[str, Any] | None:
        """A stored record, or None if there is none. One from a later DataRaft is refused, never guessed at."""
        try:
            record = json.loads(self.read(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError as error:
            raise DataRaftError(f"{self.uri(name)} is damaged: it is not JSON.") from error
        return check_format(record, version, self.uri(name))


def check_format(record: dict[str, Any], version: int, place: str) -> dict[str, Any]:
    if (found := record.get("format")) != version:
        raise DataRaftError(f"{place} has format {found}, but this DataRaft reads format {version}. Upgrade DataRaft.")
    return record


def split(address: str | os.PathLike[str], options: Mapping[str, str] | None = None) -> tuple[Folder, str]:
    """A file's folder and name."""
    parent, _, name = canonical(address).rpartition("/")
    return Folder(parent or "/", options), name


def s3_settings(options: Mapping[str, str]) -> dict[str, str]:
    """The `AWS_*` settings in force: those given, over those of the environment."""
    given = {"AWS_" + key.upper().removeprefix("AWS_"): value for key, value in options.items()}
    return {key: value for key, value in os.environ.items() if key.startswith("AWS_")} | given


_LOCAL = pafs.LocalFileSystem()


@functools.lru_cache(maxsize=16)
def _s3(items: tuple[tuple[str, str], ...]) -> pafs.FileSystem:
    settings = dict(items)
    endpoint = urlsplit(settings.get("AWS_ENDPOINT_URL") or settings.get("AWS_ENDPOINT") or "")
    return pafs.S3FileSystem(
        access_key=settings.get("AWS_ACCESS_KEY_ID"),
        secret_key=settings.get("AWS_SECRET_ACCESS_KEY"),
        session_token=settings.get("AWS_SESSION_TOKEN"),
        region=settings.get("AWS_REGION") or settings.get("AWS_DEFAULT_REGION") or "us-east-1",
        endpoint_override=endpoint.netloc or None,
        scheme=endpoint.scheme or "https",
    )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
