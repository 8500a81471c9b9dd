"""Reading delimited text: find the header, split the rest into blocks of whole records, and parse them on all cores."""

import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
from numpy.typing import NDArray

from dataraft_core.adapters.header import SEARCHED_RECORDS, column_names, locate_header, looks_like_data
from dataraft_core.adapters.textual import Batch, Lines, empty_batch, empty_rows
from dataraft_core.delivery.delivery import Flaw
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import whole
from dataraft_core.delivery.text import text_bytes
from dataraft_core.errors import SourceError

BLOCK_BYTES = 6 << 20
LONGEST_RECORD = 32 << 20
_HEAD_BYTES = 1 << 20
_LINE_BREAK = r"\r\n|\r|\n"
_BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    names: list[str]
    quotes_everything: bool
    """Then a quoted empty field is the only way to write a null."""
    spaced: bool
    """A space stands before every unquoted field but the first, and is no part of the value."""
    header_lines: int
    flaws: list[Flaw]

    @property
    def field(self) -> str:
        """A pattern for one field, without the spaces before it."""
        mark = re.escape(self.delimiter)
        return rf'(?:"[^"]*+(?:""[^"]*+)*+"|[^"{mark}\r\n][^{mark}\r\n]*+|)'


def read_batches(
    stream: pa.NativeFile, place: str, expected: Collection[str], delimiters: Sequence[str], nulls: Sequence[str]
) -> Iterator[Batch]:
    """Yield an empty batch for the header, and then a batch for each block of the stream."""
    head = stream.read(_HEAD_BYTES).removeprefix(_BOM)
    if b"\0" in head[:4]:
        raise UnicodeError("UTF-16 with no byte-order mark is valid UTF-8, but is not text.")
    lines = head.splitlines(keepends=True)
    if len(head) + len(_BOM) >= _HEAD_BYTES:
        lines = lines[:-1]  # The last may be incomplete.
    if head and not lines:
        raise SourceError(f"The first line of {place} is longer than {_HEAD_BYTES >> 20} MB. Is it delimited text?")
    layout = _layout([line.decode() for line in lines[: 2 * SEARCHED_RECORDS]], place, expected, delimiters)
    if not layout:
        yield empty_batch(place)
        return
    yield empty_batch(place, layout.names, layout.flaws)

    line = layout.header_lines + 1
    blocks = _blocks(stream, head[sum(map(len, lines[: layout.header_lines])) :], layout)
    for batch, line_count in in_parallel(lambda block: _parse(*block, place, layout, nulls), blocks):
        flaws = [replace(flaw, line=line + flaw.line) for flaw in batch.flaws]
        if isinstance(batch.lines, range):
            yield Batch(place, batch.table, range(line, line + line_count), flaws)
        else:
            yield Batch(place, batch.table, line + batch.lines, flaws)
        line += line_count


def _layout(lines: list[str], place: str, expected: Collection[str], delimiters: Sequence[str]) -> _Layout | None:
    """Choose the delimiter that gives the most convincing header. Returns None if all lines are blank."""
    candidates = []
    for delimiter in delimiters:
        records, ends = _records(lines, delimiter)
        if found := locate_header(records, expected):
            candidates.append((*found, delimiter, records, ends))
            if found[0][0] == len(expected) > 1:
                break
    if not candidates:
        return None
    _, index, delimiter, records, ends = max(candidates, key=lambda candidate: candidate[0])
    texts = ["".join(lines[start:end]).rstrip("\r\n") for start, end in zip([0, *ends], ends, strict=False)]
    above = (n for n in range(index) if looks_like_data(records[n], records[index]))
    mark = re.escape(delimiter)
    quoted = re.compile(rf'"(?:[^"]|"")*"(?:{mark}"(?:[^"]|"")*")*')
    bare = re.sub('"[^"]*"', " ", "\n".join(texts[index:]))
    return _Layout(
        delimiter,
        column_names(records[index], expected),
        all(quoted.fullmatch(text) for text in texts[index:] if text),
        f"{delimiter} " in texts[index] and not re.search(rf"{mark}[^ {mark}\n]", bare),
        ends[index],
        [Flaw(place, ends[n], "is a full row, but stands above the header", texts[n]) for n in above],
    )


def _records(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return the first records, and the number of the line that each ends on."""
    reader, records, ends = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [], []
    with contextlib.suppress(csv.Error):
        for record in itertools.islice(reader, SEARCHED_RECORDS):
            records.append(record)
            ends.append(reader.line_num)
    return records, ends


def _blocks(stream: pa.NativeFile, rest: bytes, layout: _Layout) -> Iterator[tuple[bytes, bytes]]:
    """Yield blocks of whole records. The second item is empty, or holds the line at which quoting went wrong."""
    spaces = " *+" if layout.spaced else ""
    mark, field = re.escape(layout.delimiter), spaces + layout.field
    records = rf"(?:(?:{field}{mark})*+{field}(?:\r\n|\n|\r))*+"
    unfinished = re.compile(rf'(?:{field}{mark})*+(?:{spaces}"[^"]*+(?:""[^"]*+)*+\Z|{field}\Z)'.encode())
    while True:
        if more := stream.read(BLOCK_BYTES):
            data = rest + more
            end = _after_last_line(data)
        else:
            data = rest.rstrip(b"\r\n") + b"\n"
            end = len(data)
        if b'"' in data and not _quotes_pair_up(np.frombuffer(data, np.uint8, end), layout.delimiter):
            limit, end = end, re.match(records.encode(), data[:end]).end()  # type: ignore[union-attr]
            hopeless = not more or len(data) - end > LONGEST_RECORD
            if end < limit and (hopeless or not unfinished.match(data[end:].rstrip(b"\r\n"))):
                yield data[:end], data[end : end + 1000].splitlines()[0]
                return
        if len(data) - end > LONGEST_RECORD:
            raise SourceError(f"A line is longer than {LONGEST_RECORD >> 20} MB. Is the file delimited text?")
        if end and (more or data != b"\n"):
            yield data[:end], b""
        if not more:
            return
        rest = data[end:]


def _after_last_line(data: bytes) -> int:
    """Find where the last whole line ends. Line breaks at the very end do not count, since they may end the file."""
    limit = len(data.rstrip(b"\r\n"))
    feed = data.rfind(b"\n", 0, limit)
    return max(feed, data.rfind(b"\r", feed + 1, limit)) + 1


def _quotes_pair_up(codes: NDArray[np.uint8], delimiter: str) -> bool:
    """Whether quotes alternately open a field and close it. This usual case is seen far faster than by a pattern."""
    edge = np.zeros(256, bool)
    edge[list(f'{delimiter}"\r\n'.encode())] = True
    quotes = np.flatnonzero(codes == ord('"'))
    # A block ends with a line break, which is what the index -1 finds before a quote at its very start.
    return len(quotes) % 2 == 0 and bool(
        edge.take(codes.take(quotes[::2] - 1)).all() and edge.take(codes.take(quotes[1::2] + 1)).all()
    )


def _parse(data: bytes, broken: bytes, place: str, layout: _Layout, nulls: Sequence[str]) -> tuple[Batch, int]:
    """Parse one block. Returns its rows, with lines counted from its start, and the number of its lines."""
    data.decode()  # Raises unless it is UTF-8.
    if layout.spaced:
        data = re.sub(rf" *+({layout.field}[{re.escape(layout.delimiter)}\r\n])".encode(), rb"\1", data)
    width, ragged = len(layout.names), []
    numbers = [str(number) for number in range(width)]

    def skip(row: pacsv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    table = pa.schema([(number, pa.string()) for number in numbers]).empty_table()
    if data.startswith(_BOM):
        # Arrow drops one byte-order mark from the start, but here it belongs to a value.
        data = _BOM + data
    if data:
        table = pacsv.read_csv(
            pa.BufferReader(data),
            pacsv.ReadOptions(column_names=numbers, use_threads=False, block_size=len(data) + 4),
            pacsv.ParseOptions(
                delimiter=layout.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip
            ),
            pacsv.ConvertOptions(
                column_types=table.schema,
                null_values=["", *nulls],
                strings_can_be_null=True,
                quoted_strings_can_be_null=layout.quotes_everything,
                check_utf8=False,
            ),
        )
    lines, ragged_lines, count = _line_numbers(data, table, ragged)
    flaws = []
    for line, row in zip(ragged_lines, ragged, strict=True):
        if row.text.strip(f"{layout.delimiter} \t\x1a"):
            fields = "field" if row.actual_columns == 1 else "fields"
            flaws.append(Flaw(place, line, f"has {row.actual_columns} {fields}, not {width}", row.text))
    if broken:
        reason = "has a quote that is not closed, or text after a closing quote, so the rest cannot be read"
        flaws.append(Flaw(place, count, reason, broken.decode(errors="replace")))
    if width > 1 and (empty := empty_rows(table)).any():
        # Lines of only separators are dropped. A line of null markers is a row, and stays.
        lines, texts, filler = np.asarray(lines), data.splitlines(), layout.delimiter.encode()
        if layout.quotes_everything:
            filler += b'"'
        empty[empty] = [not texts[line].strip(filler) for line in lines[empty]]
        table, lines = table.filter(~empty), lines[~empty]
    return Batch(place, table.rename_columns(layout.names), lines, flaws), count


def _line_numbers(data: bytes, table: pa.Table, ragged: list[pacsv.InvalidRow]) -> tuple[Lines, list[int], int]:
    """Return the line on which each row and each ragged record starts, and the number of lines."""
    records, multiline = table.num_rows + len(ragged), []
    if b'"' in data:
        multiline = [column for column in table.columns if text_bytes(whole(column)).min(initial=255) <= ord("\r")]
    if not ragged and not multiline:
        return range(records), [], records
    is_row, heights = np.ones(records, bool), np.ones(records, np.int64)
    for row in ragged:
        is_row[row.number - 1], heights[row.number - 1] = False, 1 + len(re.findall(_LINE_BREAK, row.text))
    for column in multiline:
        heights[is_row] += pc.count_substring_regex(column, _LINE_BREAK).fill_null(0).to_numpy()
    starts = np.cumsum(heights) - heights
    return starts[is_row], starts[~is_row].tolist(), int(heights.sum())
