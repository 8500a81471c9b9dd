"""A `.zip` file, which is read like a folder."""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import pyarrow as pa

from dataraft_core.adapters.compression import decompressed, without_compression, without_query
from dataraft_core.adapters.file_names import is_hidden
from dataraft_core.errors import SourceError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.growth import refuse_growth
from dataraft_core.storage.scratch import Scratch

MOST_MEMBERS = 100_000
_BLOCK_BYTES = 1 << 20


def is_archive(path: str) -> bool:
    return without_query(path).lower().endswith(".zip")


def split_archive(address: str) -> tuple[str, str]:
    """Return an address up to its last `.zip`, and what it names inside that."""
    match = re.fullmatch(r"(.*\.zip)/(.+)", address, re.IGNORECASE)
    return (match[1], match[2]) if match else (address, "**")


def refuse_bomb(archive: zipfile.ZipFile, blob: Blob) -> None:
    """Raise if it would unpack to far more than any table does. No member is read past the size that it states."""
    members = archive.infolist()
    if len(members) > MOST_MEMBERS:
        raise SourceError(f"{blob.label} has over {MOST_MEMBERS:,} files.")
    refuse_growth(blob.label, sum(member.file_size for member in members), blob.size)


def member_names(blob: Blob) -> list[str]:
    """Return the names of an archive's files, in order, without the hidden ones."""
    with _opened(blob) as archive:
        return sorted(name for name in archive.namelist() if not name.endswith("/") and not is_hidden(name))


def unpack(blob: Blob, names: Sequence[str], scratch: Scratch) -> list[Blob]:
    """Return some files of an archive. Their names are only labels, and never paths on the disk.

    One that is compressed itself is unpacked too, and loses that ending, so that one limit holds for all of them.
    """
    unpacked = []
    total = 0
    with _opened(blob) as archive:
        refuse_bomb(archive, blob)
        if len(set(names)) < len(names):
            raise SourceError(f"{blob.label} has two files of one name.")
        packed = blob.size
        for name in names:
            folder, copy = scratch.new_file("")
            with archive.open(name) as member, Path(folder.uri(copy)).open("wb") as file:
                for block in _blocks(member, f"{blob.label}/{name}"):
                    total += file.write(block)
                    refuse_growth(blob.label, total, packed)
            unpacked.append(Blob(f"{blob.label}/{without_compression(name)}", (folder, copy), scratch, is_senders=True))
    return unpacked


def _blocks(member: IO[bytes], label: str) -> Iterator[bytes]:
    with decompressed(pa.PythonFile(member, mode="r"), label) as stream:
        yield from iter(lambda: stream.read(_BLOCK_BYTES), b"")


@contextlib.contextmanager
def _opened(blob: Blob) -> Iterator[zipfile.ZipFile]:
    try:
        with blob.open() as file, zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, pa.ArrowInvalid) as error:
        raise SourceError(f"{blob.label} is not a whole zip file. Is it still being written?") from error
    except RuntimeError as error:
        raise SourceError(f"{blob.label} has a password, or a compression that Python cannot read.") from error
