"""Parsing one block of whole records, with the line of each row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from dataraft_core.adapters.batch import MOST_FLAWS, Batch, Lines, empty_rows
from dataraft_core.adapters.delimited.dialect import Dialect
from dataraft_core.adapters.joined import too_many_flaws
from dataraft_core.delivery.delivery import Flaw, Skipped
from dataraft_core.delivery.pieces import whole
from dataraft_core.delivery.text import text_bytes

BOM = b"\xef\xbb\xbf"
_LINE_BREAK = r"\r\n|\r|\n"
_QUOTING = "If the file does not quote its fields, set quote=None"


@dataclass(frozen=True)
class Parser:
    place: str
    dialect: Dialect
    names: Sequence[str]
    nulls: Sequence[str]

    def parse(self, data: bytes, broken: bytes) -> tuple[Batch, int]:
        """Return a block's rows, with lines counted from 0, and the number of its lines."""
        data.decode()  # Raises unless it is UTF-8.
        data, comments = self._without_comments(data)
        data = self._tidied(data)
        table, ragged = self._table(data)
        lines, ragged_lines, count = _line_numbers(data, table, ragged, self.dialect)
        flaws, width = [], len(self.names)
        for line, row in zip(ragged_lines, ragged, strict=True):
            if row.text.strip(f"{self.dialect.delimiter} \t\x1a"):
                fields = "field" if row.actual_columns == 1 else "fields"
                flaws.append(
                    Flaw(self.place, line, f"has {row.actual_columns} {fields}, not {width}", row.text, "", True)
                )
        if self.dialect.doubts_quotes and not isinstance(lines, range):
            flaws += self._swallowed_rows(data, sorted([*lines.tolist(), *ragged_lines, count]))
        if broken:
            reason = "has a quote that is not closed, or text after a closing quote, so the rest cannot be read"
            remedy = f"{_QUOTING}, or escape= if it escapes them"
            flaws.append(Flaw(self.place, count, reason, broken.decode(errors="replace"), remedy))
        dropped = np.isin(lines, [comment.line for comment in comments]) if comments else np.zeros(len(lines), bool)
        if width > 1 and (empty := empty_rows(table)).any():
            # Lines of only separators are dropped. A line of null markers is a row, and stays.
            texts, filler = data.splitlines(), self.dialect.delimiter
            if self.dialect.quotes_everything:
                filler += self.dialect.quote or ""
            dropped[empty] |= np.array([not texts[line].strip(filler.encode()) for line in np.asarray(lines)[empty]])
        if dropped.any():
            table, lines = table.filter(~dropped), np.asarray(lines)[~dropped]
        return Batch(self.place, table.rename_columns(list(self.names)), lines, flaws, skipped=comments), count

    def _without_comments(self, data: bytes) -> tuple[bytes, list[Skipped]]:
        """Put an empty line in place of each comment. A line inside a quoted field is none."""
        comment = (self.dialect.comment or "").encode()
        if not comment or not (data.startswith(comment) or b"\n" + comment in data or b"\r" + comment in data):
            return data, []
        kept, comments, line = [], [], 0
        for record in re.findall(self.dialect.record.encode(), data):
            if record.startswith(comment):
                comments.append(Skipped(self.place, line, "comment", record.decode().rstrip()))
                record = b"\r\n"
            kept.append(record)
            line += len(record.splitlines())
        return b"".join(kept), comments

    def _tidied(self, data: bytes) -> bytes:
        """Take out the spaces before fields, and protect each escape character that escapes nothing, as in `\\N`."""
        dialect = self.dialect
        if dialect.spaced:
            data = re.sub(rf" *+({dialect.field}[{re.escape(dialect.delimiter)}\r\n])".encode(), rb"\1", data)
        if dialect.quote and _may_have_blanks(data, dialect):
            quote, mark = re.escape(dialect.quote), re.escape(dialect.delimiter)
            fields = rf"(?:({dialect.opened}{quote}){dialect.blanks}|({dialect.field}))([{mark}\r\n])"
            data = re.sub(fields.encode(), rb"\1\2\3", data)
        if dialect.escape:
            escape, special = re.escape(dialect.escape), re.escape(dialect.delimiter + (dialect.quote or ""))
            data = re.sub(rf"({escape}[{escape}{special}\r\n])|({escape})".encode(), rb"\1\2\2", data)
        return data

    def _table(self, data: bytes) -> tuple[pa.Table, list[pacsv.InvalidRow]]:
        dialect, ragged = self.dialect, []
        schema = pa.schema([(str(number), pa.string()) for number in range(len(self.names))])

        def skip(row: pacsv.InvalidRow) -> str:
            ragged.append(row)
            return "skip" if len(ragged) <= 2 * MOST_FLAWS else "error"

        if not data:
            return schema.empty_table(), []
        try:
            table = pacsv.read_csv(
                # Arrow drops one byte-order mark from the start, but here it belongs to a value.
                pa.BufferReader(BOM + data if data.startswith(BOM) else data),
                pacsv.ReadOptions(column_names=schema.names, use_threads=False, block_size=len(data) + 4),
                pacsv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote or False,
                    escape_char=dialect.escape or False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=skip,
                ),
                pacsv.ConvertOptions(
                    column_types=schema,
                    null_values=["", *self.nulls],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=dialect.quotes_everything,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            if len(ragged) <= MOST_FLAWS:
                raise
            raise too_many_flaws(self.place, f"they do not have {len(self.names)} fields") from None
        markers = [marker for marker in self.nulls if marker]
        if dialect.quote and any(f"{marker}{dialect.quote}".encode() in data for marker in markers):
            nulled = (pc.if_else(pc.is_in(column, pa.array(markers)), None, column) for column in table.columns)
            table = pa.table(list(nulled), schema=schema)
        return table, ragged

    def _swallowed_rows(self, data: bytes, starts: list[int]) -> list[Flaw]:
        """Return a flaw for each quoted field whose lines would all be whole rows if its quotes were just text."""
        texts, mark, quote = data.splitlines(), self.dialect.delimiter.encode(), str(self.dialect.quote).encode()
        if len(self.names) < 2:
            return []
        suspects = []
        for index in np.flatnonzero(np.diff(starts) > 1):
            own = list(filter(None, texts[starts[index] : starts[index + 1]]))
            if len(own) > 1 and all(text.count(mark) == len(self.names) - 1 for text in own):
                suspects.append(starts[index])
        # In a file of commas, quoting is the rule, and any other quoted field shows that it holds here.
        if mark == b"," and data.count(b"," + quote) + data.count(b"\n" + quote) + data.startswith(quote) > len(
            suspects
        ):
            return []
        reason = "opens a quote that is closed lines later, although each of those lines could be a row"
        remedy = f"{_QUOTING}, and otherwise quote='{quote.decode()}'"
        return [Flaw(self.place, line, reason, texts[line].decode(), remedy) for line in suspects]


def _may_have_blanks(data: bytes, dialect: Dialect) -> bool:
    quote, mark = re.escape(str(dialect.quote)), re.escape(dialect.delimiter)
    others = " \t".replace(dialect.delimiter, "")
    if not any(f"{dialect.quote}{blank}".encode() in data for blank in others):
        return False
    return bool(re.search(rf"{quote}[{others}]++[{mark}\r\n]".encode(), data))


def _line_numbers(
    data: bytes, table: pa.Table, ragged: list[pacsv.InvalidRow], dialect: Dialect
) -> tuple[Lines, list[int], int]:
    """Return the line on which each row and each ragged record starts, and the number of lines."""
    records, multiline = table.num_rows + len(ragged), []
    if any(mark.encode() in data for mark in (dialect.quote, dialect.escape) if mark):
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
