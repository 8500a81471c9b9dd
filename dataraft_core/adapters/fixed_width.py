"""Text files whose columns have fixed widths, as a source."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from dataraft_core.adapters.batch import Batch, Expected
from dataraft_core.adapters.csv import ENCODING_REMEDY, Encoding
from dataraft_core.adapters.delimited.blocks import Chunks, blocks
from dataraft_core.adapters.delimited.dialect import Dialect
from dataraft_core.adapters.delimited.top import read_head
from dataraft_core.adapters.header import Record
from dataraft_core.adapters.tabular import TabularFile
from dataraft_core.definition.frozen import definition
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Flaw, Skipped, refuse_wide
from dataraft_core.delivery.pieces import as_mask
from dataraft_core.storage.blob import Blob

_WHOLE_LINES = Dialect("\0", quote=None)


@definition
class FixedWidth(TabularFile):
    """Text files in which each column takes so many characters, as a source. Spaces around a value are no part of it.

    A line that is longer than the widths blocks the delivery. So does a shorter one, unless only the padding to the
    right of its last value is gone.

    Args:
        path: A file, a folder or a glob, as for `Csv`.
        widths: The number of characters of each column, in order.
        header, columns, footer, comment, encoding, null, types, decimal, date_format: As for `Csv`.
        storage_options, allow_repeats, files: As for `Csv`.

    Raises:
        DefinitionError: An option is invalid.
    """

    _: KW_ONLY
    widths: Annotated[tuple[Annotated[int, Field(ge=1, le=100_000, strict=True)], ...], Field(min_length=1)]
    encoding: Encoding = "utf-8"

    suffixes: ClassVar = (".txt", ".dat", ".fwf", ".prn")

    def problems(self) -> Iterator[str]:
        """Yield the mistakes in the options."""
        yield from super().problems()
        if self.columns and len(self.columns) != len(self.widths):
            yield "columns and widths must have as many entries."

    def port_problems(self, context: Context) -> Iterator[str]:
        yield "FixedWidth can only be read. Write a Csv or a Parquet file."

    def batches(self, blob: Blob, expected: Expected) -> Iterator[Batch]:
        """Yield a file's rows as string columns, beginning with an empty batch for the header."""
        place = blob.label
        refuse_wide(place, len(self.widths))
        with self._opened(blob, self.encoding, ENCODING_REMEDY) as stream:
            chunks = Chunks(stream, self.footer or 0)
            head, lines = read_head(chunks, place)
            header = self._header_in(self._records(lines), expected)
            yield self._header_batch(place, header, " ")
            if not header:
                return
            line, rest = header.last_line + 1, head[sum(map(len, lines[: header.last_line])) :]
            for data, _ in blocks(chunks, rest, _WHOLE_LINES):
                texts = pa.array(data.splitlines(), pa.binary())
                data.decode()  # Raises unless it is UTF-8.
                batch = self._batch(place, header.names, texts.view(pa.string()))
                yield self._without_headers(batch, header, expected).starting_at(line)
                line += len(texts)
            yield self._footer_batch(place, header, chunks.footer, self._cells)

    def top_records(self, blob: Blob, expected: Expected) -> list[Record]:
        with self._opened(blob, self.encoding, ENCODING_REMEDY) as stream:
            return self._records(read_head(Chunks(stream, 0), blob.label)[1])

    def _records(self, lines: Sequence[bytes]) -> list[Record]:
        texts = enumerate((line.decode().rstrip("\r\n") for line in lines), 1)
        kept = ((number, text) for number, text in texts if not (self.comment and text.startswith(self.comment)))
        records, (last_start, width) = [], self._spans[-1]
        for number, text in itertools.islice(kept, self._top_lines):
            # A title is not cut into cells.
            fits = len(text) >= last_start and len(text.rstrip()) <= width
            cells = self._cells(text) if fits else [text.strip(), *[""] * (len(self.widths) - 1)]
            records.append(Record(number, number, cells))
        return records

    @property
    def _spans(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise([0, *itertools.accumulate(self.widths)]))

    def _cells(self, text: str) -> list[str]:
        return [text[start:stop].strip(" ") for start, stop in self._spans]

    def _batch(self, place: str, names: Sequence[str], texts: pa.Array) -> Batch:
        """Cut some lines into cells. Their numbers count from 0."""
        last_start, width = self._spans[-1]
        used = pc.utf8_length(pc.utf8_rtrim(texts, " \x1a")).to_numpy()
        is_comment = as_mask(pc.starts_with(texts, self.comment)) if self.comment else np.zeros(len(texts), bool)
        is_row = (used > 0) & ~is_comment
        length, last = pc.utf8_length(texts).to_numpy(), pc.utf8_slice_codeunits(texts, last_start, width)
        # A value that is padded on its left ends with the line, so a shorter line has lost some of it.
        is_cut = (length < last_start) | ((length < width) & as_mask(pc.match_substring_regex(last, "^[ 0]")))
        is_flawed = is_row & ((used > width) | is_cut)
        flaws = [
            Flaw(place, line, f"does not have the {width} characters of a row", texts[line].as_py(), "", True)
            for line in np.flatnonzero(is_flawed).tolist()
        ]
        comments = [Skipped(place, n, "comment", texts[n].as_py()) for n in np.flatnonzero(is_comment).tolist()]
        lines = np.flatnonzero(is_row & ~is_flawed)
        rows, columns = texts.take(lines), []
        for start, stop in self._spans:
            cells = pc.utf8_trim(pc.utf8_slice_codeunits(rows, start, stop), " ")
            columns.append(self._nulled(pc.if_else(pc.equal(cells, ""), None, cells)))
        return Batch(place, pa.table(columns, names=list(names)), lines, flaws, skipped=comments)
