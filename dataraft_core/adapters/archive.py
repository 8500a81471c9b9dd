"""A `.zip` file, which is read like a folder."""

import contextlib
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from dataraft_core.definition.address import redact
from dataraft_core.errors import SourceError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.remote import is_web
from dataraft_core.storage.scratch import Scratch

MOST_MEMBERS = 100_000
MOST_GROWTH = 300
"""An archive may unpack to so many times its size. Real tables stay far below that."""
_ALWAYS_ALLOWED = 128 << 20


def is_archive(path: str) -> bool:
    return (redact(path) if is_web(path) else path).lower().endswith(".zip")


def split_archive(address: str) -> tuple[str, str]:
    """Return an address up to its last `.zip`, and what it names inside that."""
    match = re.fullmatch(r"(.*\.zip)/(.+)", address, re.IGNORECASE)
    return (match[1], match[2]) if match else (address, "**")


def refuse_bomb(archive: zipfile.ZipFile, blob: Blob) -> None:
    """Raise if it would unpack to far more than any table does. No member is read past the size that it states."""
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    if len(members) > MOST_MEMBERS:
        raise SourceError(f"{blob.label} has over {MOST_MEMBERS:,} files.")
    if size > max(_ALWAYS_ALLOWED, MOST_GROWTH * blob.size):
        raise SourceError(f"{blob.label} unpacks to {size >> 20:,} MB, past the limit of {MOST_GROWTH} times its size.")


def member_names(blob: Blob) -> list[str]:
    """Return the names of an archive's files, in order. Those that start with `.`, `_` or `~` do not count."""
    with _opened(blob) as archive:
        return _visible(archive)


def unpack(blob: Blob, wanted: Callable[[str], bool], scratch: Scratch) -> list[Blob]:
    """Return the wanted files of an archive. Their names are only labels, and never paths on the disk."""
    unpacked = []
    with _opened(blob) as archive:
        refuse_bomb(archive, blob)
        names = list(filter(wanted, _visible(archive)))
        if len(set(names)) < len(names):
            raise SourceError(f"{blob.label} has two files of one name.")
        for name in names:
            folder, copy = scratch.new_file("")
            with archive.open(name) as member, Path(folder.uri(copy)).open("wb") as file:
                shutil.copyfileobj(member, file, 1 << 20)
            unpacked.append(Blob(f"{blob.label}/{name}", (folder, copy), scratch))
    return unpacked


def _visible(archive: zipfile.ZipFile) -> list[str]:
    return sorted(name for name in archive.namelist() if not re.search(r"(^|/)[._~]|/$", name))


@contextlib.contextmanager
def _opened(blob: Blob) -> Iterator[zipfile.ZipFile]:
    try:
        with blob.open() as file, zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, pa.ArrowInvalid) as error:
        raise SourceError(f"{blob.label} is not a whole zip file. Is it still being written?") from error
    except RuntimeError as error:
        raise SourceError(f"{blob.label} has a password, or a compression that Python cannot read.") from error
