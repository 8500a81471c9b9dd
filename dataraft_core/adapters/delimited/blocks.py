"""Cutting a stream of delimited text into its footer, and blocks of whole records."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dataraft_core.adapters.delimited.dialect import Dialect
from dataraft_core.errors import SourceError

BLOCK_BYTES = 6 << 20
LONGEST_RECORD = 32 << 20
_EMPTY = b" \t\r\n\x1a,;|"


class Chunks:
    """A stream's bytes, without its last lines. Empty lines at its very end do not count among those."""

    def __init__(self, stream: pa.NativeFile, footer: int) -> None:
        self._chunks = self._without_footer(stream, footer) if footer else iter(lambda: stream.read(BLOCK_BYTES), b"")
        self.footer: list[tuple[int, str]] = []
        """The number and the text of each line of the footer, once all else has been read."""

    def read(self) -> bytes:
        return next(self._chunks, b"")

    def _without_footer(self, stream: pa.NativeFile, footer: int) -> Iterator[bytes]:
        held, lines = b"", 0
        while more := stream.read(BLOCK_BYTES):
            data = held + more
            start = _start_of_last(data, footer)
            held = data[start:]
            _refuse_long(held)
            if start:
                lines += data.count(b"\n", 0, start) + data.count(b"\r", 0, start) - data.count(b"\r\n", 0, start)
                yield data[:start]
        self.footer = list(enumerate(map(bytes.decode, held.splitlines()[:footer]), lines + 1))


def blocks(chunks: Chunks, rest: bytes, dialect: Dialect) -> Iterator[tuple[bytes, bytes]]:
    """Yield blocks of whole records. The second item is empty, or holds the line at which quoting went wrong."""
    records = re.compile(f"(?:{dialect.record})*+".encode())
    open_end = f"{dialect.opened}|" if dialect.quote else ""
    cut_escape = f"{re.escape(dialect.escape)}?" if dialect.escape else ""
    unfinished = re.compile(rf"{dialect.leading_fields}(?:{open_end}{dialect.field}){cut_escape}\Z".encode())
    while True:
        if more := chunks.read():
            data = rest + more
            end = _after_last_line(data)
        else:
            data = rest.rstrip(b"\r\n") + b"\n"
            end = len(data)
        if not _is_evidently_whole(data, end, dialect):
            limit, end = end, records.match(data, 0, end).end()  # type: ignore[union-attr]
            hopeless = not more or len(data) - end > LONGEST_RECORD
            if end < limit and (hopeless or not unfinished.match(data[end:].rstrip(b"\r\n"))):
                yield data[:end], data[end : end + 1000].splitlines()[0]
                return
        _refuse_long(data[end:])
        if end and (more or data != b"\n"):
            yield data[:end], b""
        if not more:
            return
        rest = data[end:]


def _refuse_long(line: bytes) -> None:
    if len(line) > LONGEST_RECORD:
        raise SourceError(f"A line is longer than {LONGEST_RECORD >> 20} MB. Is the file delimited text?")


def _start_of_last(data: bytes, lines: int) -> int:
    """Find where the last so many lines begin, or 0 if there are no more than that."""
    end = len(data.rstrip(_EMPTY))
    for _ in range(lines):
        start = _line_start(data, end)
        end = max(start - (2 if data[max(start - 2, 0) : start] == b"\r\n" else 1), 0)
    return start


def _after_last_line(data: bytes) -> int:
    """Find where the last whole line ends. Line breaks at the very end do not count, since they may end the file."""
    return _line_start(data, len(data.rstrip(b"\r\n")))


def _line_start(data: bytes, limit: int) -> int:
    feed = data.rfind(b"\n", 0, limit)
    return max(feed, data.rfind(b"\r", feed + 1, limit)) + 1


def _is_evidently_whole(data: bytes, end: int, dialect: Dialect) -> bool:
    """Whether the bytes up to `end` are whole records. This usual case is seen far faster than by a pattern."""
    if dialect.escape and dialect.escape.encode() in data:
        return False
    if not dialect.quote or dialect.quote.encode() not in data:
        return True
    if dialect.comment and dialect.comment.encode() in data:
        return False
    return _quotes_pair_up(np.frombuffer(data, np.uint8, end), dialect.delimiter, dialect.quote)


def _quotes_pair_up(codes: NDArray[np.uint8], delimiter: str, quote: str) -> bool:
    """Whether quotes alternately open a field and close it."""
    edge = np.zeros(256, bool)
    edge[list(f"{delimiter}{quote}\r\n".encode())] = True
    quotes = np.flatnonzero(codes == ord(quote))
    # A block ends with a line break, which is what the index -1 finds before a quote at its very start.
    return len(quotes) % 2 == 0 and bool(
        edge.take(codes.take(quotes[::2] - 1)).all() and edge.take(codes.take(quotes[1::2] + 1)).all()
    )
