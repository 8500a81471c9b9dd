"""Delimited text files as a source and as a target."""

import codecs
import contextlib
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import AfterValidator

from dataraft_core.adapters.batch import Batch, Expected
from dataraft_core.adapters.cells import filled
from dataraft_core.adapters.compression import compression_of
from dataraft_core.adapters.delimited.blocks import Chunks, blocks
from dataraft_core.adapters.delimited.dialect import Dialect
from dataraft_core.adapters.delimited.parse import Parser
from dataraft_core.adapters.delimited.top import Top, best_top, read_head
from dataraft_core.adapters.file import format_suffix
from dataraft_core.adapters.header import Record
from dataraft_core.adapters.tabular import TabularFile
from dataraft_core.adapters.textual import TextFile
from dataraft_core.definition.frozen import definition
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.types import is_number, is_text
from dataraft_core.delivery.delivery import Delivery, Skipped, refuse_wide
from dataraft_core.delivery.formulas import escaped, formulas_in
from dataraft_core.delivery.json_text import arrays_of, as_text, clock_parts, joined, needs_spelling, refuse_unspellable
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import as_mask, whole
from dataraft_core.delivery.text import text_bytes
from dataraft_core.errors import DefinitionError, UnfitError
from dataraft_core.storage.blob import Blob

_DELIMITERS = (",", ";", "\t", "|")


def _character(mark: str) -> str:
    if len(mark) != 1 or not mark.isascii() or mark in "\r\n\0":
        raise DefinitionError("It is one ASCII character, and not a line break.")
    return mark


def _quote(mark: str) -> str:
    return mark if mark == "auto" else _character(mark)


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise DefinitionError(f"There is no encoding {name!r}. Common ones are utf-8, utf-16 and cp1252.") from None


Encoding = Annotated[str, AfterValidator(_encoding)]
ENCODING_REMEDY = "Set encoding= on the source, such as 'cp1252' or 'utf-16'."


@definition
class Csv(TabularFile):
    """Delimited text files, as a source or a target. The contract's column names tell where the header is.

    Args:
        path: A file or, for a source, also a folder or a glob. `{business_date}` in it is filled in. An ending of
            `.gz`, `.bz2`, `.zst` or `.lz4` means compression.
        storage_options: Settings for an object store.
        allow_repeats: Whether two files of one delivery may have the same bytes. Each then counts.
        files: Which of the files that a source finds are its delivery: `all`, or the `latest` by name.
        null: Markers of a missing value, besides an empty cell. The first is written.
        types: Types of columns that no contract covers.
        decimal: `"."` or `","`. The other mark then separates thousands. It may be a dict by column.
        date_format: A `strptime` format with a year, a month and a day. ISO dates are still read. It may be a dict.
        delimiter: One ASCII character. By default a comma, semicolon, tab or bar: whichever gives the contract's
            columns. A comma is written, or a tab for `.tsv` and `.tab`.
        quote: The character around a field, or None if there is none. By default it is `"`, and a quote that may have
            swallowed whole rows is refused.
        escape: Makes the next delimiter, quote, line break or escape character part of the value.
        header: The header's line from 1, a list of lines whose names are joined, or False if there is none.
        columns: Names by position, in place of the header's.
        footer: How many lines at the end are skipped.
        comment: Lines that begin with this are skipped.
        encoding: The text's encoding. It is never guessed.
        formulas: What a port does with text that a spreadsheet would calculate, such as `=A1`. `escape` puts an
            apostrophe before it, and `keep` writes it as it is. By default the delivery is refused.

    Raises:
        DefinitionError: An option is invalid.
    """

    _: KW_ONLY
    delimiter: Annotated[str, AfterValidator(_character)] | None = None
    quote: Annotated[str, AfterValidator(_quote)] | None = "auto"
    escape: Annotated[str, AfterValidator(_character)] | None = None
    encoding: Encoding = "utf-8"
    formulas: Literal["escape", "keep"] | None = None

    suffixes: ClassVar = (".csv", ".tsv", ".tab", ".txt")

    def problems(self) -> Iterator[str]:
        """Yield the mistakes in the options."""
        yield from super().problems()
        marks = [mark for mark in (self.delimiter, self._quote, self.escape) if mark]
        if len(set(marks)) < len(marks) or self._quote in _DELIMITERS or self.escape in _DELIMITERS:
            yield "delimiter, quote and escape must differ. A doubled quote needs no escape."

    def as_written(self) -> TextFile:
        delimiter = self.delimiter or _usual_delimiter(self.path)
        return super().as_written().replace(quote='"', delimiter=delimiter)

    def batches(self, blob: Blob, expected: Expected) -> Iterator[Batch]:
        """Yield a file's rows as string columns, beginning with an empty batch for the header."""
        place = blob.label
        with self._text(blob) as stream:
            chunks = Chunks(stream, self.footer or 0)
            head, lines = read_head(chunks, place)
            top, texts = self._top(lines, place, expected)
            refuse_wide(place, top.width)
            first = self._header_batch(place, top.header, top.dialect.delimiter)
            if not (header := top.header):
                yield first
                return
            above = [Skipped(place, n, "comment", texts[n - 1].rstrip()) for n in top.comments if n <= header.last_line]
            yield replace(first, skipped=[*above, *first.skipped], delimiter=top.dialect.delimiter)

            table = [*header.records[-1:], *top.body]
            dialect = top.dialect.with_habits(["".join(texts[r.line - 1 : r.last_line]).rstrip("\r\n") for r in table])
            parser, line = Parser(place, dialect, _as_in_rows(header.names, top.body), self.null), header.last_line + 1

            def parse(block: tuple[bytes, bytes]) -> tuple[Batch, int]:
                batch, line_count = parser.parse(*block)
                return self._without_headers(batch, header, expected), line_count

            rest = head[sum(map(len, lines[: header.last_line])) :]
            for batch, line_count in in_parallel(parse, blocks(chunks, rest, dialect)):
                yield batch.starting_at(line)
                line += line_count
            yield self._footer_batch(place, header, chunks.footer, dialect.cells)

    def top_records(self, blob: Blob, expected: Expected) -> list[Record]:
        with self._text(blob) as stream:
            return self._top(read_head(Chunks(stream, 0), blob.label)[1], blob.label, expected)[0].records

    def _text(self, blob: Blob) -> contextlib.AbstractContextManager[pa.NativeFile]:
        return self._opened(blob, self.encoding, ENCODING_REMEDY)

    def _top(self, lines: list[bytes], place: str, expected: Expected) -> tuple[Top, list[str]]:
        texts = [line.decode() for line in (lines if self.comment else lines[: 2 * self._top_lines])]
        delimiters = self.delimiter or dict.fromkeys([_usual_delimiter(place), *_DELIMITERS])
        dialects = [Dialect(mark, self._quote, self.escape, self.comment, self.quote == "auto") for mark in delimiters]
        top = best_top(
            texts, dialects, self._top_lines, lambda found: self._header_in(found, expected), expected.enough
        )
        return top, texts

    @property
    def _quote(self) -> str | None:
        return '"' if self.quote == "auto" else self.quote

    def refuse_unfit(self, delivery: Delivery, context: Context) -> None:
        """Raise `UnfitError` for formulas, and for values that would not read back the same or be encoded."""
        refuse_unspellable(delivery, self.notation_of().date_format)
        self._refuse_unclear_nulls(delivery)
        if not self.formulas:
            self._header(delivery)
            plain = [field.name for field in delivery.schema if field.type in (pa.string(), pa.binary())]
            for name, values in arrays_of(delivery, plain):
                self._inert(name, as_text(values))
        if not self.encoding.startswith("utf"):
            texts = [field.name for field in delivery.schema if not pa.types.is_primitive(field.type)]
            with self._encoding():
                "".join(delivery.schema.names).encode(self.encoding)
                for _, values in arrays_of(delivery, texts):
                    text_bytes(as_text(values).drop_null()).tobytes().decode().encode(self.encoding)

    def encode(self, delivery: Delivery, path: Path) -> None:
        """Write the header and the rows to a local file. Raises `UnfitError` as `refuse_unfit` does."""
        self._refuse_unclear_nulls(delivery)
        delimiter, null = self.delimiter or _usual_delimiter(self.path), self._null_marker
        # A lone null would be a blank line, which most readers skip.
        lone = len(delivery.schema) == 1 and not null and any(table[0].null_count for table in delivery.tables())

        def text(_: int, table: pa.Table) -> NDArray[np.uint8]:
            parts = []
            for name, values in zip(table.column_names, map(whole, table.columns), strict=True):
                field = self._field(name, values, delimiter)
                if values.null_count:
                    field = [joined(*field).fill_null('""' if lone else null)]
                parts += [*field, delimiter]
            return text_bytes(joined(*parts[:-1], "\n"))

        header = io.StringIO()
        quoting: Any = csv.QUOTE_ALL if lone else csv.QUOTE_MINIMAL
        csv.writer(header, delimiter=delimiter, quoting=quoting).writerow(self._header(delivery))
        encoder = codecs.getincrementalencoder(self.encoding)()
        with pa.output_stream(str(path), compression=compression_of(self.path)) as file, self._encoding():
            file.write(encoder.encode(header.getvalue().removesuffix("\r\n") + "\n"))
            for block in delivery.map(text):
                file.write(block if self.encoding == "utf-8" else encoder.encode(block.tobytes().decode()))

    @contextlib.contextmanager
    def _encoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise UnfitError(f"some text has characters that {self.encoding} lacks. Change encoding=.") from None

    def _header(self, delivery: Delivery) -> list[str]:
        return self._inert("the header", pa.array(delivery.schema.names, pa.string())).to_pylist()

    def _inert(self, place: str, text: pa.Array) -> pa.Array:
        """Return text as it is written. Raises `UnfitError` if it has a formula, and no option says what to do."""
        if self.formulas == "escape":
            return escaped(text)
        if not self.formulas and formulas_in(text) is not None:
            raise UnfitError(
                f"{place} has text that starts with =, +, - or @, which a spreadsheet would run as a formula. Use "
                'Csv(path, formulas="escape") to put an apostrophe before it, or formulas="keep" if only programs '
                "read the file."
            )
        return text

    def _refuse_unclear_nulls(self, delivery: Delivery) -> None:
        """Raise if a row would be read back as no row, or a value as a null."""
        if len(delivery.schema) > 1 and not self._null_marker and _has_null_row(delivery):
            raise UnfitError(
                "a row holds only nulls, and readers skip a line of only separators. "
                "Drop such rows in a transform, or give nulls a marker, as in Csv(path, null='NA')."
            )
        if markers := [marker for marker in self.null if marker]:
            any_type = any(re.fullmatch(r"[-\d\[{].*|nan|inf|true|false", marker) for marker in markers)
            suspects = [field.name for field in delivery.schema if any_type or field.type in (pa.string(), pa.binary())]
            for name, values in arrays_of(delivery, suspects):
                if pc.any(pc.is_in(as_text(self._written(values)), pa.array(markers))).as_py():
                    raise UnfitError(f"{name} has a value that is spelled like the marker of nulls. Change null=.")

    def _field(self, name: str, values: pa.Array, delimiter: str) -> list[Any]:
        """Return what is joined to spell a column. Text is always quoted, so an empty string differs from a null."""
        if values.type in (pa.string(), pa.binary()):
            values = self._inert(name, as_text(values))
        values, zone = self._written(values), ""
        if pa.types.is_timestamp(values.type):
            text, zone = clock_parts(values)
        else:
            text = as_text(values)
        if is_text(values.type):
            has_quotes = (text_bytes(text) == ord('"')).any()
            return ['"', pc.replace_substring(text, '"', '""') if has_quotes else text, '"']
        return [text, zone] if delimiter in _DELIMITERS else ['"', text, zone, '"']

    def _written(self, values: pa.Array) -> pa.Array:
        """Spell as text the values that have no plain form in CSV, or for which another was asked."""
        if self.decimal == "," and is_number(values.type) and not pa.types.is_integer(values.type):
            return pc.replace_substring(as_text(values), ".", ",")
        if needs_spelling(values.type, date_format := self.notation_of().date_format):
            return as_text(values, date_format)
        return values


def _as_in_rows(names: list[str], rows: Sequence[Record]) -> list[str]:
    """Return the names of the rows' fields. Only the header may end in a separator, or only the rows, if all do."""
    used = [row.cells for row in rows if filled(row.cells)]
    if used and all(len(cells) == len(names) + 1 and not cells[-1] for cells in used) and len(names) > 1:
        return [*names, ""]
    if used and all(len(cells) == len(names) - 1 for cells in used) and not names[-1]:
        return names[:-1]
    return names


def _has_null_row(delivery: Delivery) -> bool:
    """Whether a row holds only nulls. It reads one column at a time, since as a rule the first settles it."""
    candidates = np.ones(delivery.rows, bool)
    for name in delivery.schema.names:
        if not candidates.any():
            return False
        candidates &= np.concatenate(list(delivery.map(lambda _, table: as_mask(table[0].is_null()), [name])))
    return bool(candidates.any())


def _usual_delimiter(path: str) -> str:
    return "\t" if format_suffix(path) in (".tsv", ".tab") else ","
