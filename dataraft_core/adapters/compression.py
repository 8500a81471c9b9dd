"""Files that are named for their compression, such as `a.csv.gz`."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from dataraft_core.definition.address import redact
from dataraft_core.errors import SourceError, StorageError
from dataraft_core.storage.growth import refuse_growth
from dataraft_core.storage.remote import is_web

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


def compression_of(name: str) -> str | None:
    return COMPRESSIONS.get(Path(without_query(name)).suffix.lower())


def without_compression(name: str) -> str:
    """Return `a.csv` for both `a.csv` and `a.csv.gz`."""
    path = without_query(name)
    return path.rpartition(".")[0] if compression_of(name) else path


def without_query(name: str) -> str:
    return redact(name) if is_web(name) else name


@contextlib.contextmanager
def decompressed(file: pa.NativeFile, label: str) -> Iterator[pa.NativeFile]:
    """Open a file as its name says. Reading raises `SourceError` if it is cut off, or grows past the limit."""
    compression = compression_of(label)
    if not compression:
        yield file
        return
    try:
        yield pa.PythonFile(_Unpacking(file, compression, label), mode="r")
    except OSError as error:
        if error.errno or isinstance(error, StorageError):
            raise
        raise SourceError(f"{label} is not a whole {compression} file. Is it still being written?") from error


class _Unpacking(io.RawIOBase):
    def __init__(self, file: pa.NativeFile, compression: str, label: str) -> None:
        self._file = file
        self._stream = pa.CompressedInputStream(file, compression)
        self._label = label
        self._unpacked = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        content = self._stream.read(size)
        self._unpacked += len(content)
        refuse_growth(self._label, self._unpacked, self._file.tell())
        return content
